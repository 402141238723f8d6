"""From a call's tensors to its plan, and to that plan's inputs, each of which is checked."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mxq import _dtypes, _frameworks, _native, _plans
from mxq._dtypes import Dtype
from mxq._errors import InvalidArgumentError, UnsupportedTensorError
from mxq._groups import DeviceGroups, Grouping, count_of, is_at_hand
from mxq._plans import Encoding, GroupsKey, Plan, Recipe, Shape
from mxq._quantized import Side


class Planner(NamedTuple):
    """The same calls are made in this process and on a server, each with its own kind of tensor."""

    adopt: Callable[[Any, str], Any]  # The second argument is what errors call it.
    dtype_of: Callable[[Any, str], Dtype]

    def quantize(
        self,
        x: Any,
        act_input: Any,
        row_weights: Any,
        scales: Any,
        column_weights: Any,
        groups: Grouping,
        recipe: Recipe,
    ) -> tuple[Plan, list[Any]]:
        """`scales` is from `tensor_scales_of`."""
        inputs = [self.adopt(x, "x")]
        numbers: list[Any] = []
        dtype, key = self.dtype_of(inputs[0], "x"), self.key_of(groups, x, inputs[0].shape, numbers)
        has = row_weights is not None, scales is not None, column_weights is not None
        plan = _plans.quantize(inputs[0].shape, dtype, key, recipe, *has)
        if (recipe.dact is None) != (act_input is None):
            raise InvalidArgumentError("dact and act_input must be given together")
        if act_input is not None:
            inputs.append(self.adopt(act_input, "act_input"))
        if row_weights is not None:
            inputs.append(self.adopt(_as_f32(row_weights, len(inputs[0].shape)), "row_weights"))
        if scales is not None:
            inputs.append(self.adopt(scales, "tensor_scales"))
        if column_weights is not None:
            inputs.append(self.adopt(column_weights, "column_weights"))
        return plan, self._checked(plan, inputs, 1) + numbers

    def dequantize(self, side: Side, dtype: object) -> tuple[Plan, list[Any]]:
        inputs: list[Any] = []
        numbers: list[Any] = []
        plan = _plans.dequantize(self._encoding_of(side, inputs, numbers), dtype)
        return plan, self._checked(plan, inputs) + numbers

    def matmul(self, a: Side, b: Side, dtype: object) -> tuple[Plan, list[Any]]:
        inputs: list[Any] = []
        numbers: list[Any] = []
        encodings = [self._encoding_of(side, inputs, numbers) for side in (a, b)]
        plan = _plans.matmul(*encodings, dtype)
        return plan, self._checked(plan, inputs) + numbers[:1]

    def _encoding_of(self, side: Side, inputs: list[Any], numbers: list[Any]) -> Encoding:
        """Adds its parts to `inputs`, and any tensor of groups to `numbers`."""
        label = "a" if side.scales is None else f"{side.direction}_data"
        inputs.append(data := self.adopt(side.data, label))
        dtype = self.dtype_of(data, label)
        if side.scales is None and dtype is not _dtypes.BF16:
            raise UnsupportedTensorError(f"a is {dtype.name}; expected bfloat16 or QuantizedTensor")
        if side.scales is not None:
            inputs.append(self.adopt(side.scales, f"{side.direction}_scales"))
        if (side.tensor_scales is not None) != (side.format == "nvfp4"):
            raise InvalidArgumentError("nvfp4 needs tensor_scales, and no other format takes them")
        if side.tensor_scales is not None:
            inputs.append(self.adopt(side.tensor_scales, "tensor_scales"))
        shape = side.shape or data.shape
        key = self.key_of(side.groups, side.data, shape, numbers)
        return Encoding(
            shape, dtype, key, side.direction, side.scale_layout, side.is_transposed, side.format
        )

    def key_of(self, groups: Grouping, beside: Any, shape: Shape, numbers: list[Any]) -> GroupsKey:
        if not isinstance(groups, DeviceGroups):
            return groups
        numbers.append(tensor := self.adopt(_beside(groups.numbers, beside), "the groups"))
        key = _plans.key_of(groups, self.dtype_of(tensor, "the groups"), tensor.shape)
        if is_at_hand(groups):
            groups.check(math.prod(shape[:-1]))
        return key

    def _checked(self, plan: Plan, inputs: list[Any], first: int = 0) -> list[Any]:
        for index in range(first, len(inputs)):
            operand, tensor = plan.inputs[index], inputs[index]
            operand.check(self.dtype_of(tensor, operand.name), tensor.shape)
        return inputs


def tensor_scales_of(given: Any, x: Any, groups: Grouping) -> Any:
    """One for each group, beside x. It is a copy, since callers update theirs from step to step."""
    is_torch = _frameworks.is_torch_tensor(given)
    if not is_torch and not isinstance(given, int | float | list | tuple | np.ndarray | np.generic):
        return given
    if not is_torch or given.is_cpu:
        try:
            given = np.array(given.tolist() if is_torch else given, np.float32)
        except (TypeError, ValueError, OverflowError):
            raise InvalidArgumentError("tensor_scales must be numbers") from None
        for scale in given.flat:
            _native.check_tensor_scale(float(scale))
    count = count_of(groups)
    if math.prod(given.shape) not in (1, count):
        raise InvalidArgumentError(
            f"there are {math.prod(given.shape)} tensor_scales; expected one, or {count} for as "
            "many groups"
        )
    if not isinstance(given, np.ndarray):
        return given.detach().reshape(-1).expand(count).float().clone()
    scales = np.resize(given, count)
    if not _frameworks.is_torch_tensor(x):
        return scales
    if given.size == 1:  # A CUDA graph cannot hold a copy from the host.
        return x.new_full((count,), scales[0], dtype=_frameworks.torch_support.native(_dtypes.F32))
    return _frameworks.torch_support.from_numpy(scales).to(x.device)


def _as_f32(weights: Any, rank: int) -> Any:
    """A router gives its probabilities in any float type, and often as a column."""
    is_torch = _frameworks.is_torch_tensor(weights)
    if not is_torch and not isinstance(weights, np.ndarray):
        return weights
    if weights.ndim == rank and weights.shape[-1] == 1:
        weights = weights[..., 0]
    if _dtypes.BY_NATIVE.get(weights.dtype) in (_dtypes.BF16, _dtypes.F16):
        return weights.float() if is_torch else weights.astype(np.float32)
    return weights


def _beside(numbers: Any, tensor: Any) -> Any:
    """Offsets may be on the host while their tensor is not."""
    if _frameworks.is_torch_tensor(tensor) and not tensor.is_cpu:
        if isinstance(numbers, np.ndarray):
            numbers = _frameworks.torch_support.from_numpy(numbers)
        if _frameworks.is_torch_tensor(numbers) and numbers.is_cpu:
            return numbers.to(tensor.device)
    return numbers
