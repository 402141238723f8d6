"""Each type of value, as safetensors, NumPy, PyTorch and mxq's options name it."""

from typing import Any

import ml_dtypes
import numpy as np


class Dtype:
    def __init__(self, stored: str, numpy: np.dtype[Any], option: str | None = None) -> None:
        self.stored = stored  # In a safetensors file.
        self.numpy = numpy
        self.option = option  # As a value of `dtype` or `element`.
        self.name = numpy.name  # NumPy and PyTorch agree on it.
        self.width = numpy.itemsize
        # An integer type of the same width, as which the two libraries can share memory.
        self.carrier = np.dtype(f"<i{self.width}")


BF16 = Dtype("BF16", np.dtype(ml_dtypes.bfloat16), "bf16")
F16 = Dtype("F16", np.dtype(np.float16), "f16")
F32 = Dtype("F32", np.dtype(np.float32), "f32")
E4M3 = Dtype("F8_E4M3", np.dtype(ml_dtypes.float8_e4m3fn), "e4m3")
E8M0 = Dtype("F8_E8M0", np.dtype(ml_dtypes.float8_e8m0fnu))
U8 = Dtype("U8", np.dtype(np.uint8))

FLOATS = (BF16, F16, F32)
ELEMENTS = (
    E4M3,
    Dtype("F8_E5M2", np.dtype(ml_dtypes.float8_e5m2), "e5m2"),
    Dtype("F8_E4M3FNUZ", np.dtype(ml_dtypes.float8_e4m3fnuz), "e4m3fnuz"),
    Dtype("F8_E5M2FNUZ", np.dtype(ml_dtypes.float8_e5m2fnuz), "e5m2fnuz"),
)
SCALES = (U8, E8M0)
ALL = (
    *FLOATS,
    *ELEMENTS,
    *SCALES,
    Dtype("BOOL", np.dtype(np.bool_)),
    Dtype("F64", np.dtype(np.float64)),
    Dtype("C64", np.dtype(np.complex64)),
    *(Dtype(f"I{bits}", np.dtype(f"int{bits}")) for bits in (8, 16, 32, 64)),
    *(Dtype(f"U{bits}", np.dtype(f"uint{bits}")) for bits in (16, 32, 64)),
)

BY_NAME = {dtype.name: dtype for dtype in ALL}
BY_OPTION = {dtype.option: dtype for dtype in ALL if dtype.option}
BY_STORED = {dtype.stored: dtype for dtype in ALL}
BY_NATIVE: dict[Any, Dtype] = {dtype.numpy: dtype for dtype in ALL}  # mxq._torch adds PyTorch's.


def option_of(wanted: object) -> object:
    """Takes "bf16" as well as torch.bfloat16 and its NumPy twin. Anything else is left as it is."""
    known = BY_NAME.get(name_of(wanted))
    return known.option if known and known.option else wanted


def name_of(dtype: object) -> str:
    """The shared name of a NumPy or PyTorch dtype, or of a scalar type such as np.float32."""
    if isinstance(dtype, np.dtype):
        return dtype.name
    if isinstance(dtype, type):
        return dtype.__name__
    return str(dtype).removeprefix("torch.")
