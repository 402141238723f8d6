"""A client's servers: which connection is least busy, and which server to leave alone for now."""

import logging
import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from mxq._connection import Connection
from mxq._credentials import Credentials
from mxq._endpoints import Endpoint, Resolver
from mxq._errors import DeadlineExceededError, Error, ResourceExhaustedError
from mxq._info import ServerInfo, ask_info
from mxq._patience import Patience, is_setback
from mxq._scope import Crew, Scope

R = TypeVar("R")

_STREAMS_PER_CONNECTION = 2  # So that one can send while the other receives, or starts up.

# In seconds.
_FIRST_BACKOFF = 0.05
_LONGEST_BACKOFF = 3.2
_LOOK_AGAIN_AFTER = 0.02
_PROBE_EVERY = 0.5
_PROBE_PATIENCE = 2
_LOOK_UP_EVERY = 5
_WARN_EVERY = 30

_log = logging.getLogger("mxq")
_random = random.SystemRandom()  # The caller's seeded generator is not ours to advance.


@dataclass(eq=False)
class _Health:
    down: bool = False  # It gets no work while another is up, until it answers a probe.
    backoff: float = _FIRST_BACKOFF
    resting_until: float = 0
    quiet_until: float = 0  # No warning before this.


@dataclass(eq=False)
class Lane:
    """A connection, and how many calls have taken it."""

    connection: Connection
    health: _Health  # Its server's.
    calls: int = 0
    abandoned: list[str] = field(default_factory=list)  # Tags whose tensors are still to go.


class Fleet:
    """Thread-safe. It connects when it is first used."""

    def __init__(
        self, resolver: Resolver, credentials: Credentials, connections: int, retry_seconds: float
    ) -> None:
        self.lifetime = Scope()  # Every call runs under it.
        self._pid = os.getpid()
        self._resolver = resolver
        self._credentials = credentials
        self._connections = connections
        self._retry_seconds = retry_seconds
        self._connecting = threading.Lock()
        self._connected = False
        self._looked_up = 0.0
        self._lock = threading.Lock()  # For the servers, their health and their lanes' calls.
        self._servers: dict[Endpoint, list[Lane]] = {}
        self._holds = 0  # Under the lock too.

    @property
    def forked(self) -> bool:
        """Whether its connections are a parent process's."""
        return os.getpid() != self._pid

    @property
    def width(self) -> int:
        """How many streams it takes to keep every connection busy."""
        return len(self._servers) * self._connections * _STREAMS_PER_CONNECTION

    def connect(self, scope: Scope) -> None:
        """Fails at once, with no retries, unless some server has answered."""
        scope.check()
        while not self._connected:
            if not self._connecting.acquire(timeout=_LOOK_AGAIN_AFTER):
                scope.check()
                continue
            try:
                if not self._connected:
                    self._look_up()
                    self.survey(scope)
                    threading.Thread(target=_tend, args=[weakref.ref(self)], daemon=True).start()
                    self._connected = True
            finally:
                self._connecting.release()

    def close(self) -> None:
        self.lifetime.cancel("the client is closed")
        self._hang_up_if_done()

    @contextmanager
    def held_open(self) -> Iterator[None]:
        """Closing still cancels the calls, but leaves the connections to the end of this block."""
        with self._lock:
            self.lifetime.check()
            self._holds += 1
        try:
            yield
        finally:
            with self._lock:
                self._holds -= 1
            self._hang_up_if_done()

    def survey(self, scope: Scope) -> list[ServerInfo]:
        """Of the servers that answer. It is an error if none does, or if one refuses us."""
        lanes = [server[0] for server in self._servers.values()]
        infos, setbacks = [], []
        with Crew(scope) as crew:
            asked = [crew.start(partial(ask_info, lane.connection, crew.scope)) for lane in lanes]
            for lane, answer in zip(lanes, asked, strict=True):
                try:
                    infos.append(answer.result())
                except Error as error:
                    if not is_setback(error):
                        raise
                    setbacks.append((lane, error))
        if not infos:
            raise setbacks[0][1]
        for lane, setback in setbacks:
            self._note_setback(lane.health, setback)
        return infos

    def take(self, scope: Scope, pinned: Lane | None = None) -> Lane:
        """The least busy lane, however busy. Waits while every server is being left alone."""
        while (lane := self._take_if(lambda lane: True, pinned)) is None:
            scope.sleep(_LOOK_AGAIN_AFTER)
        return lane

    def take_spare(self) -> Lane | None:
        """The same if it could do with another stream, or else None at once."""
        return self._take_if(lambda lane: lane.calls < _STREAMS_PER_CONNECTION)

    def run(
        self,
        attempt: Callable[[Lane], R],
        scope: Scope,
        *,
        taken: Lane | None = None,
        pinned: Lane | None = None,
    ) -> R:
        """Makes attempts until one succeeds: the first on `taken`, or all on `pinned`."""
        patience = Patience(self._retry_seconds)
        lane = taken or self.take(scope, pinned)
        while True:
            try:
                result = attempt(lane)
            except Error as error:
                servers = 1 if pinned else len(self._servers)
                if not is_setback(error) or not patience.bears(error, servers):
                    raise
                self._note_setback(lane.health, error)
                setback = error
            else:
                with self._lock:
                    lane.health.down, lane.health.backoff = False, _FIRST_BACKOFF
                return result
            finally:
                with self._lock:
                    lane.calls -= 1
            try:
                lane = self.take(scope, pinned)
            except DeadlineExceededError as error:
                raise DeadlineExceededError(f"{error}, after this: {setback}") from None

    def _hang_up_if_done(self) -> None:
        with self._lock:
            if self._holds or not self.lifetime.cancelled:
                return
            lanes = [lane for server in self._servers.values() for lane in server]
        for lane in lanes:
            lane.connection.close()

    def _take_if(self, suits: Callable[[Lane], bool], pinned: Lane | None = None) -> Lane | None:
        with self._lock:
            servers = [[pinned]] if pinned else list(self._servers.values())
            servers = [lanes for lanes in servers if not lanes[0].health.down] or servers
            now = time.monotonic()
            servers = [lanes for lanes in servers if lanes[0].health.resting_until <= now]
            if not servers:
                return None
            _random.shuffle(servers)  # So that equally busy ones share the work.
            idlest = min(servers, key=lambda lanes: sum(lane.calls for lane in lanes))
            lane = min(idlest, key=lambda lane: lane.calls)
            if not suits(lane):
                return None
            lane.calls += 1
            return lane

    def _note_setback(self, health: _Health, setback: Error) -> None:
        with self._lock:
            now = time.monotonic()
            health.down = not isinstance(setback, ResourceExhaustedError)
            if now < health.resting_until:
                return  # Another call has met the same one.
            # Clients that were refused together should not return together.
            health.resting_until = now + health.backoff * _random.uniform(0.5, 1)
            health.backoff = min(2 * health.backoff, _LONGEST_BACKOFF)
            if now < health.quiet_until:
                return
            health.quiet_until = now + _WARN_EVERY
        _log.warning("server %s: %r; going on", setback.server, setback.message)

    def _look_up(self) -> None:
        endpoints = self._resolver.resolve()
        self._looked_up = time.monotonic()
        with self._lock:
            self.lifetime.check()
            self._servers = {
                each: self._servers.get(each) or self._dial(each) for each in endpoints
            }

    def _dial(self, endpoint: Endpoint) -> list[Lane]:
        health = _Health()
        connections = (Connection(endpoint, self._credentials) for _ in range(self._connections))
        return [Lane(connection, health) for connection in connections]

    def _refresh(self) -> None:
        for lane in [lanes[0] for lanes in self._servers.values() if lanes[0].health.down]:
            with suppress(Error), self.lifetime.inner(_PROBE_PATIENCE) as scope:
                ask_info(lane.connection, scope)
                lane.health.down = False
        if time.monotonic() - self._looked_up >= _LOOK_UP_EVERY:
            self._look_up()


def _tend(reference: "weakref.ref[Fleet]") -> None:
    """Probes and looks up until the fleet is closed, or dropped."""
    with suppress(Error):
        while fleet := reference():
            fleet._refresh()
            lifetime = fleet.lifetime
            del fleet
            lifetime.sleep(_PROBE_EVERY)
