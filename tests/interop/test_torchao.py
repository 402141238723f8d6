"""`mxq quantize` against torchao, on ordinary values: the two differ by design on Inf and NaN."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.utils import to_blocked

ELEMENTS = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}


def ordinary(rows, cols, dtype=torch.bfloat16):
    """Gaussian, with magnitudes that vary by row and by column, so that scales differ."""
    torch.manual_seed(0)
    spread = torch.exp2(torch.randint(-6, 7, (rows, 1)) + torch.randint(-3, 4, (1, cols)))
    return (torch.randn(rows, cols) * spread).to(dtype)


def torchao_rowwise(x, element="e4m3", rule="rceil"):
    scales, data = to_mx(x.contiguous(), ELEMENTS[element], 32, ScaleCalculationMode(rule))
    return data.view(torch.uint8), scales.view(torch.uint8).reshape(len(x), -1)


@pytest.fixture
def quantize(mxq, tmp_path):
    def run(x, *flags):
        save_file({"x": x}, tmp_path / "in")
        mxq.run("quantize", tmp_path / "in", tmp_path / "out", *flags)
        parts = load_file(tmp_path / "out")
        return {name.removeprefix("x."): part.view(torch.uint8) for name, part in parts.items()}

    return run


@pytest.mark.parametrize("rule", ["rceil", "floor", "ceil", "even"])
@pytest.mark.parametrize("element", ELEMENTS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=["bf16", "f32"])
def test_bytes(quantize, dtype, element, rule):
    x = ordinary(300, 416, dtype)
    got = quantize(x, "--element", element, "--rule", rule)
    data, scales = torchao_rowwise(x, element, rule)
    assert torch.equal(got["rowwise_scales"], scales)
    assert torch.equal(got["rowwise_data"], data)


@pytest.mark.parametrize("group_rows", [[32], [416], [32, 0, 160, 128, 96]], ids=str)
def test_swizzled_scales_in_both_directions(quantize, group_rows):
    x = ordinary(sum(group_rows), 224)
    groups = ",".join(map(str, group_rows))
    got = quantize(x, "--direction=both", "--scale-layout=swizzled", "--groups", groups)
    pieces = [piece for piece in x.split(group_rows) if len(piece) > 0]
    rowwise = [torchao_rowwise(piece) for piece in pieces]
    colwise = [torchao_rowwise(piece.T) for piece in pieces]
    assert torch.equal(got["rowwise_data"], torch.cat([data for data, _ in rowwise]))
    assert torch.equal(got["colwise_data"], torch.cat([data.T for data, _ in colwise]))
    for direction, parts in {"rowwise": rowwise, "colwise": colwise}.items():
        blocked = [to_blocked(scales).flatten() for _, scales in parts]
        assert torch.equal(got[f"{direction}_scales"], torch.cat(blocked))
