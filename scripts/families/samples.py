"""Something to give a model: text, and where it takes one, an image or a sound."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

Inputs = dict[str, Any]

_WORDS = 16
_MOST_PLACES = 2500


def find(model: Any) -> Inputs | None:
    """The richest inputs that it runs on. There are many conventions, so this tries each."""
    torch.manual_seed(1)
    words = torch.randint(5, 200, (1, _WORDS))
    accepted = inspect.signature(model.forward).parameters
    fixed = {"use_cache": False} if model.can_generate() else {}
    if "decoder_input_ids" in accepted:
        fixed["decoder_input_ids"] = words
    for medium in [*_images(model.config), *_sounds(model.config), {}]:
        if medium and next(iter(medium)) not in accepted:
            continue
        medium = {key: value for key, value in medium.items() if key in accepted}
        with suppress(Exception):
            inputs = medium | fixed
            is_encoded = model.main_input_name in medium and "decoder_input_ids" in fixed
            if "input_ids" in accepted and not (is_encoded and model.config.is_encoder_decoder):
                inputs |= _text_around(model, medium, words)
            if (result := outputs(model, inputs)).isfinite().all() and result.any():
                return inputs
    return None


def medium_of(inputs: Inputs | None) -> str:
    media = {"pixel_values": "an image", "input_features": "a sound", "input_values": "a sound"}
    return next(
        (media[key] for key in inputs or () if key in media), "text" if inputs else "nothing"
    )


@torch.no_grad()
def outputs(model: Any, inputs: Inputs) -> torch.Tensor:
    torch.manual_seed(0)
    result = model(**inputs)
    logits = result.logits if "logits" in result else result[0]
    return logits.float().nan_to_num(float("nan"), 0, 0)  # Some mask their logits.


def generate(model: Any, inputs: Inputs) -> None:
    given = {k: v for k, v in inputs.items() if k not in ("decoder_input_ids", "use_cache")}
    if model.config.is_encoder_decoder and model.config.model_type != "whisper":
        given["decoder_start_token_id"] = 0
    model.generate(**given, max_new_tokens=2, do_sample=False, num_beams=1)


def _noise(*shape: int) -> torch.Tensor:
    return torch.randn(*shape).bfloat16()


def _first(value: Any) -> int:
    return int(value[0] if isinstance(value, list | tuple) else value)


def _images(config: Any) -> Iterator[Inputs]:
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
    patch = _first(getattr(vision, "patch_size", None) or 16)
    side = _first(getattr(vision, "image_size", None) or 224)
    small = 12 * patch
    frames = getattr(vision, "temporal_patch_size", 1)
    grid = {"image_grid_thw": torch.tensor([[1, 12, 12]]), "image_merge_sizes": torch.tensor([2])}
    yield {"pixel_values": _noise(144, 3 * frames * patch * patch)} | grid
    yield {"pixel_values": _noise(144, 3, patch, patch)} | grid
    yield {
        "pixel_values": _noise(1, 144, 3 * patch * patch),
        "image_position_ids": torch.cartesian_prod(torch.arange(12), torch.arange(12))[None],
        "spatial_shapes": torch.tensor([[12, 12]]),
        "pixel_attention_mask": torch.ones(1, 144, dtype=torch.long),
    }
    for size in small, side:
        for leading in [1], [1, 1], [1, 3]:
            pixels = {"pixel_values": _noise(*leading, 3, size, size)}
            yield pixels
            yield pixels | {"image_sizes": torch.tensor([[size, size]])}
    tiles = getattr(vision, "max_num_tiles", 1)
    yield {
        "pixel_values": _noise(1, 1, tiles, 3, side, side),
        "aspect_ratio_ids": torch.ones(1, 1, dtype=torch.long),
        "aspect_ratio_mask": torch.ones(1, 1, tiles, dtype=torch.long),
    }


def _sounds(config: Any) -> Iterator[Inputs]:
    audio = getattr(config, "audio_config", None) or getattr(config, "encoder_config", config)
    bins = getattr(audio, "num_mel_bins", None) or getattr(audio, "input_dim", 128)
    frames = 2 * getattr(audio, "max_source_positions", 100)
    whole = torch.ones(1, frames, dtype=torch.long)
    masks = {"feature_attention_mask": whole, "input_features_mask": whole, "padding_mask": whole}
    yield {"input_features": _noise(1, bins, frames)} | masks
    yield {"input_features": _noise(1, frames, bins)}
    yield {"input_values": _noise(1, 4000)}


@torch.no_grad()
def _text_around(model: Any, medium: Inputs, words: torch.Tensor) -> Inputs:
    """Words, with a place among them for each of the medium's features if the model wants that."""
    kind = "image" if "pixel_values" in medium else "audio"
    token = getattr(model.config, f"{kind}_token_id", None)
    if not medium or token is None:
        return {"input_ids": words}

    def with_places(count: int) -> Inputs:
        if count > _MOST_PLACES:
            raise ValueError("it has taken the medium for another of an absurd size")
        tokens = torch.cat([words[:, :4], torch.full((1, count), token), words[:, 4:]], 1)
        if "mm_token_type_ids" in inspect.signature(model.forward).parameters:
            return {"input_ids": tokens, "mm_token_type_ids": (tokens == token).int()}
        return {"input_ids": tokens}

    for part in model, model.base_model:
        with suppress(AttributeError):
            encode = getattr(part, f"get_{kind}_features")
            accepted = inspect.signature(encode).parameters
            features = encode(**{key: value for key, value in medium.items() if key in accepted})
            features = getattr(features, "pooler_output", features)
            return with_places(sum(each.numel() // each.shape[-1] for each in features))
    return with_places(1)
