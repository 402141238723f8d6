"""Shrinks a model's config until the model is built in a moment, and keeps its structure."""

import re
from typing import Any

Config = dict[str, Any]

VOCABULARY = 320

_DEPTH = r"(num_|n_)?(hidden_|encoder_|decoder_|transformer_)?layers?|depth|num_blocks"

# Widths are multiples of 32 and counts are not, so that a matrix's shape tells which it has. Most
# matrices are whole blocks of 128 by 128.
_WIDTHS = {
    r"hidden_size|d_model|n_embd|n_embed|embed_dim|emb_dim|dim|embedding_size|embedding_dim|d_embed"
    r"|(out|text|vision|attention|pooler|encoder|cross_attention|projector)_hidden_size|lru_width"
    r"|word_embed_proj_dim|projection_dim|(in|out)put_embedding_size|mm_embed_dim"
    r"|(vision_)?output_dim|projector_(in|out)put_dim|output_proj_dims": 128,
    r".*intermediate_size.*|.*ffn_dim|.*ffn_hidden_size|d_ff|dff|d_inner|n_inner|hidden_dim|dim_ff"
    r"|mlp_dim|ff_dim|feed_forward_size|.*intermediate_dim": 384,
    r"(swa_|global_|v_|index_|linear_key_|linear_value_|attention_|qk_nope_|qk_rope_)?head_dim"
    r"|d_kv|d_head|dim_head|kv_channels|rotary_dim|hidden_size_per_layer_input": 32,
    r"(q|o|kv)_lora_rank": 128,
    r"(.*_)?vocab_size(_per_layer_input)?": VOCABULARY,
}
_MOST = {
    r"(.*_)?(attention_heads|n_heads?|num_heads|key_value_heads|kv_heads)": 4,
    r"(moe_)?(num_|n_)(local_|routed_)?experts|zero_expert_num|linear_num_(key|value)_heads": 4,
    r"index_n_heads": 4,
    r"num_experts_per_tok(en)?|moe_topk|moe_k|moe_top_k|top_k_experts|experts_per_token": 2,
    r"n_groups?|topk_group|mamba_n_groups|first_k_dense_replace": 1,
    r"num_kv_shared_layers": 0,
}

_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 32, "mamba_d_state": 32, "mamba_chunk_size": 8}
_EXPERTS = {"num_experts_per_tok": 2, "n_routed_experts": 4, "n_shared_experts": 1}
_HALF_ROTATED = {"rope_theta": 1e4, "partial_rotary_factor": 0.5, "mrope_section": [4, 2, 2]}
_INDEXER = {"n_heads": 4, "kv_heads": 1, "head_dim": 32, "budget": 8, "compress_ratio": 2}

# Sizes that must agree in ways which the rules above do not know, by a config's or a part's type.
_CORRECTIONS: dict[str, Config] = {
    "aria": {
        "projector_patch_to_query_dict": {144: 16},
        "max_value_projector_patch_to_query_dict": 16,
    },
    "aya_vision": {"downsample_factor": 3, "alignment_intermediate_size": 256},
    "bailing_hybrid": {"num_expert_group": 1},
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "blt": {"encoder_hash_byte_group_vocab": 256},
    "blt_local_decoder": {"hidden_size_global": 128},
    "blt_local_encoder": {"hidden_size_global": 128},
    "chameleon": {"vocabulary_map": {"<image>": 3}},
    "cosmos3_edge_text": {"head_dim": 128},
    "dbrx": {"attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_ocr2_text": _EXPERTS | {"mlp_layer_types": ["dense", "sparse"]},
    "deepseek_v2": _EXPERTS | {"first_k_dense_replace": 1, "n_group": 1, "topk_group": 1},
    "deepseek_v4": {"o_groups": 2},
    "dots1": _EXPERTS | {"first_k_dense_replace": 1},
    "emu3": {"vocabulary_map": {"<image>": 3, "<|extra_200|>": 4}},
    "ernie4_5_vl_moe_text": {"hidden_size": 512, "moe_intermediate_size": [64, 32]},
    "esm": {"vocab_size": VOCABULARY, "pad_token_id": 1, "mask_token_id": 2},
    "exaone4": {"sliding_window_pattern": "LLG"},
    "falcon": {"ffn_hidden_size": 512},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 256},
    "falcon_mamba": {"intermediate_size": 256, "time_step_rank": 32},
    "gemma3": {"mm_tokens_per_image": 49},
    "glm4v_text": {"rope_parameters": _HALF_ROTATED},
    "glmasr_encoder": {"intermediate_size": 512},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": _MAMBA | {"layer_types": ["mamba", "attention"], "num_hidden_layers": 2},
    "jamba": {
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "use_mamba_kernels": False,
        "mamba_dt_rank": 32,
    },
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "llama4_text": {"moe_layers": [0, 1, 2], "num_hidden_layers": 3},
    "llama4_vision_model": {"intermediate_size": 512},
    "mamba": {"intermediate_size": 256, "time_step_rank": 32},
    "mamba2": {"num_heads": 8, "chunk_size": 8},
    "mimo_v2_flash": {"num_key_value_heads": 2, "head_dim": 96},
    "mistral4": {"head_dim": 64},
    "modernvbert": {"pixel_shuffle_factor": 2},
    "nemotron": {"num_key_value_heads": 4},
    "nemotron_h": {"mamba_num_heads": 8, "mamba_head_dim": 32, "chunk_size": 8},
    "nllb-moe": {"encoder_sparse_step": 2, "decoder_sparse_step": 2},
    "qwen3_vl_moe_text": {"norm_topk_prob": True},
    "qwen4_exp_text": {f"indexer_{key}": value for key, value in _INDEXER.items()},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "reformer": {
        "axial_pos_embds_dim": [64, 64],
        "axial_pos_shape": [4, 4],
        "max_position_embeddings": 16,
    },
    "step3p5": {"sliding_window": 8},
    "step3p7_text": {"sliding_window": 8},
    "swin": {"num_heads": [2, 4, 8, 16], "depths": [1] * 4},
    "swinv2": {"num_heads": [2, 4, 8, 16], "depths": [1] * 4},
    "t5gemma2_encoder": {"mm_tokens_per_image": 49},
    "vipllava": {"vision_feature_layers": [-2, -1]},
    "voxtral_encoder": {"intermediate_size": 512},
    "xmod": {"default_language": "en_XX"},
    "zamba2": {
        "layers_block_type": ["mamba", "hybrid"] * 2,
        "hybrid_layer_ids": [1, 3],
        "num_hidden_layers": 4,
        "mamba_headdim": 32,
    },
}

# What published configs have and the other engines read, but transformers' defaults lack.
_BIASED_ROUTER = {"topk_method": "noaux_tc", "scoring_func": "sigmoid", "moe_layer_freq": 1}
_PUBLISHED: dict[str, Config] = {
    "afmoe": {"score_func": "sigmoid", "route_norm": True, "n_group": 1, "topk_group": 1},
    "deepseek_v2": {"moe_layer_freq": 1, "scoring_func": "softmax"},
    "deepseek_v3": _BIASED_ROUTER,
    "deepseek_v32": _BIASED_ROUTER,
    "gemma2": {"hidden_act": "gelu_pytorch_tanh"},
    "glm4_moe": {"head_dim": 32},
    "glm4_moe_lite": _BIASED_ROUTER,
    "glm4v_moe_text": {"head_dim": 32, "use_qk_norm": False},
    "glm_moe_dsa": _BIASED_ROUTER,
    "hy_v3": {"expert_hidden_dim": 384, "route_norm": True, "qk_norm": True},
    "lfm2": {"block_dim": 128, "conv_dim": 128},
    "minimax_m2": {"rotary_dim": 32, "scoring_func": "sigmoid", "use_routing_bias": True},
    "qwen2_vl_vision": {"in_chans": 3},
    "qwen3_5_moe_text": {"full_attention_interval": 3},
    "qwen3_5_text": {"full_attention_interval": 3},
    "qwen3_next": {"full_attention_interval": 3},
    "qwen3_omni_moe_vision_encoder": {"image_size": 768, "apply_vit_abs_pos_embed": True},
    "qwen3_omni_moe_text": {"shared_expert_intermediate_size": 0},
    "siglip_vision_model": {"vision_use_head": False},
    "siglip2_vision_model": {"vision_use_head": False},
}


def shrink(config: Config) -> Config:
    depths = [v for k, v in config.items() if re.fullmatch(_DEPTH, k) and type(v) is int]
    depth = config.get("num_hidden_layers") or max(depths, default=0)
    by_layer = [k for k, v in config.items() if isinstance(v, list) and len(v) == depth > 4]
    layers = _one_of_each_kind([config[key] for key in by_layer])

    small = {key: _shrink_setting(key, value, len(layers)) for key, value in config.items()}
    small |= {key: [config[key][layer] for layer in layers] for key in by_layer}
    if overrides := {int(i): each for i, each in (config.get("per_layer_config") or {}).items()}:
        small["per_layer_config"] = {
            new: shrink(overrides[old]) for new, old in enumerate(layers) if old in overrides
        }
    _make_consistent(small)
    model_type = config.get("model_type", "")
    return _PUBLISHED.get(model_type, {}) | small | _CORRECTIONS.get(model_type, {})


def _one_of_each_kind(settings_by_layer: list[list[Any]]) -> list[int]:
    """The first two layers, and the first of each kind."""
    firsts: dict[tuple[str, ...], int] = {}
    for layer, settings in enumerate(zip(*settings_by_layer, strict=True)):
        firsts.setdefault(tuple(each for each in settings if isinstance(each, str)), layer)
    return sorted({0, 1, *firsts.values()})


def _shrink_setting(key: str, value: Any, depth: int) -> Any:
    if isinstance(value, dict) and (key.endswith("config") or "model_type" in value):
        return shrink(value)
    if isinstance(value, list) and key.endswith("token_id"):
        return 2
    if type(value) is not int or value <= 0:
        return value
    if re.search(r"(token_id|_index|_idx)$", key) and value >= VOCABULARY:
        return VOCABULARY - 1 - value % 53
    for pattern, most in (_MOST | {_DEPTH: depth}).items():
        if re.fullmatch(pattern, key):
            return min(value, most)
    return next((width for pattern, width in _WIDTHS.items() if re.fullmatch(pattern, key)), value)


def _make_consistent(config: Config) -> None:
    for derived in "out_features", "out_indices", "stage_names":
        config.pop(derived, None)
    if config.get("qk_rope_head_dim") is not None:
        config.pop("qk_head_dim", None)
        config["num_key_value_heads"] = config.get("num_attention_heads")
    if config.get("num_key_value_heads") and config.get("num_attention_heads") == 4:
        config["num_key_value_heads"] = 4  # Fewer would be no whole block of 128 rows.
    if kinds := config.get("mlp_layer_types"):
        config["first_k_dense_replace"] = kinds.count("dense")
    if config.get("head_dim", 0) is None:
        config["head_dim"] = 32
    rope, model_type = config.get("rope_parameters"), config.get("model_type", "")
    has_three_axes = re.search("vl|omni|glm4v|glm_(ocr|image)|qwen3_5", model_type)
    if isinstance(rope, dict) and has_three_axes and not re.search("vision|ernie", model_type):
        pairs = int(16 * (rope.get("partial_rotary_factor") or 1))
        config["rope_parameters"] = rope | {"mrope_section": [pairs // 2, pairs // 4, pairs // 4]}
