"""Podman with a store of its own. It needs no registry."""

import subprocess
from pathlib import Path

from support.roots import Root


class Podman:
    def __init__(self, folder: Path):
        self._folder = folder
        # Its default limits may be more than this process is allowed to give.
        (folder / "containers.conf").write_text("""
            [containers]
            default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
            log_driver = "k8s-file"
            [engine]
            runtime = "runc"
            cgroup_manager = "cgroupfs"
            events_logger = "none"
        """)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        subprocess.run(["umount", "--quiet", self._folder / "root/overlay"], check=False)

    def command(self, *arguments) -> list:
        folders = (f"--{name}={self._folder / name}" for name in ("root", "runroot", "tmpdir"))
        settings = f"CONTAINERS_CONF={self._folder}/containers.conf"
        return ["env", settings, "podman", *folders, *arguments]

    def run(self, *arguments, **options) -> None:
        subprocess.run(self.command(*arguments), check=True, **options)

    def import_root(self, root: Root, name: str) -> None:
        archive = ["tar", "--create", "--directory", root.folder, "."]
        with subprocess.Popen(archive, stdout=subprocess.PIPE) as tar:
            self.run("import", "-", name, stdin=tar.stdout)
