"""torch.ops.mxq, the functions under torch.compile, and torchao's MXTensor."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import MXTensor

import mxq
from support.pytorch import NO_GPU, assert_same, on_each_device, sample

ops = torch.ops.mxq


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@on_each_device
@pytest.mark.parametrize("groups", [None, [17, 0, 200]], ids=["whole", "groups"])
@pytest.mark.parametrize("scale_layout", ["compact", "swizzled", "gfx950"])
def test_opcheck(device, groups, scale_layout):
    x = sample(7, 31, 140, device=device).requires_grad_()[..., :70]
    options = {"groups": groups, "scale_layout": scale_layout}
    every = {"direction": "both", "dbias": True, "report_errors": True, "dact": "silu"}
    torch.library.opcheck(ops.quantize, (x, x.detach()), options | every)

    parts = ops.quantize(x, direction="both", element="e5m2", **options)
    torch.library.opcheck(ops.dequantize, parts[:2], options | {"element": "e5m2", "dtype": "f32"})
    count = len(groups or [0])
    w = ops.quantize(sample(count, 9, 70, device=device), groups=[9] * count)
    of_a = {"a_groups": groups, "a_scale_layout": scale_layout, "a_element": "e5m2"}
    torch.library.opcheck(ops.matmul, (*parts[:2], *w), of_a | {"b_groups": [9] * count})
    of_b = {name.replace("a_", "b_", 1): value for name, value in of_a.items()}
    torch.library.opcheck(ops.matmul, parts[2:] * 2, of_a | of_b | {"direction": "colwise"})


def layer(x, weights):
    groups = [17, 0, x.shape[0] - 17]
    q = mxq.quantize(x * 2, direction="both", scale_layout="swizzled", groups=groups, dbias=True)
    w = mxq.quantize(weights, groups="leading", element=torch.float8_e5m2)
    alone = mxq.QuantizedTensor(rowwise_data=w.rowwise_data, rowwise_scales=w.rowwise_scales)
    return q, mxq.dequantize(q) + 1, mxq.matmul(q, w), mxq.dequantize(alone, dtype=torch.float32)


def assert_all_same(got, want):
    for ours, theirs in zip(got, want, strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize(
    ("device", "backend"),
    [
        ("cpu", "aot_eager"),
        pytest.param("cpu", "inductor", marks=pytest.mark.full),
        pytest.param("cuda:0", "inductor", marks=NO_GPU),
    ],
)
def test_one_graph_takes_every_shape(device, backend):
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=counter)
    for rows, cols in (217, 70), (300, 96), (1000, 520):
        inputs = sample(rows, cols, device=device), sample(3, 24, cols, device=device)
        assert_all_same(compiled(*inputs), layer(*inputs))
    assert counter.frame_count == 1


@on_each_device
def test_a_result_goes_in_and_out_of_compiled_code(device):
    x = sample(40, 64, device=device)
    options = {"fullgraph": True, "backend": "aot_eager"}
    q = torch.compile(mxq.quantize, **options)(x, report_errors=True)
    want = mxq.quantize(x, report_errors=True)
    assert_same(q, want)
    assert q.rowwise_statistics.max_abs_error == want.rowwise_statistics.max_abs_error
    for each in q, want:
        assert_same(torch.compile(mxq.dequantize, **options)(each), mxq.dequantize(want))
        assert_same(torch.compile(mxq.matmul, **options)(each, each), mxq.matmul(want, want))


@NO_GPU
def test_the_compiler_puts_it_in_a_cuda_graph():
    compiled = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    for seed in range(4):
        inputs = sample(217, 96, device="cuda", seed=seed), sample(3, 24, 96, device="cuda")
        assert_all_same(compiled(*inputs), layer(*inputs))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@pytest.mark.parametrize("imports", ["mxq, torch", "torch, mxq"])
def test_either_order_of_imports(python, imports):
    script = f"""if True:
        import {imports}
        print(torch.ops.mxq.quantize.default)
        round_trip = lambda x: mxq.dequantize(mxq.quantize(x))
        compiled = torch.compile(round_trip, fullgraph=True, backend="eager")
        print(compiled(torch.ones(64)).sum().item())
    """
    assert python("-c", script) == "mxq.quantize.default\n64.0\n"


def test_a_trace_of_real_tensors_records_the_calls():
    traced = make_fx(lambda x: mxq.dequantize(mxq.quantize(x)))(sample(4, 64))
    x = sample(4, 64, seed=1)
    assert_same(traced(x), mxq.dequantize(mxq.quantize(x)))


def test_an_operator_checks_its_tensors():
    data, scales = ops.quantize(sample(4, 64))
    with pytest.raises(mxq.InvalidArgumentError, match="rowwise_scales is uint8"):
        ops.dequantize(data, scales[1:])
    with pytest.raises(mxq.InvalidArgumentError, match="the groups have 5 rows"):
        ops.dequantize(data, scales, [5])
    with pytest.raises(mxq.UnsupportedTensorError, match="view it as"):
        ops.dequantize(data.float(), scales)


@on_each_device
@pytest.mark.parametrize("swizzled", [False, True])
@pytest.mark.parametrize("shape", [(200, 96), (3, 128, 160)], ids=str)
def test_to_and_from_torchao(device, shape, swizzled):
    x = sample(*shape, device=device)
    ours = mxq.quantize(x, direction="both", scale_layout="swizzled" if swizzled else "compact")
    theirs = MXTensor.to_mx(
        x, torch.float8_e4m3fn, 32, ScaleCalculationMode.RCEIL, is_swizzled_scales=swizzled
    )
    there, back = ours.to_torchao(), mxq.QuantizedTensor.from_torchao(theirs)
    assert_same(there.scale, theirs.scale)
    assert_same(there.dequantize(), mxq.dequantize(ours))
    assert_same(mxq.dequantize(back), theirs.dequantize())
    for q, mx in (ours, there), (back, theirs):
        assert q.rowwise_data.data_ptr() == mx.qdata.data_ptr()
        assert q.rowwise_scales.data_ptr() == mx.scale.data_ptr()


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((4, 64), {"direction": "colwise"}, "no rowwise parts"),
        ((4, 64), {"element": "e4m3fnuz"}, "its element type is e4m3fnuz"),
        ((4, 70), {}, "70 columns"),
        ((4, 64), {"scale_layout": "gfx950"}, "its scales are gfx950"),
        ((256, 64), {"scale_layout": "swizzled", "groups": [1, 255]}, "multiples of 128 rows"),
        ((128, 64), {"scale_layout": "swizzled", "groups": [0, 1, 127]}, "multiples of 128 rows"),
        ((2, 64, 64), {"scale_layout": "swizzled"}, "multiples of 128 rows"),
    ],
)
def test_what_torchao_cannot_hold(shape, options, cause):
    with pytest.raises(mxq.InvalidArgumentError, match=cause):
        mxq.quantize(sample(*shape), **options).to_torchao()


def test_what_is_not_taken_from_torchao():
    x = sample(64, 64)
    for wrong, cause in [
        (x, "expected an MXTensor"),
        (MXTensor.to_mx(x, torch.float8_e4m3fn).t(), r"pass its \.t\(\)"),
        (MXTensor.to_mx(x, torch.float4_e2m1fn_x2), "expected MXFP8"),
    ]:
        with pytest.raises(mxq.UnsupportedTensorError, match=cause):
            mxq.QuantizedTensor.from_torchao(wrong)


@pytest.mark.parametrize(
    "wrong",
    [{"rule": 3}, {"groups": 5}, {"groups": [1.5]}, {"element": [1]}, {"act": 1}, {"act_input": 1}],
    ids=str,
)
def test_a_wrong_type_under_a_dispatch_mode(wrong):
    with FlopCounterMode(display=False), pytest.raises(mxq.InvalidArgumentError):
        mxq.quantize(torch.ones(5, 32), **wrong)
