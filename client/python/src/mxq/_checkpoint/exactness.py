"""Which tensors are not safe in MXFP8, by the rules of `mxq compress`."""

import math
import re

from mxq import _dtypes
from mxq._dtypes import Dtype
from mxq._statistics import DirectionStatistics
from mxq._tensors import Bytes, Source

# Smaller tensors are norms, biases and counters: they matter much and weigh little.
_LEAST_LOSSY_VALUES = 65536

# Optimizers divide by these, and MXFP8 flushes what is 2^18 below its block's largest value.
_SECOND_MOMENT = re.compile(
    r"""
      exp_avg_sq | second_moment | square_avg | acc_delta | exp_inf | running_var | variance
    | (^|[./:]) (nu|sum|v_?hat|v_row|v_col|adam_v|velocity|state2|moment2) (\Z|[./:_])
    # A bare "v" could be attention's.
    | (^|[./:]) v \Z
    | (^|[./:]) (opt|adam|state) \w* [./:] (.*[./:])? v [./:]
    | ^v [./:]
    """,
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)

# Rounding the scale or the offset of a weight that is already quantized moves its whole block.
_SCALE = re.compile(
    r"(^|[./:_]) (scales?(_inv|_2)? | zeros? | zero_points? | absmax | biases) \Z",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)


def reason_by_header(name: str, tensor: Source) -> str | None:
    """Why a tensor stays exact, if that shows without its values."""
    if tensor.dtype not in _dtypes.FLOATS:
        return "not bf16, f16 or f32"
    if math.prod(tensor.shape) < _LEAST_LOSSY_VALUES:
        return "fewer than 65,536 values"
    if _SECOND_MOMENT.search(name):
        return "named like a second moment"
    if _SCALE.search(name):
        return "named like a scale"
    return None


def reason_by_values(found: DirectionStatistics, has_negative: bool) -> str | None:
    """Likewise, once all of it has been quantized."""
    if found.nonfinite_blocks:
        return "holds NaN or Inf"
    if found.flushed_values and not has_negative:
        return "never negative, and a nonzero would become zero"
    return None


def has_negative(values: Bytes, dtype: Dtype) -> bool:
    minus_zero = 1 << 8 * dtype.width - 1
    return int(values.view(f"<u{dtype.width}").max()) > minus_zero
