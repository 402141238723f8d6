"""torch.ops.mxq, and mxq._eager's three functions as calls of them.

The operators take and give FP8 data as uint8. Much of PyTorch, opcheck included, cannot yet work on
FP8 tensors.
"""

import math
from collections.abc import Callable, Sequence
from numbers import Integral
from types import NoneType
from typing import Any

import torch

from mxq import _dtypes, _eager, _native, _plans
from mxq._errors import InvalidArgumentError, UnsupportedTensorError
from mxq._plans import Encoding, Recipe
from mxq._tensors import dtype_of
from mxq._torch.tensors import NATIVE

# Each form in which a caller may name a type.
_OPTIONS = {
    form: ours.option
    for ours, theirs in NATIVE.items()
    for form in (ours.option, ours.name, theirs)
    if ours.option
}
_ELEMENTS = {each.option: NATIVE[each] for each in _dtypes.ELEMENTS if each in NATIVE}

_library = torch.library.Library("mxq", "DEF")


def is_watched() -> bool:
    """Whether something compiles, traces or intercepts the operators that are called now."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def quantize(x: Any, act_input: Any, groups: Any, recipe: Recipe) -> tuple[list[Any], Any, Any]:
    if isinstance(groups, list | tuple):  # The counts may be symbolic.
        rows: Any = tuple(groups)
    else:
        rows = _plans.group_rows(groups, x.shape)
    element = _option_of(recipe.element)
    _expect(str, rule=recipe.rule, direction=recipe.direction, scale_layout=recipe.scale_layout)
    _expect((str, NoneType), act=recipe.act, dact=recipe.dact)
    _expect((torch.Tensor, NoneType), act_input=act_input)
    for count in rows or ():
        _expect((Integral, torch.SymInt), groups=count)
    outputs = list(torch.ops.mxq.quantize(x, act_input, rows, element, *recipe[1:]))
    for index in (0, 2) if recipe.direction == "both" else (0,):
        outputs[index] = outputs[index].view(_ELEMENTS[element])
    return outputs, x.dtype, rows


def dequantize(data: Any, scales: Any, groups: Any, dtype: object, *layout: str) -> Any:
    operands = data.view(torch.uint8), scales.view(torch.uint8), groups
    return torch.ops.mxq.dequantize(*operands, _option_of(data.dtype), _option_of(dtype), *layout)


def matmul(*arguments: Any) -> Any:
    parts, groups, (dtype, *layouts) = arguments[:4], arguments[4:6], arguments[6:]
    types = [_option_of(each) for each in (parts[0].dtype, parts[2].dtype, dtype)]
    return torch.ops.mxq.matmul(
        *[part.view(torch.uint8) for part in parts], *groups, *types, *layouts
    )


def _expect(classes: Any, **arguments: object) -> None:
    """The dispatcher would raise an exception of its own."""
    for name, value in arguments.items():
        if not isinstance(value, classes):
            raise InvalidArgumentError(f"{name} cannot be of the type {type(value).__name__} here")


def _option_of(wanted: object) -> Any:
    is_known = isinstance(wanted, str | torch.dtype) and wanted in _OPTIONS
    return _OPTIONS[wanted] if is_known else str(_dtypes.option_of(wanted))


def _define(schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> None:
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    # The dispatcher leaves out the arguments at the end that have their default values.
    defaults = [
        each.default_value for each in getattr(torch.ops.mxq, name).default._schema.arguments
    ]

    def completed(kernel: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: kernel(*arguments, *defaults[len(arguments) :])

    _library.impl(name, completed(real), "CompositeExplicitAutograd")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # No result has a gradient.
    torch.library.register_fake(f"mxq::{name}", completed(fake), lib=_library)


def _quantize(x: Any, act_input: Any, groups: Any, *recipe: Any) -> list[Any]:
    outputs = _eager.quantize(x, act_input, groups, Recipe(*recipe))[0]
    return [part.view(torch.uint8) if part.itemsize == 1 else part for part in outputs]


def _dequantize(data: Any, scales: Any, groups: Any, element: str, *options: Any) -> Any:
    return _eager.dequantize(_as_fp8(data, element), scales, _as_tuple(groups), *options)


def _matmul(*arguments: Any) -> Any:
    a, a_scales, b, b_scales, a_groups, b_groups, a_element, b_element, *options = arguments
    parts = _as_fp8(a, a_element), a_scales, _as_fp8(b, b_element), b_scales
    return _eager.matmul(*parts, _as_tuple(a_groups), _as_tuple(b_groups), *options)


def _as_fp8(data: Any, element: str) -> Any:
    if element not in _ELEMENTS:
        raise InvalidArgumentError(
            f"the element type is {element!r}; expected one of {[*_ELEMENTS]}"
        )
    if data.dtype != torch.uint8:
        raise UnsupportedTensorError(f"the data is {data.dtype}; view it as torch.uint8")
    return data.view(_ELEMENTS[element])


def _as_tuple(groups: Sequence[int] | None) -> tuple[int, ...] | None:
    return None if groups is None else tuple(groups)


# A plan cannot hold symbolic sizes. So each of these takes the types from the plan of an empty
# tensor, which checks the options too, and works out the shapes itself.


def _fake_quantize(x: Any, _act_input: Any, groups: Any, *options: Any) -> list[Any]:
    recipe = Recipe(*options)
    plan = _plans.quantize((0,) * x.ndim, dtype_of(x, "x"), None, recipe)
    rows = [math.prod(x.shape[:-1])] if groups is None else groups or [0]
    outputs = [
        x.new_empty(
            _shape_of(name, x.shape, rows, recipe.scale_layout),
            dtype=torch.uint8 if dtype.width == 1 else NATIVE[dtype],
        )
        for name, dtype, *_ in plan.outputs
    ]
    dtype, shape = _plans.REPORT
    return [*outputs, x.new_empty(shape, dtype=NATIVE[dtype])] if plan.report_errors else outputs


def _shape_of(part: str, shape: Any, rows: Sequence[Any], scale_layout: str) -> Any:
    *leading, cols = shape
    if not part.endswith("_scales"):
        return (len(rows), cols) if part == "dbias" else shape

    def padded(size: Any, step: int = _native.padding_of(scale_layout)) -> Any:
        return (size + step - 1) // step * step

    block = _native.BLOCK_SIZE
    if scale_layout != "compact":
        return (sum(map(padded, rows)) * (padded(cols) // block),)
    if part == "rowwise_scales":
        return (*leading, padded(cols, block) // block)
    return sum(padded(count, block) // block for count in rows), cols


def _fake_dequantize(
    data: Any, _scales: Any, _groups: Any, element: str, dtype: str, *layout: str
) -> Any:
    plan = _plans.dequantize(_empty_encoding(_as_fp8(data, element), *layout), dtype)
    return data.new_empty(data.shape, dtype=NATIVE[plan.outputs[0].dtype])


def _fake_matmul(*arguments: Any) -> Any:
    a, _, b, _, groups, _, a_element, b_element, dtype, direction, a_layout, b_layout = arguments
    a, b = _as_fp8(a, a_element), _as_fp8(b, b_element)
    operands = _empty_encoding(a, direction, a_layout), _empty_encoding(b, direction, b_layout)
    plan = _plans.matmul(*operands, dtype)
    count = len(groups) if groups else 1
    if direction == "rowwise":
        shape = *a.shape[:-1], math.prod(b.shape[:-1]) // count
    else:
        shape = count, a.shape[-1], b.shape[-1]
    return a.new_empty(shape, dtype=NATIVE[plan.outputs[0].dtype])


def _empty_encoding(data: Any, direction: str, scale_layout: str) -> Encoding:
    return Encoding((0, 0), _dtypes.BY_NATIVE[data.dtype], None, direction, scale_layout)


if hasattr(torch.library, "register_fake"):  # Importing an older PyTorch must not fail.
    _define(
        "quantize(Tensor x, Tensor? act_input=None, SymInt[]? groups=None, str element='e4m3', "
        "str rule='rceil', str direction='rowwise', str scale_layout='compact', bool dbias=False, "
        "str? act=None, str? dact=None, bool report_errors=False) -> Tensor[]",
        _quantize,
        _fake_quantize,
    )
    _define(
        "dequantize(Tensor data, Tensor scales, SymInt[]? groups=None, str element='e4m3', "
        "str dtype='bf16', str direction='rowwise', str scale_layout='compact') -> Tensor",
        _dequantize,
        _fake_dequantize,
    )
    _define(
        "matmul(Tensor a_data, Tensor a_scales, Tensor b_data, Tensor b_scales, "
        "SymInt[]? a_groups=None, SymInt[]? b_groups=None, str a_element='e4m3', "
        "str b_element='e4m3', str dtype='f32', str direction='rowwise', "
        "str a_scale_layout='compact', str b_scale_layout='compact') -> Tensor",
        _matmul,
        _fake_matmul,
    )
