"""Plans a call on real tensors, and runs it where they are."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxq import _dtypes, _frameworks, _native, _plans, _tensors
from mxq._errors import InvalidArgumentError, UnsupportedTensorError
from mxq._plans import Encoding, GroupRows, Plan, Recipe
from mxq._tensors import adopt, dtype_of
from mxq._watch import Watch

_QUIET_SECONDS = 1


def quantize(
    x: Any, act_input: Any, groups: Any, recipe: Recipe
) -> tuple[list[Any], Any, GroupRows]:
    """Gives the plan's outputs and then any report of errors, the dtype, and the groups' rows."""
    x = adopt(x, "x")
    dtype, shape = dtype_of(x, "x"), x.shape
    rows = _plans.group_rows(groups, shape)
    plan = _plans.quantize(shape, dtype, rows, recipe)
    inputs = [x]
    if (recipe.dact is None) != (act_input is None):
        raise InvalidArgumentError("dact and act_input must be given together")
    if act_input is not None:
        inputs.append(second := adopt(act_input, "act_input"))
        plan.inputs[1].check(dtype_of(second, "act_input"), second.shape)
    return _run(plan, inputs), dtype.numpy if isinstance(x, np.ndarray) else x.dtype, rows


def dequantize(
    data: Any, scales: Any, groups: GroupRows, dtype: object, direction: str, scale_layout: str
) -> Any:
    inputs = [adopt(data, "the data"), adopt(scales, "the scales")]
    plan = _plans.dequantize(_encoding_of(inputs[0], groups, direction, scale_layout), dtype)
    plan.inputs[1].check(dtype_of(inputs[1], "the scales"), inputs[1].shape)
    return _run(plan, inputs)[0]


def matmul(
    a_data: Any,
    a_scales: Any,
    b_data: Any,
    b_scales: Any,
    a_groups: GroupRows,
    b_groups: GroupRows,
    dtype: object,
    direction: str,
    a_scale_layout: str,
    b_scale_layout: str,
) -> Any:
    inputs = [adopt(part, "a part") for part in (a_data, a_scales, b_data, b_scales)]
    a = _encoding_of(inputs[0], a_groups, direction, a_scale_layout)
    b = _encoding_of(inputs[2], b_groups, direction, b_scale_layout)
    plan = _plans.matmul(a, b, dtype)
    for operand, scales in zip(plan.inputs[1::2], inputs[1::2], strict=True):
        operand.check(dtype_of(scales, operand.name), scales.shape)
    return _run(plan, inputs)[0]


def _encoding_of(data: Any, groups: GroupRows, direction: str, scale_layout: str) -> Encoding:
    return Encoding(data.shape, dtype_of(data, "the data"), groups, direction, scale_layout)


def _run(plan: Plan, inputs: list[Any]) -> list[Any]:
    first = inputs[0]
    for other in inputs[1:]:
        if _device_of(other) != _device_of(first):
            places = f"{_device_of(first)} and {_device_of(other)}"
            raise InvalidArgumentError(f"the operands are on {places}; expected one device")
    if isinstance(first, np.ndarray) or first.is_cpu:
        return _run_on_cpu(plan, inputs)
    if not first.is_cuda:
        raise UnsupportedTensorError(
            f"mxq has no kernels for {first.device}; pass a tensor's .cpu()"
        )
    outputs: list[Any] = _frameworks.torch_support.run_on_gpu(plan, inputs)
    return outputs


def _device_of(tensor: Any) -> Any:
    return "cpu" if _tensors.is_on_host(tensor) else tensor.device


def _run_on_cpu(plan: Plan, inputs: Sequence[Any]) -> list[Any]:
    home = _tensors.home_of(inputs[0])
    arrays, strides = [], []
    for operand, tensor in zip(plan.inputs, inputs, strict=True):
        array = _tensors.bits_on_host(tensor, operand.dtype)
        stride: int | None = 0
        if not array.flags.c_contiguous:
            is_scales = operand.dtype in _dtypes.SCALES
            stride = (
                None
                if is_scales
                else _tensors.row_stride(array.shape, array.strides, array.itemsize)
            )
        if stride is None or not (array.dtype.isnative and array.flags.aligned):
            array, stride = np.array(array, operand.dtype.carrier, order="C"), 0
        arrays.append(array)
        strides.append(stride)
    outputs = [home.new_result(output.dtype, output.shape) for output in plan.outputs]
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
