"""The page of `mxq evaluate --html`. It has no script, and loads nothing."""

import math
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import jinja2

from mxq import _native

Errors: TypeAlias = dict[tuple[str, str], float]  # By layer and role.

_MARK = b"<!doctype html>\n<!-- mxq evaluate -->"
_LEAST_KL = 1e-6  # The chart's axis is logarithmic.


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[float]
    is_logarithmic: bool = False

    def place(self, value: float) -> float:
        """From 0 to 1."""
        value = min(max(value, self.low), self.high)
        if self.is_logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def is_page(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MARK)) == _MARK


def render(result: Mapping[str, Any], errors: Sequence[Errors]) -> bytes:
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    text: str = environment.from_string(source).render(
        **result,
        version=_native.VERSION,
        size_axis=_size_axis([each["bytes"] for each in result["models"]]),
        kl_axis=_kl_axis([max(each["kl"], _LEAST_KL) for each in result["models"]]),
        errors=errors,
        layers=list(dict.fromkeys(layer for layer, _ in errors[0])),
        roles=list(dict.fromkeys(role for _, role in errors[0])),
        most_error=max((value for each in errors for value in each.values()), default=0) or 1,
    )
    return _MARK + b"\n" + text.encode("utf-8", "replace")


def _size_axis(sizes: Sequence[int]) -> Axis:
    """In MiB."""
    low, high = min(sizes) / 2**20 * 0.97, max(sizes) / 2**20 * 1.03
    unit = 10 ** math.floor(math.log10((high - low) / 2))
    step = next(unit * each for each in (1, 2, 5, 10) if (high - low) / (unit * each) <= 6)
    ticks = [step * i for i in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(ticks[0], ticks[-1], ticks)


def _kl_axis(values: Sequence[float]) -> Axis:
    rounds = [each * 10.0**power for power in range(-7, 5) for each in (1, 3)]
    low = max(each for each in rounds if each < min(values))
    high = min((each for each in rounds if each > max(values)), default=rounds[-1])
    return Axis(low, high, [each for each in rounds if low <= each <= high], is_logarithmic=True)
