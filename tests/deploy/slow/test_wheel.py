"""The Python package as users get it: the wheel of scripts/wheel, and a build from source."""

import platform
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from support import models
from support.programs import REPOSITORY
from support.roots import Root

APT = ("env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "--no-install-recommends")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
USE = """if True:
    import asyncio, importlib.resources, importlib.util, sys
    import ml_dtypes, mxq, numpy as np
    from mxq.v1 import quantization_service_pb2_grpc

    assert mxq.__file__.startswith(sys.prefix) and not importlib.util.find_spec("torch")
    assert importlib.resources.files("mxq").joinpath("py.typed").is_file()
    x = (np.arange(1 << 25) % 16).astype(ml_dtypes.bfloat16).reshape(-1, 4096)  # Exact in MXFP8.
    assert (mxq.dequantize(mxq.quantize(x, direction="both")) == x).all()

    async def in_a_task(address):
        async with mxq.AsyncClient(address) as client:
            return await client.dequantize(await client.quantize(x))

    with mxq.local_server(device="cpu") as server, mxq.Client(server.address) as client:
        assert (client.download(client.upload(x.T)) == x.T).all()
        assert (asyncio.run(in_a_task(server.address)) == x).all()
        client.save({"x": x, "v": x}, "state", lossy=".", background=True)
    assert all((mxq.load("state")[name] == x).all() for name in "xv")
"""


def run(*command, **options):
    result = subprocess.run(command, text=True, stdout=subprocess.PIPE, check=True, **options)
    return result.stdout


@pytest.fixture(scope="module")
def wheel():
    built = sorted((REPOSITORY / "dist").glob("mxq-*-abi3-manylinux*.whl"))
    assert len(built) == 1, "run scripts/wheel, into an empty dist/"
    return built[0]


@pytest.fixture(scope="module")
def only_python(tmp_path_factory):
    release = platform.freedesktop_os_release()
    folder = tmp_path_factory.mktemp("only-python")
    root = Root.bootstrap(folder / "root", release["ID"], release["VERSION_CODENAME"])
    root.run(*APT, "update")
    root.run(*APT, "install", "python3-venv", "ca-certificates")
    root.share_network_settings()
    root.run("python3", "-m", "venv", "/env")
    yield root
    shutil.rmtree(folder)


def assert_works(root, converted):
    root.run("/env/bin/python", "-c", USE, cwd="/tmp")
    root.run("/env/bin/mxq", "convert", MODEL, "/tmp/out")
    root.run("/env/bin/python", "-c", f"import mxq; mxq.convert({MODEL!r}, '/tmp/again')")
    (snapshot,) = (root / "/root/.cache/huggingface/hub").glob("models--*/snapshots/*")
    assert not (snapshot / "onnx").exists()
    want = converted(snapshot)["model.safetensors"]
    for out in "/tmp/out", "/tmp/again":
        assert models.contents(root / out)["model.safetensors"] == want


def test_the_wheel_needs_only_python(only_python, wheel, scratch, converted):
    root = only_python.copy(scratch / "root")
    shutil.copy(wheel, root / "/tmp")
    root.run("/env/bin/pip", "install", "--quiet", f"/tmp/{wheel.name}")
    assert_works(root, converted)


@pytest.mark.skipif(not (REPOSITORY / ".git").exists(), reason="this is no git checkout")
def test_a_git_url_names_what_is_missing_and_then_builds(only_python, scratch, converted):
    root = only_python.copy(scratch / "root")
    run("git", "clone", "--quiet", "--no-hardlinks", REPOSITORY, root / "/mxq")
    root.run(*APT, "install", "git")
    install = ["/env/bin/pip", "install", "--quiet", "git+file:///mxq"]
    refusal = subprocess.run(root.command(*install), text=True, capture_output=True)
    assert refusal.returncode == 1
    missing = refusal.stderr.partition("sudo apt-get install ")[2].splitlines()[0].split()
    assert {"g++", "libgrpc++-dev", "python3-dev"} < set(missing)
    root.run(*APT, "install", *missing)
    root.run(*install)
    assert_works(root, converted)


def test_the_lowest_versions(wheel, tmp_path):
    declared = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    run(sys.executable, "-m", "venv", tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    run(python, "-m", "pip", "install", wheel, *(each.replace(">=", "==") for each in declared))
    run(python, "-c", USE, cwd=tmp_path)
    assert run(python.with_name("mxq"), "convert", MODEL, "--dry-run")


def test_it_has_no_stray_files(wheel):
    tops = {Path(name).parts[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {
        "mxq",
        "mxq.libs",
        "mxq_programs",
    }
