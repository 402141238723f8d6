"""Models in MXFP4, NVFP4 and FP8 under float scales, as outputs and as inputs."""

import json

import numpy as np
import pytest

from support import formats, models, tensors
from support.formats import ERRORS, SCHEMES, decoded_weights, relative_error, tensor_scales
from support.tensors import BF16, E4M3, assert_identical, gaussian

Q, K, V, OUT = (f"model.layers.0.self_attn.{letter}_proj.weight" for letter in "qkvo")
GATE, UP, DOWN = (f"model.layers.0.mlp.{name}_proj.weight" for name in ("gate", "up", "down"))
LAYER = {
    name: gaussian(256, 384, seed=seed) * BF16.type(size)
    for seed, (name, size) in enumerate(
        {Q: 1, K: 8, V: 0.25, OUT: 2, GATE: 1, UP: 4, DOWN: 0.5}.items()
    )
}
in_each_scheme = pytest.mark.parametrize(("form", "dialect"), SCHEMES)


def scale_for(*weights):
    return pytest.approx(max(float(abs(each).max()) for each in weights) / 2688, rel=1e-6)


@pytest.fixture
def convert(embedded, tmp_path):
    """convert(model, format, *flags) gives a new folder, and the result."""

    def run(model, form, *flags):
        out = tmp_path / f"converted-{len(list(tmp_path.iterdir()))}"
        return out, embedded.json("convert", model, out, f"--format={form}", *flags)

    return run


@pytest.fixture
def one_per_shard(tmp_path):
    return models.save_sharded(tmp_path / "model", [{name: LAYER[name]} for name in LAYER])


@in_each_scheme
def test_there_and_back(mxq, make, out, tmp_path, form, dialect):
    model = make(LAYER)
    result = mxq.json("convert", model, out, f"--format={form}", f"--dialect={dialect}")
    assert (result["format"], result["dialect"]) == (form, dialect)
    decoded = decoded_weights(out)
    assert decoded.keys() == LAYER.keys()
    for name, weight in LAYER.items():
        error = relative_error(decoded[name], weight)
        assert error == pytest.approx(ERRORS[form], rel=0.03)
        reported = result["tensors"][name]["rowwise"]["relative_rms_error"]
        assert reported == pytest.approx(error, rel=1e-3)

    mxq.run("dequantize", out, tmp_path / "back", "--dtype=f32")
    assert_identical(models.load_weights(tmp_path / "back"), decoded)
    assert "quantization_config" not in models.load_config(tmp_path / "back")


@in_each_scheme
def test_inspect_compares_with_the_original(embedded, convert, make, form, dialect):
    model = make(LAYER)
    out, result = convert(model, form, f"--dialect={dialect}")
    found = embedded.json("inspect", out, "--original", model)
    assert found["format"] == form
    errors = (each["rowwise"]["relative_rms_error"] for each in (found, result))
    assert next(errors) == pytest.approx(next(errors), rel=1e-3)


@pytest.mark.parametrize(
    ("form", "dialect", "want"),
    [
        ("mxfp4", "compressed-tensors", {"_packed": ("u1", 256, 192), "_scale": ("u1", 256, 12)}),
        (
            "nvfp4",
            "compressed-tensors",
            {"_packed": ("u1", 256, 192), "_scale": (E4M3, 256, 24), "_global_scale": ("f4", 1)},
        ),
        (
            "nvfp4",
            "modelopt",
            {"": ("u1", 256, 192), "_scale": (E4M3, 256, 24), "_scale_2": ("f4",)},
        ),
        ("fp8-channel", "compressed-tensors", {"": (E4M3, 256, 384), "_scale": ("f4", 256, 1)}),
        ("fp8-channel", "modelopt", {"": (E4M3, 256, 384), "_scale": ("f4", 256)}),
        ("fp8-block", "compressed-tensors", {"": (E4M3, 256, 384), "_scale": ("f4", 2, 3)}),
        ("fp8-block", "modelopt", {"": (E4M3, 256, 384), "_scale": ("f4", 2, 1, 3, 1)}),
        ("fp8-block", "fp8", {"": (E4M3, 256, 384), "_scale_inv": ("f4", 2, 3)}),
    ],
)
def test_the_tensors_of_a_weight(convert, make, form, dialect, want):
    out, _ = convert(make({DOWN: LAYER[DOWN]}), form, f"--dialect={dialect}")
    got = {name: (each.dtype, *each.shape) for name, each in models.load_weights(out).items()}
    assert got == {DOWN + end: (np.dtype(kind), *shape) for end, (kind, *shape) in want.items()}


@pytest.mark.parametrize("form", ["mxfp4", "nvfp4"])
def test_fp4_leaves_activations_alone(convert, make, form):
    out, _ = convert(make(LAYER), form, "--dialect=compressed-tensors")
    (group,) = models.load_config(out)["quantization_config"]["config_groups"].values()
    assert "input_activations" not in group


def test_nvfp4_searches_unless_it_is_told_not_to(convert, make):
    model = make(LAYER)
    results = [convert(model, "nvfp4", *flags)[1] for flags in ([], ["--rule=nearest"])]
    assert [each["rule"] for each in results] == ["search", "nearest"]
    errors = [each["rowwise"]["relative_rms_error"] for each in results]
    assert errors == pytest.approx([0.0812, 0.0951], rel=0.01)


def test_fused_weights_share_a_scale_across_shards(convert, one_per_shard):
    want = dict.fromkeys([Q, K, V], scale_for(LAYER[K])) | dict.fromkeys(
        [GATE, UP], scale_for(LAYER[UP])
    )
    want |= {name: scale_for(LAYER[name]) for name in (OUT, DOWN)}
    assert tensor_scales(convert(one_per_shard, "nvfp4")[0]) == want


def test_parts_give_what_one_run_does(embedded, convert, one_per_shard, out):
    for part in 2, 0, 1:
        embedded.run("convert", one_per_shard, out, "--format=nvfp4", f"--part={part}/3")
    assert models.contents(out) == models.contents(convert(one_per_shard, "nvfp4")[0])


def test_a_shard_is_made_again_if_one_that_shares_its_scale_has_changed(
    embedded, convert, one_per_shard, out
):
    for part in 0, 2:  # The queries and the values, but not the keys.
        embedded.run("convert", one_per_shard, out, "--format=nvfp4", f"--part={part}/7")
    tensors.save(one_per_shard / "1.safetensors", {K: LAYER[K] * BF16.type(4)})
    embedded.run("convert", one_per_shard, out, "--format=nvfp4")
    assert models.contents(out) == models.contents(convert(one_per_shard, "nvfp4")[0])


def test_another_format_is_another_conversion(embedded, make, out):
    model = make(LAYER)
    embedded.run("convert", model, out, "--format=fp8-channel")
    before = models.contents(out)
    assert "--force" in embedded.error("convert", model, out, "--format=fp8-block")
    assert models.contents(out) == before


@pytest.mark.parametrize("stored", ["apart", "fused"])
def test_each_expert_has_its_own_scale(convert, make, stored):
    experts = "model.layers.0.mlp.experts"
    sizes = np.array([1, 16, 0.125], BF16)[:, None, None]
    gate_up, down = gaussian(3, 128, 96) * sizes, gaussian(3, 96, 64, seed=1) * sizes
    apart = {
        f"{experts}.{e}.{name}_proj.weight": matrix
        for e in range(3)
        for name, matrix in {
            "gate": gate_up[e, :64],
            "up": gate_up[e, 64:],
            "down": down[e],
        }.items()
    }
    fused = {f"{experts}.gate_up_proj": gate_up, f"{experts}.down_proj": down}
    model = make(apart if stored == "apart" else fused, model_type="qwen3_vl_moe", hidden_size=96)
    out, _ = convert(model, "nvfp4")
    assert tensor_scales(out) == {
        f"{experts}.{e}.{name}_proj.weight": scale_for(whole[e])
        for e in range(3)
        for name, whole in {"gate": gate_up, "up": gate_up, "down": down}.items()
    }
    for name, weight in decoded_weights(out).items():
        assert relative_error(weight, apart[name]) < 0.09


@pytest.mark.parametrize(
    ("form", "shape", "reason"),
    [
        ("nvfp4", (128, 136), "columns not a multiple of 16"),
        ("mxfp4", (128, 144), "columns not a multiple of 32"),
        ("fp8-block", (128, 192), "columns not a multiple of 128"),
        ("fp8-block", (192, 128), "rows not a multiple of 128"),
    ],
)
def test_a_size_that_engines_cannot_take_stays(convert, make, form, shape, reason):
    weight = gaussian(*shape)
    out, result = convert(make(LAYER | {DOWN: weight}), form)
    assert result["tensors"][DOWN]["reason"] == reason
    assert_identical({DOWN: models.load_weights(out)[DOWN]}, {DOWN: weight})
    assert models.ignored_by(out, DOWN.removesuffix(".weight")) == {True}


@pytest.mark.parametrize("form", list(ERRORS)[1:])
def test_nan_is_refused(refuse, make, form):
    weight = LAYER[K].copy()
    weight[200, 5] = np.nan
    assert f'"{K}": NaN or Inf' in refuse("convert", make(LAYER | {K: weight}), f"--format={form}")


def test_what_is_not_offered_is_refused_by_name(refuse, make):
    model = make(LAYER)
    assert "nvfp4 is not offered in the dialect fp8" in refuse(
        "convert", model, "--format=nvfp4", "--dialect=fp8"
    )
    assert "fp8-block is not offered with the scale rule search" in refuse(
        "convert", model, "--format=fp8-block", "--rule=search", status=2
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *((name, name) for name in ERRORS),
        ("mxfp4", "mxfp8"),
        ("mxfp4", "nvfp4"),
        ("mxfp4", "fp8-channel"),
        ("mxfp4", "fp8-block"),
    ],
)
def test_values_that_can_be_kept_are(convert, make, first, second):
    source, _ = convert(make(LAYER), first, "--dialect=compressed-tensors")
    dialect = "compressed-tensors" if second == "mxfp4" else "modelopt"
    out, result = convert(source, second, f"--dialect={dialect}")
    assert_identical(decoded_weights(out), decoded_weights(source))
    assert result["warnings"] == []


@in_each_scheme
def test_any_can_be_rounded_again(convert, make, form, dialect):
    source, _ = convert(make(LAYER), form, f"--dialect={dialect}")
    target = "nvfp4" if form != "nvfp4" else "mxfp8"
    out, result = convert(source, target)
    want = decoded_weights(source)
    for name, weight in decoded_weights(out).items():
        assert relative_error(weight, want[name]) < ERRORS[target] * 1.15
    assert form == "mxfp4" or "rounded a second time" in result["warnings"][0]


@pytest.fixture
def gpt_oss(make):
    experts = "model.layers.0.mlp.experts"
    weights = {
        f"{experts}.gate_up_proj": gaussian(2, 96, 128),
        f"{experts}.gate_up_proj_bias": gaussian(2, 128),
        f"{experts}.down_proj": gaussian(2, 64, 96, seed=1),
        f"{experts}.down_proj_bias": gaussian(2, 96),
        Q: gaussian(96, 96),
    }
    return make(weights, model_type="gpt_oss", hidden_size=96)


def test_gpt_oss_gets_its_own_layout_and_comes_back(embedded, convert, gpt_oss, tmp_path):
    out, result = convert(gpt_oss, "mxfp4")
    assert result["dialect"] == "gpt-oss"
    assert models.load_config(out)["quantization_config"]["quant_method"] == "mxfp4"
    original, got = models.load_weights(gpt_oss), models.load_weights(out)
    embedded.run("dequantize", out, tmp_path / "back", "--dtype=f32")
    back = models.load_weights(tmp_path / "back")
    assert back.keys() == original.keys()
    for name, weight in original.items():
        if not name.endswith("_proj"):
            assert_identical({name: got[name]}, {name: weight})
            continue
        count, cols, rows = weight.shape
        blocks, scales = got[f"{name}_blocks"], got[f"{name}_scales"]
        assert (blocks.shape, scales.shape) == (
            (count, rows, cols // 32, 16),
            (count, rows, cols // 32),
        )
        decoded = np.stack([formats.decode(*each).T for each in zip(blocks, scales, strict=True)])
        assert relative_error(decoded, weight) == pytest.approx(0.112, rel=0.05)
        np.testing.assert_array_equal(back[name], decoded)

    again, result = convert(out, "mxfp4")
    assert_identical(models.load_weights(again), got)
    assert embedded.json("inspect", out, "--original", gpt_oss)["format"] == "mxfp4"


def test_a_model_of_modelopts_own_is_read(embedded, convert, make, tmp_path):
    """It has scales for activations, and its settings in a file of their own."""
    source, _ = convert(make(LAYER), "nvfp4", "--dialect=modelopt")
    weights = models.load_weights(source)
    weights |= {name.replace(".weight", ".input_scale"): np.array(1, np.float32) for name in LAYER}
    theirs = models.save(tmp_path / "theirs", weights)
    settings = {"quantization": {"quant_algo": "NVFP4", "group_size": 16}}
    (theirs / "hf_quant_config.json").write_text(json.dumps(settings))
    embedded.run("dequantize", theirs, tmp_path / "back", "--dtype=f32")
    assert_identical(models.load_weights(tmp_path / "back"), decoded_weights(source))
    assert not (tmp_path / "back/hf_quant_config.json").exists()
    (theirs / "hf_quant_config.json").write_text("{")
    assert 'hf_quant_config.json": invalid JSON' in embedded.error("inspect", theirs)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"_global_scale": None}, "no shard holds its scales"),
        ({"_global_scale": np.zeros(1, np.float32)}, "NaN or Inf"),
        ({"_global_scale": np.ones(5, np.float32)}, "weight_global_scale"),
        ({"_scale": np.ones((256, 12), E4M3)}, "is not one scale for each block"),
        ({"_zero_point": np.ones(1, np.float32)}, "already quantized"),
    ],
)
def test_a_damaged_input_is_refused(refuse, convert, make, tmp_path, change, cause):
    source, _ = convert(make({DOWN: LAYER[DOWN]}), "nvfp4", "--dialect=compressed-tensors")
    weights = models.load_weights(source) | {DOWN + end: each for end, each in change.items()}
    weights = {name: each for name, each in weights.items() if each is not None}
    damaged = models.save(tmp_path / "damaged", weights, **models.load_config(source))
    for command in "convert", "dequantize":
        assert cause in refuse(command, damaged)


def theirs(label, **more):
    return {"quantization_config": {"quant_method": "compressed-tensors", "format": label} | more}


@pytest.mark.parametrize("dialect", ["compressed-tensors", "modelopt"])
@pytest.mark.parametrize("rows", [128, 256])
def test_as_many_blocks_as_rows_are_still_blocks(embedded, convert, make, out, dialect, rows):
    weight = gaussian(rows, 16384)
    weight[:, :8192] *= BF16.type(4)
    source, _ = convert(make({DOWN: weight}), "fp8-block", f"--dialect={dialect}")
    embedded.run("dequantize", source, out, "--dtype=f32")
    assert relative_error(models.load_weights(out)[DOWN], weight) < 0.03


@pytest.mark.parametrize("form", ["fp8-channel", "fp8-block"])
@pytest.mark.parametrize("label", ["float-quantized", "naive-quantized"])
def test_one_scale_for_a_whole_weight_is_kept(convert, make, form, label):
    elements, module = LAYER[Q].astype(E4M3), DOWN.removesuffix("weight")
    weights = {DOWN: elements, f"{DOWN}_scale": np.float32([0.3])}
    weights |= {
        f"{module}input_scale": np.float32([1]),
        f"{module}input_zero_point": np.zeros(1, E4M3),
    }
    out, result = convert(make(weights, **theirs(label)), form)
    assert result["tensors"][DOWN]["action"] == "rescaled"
    assert len(models.load_weights(out)) == 2
    assert_identical(decoded_weights(out), {DOWN: elements.astype(np.float32) * np.float32(0.3)})


@pytest.mark.parametrize("scheme", [None, {"num_bits": 8}])
def test_scales_of_a_kv_cache_go_only_if_the_config_has_one(convert, make, scheme):
    name = "model.layers.0.self_attn.k_scale"
    model = make(LAYER | {name: np.float32([2])}, **theirs("dense", kv_cache_scheme=scheme))
    assert (name in models.load_weights(convert(model, "mxfp8")[0])) == (scheme is None)


def test_an_inverse_tensor_scale_is_kept_to_its_last_bit(convert, make):
    weights = {
        DOWN.replace(".0.", f".{i}."): gaussian(16, 32, dtype=np.float32, seed=i) for i in range(40)
    }
    source, _ = convert(make(weights), "nvfp4", "--dialect=compressed-tensors")
    stored = models.load_weights(source)
    for name in weights:
        stored[f"{name}_global_scale"] = np.nextafter(stored[f"{name}_global_scale"], np.float32(0))
    edited = models.save(source.with_name("edited"), stored, **models.load_config(source))
    assert_identical(
        models.load_weights(convert(edited, "nvfp4", "--dialect=compressed-tensors")[0]), stored
    )


def test_a_shard_is_made_again_if_other_weights_now_share_its_scale(
    embedded, convert, tmp_path, out
):
    shards = [{Q: LAYER[Q], OUT: LAYER[OUT]}, {K: LAYER[K], V: LAYER[V]}]
    model = models.save_sharded(tmp_path / "model", shards)
    embedded.run(
        "convert", model, out, "--format=nvfp4", "--for=transformers", "--skip=k_proj", "--part=0/2"
    )
    embedded.run("convert", model, out, "--format=nvfp4")
    assert tensor_scales(out) == tensor_scales(convert(model, "nvfp4")[0])


def test_rotated_weights_are_refused(refuse, make):
    model = make(LAYER, **theirs("dense", transform_config={"config_groups": {"u": {}}}))
    assert "transform_config" in refuse("convert", model)


def test_fused_experts_in_a_layout_that_is_not_read_are_refused(refuse, make):
    experts = "model.layers.0.feed_forward.experts.down_proj"
    weights = {
        experts: np.zeros((2, 32, 64), np.uint8),
        f"{experts}_weight_scale": np.ones((2, 4, 64), E4M3),
    }
    settings = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    model = make(weights, model_type="llama4", quantization_config=settings)
    for command in "convert", "dequantize":
        assert "already quantized" in refuse(command, model)


@pytest.mark.parametrize("form", ERRORS)
def test_empty_weights_come_back(embedded, convert, make, out, form):
    weights = {Q: LAYER[Q], OUT: gaussian(0, 128), DOWN: gaussian(128, 0)}
    source, _ = convert(make(weights), form)
    embedded.run("dequantize", convert(source, form)[0], out)
    assert {k: v.shape for k, v in models.load_weights(out).items()} == {
        k: v.shape for k, v in weights.items()
    }
