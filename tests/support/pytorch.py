"""PyTorch's tensors, on the CPU and on any GPU."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from support.tensors import gaussian

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=NO_GPU)])


def sample(*shape, device="cpu", dtype=torch.bfloat16, seed=0):
    return torch.from_numpy(gaussian(*shape, dtype=np.float32, seed=seed)).to(device, dtype)


def gated(act, x):
    """As models define each, gpt-oss's included."""
    if act == "swiglu-oss":
        gate, up = x[..., ::2].clamp(max=7), x[..., 1::2].clamp(-7, 7)
        return (up + 1) * gate * torch.sigmoid(gate * 1.702)
    gate, up = x.chunk(2, dim=-1)
    return up * (
        functional.silu(gate) if act == "swiglu" else functional.gelu(gate, approximate="tanh")
    )


def assert_same(got, want):
    """Of two tensors or two QuantizedTensors, bit for bit, whatever their devices."""
    if not isinstance(want, torch.Tensor):
        assert got.parts.keys() == want.parts.keys()
        assert (got.dtype, got.groups, got.scale_layout) == (
            want.dtype,
            want.groups,
            want.scale_layout,
        )
        for name in want.parts.keys() - {"dbias"}:
            assert_same(got.parts[name], want.parts[name])
        if want.dbias is not None:
            torch.testing.assert_close(got.dbias.cpu(), want.dbias.cpu(), atol=1e-3, rtol=1e-4)
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert torch.equal(*(each.cpu().contiguous().view(torch.uint8) for each in (got, want)))
