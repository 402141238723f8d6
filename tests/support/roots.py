"""Clean systems from debootstrap, in which to install things."""

import os
import re
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_NETWORK_VARIABLES = (
    r"PIP_INDEX_URL|HF_ENDPOINT|HF_HUB_\w+_(TIMEOUT|XET)|(?i:https?_proxy|no_proxy)"
)
# In a mount namespace of the command's own, so that nothing stays mounted in the folder.
_MOUNT = 'mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"; exec "$@"'


class Root:
    def __init__(self, folder: Path):
        self.folder = folder
        self.variables: list[str] = []

    @classmethod
    def bootstrap(cls, folder: Path, distribution: str, release: str) -> "Root":
        if os.geteuid() != 0:
            pytest.skip("debootstrap needs root")
        components = (
            "--components=main,universe" if distribution == "ubuntu" else "--components=main"
        )
        subprocess.run(
            ["debootstrap", "--variant=minbase", components, release, folder], check=True
        )
        shutil.copy("/etc/hosts", folder / "etc")
        return cls(folder)

    def copy(self, folder: Path) -> "Root":
        subprocess.run(["cp", "--archive", self.folder, folder], check=True)
        twin = Root(folder)
        twin.variables = self.variables
        return twin

    def share_network_settings(self) -> None:
        """So that pip and the Hub are reached as from outside, through any mirror or proxy."""
        shutil.copy(ssl.get_default_verify_paths().cafile, self / _CERTIFICATES)
        shared = [name for name in os.environ if re.fullmatch(_NETWORK_VARIABLES, name)]
        self.variables = [f"{name}={os.environ[name]}" for name in shared]
        self.variables += [f"{name}={_CERTIFICATES}" for name in ("PIP_CERT", "SSL_CERT_FILE")]

    def __truediv__(self, path: str) -> Path:
        return self.folder / path.lstrip("/")

    def command(self, *command, user: str = "0:0", cwd: str = "/") -> list:
        """What runs `command` inside, with none of this process's variables."""
        return [
            *("unshare", "--mount", "sh", "-ec", _MOUNT, self.folder),
            *("chroot", f"--userspec={user}", self.folder),
            *("env", "--ignore-environment", f"--chdir={cwd}", f"PATH={_PATH}", "HOME=/root"),
            *self.variables,
            *command,
        ]

    def run(self, *command, **options) -> None:
        subprocess.run(self.command(*command, **options), check=True)
