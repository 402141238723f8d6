"""What is done with host memory by its address."""

import ctypes
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Given no source, this leaves the bytes for its caller to fill.
_new_bytes: Callable[[None, int], bytes] = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t
)(("PyBytes_FromStringAndSize", ctypes.pythonapi))


def join(pieces: Sequence[bytes | memoryview]) -> bytes:
    """As b"".join, which would hold the GIL while it copies a view."""
    size = sum(map(len, pieces))
    joined = _new_bytes(None, size)
    address = np.frombuffer(joined, np.uint8).ctypes.data
    target = _array_at(address, joined, shape=(size,), typestr="|u1")
    np.concatenate([np.frombuffer(piece, np.uint8) for piece in pieces], out=target)
    return joined


def _array_at(address: int, owner: object, **layout: object) -> NDArray[Any]:
    """A writable array, which keeps `owner` alive."""
    interface = {"version": 3, "data": (address, False), **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
