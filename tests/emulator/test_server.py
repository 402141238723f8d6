"""The real server on an emulated gfx942, whose instructions convert the FNUZ types."""

import pytest

from support import reference, tensors
from support.multiplication import CASES, assert_product
from support.programs import Mxq
from support.server import failed_start

EMULATED = "tests/emulated_server"
FAILED = "integer arithmetic converts e4m3fnuz, because the GPU's instructions failed their check"
FORCED = "integer arithmetic converts e4m3fnuz and e5m2fnuz, because MXQ_GPU_CODEC says so"


@pytest.mark.parametrize(
    ("variable", "value", "warning"),
    [
        ("MXQ_GPU_CODEC", "auto", ""),
        ("MXQ_GPU_CODEC", "integer", FORCED),
        ("MXQ_EMULATOR_FAULT", "encode", FAILED),
        ("MXQ_EMULATOR_FAULT", "decode", FAILED),
    ],
)
def test_instructions_that_are_not_used_are_named(
    start_server, monkeypatch, tmp_path, variable, value, warning
):
    monkeypatch.setenv(variable, value)
    server = start_server("--device=hip:0", "--staging-mib=64", name=EMULATED)
    logged = [event["reason"] for event in server.events() if event["level"] == "warning"]
    assert logged == ([warning] if warning else [])
    mxq = Mxq("--server", server.address)
    assert mxq.json("info")["devices"][0]["warning"] == warning

    # Under a scale of 1, these meet the emulator's two faults.
    values = tensors.gaussian(2, 32)
    values[0, :3] = 240, -17, -(2.0**-10)
    source, quantized, back = (
        tensors.save(tmp_path / "in", {"x": values}),
        *map(tmp_path.joinpath, "qb"),
    )
    mxq.run("quantize", source, quantized, "--element=e4m3fnuz", "--report-errors")
    mxq.run("dequantize", quantized, back)
    tensors.assert_identical(
        tensors.load(back), {"x": reference.round_trip(values, tensors.E4M3FNUZ)}
    )
    assert server.stop() == 0, server.log()


def test_matmul(start_server, tmp_path):
    server = start_server("--device=hip:0", "--staging-mib=64", name=EMULATED)
    mxq, quantizer = Mxq("--server", server.address), Mxq("--device=cpu")
    for case in ("the smallest", "fnuz", "experts", "gradients of experts", "only empty groups"):
        a, b = CASES[case]
        (folder := tmp_path / case).mkdir()
        paths = a.save(quantizer, folder / "a"), b.save(quantizer, folder / "b")
        mxq.run("matmul", *paths, folder / "out")
        assert_product(tensors.load(folder / "out")["product"], a, b)
    assert server.stop() == 0, server.log()


def test_an_unknown_codec_is_refused():
    error = failed_start("--device=hip:0", name=EMULATED, env={"MXQ_GPU_CODEC": "fast"}, status=2)
    assert 'MXQ_GPU_CODEC is "fast"; expected auto or integer' in error


def test_a_wrong_integer_codec_is_no_fall_back():
    error = failed_start("--device=hip:0", name=EMULATED, env={"MXQ_EMULATOR_FAULT": "permute"})
    assert "the integer codec gives wrong bytes for e4m3" in error
