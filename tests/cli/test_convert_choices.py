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

    def run(modules, *flags, model_type="glm4_moe"):
        model = make(
            {f"{module}.weight": gaussian(8, 32) for module in modules}, model_type=model_type
        )
        warnings = embedded.json("convert", model, out, *flags)["warnings"]
        quantized = {n.split(".weight_")[0] for n in models.load_weights(out) if "_scale" in n}
        for module in modules:
            assert models.ignored_by(out, module) == {module not in quantized}, module
        return quantized, warnings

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
    assert "fused with a weight that stays" in warning


@pytest.mark.parametrize("dialect", DIALECTS)
def test_skipped_experts_are_listed_as_engines_hold_them(convert, out, dialect):
    convert(MOE, "--dialect", dialect, "--skip", r"\.1\.mlp\.experts")
    assert models.ignored_by(out, "model.layers.1.mlp.experts") == {True}
    assert models.ignored_by(out, "model.layers.11.mlp.experts") == {False}


def test_an_engine_that_was_not_asked_for_binds_nothing(embedded, make, out):
    model = make({f"{module}.weight": gaussian(8, 32) for module in in_layers(ATTENTION)})
    result = embedded.json("convert", model, out, "--for=transformers", "--skip=k_proj")
    assert (result["engines"], result["warnings"]) == (["transformers"], [])
    assert sum(tensor["action"] == "quantized" for tensor in result["tensors"].values()) == 6


def test_one_stack_can_be_skipped(convert, out):
    modules = [f"model.{stack}.layers.0.fc1" for stack in ("encoder", "decoder")]
    assert convert(modules, "--skip=encoder", model_type="bart") == ({modules[1]}, [])


@pytest.mark.parametrize("stored", ["model.", "model.language_model.", "language_model.model."])
def test_the_ignore_list_outlives_a_change_of_prefix(convert, out, stored):
    staying, others = ["layers.1.linear_attn.in_proj_a"], ["layers.1.linear_attn.out_proj"]
    convert([stored + module for module in staying + others], model_type="qwen3_5")
    for loaded in ["", "model.", "model.language_model.", "language_model.model."]:
        assert [
            m for m in staying + others if True in models.ignored_by(out, loaded + m)
        ] == staying


def test_the_ignore_list_has_the_names_that_a_loader_gives(convert, out):
    renames = {
        "vit.encoder.layer.{}.output.dense": "vit.layers.{}.mlp.fc2",
        "vit.encoder.layer.{}.attention.output.dense": "vit.layers.{}.attention.o_proj",
        "vit.encoder.layer.{}.attention.attention.query": "vit.layers.{}.attention.q_proj",
    }
    stored = [name.format(layer) for name in renames for layer in (3, 13)]
    convert(stored, "--skip", r"\.3\.(output|attention\.att)", model_type="vit")
    loaded = [name.format(layer) for name in renames.values() for layer in (3, 13)]
    assert [name for name in loaded if True in models.ignored_by(out, name)] == [
        name for name in loaded if ".3." in name and "o_proj" not in name
    ]


def test_a_pattern_that_matches_nothing(convert):
    assert convert(MOE, "--skip=fx")[1] == ['--skip "fx" matches nothing']


def test_refuses_choices_that_are_wrong(refuse, make):
    model = make({f"{module}.weight": gaussian(8, 32) for module in MOE}, model_type="glm4_moe")
    assert '--only "fx" matches nothing' in refuse("convert", model, "--only=fx")
    assert "fused with a weight that stays" in refuse("convert", model, "--only=q_proj")
    assert '--skip: "*x" is not a regular' in refuse("convert", model, "--skip=*x", status=2)
