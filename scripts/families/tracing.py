"""Finds where a loader has put each stored matrix, by the random values that its rows start with.

That holds through renaming, joining, splitting, stacking, transposing and permuting of rows, and so
needs no knowledge of how any engine does those.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file

_MARK_VALUES = 4  # As many bf16 as an int64 holds.


class Module(NamedTuple):
    """One of an engine's modules that holds matrices."""

    name: str  # As the engine compares it with the list of modules that stay.
    holds: list[str]  # Stored tensors, in the order of their first rows in it.
    quantizable: bool  # Whether the engine would take it for quantized, unless it is listed.
    also_called: Sequence[str] = ()  # What a fused one is looked up as.


class Marks:
    def __init__(self, folder: Path) -> None:
        self.tensors = load_file(folder / "model.safetensors")
        self._owners: dict[int, str] = {}
        for name, tensor in self.tensors.items():
            for view in (tensor, tensor.mT) if tensor.ndim > 1 else ():
                self._owners |= dict.fromkeys(marks_of(view), name)
        self._owners.pop(0, None)  # Padding.

    def held_by(self, module: torch.nn.Module) -> list[str]:
        return [name for each in module.parameters(recurse=False) for name in self.found_in(each)]

    def found_in(self, parameter: torch.Tensor) -> list[str]:
        owners = Counter(map(self._owners.get, marks_of(parameter.data)))
        # One row alone may be chance, unless there is no other.
        return [
            name
            for name, rows in owners.items()
            if name and rows >= min(2, self.tensors[name].shape[-2])
        ]


def marks_of(tensor: torch.Tensor) -> list[int]:
    if tensor.ndim < 2 or tensor.shape[-1] < _MARK_VALUES or tensor.is_meta:
        return []
    starts = tensor[..., :_MARK_VALUES].bfloat16().flatten().clone()
    marks: list[int] = starts.view(torch.int64).tolist()
    return marks
