"""The engine's plans, from a call's options. They check those, and describe every operand."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple, TypeAlias

from mxq import _dtypes, _native
from mxq._dtypes import Dtype, option_of
from mxq._errors import InvalidArgumentError, UnsupportedTensorError


@dataclass(frozen=True, slots=True)
class OnDevice:
    count: int
    are_ends: bool
    are_int64: bool


GroupsKey: TypeAlias = tuple[int, ...] | OnDevice | None
Shape: TypeAlias = tuple[int, ...]

# The tensor that a kernel adds its statistics to. Only the engine reads it.
REPORT = _dtypes.BY_STORED["F64"], (_native.STATISTICS_BYTES // 8,)

FP4 = "mxfp4", "nvfp4"  # Their data is uint8, with two values in each.
_GATED = tuple(_native.GATED_ACTIVATIONS)


class Recipe(NamedTuple):
    """The options of `quantize` that are no tensors and no sizes."""

    element: Any = None
    rule: str | None = None
    direction: str = "rowwise"
    scale_layout: str = "compact"
    dbias: bool = False
    act: str | None = None
    dact: str | None = None
    report_errors: bool = False
    transpose_colwise: bool = False
    block: str = "1x32"
    format: str = "mxfp8"

    def cols_after(self, cols: Any) -> Any:
        """The result's, for an input of `cols`."""
        if (self.act or self.dact) not in _GATED:
            return cols
        return cols * 2 if self.dact else cols // 2


class Encoding(NamedTuple):
    """All that is needed to read one direction's data and scales."""

    shape: Shape
    element: Dtype
    groups: GroupsKey
    direction: str
    scale_layout: str
    transposed: bool = False
    format: str = "mxfp8"


class Operand(NamedTuple):
    name: str
    dtype: Dtype
    shape: Shape
    strides: Shape  # In values, if it is contiguous.
    takes_row_stride: bool

    @classmethod
    def of(cls, name: str, dtype: Dtype, shape: Sequence[int], is_matrix: bool) -> "Operand":
        strides = [1] * len(shape)
        for axis in range(len(shape) - 1, 0, -1):
            strides[axis - 1] = strides[axis] * (shape[axis] or 1)
        return cls(name, dtype, tuple(shape), tuple(strides), is_matrix)

    def check(self, dtype: Dtype, shape: Shape) -> None:
        if dtype is self.dtype and shape == self.shape:
            return
        if self.name == "column_weights" and dtype is self.dtype and (1, *shape) == self.shape:
            return
        # Other libraries give padded scales, which are flat here, various shapes. Compact ones that
        # have only the right size are most likely in another layout.
        if (
            self.name.endswith("_scales")
            and (dtype is self.dtype or {dtype, self.dtype} == {*_dtypes.SCALES})
            and math.prod(shape) == math.prod(self.shape)
            and (len(self.shape) == 1 or shape[-1:] == self.shape[-1:])
        ):
            return
        raise InvalidArgumentError(
            f"{self.name} is {dtype.name} {list(shape)}; "
            f"expected {self.dtype.name} {list(self.shape)}"
        )


@dataclass(frozen=True, slots=True)
class Plan:
    native: _native.Plan
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    workspace_bytes: int
    scratch_bytes: int  # On a GPU.
    report_errors: bool


def key_of(groups: Any, dtype: Dtype, shape: Shape) -> OnDevice:
    """What a plan needs to know of DeviceGroups, whose numbers have this type and shape."""
    if dtype.name not in ("int32", "int64") or len(shape) != 1 or shape[0] == 0:
        raise InvalidArgumentError(
            f"the tensor of {'offsets' if groups.are_ends else 'groups'} is {dtype.name} "
            f"{list(shape)}; expected one int32 or int64 for each group, and not none"
        )
    return OnDevice(shape[0], groups.are_ends, dtype.width == 8)


def _remembered(make: Callable[..., Plan]) -> Callable[..., Plan]:
    """A layer asks for the same plan at every step."""
    cached = functools.lru_cache(maxsize=256)(make)

    def plan(*arguments: Any) -> Plan:
        try:
            return cached(*arguments)
        except TypeError:  # An option cannot be hashed, which the engine words better.
            pass
        return make(*arguments)

    return plan


@_remembered
def quantize(
    shape: Shape,
    dtype: Any,
    groups: GroupsKey,
    recipe: Recipe,
    weighted: bool = False,
    scaled: bool = False,
    has_column_weights: bool = False,
) -> Plan:
    if isinstance(dtype, Dtype) and dtype not in _dtypes.FLOATS:
        raise UnsupportedTensorError(
            f"x has the dtype {dtype.name}; expected bfloat16, float16 or float32, so convert it "
            "first, as with .float() or .astype(numpy.float32)"
        )
    element, rule, direction, layout, dbias, act, dact, report_errors, transposed, block, form = (
        recipe
    )
    if act is not None and dact is not None:
        raise InvalidArgumentError("act and dact exclude each other")
    native = _native.Plan.quantize(
        _encoding(shape, option_of(element), groups, direction, layout, transposed, form),
        dtype.option if isinstance(dtype, Dtype) else option_of(dtype),
        rule,
        next((name for name in (act, dact) if name is not None), "none"),
        backward=dact is not None,
        dbias=dbias,
        row_weights=weighted,
        report_errors=report_errors,
        block=block,
        given_scales=scaled,
        column_weights=has_column_weights,
    )
    return _describe(native, report_errors)


@_remembered
def dequantize(encoding: Encoding, dtype: object) -> Plan:
    return _describe(_native.Plan.dequantize(_native_encoding(encoding), option_of(dtype)))


@_remembered
def matmul(a: Encoding, b: Encoding, dtype: object) -> Plan:
    is_unquantized = a.element is _dtypes.BF16
    of_a = _native_encoding(a._replace(element=_dtypes.E4M3) if is_unquantized else a)
    plan = _native.Plan.matmul(of_a, _native_encoding(b), option_of(dtype), is_unquantized)
    return _describe(plan)


def _native_encoding(encoding: Encoding) -> _native.Encoding:
    shape, element, groups, direction, scale_layout, transposed, form = encoding
    if element not in _dtypes.ELEMENTS and form not in FP4:
        raise not_fp8(element.name)
    return _encoding(shape, element.option, groups, direction, scale_layout, transposed, form)


def not_fp8(name: str) -> Exception:
    return UnsupportedTensorError(
        f"the data is {name}; view it as the FP8 type that it holds, such as float8_e4m3fn, or "
        "give the format of FP4"
    )


def _encoding(
    shape: Shape,
    element: object,
    groups: Any,
    direction: Any,
    scale_layout: Any,
    transposed: bool,
    form: Any,
) -> _native.Encoding:
    if not shape:
        raise InvalidArgumentError("a scalar has no blocks; reshape it to one dimension")
    rows: Shape = ()
    on_device = OnDevice(0, False, False)
    if isinstance(groups, OnDevice):
        on_device = groups
    elif groups is not None:
        rows = groups or (0,)  # A plan has at least one group.
    try:
        return _native.Encoding(
            shape, rows, form, element, direction, scale_layout, transposed, astuple(on_device)
        )
    except TypeError:
        raise InvalidArgumentError(
            "the shape or a group has a size that no tensor can have"
        ) from None


def _describe(native: _native.Plan, report_errors: bool = False) -> Plan:
    def operands(described: list[tuple[str, str, list[int], bool]]) -> tuple[Operand, ...]:
        return tuple(
            Operand.of(_LABELS.get(name, name), _dtypes.BY_STORED[stored], shape, is_matrix)
            for name, stored, shape, is_matrix in described
        )

    inputs, outputs = operands(native.inputs()), operands(native.outputs())
    sizes = native.workspace_bytes(), _native.scratch_bytes(native)
    return Plan(native, inputs, outputs, *sizes, report_errors)


_LABELS = {"activation_input": "act_input"}
