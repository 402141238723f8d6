"""A tensor in MXFP8."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from mxq import _dtypes, _frameworks, _plans, _tensors
from mxq._errors import InvalidArgumentError, UnsupportedTensorError
from mxq._plans import GroupRows, Recipe
from mxq._resident import ResidentTensor, home_for
from mxq._statistics import DirectionStatistics

T = TypeVar("T")

PARTS = ("rowwise_data", "rowwise_scales", "colwise_data", "colwise_scales", "dbias")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class QuantizedTensor(Generic[T]):
    """The parts of a quantized tensor, and all that is needed to read them.

    `quantize` gives one, and parts from elsewhere can be put in one to dequantize them.
    If the parts are resident, leaving its `with` or `async with` block deletes them.

    Attributes:
        rowwise_data, colwise_data: FP8, in the original's shape. Neither is transposed.
        rowwise_scales, colwise_scales: E8M0 as uint8. They are flat unless they are compact.
        dbias: Each group's column sums, as float32 [groups, columns].
        dtype: The original's type, as a dtype of the parts' library. It may be given by name.
        scale_layout: The order of the scales.
        groups: The rows of each group, or None if there are no groups. It may be given in any
            form that `quantize` takes.
        rowwise_statistics, colwise_statistics: What quantizing found.
    """

    rowwise_data: T | None = None
    rowwise_scales: T | None = None
    colwise_data: T | None = None
    colwise_scales: T | None = None
    dbias: T | None = None
    dtype: Any = "bf16"
    scale_layout: str = "compact"
    groups: tuple[int, ...] | None = None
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
            object.__setattr__(self, "groups", _plans.group_rows(self.groups, self.shape))

    @property
    def parts(self) -> dict[str, T]:
        """The tensors that it has, by name."""
        return {name: getattr(self, name) for name in PARTS if getattr(self, name) is not None}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._data.shape)

    @property
    def element(self) -> str:
        """The FP8 type of the data, such as "e4m3"."""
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

    def group_offsets(self, part: str) -> list[int]:
        """Where each group starts among the flattened values of a part, and where the last ends."""
        if part not in self.parts:
            raise InvalidArgumentError(f"part is {part!r}; expected one of {list(self.parts)}")
        recipe = Recipe(self.element, "rceil", self.direction, self.scale_layout, part == "dbias")
        plan = _plans.quantize(self.shape, self.dtype, self.groups, recipe)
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
        groups = "" if self.groups is None else f" in {len(self.groups)} groups"
        parts = ", ".join(self.parts)
        return f"<QuantizedTensor {list(self.shape)}{groups}, {self.scale_layout}: {parts}>"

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
    groups: GroupRows,
    recipe: Recipe,
    statistics: Sequence[DirectionStatistics],
) -> dict[str, Any]:
    """Those of the QuantizedTensor that holds a plan's outputs."""
    has_rowwise, has_colwise = recipe.direction != "colwise", recipe.direction != "rowwise"
    colwise = 2 if has_rowwise else 0
    dbias = outputs[colwise + (2 if has_colwise else 0)] if recipe.dbias else None
    if dbias is not None and groups == () and not isinstance(dbias, ResidentTensor):
        dbias = dbias[:0]
    return {
        "rowwise_data": outputs[0] if has_rowwise else None,
        "rowwise_scales": outputs[1] if has_rowwise else None,
        "colwise_data": outputs[colwise] if has_colwise else None,
        "colwise_scales": outputs[colwise + 1] if has_colwise else None,
        "dbias": dbias,
        "dtype": dtype,
        "scale_layout": recipe.scale_layout,
        "groups": groups,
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
        raise InvalidArgumentError(f"{ways}; quantize both in one direction")
    if wanted is None:
        return shared[0]
    if not isinstance(wanted, str) or wanted not in shared:
        raise InvalidArgumentError(
            f"direction is {wanted!r}; expected {' or '.join(map(repr, shared))}"
        )
    return wanted


def parts_of(q: QuantizedTensor[Any], direction: str) -> tuple[Any, Any]:
    if direction == "rowwise":
        return q.rowwise_data, q.rowwise_scales
    return q.colwise_data, q.colwise_scales
