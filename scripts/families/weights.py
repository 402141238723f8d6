"""Compares what an engine has loaded from a converted model with what it did from the original."""

import json
from pathlib import Path

import torch

Weights = dict[str, torch.Tensor]

_SCALES = "_scale", "_scale_inv"
_E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])

# Rounding gives 0.027 in FP8, 0.081 in NVFP4 and 0.113 in MXFP4.
_MOST_ERRORS = {"nvfp4": 0.1, "mxfp4": 0.14}
_GROWTH_BY_CALIBRATION = 1.4  # It gives more error to the channels that count for little.
_MOST_ERROR_OF_FP8 = 0.04


def decode(parameters: Weights) -> Weights:
    """Each parameter in f32, with its scales applied if it has any."""
    decoded = {}
    for stored, values in parameters.items():
        if values.is_meta:
            continue
        name = stored.removesuffix("_packed")
        scales = next((parameters[name + end] for end in _SCALES if name + end in parameters), None)
        if scales is None or values.dtype not in (torch.float8_e4m3fn, torch.uint8, torch.int8):
            decoded[name] = values.detach().float()
            continue
        elements = _elements_of(values.detach())
        decoded[name] = elements * _factors_of(scales, elements) * _tensor_scale(parameters, name)
    return decoded


def _elements_of(data: torch.Tensor) -> torch.Tensor:
    if data.is_floating_point():
        return data.float()
    pairs = data.view(torch.uint8).long()
    return _E2M1[torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)]


def _factors_of(scales: torch.Tensor, elements: torch.Tensor) -> torch.Tensor:
    """One for each element."""
    if scales.dtype in (torch.uint8, torch.float8_e8m0fnu):
        scales = torch.exp2(scales.view(torch.uint8).float() - 127)
    if scales.ndim < elements.ndim:
        scales = scales[..., None]
    elif scales.ndim == elements.ndim + 2:
        scales = scales[..., 0, :, 0]
    factors = scales.detach().float()
    for axis in -2, -1:
        factors = factors.repeat_interleave(elements.shape[axis] // factors.shape[axis], axis)
    return factors


def _tensor_scale(parameters: Weights, name: str) -> torch.Tensor:
    """Engines keep one for a fused module, or for each expert, and so this takes only the first."""
    direct, inverse = parameters.get(name + "_scale_2"), parameters.get(name + "_global_scale")
    if direct is None and inverse is None:
        return torch.ones(())
    scales = (direct if inverse is None else 1 / inverse).detach()  # type: ignore[union-attr]
    experts = parameters[name + "_scale"].shape[:-2]
    return scales.reshape(*experts, -1)[..., :1, None]


def distance(got: torch.Tensor, want: torch.Tensor) -> float:
    if got.shape != want.shape:
        return float("inf")
    is_set = want.isfinite()  # An engine may have parameters that no file fills.
    return float((got - want)[is_set].norm() / want[is_set].norm().clamp_min(1e-30))


def check(got: Weights, want: Weights, converted: Path) -> int:
    """Raises if a parameter is lost or wrong. Gives the number that are rounded."""
    report = json.loads((converted / "mxq-report.json").read_text())
    formats = {each.get("format", report["format"]) for each in report["tensors"].values()}
    most = max(_MOST_ERRORS.get(each, _MOST_ERROR_OF_FP8) for each in formats)
    most *= _GROWTH_BY_CALIBRATION if "calibration" in report else 1
    errors = {name: distance(got[name], want[name]) if name in got else 1.0 for name in want}
    if wrong := [name for name, error in errors.items() if not error <= most]:
        raise ValueError(f"{len(wrong)} parameters load wrongly, such as {wrong[0]}")
    return sum(error > most / 4 for error in errors.values())
