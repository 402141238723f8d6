"""Saves that go on while the caller does."""

import atexit
import ctypes
import logging
import multiprocessing.util
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import thread as _executors  # noqa: F401 - See _ExitWatch.
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from mxq._places import Place
from mxq._watch import Watch

R = TypeVar("R")

_log = logging.getLogger("mxq")

_LOOK_AGAIN_AFTER = 0.05
_NICENESS = 10  # Training gets a core first, and a save still gets a tenth of a busy one.


class _Outcome(futures.Future[R]):
    """Knows whether anyone has learnt how it ended."""

    seen = False

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self.seen = True
        return error

    def result(self, timeout: float | None = None) -> R:
        self.exception(timeout)
        return super().result()


_last_saves: WeakValueDictionary[tuple[int, Place], _Outcome[Any]] = WeakValueDictionary()


def _place_of(path: Place) -> tuple[int, Place]:
    """A forked child must not wait for its parent's saves."""
    return os.getpid(), path.resolve() if isinstance(path, Path) else path


class SaveQueue:
    """One save at a time: there is never a second snapshot, and no file is replaced by an older."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # A signal's handler may save in the middle of a save.
        self._outcomes: list[_Outcome[Any]] = []  # That which runs, and any unseen failures.

    @contextmanager
    def turn(self, path: Place, watch: Watch) -> Iterator[None]:
        """Waits for this queue's last save, and for any queue's to `path`."""
        while not self._lock.acquire(timeout=_LOOK_AGAIN_AFTER):
            watch.check()
        try:
            rival = _last_saves.get(_place_of(path))
            earlier = [*self._outcomes, rival] if rival else self._outcomes
            while futures.wait(earlier, _LOOK_AGAIN_AFTER).not_done:
                watch.check()
            self._outcomes = [outcome for outcome in self._outcomes if _unseen_failure(outcome)]
            yield
        finally:
            self._lock.release()

    def start(self, path: Place, save: Callable[[], R]) -> futures.Future[R]:
        """Call it during a turn."""
        outcome: _Outcome[R] = _Outcome()
        if threading.current_thread() is threading.main_thread() and _is_exiting():
            outcome.set_result(_save_while_exiting(save))
            return outcome
        outcome.set_running_or_notify_cancel()
        # An executor would refuse work once the main thread has ended.
        threading.Thread(
            target=_run_and_let_go, args=([save], outcome), name="mxq", daemon=False
        ).start()
        self._outcomes.append(outcome)
        _last_saves[_place_of(path)] = outcome
        _watched_until_exit(os.getpid()).add(outcome)
        return outcome

    def finish(self) -> None:
        """Waits for the last save, and raises the first failure that nobody has seen."""
        futures.wait(self._outcomes)
        outcomes, self._outcomes = self._outcomes, []
        for outcome in filter(_unseen_failure, outcomes):
            outcome.result()


class _ExitWatch:
    """Fails the process if a save has failed and nobody has asked, so that its scheduler knows."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._outcomes: set[_Outcome[Any]] = set()
        # An upload needs executors, which Python closes before it waits for threads. It runs such
        # handlers last to first, and importing the executors has added theirs.
        with suppress(RuntimeError):  # It has run them already.
            threading._register_atexit(self._wait)  # type: ignore[attr-defined]
        if multiprocessing.parent_process() is None:
            atexit.register(self._check, _fail_once_python_has_ended)
        else:  # A forked worker may end without running those handlers.
            multiprocessing.util.Finalize(None, self._check, [_fail_now], exitpriority=-100)

    def add(self, outcome: _Outcome[Any]) -> None:
        self._outcomes.add(outcome)
        outcome.add_done_callback(lambda _: self._forget_unless_failed(outcome))

    def _wait(self) -> None:
        if os.getpid() == self._pid:
            futures.wait(list(self._outcomes))

    def _forget_unless_failed(self, outcome: _Outcome[Any]) -> None:
        if not _unseen_failure(outcome):
            self._outcomes.remove(outcome)

    def _check(self, fail: Callable[[], None]) -> None:
        if os.getpid() == self._pid and any(map(_unseen_failure, list(self._outcomes))):
            print("mxq: a save in the background failed, and nobody asked", file=sys.stderr)
            fail()


@cache
def _watched_until_exit(_pid: int) -> _ExitWatch:
    return _ExitWatch()


def _fail_once_python_has_ended() -> None:
    """A handler cannot set the exit status, and to exit at once would skip the program's own."""
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)


def _is_exiting() -> bool:
    return not threading.main_thread().is_alive()


def _save_while_exiting(save: Callable[[], R]) -> R:
    """In an exit handler, nothing would wait for a thread, and an exception leaves the status 0."""
    try:
        return save()
    except Exception:
        _fail_once_python_has_ended()
        raise


def _fail_now() -> None:
    sys.stdout.flush()
    os._exit(1)


def _run_and_let_go(only: list[Callable[[], R]], outcome: futures.Future[R]) -> None:
    """A failure is kept until someone asks, so no frame of its traceback may hold the snapshot."""
    with suppress(OSError):
        os.nice(_NICENESS)  # On Linux this is the thread's own, and that of those that it starts.
    try:
        outcome.set_result(only.pop()())
    except Exception as error:
        _log.error("a save in the background failed: %r", str(error))
        error.add_note("".join(traceback.format_tb(error.__traceback__)).rstrip())
        error.__context__ = error.__cause__ = None
        outcome.set_exception(error.with_traceback(None))


def _unseen_failure(outcome: _Outcome[Any]) -> bool:
    return not outcome.seen and futures.Future.exception(outcome) is not None
