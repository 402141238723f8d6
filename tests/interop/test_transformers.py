"""Converted models, loaded by transformers and compressed-tensors.

`pytest tests/interop -k answers -s` prints how far MXFP8 moves a real model.
"""

from pathlib import Path

import pytest
import torch
import transformers

from support import models
from support.loading import (
    DECODER,
    TINY,
    assert_same_bits,
    download,
    load,
    load_dequantized,
    logits,
    save_random,
)

TEXT = (Path(__file__).parent / "passage.txt").read_text()

CAUSAL = transformers.AutoModelForCausalLM
MULTIMODAL = transformers.AutoModelForImageTextToText
CLIP = TINY | {"model_type": "clip_vision_model", "image_size": 32}
ODD = DECODER | {"intermediate_size": 80}
TINY_MODELS = {
    **{name: (CAUSAL, name, DECODER) for name in ["gemma2", "mistral", "phi3", "qwen2", "qwen3"]},
    "llama with odd columns": (CAUSAL, "llama", ODD),
    "bert": (transformers.AutoModelForMaskedLM, "bert", TINY),
    "t5": (
        transformers.AutoModelForSeq2SeqLM,
        "t5",
        {"vocab_size": 200, "d_model": 64, "d_ff": 96, "d_kv": 32, "num_layers": 2, "num_heads": 2},
    ),
    "llava": (
        MULTIMODAL,
        "llava",
        {"text_config": DECODER | {"model_type": "llama"}, "vision_config": CLIP},
    ),
}
LINEAR_ATTENTION = {
    "num_hidden_layers": 4,
    "head_dim": 256,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
# Loaded with modules that the files name otherwise, or lack. The first class saves; the next loads.
RENAMED_OR_TIED = {
    "llama without its prefix": (
        transformers.AutoModel,
        CAUSAL,
        "llama",
        ODD | {"tie_word_embeddings": True},
    ),
    "llava with odd columns": (
        MULTIMODAL,
        MULTIMODAL,
        "llava",
        {"text_config": ODD | {"model_type": "llama"}, "vision_config": CLIP},
    ),
    "qwen3_5 as a text model": (
        MULTIMODAL,
        CAUSAL,
        "qwen3_5",
        {
            "text_config": DECODER | LINEAR_ATTENTION,
            "vision_config": {"depth": 1, "hidden_size": 64, "num_heads": 2, "out_hidden_size": 64},
        },
    ),
    **{
        name: (
            transformers.AutoModelForMaskedLM,
            transformers.AutoModelForMaskedLM,
            name,
            {"vocab_size": 200, "emb_dim": 64, "n_layers": 2, "n_heads": 2},
        )
        for name in ["flaubert", "xlm"]
    },
}


def tokenize(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").input_ids


def loss(folder):
    tokens = tokenize(folder)
    predictions = logits(load(CAUSAL, folder), tokens)[0, :-1].float()
    return torch.nn.functional.cross_entropy(predictions, tokens[0, 1:]).item()


@pytest.mark.parametrize("dialect", ["compressed-tensors", "fp8"])
@pytest.mark.parametrize(
    ("name", "auto_class", "count"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", CAUSAL, 30 * 7),
        ("google/flan-t5-small", transformers.AutoModelForSeq2SeqLM, 8 * 7 + 8 * 11),
        ("dslim/bert-base-NER", transformers.AutoModelForTokenClassification, 12 * 6),
    ],
)
def test_a_real_model_gives_the_logits_of_its_dequantized_self(
    remote, tmp_path, name, auto_class, count, dialect
):
    source, out = download(name), tmp_path / "out"
    report = remote.json("convert", source, out, "--weights-only", "--dialect", dialect)
    assert sum(entry["action"] == "quantized" for entry in report["tensors"].values()) == count
    tokens = tokenize(out)[:, :64]
    # The fp8 loader leaves unquantized tensors in their own type, and the last two models are f32.
    dtype = torch.float32 if dialect == "fp8" and auto_class is not CAUSAL else torch.bfloat16
    want = load_dequantized(auto_class, source, report, tmp_path / "dequantized", dtype=dtype)
    assert_same_bits(logits(load(auto_class, out, dtype), tokens), logits(want, tokens))


def test_gpt2_is_refused_and_compresses(remote, tmp_path):
    source = download("distilbert/distilgpt2")
    assert "`mxq compress`" in remote.error("convert", source, tmp_path / "out")
    remote.run("compress", source, tmp_path / "packed", "--lossy=.")
    remote.run("decompress", tmp_path / "packed", tmp_path / "back")
    assert loss(tmp_path / "back") == pytest.approx(loss(source), rel=0.02)


def test_how_far_the_answers_of_a_real_model_move(remote, smollm, tmp_path):
    def answers(folder):
        return logits(load(CAUSAL, folder), tokenize(smollm))[0].float().log_softmax(-1)

    want, divergences = answers(smollm), []
    for name, flags in {"weights": ["--weights-only"], "and activations": []}.items():
        remote.run("convert", smollm, tmp_path / name, *flags)
        got = answers(tmp_path / name)
        divergences.append((want.exp() * (want - got)).sum(-1).mean().item())
        agreement = (want.argmax(-1) == got.argmax(-1)).float().mean().item()
        print(f"\n{name}: KL {divergences[-1]:.4f}, same top token {agreement:.1%}")
        assert agreement > 0.8
    assert 0 < divergences[0] < divergences[1] < 0.06


@pytest.mark.parametrize("dialect", ["compressed-tensors", "fp8"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_a_model_of_another_type_runs_with_no_argument_and_comes_back(
    remote, tmp_path, dtype, dialect
):
    source, out, back = (tmp_path / name for name in ("source", "out", "back"))
    original = CAUSAL.from_config(transformers.AutoConfig.for_model("llama", **DECODER)).to(dtype)
    original.save_pretrained(source)
    remote.run("convert", source, out, "--dialect", dialect)
    remote.run("dequantize", out, back)
    tokens = torch.arange(3, 19)[None]
    want = logits(original, tokens).float()
    for folder in out, back:
        model = CAUSAL.from_pretrained(folder)
        assert model.generate(tokens, max_new_tokens=1).shape == (1, 17)
        assert (logits(model, tokens).float() - want).norm() < 0.1 * want.norm()
    assert model.dtype == torch.bfloat16


@pytest.mark.parametrize("family", TINY_MODELS)
def test_a_tiny_model_gives_the_logits_of_its_dequantized_self(remote, tmp_path, family):
    auto_class, model_type, settings = TINY_MODELS[family]
    source = save_random(auto_class, model_type, settings, tmp_path / "source")
    tokens = torch.randint(2, 200, (2, 16))

    report = remote.json("convert", source, tmp_path / "weights", "--weights-only")
    assert report["warnings"] == []
    want = load_dequantized(auto_class, source, report, tmp_path / "dequantized")
    assert_same_bits(logits(load(auto_class, tmp_path / "weights"), tokens), logits(want, tokens))

    remote.run("convert", source, tmp_path / "both")
    assert logits(load(auto_class, tmp_path / "both"), tokens).isfinite().all()


@pytest.mark.parametrize("case", RENAMED_OR_TIED)
def test_renamed_and_tied_modules_load_intact(remote, tmp_path, case):
    saver, loader, model_type, settings = RENAMED_OR_TIED[case]
    source = save_random(saver, model_type, settings, tmp_path / "source")
    tokens = torch.randint(3, 200, (2, 16))
    report = remote.json("convert", source, tmp_path / "out", "--weights-only")
    want = load_dequantized(loader, source, report, tmp_path / "dequantized")
    assert_same_bits(logits(load(loader, tmp_path / "out"), tokens), logits(want, tokens))


@pytest.mark.parametrize("dialect", ["compressed-tensors", "fp8"])
@pytest.mark.parametrize("skip", [r"1\.output", r"0\.attention\.output", "key"])
def test_a_skipped_module_that_the_loader_renames(remote, tmp_path, dialect, skip):
    classifier = transformers.AutoModelForImageClassification
    source = save_random(classifier, "vit", TINY | {"image_size": 32}, tmp_path / "source")
    flags = ["--weights-only", "--dialect", dialect, "--skip", skip]
    report = remote.json("convert", source, tmp_path / "out", *flags)
    got = load(classifier, tmp_path / "out")
    skipped = [n for n, t in report["tensors"].items() if t["reason"] == "matches --skip"]
    assert skipped
    assert not set(skipped) & set(got.state_dict()), "transformers no longer renames these"
    want = load_dequantized(classifier, source, report, tmp_path / "dequantized")
    pixels = torch.randn(2, 3, 32, 32).bfloat16()
    assert_same_bits(got(pixels).logits, want(pixels).logits)


def test_a_generated_model_loads_the_same_from_shards(remote, tmp_path):
    tokens = torch.arange(16)[None]
    results = []
    for name, flags in {"whole": [], "sharded": ["--shard-mib=2"]}.items():
        remote.run("convert", models.generate(tmp_path / name, *flags), tmp_path / f"{name}-out")
        results.append(logits(load(CAUSAL, tmp_path / f"{name}-out"), tokens))
    assert_same_bits(*results)
