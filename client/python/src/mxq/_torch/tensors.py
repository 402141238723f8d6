"""PyTorch's tensors as plain memory."""

from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mxq import _dtypes
from mxq._dtypes import Dtype
from mxq._errors import UnsupportedTensorError

NATIVE = {dtype: getattr(torch, dtype.name) for dtype in _dtypes.ALL if hasattr(torch, dtype.name)}
_dtypes.BY_NATIVE.update({theirs: ours for ours, theirs in NATIVE.items()})

_PLAIN_CLASSES = torch.Tensor, torch.nn.Parameter
_SUBCLASS_ADVICE = "pass a plain tensor, such as a DTensor's .to_local() or .full_tensor()"


def native(dtype: Dtype) -> Any:
    if not hasattr(torch, dtype.name):
        raise UnsupportedTensorError(f"PyTorch {torch.__version__} has no {dtype.name}")
    return getattr(torch, dtype.name)


def new_on_host(dtype: Dtype, shape: tuple[int, ...]) -> Any:
    return torch.empty(shape, dtype=native(dtype), device="cpu")


def adopt(tensor: Any, label: str, advice: str = _SUBCLASS_ADVICE) -> Any:
    """A tensor whose memory holds its values. `advice` is for a subclass that has none."""
    if type(tensor) not in _PLAIN_CLASSES:
        tensor = _unwrap(tensor, label, advice)
    if tensor.is_meta:
        problem = "is on the meta device, and has no values"
    elif tensor.is_quantized:
        problem = "is already quantized; pass its .dequantize()"
    elif tensor.is_nested:
        problem = "is nested; pass each of its tensors"
    elif tensor.layout is not torch.strided:
        problem = "is sparse; pass its .to_dense()"
    elif not tensor.untyped_storage().nbytes() and tensor.numel():
        problem = "has had its memory freed, as FSDP does between uses"
    elif tensor.is_neg() or tensor.is_conj():
        wait_for_device(tensor)  # Resolving reads the values, perhaps not on the caller's stream.
        return tensor.detach().resolve_conj().resolve_neg()
    else:
        return tensor
    raise UnsupportedTensorError(f"{label} {problem}")


def _unwrap(tensor: Any, label: str, advice: str) -> Any:
    if torch.nn.parameter.is_lazy(tensor):
        raise UnsupportedTensorError(f"{label} is lazy, and has no values until its module has run")
    if type(tensor).__name__ == "AsyncCollectiveTensor":  # As an all-to-all gives its tokens.
        return tensor.wait()
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise UnsupportedTensorError(f"{label} is a {type(tensor).__name__}; {advice}")
    return tensor.as_subclass(torch.Tensor)


def as_array(tensor: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A view of a tensor on the CPU. Its .numpy() would keep it from ever being resized."""
    if tensor.numel() == 0:
        return np.empty(tensor.shape, dtype)
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "shape": tuple(tensor.shape),
        "strides": tuple(step * dtype.itemsize for step in tensor.stride()),
        "typestr": dtype.str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor))


def bits_on_device(tensor: Any, dtype: Dtype) -> Any:
    """The same memory as integers."""
    bits = tensor.detach().view(_carrier_of(dtype))
    return bits.view(-1) if bits.is_contiguous() else bits


@cache
def _carrier_of(dtype: Dtype) -> Any:
    return getattr(torch, dtype.carrier.name)  # NumPy takes microseconds to name a type.


def wait_for_device(tensor: Any) -> None:
    if tensor.is_cuda:
        torch.cuda.synchronize(tensor.device)
