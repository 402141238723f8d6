"""A private mxq-server, for notebooks and tests."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import mxq_programs
from mxq._errors import InvalidArgumentError, UnavailableError
from mxq._places import StrPath

_START_SECONDS = 120
_STOP_SECONDS = 15
_WRONG_CALL = 2  # An exit status.
_DEFAULT_FLAGS = {"listen": "127.0.0.1:0", "metrics_listen": "127.0.0.1:0", "grace_seconds": 1}

# Its input ends when this process does, however that comes about.
_WATCHDOG = 'read -r _; kill "$1"'


@dataclass(frozen=True, kw_only=True)
class LocalServer:
    """A running server.

    Attributes:
        address: What to give to `Client`.
        metrics_url: Where its Prometheus metrics are.
        pid: Its process.
    """

    address: str
    metrics_url: str
    pid: int


@contextmanager
def local_server(
    *, program: StrPath | None = None, **flags: str | int | os.PathLike[str]
) -> Iterator[LocalServer]:
    """Runs mxq-server on free loopback ports for the length of a `with` block.

    The server also ends if this process is killed, and outlives a KeyboardInterrupt that the
    block catches.

    Args:
        program: The server's path. By default it is that on PATH, or else this package's own.
        flags: The server's flags, as in `device="cpu"` or `staging_mib=256`.
    """
    command = [_find(program), *_arguments(_DEFAULT_FLAGS | flags)]
    with (
        tempfile.TemporaryFile() as log,
        _running(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as server,
        _running(["/bin/sh", "-c", _WATCHDOG, "sh", str(server.pid)], stdin=subprocess.PIPE),
    ):
        ready = _await_ready(server, log.fileno())
        yield LocalServer(address=ready["address"], metrics_url=ready["metrics"], pid=server.pid)


def _find(program: StrPath | None) -> str:
    if program is not None:
        if found := shutil.which(program):
            return found
        raise FileNotFoundError(f"{os.fspath(program)!r} is not a program")
    # A notebook's PATH often lacks its own environment.
    return shutil.which("mxq-server") or str(mxq_programs.FOLDER / "mxq-server")


def _arguments(flags: Mapping[str, object]) -> list[str]:
    if "log_level" in flags or "log_format" in flags:
        raise InvalidArgumentError("local_server reads the server's log, and sets its flags")
    named = (f"--{name.replace('_', '-')}={value}" for name, value in flags.items())
    return [*named, "--log-format=json"]


@contextmanager
def _running(command: list[str], **streams: Any) -> Iterator[subprocess.Popen[bytes]]:
    # Without a preexec_fn this is a vfork, so gRPC's fork handlers, which can abort a child, do not
    # run. In a session of its own, the child gets no Ctrl-C that was meant for a notebook's cell.
    with subprocess.Popen(command, start_new_session=True, **streams) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_STOP_SECONDS)
            finally:
                process.kill()


def _await_ready(server: subprocess.Popen[bytes], log_descriptor: int) -> dict[str, str]:
    deadline = time.monotonic() + _START_SECONDS
    while True:
        status = server.poll()
        log = os.pread(log_descriptor, 1 << 20, 0).decode(errors="replace")
        events: list[dict[str, str]] = [
            json.loads(line) for line in log.split("\n")[:-1] if line.startswith("{")
        ]
        if status is not None:
            cause = next((event["error"] for event in events if "error" in event), log.strip())
            kind = InvalidArgumentError if status == _WRONG_CALL else UnavailableError
            raise kind(f"mxq-server exited with status {status}: {cause}")
        for event in events:
            if event["msg"] == "listening":
                return event
        if time.monotonic() > deadline:
            raise UnavailableError(f"mxq-server did not start in {_START_SECONDS} seconds: {log}")
        time.sleep(0.01)
