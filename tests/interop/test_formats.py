"""The other formats beside llm-compressor's, and in transformers.

`-s` prints how far each moves a real model.
"""

from pydoc_data.topics import topics

import pytest
import torch
import transformers
from llmcompressor import model_free_ptq

from support import formats, models
from support.loading import DECODER, load, save_random
from support.tensors import assert_identical

CAUSAL = transformers.AutoModelForCausalLM
SCHEMES = {
    "mxfp4": "MXFP4A16",
    "nvfp4": "NVFP4A16",
    "fp8-channel": "FP8_DYNAMIC",
    "fp8-block": "FP8_BLOCK",
}
WIDE = DECODER | {"hidden_size": 128, "intermediate_size": 384, "head_dim": 64}
OBSERVERS = {"weights": {"observer"}, "input_activations": {"observer"}}  # For calibration alone.


def compress(source, out, scheme):
    model_free_ptq(
        source, out, scheme=scheme, ignore=["lm_head", "model.embed_tokens"], device="cpu"
    )
    return out


def scheme_of(folder):
    config = transformers.CompressedTensorsConfig.from_dict(
        models.load_config(folder)["quantization_config"]
    )
    (group,) = config.quantization_config.config_groups.values()
    return group.model_dump(exclude=OBSERVERS)


@pytest.mark.parametrize("form", SCHEMES)
def test_each_tool_writes_the_same_layout_and_mxq_reads_both(embedded, tmp_path, form):
    source = save_random(CAUSAL, "llama", WIDE, tmp_path / "source")
    ours, theirs = tmp_path / "ours", compress(source, tmp_path / "theirs", SCHEMES[form])
    embedded.run("convert", source, ours, "--format", form, "--dialect=compressed-tensors")
    assert scheme_of(ours) == scheme_of(theirs)
    our_tensors, their_tensors = (models.load_weights(each) for each in (ours, theirs))
    assert {k: v.shape for k, v in our_tensors.items()} == {
        k: v.shape for k, v in their_tensors.items()
    }
    if form == "mxfp4":
        assert_identical(our_tensors, their_tensors)

    original = models.load_weights(source)
    for folder in ours, theirs:
        embedded.run("dequantize", folder, back := folder.with_suffix(".back"), "--dtype=f32")
        loaded = load(CAUSAL, folder)
        loaded(torch.arange(4)[None])  # That decodes llm-compressor's.
        for name, weight in formats.decoded_weights(folder).items():
            got = models.load_weights(back)[name]
            assert formats.relative_error(got, weight) < 1e-6
            assert (
                formats.relative_error(got, loaded.get_parameter(name).detach().float().numpy())
                < 2**-8
            )
            assert formats.relative_error(got, original[name]) < 0.12

    result = embedded.json("convert", theirs, tmp_path / "again", "--format", form)
    assert {each["action"] for each in result["tensors"].values()} == {
        "rescaled",
        "merged",
        "copied",
    }


@torch.no_grad()
def test_how_far_the_answers_of_a_real_model_move(embedded, smollm, tmp_path):
    text = "".join(topics[name] for name in sorted(topics))[:40_000]
    tokens = transformers.AutoTokenizer.from_pretrained(smollm)(text, return_tensors="pt").input_ids
    windows = tokens[0, :4096].view(8, 1, 512)

    def answers(folder):
        model = load(CAUSAL, folder, torch.float32)
        return [model(window).logits[0].log_softmax(-1) for window in windows]

    want, divergences = answers(smollm), {}
    for number, name in enumerate(
        ["NVFP4A16", "nvfp4", "nvfp4 --rule nearest", "mxfp4", "fp8-channel", "mxfp8"]
    ):
        out, back = tmp_path / f"out-{number}", tmp_path / f"back-{number}"
        if name == "NVFP4A16":
            compress(smollm, out, name)
        else:
            embedded.run("convert", smollm, out, "--format", *name.split())
        embedded.run("dequantize", out, back, "--dtype=f32")
        pairs = list(zip(want, answers(back), strict=True))
        divergences[name] = torch.cat([(a.exp() * (a - b)).sum(-1) for a, b in pairs]).mean().item()
        agreement = torch.cat([a.argmax(-1) == b.argmax(-1) for a, b in pairs]).float().mean()
        size = (out / "model.safetensors").stat().st_size / 2**20
        print(
            f"\n{name}: {size:.1f} MiB, KL {divergences[name]:.4f}, same top token {agreement:.1%}"
        )
    assert 0 < divergences["nvfp4"] <= 0.8 * divergences["NVFP4A16"]
    assert divergences["fp8-channel"] < divergences["nvfp4"] < divergences["mxfp4"]
