"""What quantizing found."""

from dataclasses import dataclass, fields
from typing import Any

from mxq import _dtypes, _native

Found = tuple[int, float, float, int, int]  # As the engine gives them, in the fields' order.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DirectionStatistics:
    """Of one direction. All but the first are None without `report_errors`.

    Those of a tensor on a GPU are fetched when they are read, which waits for the GPU.

    Attributes:
        nonfinite_blocks: Blocks that held a NaN or an Inf, and so became all NaN.
        relative_rms_error: Over the other blocks. 0.0265 is 2.65%.
        max_abs_error: The largest difference.
        clipped_values: Values above the element type's largest after scaling.
        flushed_values: Nonzero values that became zero.
    """

    nonfinite_blocks: int
    relative_rms_error: float | None
    max_abs_error: float | None
    clipped_values: int | None
    flushed_values: int | None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DirectionStatistics) and self._by_name() == other._by_name()

    def __hash__(self) -> int:
        return hash(tuple(self._by_name().values()))

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self._by_name().items())
        return f"DirectionStatistics({listed})"

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (DirectionStatistics,), self._by_name()

    def _by_name(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _NAMES}


_NAMES = [field.name for field in fields(DirectionStatistics)]


def from_found(found: Found, report_errors: bool) -> DirectionStatistics:
    values: Any = found if report_errors else (found[0], None, None, None, None)
    return DirectionStatistics(**dict(zip(_NAMES, values, strict=True)))


class Deferred(DirectionStatistics):
    """Looks at the outputs whenever it is read, so it follows each replay of a CUDA graph."""

    _outputs: tuple[Any, Any, bool]

    def __init__(self, scales: Any, report: Any, is_colwise: bool) -> None:
        object.__setattr__(self, "_outputs", (scales, report, is_colwise))

    def __getattr__(self, name: str) -> Any:
        if name not in _NAMES:
            raise AttributeError(name)
        scales, report, is_colwise = self._outputs
        if report is None:
            return _count_nans(scales) if name == "nonfinite_blocks" else None
        report = report.cpu().numpy() if hasattr(report, "cpu") else report
        return _native.read_findings(report.tobytes())[is_colwise][_NAMES.index(name)]


def _count_nans(scales: Any) -> int:
    if _dtypes.BY_NATIVE[scales.dtype] is _dtypes.U8:
        return int((scales == _native.NAN_SCALE).sum())
    wide = scales.float() if hasattr(scales, "float") else scales
    return int((wide != wide).sum())
