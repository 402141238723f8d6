"""MXFP4, NVFP4 and FP8 under float scales, against PyTorch, torchao and a GPU's own products."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale

import mxq
from support.pytorch import NO_GPU, assert_same, gated, on_each_device, sample
from support.tensors import gaussian

ERRORS = {"mxfp4": 0.112, "nvfp4": 0.095, "fp8-channel": 0.0265, "fp8-block": 0.0265}
in_each_format = pytest.mark.parametrize("form", ERRORS)
in_fp4 = pytest.mark.parametrize("form", ["mxfp4", "nvfp4"])


def relative_error(got, want):
    return float((got.double() - want.double()).norm() / want.double().norm())


def as_bytes(tensor):
    return tensor.view(torch.uint8).flatten()


@on_each_device
@in_each_format
def test_a_round_trip_loses_what_the_report_says(engine, device, form):
    x = sample(7, 31, 257, device=device)
    q = engine.quantize(x, format=form, groups=[17, 0, 200], report_errors=True)
    assert (q.format, q.shape) == (form, x.shape)
    assert_same(q, mxq.quantize(x.cpu(), format=form, groups=[17, 0, 200]))
    error = relative_error(engine.dequantize(q, dtype=torch.float32), x)
    assert error == pytest.approx(ERRORS[form], rel=0.03)
    assert q.rowwise_statistics.relative_rms_error == pytest.approx(error, rel=1e-4)


@in_each_format
def test_numpy_and_large_tensors(engine, form):
    x = gaussian(2500, 2050)
    q = engine.quantize(x, format=form, groups=[3, 2497])
    want = mxq.quantize(torch.from_numpy(x.astype(np.float32)), format=form, groups=[3, 2497])
    for name, part in want.parts.items():
        assert q.parts[name].tobytes() == as_bytes(part).numpy().tobytes()
    assert np.array_equal(engine.dequantize(q, dtype="f32"), mxq.dequantize(want))


@on_each_device
@pytest.mark.parametrize("rule", ["even", "floor", "ceil", "rceil"])
def test_mxfp4_is_torchaos(device, rule):
    x = sample(64, 512)
    scales, data = to_mx(x, torch.float4_e2m1fn_x2, 32, ScaleCalculationMode(rule))
    q = mxq.quantize(x.to(device), format="mxfp4", rule=rule)
    assert_same(as_bytes(q.rowwise_scales), as_bytes(scales))
    assert_same(as_bytes(q.rowwise_data), as_bytes(data))


@on_each_device
def test_nvfp4_is_torchaos(device):
    x = sample(64, 512)
    tensor_scale = per_tensor_amax_to_scale(x.abs().max())
    scales, data = nvfp4_quantize(x, 16, tensor_scale)
    q = mxq.quantize(x.to(device), format="nvfp4")
    assert_same(q.tensor_scales, tensor_scale[None])
    assert_same(q.rowwise_scales, scales)
    assert_same(q.rowwise_data, data)


@on_each_device
def test_tensor_scales_may_be_given(engine, device):
    x, options = sample(40, 64, device=device), {"format": "nvfp4", "groups": [30, 10]}
    found = engine.quantize(x, **options)
    for given in found.tensor_scales, found.tensor_scales.tolist():
        assert_same(engine.quantize(x, tensor_scales=given, **options), found)
    q = engine.quantize(x, tensor_scales=2**-8, **options)
    assert q.tensor_scales.tolist() == [2**-8] * 2
    assert relative_error(engine.dequantize(q), x) < 0.11


def test_a_result_keeps_its_own_tensor_scales(engine):
    scale = torch.tensor([0.01])
    q = engine.quantize(sample(4, 64), format="nvfp4", tensor_scales=scale)
    before = engine.dequantize(q)
    scale *= 2
    assert_same(engine.dequantize(q), before)


@on_each_device
@in_each_format
def test_offsets_give_what_counts_do(engine, device, form):
    x = sample(300, 96, device=device)
    x[217:] = torch.nan
    q = engine.quantize(x, format=form, offsets=torch.tensor([17, 17, 217], device=device))
    want = engine.quantize(x[:217], format=form, groups=[17, 0, 200])
    decoded = engine.dequantize(q)
    assert_same(decoded[:217], engine.dequantize(want))
    assert not decoded[217:].any()


@on_each_device
@in_fp4
def test_fp4_follows_an_activation(engine, device, form):
    x = sample(130, 512, device=device)
    q = engine.quantize(x, format=form, act="swiglu", scale_layout="swizzled")
    assert q.shape == (130, 256)
    assert relative_error(engine.dequantize(q), gated("swiglu", x.float())) < 0.15


@on_each_device
@in_fp4
def test_the_matmul_takes_fp4_weights(engine, device, form):
    x, w = sample(217, 96, device=device), sample(3, 40, 96, device=device, seed=1)
    w[2] *= 50
    weights = engine.quantize(w, format=form, groups="leading")
    decoded = engine.dequantize(weights, dtype=torch.float32).double()
    a = engine.quantize(x, groups=[17, 0, 200])
    for got, values in (
        (engine.matmul(a, weights), engine.dequantize(a)),
        (engine.matmul(x, weights, groups=[17, 0, 200]), x),
        (engine.matmul(x, weights, offsets=torch.tensor([17, 17, 217], device=device)), x),
    ):
        rows = values.double().split([17, 0, 200])
        want = torch.cat([each @ matrix.T for each, matrix in zip(rows, decoded, strict=True)])
        assert relative_error(got, want) < 1e-5


@in_each_format
def test_resident_parts(client, form):
    x = gaussian(300, 130)
    with client.upload(x) as resident, client.quantize(resident, format=form) as q:
        with client.dequantize(q) as y:
            assert np.array_equal(client.download(y), mxq.dequantize(mxq.quantize(x, format=form)))
        assert np.array_equal(
            mxq.dequantize(client.download(q)), mxq.dequantize(mxq.quantize(x, format=form))
        )


@on_each_device
@in_each_format
def test_compiled_code_gives_the_same_at_every_shape(device, form):
    def round_trip(x):
        q = mxq.quantize(x, format=form, groups=[17, 0, x.shape[0] - 17])
        return q, mxq.dequantize(q)

    torch.compiler.reset()
    compiled = torch.compile(round_trip, fullgraph=True, dynamic=True, backend="aot_eager")
    for shape in (217, 71), (300, 256):
        for got, want in zip(
            *(f(sample(*shape, device=device)) for f in (compiled, round_trip)), strict=True
        ):
            assert_same(got, want)
    x = sample(217, 70, device=device)
    layouts = ["compact", "swizzled", "gfx950"] if "fp4" in form else ["compact"]
    for layout in layouts:
        options = {"format": form, "groups": [17, 0, 200], "scale_layout": layout}
        torch.library.opcheck(torch.ops.mxq.quantize, (x,), options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "fp4"}, "unknown format"),
        ({"format": "nvfp4", "direction": "both"}, "nvfp4 is not offered with the direction both"),
        ({"format": "nvfp4", "rule": "floor"}, "scale rule floor; it takes nearest, search"),
        ({"format": "mxfp4", "element": "e4m3"}, "mxfp4 is not offered with the element type e4m3"),
        ({"format": "fp8-block", "act": "gelu"}, "not offered with the activation gelu"),
        ({"format": "fp8-channel", "scale_layout": "swizzled"}, "not offered with the scale lay"),
        ({"tensor_scales": 1}, "mxfp8 is not offered with tensor scales"),
        ({"format": "nvfp4", "tensor_scales": 0}, "the tensor scale is 0"),
        ({"format": "nvfp4", "tensor_scales": [1, 2]}, "there are 2 tensor_scales"),
    ],
)
def test_what_is_not_offered_is_refused_by_name(engine, options, message):
    with pytest.raises(mxq.InvalidArgumentError, match=message):
        engine.quantize(sample(4, 64), **options)


def fp8_product(a, b, a_scales, b_scales):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("this GPU cannot multiply under these scales")
    return torch._scaled_mm(a, b.T, a_scales, b_scales, out_dtype=torch.bfloat16)


@NO_GPU
def test_tensor_cores_take_fp8_channel():
    x, w = (sample(rows, 1024, device="cuda", seed=rows) for rows in (256, 384))
    a, b = (mxq.quantize(each, format="fp8-channel") for each in (x, w))
    got = fp8_product(a.rowwise_data, b.rowwise_data, a.rowwise_scales, b.rowwise_scales.T)
    x, w = (mxq.dequantize(each, dtype=torch.float32).double() for each in (a, b))
    assert relative_error(got, x @ w.T) < 2**-8


@NO_GPU
def test_tensor_cores_take_fp8_block():
    """Activations have a scale for each 128 values of a row, which is a row of their own here."""
    x, w = (sample(rows, 1024, device="cuda", seed=rows) for rows in (256, 384))
    w[128:256, 512:] *= 16
    a = mxq.quantize(x.view(256, 8, 128), format="fp8-channel")
    b = mxq.quantize(w, format="fp8-block")
    by_column = a.rowwise_scales.view(256, 8).T.contiguous().T
    got = fp8_product(a.rowwise_data.view(x.shape), b.rowwise_data, by_column, b.rowwise_scales.T)
    x, w = (mxq.dequantize(each, dtype=torch.float32).double() for each in (a, b))
    assert relative_error(got, x.flatten(1) @ w.T) < 2**-8


def test_many_rows_of_no_columns(engine):
    q = engine.quantize(np.zeros((800_000, 0), np.float32), format="fp8-channel")
    assert engine.dequantize(q).shape == (800_000, 0)


def test_a_resident_result_has_tensor_scales_of_its_own(client):
    x = gaussian(8, 64)
    want = mxq.dequantize(mxq.quantize(x, format="nvfp4", tensor_scales=0.01))
    with client.upload(x) as resident, client.upload(np.float32([0.01])) as scale:
        for given in scale, 0.01, scale:
            with client.quantize(resident, format="nvfp4", tensor_scales=given) as q:
                assert np.array_equal(mxq.dequantize(client.download(q)), want)


def test_validate_checks_tensor_scales(client):
    with pytest.raises(mxq.InvalidArgumentError, match="the tensor scale is -1"):
        client.validate((4, 64), "bf16", format="nvfp4", tensor_scales=-1)


def test_compiled_code_refuses_scales_of_another_type():
    q = mxq.quantize(sample(4, 64), format="nvfp4")
    wrong = replace(q, rowwise_scales=q.rowwise_scales.view(torch.float8_e5m2))
    with pytest.raises(mxq.Error, match="e5m2"):
        make_fx(lambda: mxq.dequantize(wrong))()


def test_a_slice_of_the_parts_is_a_tensor():
    q = mxq.quantize(sample(4, 64), format="mxfp4")
    top = replace(q, rowwise_data=q.rowwise_data[:2], rowwise_scales=q.rowwise_scales[:2])
    assert_same(mxq.dequantize(top), mxq.dequantize(q)[:2])


@on_each_device
@in_fp4
@pytest.mark.parametrize("groups", [[3, 0, 2497], [1, 0] * 2500], ids=["large", "many"])
def test_each_group_is_searched_by_its_column_weights(engine, device, form, groups):
    x = sample(2500, 2064, device=device)
    weights = sample(len(groups), 2064, device=device).float().mul(2).exp()
    q = engine.quantize(x, format=form, groups=groups, column_weights=weights)
    last = mxq.quantize(
        x[-groups[2] :].cpu(), format=form, column_weights=weights[-1 if groups[-1] else -2].cpu()
    )
    assert_same(q.rowwise_scales[-groups[2] :], last.rowwise_scales)
    assert_same(q, mxq.quantize(x.cpu(), format=form, groups=groups, column_weights=weights.cpu()))
    assert not torch.equal(
        q.rowwise_data, mxq.quantize(x, format=form, groups=groups, rule="search").rowwise_data
    )


def test_column_weights_in_a_trace_and_where_they_are_not_offered(engine):
    x, weights = sample(4, 64), sample(64).float().exp()

    def quantize(x, weights):
        return mxq.quantize(x, format="nvfp4", column_weights=weights).rowwise_data

    assert_same(make_fx(quantize)(x, weights.flip(0))(x, weights), quantize(x, weights))
    for options, cause in [
        ({"format": "mxfp8"}, "not offered with column weights"),
        ({"rule": "nearest"}, "need the scale rule search"),
        ({"scale_layout": "swizzled"}, "not offered with padded scales"),
        ({"groups": [2, 2]}, r"column_weights .*\[2, 64\]"),
    ]:
        with pytest.raises(mxq.InvalidArgumentError, match=cause):
            engine.quantize(x, **{"format": "nvfp4", "column_weights": weights} | options)
