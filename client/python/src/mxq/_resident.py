"""Tensors that stay in a server's device memory."""

import asyncio
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from mxq import _tensors
from mxq._dtypes import Dtype
from mxq._errors import (
    CancelledError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    UnavailableError,
)
from mxq._session import Session
from mxq._source import Source
from mxq._tensors import Home
from mxq._watch import Watch

_LEAVING_SECONDS = 10


@dataclass(frozen=True)
class Place:
    """Where a resident tensor is, and where it goes when it is downloaded."""

    session: Session
    connection: int  # Behind a load balancer, another could lead to another server.
    server: str
    device: str
    home: Home

    @classmethod
    def of(cls, session: Session, connection: int, device: str, home: Home) -> Self:
        return cls(session, connection, session.remote.server(connection), device, home)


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
        return self._place.server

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
        if self._place.session.forked:
            return  # It is the parent's.
        # What cannot be reached expires by itself.
        with suppress(CancelledError, DeadlineExceededError, UnavailableError):
            delete(self, self._place.session.begin(_LEAVING_SECONDS))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.__exit__)


def home_for(tensor: object) -> Home:
    """Where a tensor is, or where it goes if it is resident."""
    return tensor._place.home if isinstance(tensor, ResidentTensor) else _tensors.home_of(tensor)


def upload(
    session: Session,
    sources: Sequence[Source],
    device: str | None,
    beside: ResidentTensor | None,
    ttl_seconds: int | None,
    watch: Watch,
) -> list[ResidentTensor]:
    """All go to one device, or none does."""
    connection = None
    if beside:
        session, connection, device = beside._place.session, beside._place.connection, beside.device
    sized = [(source.readable, source.nbytes) for source in sources]
    at, written = session.remote.upload(
        sized, connection, device or "", ttl_of(ttl_seconds), sources, watch
    )
    return [
        ResidentTensor(name, each.dtype, each.shape, ttl, Place.of(session, at, device, each.home))
        for each, (name, device, ttl) in zip(sources, written, strict=True)
    ]


def download(tensor: ResidentTensor, start: int | None, stop: int | None, watch: Watch) -> Any:
    shape, offset, width = tensor.shape, 0, tensor._type.width
    if (start, stop) != (None, None):
        if not shape:
            raise InvalidArgumentError("a scalar has no start or stop")
        taken = range(shape[0])[start:stop]
        shape, offset = (len(taken), *shape[1:]), taken.start * math.prod(shape[1:]) * width
    place = tensor._place
    fetched = place.home.new_on_host(tensor._type, shape)
    address, size = _tensors.address_of(fetched), math.prod(shape) * width
    place.session.remote.download(place.connection, tensor.name, offset, address, size, watch)
    return place.home.bring(fetched)


def keep_alive(tensor: ResidentTensor, watch: Watch) -> None:
    tensor._place.session.remote.keep_alive(tensor._place.connection, tensor.name, watch)


def delete(tensor: ResidentTensor, watch: Watch) -> None:
    tensor._place.session.remote.delete(tensor._place.connection, tensor.name, watch)


def first_of(operands: Iterable[ResidentTensor]) -> ResidentTensor:
    """The one that says where their call runs."""
    first, *others = operands
    if any(tensor.server != first.server for tensor in others):
        raise FailedPreconditionError(
            "the operands are on two servers; upload the second with beside=the first"
        )
    return first


def ttl_of(ttl_seconds: int | None) -> int:
    """Zero stands for the default."""
    if ttl_seconds is None or (isinstance(ttl_seconds, int) and 0 < ttl_seconds < 1 << 63):
        return ttl_seconds or 0
    raise InvalidArgumentError(f"ttl_seconds is {ttl_seconds!r}; expected a whole number from 1")
