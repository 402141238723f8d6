"""Fused experts become one matrix for each projection of each expert."""

import numpy as np
import pytest

from support import models, reference
from support.tensors import BF16, assert_identical, gaussian

PREFIX = "layers.0.mlp.experts."


def separate(count=3, hidden=64, inner=96, dtype=BF16, prefix=PREFIX):
    shapes = {"gate": (inner, hidden), "up": (inner, hidden), "down": (hidden, inner)}
    names = [(e, projection) for e in range(count) for projection in shapes]
    return {
        f"{prefix}{e}.{projection}_proj.weight": gaussian(*shapes[projection], dtype=dtype, seed=i)
        for i, (e, projection) in enumerate(names)
    }


def fuse(experts, middle=False, prefix=PREFIX):
    gate, up, down = (np.stack(list(experts.values())[i::3]) for i in range(3))
    gate_up = np.stack([gate, up], axis=1)
    fused = {"gate_up_proj": gate_up.reshape(len(gate), -1, *gate.shape[2:]), "down_proj": down}
    return {
        prefix + name: np.ascontiguousarray(value.swapaxes(1, 2) if middle else value)
        for name, value in fused.items()
    }


def sizes(model_type, hidden=64):
    return {"model_type": model_type, "text_config": {"hidden_size": hidden}}


LAYOUTS = [
    ("qwen3_5_moe", {}),
    ("qwen3_vl_moe", {}),
    ("qwen3_vl_moe", {"middle": True}),
]


# In the last two, one of the fused tensors is square, and so does not show its axis.
@pytest.mark.parametrize(("hidden", "inner"), [(64, 96), (64, 32), (64, 64)])
@pytest.mark.parametrize(("model_type", "layout"), LAYOUTS)
def test_splits_each_layout(embedded, make, out, model_type, layout, hidden, inner):
    experts = separate(3, hidden, inner)
    model = make(fuse(experts, **layout), **sizes(model_type, hidden))
    result = embedded.json("convert", model, out)
    assert_identical(models.load_weights(out), models.quantized(experts))
    assert result["tensors"].keys() == {f"{PREFIX}gate_up_proj", f"{PREFIX}down_proj"}


@pytest.mark.parametrize(("model_type", "layout"), [LAYOUTS[0], LAYOUTS[-1]])
def test_steps_that_end_inside_an_expert(mxq, make, out, model_type, layout):
    experts = separate(3, 1056, 1120, np.float32)
    model = make(fuse(experts, **layout), **sizes(model_type, 1056))
    error = mxq.json("convert", model, out)["rowwise"]["relative_rms_error"]
    assert_identical(models.load_weights(out), models.quantized(experts))
    inspected = mxq.json("inspect", out, "--original", model)
    assert inspected["rowwise"]["relative_rms_error"] == pytest.approx(error, rel=1e-4)
    assert inspected["warnings"] == []


@pytest.mark.parametrize(
    ("model_type", "block", "names", "middle"),
    [
        ("llama4", "feed_forward", ["experts.gate_up_proj", "experts.down_proj"], True),
        ("qwen3_vl_moe", "mlp", ["experts.gate_up_proj", "experts.down_proj"], True),
        ("qwen3_vl_moe", "mlp", ["experts.gate_up_proj", "experts.down_proj"], False),
        ("novel", "block_sparse_moe", ["input_linear.weight", "output_linear.weight"], False),
        ("granitemoe", "block_sparse_moe", ["input_linear.weight", "output_linear.weight"], False),
    ],
)
def test_there_and_back(embedded, make, out, tmp_path, model_type, block, names, middle):
    def stored(experts):
        values = fuse(experts, middle).values()
        return {f"model.layers.0.{block}.{n}": v for n, v in zip(names, values, strict=True)}

    experts = separate(prefix=f"model.layers.0.{block}.experts.")
    flags = ["--guess"] if model_type == "novel" else []
    embedded.run("convert", make(stored(experts), **sizes(model_type)), out, *flags)
    assert_identical(models.load_weights(out), models.quantized(experts))
    embedded.run("dequantize", out, tmp_path / "back")
    rounded = {name: reference.round_trip(values) for name, values in experts.items()}
    assert_identical(models.load_weights(tmp_path / "back"), stored(rounded))


def test_experts_that_no_engine_takes_are_refused_unless_skipped(embedded, refuse, make, out):
    fused, dense = (
        fuse(separate(), middle=True),
        {"layers.0.self_attn.o_proj.weight": gaussian(8, 32)},
    )
    model = make(fused | dense, model_type="gpt_oss", hidden_size=64)
    assert 'would have to stay, which --skip "mlp.experts." allows' in refuse("convert", model)
    assert "vllm" in embedded.json("convert", model, out, "--skip=mlp.experts.")["engines"]
    assert_identical(models.load_weights(out), fused | models.quantized(dense))


def test_skipped_experts_are_split_if_others_are(embedded, make, out):
    prefixes = [PREFIX, "layers.1.mlp.experts.", f"mtp.{PREFIX}"]
    first, second, _ = layers = [separate(prefix=prefix) for prefix in prefixes]
    fused = [fuse(layer, prefix=prefix) for layer, prefix in zip(layers, prefixes, strict=True)]
    dense = {"layers.0.self_attn.o_proj.weight": gaussian(8, 32)}
    model = make(fused[0] | fused[1] | fused[2] | dense, **sizes("qwen3_5_moe"))
    embedded.run("convert", model, out, r"--skip=1\.mlp\.experts\.gate_up_proj$")
    assert_identical(models.load_weights(out), models.quantized(first | dense) | second | fused[2])


def test_a_nan_in_an_expert_is_refused(refuse, make):
    fused = fuse(separate(), middle=True)
    fused[f"{PREFIX}down_proj"][2, 5, 7] = np.nan
    assert 'down_proj": NaN or Inf in 1 of' in refuse(
        "convert", make(fused, **sizes("qwen3_vl_moe"))
    )


@pytest.mark.parametrize(
    ("weights", "config", "cause"),
    [
        (fuse(separate()), {}, "its family has no such tensor"),
        (fuse(separate(), middle=True), sizes("qwen3_5_moe"), "is not where model_type"),
        (fuse(separate()), sizes("qwen3_vl_moe", hidden=32), "do not tell their layout"),
        (fuse(separate()), {"model_type": "qwen3_5_moe"}, "the hidden_size of config.json"),
    ],
)
def test_a_layout_that_is_not_known_is_refused_or_skipped(
    embedded, refuse, make, out, weights, config, cause
):
    dense = {"layers.0.self_attn.o_proj.weight": gaussian(8, 32)}
    model = make(weights | dense, **config)
    message = refuse("convert", model)
    assert f'tensor "{min(weights)}": it holds fused experts' in message
    assert cause in message
    embedded.run("convert", model, out, "--only=o_proj")
    assert_identical(models.load_weights(out), weights | models.quantized(dense))
