"""Outside projects that build mxq from a git URL."""

import shutil
import subprocess

import pytest

from support import checkout, outside_project
from support.outside_project import OF_THE_PROGRAMS, without
from support.programs import DEVICE
from support.tools import unavailable


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    repository = checkout.copy_sources(tmp_path_factory.mktemp("git") / "mxq")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in ("init --initial-branch=main", "add --all", "commit --no-gpg-sign -m mxq"):
        subprocess.run([*git, *command.split()], check=True, stdout=subprocess.DEVNULL)
    return [f"-DMXQ_GIT_URL={repository.as_uri()}", *without(*OF_THE_PROGRAMS)]


def libraries(folder):
    return {path.stem.removeprefix("libmxq_") for path in folder.rglob("libmxq_*.a")}


def test_the_client_quantizes_and_builds_nothing_else(options, server, scratch):
    example = outside_project.build("client", scratch, *options)
    outside_project.assert_client_quantizes(example, server)
    assert libraries(scratch) == {"base", "client", "client_interface", "plan", "proto", "secrets"}


@pytest.fixture(scope="module")
def kernels_example(options, tmp_path_factory):
    if not shutil.which("nvcc"):
        unavailable("nvcc is not on PATH")
    architecture = "native" if DEVICE.startswith("cuda") else "90"
    folder = tmp_path_factory.mktemp("kernels")
    return outside_project.build(
        "kernels", folder, *options, f"-DCMAKE_CUDA_ARCHITECTURES={architecture}"
    )


def test_the_kernels_build_and_nothing_else_does(kernels_example):
    assert libraries(kernels_example.parent) == {"base", "kernels", "plan"}


@pytest.mark.skipif(not DEVICE.startswith("cuda"), reason="MXQ_TEST_DEVICE is not an NVIDIA GPU")
def test_the_kernels_quantize(kernels_example):
    assert subprocess.check_output([kernels_example], text=True) == "dbias: 17 0 200\n"
