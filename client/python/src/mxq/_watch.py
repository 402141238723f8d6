"""What a thread does while it waits for the engine: mind a deadline, and show progress."""

import math
import sys
import time
from contextvars import ContextVar
from numbers import Real
from threading import Event
from typing import Self

from mxq._errors import CancelledError, DeadlineExceededError, InvalidArgumentError

# How AsyncClient cancels the call that it is making on this thread.
task_cancelled: ContextVar[Event | None] = ContextVar("task_cancelled", default=None)

_REDRAW_SECONDS = 0.1


class Watch:
    """Of one call. The engine calls `tick` many times a second, and stops if that raises."""

    def __init__(
        self,
        seconds: float | None = None,
        *,
        closed: Event | None = None,
        quiet_seconds: float = math.inf,
    ) -> None:
        """Progress is shown after `quiet_seconds`, until the `with` block ends."""
        now = time.monotonic()
        self._deadline = now + (math.inf if seconds is None else seconds)
        self._closed = closed
        self._cancelled = task_cancelled.get()
        self._draw_at = now + quiet_seconds
        self._drawn = 0  # The widest line.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._drawn:
            print("\r" + " " * self._drawn, end="\r", file=sys.stderr, flush=True)

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def check(self) -> None:
        self._check_wanted()
        if self.seconds_left <= 0:
            raise DeadlineExceededError("the deadline passed")

    def tick(self, progress: str) -> None:
        self._check_wanted()  # The engine has the deadline, and can say what held it up.
        if not progress or (now := time.monotonic()) < self._draw_at:
            return
        self._draw_at = now + _REDRAW_SECONDS
        if _somebody_is_looking():
            self._drawn = max(self._drawn, len(progress))
            print("\r" + progress.ljust(self._drawn), end="", file=sys.stderr, flush=True)

    def _check_wanted(self) -> None:
        if self._closed and self._closed.is_set():
            raise CancelledError("the client is closed")
        if self._cancelled and self._cancelled.is_set():
            raise CancelledError("the call was cancelled")


def checked_timeout(seconds: float | None) -> float | None:
    if seconds is not None and not (isinstance(seconds, float | Real) and seconds > 0):
        raise InvalidArgumentError(f"timeout_seconds is {seconds!r}; expected more than 0, or None")
    return None if seconds is None else float(seconds)


def _somebody_is_looking() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
