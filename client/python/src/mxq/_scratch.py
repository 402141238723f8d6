"""Resident tensors that go again, even if their names never arrive."""

import secrets
import threading
import time
from contextlib import ExitStack, suppress
from typing import Self

from mxq import _tensor_service
from mxq._connection import Connection
from mxq._errors import DeadlineExceededError, Error
from mxq._fleet import Fleet, Lane
from mxq._patience import is_setback
from mxq._scope import Scope

# All that a killed client's tensors last. It runs only between calls that share their tag.
TTL_SECONDS = 10

_DELETE_SECONDS = 2
_PAUSE_SECONDS = 0.5
_GIVE_UP_SECONDS = 600  # The default time to live.
_TAGS_AT_ONCE = 4096  # Within max_spec_bytes.

_lock = threading.Lock()  # For each lane's `abandoned`.


class Scratch:
    """Deletes what calls on its connection have made: with `keep`, only if its block fails."""

    def __init__(self, fleet: Fleet, lane: Lane, scope: Scope, *, keep: bool = False) -> None:
        self.lane = lane
        self._fleet = fleet
        self._scope = scope
        self._keep = keep
        self._tag = ""
        self._hold = ExitStack()

    def connection(self) -> Connection:
        self._tag = self._tag or secrets.token_hex(16)
        return self.lane.connection.tagged(self._tag)

    def __enter__(self) -> Self:
        self._hold.enter_context(self._fleet.held_open())
        return self

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        settled = not self._tag or (self._keep and failure is None)
        is_answering = not is_setback(failure) if isinstance(failure, Error) else failure is None
        with self._hold:
            try:
                if not settled and is_answering:  # At once, since the next call may need the room.
                    with suppress(Error):
                        self._delete([self._tag], self._scope)
                        settled = True
            finally:
                if not settled:
                    self._abandon()

    def _delete(self, tags: list[str], outer: Scope) -> None:
        with outer.inner(_DELETE_SECONDS) as scope:
            _tensor_service.delete_tagged(self.lane.connection, tags, scope)

    def _abandon(self) -> None:
        with _lock:
            self.lane.abandoned.append(self._tag)
            if len(self.lane.abandoned) > 1:
                return  # The first one's thread is still at work.
        hold = self._hold.pop_all()
        threading.Thread(target=self._sweep, args=[hold], name="mxq", daemon=False).start()

    def _sweep(self, hold: ExitStack) -> None:
        abandoned = self.lane.abandoned
        with hold:
            while True:
                tags = abandoned[:_TAGS_AT_ONCE]
                self._insist(tags)
                with _lock:
                    del abandoned[: len(tags)]
                    if not abandoned:
                        return

    def _insist(self, tags: list[str]) -> None:
        """Until the server answers, or with one last try once the client or the program ends."""
        give_up = time.monotonic() + _GIVE_UP_SECONDS
        while time.monotonic() < give_up:
            is_last = self._fleet.lifetime.cancelled or not threading.main_thread().is_alive()
            try:
                self._delete(tags, Scope())  # The call's scope may be what has ended it.
                return
            except Error as error:
                if is_last or not (is_setback(error) or isinstance(error, DeadlineExceededError)):
                    return
            time.sleep(_PAUSE_SECONDS)
