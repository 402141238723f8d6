"""A tensor in one of the block formats."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Generic, NamedTuple, Self, TypeVar

from mxq import _dtypes, _frameworks, _plans, _tensors
from mxq._errors import InvalidArgumentError, UnsupportedTensorError
from mxq._groups import DeviceGroups, Grouping, check_shared, grouping_of
from mxq._plans import Recipe
from mxq._resident import ResidentTensor, home_for
from mxq._statistics import DirectionStatistics

T = TypeVar("T")

PARTS = (
    "rowwise_data",
    "rowwise_scales",
    "colwise_data",
    "colwise_scales",
    "dbias",
    "row_weights_gradient",
    "tensor_scales",
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class QuantizedTensor(Generic[T]):
    """The parts of a quantized tensor, and all that is needed to read them.

    `quantize` gives one, and parts from elsewhere can be put in one to dequantize them.
    If the parts are resident, leaving its `with` or `async with` block deletes them.

    Attributes:
        rowwise_data, colwise_data: FP8, in the tensor's shape. With `transpose_colwise`, the
            second is [columns, rows]. FP4 is uint8, with two values in each.
        rowwise_scales, colwise_scales: E8M0 as uint8, e4m3 in NVFP4, or float32 in the formats
            "fp8-channel" and "fp8-block". They are flat unless they are compact.
        tensor_scales: NVFP4's scale for each group, as float32.
        format: As in `quantize`.
        dbias: Each group's column sums, as float32 [groups, columns].
        row_weights_gradient: That of the `row_weights` of a gated `dact`, as float32.
        dtype: The original's type, as a dtype of the parts' library. It may be given by name.
        scale_layout: The order of the scales.
        groups: The rows of each group, DeviceGroups, or None if there are no groups. It may be
            given in any form that `quantize` takes.
        original_shape: The tensor's, if its data does not show it: one that is no matrix and has
            only transposed data, or FP4 of an odd number of columns.
        rowwise_statistics, colwise_statistics: What quantizing found.
    """

    rowwise_data: T | None = None
    rowwise_scales: T | None = None
    colwise_data: T | None = None
    colwise_scales: T | None = None
    dbias: T | None = None
    row_weights_gradient: T | None = None
    tensor_scales: T | None = None
    format: str = "mxfp8"
    dtype: Any = "bf16"
    scale_layout: str = "compact"
    groups: Grouping = None
    transpose_colwise: bool = False
    original_shape: tuple[int, ...] | None = None
    rowwise_statistics: DirectionStatistics | None = None
    colwise_statistics: DirectionStatistics | None = None

    def __post_init__(self) -> None:
        for way in ("rowwise", "colwise"):
            if (f"{way}_data" in self.parts) != (f"{way}_scales" in self.parts):
                raise InvalidArgumentError(f"{way}_data and {way}_scales must be given together")
        if self._data is None:
            raise InvalidArgumentError("a QuantizedTensor needs rowwise or colwise data and scales")
        for name, part in self.parts.items():
            if not isinstance(part, ResidentTensor) and not _frameworks.is_torch_tensor(part):
                object.__setattr__(self, name, _tensors.adopt(part, name))
        wanted = _dtypes.option_of(self.dtype)
        if wanted not in ("bf16", "f16", "f32"):
            raise InvalidArgumentError(f"dtype is {self.dtype!r}; expected 'bf16', 'f16' or 'f32'")
        dtype = home_for(self._data).native(_dtypes.BY_OPTION[wanted])
        object.__setattr__(self, "dtype", dtype)
        if not isinstance(self.groups, tuple):
            like = (
                self._data if self.rowwise_data is not None or not self.transpose_colwise else self
            )
            object.__setattr__(self, "groups", grouping_of(self.groups, None, like))

    @property
    def parts(self) -> dict[str, T]:
        """The tensors that it has, by name."""
        return {name: getattr(self, name) for name in PARTS if getattr(self, name) is not None}

    @property
    def shape(self) -> tuple[int, ...]:
        if self.rowwise_data is None and self.transpose_colwise:
            return tuple(self.original_shape or self._data.shape[::-1])
        if self.format in _plans.FP4 and self._data.shape:
            *leading, pairs = self._data.shape
            return tuple(self.original_shape or (*leading, 2 * pairs))
        return tuple(self._data.shape)

    @property
    def element(self) -> str:
        """The type of the data's values, such as "e4m3"."""
        if self.format in _plans.FP4:
            return "e2m1"
        element = _dtypes.BY_NATIVE.get(self._data.dtype)
        if element not in _dtypes.ELEMENTS:
            raise _plans.not_fp8(_dtypes.name_of(self._data.dtype))
        return str(element.option)

    @property
    def direction(self) -> str:
        """Which way its blocks run: "rowwise", "colwise" or "both"."""
        if self.rowwise_data is None:
            return "colwise"
        return "rowwise" if self.colwise_data is None else "both"

    def check_groups(self) -> tuple[int, ...] | None:
        """Gives the rows of each group. For DeviceGroups it waits, and raises if they are wrong."""
        if isinstance(self.groups, DeviceGroups):
            return self.groups.check(math.prod(self.shape[:-1]))
        return self.groups

    def group_offsets(self, part: str) -> list[int]:
        """Where each group starts among the flattened values of a part, and where the last ends.

        In transposed data, they are the columns at which the groups start.
        """
        if part not in self.parts:
            raise InvalidArgumentError(f"part is {part!r}; expected one of {list(self.parts)}")
        rows, shape = self.check_groups(), self.shape
        if part == "row_weights_gradient" or (part == "colwise_data" and self.transpose_colwise):
            return [0, *accumulate((math.prod(shape[:-1]),) if rows is None else rows)]
        recipe = Recipe(
            None, None, self.direction, self.scale_layout, part == "dbias", format=self.format
        )
        plan = _plans.quantize((sum(rows), shape[-1]) if rows else shape, self.dtype, rows, recipe)
        (width,) = (output.dtype.width for output in plan.outputs if output.name == part)
        offsets = [offset // width for offset in plan.native.group_offsets(part)]
        return offsets[:1] if self.groups == () else offsets

    def to_torchao(self) -> Any:
        """Its rowwise parts as torchao's MXTensor, in the same memory."""
        return _frameworks.import_torch_support().to_torchao(self)

    @classmethod
    def from_torchao(cls, tensor: Any) -> "QuantizedTensor[Any]":
        """The parts of torchao's MXTensor, in the same memory."""
        return cls(**_frameworks.import_torch_support().from_torchao(tensor))

    def __repr__(self) -> str:
        groups = "" if self.groups is None else " in device groups"
        if isinstance(self.groups, tuple):
            groups = f" in {len(self.groups)} groups"
        parts = ", ".join(self.parts)
        form = "" if self.format == "mxfp8" else f"{self.format} "
        return f"<QuantizedTensor {form}{list(self.shape)}{groups}, {self.scale_layout}: {parts}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with ExitStack() as stack:
            for part in self.parts.values():
                if isinstance(part, ResidentTensor):
                    stack.enter_context(part)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.__exit__)

    @property
    def _data(self) -> Any:
        return self.colwise_data if self.rowwise_data is None else self.rowwise_data


def fields_of(
    outputs: Sequence[Any],
    dtype: Any,
    groups: Grouping,
    shape: tuple[int, ...],
    has_gradient: bool,
    recipe: Recipe,
    statistics: Sequence[DirectionStatistics],
) -> dict[str, Any]:
    """Those of the QuantizedTensor that holds a plan's outputs. `shape` is that of its values."""
    has_rowwise, has_colwise = recipe.direction != "colwise", recipe.direction != "rowwise"
    colwise = 2 if has_rowwise else 0
    sums = colwise + (2 if has_colwise else 0)
    dbias = outputs[sums] if recipe.dbias else None
    if dbias is not None and groups == () and not isinstance(dbias, ResidentTensor):
        dbias = dbias[:0]
    original_shape = None
    if recipe.transpose_colwise and not has_rowwise:
        original_shape = (*shape[:-1], outputs[0].shape[0])
    elif recipe.format in _plans.FP4 and recipe.cols_after(shape[-1]) % 2:
        original_shape = (*shape[:-1], recipe.cols_after(shape[-1]))
    is_nvfp4 = recipe.format == "nvfp4"
    return {
        "rowwise_data": outputs[0] if has_rowwise else None,
        "rowwise_scales": outputs[1] if has_rowwise else None,
        "colwise_data": outputs[colwise] if has_colwise else None,
        "colwise_scales": outputs[colwise + 1] if has_colwise else None,
        "dbias": dbias,
        "row_weights_gradient": outputs[sums + recipe.dbias] if has_gradient else None,
        "tensor_scales": outputs[sums + recipe.dbias + has_gradient] if is_nvfp4 else None,
        "format": recipe.format,
        "dtype": dtype,
        "scale_layout": recipe.scale_layout,
        "groups": groups,
        "transpose_colwise": recipe.transpose_colwise,
        "original_shape": original_shape,
        "rowwise_statistics": statistics[0] if has_rowwise else None,
        "colwise_statistics": statistics[-1] if has_colwise else None,
    }


def unchecked(fields: dict[str, Any]) -> QuantizedTensor[Any]:
    """The constructor's checks would take longer than a launch does."""
    q: QuantizedTensor[Any] = object.__new__(QuantizedTensor)
    object.__setattr__(q, "__dict__", fields)
    return q


def choose_direction(wanted: str | None, **operands: QuantizedTensor[Any]) -> str:
    """One that all of them have."""
    shared = ["rowwise", "colwise"]
    for label, q in operands.items():
        if not isinstance(q, QuantizedTensor):
            raise UnsupportedTensorError(
                f"{label} is a {type(q).__name__}; expected QuantizedTensor, from quantize() or as "
                "QuantizedTensor(rowwise_data=..., rowwise_scales=...)"
            )
        shared = [way for way in shared if q.direction in (way, "both")]
    if not shared:
        ways = " and ".join(f"{label} is {q.direction}" for label, q in operands.items())
        raise InvalidArgumentError(
            f"{ways}; quantize both in one direction, or see direction='mixed'"
        )
    if wanted is None:
        return shared[0]
    if not isinstance(wanted, str) or wanted not in shared:
        raise InvalidArgumentError(
            f"direction is {wanted!r}; expected {' or '.join(map(repr, shared))}"
        )
    return wanted


class Side(NamedTuple):
    """One direction of a quantized tensor, or an unquantized one, which has no scales."""

    data: Any
    scales: Any
    groups: Grouping
    direction: str
    scale_layout: str
    shape: tuple[int, ...] | None = None  # The tensor's, if the data is transposed or FP4.
    format: str = "mxfp8"
    tensor_scales: Any = None

    @property
    def is_transposed(self) -> bool:
        return self.shape is not None and self.direction == "colwise"


def side_of(q: QuantizedTensor[Any], direction: str) -> Side:
    if direction == "rowwise":
        data, scales, shows_shape = q.rowwise_data, q.rowwise_scales, q.format not in _plans.FP4
    else:
        data, scales, shows_shape = q.colwise_data, q.colwise_scales, not q.transpose_colwise
    shape = None if shows_shape else q.shape
    return Side(data, scales, q.groups, direction, q.scale_layout, shape, q.format, q.tensor_scales)


def sides_of(
    a: Any, b: QuantizedTensor[Any], direction: str | None, groups: Grouping
) -> tuple[Side, Side]:
    """Those that a matmul reads. `groups` are for an `a` that is not quantized."""
    is_mixed = isinstance(direction, str) and direction == "mixed"
    if is_mixed or not isinstance(a, QuantizedTensor):
        of_b = side_of(b, choose_direction("colwise" if is_mixed else direction, b=b))
    if not isinstance(a, QuantizedTensor):
        if of_b.direction == "colwise" and not is_mixed:
            raise InvalidArgumentError("an a that is not quantized takes 'rowwise' or 'mixed'")
        return Side(a, None, groups, "rowwise", "compact"), of_b
    if groups is not None:
        raise InvalidArgumentError("a has groups of its own; groups and offsets are for bfloat16")
    if is_mixed:
        return side_of(a, choose_direction("rowwise", a=a)), of_b
    direction = choose_direction(direction, a=a, b=b)
    if direction == "colwise":
        check_shared(a.groups, b.groups)
    return side_of(a, direction), side_of(b, direction)
