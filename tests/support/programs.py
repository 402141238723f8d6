"""Finds the built programs, and runs `mxq` as a user would."""

import json
import os
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("MXQ_BUILD_DIR", REPOSITORY / "build")).resolve()
DEVICE = os.environ.get("MXQ_TEST_DEVICE", "cpu")


def program(name: str) -> Path:
    path = BUILD_DIR / name
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing: run scripts/build, or set MXQ_BUILD_DIR")
    return path


class Mxq:
    """The command line, with `engine_flags` added to every call."""

    def __init__(self, *engine_flags: str, name: str = "mxq"):
        self.name = name
        self.engine_flags = engine_flags

    def start(self, *arguments, env=None, **options) -> subprocess.Popen:
        # The developer's own MXQ_SERVER must not draw the tests to a server they did not start.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("MXQ_")}
        return subprocess.Popen(
            [program(self.name), *map(str, arguments), *self.engine_flags],
            env=inherited | (env or {}),
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
        )

    def run(self, *arguments, status: int | None = 0, **options) -> subprocess.CompletedProcess:
        """Runs to the end, and checks the exit status unless that is None."""
        with self.start(*arguments, **options) as process:
            try:
                stdout, stderr = process.communicate(timeout=300)
            finally:
                process.kill()
        assert status in (None, process.returncode), f"exit status {process.returncode}: {stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def json(self, *arguments, **options):
        """The result of a call that must succeed."""
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def error(self, *arguments, status: int = 1, **options) -> str:
        """The message of a call that must fail."""
        result = self.run(*arguments, status=status, **options)
        assert result.stdout == ""
        return result.stderr
