"""A tensor as row-major, little-endian bytes on the host, a range at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxq import _frameworks, _tensors


class Source:
    """Whatever its strides and its device, only the range asked for is copied."""

    def __init__(self, tensor: Any, label: str, *, settled: bool = True) -> None:
        """`label` is what errors call it. Unless it is `settled`, pass it to `settle` first."""
        tensor = _tensors.adopt(tensor, label)
        self.home = _tensors.home_of(tensor)
        self.dtype = _tensors.dtype_of(tensor, label)
        self.shape: tuple[int, ...] = tuple(tensor.shape)
        self.nbytes = math.prod(self.shape) * self.dtype.width
        # Equal if they are tied.
        self.memory = _tensors.address_of(tensor), self.dtype, self.nbytes
        if _tensors.is_on_host(tensor):
            self._values: Any = _flatten_if_free(_tensors.bits_on_host(tensor, self.dtype))
        else:
            self._values = _frameworks.torch_support.bits_on_device(tensor, self.dtype)
        if settled:
            settle([self])

    @property
    def _view(self) -> object:
        """Equal for sources that have the same values because they are one tensor."""
        values = self._values
        steps = (
            values.strides if isinstance(values, np.ndarray) else (values.device, values.stride())
        )
        return self.memory, values.dtype, values.shape, steps

    @property
    def readable(self) -> int | Callable[[int, int], NDArray[np.uint8]]:
        """For the engine, while this source lives: the address of its bytes, if they lie ready."""
        values = self._values
        is_ready = isinstance(values, np.ndarray) and values.flags.c_contiguous
        return _tensors.address_of(values) if is_ready and values.dtype.isnative else self.read

    def read(self, start: int, stop: int) -> NDArray[np.uint8]:
        width = self.dtype.width
        runs = _flat_runs(self._values, start // width, -(-stop // width))
        pieces = [_host_bytes(run) for run in runs] or [np.empty(0, np.uint8)]
        whole = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        return whole[start % width :][: stop - start]


def settle(sources: Iterable[Source]) -> None:
    """Waits for all that may still write to them, since other threads will read them."""
    on_devices = (each._values for each in sources if not isinstance(each._values, np.ndarray))
    for one_of_each in {values.device: values for values in on_devices}.values():
        _frameworks.torch_support.wait_for_device(one_of_each)


def snapshot(sources: Iterable[Source], device_bytes: int) -> Callable[[], None]:
    """Copies their values, so that the caller may change its own.

    Up to `device_bytes` of the copies stay on their devices, until the result is called.
    """
    views: dict[object, list[Source]] = {}
    for source in sources:
        views.setdefault(source._view, []).append(source)
    on_host, lent, rest = [], [], []
    for same in views.values():
        if isinstance(same[0]._values, np.ndarray):
            on_host.append(same)
        elif same[0].nbytes <= device_bytes:
            lent.append(same)
            device_bytes -= same[0].nbytes
        else:
            rest.append(same)
    _replace(on_host, lambda arrays: [each.copy() for each in arrays])
    if not lent and not rest:
        return lambda: None
    transfers = _frameworks.torch_support.transfers
    _replace(lent, transfers.copy_on_device)
    _replace(rest, transfers.copy_to_host)
    return lambda: _replace(lent, transfers.copy_to_host)


def _replace(views: list[list[Source]], copy: Callable[[list[Any]], list[Any]]) -> None:
    for same, values in zip(views, copy([same[0]._values for same in views]), strict=True):
        for source in same:
            source._values = values if values.ndim == 1 else values.reshape(-1)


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
    first, last = -(-start // row), stop // row  # The rows that are taken whole.
    if first > last:
        yield from _flat_runs(values[last], start % row, stop % row)
        return
    if start % row:
        yield from _flat_runs(values[first - 1], start % row, row)
    if first < last:
        yield values[first:last]
    if stop % row:
        yield from _flat_runs(values[last], 0, stop % row)


def _host_bytes(run: Any) -> NDArray[np.uint8]:
    if not isinstance(run, np.ndarray):
        run = _frameworks.torch_support.transfers.read(run)
    return np.ascontiguousarray(run, run.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
