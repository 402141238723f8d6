"""A certificate authority, by the openssl program."""

import subprocess
from pathlib import Path

_NEW = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]


class Authority:
    def __init__(self, folder: Path):
        self._folder = folder
        self.cert, self._key = self._create("root")

    def issue(self, name: str, hosts: str = "IP:127.0.0.1,DNS:localhost") -> tuple[Path, Path]:
        """A certificate and its key."""
        return self._create(
            name,
            *("-CA", self.cert, "-CAkey", self._key),
            *("-addext", f"subjectAltName={hosts}", "-addext", "basicConstraints=CA:FALSE"),
        )

    def _create(self, name: str, *flags) -> tuple[Path, Path]:
        cert, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        files = ("-out", cert, "-keyout", key)
        subprocess.run(
            [*_NEW, "-subj", f"/CN={name}", *files, *flags], check=True, capture_output=True
        )
        return cert, key
