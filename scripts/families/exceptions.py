"""All that the table is told by hand. The rest is observed."""

from typing import Any

# Published forms with Linear layers that the default config lacks. Keys with a dot go into a part.
_GEMMA4_MOE = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
_GEMMA4_MOE |= {"moe_intermediate_size": 384}
_GATED = {"feed_forward_proj": "gated-gelu", "is_gated_act": True, "dense_act_fn": "gelu_new"}
_MAVERICK = {"moe_layers": [1], "interleave_moe_layer_step": 2}
FORMS: dict[str, dict[str, Any]] = {
    "t5+gated": _GATED,  # flan-t5 and T5 1.1.
    "longt5+gated": _GATED | {"encoder_attention_type": "transient-global"},
    "deepseek_v2+lite": {"q_lora_rank": None},  # One query projection, as in DeepSeek-V2-Lite.
    "deepseek_v3+lite": {"q_lora_rank": None},  # Likewise, as in Moonlight.
    "gemma4+towers": {"vision_config": {}, "audio_config": {}},
    "gemma4+moe": {"vision_config": {}} | {f"text_config.{k}": v for k, v in _GEMMA4_MOE.items()},
    "gemma4_text+moe": _GEMMA4_MOE,
    "llama4+dense": {f"text_config.{key}": value for key, value in _MAVERICK.items()},
    "llama4_text+dense": _MAVERICK,
}

SETTINGS: dict[str, dict[str, Any]] = {
    # The part that speaks needs speakers' files, and is no part of the main model.
    "qwen2_5_omni": {"enable_audio_output": False},
    "qwen3_omni_moe": {"enable_audio_output": False},
    # These towers name their sizes in their own ways. At full size they take a CPU minutes.
    "chameleon": {"vq_config.base_channels": 32, "vq_config.channel_multiplier": [1] * 5},
    "florence2": {"vision_config.depths": [1] * 4, "vision_config.embed_dim": [32, 64, 96, 128]},
}

# Modules that stay although every engine could quantize them, by a pattern for their names.
STAYS = {
    # Most routers show by their shape. One of several layers does not, and is as sensitive.
    r"\.router(_mlp)?\.": "router",
}

# transformers saves a new model under other names than were published, and than the engines read.
# Each has the types of the parts that it holds for, a pattern and its replacement.
PUBLISHED_NAMES = [
    ("(clip|siglip2?)_vision_model", r"vision_tower\.(?!vision_model)", r"\g<0>vision_model."),
    (".*", r"^language_model\.model\.model\.", "language_model.model."),
]

# Families whose published checkpoints hold fused experts transposed. A new model does not.
EITHER_WAY_ROUND = ["qwen3_vl_moe"]

# What published multimodal configs call a language model. transformers corrects these as it loads.
FORMER_TEXT_TYPES = {"deepseek_v3": ["kimi_k2"], "exaone4": ["exaone4_5_text"]}

# No GPU takes part in the survey, so what each engine needs of one is read from its source.
_FROM_AMPERE = {"gpus": "NVIDIA from sm_80"}
_FROM_ADA = {
    "gpus": "NVIDIA from sm_89, or from sm_80 with unquantized activations",
    "weights_only_experts": False,
}
ENGINES: dict[str, dict[str, Any]] = {
    "vllm": {
        "gpus": "NVIDIA from sm_100, or from sm_80 with unquantized activations",
        "formats": {
            **dict.fromkeys(["mxfp4", "nvfp4"], _FROM_AMPERE),
            **dict.fromkeys(["fp8-channel", "fp8-block"], _FROM_ADA),
        },
    },
    # It has no scheme for the weights alone of MXFP8, or of FP8 in blocks.
    "sglang": {
        "gpus": "NVIDIA from sm_100",
        "weights_only": False,
        "formats": {
            **dict.fromkeys(["mxfp4", "nvfp4"], _FROM_AMPERE),
            "fp8-channel": _FROM_ADA,
            "fp8-block": {"gpus": "NVIDIA from sm_89", "weights_only": False},
        },
    },
    "transformers": {"gpus": "any GPU or a CPU"},
}
