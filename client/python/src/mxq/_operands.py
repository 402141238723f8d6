"""Checks a call's tensors against its plan, and runs it where they are."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from mxq import _dtypes, _resident, _spread
from mxq._dtypes import Dtype
from mxq._errors import InvalidArgumentError, UnsupportedTensorError
from mxq._fleet import Fleet
from mxq._plan import Plan
from mxq._resident import ResidentTensor
from mxq._scope import Scope
from mxq._share_call import Work
from mxq._tensors import Sink, Source
from mxq.v1 import spec_pb2

Operand: TypeAlias = Source | ResidentTensor


def operand(tensor: object, label: str) -> Operand:
    return tensor if isinstance(tensor, ResidentTensor) else Source(tensor, label)


def dtype_of(tensor: Operand) -> Dtype:
    return tensor.dtype if isinstance(tensor, Source) else tensor._type


def check_quantizable(tensor: Operand) -> None:
    if dtype_of(tensor) not in _dtypes.FLOATS:
        cast = f", as with {tensor.cast_to_float32}" if isinstance(tensor, Source) else ""
        raise UnsupportedTensorError(
            f"x has the dtype {dtype_of(tensor).name}; expected bfloat16, float16 or float32, "
            f"so convert it first{cast}"
        )


def run(
    fleet: Fleet, plan: Plan, inputs: Mapping[str, Operand], ttl_seconds: int | None, scope: Scope
) -> tuple[dict[str, Any], list[spec_pb2.Statistics]]:
    """Gives the outputs, in the kind of the first input, and the statistics of each share."""
    for part, tensor in inputs.items():
        check_part(plan, part, tensor, "act_input" if part == "activation_input" else part)
    sources = {part: tensor for part, tensor in inputs.items() if isinstance(tensor, Source)}
    resident = {part: tensor for part, tensor in inputs.items() if not isinstance(tensor, Source)}
    if not sources:
        return _resident.run(plan, resident, ttl_seconds, scope)
    if resident:
        raise UnsupportedTensorError(
            "only one of the operands is resident; upload the other with beside=that one"
        )
    if ttl_seconds is not None:
        raise InvalidArgumentError("ttl_seconds is for resident tensors; upload the input first")

    if _spread.is_large(plan):
        _spread.validate(fleet, plan, scope)  # Its shares could pass limits that it does not.
    home = sources[plan.inputs[0]].home
    sinks = {part: Sink(plan.dtype_of(part), plan.shape_of(part), home) for part in plan.outputs}
    readers = {part: source.read for part, source in sources.items()}
    writers = {part: sink.write for part, sink in sinks.items()}
    preparers = {part: sink.fault_in for part, sink in sinks.items()}
    statistics = _spread.spread(fleet, Work(plan, readers, writers, preparers), scope)
    return {part: sink.tensor for part, sink in sinks.items()}, statistics


def check_part(plan: Plan, part: str, tensor: Operand, label: str) -> None:
    dtype, shape = plan.dtype_of(part), plan.shape_of(part)
    if part.endswith("_scales"):
        # Other libraries give padded scales various shapes. Compact ones that have only the right
        # size are most likely in another layout.
        fits = (
            dtype_of(tensor) in _dtypes.SCALES
            and math.prod(tensor.shape) == plan.sizes[part]
            and (plan.encoding.scale_layout != "compact" or tensor.shape[-1:] == shape[-1:])
        )
    else:
        fits = (dtype_of(tensor), tensor.shape) == (dtype, shape)
    if not fits:
        raise InvalidArgumentError(
            f"{label} is {dtype_of(tensor).name} {list(tensor.shape)}; "
            f"expected {dtype.name} {list(shape)}"
        )
