"""How a tensor's rows divide into groups."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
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

    def check(self, rows: int) -> tuple[int, ...]:
        """Waits for the numbers, and gives each group's rows, if a tensor of `rows` has them."""
        if isinstance(self.numbers, ResidentTensor):
            raise InvalidArgumentError("the groups are resident; download the tensor first")
        numbers = adopt(self.numbers, "the groups").tolist()
        ends = numbers if self.are_ends else itertools.accumulate(numbers)
        spans = list(itertools.pairwise([0, *ends]))
        for index, (start, end) in enumerate(spans):
            if not start <= end <= rows:
                raise InvalidArgumentError(
                    f"group {index} runs from row {start} to {end}, in a tensor of {rows} rows"
                )
        return tuple(end - start for start, end in spans)


Groups: TypeAlias = Iterable[SupportsIndex] | Literal["leading"] | DeviceGroups | None
Grouping: TypeAlias = tuple[int, ...] | DeviceGroups | None


def grouping_of(groups: Any, offsets: Any, x: Any, *, reads_gpus: bool = True) -> Grouping:
    """From the two options of a call on `x`. Counts that are on its GPU stay there."""
    if offsets is not None:
        if groups is not None:
            raise InvalidArgumentError("groups and offsets exclude each other")
        if not isinstance(offsets, list | tuple):
            return _kept(DeviceGroups(offsets, True))
        return _counts_of(offsets, x) or DeviceGroups(np.array(offsets), True)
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


def check_shared(a: Grouping, b: Grouping) -> None:
    """The kernels read a's numbers for both. Others would pair b's values with the wrong scales."""
    if not isinstance(a, DeviceGroups) or not isinstance(b, DeviceGroups) or a.numbers is b.numbers:
        return
    if not (is_at_hand(a) and is_at_hand(b) and a.numbers.tolist() == b.numbers.tolist()):
        raise InvalidArgumentError(
            "a and b must have the same groups, and on a device, the same tensor of them; "
            "quantize b with groups=a.groups"
        )


def is_at_hand(groups: DeviceGroups) -> bool:
    """Whether reading its numbers would wait for nothing."""
    if _frameworks.is_torch_tensor(groups.numbers):
        return groups.numbers.is_cpu and not _frameworks.torch_support.is_watched()
    return isinstance(groups.numbers, np.ndarray)


def _kept(groups: DeviceGroups) -> DeviceGroups:
    """A result outlives its call, and the caller may fill the same tensor for the next."""
    if not is_at_hand(groups):
        return groups
    numbers = groups.numbers
    return replace(
        groups, numbers=numbers.copy() if isinstance(numbers, np.ndarray) else numbers.clone()
    )


def _counts_of(ends: Sequence[Any], x: Any) -> tuple[int, ...]:
    """Empty unless they cover x. Counts that the host knows can be cut, and so can stream."""
    rows = math.prod(getattr(x, "shape", ())[:-1])
    if not ends or not all(isinstance(end, int) for end in ends) or ends[-1] != rows:
        return ()
    counts = tuple(end - start for start, end in itertools.pairwise([0, *ends]))
    return counts if min(counts) >= 0 else ()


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


def count_of(groups: Grouping) -> Any:
    """A plan has at least one group."""
    return groups.numbers.shape[0] if isinstance(groups, DeviceGroups) else len(groups or (0,))
