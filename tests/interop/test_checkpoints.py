"""Compressed checkpoints of real models, and what transformers makes of them."""

import pytest
import torch
import transformers

from support import models
from support.loading import DECODER, download, save_random


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("flags", "most"), [([], 0.675), (["--lossy=."], 0.43), (["--lossy=.", "--no-zstd"], 0.525)]
)
def test_the_sizes_of_a_real_model(embedded, smollm, tmp_path, flags, most):
    """`-s` prints the figures of docs/compression.md."""
    embedded.run("compress", smollm, tmp_path / "out", *flags)
    share = size(tmp_path / "out") / size(smollm)
    print(f"\n{flags}: {share:.1%}")
    assert share <= most


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def test_a_real_model_comes_back_byte_for_byte(embedded, tmp_path, name):
    embedded.run("compress", download(name), tmp_path / "out")
    embedded.run("decompress", tmp_path / "out", tmp_path / "back")
    is_same = models.contents(tmp_path / "back") == models.contents(download(name))
    assert is_same


def test_only_the_masks_of_a_real_model_are_too_fragile_to_round(embedded, tmp_path):
    source = download("distilbert/distilgpt2")
    tensors = embedded.json("compress", source, tmp_path / "out", "--lossy=.")["tensors"]
    usual = ("MXFP8", "fewer than 65,536 values")
    assert {name for name, tensor in tensors.items() if tensor["reason"] not in usual} == {
        f"model.safetensors:transformer.h.{layer}.attn.bias" for layer in range(6)
    }


@pytest.mark.parametrize("shard_size", ["1GB", "50KB"])
def test_a_trainer_resumes_only_from_a_restored_folder(embedded, tmp_path, shard_size):
    causal = transformers.AutoModelForCausalLM
    source = save_random(causal, "llama", DECODER, tmp_path / "source")
    tokens = torch.arange(8)

    def train(checkpoint=None):
        settings = {"max_steps": 4, "save_steps": 2, "use_cpu": True, "report_to": []}
        trainer = transformers.Trainer(
            causal.from_pretrained(source),
            transformers.TrainingArguments(tmp_path / "run", **settings),
            train_dataset=[{"input_ids": tokens, "labels": tokens}] * 8,
        )
        trainer.train(checkpoint and str(checkpoint))
        return trainer.model.lm_head.weight

    want, checkpoint = train(), tmp_path / "run/checkpoint-2"
    halfway = causal.from_pretrained(checkpoint)
    (checkpoint / "model.safetensors").unlink()
    halfway.save_pretrained(checkpoint, max_shard_size=shard_size)
    embedded.run("compress", checkpoint, tmp_path / "packed")
    for load in train, causal.from_pretrained:
        with pytest.raises((OSError, ValueError), match=r"safetensors|valid checkpoint"):
            load(tmp_path / "packed")
    embedded.run("decompress", tmp_path / "packed", tmp_path / "back")
    assert torch.equal(train(tmp_path / "back"), want)
