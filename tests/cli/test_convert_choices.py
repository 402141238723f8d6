"""`--skip` and `--only`, and the ignore lists that follow from them."""

import pytest

from support import models
from support.models import DIALECTS
from support.tensors import gaussian

ATTENTION = [f"self_attn.{projection}_proj" for projection in "qkvo"]
EXPERTS = [f"mlp.experts.{e}.{p}_proj" for e in range(2) for p in ("gate", "up", "down")]
SHARED = [f"mlp.shared_experts.{projection}_proj" for projection in ("gate", "up", "down")]


def in_layers(modules, layers=(1, 11)):
    return {f"model.layers.{layer}.{module}" for layer in layers for module in modules}


MOE = in_layers([*ATTENTION, *EXPERTS, *SHARED, "mlp.gate"]) | {"lm_head"}


@pytest.fixture
def convert(embedded, make, out):
    """Gives the quantized modules and the warnings, once the ignore list is seen to agree."""

    def run(modules, *flags):
        model = make({f"{module}.weight": gaussian(8, 32) for module in modules})
        warnings = embedded.json("convert", model, out, *flags)["warnings"]
        quantized = {n.split(".weight_")[0] for n in models.load_weights(out) if "_scale" in n}
        for module in modules:
            assert models.ignored_by(out, module) == {module not in quantized}, module
        return quantized, [warning for warning in warnings if "mixture" not in warning]

    return run


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("flags", "want"),
    [
        ([], in_layers(ATTENTION + EXPERTS + SHARED)),
        (["--only", r"\.experts\."], in_layers(EXPERTS)),
        (["--only=attn", "--only=shared|lm_head"], in_layers(ATTENTION + SHARED)),
        (["--skip", r"layers\.1\."], in_layers(ATTENTION + EXPERTS + SHARED, [11])),
        (["--skip=o_proj$", "--skip=experts"], in_layers(ATTENTION[:3])),
        (["--only=attn", r"--skip=o_proj\.weight"], in_layers(ATTENTION[:3])),
    ],
)
def test_choices(convert, dialect, flags, want):
    assert convert(MOE, "--dialect", dialect, *flags) == (want, [])


@pytest.mark.parametrize(
    ("pattern", "lost"),
    [
        (r"11\.self_attn\.k_proj", ATTENTION[:3]),
        (r"11\.mlp\.experts\.1\.down", EXPERTS),
        (r"11\.mlp\.shared_experts\.up", SHARED[:2]),
    ],
)
def test_fused_sets_stay_whole(convert, pattern, lost):
    quantized, (warning,) = convert(MOE, "--skip", pattern)
    assert quantized == in_layers(ATTENTION + EXPERTS + SHARED) - in_layers(lost, [11])
    assert f"unquantized than the flags ask: {len(lost) - 1}, such as" in warning
    assert "fused with a skipped weight" in warning


@pytest.mark.parametrize("dialect", DIALECTS)
def test_skipped_experts_are_listed_as_engines_hold_them(convert, out, dialect):
    convert(MOE, "--dialect", dialect, "--skip", r"\.1\.mlp\.experts")
    assert models.ignored_by(out, "model.layers.1.mlp.experts") == {True}
    assert models.ignored_by(out, "model.layers.11.mlp.experts") == {False}


def test_one_tower_can_be_skipped(convert, out):
    quantized, _ = convert(["encoder.layers.0.fc", "decoder.layers.0.fc"], "--skip=encoder")
    assert quantized == {"decoder.layers.0.fc"}
    assert models.ignored_by(out, "model.encoder.layers.0.fc") == {True}
    assert models.ignored_by(out, "model.decoder.layers.0.fc") == {False}


def test_the_ignore_list_outlives_a_rename_within_the_layer(convert, out):
    renames = {
        "vit.encoder.layer.{}.output.dense": "vit.layers.{}.mlp.fc2",
        "vit.encoder.layer.{}.attention.output.dense": "vit.layers.{}.attention.o_proj",
        "vit.encoder.layer.{}.attention.attention.query": "vit.layers.{}.attention.q_proj",
        "h.{}.attn.novel": "layers.{}.self_attn.novel",
        "layers.{}.block_sparse_moe.experts.0.w1": "layers.{}.mlp.experts.0.gate_proj",
    }
    stored = [name.format(layer) for name in renames for layer in (3, 13)]
    convert(stored, "--skip", r"\.3\.(output|attention\.att|attn|block)")
    loaded = [name.format(layer) for name in renames.values() for layer in (3, 13)]
    assert [name for name in loaded if True in models.ignored_by(out, name)] == [
        name for name in loaded if ".3." in name and "o_proj" not in name
    ]


def test_warns_where_a_list_cannot_spare_a_quantized_layer(embedded, make, out):
    model = make({f"{m}.weight": gaussian(8, 32) for m in ["output", "layer.0.output.dense"]})
    (warning,) = embedded.json("convert", model, out, "--dialect=fp8")["warnings"]
    assert 'list\'s "output" to mean "layer.0.output.dense" too' in warning


def test_a_pattern_that_matches_nothing(convert):
    assert convert(["fc"], "--skip=fx") == ({"fc"}, ['--skip "fx" matches nothing'])


def test_refuses_choices_that_are_wrong(refuse, make):
    model = make({f"{module}.weight": gaussian(8, 32) for module in MOE})
    assert '--only "fx" matches nothing' in refuse("convert", model, "--only=fx")
    assert "fused with a skipped weight" in refuse("convert", model, "--only=q_proj")
    assert '--skip: "*x" is not a regular' in refuse("convert", model, "--skip=*x", status=2)
