"""Device groups, gated activations, transposed data, squares, and the matmul's other forms."""

import pytest
import torch

import mxq
from support.pytorch import NO_GPU, assert_same, gated, on_each_device, sample

BOTH = {"direction": "both", "scale_layout": "swizzled"}
ROWS = [17, 0, 200]
ENDS = [17, 17, 217]


def relative_error(got, want):
    return float((got.double() - want.double()).norm() / want.double().norm())


def assert_starts_with(got, want):
    """And is zero after that."""
    got, want = (each.reshape(-1).view(torch.uint8) for each in (got, want))
    assert torch.equal(got[: len(want)], want)
    assert not got[len(want) :].any()


@on_each_device
@pytest.mark.parametrize("layout", ["compact", "swizzled", "gfx950"])
@pytest.mark.parametrize("index", [torch.int32, torch.int64], ids=str)
def test_offsets_give_what_counts_do(engine, device, layout, index):
    x, w = sample(300, 96, device=device), sample(3, 40, 96, device=device)
    x[217:] = torch.nan
    options = {"direction": "both", "scale_layout": layout, "dbias": True}
    q = engine.quantize(x, offsets=torch.tensor(ENDS, dtype=index, device=device), **options)
    want = engine.quantize(x[:217], groups=ROWS, **options)
    for name, part in want.parts.items():
        assert_starts_with(q.parts[name], part)
        assert q.group_offsets(name) == want.group_offsets(name)
    assert (q.check_groups(), q.colwise_statistics.nonfinite_blocks) == (tuple(ROWS), 0)
    for direction in "rowwise", "colwise":
        assert_starts_with(*(engine.dequantize(each, direction=direction) for each in (q, want)))
    weights = engine.quantize(w, groups="leading")
    assert_starts_with(engine.matmul(q, weights), engine.matmul(want, weights))
    assert_same(*(engine.matmul(each, each, direction="colwise") for each in (q, want)))


def test_a_result_keeps_its_offsets_when_the_callers_are_filled_again():
    x, offsets = sample(217, 96), torch.tensor(ENDS)
    q = mxq.quantize(x, offsets=offsets, direction="colwise")
    want = mxq.dequantize(q)
    offsets.copy_(torch.tensor([100, 200, 217]))
    assert_same(mxq.dequantize(q), want)


WRONG_ENDS = pytest.mark.parametrize("ends", [[17, 16, 40], [-1, 0, 9], [10, 20, 41]], ids=str)


@WRONG_ENDS
@pytest.mark.parametrize("kind", [list, torch.tensor], ids=["list", "tensor"])
def test_wrong_offsets_on_the_host_are_refused(engine, ends, kind):
    x, w = sample(40, 64), sample(3, 8, 64)
    for call in (
        lambda: engine.quantize(x, offsets=kind(ends)),
        lambda: engine.matmul(x, mxq.quantize(w, groups="leading"), offsets=kind(ends)),
        lambda: mxq.grouped_linear(x, w, offsets=kind(ends)),
        lambda: mxq.DeviceGroups(torch.tensor(ends), are_ends=True).check(40),
    ):
        with pytest.raises(mxq.InvalidArgumentError, match=r"group \d runs from row"):
            call()


@NO_GPU
@WRONG_ENDS
def test_wrong_offsets_on_a_gpu_can_be_asked_for(ends):
    q = mxq.quantize(sample(40, 64, device="cuda"), offsets=torch.tensor(ends).cuda(), **BOTH)
    with pytest.raises(mxq.InvalidArgumentError, match=r"group \d runs from row"):
        q.check_groups()


@WRONG_ENDS
def test_wrong_offsets_fail_on_a_server(client, ends):
    weights = mxq.quantize(sample(3, 8, 64), groups="leading")
    with (
        client.upload(sample(40, 64)) as x,
        client.upload(torch.tensor([1, 2, 3]), beside=x) as right,
        client.upload(torch.tensor(ends), beside=x) as wrong,
        client.quantize(x, offsets=right) as q,
    ):
        q = mxq.QuantizedTensor(**q.parts, groups=mxq.DeviceGroups(wrong, are_ends=True))
        for call in (
            lambda: client.quantize(x, offsets=wrong),
            lambda: client.dequantize(q),
            lambda: client.matmul(q, weights),
        ):
            with pytest.raises(mxq.InvalidArgumentError, match="1 of the groups"):
                call()


def test_a_list_of_offsets_that_covers_the_rows_is_counts(engine):
    assert engine.quantize(sample(217, 8), offsets=ENDS).groups == tuple(ROWS)


@on_each_device
def test_a_colwise_product_refuses_other_offsets(engine, device):
    def colwise(ends):
        offsets = torch.tensor(ends, device=device)
        return engine.quantize(sample(128, 8, device=device), offsets=offsets, direction="colwise")

    with pytest.raises(mxq.InvalidArgumentError, match=r"groups=a\.groups"):
        engine.matmul(colwise([1, 128]), colwise([64, 128]))
    if device == "cpu":
        assert engine.matmul(colwise([1, 128]), colwise([1, 128])).shape == (2, 8, 8)


def test_pytorchs_grouped_product_takes_the_shapes_of_the_manual():
    offsets = torch.tensor([32, 32, 192], dtype=torch.int32)
    options = BOTH | {"transpose_colwise": True, "offsets": offsets}
    x, dy = (mxq.quantize(sample(256, cols), **options) for cols in (128, 384))
    w = mxq.quantize(sample(3, 384, 128), groups="leading", scale_layout="swizzled")

    def product(a, b, *scales):
        scales = [each.view(torch.float8_e8m0fnu).to("meta") for each in scales]
        return torch._scaled_grouped_mm(a.to("meta"), b.to("meta"), *scales, offsets.to("meta"))

    scales = x.rowwise_scales.view(-1, 128 // 32), w.rowwise_scales.view(3, -1)
    assert product(x.rowwise_data, w.rowwise_data.mT, *scales).shape == (256, 384)
    scales = dy.colwise_scales.view(384, -1), x.colwise_scales.view(128, -1)
    assert product(dy.colwise_data, x.colwise_data.T, *scales).shape == (3, 384, 128)


def test_counts_may_be_resident(client):
    x, w = sample(300, 96), sample(3, 40, 96)
    want = mxq.quantize(x, offsets=ENDS, transpose_colwise=True, **BOTH)
    with client.upload(x) as values, client.upload(torch.tensor(ROWS), beside=values) as counts:
        q = client.quantize(values, groups=counts, transpose_colwise=True, **BOTH)
        with client.dequantize(q) as decoded:
            assert_same(client.download(decoded), mxq.dequantize(want))
        weights = mxq.quantize(w, groups="leading")
        assert relative_error(client.matmul(q, weights), mxq.matmul(want, weights)) < 1e-6
        fetched = client.download(q)
        client.delete(q)
        assert client.download(counts).tolist() == ROWS
    assert fetched.check_groups() == tuple(ROWS)
    assert_same(fetched.colwise_data, want.colwise_data)


@NO_GPU
def test_one_graph_replays_with_other_counts():
    x, w = sample(600, 256, device="cuda"), sample(3, 64, 256, device="cuda")
    counts, weights = (
        torch.zeros(3, dtype=torch.int64, device="cuda"),
        mxq.quantize(w, groups="leading"),
    )

    def layer(x, groups):
        q = mxq.quantize(x, groups=groups, dbias=True, **BOTH)
        products = mxq.matmul(q, weights), mxq.matmul(q, q, direction="colwise")
        return *q.parts.values(), mxq.dequantize(q), *products

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # A wait would fail the capture.
        captured = layer(x, counts)
    for rows in [200, 200, 200], ROWS, [0, 1, 0], [599, 0, 1]:
        counts.copy_(torch.tensor(rows))
        graph.replay()
        for got, want in zip(captured, layer(x[: sum(rows)], rows), strict=True):
            assert_starts_with(got, want)


@on_each_device
@pytest.mark.parametrize("act", ["swiglu", "geglu", "swiglu-oss"])
def test_gated_activations_follow_pytorch(engine, device, act):
    before = sample(217, 144, device=device) * 4
    before[before.abs() == 7] = 0  # Versions of PyTorch differ on a clamp's slope at its limit.
    weights, dy = sample(217, device=device, seed=1), sample(217, 72, device=device, seed=2)
    exact = [each.detach().double().requires_grad_() for each in (before, weights)]
    y = gated(act, exact[0]) * exact[1][:, None]
    y.backward(dy.double())

    options = BOTH | {"groups": ROWS, "dbias": True, "row_weights": weights[:, None]}
    forward = engine.quantize(before, act=act, **options)
    backward = engine.quantize(dy, dact=act, act_input=before, **options)
    for q, want in (forward, y.detach()), (backward, exact[0].grad):
        plain = mxq.quantize(want.bfloat16(), groups=ROWS, **BOTH)
        for way in "rowwise", "colwise":
            assert (
                relative_error(*(mxq.dequantize(each, direction=way) for each in (q, plain))) < 2e-3
            )
        assert (
            relative_error(q.dbias, torch.stack([each.sum(0) for each in want.split(ROWS)])) < 1e-5
        )
    assert forward.row_weights_gradient is None
    assert relative_error(backward.row_weights_gradient, exact[1].grad) < 1e-5


@on_each_device
def test_transposed_data(engine, device):
    x = sample(7, 31, 70, device=device)
    options = {"direction": "colwise", "scale_layout": "swizzled", "groups": ROWS}
    q, want = engine.quantize(x, transpose_colwise=True, **options), engine.quantize(x, **options)
    assert_same(q.colwise_data, want.colwise_data.view(217, 70).T)
    assert_same(q.colwise_scales, want.colwise_scales)
    assert (q.shape, q.group_offsets("colwise_data")) == ((7, 31, 70), [0, *ENDS])
    assert_same(engine.dequantize(q), engine.dequantize(want))
    assert relative_error(engine.matmul(q, q), engine.matmul(want, want)) < 1e-6


@on_each_device
def test_squares_serve_both_directions(engine, device):
    q = engine.quantize(sample(3, 40, 70, device=device), block="32x32", groups="leading", **BOTH)
    assert_same(engine.dequantize(q), engine.dequantize(q, direction="colwise"))
    assert (q.colwise_data is q.rowwise_data) == (engine is mxq)


@on_each_device
@pytest.mark.parametrize("is_quantized", [False, True], ids=["bf16", "MXFP8"])
@pytest.mark.parametrize("direction", ["rowwise", "mixed"])
def test_tokens_times_weights(engine, device, direction, is_quantized):
    x, w = sample(217, 96, device=device), sample(3, 96, 96, device=device, seed=1)
    weights = engine.quantize(w, groups="leading", **BOTH)
    decoded = (
        mxq.dequantize(weights, direction="colwise")
        if direction == "mixed"
        else mxq.dequantize(weights).mT
    )
    if is_quantized:
        got = engine.matmul(q := engine.quantize(x, groups=ROWS), weights, direction=direction)
        x = mxq.dequantize(q)
    else:
        got = engine.matmul(x, weights, direction=direction, groups=ROWS)
    pairs = zip(x.double().split(ROWS), decoded.double(), strict=True)
    assert relative_error(got, torch.cat([a @ b for a, b in pairs])) < 1e-5


@NO_GPU
@pytest.mark.parametrize(
    ("rows", "cols", "direction"),
    [
        ([9000], 32768, "rowwise"),
        ([1500, 0, 2900, 1700] * 3, 8192, "rowwise"),
        ([50_000, 7, 0, 30_000], 2304, "colwise"),
    ],
    ids=["one matrix", "experts", "variable-K"],
)
def test_operands_too_large_to_decode_at_once(rows, cols, direction):
    x = torch.randn(sum(rows), cols, dtype=torch.bfloat16, device="cuda")
    a = mxq.quantize(x, direction=direction, groups=torch.tensor(rows, device="cuda"))
    tokens = mxq.dequantize(a).float().split(rows)
    if direction == "rowwise":
        b = mxq.quantize(
            torch.randn(len(rows), 4608, cols, dtype=torch.bfloat16, device="cuda"),
            groups="leading",
        )
        want = torch.cat([x @ w.float().T for x, w in zip(tokens, mxq.dequantize(b), strict=True)])
    else:
        b = mxq.quantize(torch.randn_like(x), direction=direction, groups=a.groups)
        want = torch.stack(
            [x.T @ y.float() for x, y in zip(tokens, mxq.dequantize(b).split(rows), strict=True)]
        )
    assert relative_error(mxq.matmul(a, b), want) < 1e-4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"offsets": [40], "groups": [40]}, "exclude each other"),
        ({"offsets": torch.ones(2)}, "offsets is float32"),
        ({"offsets": torch.ones(0, dtype=torch.int32)}, "for each group"),
        ({"act": "swiglu"}, "an even number of columns, not 33"),
        ({"dact": "swiglu", "act_input": torch.ones(40, 33)}, r"expected float32 \[40, 66\]"),
        ({"act": "silu", "row_weights": torch.ones(40)}, "need a gated activation"),
        (
            {"dact": "geglu", "act_input": torch.ones(40, 66), "row_weights": torch.ones(39)},
            r"row_weights is float32 \[39\]",
        ),
        ({"transpose_colwise": True}, "no colwise data"),
        ({"block": "16x16"}, "1x32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_options(engine, options, cause):
    with pytest.raises(mxq.InvalidArgumentError, match=cause):
        engine.quantize(torch.ones(40, 33), **options)


@on_each_device
@pytest.mark.parametrize("layout", ["compact", "swizzled"])
def test_opcheck(device, layout):
    ops, x, pairs = torch.ops.mxq, sample(300, 40, device=device), sample(300, 80, device=device)
    groups = {"offsets": torch.tensor(ENDS, device=device), "scale_layout": layout}
    options = groups | {
        "direction": "both",
        "transpose_colwise": True,
        "block": "32x32",
        "dbias": True,
    }
    weights = {"row_weights": sample(300, device=device, dtype=torch.float32)}
    torch.library.opcheck(ops.quantize, (pairs,), options | weights | {"act": "swiglu-oss"})
    torch.library.opcheck(ops.quantize, (x, pairs), options | weights | {"dact": "swiglu"})
    parts = ops.quantize(x, **options)
    torch.library.opcheck(
        ops.dequantize, parts[2:4], groups | {"direction": "colwise", "transposed_from": [300, 40]}
    )
    w = ops.quantize(sample(3, 40, 9, device=device), groups=[40] * 3, direction="colwise")
    mixed = {"offsets": groups["offsets"], "b_groups": [40] * 3, "direction": "mixed"}
    torch.library.opcheck(ops.matmul, (x, None, *w), mixed)
