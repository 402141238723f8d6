"""The package as users get it: in a new environment, outside the checkout, with no PyTorch."""

import tomllib

import pytest

from support.programs import REPOSITORY

pytestmark = pytest.mark.full

PROJECT = REPOSITORY / "client" / "python"
USE = """if True:
    import asyncio, importlib.resources, importlib.util, sys
    import ml_dtypes, mxq, numpy as np
    from mxq.v1 import quantization_service_pb2_grpc

    assert mxq.__file__.startswith(sys.prefix) and not importlib.util.find_spec("torch")
    assert importlib.resources.files("mxq").joinpath("py.typed").is_file()
    x = (np.arange(1 << 25) % 16).astype(ml_dtypes.bfloat16).reshape(-1, 4096)  # Exact in MXFP8.

    async def in_a_task(address):
        async with mxq.AsyncClient(address) as client:
            return await client.dequantize(await client.quantize(x))

    with mxq.local_server(device="cpu") as server, mxq.Client(server.address) as client:
        assert (client.dequantize(client.quantize(x[:2], direction="both")) == x[:2]).all()
        assert (client.download(client.upload(x.T)) == x.T).all()
        assert (asyncio.run(in_a_task(server.address)) == x).all()
        client.save({"x": x, "v": x}, "state", lossy=".", background=True)
    assert all((mxq.load("state")[name] == x).all() for name in "xv")
    assert mxq.load(sys.argv[1])["step"] == np.array(7)
    print("works")
"""


@pytest.fixture
def works_after_installing(python, tmp_path):
    def check(*requirements):
        python("-m", "venv", tmp_path / "env")
        inside = {"executable": tmp_path / "env" / "bin" / "python", "cwd": tmp_path}
        python("-m", "pip", "install", *requirements, **inside)
        fixture = REPOSITORY / "tests" / "fixtures" / "compressed-v1.safetensors"
        return python("-c", USE, fixture, **inside) == "works\n"

    return check


@pytest.fixture
def wheel(python, tmp_path):
    python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, PROJECT)
    (built,) = tmp_path.glob("*.whl")
    return built


def test_a_wheel(works_after_installing, wheel):
    assert works_after_installing(wheel)


def test_the_lowest_versions(works_after_installing, wheel):
    declared = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert works_after_installing(wheel, *(each.replace(">=", "==") for each in declared))


@pytest.mark.skipif(not (REPOSITORY / ".git").exists(), reason="this is no git checkout")
def test_a_git_url(works_after_installing):
    assert works_after_installing(f"git+{REPOSITORY.as_uri()}#subdirectory=client/python")
