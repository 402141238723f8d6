"""Restores a compressed file."""

import importlib.util
import math
from typing import Any, Literal

from mxq import _dtypes, _native, _tensors
from mxq._checkpoint import state
from mxq._checkpoint.saving import checked_path
from mxq._commands import StrPath
from mxq._errors import CheckpointError, InvalidArgumentError
from mxq._tensors import Home
from mxq._watch import Watch

_HOMES = {"numpy": Home(), "torch": Home("cpu")}


def load(path: StrPath, *, framework: Literal["numpy", "torch"] | None = None) -> Any:
    """Reads a file from `save` or `mxq compress`, and checks every byte of it.

    It needs no server, and runs no code from the file.

    Args:
        path: The file.
        framework: Whose tensors to give. By default each is as it was saved, on the CPU. Those
            from `mxq compress` are PyTorch's if that is installed.

    Returns:
        The state that was saved, or from `mxq compress`, a dict of tensors by name.

    Raises:
        CheckpointError: The file is damaged, or is of another kind.
    """
    if framework not in (None, *_HOMES):
        raise InvalidArgumentError(f"framework is {framework!r}; expected 'numpy' or 'torch'")
    name = checked_path(path)
    with Watch(quiet_seconds=0) as watch:
        file = _native.CompressedFile.open(name, watch)
        try:
            restored, tensors = _lay_out(file, framework)
            file.restore([_tensors.address_of(tensor) for tensor in tensors], watch)
            return restored()
        except CheckpointError as error:
            raise CheckpointError(f"{str(name)!r}: {error}") from None


def _lay_out(file: _native.CompressedFile, framework: str | None) -> tuple[Any, list[Any]]:
    """Empty tensors in the file's order, and what gives the state once they are filled."""
    headers = {name: (stored, tuple(shape)) for name, stored, shape in file.tensors()}
    tensors: dict[str, Any] = {}

    def fetch(name: str, origin: str | None) -> Any:
        if name not in headers:
            raise CheckpointError(f"the state names a tensor {name!r} that the file lacks")
        if name not in tensors:
            tensors[name] = _new_tensor(name, *headers[name], _choose_framework(framework, origin))
        return tensors[name]

    def restored() -> Any:
        if text is None:
            return {name: fetch(name, None) for name in headers}
        return state.restore(text, fetch)

    text = file.metadata().get(state.STATE_KEY)
    restored()
    if unplaced := headers.keys() - tensors.keys():
        raise CheckpointError(
            f"the state has no place for tensor {min(unplaced)!r}; "
            "`mxq decompress` gives all tensors by name"
        )
    return restored, [tensors[name] for name in headers]


def _new_tensor(name: str, stored: str, shape: tuple[int, ...], framework: str) -> Any:
    if stored not in _dtypes.BY_STORED:
        raise CheckpointError(
            f"tensor {name!r}: NumPy and PyTorch do not share the dtype {stored!r}"
        )
    if math.prod(filter(None, shape)) >= 1 << 59:
        raise CheckpointError(f"tensor {name!r}: its shape is too large")
    return _HOMES[framework].new_on_host(_dtypes.BY_STORED[stored], shape)


def _choose_framework(wanted: str | None, origin: str | None) -> str:
    if origin == "numpy-scalar":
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
