"""Which RPCs and messages carry a plan."""

from dataclasses import dataclass
from typing import Any

from mxq._connection import QUANTIZATION
from mxq._plan import Plan
from mxq.v1 import quantization_service_pb2 as api

MATMUL = QUANTIZATION + "Matmul"

MAX_UNARY_BYTES = 8 << 20

# A unary response has at most 4 MiB, and its header grows with the groups.
_MAX_UNARY_OUTPUT_BYTES = 3 << 20
_MAX_UNARY_GROUPS = 4096


@dataclass(frozen=True)
class Method:
    """An RPC, and the classes of its messages."""

    path: str
    request: Any
    response: Any


def _method(name: str) -> Method:
    return Method(
        QUANTIZATION + name, getattr(api, f"{name}Request"), getattr(api, f"{name}Response")
    )


def fits_in_a_response(output_bytes: int, groups: int) -> bool:
    return output_bytes <= _MAX_UNARY_OUTPUT_BYTES and groups <= _MAX_UNARY_GROUPS


def is_unary(plan: Plan) -> bool:
    output_bytes = sum(plan.sizes[part] for part in plan.outputs)
    groups = len(plan.encoding.groups)
    return plan.total_bytes <= MAX_UNARY_BYTES and fits_in_a_response(output_bytes, groups)


def unary_method(plan: Plan) -> Method:
    return _method("Quantize" if plan.recipe else "Dequantize")


def stream_method(plan: Plan) -> Method:
    return _method("StreamQuantize" if plan.recipe else "StreamDequantize")


def input_field(part: str) -> str:
    """Dequantize takes either direction in the same two fields."""
    return part.removeprefix("rowwise_").removeprefix("colwise_")


def number_of(message: Any, field: str) -> int:
    number: int = message.DESCRIPTOR.fields_by_name[field].number
    return number
