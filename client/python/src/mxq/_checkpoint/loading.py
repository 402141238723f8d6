"""Restores a compressed file."""

import importlib.util
import json
import math
from collections.abc import Iterable
from typing import Any, Literal

from mxq import _dtypes, _frameworks, _native, _places, _tensors
from mxq._checkpoint import state
from mxq._errors import CheckpointError, InvalidArgumentError
from mxq._places import StrPath
from mxq._tensors import Home
from mxq._watch import Watch

_HOMES = {"numpy": Home(), "torch": Home("cpu")}


def load(
    path: StrPath,
    *,
    keys: str | Iterable[str] | None = None,
    device: Any = None,
    framework: Literal["numpy", "torch"] | None = None,
    base: StrPath | None = None,
) -> Any:
    """Reads a file from `save` or `mxq compress`, and checks every byte that it reads.

    It needs no server, and runs no code from the file.

    Args:
        path: The file, or its URL.
        keys: Read only these parts of the state's dicts, such as "model" or "model.layers.0".
        device: Where PyTorch's tensors go. By default they are on the CPU.
        framework: Whose tensors to give. By default each is as it was saved. Those from
            `mxq compress` are PyTorch's if that is installed.
        base: Where its base is, if that is not where it was.

    Returns:
        The state that was saved, or from `mxq compress`, a dict of tensors by name.

    Raises:
        CheckpointError: The file is damaged or of another kind, or its base is wrong or missing.
    """
    if framework not in (None, *_HOMES):
        raise InvalidArgumentError(f"framework is {framework!r}; expected 'numpy' or 'torch'")
    if device is not None:
        if framework == "numpy":
            raise InvalidArgumentError("NumPy's arrays have no device; drop one of the two options")
        device = _frameworks.import_torch_support().transfers.checked_device(device)
    place = _places.checked(path)
    with Watch(quiet_seconds=0) as watch:
        file = open_file(place, base, watch)
        try:
            return _Loader(file, framework, device).load(_checked_keys(keys), watch)
        except CheckpointError as error:
            raise type(error)(f"{str(place)!r}: {error}") from None


def open_file(place: _places.Place, base: StrPath | None, watch: Watch) -> _native.CompressedFile:
    elsewhere = None if base is None else _places.checked(base, "base")
    return _native.CompressedFile.open(place, elsewhere, watch)


def _checked_keys(keys: object) -> set[str] | None:
    if keys is None:
        return None
    return set(
        map(str, keys if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys])
    )


class _Loader:
    def __init__(self, file: _native.CompressedFile, framework: str | None, device: Any) -> None:
        self._file, self._framework, self._device = file, framework, device
        self._headers = {name: (stored, tuple(shape)) for name, stored, shape in file.tensors()}
        self._tensors: dict[str, Any] = {}

    def load(self, keys: set[str] | None, watch: Watch) -> Any:
        with state.blaming_the_file():
            root = self._root() if keys is None else state.select(self._root(), keys)
            state.restore(root, self._fetch)  # This makes the tensors, empty.
        if keys is None and (unplaced := self._headers.keys() - self._tensors.keys()):
            raise CheckpointError(
                f"the state has no place for tensor {min(unplaced)!r}; "
                "`mxq decompress` gives all tensors by name"
            )
        ranges = [
            (index, 0, tensor.nbytes, _writable(tensor))
            for index, tensor in enumerate(map(self._tensors.get, self._headers))
            if tensor is not None and tensor.nbytes
        ]
        self._file.restore(ranges, watch)
        with state.blaming_the_file():
            return state.restore(root, self._fetch)

    def _root(self) -> Any:
        if (text := self._file.metadata().get(state.STATE_KEY)) is not None:
            return json.loads(text)
        return {"dict": [[name, {"tensor": name}] for name in self._headers]}

    def _fetch(self, name: str, origin: str | None) -> Any:
        if name not in self._headers:
            raise CheckpointError(f"the state names a tensor {name!r} that the file lacks")
        if name not in self._tensors:
            self._tensors[name] = self._new_tensor(name, _choose_framework(self._framework, origin))
        return self._tensors[name]

    def _new_tensor(self, name: str, framework: str) -> Any:
        stored, shape = self._headers[name]
        if stored not in _dtypes.BY_STORED:
            raise CheckpointError(
                f"tensor {name!r}: NumPy and PyTorch do not share the dtype {stored!r}"
            )
        if math.prod(filter(None, shape)) >= 1 << 59:
            raise CheckpointError(f"tensor {name!r}: its shape is too large")
        dtype = _dtypes.BY_STORED[stored]
        if framework == "torch" and self._device is not None:
            return _frameworks.torch_support.transfers.new_on_device(dtype, shape, self._device)
        return _HOMES[framework].new_on_host(dtype, shape)


def _writable(tensor: Any) -> Any:
    if _tensors.is_on_host(tensor):
        return _tensors.address_of(tensor)
    return _frameworks.torch_support.transfers.writer_to(tensor)


def _choose_framework(wanted: str | None, origin: str | None) -> str:
    if origin in ("numpy-scalar", *state.BYTES_CLASSES):
        return "numpy"
    if wanted or origin == "numpy":
        return wanted or "numpy"
    if importlib.util.find_spec("torch"):
        return "torch"
    if origin == "torch":
        raise ModuleNotFoundError(
            "the file holds PyTorch tensors; install torch, or pass framework='numpy'", name="torch"
        )
    return "numpy"
