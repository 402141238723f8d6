"""`convert` with a calibration, and in several formats. tests/python has `calibrate` itself."""

import json
import re
import shutil

import numpy as np
import pytest

from support import formats, models, tensors
from support.programs import REPOSITORY, Mxq
from support.tensors import assert_identical

FIXTURE = REPOSITORY / "tests/fixtures/calibrated-v1"  # A qwen3_moe of 2 layers and 2 experts.
MODEL, STATISTICS = FIXTURE / "model", FIXTURE / "statistics.safetensors"
WEIGHTS, MEASURES = models.load_weights(MODEL), tensors.load(STATISTICS)
CALIBRATED = "--calibration", STATISTICS
Q, K, V, OUT = (f"model.layers.0.self_attn.{letter}_proj.weight" for letter in "qkvo")
EXPERT = "model.layers.0.mlp.experts.{}.{}_proj.weight".format


@pytest.fixture
def convert(embedded, tmp_path):
    """convert(*flags) gives a new folder, and the result."""

    def run(*flags, model=MODEL, form="nvfp4", mxq=embedded):
        out = tmp_path / f"converted-{len(list(tmp_path.iterdir()))}"
        return out, mxq.json("convert", model, out, f"--format={form}", *flags)

    return run


@pytest.fixture
def changed(save):
    """changed(tensors) gives the flags for statistics with those. None takes one away."""

    def run(change, name="statistics"):
        kept = {
            k: np.asarray(v, np.float32) for k, v in (MEASURES | change).items() if v is not None
        }
        return "--calibration", save(kept, tensors.load_metadata(STATISTICS), name)

    return run


def formats_in(result):
    return {name: each["format"] for name, each in result["tensors"].items() if "format" in each}


def weighted_error(folder):
    return sum(
        ((weight - WEIGHTS[name].astype(np.float32)) ** 2 * MEASURES[f"{name}.mean_squares"]).sum()
        for name, weight in formats.decoded_weights(folder).items()
    )


def test_a_rule_that_does_not_search_is_warned_of(convert):
    (warning,) = convert(*CALIBRATED, "--rule=nearest")[1]["warnings"]
    assert "--rule nearest does not search" in warning


@pytest.mark.parametrize(("form", "most"), [("nvfp4", 0.7), ("mxfp4", 0.99)])
def test_the_search_goes_by_it_here_and_on_a_server(convert, remote, form, most):
    out, result = convert(*CALIBRATED, form=form)
    assert (result["rule"], result["calibration"], result["warnings"]) == (
        "search",
        STATISTICS.name,
        [],
    )
    assert weighted_error(out) < most * weighted_error(convert("--rule=search", form=form)[0])
    assert models.contents(convert(*CALIBRATED, form=form, mxq=remote)[0]) == models.contents(out)


@pytest.mark.parametrize("dialect", ["compressed-tensors", "modelopt"])
def test_activations_get_scales_that_experts_share(convert, embedded, tmp_path, dialect):
    out, _ = convert(*CALIBRATED, "--dialect", dialect)
    got, config = models.load_weights(out), models.load_config(out)["quantization_config"]

    def scale_of(weight):
        if dialect == "modelopt":
            return got[weight.replace(".weight", ".input_scale")].item()
        return 1 / got[weight.replace(".weight", ".input_global_scale")].item()

    downs, ups = (
        [EXPERT(e, "down") for e in (0, 1)],
        [EXPERT(e, p) for e in (0, 1) for p in ("gate", "up")],
    )
    for weights in [Q, K, V], [OUT], downs, ups:
        largest = max(MEASURES[f"{name}.largest"] for name in weights)
        assert [scale_of(name) for name in weights] == pytest.approx(
            [largest / 2688] * len(weights)
        )
    if dialect == "modelopt":
        assert config["quant_algo"] == "NVFP4"
    else:
        assert config["config_groups"]["group_0"]["input_activations"]["dynamic"] == "local"

    alone, result = convert(*CALIBRATED, "--dialect", dialect, "--weights-only")
    assert_identical(
        models.load_weights(alone),
        {k: v for k, v in got.items() if not re.search("input_(global_)?scale", k)},
    )
    assert models.load_config(alone) == models.load_config(convert("--dialect", dialect)[0])
    assert result["warnings"] == []
    embedded.run("dequantize", out, tmp_path / "back")
    assert models.load_weights(tmp_path / "back").keys() == WEIGHTS.keys()


def test_one_token_cannot_make_a_channel_look_unused(convert, changed):
    lopsided = np.resize([1e4, 0], 32)
    errors = []
    for tokens in 0, 1, 1e6:
        flags = changed({f"{Q}.mean_squares": lopsided, f"{Q}.tokens": tokens}, str(tokens))
        errors.append(convert(*flags)[1]["tensors"][Q]["rowwise"]["relative_rms_error"])
    assert errors[0] < errors[1] < 1.02 * errors[0] < 0.9 * errors[2]


def test_a_layer_that_the_text_did_not_reach(convert, changed, refuse):
    flags = changed({name: None for name in MEASURES if name.startswith(OUT)})
    assert "--weights-only needs none" in refuse("convert", MODEL, "--format=nvfp4", *flags)
    out, result = convert(*flags, "--weights-only")
    assert "did not reach" in result["warnings"][0]
    plain = formats.decoded_weights(convert()[0])
    np.testing.assert_array_equal(formats.decoded_weights(out)[OUT], plain[OUT])


def test_statistics_of_another_model_are_refused_but_shards_do_not_matter(
    convert, refuse, make, tmp_path
):
    config = models.load_config(MODEL)
    tuned = make(WEIGHTS | {OUT: WEIGHTS[OUT][::-1].copy()}, **config)
    assert "another model" in refuse("convert", tuned, "--format=nvfp4", *CALIBRATED)
    sharded = models.save_sharded(
        tmp_path / "sharded", [{k: v} for k, v in WEIGHTS.items()], **config
    )
    want = models.load_weights(convert(*CALIBRATED, "--bits=6")[0])
    for part in "1/2", "0/2":
        flags = ["--format=nvfp4", *CALIBRATED, "--bits=6", "--part", part]
        Mxq("--device=cpu").run("convert", sharded, tmp_path / "parts", *flags)
    assert_identical(models.load_weights(tmp_path / "parts"), want)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({f"{Q}.mean_squares": np.ones(31)}, "expected 32 values"),
        ({f"{Q}.mean_squares": np.full(32, np.nan)}, "negative or not finite"),
        ({f"{Q}.largest": -1}, "negative or not finite"),
        ({f"{Q}.tokens": None}, "has no tokens"),
        ({f"{Q}.sensitivity": None}, "has no sensitivity"),
    ],
)
def test_damaged_statistics_are_refused(refuse, changed, change, cause):
    assert cause in refuse("convert", MODEL, "--format=nvfp4", "--bits=4.55", *changed(change))


def test_other_statistics_are_not_resumed_over(embedded, changed, convert, out):
    embedded.run("convert", MODEL, out, "--format=nvfp4", *CALIBRATED)
    flags = changed({f"{Q}.mean_squares": np.ones(32)})
    embedded.run("convert", MODEL, out, "--format=nvfp4", *flags, status=None)
    embedded.run("convert", MODEL, out, "--format=nvfp4", *flags, "--force")
    assert models.contents(out) == models.contents(convert(*flags)[0])


def test_formats_by_hand_reach_all_that_is_fused(convert, embedded, tmp_path):
    flags = [
        f"--layer-format={each}"
        for each in [
            "0.self_attn.q=mxfp8",
            r"0.mlp.experts.1.down=fp8-channel",
            "0.self_attn.[qo]=mxfp4",
            "typo=mxfp8",
        ]
    ]
    out, result = convert(*flags)
    got = formats_in(result)
    assert [got[name] for name in (Q, K, V, OUT)] == ["mxfp8"] * 3 + ["mxfp4"]
    assert {got[name] for name in got if "0.mlp.experts" in name} == {"fp8-channel"}
    assert {got[name] for name in got if "layers.1." in name} == {"nvfp4"}
    assert "matches nothing" in result["warnings"][0]
    assert "more weights change their format than --layer-format asks: 7" in result["warnings"][1]

    config = models.load_config(out)["quantization_config"]
    assert config["format"] == "mixed-precision"
    for name, weight in formats.decoded_weights(out).items():
        assert formats.relative_error(weight, WEIGHTS[name]) == pytest.approx(
            formats.ERRORS[got[name]], rel=0.15
        )
        groups = list(config["config_groups"].values())
        named = [each for each in groups[1:] if re.match(each["targets"][0][3:], name[:-7])]
        (group,) = named or groups[:1]
        assert group["format"].startswith(got[name].replace("fp8-channel", "float"))
    embedded.run("dequantize", out, tmp_path / "back", "--dtype=f32")
    back = models.load_weights(tmp_path / "back")
    assert_identical({name: back[name] for name in got}, formats.decoded_weights(out))


def test_the_result_says_whether_engines_will_quantize_activations(convert):
    calls = [], CALIBRATED, [*CALIBRATED, "--weights-only"], ["--layer-format=o_proj=mxfp8"]
    assert [convert(*flags)[1]["activations"] for flags in calls] == [
        "unquantized",
        "quantized",
        "unquantized",
        "quantized",
    ]


def test_bits_go_where_they_gain_most(convert, changed):
    flags = changed({f"{OUT}.sensitivity": 1000})
    assert [k for k, v in formats_in(convert(*flags, "--bits=4.7")[1]).items() if v != "nvfp4"] == [
        OUT
    ]
    fixed = formats_in(convert(*flags, "--bits=7", "--layer-format=o_proj=nvfp4")[1])
    assert fixed[OUT] == "nvfp4"
    for bits, want in (4.55, {"nvfp4"}), (6, {"nvfp4", "fp8-channel"}), (16, {"fp8-channel"}):
        out, result = convert(*CALIBRATED, f"--bits={bits}")
        got, stored = formats_in(result), models.load_weights(out)
        assert set(got.values()) == want
        assert got[Q] == got[K] == got[V]
        size = sum(
            each.nbytes
            for name, each in stored.items()
            if re.sub(r"(?<=weight)_.*", "", name) in got
        )
        assert result["bits_per_weight"] == pytest.approx(
            8 * size / sum(WEIGHTS[name].size for name in got)
        )
        assert result["bits_per_weight"] <= bits


def test_experts_are_not_widened_to_what_engines_lack(convert, refuse):
    _, result = convert(*CALIBRATED, "--bits=16", "--weights-only")
    assert {(".experts." in name, form) for name, form in formats_in(result).items()} == {
        (True, "nvfp4"),
        (False, "fp8-channel"),
    }
    assert "keep 4 bits" in result["warnings"][0]
    flags = "--format=fp8-channel", "--weights-only", "--for=vllm"
    assert "vllm does not load" in refuse("convert", MODEL, *flags)


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--format=nvfp4", "--bits=6"], 2, "--bits needs --calibration"),
        ([*CALIBRATED], 2, "mxfp8 is not offered with --calibration"),
        (["--format=nvfp4", *CALIBRATED, "--bits=nan"], 2, "expected 4 to 16"),
        (["--format=nvfp4", *CALIBRATED, "--bits=4.2"], 1, "take at least 4.5"),
        (
            ["--format=nvfp4", "--calibration", MODEL / "model.safetensors"],
            1,
            "not from `mxq calibrate`",
        ),
        (["--layer-format=q_proj"], 2, "expected REGEX=FORMAT"),
        (["--layer-format=q_proj=int4"], 2, "int4"),
        (["--layer-format=q_proj=nvfp4", "--layer-format=k_proj=mxfp4"], 1, "engines fuse those"),
        (
            ["--layer-format=q_proj=nvfp4", "--dialect=modelopt"],
            1,
            "mxfp8 with nvfp4 is not offered",
        ),
    ],
)
def test_what_makes_no_sense_is_refused(refuse, flags, status, cause):
    assert cause in refuse("convert", MODEL, *flags, status=status)


def test_the_stored_conversion_is_made_again(convert, embedded):
    out, _ = convert(*CALIBRATED, "--bits=6")
    assert_identical(models.load_weights(out), models.load_weights(FIXTURE / "converted"))
    result = embedded.json("inspect", FIXTURE / "converted", "--original", MODEL)
    assert 0.0265 < result["rowwise"]["relative_rms_error"] < 0.1


@pytest.mark.parametrize("command", ["calibrate", "evaluate"])
def test_the_commands_that_run_a_model_are_handed_over(tmp_path, command):
    assert "the extra [accuracy]" in Mxq().error(command, "a", "b", env={"PATH": str(tmp_path)})
    (tmp_path / "mxq-accuracy").symlink_to(shutil.which("echo"))
    ran = Mxq().run(command, "a b", "--text=$HOME", env={"PATH": str(tmp_path)})
    assert ran.stdout == f"{command} a b --text=$HOME\n"


def test_quantize_takes_column_weights(mxq, save, out):
    x, weights = tensors.gaussian(6, 64), np.exp(3 * tensors.gaussian(64, dtype=np.float32))
    errors = []
    for flags in ["--rule=search"], ["--column-weights", save({"x": weights}, name="weights")]:
        mxq.run("quantize", save({"x": x}), out, "--format=nvfp4", "--force", *flags)
        got = tensors.load(out)
        parts = (got[f"x.{part}"] for part in ("rowwise_data", "rowwise_scales", "tensor_scales"))
        squares = (formats.decode(*parts) - x.astype(np.float32)) ** 2 * weights
        errors.append(squares.reshape(-1, 16).sum(1))
    assert (errors[1] <= errors[0] * 1.0001).all()
    assert errors[1].sum() < errors[0].sum() / 2
    assert json.loads(tensors.load_metadata(out)["mxq"])["tensors"]["x"]["rule"] == "search"
