"""Plans a call on real tensors, and runs it where they are."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxq import _frameworks, _native, _plans, _tensors
from mxq._calls import Planner, tensor_scales_of
from mxq._errors import InvalidArgumentError, UnsupportedTensorError
from mxq._groups import Grouping
from mxq._plans import Plan, Recipe
from mxq._quantized import Side
from mxq._watch import Watch

_QUIET_SECONDS = 1

_planner = Planner(_tensors.adopt, _tensors.dtype_of)


def quantize(
    x: Any,
    act_input: Any,
    row_weights: Any,
    tensor_scales: Any,
    column_weights: Any,
    groups: Grouping,
    recipe: Recipe,
    may_alias: bool = True,
) -> tuple[list[Any], Any]:
    """Gives the parts and then any report of errors, and the values as they were read."""
    given = None if tensor_scales is None else tensor_scales_of(tensor_scales, x, groups)
    plan, inputs = _planner.quantize(
        x, act_input, row_weights, given, column_weights, groups, recipe
    )
    values = inputs[0]
    is_alike = (
        recipe.block == "32x32" and recipe.direction == "both" and not recipe.transpose_colwise
    )
    outputs = _run(plan, inputs, "colwise_data" if is_alike and may_alias else "")
    if given is not None:
        outputs.insert(len(plan.outputs), given)
    return outputs, values


def dequantize(side: Side, dtype: object) -> Any:
    return _run(*_planner.dequantize(side, dtype))[0]


def matmul(a: Side, b: Side, dtype: object) -> Any:
    return _run(*_planner.matmul(a, b, dtype))[0]


def _run(plan: Plan, inputs: list[Any], alias: str = "") -> list[Any]:
    """The output that is named `alias` is the first one again."""
    first = inputs[0]
    for other in inputs[1:]:
        if _device_of(other) != _device_of(first):
            places = f"{_device_of(first)} and {_device_of(other)}"
            raise InvalidArgumentError(f"the operands are on {places}; expected one device")
    if isinstance(first, np.ndarray) or first.is_cpu:
        return _run_on_cpu(plan, inputs, alias)
    if not first.is_cuda:
        raise UnsupportedTensorError(
            f"mxq has no kernels for {first.device}; pass a tensor's .cpu()"
        )
    outputs: list[Any] = _frameworks.torch_support.run_on_gpu(plan, inputs, alias)
    return outputs


def _device_of(tensor: Any) -> Any:
    return "cpu" if _tensors.is_on_host(tensor) else tensor.device


def _run_on_cpu(plan: Plan, inputs: Sequence[Any], alias: str) -> list[Any]:
    home = _tensors.home_of(inputs[0])
    arrays, strides = [], []
    for operand, tensor in zip(plan.inputs, inputs, strict=True):
        array = _tensors.bits_on_host(tensor, operand.dtype)
        stride: int | None = 0
        if not array.flags.c_contiguous:
            stride = _tensors.row_stride(array.shape, array.strides, array.itemsize)
            stride = stride if operand.takes_row_stride else None
        if stride is None or not (array.dtype.isnative and array.flags.aligned):
            array, stride = np.array(array, operand.dtype.carrier, order="C"), 0
        arrays.append(array)
        strides.append(stride)
    outputs: list[Any] = []
    for name, dtype, shape, *_ in plan.outputs:
        outputs.append(outputs[0] if name == alias else home.new_result(dtype, shape))
    if plan.report_errors:
        outputs.append(home.new_on_host(*_plans.REPORT))
        outputs[-1][:] = 0
    addresses = [_tensors.address_of(tensor) for tensor in arrays + outputs]
    with Watch(quiet_seconds=_QUIET_SECONDS) as watch:
        _native.run_on_cpu(plan.native, addresses, strides, _count_threads(home), watch)
    return outputs


def _count_threads(home: _tensors.Home) -> int:
    """As many as the tensor's own library would use. Zero stands for all cores."""
    if home.torch_device is not None:
        return int(_frameworks.torch_support.get_num_threads())
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(wanted), 1 << 16) if wanted.isdecimal() else 0
