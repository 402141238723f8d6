"""Tensors that stay in a server's device memory."""

import asyncio
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from mxq import _tensor_service
from mxq._connection import CONNECT_SECONDS, Connection
from mxq._dtypes import Dtype
from mxq._errors import (
    CancelledError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    UnavailableError,
)
from mxq._fleet import Fleet, Lane
from mxq._methods import input_field, unary_method
from mxq._plan import Plan
from mxq._scope import Scope
from mxq._scratch import Scratch
from mxq._tensors import Home, Sink, Source, home_of
from mxq.v1 import spec_pb2

R = TypeVar("R")


@dataclass(frozen=True)
class Place:
    """Where a resident tensor is, and where it goes when it is downloaded."""

    fleet: Fleet
    lane: Lane  # Behind a load balancer, another connection could lead to another server.
    device: str
    home: Home

    def run(self, attempt: Callable[[Connection], R], scope: Scope) -> R:
        return self.fleet.run(lambda lane: attempt(lane.connection), scope, pinned=self.lane)


@dataclass(frozen=True, eq=False, repr=False, match_args=False)
class ResidentTensor:
    """A tensor in a server's device memory, from `Client.upload` or from a call on such tensors.

    Leaving its `with` or `async with` block deletes it. Otherwise it lives until it has gone
    unused for `ttl_seconds`.

    Attributes:
        name: What the wire API calls it.
        shape: Its shape.
        ttl_seconds: How long it lives after its last use.
    """

    name: str
    _type: Dtype
    shape: tuple[int, ...]
    ttl_seconds: int
    _place: Place

    @property
    def dtype(self) -> Any:
        """Its type, as it has once downloaded: NumPy's or PyTorch's."""
        return self._place.home.native(self._type)

    @property
    def server(self) -> str:
        """The address of its server."""
        return self._place.lane.connection.server

    @property
    def device(self) -> str:
        """Which of that server's devices holds it."""
        return self._place.device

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
    whole: ExitStack,
) -> ResidentTensor:
    """The tensor goes again if the block of `whole` fails."""
    checked_ttl(ttl_seconds)
    if beside:
        fleet, device = beside._place.fleet, beside.device

    def attempt(lane: Lane) -> ResidentTensor:
        with ExitStack() as part:
            scratch = part.enter_context(Scratch(fleet, lane, scope, keep=True))
            tensor = _tensor_service.write(scratch.connection(), source, device, ttl_seconds, scope)
            whole.push(part.pop_all())
        place = Place(fleet, lane, tensor.device, source.home)
        return ResidentTensor(tensor.name, source.dtype, source.shape, tensor.ttl_seconds, place)

    return fleet.run(attempt, scope, pinned=beside._place.lane if beside else None)


def download(tensor: ResidentTensor, start: int | None, stop: int | None, scope: Scope) -> Any:
    shape, offset, width = tensor.shape, 0, tensor._type.width
    if (start, stop) != (None, None):
        if not shape:
            raise InvalidArgumentError("a scalar has no start or stop")
        taken = range(shape[0])[start:stop]
        shape, offset = (len(taken), *shape[1:]), taken.start * math.prod(shape[1:]) * width
    place = tensor._place
    sink = Sink(tensor._type, shape, place.home)
    place.run(
        lambda connection: _tensor_service.read(connection, tensor.name, offset, sink, scope), scope
    )
    return sink.tensor


def keep_alive(tensor: ResidentTensor, scope: Scope) -> None:
    tensor._place.run(
        lambda connection: _tensor_service.describe(connection, tensor.name, scope), scope
    )


def delete(tensor: ResidentTensor, scope: Scope) -> None:
    _tensor_service.delete(tensor._place.lane.connection, tensor.name, scope)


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
    fleet = first._place.fleet

    def attempt(lane: Lane) -> Any:
        with Scratch(fleet, lane, scope, keep=True) as scratch:
            return scratch.connection().ask(method.path, request, method.response.FromString, scope)

    response = fleet.run(attempt, scope, pinned=first._place.lane)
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
