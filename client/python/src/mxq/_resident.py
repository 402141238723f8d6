"""Tensors that stay in a server's device memory."""

import asyncio
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from mxq import _memory, _payloads
from mxq._connection import CONNECT_SECONDS, MESSAGE_BYTES, TENSORS
from mxq._dtypes import DType
from mxq._errors import (
    CancelledError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    UnavailableError,
)
from mxq._fleet import Fleet, Lane
from mxq._methods import input_field, unary_method
from mxq._plan import Plan
from mxq._scope import Scope
from mxq._tensors import Home, Sink, Source, home_of
from mxq.v1 import spec_pb2
from mxq.v1 import tensor_service_pb2 as api


@dataclass(frozen=True)
class Place:
    """Where a resident tensor is, and where it goes when it is downloaded."""

    fleet: Fleet
    lane: Lane  # Behind a load balancer, another connection could lead to another server.
    device: str
    home: Home

    def ask(self, method: str, request: Any, scope: Scope) -> bytes:
        return self.fleet.run(
            lambda lane: lane.connection.ask(method, request, scope), scope, pinned=self.lane
        )


class ResidentTensor:
    """A tensor in a server's device memory, from `Client.upload` or from a call on such tensors.

    Leaving its `with` or `async with` block deletes it. Otherwise it lives until it has gone
    unused for `ttl_seconds`.

    Attributes:
        name: What the wire API calls it.
        shape: Its shape.
        dtype: Its type, as it has once downloaded: NumPy's or PyTorch's.
        server: The address of its server.
        device: Which of that server's devices holds it.
        ttl_seconds: How long it lives after its last use.
    """

    def __init__(
        self, name: str, dtype: DType, shape: tuple[int, ...], ttl_seconds: int, place: Place
    ) -> None:
        self.name = name
        self.shape = shape
        self.dtype = place.home.native(dtype)
        self.server = place.lane.connection.server
        self.device = place.device
        self.ttl_seconds = ttl_seconds
        self._type = dtype
        self._place = place

    def __repr__(self) -> str:
        # Whoever has the name may use the tensor, so it stays out of logs.
        what = f"{self._type.name} {list(self.shape)}"
        return f"<ResidentTensor {what} on {self.device} of {self.server}>"

    def __reduce__(self) -> Any:
        raise TypeError("a ResidentTensor belongs to its client; download it first")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._place.fleet.forked:
            return  # It is the parent's.
        # What cannot be reached expires by itself.
        with (
            suppress(CancelledError, DeadlineExceededError, UnavailableError),
            self._place.fleet.lifetime.inner(CONNECT_SECONDS) as scope,
        ):
            delete(self, scope)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.__exit__)


def home_for(tensor: object) -> Home:
    """Where a tensor is, or where it goes if it is resident."""
    return tensor._place.home if isinstance(tensor, ResidentTensor) else home_of(tensor)


def upload(
    fleet: Fleet,
    source: Source,
    device: str | None,
    beside: ResidentTensor | None,
    ttl_seconds: int | None,
    scope: Scope,
) -> ResidentTensor:
    if beside:
        fleet, device = beside._place.fleet, beside.device

    def attempt(lane: Lane) -> ResidentTensor:
        tensor = write(lane, source, device, checked_ttl(ttl_seconds), scope, scope)
        place = Place(fleet, lane, tensor.device, source.home)
        return ResidentTensor(tensor.name, source.dtype, source.shape, tensor.ttl_seconds, place)

    return fleet.run(attempt, scope, pinned=beside._place.lane if beside else None)


def write(
    lane: Lane,
    source: Source,
    device: str | None,
    ttl_seconds: int | None,
    sending: Scope,
    listening: Scope,
) -> api.Tensor:
    """One attempt at an upload. If `sending` ends first, the server refuses what it has got."""
    allocation = api.TensorAllocation(
        size_bytes=source.nbytes, device=device, ttl_seconds=ttl_seconds
    )

    def requests() -> Iterator[bytes]:
        yield api.WriteTensorRequest(allocation=allocation).SerializeToString()
        for start in range(0, source.nbytes, MESSAGE_BYTES):
            sending.check()
            content = source.read(start, min(start + MESSAGE_BYTES, source.nbytes))
            pieces = _payloads.field(api.WriteTensorRequest.CONTENT_FIELD_NUMBER, content)
            yield _memory.join(pieces)

    with lane.connection.stream(TENSORS + "WriteTensor", requests(), listening) as responses:
        return api.WriteTensorResponse.FromString(b"".join(responses)).tensor


def download(tensor: ResidentTensor, start: int | None, stop: int | None, scope: Scope) -> Any:
    shape, offset, width = tensor.shape, 0, tensor._type.width
    if (start, stop) != (None, None):
        if not shape:
            raise InvalidArgumentError("a scalar has no start or stop")
        taken = range(shape[0])[start:stop]
        shape, offset = (len(taken), *shape[1:]), taken.start * math.prod(shape[1:]) * width
    place = tensor._place
    sink = Sink(tensor._type, shape, place.home)
    place.fleet.run(
        lambda lane: read(lane, tensor.name, offset, sink, scope), scope, pinned=place.lane
    )
    return sink.tensor


def read(lane: Lane, name: str, offset: int, sink: Sink, scope: Scope) -> None:
    """One attempt at a download."""
    request = api.ReadTensorRequest(name=name, offset=offset, size_bytes=sink.nbytes)
    received, requests = 0, [request.SerializeToString()]
    with lane.connection.stream(TENSORS + "ReadTensor", requests, scope) as responses:
        for response in responses:
            fields = _payloads.parse(response)
            content = fields.get(api.ReadTensorResponse.CONTENT_FIELD_NUMBER, b"")
            sink.write(received, content)
            received += len(content)
    if received != sink.nbytes:
        raise lane.connection.bad_reply(f"it has {received} of {sink.nbytes} bytes")


def describe(lane: Lane, name: str, scope: Scope) -> api.Tensor:
    reply = lane.connection.ask(TENSORS + "GetTensor", api.GetTensorRequest(name=name), scope)
    return api.GetTensorResponse.FromString(reply).tensor


def keep_alive(tensor: ResidentTensor, scope: Scope) -> None:
    tensor._place.ask(TENSORS + "GetTensor", api.GetTensorRequest(name=tensor.name), scope)


def delete(tensor: ResidentTensor, scope: Scope) -> None:
    delete_by_name(tensor._place.lane, tensor.name, scope)


def delete_by_name(lane: Lane, name: str, scope: Scope) -> None:
    with suppress(NotFoundError):
        lane.connection.ask(TENSORS + "DeleteTensor", api.DeleteTensorRequest(name=name), scope)


def first_of(operands: Iterable[ResidentTensor]) -> ResidentTensor:
    """The one that says where their call runs."""
    first, *others = operands
    if any(tensor.server != first.server for tensor in others):
        raise FailedPreconditionError(
            "the operands are on two servers; upload the second with beside=the first"
        )
    return first


def run(
    plan: Plan, inputs: Mapping[str, ResidentTensor], ttl_seconds: int | None, scope: Scope
) -> tuple[dict[str, ResidentTensor], list[spec_pb2.Statistics]]:
    """Leaves the outputs beside the inputs."""
    first = first_of(inputs[part] for part in plan.inputs)
    ttl_seconds = checked_ttl(ttl_seconds) or first.ttl_seconds
    method = unary_method(plan)
    operands = {input_field(part): {"tensor": tensor.name} for part, tensor in inputs.items()}
    request = method.request(
        spec=plan.spec(), keep_resident=True, ttl_seconds=ttl_seconds, **operands
    )
    response = method.response.FromString(first._place.ask(method.path, request, scope))
    outputs = {
        part: ResidentTensor(
            getattr(response, part).tensor,
            plan.dtype_of(part),
            plan.shape_of(part),
            ttl_seconds,
            first._place,
        )
        for part in plan.outputs
    }
    return outputs, [response.statistics] if plan.recipe else []


def checked_ttl(ttl_seconds: int | None) -> int | None:
    if ttl_seconds is None or (isinstance(ttl_seconds, int) and 0 < ttl_seconds < 1 << 63):
        return ttl_seconds
    raise InvalidArgumentError(f"ttl_seconds is {ttl_seconds!r}; expected a whole number from 1")
