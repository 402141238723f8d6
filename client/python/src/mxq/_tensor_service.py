"""One attempt at each RPC of TensorService, on one connection."""

from collections.abc import Iterator
from contextlib import suppress

from mxq import _memory, _payloads
from mxq._connection import MESSAGE_BYTES, Connection
from mxq._errors import NotFoundError
from mxq._scope import Scope
from mxq._tensors import Sink, Source
from mxq.v1 import tensor_service_pb2 as api

_SERVICE = "/mxq.v1.TensorService/"


def write(
    connection: Connection,
    source: Source,
    device: str | None,
    ttl_seconds: int | None,
    scope: Scope,
) -> api.TensorInfo:
    allocation = api.TensorAllocation(
        size_bytes=source.nbytes, device=device, ttl_seconds=ttl_seconds
    )

    def requests() -> Iterator[bytes]:
        yield api.WriteTensorRequest(allocation=allocation).SerializeToString()
        for start in range(0, source.nbytes, MESSAGE_BYTES):
            content = source.read(start, min(start + MESSAGE_BYTES, source.nbytes))
            pieces = _payloads.field(api.WriteTensorRequest.CONTENT_FIELD_NUMBER, content)
            yield _memory.join(pieces)

    with connection.stream(_SERVICE + "WriteTensor", requests(), scope) as responses:
        return api.WriteTensorResponse.FromString(b"".join(responses)).tensor


def read(connection: Connection, name: str, offset: int, sink: Sink, scope: Scope) -> None:
    request = api.ReadTensorRequest(name=name, offset=offset, size_bytes=sink.nbytes)
    received, requests = 0, [request.SerializeToString()]
    with connection.stream(_SERVICE + "ReadTensor", requests, scope) as responses:
        for response in responses:
            fields = _payloads.parse(response)
            content = fields.get(api.ReadTensorResponse.CONTENT_FIELD_NUMBER, b"")
            sink.write(received, content)
            received += len(content)
    if received != sink.nbytes:
        raise connection.bad_reply(f"it has {received} of {sink.nbytes} bytes")


def describe(connection: Connection, name: str, scope: Scope) -> api.TensorInfo:
    request = api.GetTensorRequest(name=name)
    reply = connection.ask(_SERVICE + "GetTensor", request, api.GetTensorResponse.FromString, scope)
    return reply.tensor


def delete(connection: Connection, name: str, scope: Scope) -> None:
    request, parse = api.DeleteTensorRequest(name=name), api.DeleteTensorResponse.FromString
    with suppress(NotFoundError):
        connection.ask(_SERVICE + "DeleteTensor", request, parse, scope)


def delete_tagged(connection: Connection, tags: list[str], scope: Scope) -> None:
    request = api.DeleteTaggedTensorsRequest(tags=tags)
    connection.ask(_SERVICE + "DeleteTaggedTensors", request, bytes, scope)
