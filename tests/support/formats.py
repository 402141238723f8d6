"""Reads the weights of a converted model in any format and dialect, with NumPy alone."""

from pathlib import Path

import numpy as np

from support import models
from support.tensors import E4M3

ERRORS = {
    "mxfp8": 0.0265,
    "mxfp4": 0.112,
    "nvfp4": 0.0812,
    "fp8-channel": 0.0265,
    "fp8-block": 0.0265,
}
SCHEMES = [
    *((name, "compressed-tensors") for name in ERRORS),
    *((name, "modelopt") for name in ERRORS if name != "mxfp4"),
    *((name, "fp8") for name in ("mxfp8", "fp8-block")),
]

_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)


def decode(data: np.ndarray, scales: np.ndarray, tensor_scale: float = 1) -> np.ndarray:
    """One matrix, in f32."""
    if data.dtype == np.uint8:
        codes = np.stack([data & 15, data >> 4], -1).reshape(len(data), -1)
        data = np.where(codes < 8, _E2M1[codes & 7], -_E2M1[codes & 7])
    factors = np.exp2(scales - np.float32(127)) if scales.dtype == np.uint8 else scales
    factors = factors.astype(np.float32).reshape(len(scales), -1) * np.float32(tensor_scale)
    for axis in 0, 1:
        factors = factors.repeat(data.shape[axis] // factors.shape[axis], axis)
    return data.astype(np.float32) * factors


def tensor_scales(folder: Path) -> dict[str, float]:
    found = {}
    for name, tensor in models.load_weights(folder).items():
        if name.endswith("_global_scale"):
            found[name.removesuffix("_global_scale")] = (1 / tensor).item()
        elif name.endswith("_scale_2"):
            found[name.removesuffix("_scale_2")] = tensor.item()
    return found


def decoded_weights(folder: Path) -> dict[str, np.ndarray]:
    """Only those that are quantized."""
    stored, of_tensors = models.load_weights(folder), tensor_scales(folder)
    weights = {}
    for name, data in stored.items():
        weight = name.removesuffix("_packed")
        if weight.endswith(".weight") and data.dtype in (E4M3, np.uint8):
            scales = stored.get(f"{weight}_scale", stored.get(f"{weight}_scale_inv"))
            weights[weight] = decode(data, scales, of_tensors.get(weight, 1))
    return weights


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    want = want.astype(np.float64)
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))
