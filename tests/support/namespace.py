"""A network with nothing but loopback, for programs that would listen or call further."""

import json
import os
import subprocess
from pathlib import Path

from support.server import wait_until
from support.tools import unavailable

_AS_ROOT = os.geteuid() == 0
_CREATE = ["unshare", *([] if _AS_ROOT else ["--map-root-user"]), "--net", "--pid", "--fork"]
_CREATE += ["--mount-proc", "--kill-child"]
# Bash reaps the orphans that it inherits as the first process, and ends when its input does.
_FIRST_PROCESS = ["bash", "-ec", "ip link set lo up; ip -json link; cat; exit"]


class Namespace:
    """It has its own process ids too, so all that runs in it ends with it, daemons included."""

    def __init__(self, folder: Path):
        self._folder = folder
        self._started = []
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = {"PATH": os.environ["PATH"] + ":/usr/sbin"}
        self._holder = subprocess.Popen(_CREATE + _FIRST_PROCESS, env=env, text=True, **pipes)
        if not (links := self._holder.stdout.readline()):
            unavailable(f"cannot make a network namespace: {self._holder.communicate()[1]}")
        assert [link["ifname"] for link in json.loads(links) if "UP" in link["flags"]] == ["lo"]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._holder.stdin.close()
        for process in [*self._started, self._holder]:
            process.wait(60)

    def run(self, *command, status: int | None = 0, env=None, **options):
        """Runs to the end, and checks the exit status unless that is None."""
        result = subprocess.run(
            self._enter(command),
            env=self._environment(env),
            **{"capture_output": True, "text": True, "timeout": 300} | options,
        )
        assert status in (None, result.returncode), result.stdout + result.stderr
        return result

    def start(self, *command, env=None) -> subprocess.Popen:
        """Its output goes to a file, which `logs` shows."""
        with (self._folder / f"{len(self._started)}.log").open("w") as log:
            options = {"env": self._environment(env), "stdout": log, "stderr": log}
            self._started.append(subprocess.Popen(self._enter(command), **options))
        return self._started[-1]

    def wait_for(self, *command, **options) -> None:
        """Until the command succeeds."""
        wait_until(lambda: self.run(*command, status=None, **options).returncode == 0, self.logs)

    def logs(self) -> str:
        return "\n".join(log.read_text()[-2000:] for log in sorted(self._folder.glob("*.log")))

    def _enter(self, command) -> list[str]:
        held = f"/proc/{self._holder.pid}/ns"
        user = [] if _AS_ROOT else [f"--user={held}/user", "--preserve-credentials"]
        rest = [f"--net={held}/net", f"--mount={held}/mnt", f"--pid={held}/pid_for_children"]
        return ["nsenter", *user, *rest, "env", f"--chdir={self._folder}", *map(str, command)]

    def _environment(self, added) -> dict[str, str]:
        """None of the developer's clusters, proxies or settings."""
        return {"PATH": os.environ["PATH"], "HOME": str(self._folder)} | (added or {})
