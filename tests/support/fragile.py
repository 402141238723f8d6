"""Tensors that rounding would ruin, and ordinary ones that resemble them."""

import json

import ml_dtypes
import numpy as np

from support.programs import REPOSITORY
from support.tensors import BF16, gaussian

NAMES = json.loads((REPOSITORY / "tests" / "fixtures" / "exact-names.json").read_text())

_MASK = "a few values dwarf the rest, as in a mask"
_STEPS = "neighbours differ by less than rounding would move them"


def _masked(dtype, low=None):
    is_masked = np.arange(256) % 7 == 0
    low = ml_dtypes.finfo(dtype).min if low is None else low
    return np.where(is_masked, low, gaussian(256, 256, dtype=np.float32)).astype(dtype)


def by_values() -> dict[str, tuple[np.ndarray, str]]:
    """Each with its reason. No name gives one away."""
    rng = np.random.default_rng(0)
    angles = np.outer(np.arange(4096), 1e4 ** -np.linspace(0, 1, 32)).astype(np.float32)
    one_masked = gaussian(3 << 20)
    one_masked[-1] = ml_dtypes.finfo(BF16).min
    return {
        "bias in bf16": (_masked(BF16), _MASK),
        "bias in f16": (_masked(np.float16), _MASK),
        "bias in f32": (_masked(np.float32), _MASK),
        "bias with -10,000": (_masked(np.float32, -1e4), _MASK),
        "bias with one masked": (one_masked, _MASK),
        "positions": (np.arange(131_072, dtype=np.float32), "whole numbers"),
        "tokens": (rng.integers(-2000, 2000, (256, 256)).astype(np.float16), "whole numbers"),
        "rotary": (angles, _STEPS),
        "rotary, transposed": (angles.T.copy(), _STEPS),
        "rotary, wrapped": (angles % np.float32(2 * np.pi), _STEPS),
        "rotary, flattened": (angles.ravel(), _STEPS),
        "times": (np.linspace(0, 1, 100_000, dtype=np.float32), _STEPS),
    }


def look_alikes() -> dict[str, np.ndarray]:
    """These take rounding as any weight does."""
    rng = np.random.default_rng(0)
    weight = gaussian(256, 256, dtype=np.float32)
    return {
        "heavy tails": rng.standard_t(3, (256, 256)).astype(BF16),
        "outlying columns": (weight * np.where(np.arange(256) % 64, 1, 300)).astype(BF16),
        "pruned": np.where(abs(weight) < 1, 0, weight).astype(BF16),
        "tiny": weight * np.float32(1e-20),
        "uniform": rng.uniform(-1, 1, (256, 256)).astype(np.float16),
    }
