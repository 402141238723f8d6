"""A real mxq-server on loopback."""

import re
import subprocess
import time
from pathlib import Path

from support.programs import DEVICE, program

_DEFAULT_FLAGS = {"--listen": "127.0.0.1:0", "--metrics-listen": "127.0.0.1:0", "--device": DEVICE}
_READY = re.compile(r"listening on (\S+), metrics on (http://\S+/metrics)")
_TIMEOUT_SECONDS = 60


class Server:
    """Ready once constructed. Listens on free ports, unless `flags` name others."""

    def __init__(self, log_path: Path, *flags: str):
        named = {flag.split("=")[0] for flag in flags}
        defaults = [
            f"{flag}={value}" for flag, value in _DEFAULT_FLAGS.items() if flag not in named
        ]
        self._log_path = log_path
        with log_path.open("w") as log:
            self.process = subprocess.Popen([program("mxq-server"), *defaults, *flags], stderr=log)
        self.address, self.metrics_url = self._wait_until_ready()

    def log(self) -> str:
        return self._log_path.read_text(errors="replace")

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

    def _wait_until_ready(self) -> tuple[str, str]:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if ready := _READY.search(self.log()):
                return ready[1], ready[2]
            time.sleep(0.01)
        self.kill()
        raise RuntimeError(f"mxq-server did not start ({self.process.returncode}):\n{self.log()}")
