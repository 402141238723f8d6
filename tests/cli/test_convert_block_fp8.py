"""Models that come in FP8 with a scale for each 128 by 128 block."""

import json

import numpy as np
import pytest

from support import formats, models, reference
from support.tensors import BF16, E4M3, E8M0, assert_identical, gaussian

FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
ELEMENTS = (gaussian(200, 416, dtype=np.float32) * 90).clip(-448, 448).astype(E4M3)
EXPONENTS = np.arange(-12, -4).reshape(2, 4)
POWERS = np.exp2(EXPONENTS).astype(np.float32)


def decode(elements, scales):
    rows, cols = elements.shape[-2:]
    factors = scales.astype(np.float32).repeat(128, -2).repeat(128, -1)[..., :rows, :cols]
    return elements.astype(np.float32) * factors


@pytest.fixture
def make_fp8(make):
    def run(scales, elements=ELEMENTS, others=None, **config):
        weights = {
            "layers.0.mlp.down_proj.weight": elements,
            "layers.0.mlp.down_proj.weight_scale_inv": scales,
        } | (others or {})
        return make(weights, **{"quantization_config": FP8} | config)

    return run


@pytest.mark.parametrize("dtype", [np.float32, BF16, E8M0])
def test_powers_of_two_lose_nothing(embedded, make_fp8, out, dtype):
    model = make_fp8(POWERS.astype(dtype))
    result = embedded.json("convert", model, out, "--rule=floor")
    scales = (EXPONENTS + 127).astype(np.uint8).repeat(128, 0).repeat(4, 1)[:200, :13]
    assert_identical(
        models.load_weights(out),
        {"layers.0.mlp.down_proj.weight": ELEMENTS, "layers.0.mlp.down_proj.weight_scale": scales},
    )
    assert [tensor["action"] for tensor in result["tensors"].values()] == ["rescaled", "merged"]
    assert result["warnings"] == []
    assert embedded.json("inspect", out, "--original", model)["rowwise"]["max_abs_error"] == 0


def test_other_scales_are_quantized_again_with_a_warning(mxq, make_fp8, out):
    scales = POWERS.copy()
    scales[1, 3] *= 1.3
    result = mxq.json("convert", make_fp8(scales), out)
    want = models.quantized({"layers.0.mlp.down_proj.weight": decode(ELEMENTS, scales)})
    assert_identical(models.load_weights(out), want)
    assert result["tensors"]["layers.0.mlp.down_proj.weight"]["action"] == "requantized"
    assert "rounded a second time" in result["warnings"][0]


def test_what_stays_unquantized_is_decoded(embedded, make_fp8, out):
    scales = POWERS * np.float32(1.3)
    head = {"lm_head.weight": ELEMENTS, "lm_head.weight_scale_inv": scales}
    embedded.run("convert", make_fp8(POWERS, others=head), out, "--dialect=fp8")
    weights = models.load_weights(out)
    del weights["layers.0.mlp.down_proj.weight"], weights["layers.0.mlp.down_proj.weight_scale_inv"]
    assert_identical(weights, {"lm_head.weight": decode(ELEMENTS, scales).astype(BF16)})


def test_scales_may_be_in_another_shard(embedded, tmp_path, out):
    shards = [
        {"layers.0.mlp.down_proj.weight_scale_inv": POWERS},
        {"layers.0.mlp.down_proj.weight": ELEMENTS},
    ]
    model = models.save_sharded(tmp_path / "model", shards, quantization_config=FP8)
    assert len(embedded.json("convert", model, out)["tensors"]) == 2
    weight_map = json.loads((out / models.INDEX).read_text())["weight_map"]
    assert weight_map == dict.fromkeys(
        ["layers.0.mlp.down_proj.weight", "layers.0.mlp.down_proj.weight_scale"], "1.safetensors"
    )
    assert not (out / "0.safetensors").exists()


def test_scales_may_be_named_as_in_deepseek_v4(embedded, make, out):
    weights = {
        "layers.0.mlp.up_proj.weight": ELEMENTS,
        "layers.0.mlp.up_proj.scale": POWERS.astype(E8M0),
    }
    embedded.run("convert", make(weights, quantization_config=FP8), out)
    assert models.load_weights(out).keys() == {
        f"layers.0.mlp.up_proj.weight{s}" for s in ("", "_scale")
    }


def test_it_can_be_dequantized_too(embedded, make_fp8, out):
    embedded.run("dequantize", make_fp8(POWERS * np.float32(1.3)), out, "--dtype=f32")
    want = decode(ELEMENTS, POWERS * np.float32(1.3))
    assert_identical(models.load_weights(out), {"layers.0.mlp.down_proj.weight": want})
    assert models.load_config(out) == {"model_type": "llama", "dtype": "float32"}


def test_fused_experts_lose_nothing_either(embedded, make, out):
    elements, scales = np.stack([ELEMENTS[:160]] * 2), np.stack([POWERS, POWERS * 4])
    experts = "layers.0.feed_forward.experts"
    weights = {f"{experts}.down_proj": elements, f"{experts}.down_proj_scale_inv": scales}
    sizes = {"model_type": "llama4", "hidden_size": 416}
    assert embedded.json("convert", make(weights, quantization_config=FP8, **sizes), out)
    got = models.load_weights(out)
    for e, want in enumerate(decode(elements, scales)):
        name = f"{experts}.{e}.down_proj.weight"
        values = reference.dequantize(got[name], got[f"{name}_scale"], np.float32)
        np.testing.assert_array_equal(values, want.T)


@pytest.mark.parametrize(("form", "factor"), [("fp8-block", 1.3), ("fp8-channel", 1)])
def test_nor_do_they_under_float_scales(embedded, make, out, form, factor):
    elements = np.stack([ELEMENTS[:128, :384], ELEMENTS[72:, :384]])
    scales = np.stack([POWERS[:1, :3], POWERS[1:, :3]]) * np.float32(factor)
    experts = "model.layers.0.mlp.experts"
    weights = {f"{experts}.down_proj": elements, f"{experts}.down_proj_scale_inv": scales}
    model = make(weights, quantization_config=FP8, model_type="qwen3_vl_moe", hidden_size=384)
    embedded.run("convert", model, out, "--format", form)
    got = formats.decoded_weights(out)
    for e, want in enumerate(decode(elements, scales)):
        np.testing.assert_allclose(
            got[f"{experts}.{e}.down_proj.weight"], want.T, atol=2**-19, rtol=0
        )


def test_no_old_quantization_config_is_left(embedded, make_fp8, out):
    model = make_fp8(POWERS, text_config={"quantization_config": FP8, "z": 1}, last=2)
    embedded.run("convert", model, out)
    config = models.load_config(out)
    assert config["quantization_config"]["format"] == "mxfp8-quantized"
    assert config["text_config"] == {"quantization_config": config["quantization_config"], "z": 1}
    assert config["last"] == 2


def with_nan(array):
    array = array.copy()
    array[1, 2] = np.nan
    return array


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (
            {"scales": POWERS, "elements": with_nan(ELEMENTS)},
            '"layers.0.mlp.down_proj.weight": it holds NaN',
        ),
        (
            {"scales": POWERS * 3, "elements": with_nan(ELEMENTS)},
            '"layers.0.mlp.down_proj.weight": NaN or Inf',
        ),
        ({"scales": with_nan(POWERS)}, '"layers.0.mlp.down_proj.weight": NaN or Inf'),
        ({"scales": POWERS.T.copy()}, "is not one scale for each block of 128 by 128"),
        (
            {"scales": POWERS, "others": {"layers.5.mlp.up_proj.weight": ELEMENTS}},
            'its scales, "layers.5.mlp.up_proj.weight_scale_inv"',
        ),
        (
            {"scales": POWERS, "others": {"layers.5.mlp.up_proj.weight_scale_inv": POWERS}},
            '"layers.5.mlp.up_proj.weight_scale_inv"',
        ),
        ({"scales": POWERS, "quantization_config": None}, "already quantized"),
        (
            {"scales": POWERS, "quantization_config": FP8 | {"activation_scheme": "static"}},
            "already quantized",
        ),
    ],
)
def test_refuses(refuse, make_fp8, arguments, cause):
    assert cause in refuse("convert", make_fp8(**arguments))
