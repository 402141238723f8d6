"""The client for asyncio.

It runs the blocking client on threads, since copying tensors would stall the event loop.
"""

import asyncio
import contextvars
import functools
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from mxq._client import Client
from mxq._quantized import QuantizedTensor
from mxq._resident import ResidentTensor
from mxq._watch import task_cancelled

P = ParamSpec("P")
R = TypeVar("R")

_MAX_CALLS = 64  # Further ones wait their turn.


def _new_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_CALLS, thread_name_prefix="mxq")


def _awaitable(
    method: Callable[Concatenate[Client, P], R],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self._run(functools.partial(method, self._client, *args, **kwargs))

    return call


def _constructor(
    model: Callable[P, Client],
) -> Callable[Concatenate["AsyncClient", P], None]:
    @functools.wraps(Client.__init__)
    def construct(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> None:
        self._client = model(*args, **kwargs)
        self._threads = _new_pool()

    return construct


class AsyncClient:
    """`Client` for asyncio, with the same arguments and methods.

    Cancelling a task cancels its call, on the server too.
    """

    _client: Client
    _threads: ThreadPoolExecutor

    __init__ = _constructor(Client)

    info = _awaitable(Client.info)
    quantize = _awaitable(Client.quantize)
    dequantize = _awaitable(Client.dequantize)
    matmul = _awaitable(Client.matmul)
    validate = _awaitable(Client.validate)
    download = _awaitable(Client.download)
    keep_alive = _awaitable(Client.keep_alive)
    delete = _awaitable(Client.delete)
    # A ParamSpec would keep only the first of these two's overloads.
    upload: Callable[..., Coroutine[Any, Any, Any]] = _awaitable(Client.upload)
    save: Callable[..., Coroutine[Any, Any, Any]] = _awaitable(Client.save)

    def __repr__(self) -> str:
        return f"Async{self._client!r}"

    async def __aenter__(self) -> Self:
        await self._run(self._client.__enter__)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """As `Client.close`."""
        try:
            await asyncio.to_thread(self._client.close)  # Ours may be busy with what it cancels.
        finally:
            self._threads.shutdown(wait=False)
            self._threads = _new_pool()  # It has no thread until a late call needs its refusal.

    async def _run(self, work: Callable[[], R]) -> R:
        cancelled, context = threading.Event(), contextvars.copy_context()
        context.run(task_cancelled.set, cancelled)
        begun = self._threads.submit(context.run, work)
        outcome = asyncio.wrap_future(begun)
        try:
            return await asyncio.shield(outcome)
        except asyncio.CancelledError:
            cancelled.set()
            begun.cancel()
            # Until its thread has ended, a call may read the caller's tensors or write a file.
            (unwanted,) = await asyncio.gather(outcome, return_exceptions=True)
            if isinstance(unwanted, ResidentTensor | QuantizedTensor):
                await unwanted.__aexit__()  # The call ended before it could stop.
            raise
