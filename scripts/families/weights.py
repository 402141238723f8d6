"""Compares what an engine has loaded from a converted model with what it did from the original."""

import torch

Weights = dict[str, torch.Tensor]

_SCALES = ("_scale", "_scale_inv")
_MOST_ERROR = 0.04  # Rounding gives 0.027.


def decode(parameters: Weights) -> Weights:
    """Each parameter in f32, with its scales applied if it has any."""
    decoded = {}
    for name, values in parameters.items():
        if values.is_meta or (name.endswith(_SCALES) and values.element_size() == 1):
            continue
        decoded[name] = values.detach().float()
        for scales in (parameters[name + end] for end in _SCALES if name + end in parameters):
            if values.dtype == torch.float8_e4m3fn:
                factors = torch.exp2(scales.view(torch.uint8).float() - 127)
                decoded[name] = decoded[name] * factors.repeat_interleave(32, -1)
    return decoded


def distance(got: torch.Tensor, want: torch.Tensor) -> float:
    if got.shape != want.shape:
        return float("inf")
    is_set = want.isfinite()  # An engine may have parameters that no file fills.
    return float((got - want)[is_set].norm() / want[is_set].norm().clamp_min(1e-30))


def check(got: Weights, want: Weights) -> int:
    """Raises if a parameter is lost or wrong. Gives the number that are rounded."""
    errors = {name: distance(got[name], want[name]) if name in got else 1.0 for name in want}
    if wrong := [name for name, error in errors.items() if not error <= _MOST_ERROR]:
        raise ValueError(f"{len(wrong)} parameters load wrongly, such as {wrong[0]}")
    return sum(error > _MOST_ERROR / 4 for error in errors.values())
