"""`grouped_linear` and `grouped_mlp`, against float64 on the operands as they decode."""

import pytest
import torch

import mxq
from support.pytorch import NO_GPU, assert_same, gated, on_each_device, sample

ROWS = [17, 0, 200]


def decoded(x, direction, groups=ROWS, **options):
    q = mxq.quantize(x.detach(), direction=direction, groups=groups, **options)
    return mxq.dequantize(q, dtype="f32").double()


def each_group(multiply, a, b):
    return [multiply(*pair) for pair in zip(a.split(ROWS), b, strict=True)]


def forward(x, w, **options):
    weights = decoded(w, "rowwise", "leading", **options)
    return torch.cat(each_group(lambda a, b: a @ b.T, decoded(x, "rowwise"), weights))


def backward(dy, x, w, element, **options):
    weights = decoded(w, "colwise", "leading", **options)
    dx = each_group(torch.matmul, decoded(dy, "rowwise", element=element), weights)
    tokens = decoded(x, "colwise").split(ROWS)
    dw = each_group(lambda a, b: a.T @ b, decoded(dy, "colwise", element=element), tokens)
    return torch.cat(dx), torch.stack(dw)


def assert_close(got, want, tolerance):
    assert got.shape == want.shape
    assert (got.double() - want).norm() <= tolerance * want.norm()


def leaves(device, dtype, *shapes):
    return [
        sample(*shape, device=device, dtype=dtype, seed=seed).requires_grad_()
        for seed, shape in enumerate(shapes)
    ]


@on_each_device
@pytest.mark.parametrize("element", ["e4m3", "e5m2"])
@pytest.mark.parametrize("block", ["1x32", "32x32"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.bfloat16, 2**-8)], ids=["f32", "bf16"]
)
def test_a_linear_layer(device, element, block, dtype, tolerance):
    x, w, dy = leaves(device, dtype, (230, 96), (3, 72, 96), (230, 72))
    ends = torch.tensor(ROWS, device=device).cumsum(0)
    y = mxq.grouped_linear(x, w, offsets=ends, gradient_element=element, weight_block=block)
    y.backward(dy)
    dx, dw = backward(dy[:217], x[:217], w, element, block=block)
    assert_close(y[:217], forward(x[:217], w, block=block), tolerance)
    assert_close(x.grad[:217], dx, tolerance)
    assert_close(w.grad, dw, tolerance)
    assert y.dtype == dtype
    assert not y[217:].any()
    assert not x.grad[217:].any()


@on_each_device
@pytest.mark.parametrize("act", ["swiglu", "geglu", "swiglu-oss"])
def test_an_mlp(device, act):
    inputs = leaves(device, torch.float32, (217, 96), (3, 80, 96), (3, 96, 40), (217,), (217, 96))
    x, w_in, w_out, weights, dy = inputs
    y = mxq.grouped_mlp(x, w_in, w_out, act=act, row_weights=weights, groups=ROWS)
    y.backward(dy)

    before, exact_weights = (
        forward(x, w_in).requires_grad_(),
        weights.detach().double().requires_grad_(),
    )
    hidden = gated(act, before) * exact_weights[:, None]
    d_hidden, d_out = backward(dy, hidden.float(), w_out, "e4m3")
    hidden.backward(d_hidden)
    dx, d_in = backward(before.grad.float(), x, w_in, "e4m3")
    wanted = forward(hidden.float(), w_out), dx, d_in, d_out, exact_weights.grad
    # A last bit may move a value that is quantized again to the next code.
    for got, want in zip([y, *(each.grad for each in inputs[:4])], wanted, strict=True):
        assert_close(got, want, 2e-3)


def step(x, w_in, w_out, weights, ends):
    y = mxq.grouped_mlp(x, w_in, w_out, row_weights=weights, offsets=ends, weight_block="32x32")
    return mxq.grouped_linear(y, w_in, offsets=ends)


def results_of(layer, inputs, ends):
    y = layer(*inputs, ends)
    return y, *torch.autograd.grad(y, [each for each in inputs if each.requires_grad], y)


SHAPES = (217, 96), (3, 80, 96), (3, 96, 40), (217,)


@pytest.mark.parametrize("trained", range(4))
def test_frozen_tensors_change_no_other_gradient(trained):
    inputs, ends = leaves("cpu", torch.bfloat16, *SHAPES), torch.tensor(ROWS).cumsum(0)
    want = results_of(step, inputs, ends)[1 + trained]
    frozen = [each.detach().requires_grad_(index == trained) for index, each in enumerate(inputs)]
    assert_same(results_of(step, frozen, ends)[1], want)


@pytest.mark.parametrize(
    ("device", "backend"), [("cpu", "aot_eager"), pytest.param("cuda:0", "inductor", marks=NO_GPU)]
)
def test_they_compile(device, backend):
    inputs, ends = (
        leaves(device, torch.bfloat16, *SHAPES),
        torch.tensor(ROWS, device=device).cumsum(0),
    )
    compiled = torch.compile(step, fullgraph=True, backend=backend)
    for got, want in zip(
        *(results_of(each, inputs, ends) for each in (compiled, step)), strict=True
    ):
        assert_same(got.detach(), want.detach())


@NO_GPU
def test_a_whole_step_replays_with_other_counts():
    ends = torch.zeros(3, dtype=torch.int32, device="cuda")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        inputs = leaves("cuda", torch.bfloat16, *SHAPES)
        results_of(step, inputs, ends)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            captured = results_of(step, inputs, ends)
        for rows in ROWS, [100, 99, 1]:
            ends.copy_(torch.tensor(rows).cumsum(0))
            graph.replay()
            for got, want in zip(captured, results_of(step, inputs, ends), strict=True):
                assert_same(got.detach(), want.detach())


def test_a_wrong_gradient_type_is_refused_going_forward():
    with pytest.raises(mxq.InvalidArgumentError, match="gradient_element is 'e9'"):
        mxq.grouped_linear(sample(4, 32), sample(1, 8, 32), gradient_element="e9")
