"""A tensor in MXFP8."""

import asyncio
import itertools
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from mxq import _dtypes, _options
from mxq._errors import InvalidArgumentError, UnsupportedTensorError
from mxq._plan import Plan
from mxq._resident import ResidentTensor, home_for
from mxq._statistics import DirectionStatistics

T = TypeVar("T")

PARTS = ("rowwise_data", "rowwise_scales", "colwise_data", "colwise_scales", "dbias")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class QuantizedTensor(Generic[T]):
    """The parts of a quantized tensor, and all that is needed to read them.

    `Client.quantize` gives one, and parts from elsewhere can be put in one to dequantize them.
    If the parts are resident, leaving its `with` or `async with` block deletes them.

    Attributes:
        rowwise_data, colwise_data: FP8, in the original's shape. Neither is transposed.
        rowwise_scales, colwise_scales: E8M0 as uint8. They are flat unless they are compact.
        dbias: Each group's column sums, as float32 [groups, columns].
        dtype: The original's type, as a dtype of the parts' library. It may be given by name.
        scale_layout: The order of the scales.
        groups: The rows of each group, or None if there are no groups. It may be given in any
            form that `Client.quantize` takes.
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
        dtype = home_for(self._data).native(_options.choose_float(self.dtype))
        object.__setattr__(self, "dtype", dtype)
        if self.groups is not None and not isinstance(self.groups, tuple):
            plan = plan_dequantize(self, direction=None, dtype=None)
            object.__setattr__(self, "groups", plan.encoding.groups)

    @property
    def parts(self) -> dict[str, T]:
        """The tensors that it has, by name."""
        return {name: part for name in PARTS if (part := getattr(self, name)) is not None}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._data.shape)

    @property
    def element(self) -> str:
        """The FP8 type of the data, such as "e4m3"."""
        name = _dtypes.name_of(getattr(self._data, "dtype", type(self._data)))
        for element in _dtypes.ELEMENTS:
            if element.name == name:
                return str(element.option)
        raise UnsupportedTensorError(
            f"the data is {name}; view it as the FP8 type that it holds, such as float8_e4m3fn"
        )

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
        plan = plan_dequantize(self, direction=None, dtype=None)
        width = plan.dtype_of(part).width
        sizes = (plan.group_bytes(part, rows) // width for rows in plan.encoding.groups)
        return list(itertools.accumulate(sizes, initial=0))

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


def check_quantized(q: object, label: str) -> None:
    if not isinstance(q, QuantizedTensor):
        raise UnsupportedTensorError(
            f"{label} is a {type(q).__name__}; expected QuantizedTensor, from quantize() or as "
            "QuantizedTensor(rowwise_data=..., rowwise_scales=...)"
        )


def plan_dequantize(q: QuantizedTensor[Any], direction: str | None, dtype: object) -> Plan:
    available = [way for way in ("rowwise", "colwise") if f"{way}_data" in q.parts]
    if direction not in (None, *available):
        raise InvalidArgumentError(
            f"direction is {direction!r}; expected {' or '.join(map(repr, available))}"
        )
    element = _dtypes.BY_OPTION[q.element]
    encoding = _options.make_encoding(
        q.shape, element, direction or available[0], q.scale_layout, q.groups
    )
    return Plan(encoding, _options.choose_float(q.dtype if dtype is None else dtype))
