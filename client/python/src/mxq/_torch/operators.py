"""torch.ops.mxq, and mxq._eager's three functions as calls of them.

The operators take and give FP8 data as uint8. Much of PyTorch, opcheck included, cannot yet work on
FP8 tensors.
"""

from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

import torch

from mxq import _dtypes, _eager
from mxq._errors import InvalidArgumentError, UnsupportedTensorError
from mxq._groups import DeviceGroups, Grouping
from mxq._plans import FP4, Recipe
from mxq._quantized import Side
from mxq._torch import shapes
from mxq._torch.tensors import NATIVE

# Each form in which a caller may name a type.
_OPTIONS = {
    form: ours.option
    for ours, theirs in NATIVE.items()
    for form in (ours.option, ours.name, theirs)
    if ours.option
}
ELEMENTS = {each.option: NATIVE[each] for each in _dtypes.ELEMENTS if each in NATIVE}

_library = torch.library.Library("mxq", "DEF")


def is_watched() -> bool:
    """Whether something compiles, traces or intercepts the operators that are called now."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def quantize(
    x: Any,
    act_input: Any,
    row_weights: Any,
    scales: Any,
    column_weights: Any,
    groups: Grouping,
    recipe: Recipe,
) -> tuple[list[Any], Any]:
    element = None if recipe.element is None else option_of(recipe.element)
    _expect(str, format=recipe.format, direction=recipe.direction, scale_layout=recipe.scale_layout)
    _expect(str, block=recipe.block)
    _expect((str, NoneType), rule=recipe.rule, act=recipe.act, dact=recipe.dact)
    _expect(
        (torch.Tensor, NoneType),
        act_input=act_input,
        row_weights=row_weights,
        column_weights=column_weights,
    )
    rows, counts, offsets = _flatten(groups)
    if scales is not None:
        scales = torch.as_tensor(scales, dtype=torch.float32, device=x.device)
    rest = *recipe[1:-1], row_weights, counts, offsets, recipe.format, scales, column_weights
    outputs = list(torch.ops.mxq.quantize(x, act_input, rows, element, *rest))
    if recipe.format == "nvfp4":
        outputs[1] = outputs[1].view(ELEMENTS["e4m3"])
    elif recipe.format != "mxfp4":
        for index in (0, 2) if recipe.direction == "both" else (0,):
            outputs[index] = outputs[index].view(ELEMENTS[element or "e4m3"])
    return outputs, x


def dequantize(side: Side, dtype: object) -> Any:
    rows, counts, offsets = _flatten(side.groups)
    return torch.ops.mxq.dequantize(
        side.data.view(torch.uint8),
        _scales_of(side),
        rows,
        option_of(side.data.dtype),
        option_of(dtype),
        side.direction,
        side.scale_layout,
        side.shape,
        counts,
        offsets,
        side.format,
        side.tensor_scales,
    )


def matmul(a: Side, b: Side, dtype: object) -> Any:
    _expect(torch.Tensor, a=a.data)
    if a.format != "mxfp8":
        raise InvalidArgumentError(f"matmul is not offered with an a in {a.format}")
    a_rows, counts, offsets = _flatten(a.groups)
    is_shared = a.direction == "colwise" and isinstance(a.groups, DeviceGroups)
    if isinstance(b.groups, DeviceGroups) != is_shared:
        raise InvalidArgumentError("only a colwise a shares its device groups with b, and it must")
    return torch.ops.mxq.matmul(
        a.data if a.scales is None else a.data.view(torch.uint8),
        None if a.scales is None else a.scales.view(torch.uint8),
        b.data.view(torch.uint8),
        _scales_of(b),
        a_rows,
        _flatten(b.groups)[0],
        option_of(a.data.dtype),
        option_of(b.data.dtype),
        option_of(dtype),
        a.direction if a.direction == b.direction else "mixed",
        a.scale_layout,
        b.scale_layout,
        a.shape,
        b.shape,
        counts,
        offsets,
        b.format,
        b.tensor_scales,
    )


def _scales_of(side: Side) -> Any:
    if side.format == "nvfp4" and side.scales.dtype != ELEMENTS["e4m3"]:
        raise InvalidArgumentError(f"the scales are {side.scales.dtype}; nvfp4 has float8_e4m3fn")
    return _without_fp8(side.scales)


def _without_fp8(tensor: Any) -> Any:
    return tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor


def _flatten(groups: Grouping) -> tuple[Any, Any, Any]:
    """As an operator's `groups`, `counts` and `offsets`."""
    if not isinstance(groups, DeviceGroups):
        return groups, None, None
    numbers = torch.as_tensor(groups.numbers)
    return (None, None, numbers) if groups.are_ends else (None, numbers, None)


def _expect(classes: Any, **arguments: object) -> None:
    """The dispatcher would raise an exception of its own."""
    for name, value in arguments.items():
        if not isinstance(value, classes):
            raise InvalidArgumentError(f"{name} cannot be of the type {type(value).__name__} here")


def option_of(wanted: object) -> Any:
    is_known = isinstance(wanted, str | torch.dtype) and wanted in _OPTIONS
    return _OPTIONS[wanted] if is_known else str(_dtypes.option_of(wanted))


def _define(
    schema: str, read: Callable[..., Any], real: Callable[..., Any], fake: Callable[..., Any]
) -> None:
    """`read` turns the operator's arguments into those of the other two."""
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    # The dispatcher leaves out the arguments at the end that have their default values.
    defaults = [
        each.default_value for each in getattr(torch.ops.mxq, name).default._schema.arguments
    ]

    def completed(kernel: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: kernel(*read(*arguments, *defaults[len(arguments) :]))

    _library.impl(name, completed(real), "CompositeExplicitAutograd")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # No result has a gradient.
    torch.library.register_fake(f"mxq::{name}", completed(fake), lib=_library)


def _read_quantize(x: Any, act_input: Any, rows: Any, *rest: Any) -> tuple[Any, ...]:
    *options, row_weights, counts, offsets, form, scales, column_weights = rest
    recipe = Recipe(*options)._replace(format=form)
    return (
        x,
        act_input,
        row_weights,
        scales,
        column_weights,
        _grouping(rows, counts, offsets),
        recipe,
    )


def _quantize(*arguments: Any) -> list[Any]:
    outputs = _eager.quantize(*arguments, may_alias=False)[0]  # type: ignore[misc]
    return [_without_fp8(part) for part in outputs]


def _read_dequantize(*arguments: Any) -> tuple[Side, str]:
    data, scales, rows, element, dtype, direction, layout, shape, counts, offsets = arguments[:10]
    side = Side(
        data, scales, _grouping(rows, counts, offsets), direction, layout, shape, *arguments[10:]
    )
    return _typed(side, element), dtype


def _read_matmul(*arguments: Any) -> tuple[Side, Side, str]:
    a, a_scales, b, b_scales, a_rows, b_rows, a_element, b_element, dtype = arguments[:9]
    direction, a_layout, b_layout, a_shape, b_shape, counts, offsets = arguments[9:16]
    a_way, b_way = ("rowwise", "colwise") if direction == "mixed" else (direction, direction)
    a_groups = _grouping(a_rows, counts, offsets)
    is_shared = a_way == "colwise" and isinstance(a_groups, DeviceGroups) and b_rows is None
    b_groups = a_groups if is_shared else _as_tuple(b_rows)
    of_a = Side(a, a_scales, a_groups, a_way, a_layout, a_shape)
    of_b = Side(b, b_scales, b_groups, b_way, b_layout, b_shape, *arguments[16:])
    return of_a if a_scales is None else _typed(of_a, a_element), _typed(of_b, b_element), dtype


def _typed(side: Side, element: str) -> Side:
    """From an operator's arguments, whose FP8 is uint8."""
    data, scales, shape = side.data, side.scales, _as_tuple(side.shape)
    if side.format not in FP4:
        return side._replace(data=_as_fp8(data, element), shape=shape)
    scales = _as_fp8(scales, "e4m3") if side.format == "nvfp4" else scales
    return side._replace(scales=scales, shape=shape or (*data.shape[:-1], 2 * data.shape[-1]))


def _grouping(rows: Any, counts: Any, offsets: Any) -> Grouping:
    if sum(each is not None for each in (rows, counts, offsets)) > 1:
        raise InvalidArgumentError("groups, counts and offsets exclude each other")
    if counts is None and offsets is None:
        return _as_tuple(rows)
    return DeviceGroups(offsets if counts is None else counts, counts is None)


def _as_fp8(data: Any, element: str) -> Any:
    if element not in ELEMENTS:
        raise InvalidArgumentError(
            f"the element type is {element!r}; expected one of {[*ELEMENTS]}"
        )
    if data.dtype != torch.uint8:
        raise UnsupportedTensorError(f"the data is {data.dtype}; view it as torch.uint8")
    return data.view(ELEMENTS[element])


def _as_tuple(sizes: Sequence[int] | None) -> tuple[int, ...] | None:
    return None if sizes is None else tuple(sizes)


if hasattr(torch.library, "register_fake"):  # Importing an older PyTorch must not fail.
    _GROUPS = "Tensor? counts=None, Tensor? offsets=None"
    _FORMAT = "str format='mxfp8', Tensor? tensor_scales=None"
    _define(
        "quantize(Tensor x, Tensor? act_input=None, SymInt[]? groups=None, str? element=None, "
        "str? rule=None, str direction='rowwise', str scale_layout='compact', bool dbias=False, "
        "str? act=None, str? dact=None, bool report_errors=False, bool transpose_colwise=False, "
        f"str block='1x32', Tensor? row_weights=None, {_GROUPS}, {_FORMAT}, "
        "Tensor? column_weights=None) -> Tensor[]",
        _read_quantize,
        _quantize,
        shapes.quantize,
    )
    _define(
        "dequantize(Tensor data, Tensor scales, SymInt[]? groups=None, str element='e4m3', "
        "str dtype='bf16', str direction='rowwise', str scale_layout='compact', "
        f"SymInt[]? transposed_from=None, {_GROUPS}, {_FORMAT}) -> Tensor",
        _read_dequantize,
        _eager.dequantize,
        shapes.dequantize,
    )
    _define(
        "matmul(Tensor a_data, Tensor? a_scales, Tensor b_data, Tensor b_scales, "
        "SymInt[]? a_groups=None, SymInt[]? b_groups=None, str a_element='e4m3', "
        "str b_element='e4m3', str dtype='f32', str direction='rowwise', "
        "str a_scale_layout='compact', str b_scale_layout='compact', "
        f"SymInt[]? a_transposed_from=None, SymInt[]? b_transposed_from=None, {_GROUPS}, "
        "str b_format='mxfp8', Tensor? b_tensor_scales=None) -> Tensor",
        _read_matmul,
        _eager.matmul,
        shapes.matmul,
    )
