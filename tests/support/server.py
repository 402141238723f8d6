"""A real mxq-server on loopback."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

from support.programs import DEVICE, program

_DEFAULT_FLAGS = {"--listen": "127.0.0.1:0", "--metrics-listen": "127.0.0.1:0", "--device": DEVICE}
_LOGFMT_FIELD = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*"|\S+)')
_TIMEOUT_SECONDS = 60


def wait_until(condition, explain=lambda: "it never happened"):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.01)
    return value


def parse_log(text: str) -> list[dict]:
    """The events of a log in either format. A line that is still being written is left out."""

    def parse(line):
        if line.startswith("{"):
            return json.loads(line)
        fields = _LOGFMT_FIELD.findall(line)
        return {key: json.loads(value) if value[0] == '"' else value for key, value in fields}

    return [parse(line) for line in text.split("\n")[:-1]]


def _command(name: str, flags) -> list:
    named = {str(flag).split("=")[0] for flag in flags}
    defaults = [f"{flag}={value}" for flag, value in _DEFAULT_FLAGS.items() if flag not in named]
    return [program(name), *defaults, *flags]


def failed_start(*flags, status: int = 1, name: str = "mxq-server", env=None, **options) -> str:
    """Why a server with these flags does not start."""
    result = subprocess.run(
        _command(name, flags),
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=_TIMEOUT_SECONDS,
        **options,
    )
    assert result.returncode == status, result.stderr
    events = parse_log(result.stderr)
    assert not any(event.get("msg") == "listening" for event in events)
    return events[-1].get("error", result.stderr)


class DidNotStartError(AssertionError):
    """Its arguments are the server's exit status and its log."""


class Server:
    """Ready once constructed. Listens on free ports, unless `flags` name others."""

    def __init__(self, log_path: Path, *flags, name: str = "mxq-server", env=None, under=()):
        """`under` is the start of a command that becomes the one that follows it."""
        self._log_path = log_path
        with log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*under, *_command(name, flags)], stderr=log, env=os.environ | (env or {})
            )
        try:
            wait_until(lambda: self.events("listening") or self.process.poll() is not None)
            if self.process.poll() is not None:
                raise DidNotStartError(self.process.returncode, self.log())
        except AssertionError:
            self.kill()
            raise
        (ready,) = self.events("listening")
        self.addresses = ready["address"].split(",")
        self.address = self.addresses[0]
        self.metrics_url = ready["metrics"]
        self.health_address = ready.get("health")

    def log(self) -> str:
        return self._log_path.read_text()

    def events(self, message: str = "") -> list[dict]:
        """Those whose message starts so."""
        events = (event for event in parse_log(self.log()) if "msg" in event)  # Not a usage error.
        return [event for event in events if event["msg"].startswith(message)]

    def peak_memory(self) -> int:
        return self._memory("VmHWM")

    def resident_memory(self) -> int:
        return self._memory("VmRSS")

    def writable_memory(self) -> int:
        """What a cap counts, used or not."""
        return self._memory("VmData")

    def _memory(self, field: str) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) << 10

    def stop(self) -> int:
        """Sends SIGTERM if the server still runs, and gives its exit status."""
        self.process.terminate()
        try:
            return self.process.wait(_TIMEOUT_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
