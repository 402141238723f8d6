"""Which engines `mxq convert` serves, and what it makes of models that it does not know."""

import json
import re

import pytest

from support import models
from support.tensors import gaussian


def weights_of(*modules):
    return {f"{module}.weight": gaussian(32, 64) for module in modules}


DENSE = weights_of(*(f"model.layers.0.self_attn.{each}_proj" for each in "qkvo"))
EXPERTS = [f"model.layers.0.mlp.experts.{e}.{p}_proj" for e in "01" for p in ("gate", "up", "down")]
MOE = DENSE | weights_of(*EXPERTS, "model.layers.0.mlp.gate")
T5 = weights_of("encoder.block.0.layer.1.DenseReluDense.wi_0", "shared")
WEIGHTS = {"llama": DENSE, "qwen3_moe": MOE, "t5": T5}


def quantized_in(result):
    fates = result["tensors"].items()
    return {name for name, tensor in fates if tensor["action"] == "quantized"}


@pytest.mark.parametrize(
    ("model_type", "flags", "dialect", "engines"),
    [
        ("llama", "", "compressed-tensors", "vllm transformers sglang"),
        ("llama", "--for sglang", "compressed-tensors", "vllm transformers sglang"),
        ("llama", "--weights-only", "compressed-tensors", "vllm transformers"),
        ("llama", "--dialect fp8", "fp8", "transformers"),
        ("llama", "--dialect modelopt", "modelopt", "vllm"),
        ("qwen3_moe", "", "modelopt", "vllm sglang"),
        ("qwen3_moe", "--for transformers", "fp8", "transformers sglang"),
        ("qwen3_moe", "--weights-only", "compressed-tensors", "vllm"),
        ("t5", "", "compressed-tensors", "transformers"),
    ],
)
def test_the_dialect_and_the_engines(embedded, make, out, model_type, flags, dialect, engines):
    model = make(WEIGHTS[model_type], model_type=model_type)
    for call in ["convert", model, out, *flags.split()], ["inspect", out]:
        result = embedded.json(*call)
        assert (result["dialect"], result["engines"]) == (dialect, engines.split())
        assert result["warnings"] == []


def test_the_summary_names_versions_and_gpus(embedded, make, out):
    for call in ["convert", make(DENSE), out], ["inspect", out]:
        assert re.search(r"loads in +vllm \d[\d.]+, on NVIDIA from sm_", embedded.run(*call).stdout)


@pytest.mark.parametrize(
    ("model_type", "flags", "cause"),
    [
        ("llama", "--for sglang --dialect fp8", "--for sglang (in compressed-tensors)"),
        ("llama", "--for sglang --weights-only", "sglang does not load this model with --weights"),
        ("qwen3_moe", "--for vllm --for transformers", "--for transformers (in fp8)"),
        ("t5", "--for vllm", "what would work is --for transformers"),
        ("t5", "--dialect modelopt", "no engine loads this model in the dialect modelopt"),
    ],
)
def test_a_refusal_says_what_would_work(refuse, make, model_type, flags, cause):
    model = make(WEIGHTS[model_type], model_type=model_type)
    assert cause in refuse("convert", model, *flags.split())


def test_transformers_gets_no_encoder_in_mixed_formats(embedded, refuse, make):
    weights = T5 | weights_of("encoder.block.1.layer.1.DenseReluDense.wi_0")
    model = make(weights, model_type="t5", is_encoder_decoder=True)
    flags = "--format=fp8-channel", "--dialect=compressed-tensors"
    assert embedded.json("convert", model, "--dry-run", *flags)["engines"] == ["transformers"]
    assert "use one format" in refuse("convert", model, *flags, "--layer-format=block.1=mxfp8")


def test_an_engine_that_there_is_not(refuse, make):
    assert "vllm" in refuse("convert", make(DENSE), "--for=VLM", status=2)


@pytest.mark.parametrize("dialect", ["compressed-tensors", "fp8"])
@pytest.mark.parametrize(
    ("model_type", "prefix", "staying"),
    [
        ("qwen3", "", ["score", "classifier.dense", "classifier.0.dense", "mtp.layers.0.fc"]),
        ("qwen3", "", ["model.layers.0.mlp.gate", "model.layers.0.router.proj"]),
        (
            "qwen2_5_omni",
            "thinker.",
            ["thinker.audio_tower.layers.0.fc1", "talker.model.layers.0.mlp.up_proj"],
        ),
        (
            "llava",
            "language_model.",
            ["vision_tower.encoder.layers.0.self_attn.q_proj", "multi_modal_projector.linear_1"],
        ),
    ],
)
def test_only_the_main_layers_are_quantized(
    embedded, make, out, dialect, model_type, prefix, staying
):
    main = f"{prefix}model.layers.0.mlp.gate_proj"
    model = make(weights_of(main, *staying), model_type=model_type)
    result = embedded.json("convert", model, out, "--dialect", dialect)
    assert (quantized_in(result), result["warnings"]) == ({f"{main}.weight"}, [])
    assert models.ignored_by(out, main) == {False}
    assert all(models.ignored_by(out, module) == {True} for module in [*staying, "lm_head"])


def test_a_multimodal_model_has_the_layers_of_its_language_model(embedded, refuse, make, out):
    weights = {f"language_model.{name}": values for name, values in MOE.items()}
    model = make(weights, model_type="llava", text_config={"model_type": "novel"})
    assert 'language model\'s model_type "novel"' in refuse("convert", model)
    config = {"model_type": "llava", "text_config": {"model_type": "qwen3_moe"}}
    (model / "config.json").write_text(json.dumps(config))
    result = embedded.json("convert", model, out, "--for=transformers")
    assert (result["dialect"], len(quantized_in(result))) == ("fp8", len(MOE) - 1)


@pytest.mark.parametrize(
    ("model_type", "former"),
    [("exaone4_5", "exaone4_5_text"), ("glm4v_moe", "Glm4vMoe_text"), ("kimi_k25", "kimi_k2")],
)
def test_a_language_model_may_have_its_former_name(embedded, make, out, model_type, former):
    weights = weights_of("language_model.model.layers.0.self_attn.o_proj")
    model = make(weights, model_type=model_type, text_config={"model_type": former})
    assert quantized_in(embedded.json("convert", model, out)) == set(weights)


def test_most_weights_stay_only_if_the_user_says_so(embedded, refuse, make, out):
    model = make(DENSE | {"model.layers.0.novel.weight": gaussian(256, 64)})
    assert '"model.layers.0.novel.weight" (not known in this family)' in refuse("convert", model)
    assert quantized_in(embedded.json("convert", model, out, "--skip=novel")) == set(DENSE)


def test_an_unknown_model_is_converted_only_by_guessing(embedded, refuse, make, out):
    novel = weights_of("model.layers.0.mixer.novel_proj")
    others = weights_of("model.layers.0.mlp.router", "model.visual.blocks.0.attn.qkv", "lm_head")
    model = make(MOE | novel | others, model_type="novel")
    message = refuse("convert", model)
    assert re.search('does not know the model_type "novel"; --guess .* --table', message)

    result = embedded.json("convert", model, out, "--guess", r"--skip=k_proj")
    assert quantized_in(result) == {
        *novel,
        *weights_of(*EXPERTS, "model.layers.0.self_attn.o_proj"),
    }
    assert result["engines"] == embedded.json("inspect", out)["engines"] == []
    assert "this is a guess" in result["warnings"][-1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"version": 2}', "version 2 needs a newer mxq"),
        ('{"version": 1, "families": {"a": {"linears": 7}}}', "it is no table of families"),
        (
            '{"version": 1, "families": {"a": {"experts": {"x": {"k": "last"}}}}}',
            '"a": "into" must',
        ),
    ],
)
def test_a_table_that_is_wrong(refuse, make, tmp_path, text, cause):
    (tmp_path / "table").write_text(text)
    assert cause in refuse("convert", make(DENSE), "--table", tmp_path / "table")
