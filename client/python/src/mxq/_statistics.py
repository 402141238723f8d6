"""What quantizing found."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mxq.v1 import spec_pb2


@dataclass(frozen=True, kw_only=True)
class DirectionStatistics:
    """Of one direction. All but the first are None without `report_errors`.

    Attributes:
        nonfinite_blocks: Blocks that held a NaN or an Inf, and so became all NaN.
        relative_rms_error: Over the other blocks. 0.0265 is 2.65%.
        max_abs_error: The largest difference.
        clipped_values: Values above the element type's largest after scaling.
        flushed_values: Nonzero values that became zero.
    """

    nonfinite_blocks: int
    relative_rms_error: float | None = None
    max_abs_error: float | None = None
    clipped_values: int | None = None
    flushed_values: int | None = None


def add_up(shares: Sequence[spec_pb2.Statistics], direction: str) -> DirectionStatistics:
    found: list[spec_pb2.DirectionStatistics] = [getattr(share, direction) for share in shares]
    nonfinite_blocks = sum(each.nonfinite_blocks for each in found)
    if not (errors := [each.errors for each in found if each.HasField("errors")]):
        return DirectionStatistics(nonfinite_blocks=nonfinite_blocks)
    squares = sum(each.sum_squares for each in errors)
    squared_error = sum(each.sum_squared_error for each in errors)
    return DirectionStatistics(
        nonfinite_blocks=nonfinite_blocks,
        relative_rms_error=math.sqrt(squared_error / squares) if squares else 0.0,
        max_abs_error=max(each.max_abs_error for each in errors),
        clipped_values=sum(each.clipped_values for each in errors),
        flushed_values=sum(each.flushed_values for each in errors),
    )
