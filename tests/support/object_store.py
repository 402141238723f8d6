"""SeaweedFS as S3 on loopback."""

import contextlib
import itertools
import random
import socket
import subprocess
from pathlib import Path

import s3fs

from support.server import wait_until
from support.tools import tool

CREDENTIALS = {"key": "test", "secret": "test"}


def _free_ports(count):
    """Below the range that the system hands out, so that none is taken before the store starts."""
    ports = []
    while len(ports) < count:
        port = random.SystemRandom().randrange(10_000, 30_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports += {port} - set(ports)
    return ports


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def seaweed(folder: Path):
    """Gives the port of a store that has the bucket "bucket"."""
    parts = itertools.product(["master", "volume", "filer", "s3"], ["port", "port.grpc"])
    ports = dict(zip(map(".".join, parts), _free_ports(8), strict=True))
    flags = [f"-{name}={port}" for name, port in ports.items()]
    flags += "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.port.iceberg=0", f"-dir={folder}"
    flags += "-master.peers=none", "-master.telemetry=false"
    flags += "-master.volumeSizeLimitMB=256", "-volume.max=64"
    keys = {"AWS_ACCESS_KEY_ID": CREDENTIALS["key"], "AWS_SECRET_ACCESS_KEY": CREDENTIALS["secret"]}
    with (
        (log := folder / "log").open("w") as errors,
        subprocess.Popen(
            [tool("weed"), "server", *flags], env=keys, cwd=folder, stderr=errors
        ) as store,
    ):
        try:
            port = ports["s3.port"]
            wait_until(lambda: _answers(port), log.read_text)
            files = s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{port}", **CREDENTIALS)
            files.mkdir("bucket")
            files.pipe_file("bucket/ready", b"ready")
            yield port
        finally:
            store.kill()
