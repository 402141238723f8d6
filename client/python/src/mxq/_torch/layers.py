"""The experts of an MoE layer, with all three of each Linear's products in MXFP8."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from mxq._errors import InvalidArgumentError
from mxq._functions import matmul, quantize
from mxq._groups import DeviceGroups, Grouping
from mxq._quantized import QuantizedTensor
from mxq._torch import operators

_Quantized = QuantizedTensor[Any]
_LAYOUT = "swizzled"


def checked_element(element: object) -> str:
    """Or a wrong one would show only in the backward pass."""
    if (option := operators.option_of(element)) not in operators.ELEMENTS:
        raise InvalidArgumentError(
            f"gradient_element is {element!r}; expected one of {[*operators.ELEMENTS]}"
        )
    return str(option)


def for_this_mode(*tensors: Any) -> list[Any]:
    """Under no_grad, a function is still told that its parameters need gradients."""
    keeps = torch.is_grad_enabled()
    return [each if keeps or not torch.is_tensor(each) else each.detach() for each in tensors]


def _quantize(x: Any, groups: Any, rowwise: bool, colwise: bool, **options: Any) -> _Quantized:
    direction = "both" if rowwise and colwise else "colwise" if colwise else "rowwise"
    return quantize(x, direction=direction, scale_layout=_LAYOUT, groups=groups, **options)


def _multiply(a: _Quantized, b: _Quantized, direction: str, dtype: Any) -> Any:
    # Compiled by PyTorch 2.11, a result that has been through an idle .to() gets a zero gradient.
    if dtype == torch.float16:
        return matmul(a, b, direction=direction).to(dtype)
    return matmul(a, b, direction=direction, dtype=dtype)


def _save(ctx: Any, groups: Grouping, quantized: list[_Quantized], *others: Any) -> None:
    """Going backward, only colwise parts are read. Autograd must know of all that is kept."""
    ctx.are_ends = groups.are_ends if isinstance(groups, DeviceGroups) else None
    ctx.rows = None if isinstance(groups, DeviceGroups) else groups
    numbers = torch.as_tensor(groups.numbers) if isinstance(groups, DeviceGroups) else None
    parts = [part for q in quantized for part in (q.colwise_data, q.colwise_scales)]
    ctx.save_for_backward(numbers, *parts, *others)


def _restore(ctx: Any) -> tuple[Grouping, list[Any]]:
    numbers, *tensors = ctx.saved_tensors
    return ctx.rows if numbers is None else DeviceGroups(numbers, ctx.are_ends), tensors


def _colwise(data: Any, scales: Any, groups: Any) -> _Quantized:
    return QuantizedTensor(
        colwise_data=data, colwise_scales=scales, scale_layout=_LAYOUT, groups=groups
    )


class GroupedLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, groups: Grouping, element: Any, block: str) -> Any:
        for_x, for_weight = ctx.needs_input_grad[:2]
        tokens = _quantize(x, groups, True, for_weight)
        experts = _quantize(weight, "leading", True, for_x, block=block)
        ctx.element, ctx.dtypes = element, (x.dtype, weight.dtype)
        _save(ctx, groups, [tokens, experts])
        return _multiply(tokens, experts, "rowwise", x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        for_x, for_weight = ctx.needs_input_grad[:2]
        groups, saved = _restore(ctx)
        gradient = _quantize(dy, groups, for_x, for_weight, element=ctx.element)
        dx = dw = None
        if for_x:
            dx = _multiply(
                gradient, _colwise(saved[2], saved[3], "leading"), "mixed", ctx.dtypes[0]
            )
        if for_weight:
            dw = _multiply(gradient, _colwise(saved[0], saved[1], groups), "colwise", ctx.dtypes[1])
        return dx, dw, None, None, None


class GroupedMlp(torch.autograd.Function):
    """The activation, and its backward, run in the pass that quantizes their result."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Any,
        w_in: Any,
        w_out: Any,
        row_weights: Any,
        groups: Grouping,
        act: str,
        element: Any,
        block: str,
    ) -> Any:
        for_x, for_in, for_out, for_rows = ctx.needs_input_grad[:4]
        tokens = _quantize(x, groups, True, for_in)
        first = _quantize(w_in, "leading", True, for_x, block=block)
        before = _multiply(tokens, first, "rowwise", x.dtype)
        hidden = _quantize(before, groups, True, for_out, act=act, row_weights=row_weights)
        second = _quantize(w_out, "leading", True, for_x or for_in or for_rows, block=block)
        ctx.act, ctx.element, ctx.dtypes = act, element, (w_in.dtype, w_out.dtype)
        _save(ctx, groups, [tokens, first, hidden, second], before, row_weights)
        return _multiply(hidden, second, "rowwise", x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        for_x, for_in, for_out, for_rows = ctx.needs_input_grad[:4]
        groups, saved = _restore(ctx)
        before, row_weights = saved[8:]
        goes_on = for_x or for_in or for_rows
        outer = _quantize(dy, groups, goes_on, for_out, element=ctx.element)
        dx = d_in = d_out = d_rows = None
        if for_out:
            d_out = _multiply(outer, _colwise(saved[4], saved[5], groups), "colwise", ctx.dtypes[1])
        if goes_on:
            d_hidden = _multiply(
                outer, _colwise(saved[6], saved[7], "leading"), "mixed", before.dtype
            )
            inner = _quantize(
                d_hidden,
                groups,
                for_x,
                for_in,
                element=ctx.element,
                dact=ctx.act,
                act_input=before,
                row_weights=row_weights,
            )
        if for_x:
            dx = _multiply(inner, _colwise(saved[2], saved[3], "leading"), "mixed", before.dtype)
        if for_in:
            d_in = _multiply(inner, _colwise(saved[0], saved[1], groups), "colwise", ctx.dtypes[0])
        if for_rows:
            gradient: Any = inner.row_weights_gradient
            d_rows = gradient.view(row_weights.shape).to(row_weights.dtype)
        return dx, d_in, d_out, d_rows, None, None, None, None
