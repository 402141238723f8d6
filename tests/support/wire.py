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
from support.server import wait_until

os.environ["no_grpc_proxy"] = "127.0.0.1,localhost"  # noqa: SIM112 (gRPC reads it in lower case)
sys.path.append(str(REPOSITORY / "proto"))
types = grpc.protos("mxq/v1/spec.proto")
messages, services = grpc.protos_and_services("mxq/v1/quantization_service.proto")
tensor_messages, tensor_services = grpc.protos_and_services("mxq/v1/tensor_service.proto")


def spec(*shape: int, dtype="DTYPE_BF16", encoding=None, **options):
    return types.QuantizeSpec(encoding={"shape": shape} | (encoding or {}), dtype=dtype, **options)


def operand(array: np.ndarray):
    return messages.Operand(content=array.tobytes())


def quantize_stream(quantize_spec, values: bytes, message_bytes: int = 1 << 20):
    yield messages.StreamQuantizeRequest(spec=quantize_spec)
    for start in range(0, len(values), message_bytes):
        yield messages.StreamQuantizeRequest(values=values[start : start + message_bytes])


def write_stream(content: bytes, message_bytes: int = 1 << 20, **allocation):
    yield tensor_messages.WriteTensorRequest(allocation={"size_bytes": len(content)} | allocation)
    for start in range(0, len(content), message_bytes):
        yield tensor_messages.WriteTensorRequest(content=content[start : start + message_bytes])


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


class Stubs:
    """Every service of a server, on one channel: by default, a default one."""

    def __init__(self, server, channel=None):
        self.channel = channel or grpc.insecure_channel(server.address)
        self.quantization = services.QuantizationServiceStub(self.channel)
        self.tensors = tensor_services.TensorServiceStub(self.channel)

    def quantize(self, values: np.ndarray, **options) -> bytes:
        """The rowwise data, by a stream."""
        requests = quantize_stream(spec(*values.shape), values.tobytes())
        responses = self.quantization.StreamQuantize(requests, **{"timeout": 120} | options)
        return join_chunks(responses)["PART_ROWWISE_DATA"]

    def write(self, content: bytes, **options):
        return self.tensors.WriteTensor(write_stream(content, **options), timeout=120).tensor

    def read(self, name: str, **extent) -> bytes:
        content = bytearray()
        for response in self.tensors.ReadTensor(
            tensor_messages.ReadTensorRequest(name=name, **extent)
        ):
            assert response.offset == extent.get("offset", 0) + len(content)
            content += response.content
        return content

    def get(self, name: str):
        return self.tensors.GetTensor(tensor_messages.GetTensorRequest(name=name)).tensor

    def delete(self, name: str) -> None:
        self.tensors.DeleteTensor(tensor_messages.DeleteTensorRequest(name=name))


class Metrics:
    """One scrape of a server."""

    def __init__(self, server):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(server.metrics_url, timeout=30) as response:
            self.text = response.read().decode()
        families = text_string_to_metric_families(self.text)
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


def calls_cut_short(server) -> float:
    """Those that were given up while the server had them, which a very short deadline is not."""
    metric = Metrics(server)
    codes = "DEADLINE_EXCEEDED", "CANCELLED"
    return sum(metric("mxq_requests_total", code=code) for code in codes)


def wait_until_idle(server, *more_gauges: str) -> None:
    """Until nothing is in flight, and nothing is held for what was."""
    gauges = (
        "requests_in_flight",
        "requests_queued",
        "streams_open",
        "staging_bytes",
        *more_gauges,
    )

    def held():
        metric = Metrics(server)
        return {name: value for name in gauges if (value := metric(f"mxq_{name}"))}

    wait_until(lambda: not held(), held)
