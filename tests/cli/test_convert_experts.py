"""Fused experts become one matrix for each projection of each expert."""

import numpy as np
import pytest

from support import models
from support.tensors import BF16, assert_identical, gaussian

PREFIX = "layers.0.mlp.experts."


def separate(count=3, hidden=64, inner=96, dtype=BF16, prefix=PREFIX):
    shapes = {"gate": (inner, hidden), "up": (inner, hidden), "down": (hidden, inner)}
    names = [(e, projection) for e in range(count) for projection in shapes]
    return {
        f"{prefix}{e}.{projection}_proj.weight": gaussian(*shapes[projection], dtype=dtype, seed=i)
        for i, (e, projection) in enumerate(names)
    }


def fuse(experts, middle=False, interleaved=False, prefix=PREFIX):
    gate, up, down = (np.stack(list(experts.values())[i::3]) for i in range(3))
    gate_up = np.stack([gate, up], axis=2 if interleaved else 1)
    fused = {"gate_up_proj": gate_up.reshape(len(gate), -1, *gate.shape[2:]), "down_proj": down}
    return {
        prefix + name: np.ascontiguousarray(value.swapaxes(1, 2) if middle else value)
        for name, value in fused.items()
    }


def sizes(model_type, hidden=64, inner=96):
    key = "moe_intermediate_size" if "qwen" in model_type else "intermediate_size"
    text_config = {"hidden_size": hidden, "intermediate_size": 7} | {key: inner}
    return {"model_type": model_type, "text_config": text_config}


LAYOUTS = [
    ("qwen3_5_moe", {}),
    ("qwen3_vl_moe", {}),
    ("qwen3_vl_moe", {"middle": True}),
    ("llama4", {"middle": True}),
    ("gpt_oss", {"middle": True, "interleaved": True}),
]


# In the last two, one of the fused tensors is square, and so does not show its axis.
@pytest.mark.parametrize(("hidden", "inner"), [(64, 96), (64, 32), (64, 64)])
@pytest.mark.parametrize(("model_type", "layout"), LAYOUTS)
def test_splits_each_layout(embedded, make, out, model_type, layout, hidden, inner):
    experts = separate(3, hidden, inner)
    model = make(fuse(experts, **layout), **sizes(model_type, hidden, inner))
    result = embedded.json("convert", model, out)
    assert_identical(models.load_weights(out), models.quantized(experts))
    assert result["tensors"].keys() == {f"{PREFIX}gate_up_proj", f"{PREFIX}down_proj"}


@pytest.mark.parametrize(("model_type", "layout"), [LAYOUTS[0], LAYOUTS[-1]])
def test_steps_that_end_inside_an_expert(mxq, make, out, model_type, layout):
    experts = separate(3, 1056, 1120, np.float32)
    model = make(fuse(experts, **layout), **sizes(model_type, 1056, 1120))
    error = mxq.json("convert", model, out, "--dialect=fp8")["rowwise"]["relative_rms_error"]
    assert_identical(models.load_weights(out), models.quantized(experts, "_scale_inv"))
    inspected = mxq.json("inspect", out, "--original", model)
    assert inspected["rowwise"]["relative_rms_error"] == pytest.approx(error, rel=1e-4)
    assert inspected["warnings"] == []


def test_splits_biases_with_their_weights(embedded, make, out):
    experts = separate()
    biases = {name.replace("weight", "bias"): w[:, 0].copy() for name, w in experts.items()}
    fused = fuse(experts, middle=True, interleaved=True)
    fused |= {f"{name}_bias": bias for name, bias in fuse(biases, interleaved=True).items()}
    embedded.run("convert", make(fused, **sizes("gpt_oss")), out)
    assert_identical(models.load_weights(out), models.quantized(experts) | biases)


def test_skipped_experts_are_split_if_others_are(embedded, make, out, tmp_path):
    prefixes = [PREFIX, "layers.1.mlp.experts.", f"mtp.{PREFIX}"]
    first, second, _ = layers = [separate(prefix=prefix) for prefix in prefixes]
    fused = [fuse(layer, prefix=prefix) for layer, prefix in zip(layers, prefixes, strict=True)]
    dense = {"fc.weight": gaussian(8, 32)}
    model = make(fused[0] | fused[1] | fused[2] | dense, **sizes("qwen3_5_moe"))
    embedded.run("convert", model, out, r"--skip=1\.mlp\.experts\.gate_up_proj$")
    assert_identical(models.load_weights(out), models.quantized(first | dense) | second | fused[2])

    embedded.run("convert", model, tmp_path / "none", "--skip=experts")
    want = models.load_weights(model) | models.quantized(dense)
    assert_identical(models.load_weights(tmp_path / "none"), want)


def test_a_nan_in_an_expert_is_refused(refuse, make):
    fused = fuse(separate(), middle=True)
    fused[f"{PREFIX}down_proj"][2, 5, 7] = np.nan
    assert 'down_proj": NaN or Inf in 1 of' in refuse("convert", make(fused, **sizes("llama4")))


@pytest.mark.parametrize(
    ("weights", "config", "cause"),
    [
        ({"experts.gate_up_proj": gaussian(2, 64, 32)}, {}, 'none for model_type "llama"'),
        (fuse(separate()), sizes("llama4"), "are not those of model_type"),
        (fuse(separate()), sizes("qwen3_5_moe") | {"num_experts": 4}, "are not those"),
        (fuse(separate()), {"model_type": "qwen3_5_moe"}, "must give hidden_size"),
        ({"moe.input_linear.weight": gaussian(2, 64, 32)}, {}, "it is named neither"),
        ({"ffn.experts.mlp.w1": gaussian(128, 32)}, {}, "it is named neither"),
        ({"ffn.stack": gaussian(2, 64, 32)}, {"num_experts": 2}, "it is named neither"),
    ],
)
def test_a_layout_that_is_not_known_is_refused_or_skipped(
    embedded, refuse, make, out, weights, config, cause
):
    dense = {"fc.weight": gaussian(8, 32)}
    model = make(weights | dense, **config)
    message = refuse("convert", model)
    assert f'tensor "{min(weights)}": it holds fused experts' in message
    assert cause in message
    embedded.run("convert", model, out, "--only=fc")
    assert_identical(models.load_weights(out), weights | models.quantized(dense))
