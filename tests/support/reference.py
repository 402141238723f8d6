"""MXFP8 under the rceil rule in NumPy, for finite values. It shares nothing with the kernels."""

import ml_dtypes
import numpy as np

from support.tensors import E4M3

BLOCK = 32
_SCALE_BIAS = 127


def quantize(values: np.ndarray, element=E4M3) -> tuple[np.ndarray, np.ndarray]:
    """Rowwise data and compact scales."""
    exact = values.astype(np.float64)
    block_starts = np.arange(0, exact.shape[-1], BLOCK)
    largest = np.maximum.reduceat(np.abs(exact), block_starts, axis=-1)
    with np.errstate(divide="ignore"):
        exponents = np.ceil(np.log2(largest / float(ml_dtypes.finfo(element).max)))
    scales = np.maximum(exponents + _SCALE_BIAS, 0).astype(np.uint8)
    return (exact / _factors(scales, exact.shape[-1])).astype(element), scales


def dequantize(data: np.ndarray, scales: np.ndarray, dtype) -> np.ndarray:
    return (data.astype(np.float64) * _factors(scales, data.shape[-1])).astype(dtype)


def round_trip(values: np.ndarray, element=E4M3) -> np.ndarray:
    return dequantize(*quantize(values, element), values.dtype)


def relative_error(values: np.ndarray, restored: np.ndarray | None = None) -> float:
    """The relative RMS error of `restored`, which is by default the round trip."""
    exact = values.astype(np.float64)
    restored = round_trip(exact) if restored is None else restored.astype(np.float64)
    return float(np.linalg.norm(restored - exact) / np.linalg.norm(exact))


def _factors(scales: np.ndarray, cols: int) -> np.ndarray:
    return np.exp2(scales.astype(np.float64) - _SCALE_BIAS).repeat(BLOCK, axis=-1)[..., :cols]
