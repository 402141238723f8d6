"""Mixtures of experts and block-FP8 models, as transformers saves and loads them."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.quantizers.quantizers_utils import should_convert_module

from support import models
from support.loading import (
    DECODER,
    TINY,
    assert_same_bits,
    load,
    load_dequantized,
    logits,
    save_random,
)

CAUSAL = transformers.AutoModelForCausalLM
MULTIMODAL = transformers.AutoModelForImageTextToText
TOKENS = torch.arange(3, 35).reshape(2, 16)

LOCAL = DECODER | {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN = DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
QWEN3_5 = QWEN | {
    "layer_types": ["linear_attention", "full_attention"],
    "shared_expert_intermediate_size": 32,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
DEEPSEEK = {key: value for key, value in DECODER.items() if key != "head_dim"} | {
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "first_k_dense_replace": 1,
    "n_group": 1,
    "topk_group": 1,
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_rope_head_dim": 16,
    "qk_nope_head_dim": 16,
    "v_head_dim": 32,
}
LLAMA4 = LOCAL | {"intermediate_size_mlp": 96, "num_experts_per_tok": 1}
LLAMA4_VISION = TINY | dict.fromkeys(
    ["projector_input_dim", "projector_output_dim", "vision_output_dim"], 64
)
VISION = {"depth": 1, "hidden_size": 64, "num_heads": 2, "out_hidden_size": 64}


def save_fused(auto_class, model_type, settings, folder):
    """With the experts as the model holds them in memory, and no value left at zero."""
    torch.manual_seed(0)
    model = auto_class.from_config(transformers.AutoConfig.for_model(model_type, **settings))
    for name, parameter in model.named_parameters():
        if ".experts." in name:
            parameter.data.normal_(std=0.05)
    model.bfloat16().save_pretrained(folder, save_original_format=False)
    assert any(name.endswith("gate_up_proj") for name in models.load_weights(folder))
    return folder


@pytest.mark.parametrize("flags", [[], ["--only=experts"], [r"--skip=1\..*experts"]], ids=str)
@pytest.mark.parametrize(
    ("model_type", "settings", "save", "dialect"),
    [
        ("mixtral", LOCAL, save_random, "fp8"),
        ("qwen3_moe", QWEN, save_random, "fp8"),
        ("qwen3_moe", QWEN, save_fused, "fp8"),
        ("deepseek_v3", DEEPSEEK | {"first_k_dense_replace": 0}, save_random, "fp8"),
        ("qwen3_5_moe_text", QWEN3_5, save_fused, "fp8"),
        ("qwen3_5_moe", {"text_config": QWEN3_5, "vision_config": VISION}, save_fused, "fp8"),
        ("llama4_text", LLAMA4, save_fused, "compressed-tensors"),
        (
            "llama4",
            {"text_config": LLAMA4, "vision_config": LLAMA4_VISION},
            save_fused,
            "compressed-tensors",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else getattr(value, "__name__", ""),
)
def test_gives_the_logits_of_its_dequantized_self(
    remote, tmp_path, model_type, settings, save, dialect, flags
):
    auto_class = MULTIMODAL if "vision_config" in settings else CAUSAL
    source, out = save(auto_class, model_type, settings, tmp_path / "source"), tmp_path / "out"
    report = remote.json("convert", source, out, "--dialect", dialect, "--weights-only", *flags)
    assert [warning for warning in report["warnings"] if "--weights-only" not in warning] == []
    quantized = [name for name, t in report["tensors"].items() if t["action"] == "quantized"]
    assert any(".experts." in name for name in quantized)
    axis = 1 if "llama4" in model_type else -1
    want = load_dequantized(auto_class, source, report, tmp_path / "dequantized", axis)
    assert_same_bits(logits(load(auto_class, out), TOKENS), logits(want, TOKENS))


@pytest.mark.parametrize("skip", ["nothing", r"1\..*experts", "k_proj|gate_proj"])
def test_the_fp8_list_picks_the_modules_that_have_scales(remote, tmp_path, skip):
    """transformers consults the list only on a GPU. On a CPU it dequantizes as it loads."""
    source, out = (
        save_random(CAUSAL, "deepseek_v3", DEEPSEEK, tmp_path / "source"),
        tmp_path / "out",
    )
    remote.run("convert", source, out, "--dialect=fp8", "--skip", skip)
    listed = models.load_config(out)["quantization_config"]["modules_to_not_convert"]
    stored = models.load_weights(out)
    for name, module in load(CAUSAL, source).named_modules():
        if isinstance(module, torch.nn.Linear) or name.endswith(".experts"):
            has_scales = {f"{name}.weight_scale_inv", f"{name}.0.up_proj.weight_scale_inv"} & {
                *stored
            }
            assert should_convert_module(name, listed) == bool(has_scales), name


@pytest.mark.parametrize(
    ("auto_class", "model_type", "settings", "axis"),
    [
        (CAUSAL, "llama4_text", LLAMA4, 1),
        (CAUSAL, "granitemoe", LOCAL, -1),
        (MULTIMODAL, "qwen3_vl_moe", {"text_config": QWEN, "vision_config": VISION}, -1),
    ],
)
def test_experts_that_were_split_come_back_fused(
    remote, tmp_path, auto_class, model_type, settings, axis
):
    source = save_random(auto_class, model_type, settings, tmp_path / "source")
    report = remote.json("convert", source, tmp_path / "out")
    assert any(".experts.0." in name for name in models.load_weights(tmp_path / "out"))
    remote.run("dequantize", tmp_path / "out", tmp_path / "back")
    want = load_dequantized(auto_class, source, report, tmp_path / "dequantized", axis)
    assert_same_bits(logits(load(auto_class, tmp_path / "back"), TOKENS), logits(want, TOKENS))


def to_block_fp8(folder, powers_of_two):
    weights = load_file(folder / "model.safetensors")
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        blocks = weights[name].float().unflatten(0, (-1, 128)).unflatten(2, (-1, 128))
        scales = blocks.abs().amax((1, 3), keepdim=True) / 448
        scales = scales.log2().ceil().exp2() if powers_of_two else scales
        weights[name] = (blocks / scales).to(torch.float8_e4m3fn).reshape(weights[name].shape)
        weights[f"{name}_scale_inv"] = scales[:, 0, :, 0].contiguous()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    fp8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
    config = models.load_config(folder) | {"quantization_config": fp8}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


BLOCKS = QWEN | {"hidden_size": 256, "head_dim": 64, "moe_intermediate_size": 128}


@pytest.mark.parametrize("flags", [[], ["--skip=attn"]], ids=str)
def test_block_fp8_with_powers_of_two_keeps_its_logits(remote, tmp_path, flags):
    source = to_block_fp8(save_random(CAUSAL, "qwen3_moe", BLOCKS, tmp_path / "source"), True)
    remote.run("convert", source, tmp_path / "out", "--dialect=fp8", *flags)
    assert_same_bits(*(logits(load(CAUSAL, f), TOKENS) for f in (tmp_path / "out", source)))


def test_other_block_fp8_has_the_error_that_the_manual_says(remote, tmp_path):
    original = save_random(CAUSAL, "qwen3_moe", BLOCKS, tmp_path / "original")
    source = to_block_fp8(save_random(CAUSAL, "qwen3_moe", BLOCKS, tmp_path / "source"), False)
    (warning,) = remote.json("convert", source, tmp_path / "out", "--dialect=fp8")["warnings"]
    for folder, percent in (source, 2.7), (tmp_path / "out", 3.8):
        tensors = remote.json("inspect", folder, "--original", original)["tensors"]
        error = tensors["model.layers.0.self_attn.q_proj.weight"]["rowwise"]["relative_rms_error"]
        assert 100 * error == pytest.approx(percent, abs=0.1)
    assert "rounded a second time" in warning
