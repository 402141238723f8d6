"""NumPy's and PyTorch's tensors as row-major, little-endian bytes, a range at a time."""

import math
import mmap
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mxq import _dtypes, _memory
from mxq._dtypes import Dtype
from mxq._errors import UnsupportedTensorError
from mxq._plan import ceil_div

Bytes: TypeAlias = NDArray[np.uint8]  # Flat and contiguous.


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")  # Whoever has such a tensor has imported it.
    return torch is not None and isinstance(value, torch.Tensor)


@dataclass(frozen=True)
class Home:
    """Where a caller keeps tensors: results go where their inputs came from."""

    torch_device: str | None = None  # None stands for NumPy.

    @property
    def on_host(self) -> bool:
        return self.torch_device in (None, "cpu")

    def native(self, dtype: Dtype) -> Any:
        """That type, as the tensors here give it."""
        if self.torch_device is None:
            return dtype.numpy

        import torch

        if not hasattr(torch, dtype.name):
            raise UnsupportedTensorError(f"PyTorch {torch.__version__} has no {dtype.name}")
        return getattr(torch, dtype.name)


def home_of(tensor: Any) -> Home:
    return Home(str(tensor.device)) if is_torch_tensor(tensor) else Home()


class Source:
    """A tensor to read. Whatever its strides and its device, only the range asked for is copied."""

    def __init__(self, tensor: Any, label: str) -> None:
        """`label` is what errors call it."""
        if is_torch_tensor(tensor):
            _check_dense(tensor, label)
        elif isinstance(tensor, np.ma.MaskedArray):
            raise UnsupportedTensorError(f"{label} is a masked array; pass its .filled()")
        elif not isinstance(tensor, np.ndarray):
            raise UnsupportedTensorError(
                f"{label} is a {type(tensor).__name__}; expected a NumPy array or a PyTorch "
                "tensor, such as numpy.asarray() gives"
            )
        self.home = home_of(tensor)
        name = _dtypes.name_of(tensor.dtype)
        if name not in _dtypes.BY_NAME:
            raise UnsupportedTensorError(
                f"{label} has the dtype {name}, which mxq does not know; "
                f"convert it first, as with {self.cast_to_float32}"
            )
        self.dtype = _dtypes.BY_NAME[name]
        self.shape: tuple[int, ...] = tuple(tensor.shape)
        self.nbytes = math.prod(self.shape) * self.dtype.width
        self._values = _plain_values(tensor, self.dtype, self.home)

    @property
    def cast_to_float32(self) -> str:
        return ".float()" if self.home.torch_device else ".astype(numpy.float32)"

    @property
    def memory(self) -> tuple[object, ...]:
        """Equal for tied tensors."""
        values = self._values
        address = values.ctypes.data if isinstance(values, np.ndarray) else values.data_ptr()
        return address, self.dtype, self.nbytes

    def read(self, start: int, stop: int) -> Bytes:
        """Both ends are between values. The result may be a view of the tensor."""
        width = self.dtype.width
        runs = [_host_bytes(run) for run in _flat_runs(self._values, start // width, stop // width)]
        return runs[0] if len(runs) == 1 else np.concatenate([np.empty(0, np.uint8), *runs])

    def snapshot(self) -> None:
        """Copies the values to the host, so that the caller may change its own."""
        if self.home.on_host:
            self._values = self._values.copy().reshape(-1)
        else:
            self._values = _flatten_if_free(self._values.to("cpu", copy=True).numpy())


class Sink:
    """A new tensor to fill, from any thread."""

    def __init__(self, dtype: Dtype, shape: tuple[int, ...], home: Home) -> None:
        self.nbytes = math.prod(shape) * dtype.width
        self._home = home
        self.tensor: Any
        self._bytes: Any
        if home.torch_device is None:
            self.tensor = np.empty(shape, dtype.numpy)
            self._bytes = self.tensor.reshape(-1).view(np.uint8)
            return

        import torch

        self.tensor = torch.empty(shape, dtype=home.native(dtype), device=home.torch_device)
        self._bytes = self.tensor.reshape(-1).view(torch.uint8)
        if home.on_host:
            self._bytes = _memory.as_array(self._bytes, _dtypes.U8.numpy)
            _memory.ask_for_huge_pages(self._bytes)
        else:
            _await_device(self.tensor)  # Queued kernels may still be using the memory.

    def fault_in(self, start: int, stop: int) -> None:
        """Has the kernel supply a range's pages now. This spoils what the range held."""
        if self._home.on_host:
            self._bytes[start : stop : mmap.PAGESIZE] = 0

    def write(self, offset: int, content: Bytes | memoryview) -> None:
        values = np.frombuffer(content, np.uint8)
        if self._home.on_host:
            self._bytes[offset : offset + values.size] = values
            return

        import torch

        with torch.inference_mode():  # The thread that made the tensor may have been in it.
            self._bytes[offset : offset + values.size] = torch.from_numpy(values.copy())


def _check_dense(tensor: Any, label: str) -> None:
    import torch

    if tensor.is_meta:
        problem = "is on the meta device, and has no values"
    elif torch.nn.parameter.is_lazy(tensor):
        problem = "is lazy, and has no values until its module has run"
    elif tensor.is_quantized:
        problem = "is already quantized; pass its .dequantize()"
    elif tensor.is_nested:
        problem = "is nested; pass each of its tensors"
    elif tensor.layout != torch.strided:
        problem = "is sparse; pass its .to_dense()"
    elif type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        problem = (
            f"is a {type(tensor).__name__}; pass a plain tensor, "
            "such as a DTensor's .to_local() or .full_tensor()"
        )
    elif tensor.numel() and not tensor.untyped_storage().nbytes():
        problem = "has had its memory freed, as FSDP does between uses"
    else:
        return
    raise UnsupportedTensorError(f"{label} {problem}")


def _plain_values(tensor: Any, dtype: Dtype, home: Home) -> Any:
    """The same memory, as a NumPy array if it is the host's."""
    if home.torch_device is None:
        array = np.asarray(tensor)
        if array.dtype.kind != "c":  # As integers, NumPy can swap ml_dtypes' bytes too.
            array = array.view(dtype.carrier.newbyteorder(array.dtype.byteorder))
        return _flatten_if_free(array)

    import torch

    if tensor.is_conj() or tensor.is_neg():
        _await_device(tensor)  # Resolving reads the values, perhaps not on the caller's stream.
    values = tensor.detach().resolve_conj().resolve_neg().view(getattr(torch, dtype.carrier.name))
    if home.on_host:
        return _flatten_if_free(_memory.as_array(values, dtype.carrier))
    _await_device(values)
    return values.view(-1) if values.is_contiguous() else values


def _await_device(tensor: Any) -> None:
    """Copies run on other threads, which know nothing of the caller's CUDA stream."""
    if tensor.is_cuda:
        sys.modules["torch"].cuda.synchronize(tensor.device)


def _flatten_if_free(array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(-1) if array.flags.c_contiguous else array


def _flat_runs(values: Any, start: int, stop: int) -> Iterator[Any]:
    """The flattened values from `start` to `stop`, as a few slices."""
    if start == stop:
        return
    if values.ndim == 1:
        yield values[start:stop]
        return
    row = math.prod(values.shape[1:])
    first, last = ceil_div(start, row), stop // row  # The rows that are taken whole.
    if first > last:
        yield from _flat_runs(values[last], start % row, stop % row)
        return
    if start % row:
        yield from _flat_runs(values[first - 1], start % row, row)
    if first < last:
        yield values[first:last]
    if stop % row:
        yield from _flat_runs(values[last], 0, stop % row)


def _host_bytes(run: Any) -> Bytes:
    if not isinstance(run, np.ndarray):
        run = run.contiguous().cpu().numpy()
    return np.ascontiguousarray(run, run.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
