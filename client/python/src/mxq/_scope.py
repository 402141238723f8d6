"""Deadlines, cancellation, and threads that end with the call that started them."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from functools import partial
from typing import Any, Self, TypeVar

from mxq._errors import CancelledError, DeadlineExceededError

T = TypeVar("T")
R = TypeVar("R")


class Scope:
    """Work under a scope ends at its deadline, or when it is cancelled. Thread-safe."""

    def __init__(self, deadline: float = math.inf) -> None:
        self._deadline = deadline
        self._cancelled = threading.Event()
        self._reason = ""
        self._lock = threading.Lock()
        self._watchers: list[Callable[[], object]] = []

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def cancelled(self) -> bool:
        return self._cancelled.is_set()

    def check(self) -> None:
        if self.cancelled:
            raise CancelledError(self._reason)
        if self.seconds_left <= 0:
            raise DeadlineExceededError("the call passed its timeout_seconds")

    def sleep(self, seconds: float) -> None:
        self._cancelled.wait(min(seconds, self.seconds_left))
        self.check()

    def cancel(self, reason: str = "the call was cancelled") -> None:
        with self._lock:
            self._reason = self._reason or reason
            self._cancelled.set()
            watchers = list(self._watchers)
        for watcher in watchers:
            watcher()

    @contextmanager
    def on_cancel(self, watcher: Callable[[], object]) -> Iterator[None]:
        """`watcher` may be called more than once."""
        with self._lock:
            self._watchers.append(watcher)
        try:
            if self.cancelled:
                watcher()
            yield
        finally:
            with self._lock:
                self._watchers.remove(watcher)

    @contextmanager
    def inner(self, seconds: float | None = None) -> Iterator["Scope"]:
        """A scope that ends with this one, or sooner."""
        deadline = math.inf if seconds is None else time.monotonic() + seconds
        scope = Scope(min(self._deadline, deadline))
        with self.on_cancel(lambda: scope.cancel(self._reason)):
            yield scope


def thread_for(work: Callable[[], R], outcome: futures.Future[R]) -> threading.Thread:
    """A thread, not yet started, that runs `work`.

    An executor would refuse it once the main thread has ended, as it may during a background save.
    """

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    outcome.set_running_or_notify_cancel()
    return threading.Thread(target=run, name="mxq", daemon=False)


class Crew:
    """Threads of which none outlives the `with` block. Leaving it cancels `scope`."""

    def __init__(self, outer: Scope) -> None:
        self._inner = outer.inner()
        self._running: dict[futures.Future[Any], threading.Thread] = {}

    def __enter__(self) -> Self:
        self.scope = self._inner.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self.scope.cancel()
        for thread in self._running.values():
            if thread.ident is not None:  # An interrupt may have kept it from starting.
                thread.join()
        self._inner.__exit__(None, None, None)

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def start(self, work: Callable[[], R]) -> futures.Future[R]:
        future: futures.Future[R] = futures.Future()
        self._running[future] = thread_for(work, future)
        self._running[future].start()
        return future

    def collect(self) -> None:
        """Waits for some thread to end, and raises what it raised."""
        for future in futures.wait(self._running, return_when=futures.FIRST_COMPLETED).done:
            self._take(future)

    def finish(self) -> None:
        while self.busy:
            self.collect()

    def map(self, work: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
        """The results in order, with at most `ahead` of them begun and not yet taken."""
        begun: deque[futures.Future[R]] = deque()
        for item in items:
            self.scope.check()
            begun.append(self.start(partial(work, item)))
            if len(begun) == ahead:
                yield self._take(begun.popleft())
        while begun:
            yield self._take(begun.popleft())

    def _take(self, future: futures.Future[R]) -> R:
        futures.wait([future])
        self._running.pop(future).join()
        return future.result()
