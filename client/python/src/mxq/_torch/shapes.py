"""What the operators would give, for tensors that have no values.

A plan cannot hold symbolic sizes. So each of these takes the types from the plan of an empty
tensor, which checks the options too, and works out the shapes itself.
"""

import math
from typing import Any

import torch

from mxq import _dtypes, _native, _plans
from mxq._groups import DeviceGroups, Grouping
from mxq._plans import Encoding, Recipe
from mxq._quantized import Side
from mxq._tensors import dtype_of
from mxq._torch.tensors import NATIVE


def quantize(
    x: Any, _act_input: Any, row_weights: Any, groups: Grouping, recipe: Recipe
) -> list[Any]:
    plan = _plans.quantize((0,) * x.ndim, dtype_of(x, "x"), None, recipe, row_weights is not None)
    *leading, cols = x.shape
    if _native.is_gated(recipe.act or recipe.dact or "none"):
        cols = cols * 2 if recipe.dact else cols // 2
    outputs = [
        x.new_empty(
            _shape_of(name, leading, cols, groups, recipe),
            dtype=torch.uint8 if dtype.width == 1 else NATIVE[dtype],
        )
        for name, dtype, *_ in plan.outputs
    ]
    dtype, shape = _plans.REPORT
    return [*outputs, x.new_empty(shape, dtype=NATIVE[dtype])] if plan.report_errors else outputs


def dequantize(side: Side, dtype: str) -> Any:
    plan = _plans.dequantize(_empty_encoding(side), dtype)
    return side.data.new_empty(_shape(side), dtype=NATIVE[plan.outputs[0].dtype])


def matmul(a: Side, b: Side, dtype: str) -> Any:
    plan = _plans.matmul(_empty_encoding(a), _empty_encoding(b), dtype)
    (*leading, a_cols), (*b_leading, b_cols) = _shape(a), _shape(b)
    if a.direction == "colwise":
        shape = [_count(a.groups), a_cols, b_cols]
    elif b.direction == "colwise":
        shape = [*leading, b_cols]
    else:
        shape = [*leading, math.prod(b_leading) // _count(b.groups)]
    return a.data.new_empty(shape, dtype=NATIVE[plan.outputs[0].dtype])


def _shape_of(part: str, leading: list[Any], cols: Any, groups: Grouping, recipe: Recipe) -> Any:
    rows, block = math.prod(leading), _native.BLOCK_SIZE
    if part == "dbias":
        return _count(groups), cols
    if part == "row_weights_gradient":
        return leading
    if part == "colwise_data" and recipe.transpose_colwise:
        return cols, rows
    if part.endswith("_data"):
        return (*leading, cols)
    if recipe.scale_layout != "compact":
        side = _native.padding_of(recipe.scale_layout)
        return (_steps(rows, groups, side) * _steps(cols, None, side) * (side * side // block),)
    if part == "rowwise_scales":
        return (*leading, _steps(cols, None, block))
    return _steps(rows, groups, block), cols


def _steps(size: Any, groups: Grouping, step: int) -> Any:
    """Those that cover each group by itself. For device groups, the most that there can be."""
    if isinstance(groups, DeviceGroups):
        return (size + torch.sym_min(_count(groups), size) * (step - 1)) // step
    return sum((rows + step - 1) // step for rows in ((size,) if groups is None else groups))


def _count(groups: Grouping) -> Any:
    return groups.numbers.shape[0] if isinstance(groups, DeviceGroups) else len(groups or (0,))


def _shape(side: Side) -> Any:
    return side.data.shape if side.transposed_from is None else side.transposed_from


def _empty_encoding(side: Side) -> Encoding:
    element, is_transposed = _dtypes.BY_NATIVE[side.data.dtype], side.transposed_from is not None
    return Encoding((0, 0), element, None, side.direction, side.scale_layout, is_transposed)
