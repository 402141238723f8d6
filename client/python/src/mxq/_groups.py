"""How a tensor's rows divide into groups."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, SupportsIndex, TypeAlias

import numpy as np

from mxq import _frameworks, _native
from mxq._errors import InvalidArgumentError
from mxq._resident import ResidentTensor
from mxq._tensors import adopt


@dataclass(frozen=True, eq=False)
class DeviceGroups:
    """Groups that are a tensor beside the values. Kernels read it each time that they run.

    Attributes:
        numbers: One int32 or int64 for each group.
        are_ends: Whether each is the row at which its group ends, or its number of rows.
    """

    numbers: Any
    are_ends: bool


Groups: TypeAlias = Iterable[SupportsIndex] | Literal["leading"] | DeviceGroups | None
Grouping: TypeAlias = tuple[int, ...] | DeviceGroups | None


def grouping_of(groups: Any, offsets: Any, x: Any, *, reads_gpus: bool = True) -> Grouping:
    """From the two options of a call on `x`. Counts that are on its GPU stay there."""
    if offsets is not None:
        if groups is not None:
            raise InvalidArgumentError("groups and offsets exclude each other")
        return DeviceGroups(
            np.array(offsets) if isinstance(offsets, list | tuple) else offsets, True
        )
    if groups is None or isinstance(groups, DeviceGroups):
        return groups
    if isinstance(groups, ResidentTensor) or (reads_gpus and _is_on_gpu(groups) and _is_on_gpu(x)):
        return DeviceGroups(groups, False)
    if isinstance(groups, str) and groups == "leading":
        return _leading(getattr(x, "shape", ()))
    try:
        return tuple(map(_index, groups.tolist() if hasattr(groups, "tolist") else groups))
    except TypeError as error:
        raise InvalidArgumentError(
            f"groups must be 'leading', or each group's number of rows: {error}"
        ) from None


def checked_rows(groups: DeviceGroups, all_rows: int) -> tuple[int, ...]:
    if isinstance(groups.numbers, ResidentTensor):
        raise InvalidArgumentError("the groups are resident; download the tensor first")
    numbers = adopt(groups.numbers, "the groups").tolist()
    ends = numbers if groups.are_ends else itertools.accumulate(numbers)
    spans = list(itertools.pairwise([0, *ends]))
    for index, (start, end) in enumerate(spans):
        if not start <= end <= all_rows:
            raise InvalidArgumentError(
                f"group {index} runs from row {start} to {end}, in a tensor of {all_rows} rows"
            )
    return tuple(end - start for start, end in spans)


def _index(count: Any) -> Any:
    """A symbolic count stays so."""
    is_symbolic = type(count).__name__ == "SymInt"
    return count if isinstance(count, int) or is_symbolic else operator.index(count)


def _is_on_gpu(tensor: Any) -> bool:
    return _frameworks.is_torch_tensor(tensor) and tensor.is_cuda


def _leading(shape: Sequence[int]) -> tuple[int, ...]:
    if len(shape) < 2:
        raise InvalidArgumentError(f"leading groups need 2 dimensions or more, not {len(shape)}")
    # Past the limit a plan is refused, and no huge tuple is made first.
    return (math.prod(shape[1:-1]),) * min(shape[0], _native.MAX_GROUPS + 1)
