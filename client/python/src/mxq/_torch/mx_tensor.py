"""torchao's MXTensor, which has rowwise parts and no groups."""

from typing import Any

import torch

from mxq import _native
from mxq._errors import InvalidArgumentError, UnsupportedTensorError

_ELEMENTS = torch.float8_e4m3fn, torch.float8_e5m2
_TILE = 32, 16  # How torchao shapes the swizzled scales of 128 by 128 values.


def to_torchao(q: Any) -> Any:
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    if problem := _why_not_in_torchao(q):
        raise InvalidArgumentError(f"an MXTensor cannot hold this: {problem}")
    data, scales = q.rowwise_data, q.rowwise_scales.view(torch.float8_e8m0fnu)
    is_swizzled = q.scale_layout == "swizzled"
    if is_swizzled:
        side = _native.padding_of("swizzled")
        tiles = (
            -(-size // side) * length for size, length in zip(q.shape[-2:], _TILE, strict=True)
        )
        scales = scales.view(*q.shape[:-2], *tiles)
    return MXTensor.from_qdata_and_scales(data, scales, q.dtype, is_swizzled_scales=is_swizzled)


def _why_not_in_torchao(q: Any) -> str | None:
    if not isinstance(q.rowwise_data, torch.Tensor):
        return "it has no rowwise parts that are PyTorch's"
    if q.format != "mxfp8":
        return f"its format is {q.format}"
    if q.rowwise_data.dtype not in _ELEMENTS:
        return f"its element type is {q.element}"
    if q.shape[-1] % _native.BLOCK_SIZE:
        return f"its {q.shape[-1]} columns are no multiple of {_native.BLOCK_SIZE}"
    if q.scale_layout == "compact":
        return None
    if not isinstance(q.groups, tuple | None):
        return "its scales are padded for device groups"
    if q.scale_layout != "swizzled" or len(q.shape) < 2:
        return f"its scales are {q.scale_layout}, in {len(q.shape)} dimension(s)"
    side = _native.padding_of("swizzled")
    matrices = [q.shape[-2]] if q.shape[:-2] != (1,) * (len(q.shape) - 2) else []
    if any(rows % side for rows in [*(q.groups or ())[:-1], *matrices]):
        return (
            f"its scales are swizzled, and its groups or matrices are no multiples of {side} rows"
        )
    return None


def from_torchao(tensor: Any) -> dict[str, Any]:
    """The arguments of a QuantizedTensor."""
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    if not isinstance(tensor, MXTensor):
        raise UnsupportedTensorError(f"this is a {type(tensor).__name__}; expected an MXTensor")
    if tensor.elem_dtype not in _ELEMENTS or tensor.block_size != _native.BLOCK_SIZE:
        raise UnsupportedTensorError(
            f"this MXTensor is {tensor.elem_dtype} in blocks of {tensor.block_size}; expected MXFP8"
        )
    if tensor.qdata.stride(-1) != 1:
        raise UnsupportedTensorError("this MXTensor is a transposed view; pass its .t()")
    scales = tensor.scale.view(torch.uint8)
    return {
        "rowwise_data": tensor.qdata,
        "rowwise_scales": scales.reshape(-1) if tensor.is_swizzled_scales else scales,
        "dtype": tensor.dtype,
        "scale_layout": "swizzled" if tensor.is_swizzled_scales else "compact",
    }
