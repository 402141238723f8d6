"""What the operators would give, for tensors that have no values.

A plan cannot hold symbolic sizes. So each of these takes the types from the plan of an empty
tensor, which checks the options too, and works out the shapes itself.
"""

import math
from typing import Any

import torch

from mxq import _dtypes, _native, _plans
from mxq._groups import DeviceGroups, Grouping, count_of
from mxq._plans import Encoding, Recipe
from mxq._quantized import Side
from mxq._tensors import dtype_of
from mxq._torch.tensors import NATIVE


def quantize(
    x: Any,
    _act_input: Any,
    row_weights: Any,
    _tensor_scales: Any,
    _column_weights: Any,
    groups: Grouping,
    recipe: Recipe,
) -> list[Any]:
    plan = _plans.quantize((0,) * x.ndim, dtype_of(x, "x"), None, recipe, row_weights is not None)
    *leading, cols = x.shape
    cols = recipe.cols_after(cols)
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
        shape = [count_of(a.groups), a_cols, b_cols]
    elif b.direction == "colwise":
        shape = [*leading, b_cols]
    else:
        shape = [*leading, math.prod(b_leading) // count_of(b.groups)]
    return a.data.new_empty(shape, dtype=NATIVE[plan.outputs[0].dtype])


def _shape_of(part: str, leading: list[Any], cols: Any, groups: Grouping, recipe: Recipe) -> Any:
    rows, (height, width, packed) = math.prod(leading), _native.block_of(recipe.format)
    if part == "tensor_scales":
        return (count_of(groups),)
    if part == "dbias":
        return count_of(groups), cols
    if part == "row_weights_gradient":
        return leading
    if part == "colwise_data" and recipe.transpose_colwise:
        return cols, rows
    if part.endswith("_data"):
        return (*leading, _steps(cols, None, packed))
    if recipe.scale_layout != "compact":
        lines = _native.padding_of(recipe.scale_layout)
        blocks = lines // _native.BLOCK_SIZE
        return (
            _steps(rows, groups, lines) * _steps(cols, None, blocks * width) * (lines * blocks),
        )
    if part == "colwise_scales":
        return _steps(rows, groups, width), cols
    across = _steps(cols, None, width) if width else 1
    return (*leading, across) if height == 1 else (_steps(rows, groups, height), across)


def _steps(size: Any, groups: Grouping, step: int) -> Any:
    """Those that cover each group by itself. For device groups, the most that there can be."""
    if isinstance(groups, DeviceGroups):
        return (size + torch.sym_min(count_of(groups), size) * (step - 1)) // step
    return sum((rows + step - 1) // step for rows in ((size,) if groups is None else groups))


def _shape(side: Side) -> Any:
    return side.data.shape if side.shape is None else side.shape


def _empty_encoding(side: Side) -> Encoding:
    element = _dtypes.BY_NATIVE[side.data.dtype]
    return Encoding(
        (0, 0), element, None, side.direction, side.scale_layout, side.is_transposed, side.format
    )
