"""Gated activations, transposed data, square blocks and offsets, and the matmul's other forms."""

import json

import numpy as np
import pytest

from support.tensors import assert_identical, gaussian, load, load_metadata
from support.tensors import save as save_to


def decoded(mxq, path, *flags):
    mxq.run("dequantize", path, back := path.with_name("back"), "--force", "--dtype=f32", *flags)
    return load(back)["x"]


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def test_swiglu_and_its_backward(mxq, tmp_path, out):
    pairs, dy = (
        gaussian(2, 20, 128, dtype=np.float32),
        gaussian(2, 20, 64, dtype=np.float32, seed=1),
    )
    weights = gaussian(2, 20, dtype=np.float32, seed=2)
    paths = [
        save_to(tmp_path / name, {"x": x})
        for name, x in zip("abc", (pairs, dy, weights), strict=True)
    ]
    gate, up = np.split(pairs, 2, axis=-1)
    opening, factor = 1 / (1 + np.exp(-gate)), weights[..., None]

    flags = "--direction=both", "--groups=leading", "--row-weights", paths[2], "--force"
    mxq.run("quantize", paths[0], out, "--act=swiglu", *flags)
    assert relative_error(decoded(mxq, out), gate * opening * up * factor) < 0.04

    mxq.run("quantize", paths[1], out, "--dact=swiglu", "--act-input", paths[0], *flags)
    slopes = up * opening * (1 + gate * (1 - opening)), gate * opening
    assert (
        relative_error(
            decoded(mxq, out), np.concatenate([dy * factor * each for each in slopes], -1)
        )
        < 0.04
    )
    assert (
        relative_error(load(out)["x.row_weights_gradient"], (dy * gate * opening * up).sum(-1))
        < 1e-5
    )


def test_transposed_data_is_a_later_version_that_reads_back(mxq, save, out):
    source, plain = save({"x": gaussian(4, 25, 100)}), out.with_name("plain")
    mxq.run("quantize", source, plain, "--direction=colwise", "--groups=33,0,67")
    mxq.run(
        "quantize", source, out, "--direction=colwise", "--offsets=33,33,100", "--transpose-colwise"
    )
    want = load(plain)
    want["x.colwise_data"] = want["x.colwise_data"].reshape(100, 100).T.copy()
    assert_identical(load(out), want)
    assert np.array_equal(decoded(mxq, out), decoded(mxq, plain))
    assert [json.loads(load_metadata(each)["mxq"])["version"] for each in (plain, out)] == [1, 2]
    error = mxq.json("inspect", out, "--original", source)["tensors"]["x"]
    assert "transposed" in error["reason"]


def test_squares(mxq, save, out):
    mxq.run("quantize", save({"x": gaussian(70, 100)}), out, "--direction=both", "--block=32x32")
    assert np.array_equal(decoded(mxq, out), decoded(mxq, out, "--direction=colwise"))


@pytest.mark.parametrize("direction", ["rowwise", "mixed"])
def test_bf16_tokens_times_experts(mxq, tmp_path, out, direction):
    x, experts = gaussian(50, 64), tmp_path / "experts"
    weights = save_to(tmp_path / "w", {"x": gaussian(2, 64, 64, seed=1)})
    mxq.run(
        "quantize", weights, experts, "--groups=leading", "--direction=both", "--transpose-colwise"
    )
    tokens = save_to(tmp_path / "x", {"x": x})
    mxq.run("matmul", tokens, experts, out, "--groups=20,30", "--direction", direction)
    w = (
        decoded(mxq, experts, "--direction=colwise")
        if direction == "mixed"
        else decoded(mxq, experts).mT
    )
    want = np.concatenate([x[:20].astype(float) @ w[0], x[20:].astype(float) @ w[1]])
    assert relative_error(load(out)["product"], want) < 1e-5
    assert "give --groups" in mxq.error("matmul", tokens, experts, out, "--force")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--act=swiglu", "an even number of columns, not 33"),
        ("--offsets=4,3", "before it starts at 4"),
        ("--offsets=2,3", "the groups have 3 rows in all"),
        ("--transpose-colwise", "no colwise data"),
    ],
)
def test_refusals(embedded, save, out, flag, cause):
    assert (
        cause
        in embedded.run("quantize", save({"x": gaussian(4, 33)}), out, flag, status=None).stderr
    )
    assert not out.exists()


@pytest.mark.parametrize("form", ["mxfp4", "nvfp4"])
def test_the_matmul_takes_fp4_weights(mxq, tmp_path, out, form):
    x, w = gaussian(30, 96), gaussian(2, 24, 96, seed=1)
    a, b = save_to(tmp_path / "a", {"x": x}), tmp_path / "b"
    mxq.run("quantize", save_to(tmp_path / "w", {"x": w}), b, "--groups=leading", "--format", form)
    mxq.run("matmul", a, b, out, "--groups=20,10")
    x, w = x.astype(np.float64), decoded(mxq, b)
    assert (
        relative_error(load(out)["product"], np.concatenate([x[:20] @ w[0].T, x[20:] @ w[1].T]))
        < 1e-5
    )
    assert "not offered" in mxq.error("matmul", b, b, tmp_path / "product")
