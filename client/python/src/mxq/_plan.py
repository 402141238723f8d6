"""The parts that a call takes and gives, and their sizes. docs/format.md defines them."""

from dataclasses import dataclass, replace
from functools import cached_property

from mxq import _dtypes, _enums
from mxq._dtypes import Dtype
from mxq.v1 import spec_pb2

BLOCK = 32

# A layout pads its lines, and the blocks along them, to multiples of these.
_PADDING = {"compact": (1, 1), "swizzled": (128, 4), "gfx950": (256, 8)}


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


@dataclass(frozen=True)
class Encoding:
    """All that is needed to read quantized bytes."""

    shape: tuple[int, ...]
    groups: tuple[int, ...]  # The rows of each.
    element: Dtype
    direction: str
    scale_layout: str

    @property
    def cols(self) -> int:
        return self.shape[-1]

    @property
    def directions(self) -> tuple[str, ...]:
        return ("rowwise", "colwise") if self.direction == "both" else (self.direction,)

    def scale_bytes(self, lines: int, length: int) -> int:
        line_step, block_step = _PADDING[self.scale_layout]
        return round_up(lines, line_step) * round_up(ceil_div(length, BLOCK), block_step)


@dataclass(frozen=True)
class Recipe:
    """How to quantize."""

    rule: str
    activation: str | None
    backward: bool
    dbias: bool
    report_errors: bool


@dataclass(frozen=True)
class Plan:
    """A call that quantizes values of `dtype`, or without a recipe, one that dequantizes to it."""

    encoding: Encoding
    dtype: Dtype
    recipe: Recipe | None = None

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        if self.recipe is None:
            return self._quantized_parts
        return ("values", "activation_input") if self.recipe.backward else ("values",)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        if self.recipe is None:
            return ("values",)
        return (*self._quantized_parts, "dbias") if self.recipe.dbias else self._quantized_parts

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The bytes of each input and output."""
        return {
            part: sum(self.group_bytes(part, rows) for rows in self.encoding.groups)
            for part in self.inputs + self.outputs
        }

    @property
    def total_bytes(self) -> int:
        return sum(self.sizes.values())

    def group_bytes(self, part: str, rows: int) -> int:
        cols = self.encoding.cols
        match part:
            case "rowwise_scales":
                return self.encoding.scale_bytes(lines=rows, length=cols)
            case "colwise_scales":
                return self.encoding.scale_bytes(lines=cols, length=rows)
            case "dbias":
                return cols * _dtypes.F32.width
        return rows * cols * self.dtype_of(part).width

    def dtype_of(self, part: str) -> Dtype:
        match part:
            case "rowwise_data" | "colwise_data":
                return self.encoding.element
            case "rowwise_scales" | "colwise_scales":
                return _dtypes.U8
            case "dbias":
                return _dtypes.F32
        return self.dtype

    def shape_of(self, part: str) -> tuple[int, ...]:
        """As `mxq quantize` writes it."""
        shape, groups, cols = self.encoding.shape, self.encoding.groups, self.encoding.cols
        match part:
            case "rowwise_scales" | "colwise_scales" if self.encoding.scale_layout != "compact":
                return (self.sizes[part],)
            case "rowwise_scales":
                return (*shape[:-1], ceil_div(cols, BLOCK))
            case "colwise_scales":
                return (sum(ceil_div(rows, BLOCK) for rows in groups), cols)
            case "dbias":
                return (len(groups), cols)
        return shape

    def for_piece(self, groups: tuple[int, ...], cols: int) -> "Plan":
        encoding = replace(self.encoding, shape=(sum(groups), cols), groups=groups)
        return replace(self, encoding=encoding)

    def spec(self) -> spec_pb2.QuantizeSpec | spec_pb2.DequantizeSpec:
        encoding = spec_pb2.Encoding(
            shape=self.encoding.shape,
            group_rows=self.encoding.groups,
            element=_enums.ELEMENTS.numbers[str(self.encoding.element.option)],
            direction=_enums.DIRECTIONS.numbers[self.encoding.direction],
            scale_layout=_enums.SCALE_LAYOUTS.numbers[self.encoding.scale_layout],
        )
        dtype, recipe = _enums.DTYPES.numbers[str(self.dtype.option)], self.recipe
        if recipe is None:
            return spec_pb2.DequantizeSpec(encoding=encoding, dtype=dtype)
        activation = _enums.ACTIVATIONS.numbers[recipe.activation] if recipe.activation else None
        return spec_pb2.QuantizeSpec(
            encoding=encoding,
            dtype=dtype,
            rule=_enums.RULES.numbers[recipe.rule],
            fusion={"activation": activation, "backward": recipe.backward, "dbias": recipe.dbias},
            report_errors=recipe.report_errors,
        )

    @property
    def _quantized_parts(self) -> tuple[str, ...]:
        directions = self.encoding.directions
        return tuple(f"{way}_{kind}" for way in directions for kind in ("data", "scales"))
