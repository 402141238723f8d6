"""A product of two quantized tensors: the parts that it takes, and its size."""

import math
from dataclasses import dataclass
from typing import Any

from mxq import _dtypes, _enums, _operands
from mxq._dtypes import Dtype
from mxq._errors import InvalidArgumentError
from mxq._methods import input_field
from mxq._operands import Operand
from mxq._plan import Plan
from mxq._quantized import QuantizedTensor, check_quantized, plan_dequantize
from mxq.v1 import spec_pb2


@dataclass(frozen=True)
class Product:
    """Each operand has the plan that would dequantize it. The server checks that the two fit."""

    a: Plan
    b: Plan
    dtype: Dtype
    parts: dict[str, Operand]  # By their fields in a request.

    @property
    def groups(self) -> int:
        return max(1, len(self.a.encoding.groups))

    @property
    def nbytes(self) -> int:
        a, b = self.a.encoding, self.b.encoding
        if a.direction == "rowwise":
            shape = sum(a.groups), sum(b.groups) // self.groups
        else:
            shape = self.groups * a.cols, b.cols
        return math.prod(shape) * self.dtype.width

    def spec(self) -> spec_pb2.MatmulSpec:
        dtype = _enums.DTYPES.numbers[str(self.dtype.option)]
        return spec_pb2.MatmulSpec(a=self.a.spec().encoding, b=self.b.spec().encoding, dtype=dtype)


def plan_product(
    a: QuantizedTensor[Any], b: QuantizedTensor[Any], direction: str | None, dtype: object
) -> Product:
    check_quantized(a, "a")
    check_quantized(b, "b")
    direction = _choose_direction(a, b, direction)
    plans, parts = [], {}
    for name, q in ("a", a), ("b", b):
        plans.append(plan := plan_dequantize(q, direction, None))
        for part in plan.inputs:
            label = f"{name}.{part}"
            parts[f"{name}_{input_field(part)}"] = tensor = _operands.operand(q.parts[part], label)
            _operands.check_part(plan, part, tensor, label)
    return Product(plans[0], plans[1], _choose_type(dtype), parts)


def _choose_direction(a: QuantizedTensor[Any], b: QuantizedTensor[Any], wanted: str | None) -> str:
    shared = [way for way in ("rowwise", "colwise") if {a.direction, b.direction} <= {way, "both"}]
    if not shared:
        raise InvalidArgumentError(
            f"a is {a.direction} and b is {b.direction}; quantize both in one direction"
        )
    if wanted not in (None, *shared):
        raise InvalidArgumentError(
            f"direction is {wanted!r}; expected {' or '.join(map(repr, shared))}, "
            "which both operands have"
        )
    return wanted or shared[0]


def _choose_type(wanted: object) -> Dtype:
    for dtype in _dtypes.F32, _dtypes.BF16:
        if _dtypes.name_of(wanted) in (dtype.name, dtype.option):
            return dtype
    raise InvalidArgumentError(f"dtype is {wanted!r}; expected 'f32' or 'bf16'")
