"""What is done with host memory by its address."""

import ctypes
import mmap
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Given no source, this leaves the bytes for its caller to fill.
_new_bytes: Callable[[None, int], bytes] = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t
)(("PyBytes_FromStringAndSize", ctypes.pythonapi))

_HUGE_PAGE_BYTES = 2 << 20


def join(pieces: Sequence[bytes | memoryview]) -> bytes:
    """As b"".join, which would hold the GIL while it copies a view."""
    size = sum(map(len, pieces))
    joined = _new_bytes(None, size)
    address = np.frombuffer(joined, np.uint8).ctypes.data
    target = _array_at(address, joined, shape=(size,), typestr="|u1")
    np.concatenate([np.frombuffer(piece, np.uint8) for piece in pieces], out=target)
    return joined


def as_array(tensor: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A view of a tensor on the CPU. Its .numpy() would keep it from ever being resized."""
    if tensor.numel() == 0:
        return np.empty(tensor.shape, dtype)
    shape, strides = tuple(tensor.shape), tuple(step * dtype.itemsize for step in tensor.stride())
    return _array_at(tensor.data_ptr(), tensor, shape=shape, strides=strides, typestr=dtype.str)


def ask_for_huge_pages(array: NDArray[Any]) -> None:
    """As NumPy does for its own arrays. It makes the first write several times as fast."""
    if sys.platform == "linux" and array.nbytes >= 2 * _HUGE_PAGE_BYTES:
        skipped = -array.ctypes.data % mmap.PAGESIZE
        start, size = array.ctypes.data + skipped, array.nbytes - skipped
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)


def _array_at(address: int, owner: object, **layout: object) -> NDArray[Any]:
    """A writable array, which keeps `owner` alive."""
    interface = {"version": 3, "data": (address, False), **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
