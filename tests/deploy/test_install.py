"""What `cmake --install` gives."""

import shutil
import subprocess

import pytest

from support import outside_project
from support.outside_project import without
from support.programs import BUILD_DIR
from support.tools import unavailable


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It has been moved, so it can depend on no path."""
    folder = tmp_path_factory.mktemp("install")
    subprocess.run(["cmake", "--install", BUILD_DIR, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved")


def test_an_outside_project_quantizes_with_the_client_and_no_cuda(prefix, server, tmp_path):
    options = (f"-DCMAKE_PREFIX_PATH={prefix}", *without("CUDAToolkit"))
    example = outside_project.build("client", tmp_path, *options)
    outside_project.assert_client_quantizes(example, server)


def test_a_missing_dependency_is_named(prefix, tmp_path):
    options = (f"-DCMAKE_PREFIX_PATH={prefix}", *without("gRPC"))
    complaint = outside_project.configure("client", tmp_path, *options).stderr
    assert "The component client needs gRPC, which was not found" in complaint


def test_systemd_finds_nothing_wrong_with_the_unit(prefix, tmp_path):
    if not shutil.which("systemd-analyze"):
        unavailable("systemd is not installed")
    # Only a standard prefix is on systemd's path.
    unit = (prefix / "lib/systemd/system/mxq-server.service").read_text()
    copy = tmp_path / "mxq-server.service"
    copy.write_text(unit.replace("ExecStart=", f"ExecStart={prefix}/bin/"))
    result = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "mxq-server" not in result.stderr
