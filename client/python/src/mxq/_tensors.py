"""The tensors that callers have, whatever their library, and new ones of the same kind."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxq import _dtypes, _frameworks, _native
from mxq._dtypes import Dtype
from mxq._errors import UnsupportedTensorError
from mxq._frameworks import is_torch_tensor

_LEAST_RECYCLED_BYTES = 2 << 20
_DLPACK_HOSTS = 1, 3, 11  # The CPU, and memory that CUDA or ROCm has pinned.


@dataclass(frozen=True)
class Home:
    """Where a caller keeps tensors: results go where their inputs came from."""

    torch_device: Any = None  # None stands for NumPy.

    def native(self, dtype: Dtype) -> Any:
        """That type, as the tensors here give it."""
        if self.torch_device is None:
            return dtype.numpy
        return _frameworks.import_torch_support().native(dtype)

    def new_on_host(self, dtype: Dtype, shape: tuple[int, ...]) -> Any:
        if self.torch_device is None:
            return np.empty(shape, dtype.numpy)
        return _frameworks.import_torch_support().new_on_host(dtype, shape)

    def new_result(self, dtype: Dtype, shape: tuple[int, ...]) -> Any:
        """As `new_on_host`, but a large one may get the pages of an earlier result."""
        size = math.prod(shape) * dtype.width
        if size < _LEAST_RECYCLED_BYTES:
            return self.new_on_host(dtype, shape)
        bits = _native.allocate(size).view(dtype.carrier).reshape(shape)
        if self.torch_device is None:
            return bits.view(dtype.numpy)
        return _frameworks.torch_support.from_numpy(bits).view(self.native(dtype))

    def bring(self, from_host: Any) -> Any:
        return from_host if self.torch_device is None else from_host.to(self.torch_device)


def home_of(tensor: Any) -> Home:
    return Home(tensor.device) if is_torch_tensor(tensor) else Home()


def adopt(tensor: Any, label: str) -> Any:
    """The same memory as a NumPy array or a plain PyTorch tensor. Errors call it `label`."""
    if is_torch_tensor(tensor):
        return _frameworks.torch_support.adopt(tensor, label)
    if isinstance(tensor, np.ma.MaskedArray):
        raise UnsupportedTensorError(f"{label} is a masked array; pass its .filled()")
    if isinstance(tensor, np.ndarray):
        return np.asarray(tensor)
    if hasattr(tensor, "__dlpack__"):
        return _from_dlpack(tensor, label)
    raise UnsupportedTensorError(
        f"{label} is a {type(tensor).__name__}; expected a NumPy array, a PyTorch tensor or "
        "another with __dlpack__, such as numpy.asarray() gives"
    )


def dtype_of(tensor: Any, label: str) -> Dtype:
    if known := _dtypes.BY_NATIVE.get(tensor.dtype):
        return known
    return _by_name(_dtypes.name_of(tensor.dtype), label)  # It may be big-endian.


def address_of(tensor: Any) -> int:
    return int(tensor.ctypes.data if isinstance(tensor, np.ndarray) else tensor.data_ptr())


def is_on_host(tensor: Any) -> bool:
    return isinstance(tensor, np.ndarray) or bool(tensor.is_cpu)


def bits_on_host(tensor: Any, dtype: Dtype) -> NDArray[Any]:
    """The same memory, in a type whose bytes NumPy can swap, as it cannot those of ml_dtypes."""
    if not isinstance(tensor, np.ndarray):
        bits: NDArray[Any] = _frameworks.torch_support.as_array(tensor, dtype.carrier)
        return bits
    if tensor.dtype.kind == "c":
        return tensor
    return tensor.view(dtype.carrier.newbyteorder(tensor.dtype.byteorder))


def row_stride(shape: tuple[int, ...], strides: tuple[int, ...], width: int = 1) -> int | None:
    """In values, if the kernels can step from row to row of a tensor that is not contiguous."""
    if not shape or (shape[-1] != 1 and strides[-1] != width):
        return None
    axes = [(size, step) for size, step in zip(shape[:-1], strides[:-1], strict=True) if size != 1]
    if not axes:
        return 0
    stride = axes[-1][1]
    for index, (_, step) in enumerate(axes):
        if step != stride * math.prod(size for size, _ in axes[index + 1 :]):
            return None
    values, rest = divmod(stride, width)
    return values if rest == 0 and shape[-1] <= values <= _native.MAX_ROW_STRIDE else None


def _by_name(name: str, label: str) -> Dtype:
    if name not in _dtypes.BY_NAME:
        raise UnsupportedTensorError(
            f"{label} has the dtype {name}, which mxq does not know; convert it first"
        )
    return _dtypes.BY_NAME[name]


def _from_dlpack(tensor: Any, label: str) -> Any:
    try:
        if tensor.__dlpack_device__()[0] not in _DLPACK_HOSTS:
            return _frameworks.import_torch_support().borrow(tensor)
        bits, name = _native.view_bits(tensor)
    except (AttributeError, BufferError, ImportError, RuntimeError, TypeError, ValueError) as error:
        needs = ", which on a GPU needs PyTorch" if isinstance(error, ImportError) else ""
        raise UnsupportedTensorError(
            f"{label}, a {type(tensor).__name__}, cannot be read through DLPack{needs}"
        ) from error
    return bits.view(_by_name(name, label).numpy)
