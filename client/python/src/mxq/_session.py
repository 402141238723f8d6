"""A client's connections, and what each of its calls starts with."""

import os
import threading
from collections.abc import Iterable
from numbers import Real

from mxq import _native
from mxq._errors import InvalidArgumentError
from mxq._places import StrPath
from mxq._watch import Watch, checked_timeout

_LOOK_AGAIN_SECONDS = 0.02


class Session:
    def __init__(
        self,
        server: str | Iterable[str] | None,
        tls: bool | None,
        files: Iterable[StrPath | None],
        token: str | None,
        connections: int,
        retry_seconds: float,
        timeout_seconds: float | None,
    ) -> None:
        """`files` are those of TLS, and then the token's."""
        if not (isinstance(retry_seconds, float | Real) and retry_seconds >= 0):
            raise InvalidArgumentError(f"retry_seconds is {retry_seconds!r}; expected 0 or more")
        tls_ca, tls_cert, tls_key, token_file = (file or None for file in files)
        if token is not None and token_file is not None:
            raise InvalidArgumentError("token and token_file exclude each other")
        try:
            self.remote = _native.Remote(
                _listed(server),
                None if tls is None else bool(tls),
                tls_ca,
                tls_cert,
                tls_key,
                token_file,
                token,
                connections,
                float(retry_seconds),
            )
        except TypeError:
            raise InvalidArgumentError(
                "addresses and the token must be text, files paths, and connections a whole number"
            ) from None
        self.timeout_seconds = checked_timeout(timeout_seconds)
        self.closed = threading.Event()
        self._connecting = threading.Lock()
        self._pid: int | None = None  # Of the process that has connected.

    @property
    def forked(self) -> bool:
        """Whether its connections are a parent process's."""
        return self._pid not in (None, os.getpid())

    def begin(self, timeout_seconds: float | None, quiet_seconds: float = float("inf")) -> Watch:
        """Connects, unless it has. That fails at once, with no retries, if no server answers."""
        if self.forked or _native.grpc_is_inherited():
            raise RuntimeError(
                "gRPC's connections do not survive a fork; start workers with 'spawn', "
                "and make a Client in each"
            )
        seconds = checked_timeout(timeout_seconds) or self.timeout_seconds
        watch = Watch(seconds, closed=self.closed, quiet_seconds=quiet_seconds)
        watch.check()
        while self._pid is None:
            if self._connecting.acquire(timeout=_LOOK_AGAIN_SECONDS):
                try:
                    self._connect(watch)
                finally:
                    self._connecting.release()
            watch.check()
        return watch

    def close(self) -> None:
        self.closed.set()
        self.remote.close()

    def _connect(self, watch: Watch) -> None:
        if self._pid is None:
            self.remote.connect(watch)
            self._pid = os.getpid()
        if self.closed.is_set():
            self.remote.close()


def _listed(server: str | Iterable[str] | None) -> str:
    if server is None and not (server := os.environ.get("MXQ_SERVER")):
        raise InvalidArgumentError("name a server, as in Client('HOST:PORT'), or set MXQ_SERVER")
    addresses = server.split(",") if isinstance(server, str) else list(server)
    for address in addresses or [""]:
        if ":" not in address or address.startswith(("http://", "https://", "grpc://")):
            raise InvalidArgumentError(
                f"an address is {address!r}; expected HOST:PORT or unix:PATH"
            )
    return ",".join(addresses)
