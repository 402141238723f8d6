"""A stock grpcio client of mxq.v1, generated from the .proto files."""

import os
import sys
import urllib.request
from collections import defaultdict

import grpc
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.programs import REPOSITORY

os.environ["no_grpc_proxy"] = "127.0.0.1"  # noqa: SIM112 (gRPC reads it in lower case)
sys.path.append(str(REPOSITORY / "proto"))
types = grpc.protos("mxq/v1/spec.proto")
messages, services = grpc.protos_and_services("mxq/v1/quantization_service.proto")


def spec(*shape: int, dtype="DTYPE_BF16", encoding=None, **options):
    return types.QuantizeSpec(encoding={"shape": shape} | (encoding or {}), dtype=dtype, **options)


def operand(array: np.ndarray):
    return messages.Operand(content=array.tobytes())


def quantize_stream(quantize_spec, values: bytes, message_bytes: int = 1 << 20):
    yield messages.StreamQuantizeRequest(spec=quantize_spec)
    for start in range(0, len(values), message_bytes):
        yield messages.StreamQuantizeRequest(values=values[start : start + message_bytes])


def join_chunks(responses) -> dict[str, bytes]:
    """Each part by name. Its chunks must come in order."""
    parts = defaultdict(bytearray)
    for response in responses:
        if response.HasField("chunk"):
            part = parts[types.Part.Name(response.chunk.part)]
            assert response.chunk.offset == len(part)
            part += response.chunk.content
    return parts


def refusal(call, code=grpc.StatusCode.INVALID_ARGUMENT) -> str:
    """The message with which `call()` fails."""
    with pytest.raises(grpc.RpcError) as caught:
        call()
    assert caught.value.code() == code, caught.value.details()
    return caught.value.details()


class Metrics:
    """One scrape of a server."""

    def __init__(self, server):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(server.metrics_url, timeout=30) as response:
            families = text_string_to_metric_families(response.read().decode())
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name: str, **labels: str) -> float:
        """The sum of the matching series, of which there must be some."""
        values = [
            sample.value
            for sample in self.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        assert values, f"no series {name}{labels}"
        return sum(values)
