"""Which tensors are not safe in MXFP8, by the rules of `mxq compress`."""

import itertools
import math
import re
from collections.abc import Sequence

import numpy as np

from mxq import _dtypes
from mxq._plan import BLOCK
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

# An angle's error counts in radians however large it is, and one that has wrapped looks random.
_ANGLE = re.compile(r"(^|[./:_])(angle|freq|phase|theta)s?(_cached?)?\Z", re.ASCII | re.IGNORECASE)

_SAMPLE_STEP = 251
_STRIDES_OF_FLAT_TABLES = (1, 256, 480)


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
    if _ANGLE.search(name):
        return "named like an angle"
    return None


class Survey:
    """What a chunk's values show of how rounding would harm their tensor."""

    @np.errstate(all="ignore")
    def __init__(self, tensor: Source, chunk: Bytes) -> None:
        values = chunk.view(tensor.dtype.numpy).astype(np.float32, copy=False)
        self.nonzero = np.count_nonzero(values)
        self.has_negative = bool(values.min() < 0)
        self.has_fraction = bool((values != np.trunc(values)).any())
        self.exponents = np.zeros(256, bool)
        self.exponents[(values.view(np.uint32) >> 23).astype(np.uint8)] = True
        # Along each axis: how many more of the sampled neighbours that differ are close than far.
        self.closeness = []
        strides = [math.prod(tensor.shape[i + 1 :]) for i, n in enumerate(tensor.shape) if n > 1]
        for stride in strides if len(strides) > 1 else _STRIDES_OF_FLAT_TABLES:
            seconds = values[stride::_SAMPLE_STEP]
            firsts = values[::_SAMPLE_STEP][: seconds.size]
            gaps = abs(seconds - firsts)
            close = (gaps > 0) & (gaps <= abs(firsts) / 16)
            self.closeness.append(2 * np.count_nonzero(close) - np.count_nonzero(gaps))


def reason_by_values(surveys: Sequence[Survey], found: DirectionStatistics) -> str | None:
    """Likewise, once all of it has been surveyed and quantized."""
    flushed = found.flushed_values or 0
    exponents = np.flatnonzero(np.any([survey.exponents[1:] for survey in surveys], axis=0))
    if found.nonfinite_blocks:
        return "holds NaN or Inf"
    if any(higher - lower >= 8 for lower, higher in itertools.pairwise(exponents[-9:])):
        return "a few values dwarf the rest, as in a mask"
    if not any(survey.has_fraction for survey in surveys):
        return "whole numbers"
    if np.sum([survey.closeness for survey in surveys], axis=0).max() > 0:
        return "neighbours differ by less than rounding would move them"
    if flushed and not any(survey.has_negative for survey in surveys):
        return "never negative, and a nonzero would become zero"
    if flushed * BLOCK > sum(survey.nonzero for survey in surveys):
        return "more than 1 nonzero in 32 would become zero"
    return None
