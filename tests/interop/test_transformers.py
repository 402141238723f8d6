"""Converted models, loaded by transformers and compressed-tensors.

`pytest tests/interop -k loss -s` prints the losses that docs/convert.md gives.
"""

from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

from support import models, reference

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (Path(__file__).parent / "passage.txt").read_text()

TINY = {
    "vocab_size": 200,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
DECODER = TINY | {"num_key_value_heads": 2, "head_dim": 32, "pad_token_id": 0, "eos_token_id": 1}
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


def save_random(auto_class, model_type, settings, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    auto_class.from_config(config).bfloat16().save_pretrained(folder)
    return folder


def load(auto_class, folder):
    model, info = auto_class.from_pretrained(folder, dtype=torch.bfloat16, output_loading_info=True)
    assert not any(info.values()), info  # No key is missing, unexpected or of another shape.
    return model.eval()


def load_dequantized(auto_class, source, report, scratch):
    """The original model, with the weights that mxq reports as quantized rounded by NumPy."""
    weights = load_file(source / "model.safetensors")
    for name, entry in report["tensors"].items():
        if entry["action"] == "quantized":
            rounded = reference.round_trip(weights[name].float().numpy())
            weights[name] = torch.from_numpy(rounded).bfloat16()
    scratch.mkdir()
    save_file(weights, scratch / "model.safetensors", {"format": "pt"})
    (scratch / "config.json").write_bytes((source / "config.json").read_bytes())
    return load(auto_class, scratch)


@torch.no_grad()
def logits(model, tokens):
    decoder = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    return model(input_ids=tokens, **decoder).logits


def assert_same_bits(got, want):
    assert want.isfinite().all()
    assert torch.equal(got.view(torch.int16), want.view(torch.int16))


@pytest.fixture(scope="module")
def smollm():
    return Path(snapshot_download(SMOLLM, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def tokenize(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").input_ids


def test_a_real_model_gives_the_logits_of_its_dequantized_self(remote, smollm, tmp_path):
    report = remote.json("convert", smollm, tmp_path / "out", "--weights-only")
    assert sum(entry["action"] == "quantized" for entry in report["tensors"].values()) == 30 * 7
    tokens = tokenize(tmp_path / "out")[:, :64]
    want = load_dequantized(CAUSAL, smollm, report, tmp_path / "dequantized")
    assert_same_bits(logits(load(CAUSAL, tmp_path / "out"), tokens), logits(want, tokens))


def test_a_real_model_keeps_its_loss(remote, smollm, tmp_path):
    tokens = tokenize(smollm)

    def loss(folder):
        predictions = logits(load(CAUSAL, folder), tokens)[0, :-1].float()
        return torch.nn.functional.cross_entropy(predictions, tokens[0, 1:]).item()

    remote.run("convert", smollm, tmp_path / "weights", "--weights-only")
    remote.run("convert", smollm, tmp_path / "both")
    before, weights, both = map(loss, [smollm, tmp_path / "weights", tmp_path / "both"])
    print(f"\n{tokens.numel()} tokens: bf16 {before:.4f}, weights {weights:.4f}, both {both:.4f}")
    assert weights == pytest.approx(before, rel=0.01)
    assert both == pytest.approx(before, rel=0.03)
    assert len({before, weights, both}) == 3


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


def test_a_generated_model_loads_the_same_from_shards(remote, tmp_path):
    tokens = torch.arange(16)[None]
    results = []
    for name, flags in {"whole": [], "sharded": ["--shard-mib=2"]}.items():
        remote.run("convert", models.generate(tmp_path / name, *flags), tmp_path / f"{name}-out")
        results.append(logits(load(CAUSAL, tmp_path / f"{name}-out"), tokens))
    assert_same_bits(*results)
