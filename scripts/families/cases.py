"""A tiny model of each architecture that transformers has, with random weights."""

import copy
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load, save_file
from transformers.models.auto import modeling_auto

from families import exceptions
from families.small_configs import Config, shrink

_MOST_PARAMETERS = 120_000_000

_IMAGE = "vit beit swin swinv2 dinov2 convnext convnextv2 siglip siglip2 clip ijepa segformer"

# A model_type gets the first of these classes that has it, which its checkpoints usually have too.
# Where types are named, no others are taken.
_CLASSES = [
    ("SpeechSeq2Seq", "SPEECH_SEQ_2_SEQ", "whisper moonshine"),
    ("ImageTextToText", "IMAGE_TEXT_TO_TEXT", ""),
    ("Seq2SeqLM", "SEQ_TO_SEQ_CAUSAL_LM", ""),
    ("MaskedLM", "MASKED_LM", ""),
    ("CausalLM", "CAUSAL_LM", ""),
    ("CTC", "CTC", "wav2vec2 hubert wavlm"),
    ("ImageClassification", "IMAGE_CLASSIFICATION", _IMAGE),
    ("MultimodalLM", "MULTIMODAL_LM", "qwen2_5_omni qwen3_omni_moe"),
]


def all_cases() -> list[str]:
    """Each is "TYPE" or "TYPE+FORM"."""
    types = {
        model_type
        for _, mapping, only in _CLASSES
        for model_type in _types_in(mapping)
        if not only or model_type in only.split()
    }
    return sorted(types.union(case for case in exceptions.FORMS if type_of(case) in types))


def auto_class_of(model_type: str) -> str:
    for task, mapping, only in _CLASSES:
        if model_type in _types_in(mapping) and (not only or model_type in only.split()):
            return f"AutoModelFor{task}"
    return "AutoModel"


def _types_in(mapping: str) -> Collection[str]:
    types: Collection[str] = getattr(modeling_auto, f"MODEL_FOR_{mapping}_MAPPING_NAMES")
    return types


def type_of(case: str) -> str:
    return case.partition("+")[0]


def config_of(case: str) -> Any:
    config_class = transformers.CONFIG_MAPPING[type_of(case)]
    form = copy.deepcopy(exceptions.FORMS.get(case, {}) | exceptions.SETTINGS.get(case, {}))
    parts = {key: value for key, value in form.items() if isinstance(value, dict)}
    settings = shrink(config_class(**parts).to_dict())
    for path in form.keys() - parts.keys():
        *part, key = path.split(".")
        (settings[part[0]] if part else settings)[key] = form[path]
    return config_class.from_dict(settings)


def config_like(model: Path) -> Any:
    """A real model's, shrunk."""
    config = transformers.AutoConfig.from_pretrained(model)
    settings: Config = config.to_dict()
    settings.pop("quantization_config", None)
    return type(config).from_dict(shrink(settings))


def build(config: Any, auto_class: str, folder: Path) -> None:
    builder = getattr(transformers, auto_class)
    if auto_class == "AutoModelForCausalLM" and hasattr(config, "is_decoder"):
        config.is_decoder = True
    with torch.device("meta"):
        size = builder.from_config(copy.deepcopy(config)).num_parameters()
    if size > _MOST_PARAMETERS:
        raise ValueError(f"its config does not shrink: it has {size:,} parameters")
    torch.manual_seed(0)
    model = builder.from_config(config)
    for parameter in model.parameters():
        if parameter.ndim > 1 and parameter.is_floating_point() and not _is_random(parameter.data):
            parameter.data.normal_(0, 0.02)
    model.bfloat16().save_pretrained(folder)
    _store_as_published(folder / "model.safetensors", config)


def _store_as_published(path: Path, config: Any) -> None:
    tensors = load(path.read_bytes())
    parts = [config, *filter(None, (getattr(config, key, None) for key in config.sub_configs))]
    for types, saved, published in exceptions.PUBLISHED_NAMES:
        if any(re.fullmatch(types, part.model_type) for part in parts):
            tensors = {re.sub(saved, published, name): each for name, each in tensors.items()}
    if config.model_type in exceptions.EITHER_WAY_ROUND:
        tensors |= {k: each.mT.contiguous() for k, each in tensors.items() if ".experts." in k}
    save_file(tensors, path, {"format": "pt"})


def _is_random(matrix: torch.Tensor) -> bool:
    """One that starts as zeros, as a pattern or as nothing would hide a fault."""
    sample = matrix.flatten()[-256:]
    return bool(1e-6 < matrix.std() < 1e3 and sample.unique().numel() > sample.numel() // 2)


def settings_of(folder: Path) -> Config:
    settings: Config = json.loads((folder / "config.json").read_text())
    return settings
