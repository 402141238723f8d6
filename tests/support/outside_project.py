"""The projects in tests/install, which use mxq as other people's do."""

import subprocess
from pathlib import Path

import numpy as np

from support import reference
from support.programs import REPOSITORY

OF_THE_PROGRAMS = ("CLI11", "CURL", "GTest", "nlohmann_json", "prometheus-cpp", "spdlog")


def configure(name: str, folder: Path, *options) -> subprocess.CompletedProcess:
    source = REPOSITORY / "tests" / "install" / name
    command = ["cmake", "-S", source, "-B", folder, "-GNinja", *options]
    return subprocess.run(command, capture_output=True, text=True)


def build(name: str, folder: Path, *options) -> Path:
    """Gives the project's program."""
    configured = configure(name, folder, *options)
    assert configured.returncode == 0, configured.stderr
    subprocess.run(["cmake", "--build", folder], check=True)
    return folder / "example"


def without(*packages: str) -> list[str]:
    """The options of a machine that lacks these."""
    return [f"-DCMAKE_DISABLE_FIND_PACKAGE_{package}=ON" for package in packages]


def assert_client_quantizes(example: Path, server) -> None:
    printed = subprocess.check_output([example, server.address], text=True).splitlines()
    data, scales = reference.quantize(np.arange(32, dtype=np.float32).reshape(1, 32))
    assert [bytes(map(int, line.split())) for line in printed] == [scales.tobytes(), data.tobytes()]
    assert b"cudaMalloc" not in example.read_bytes()
