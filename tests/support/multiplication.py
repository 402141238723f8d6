"""Operands of a matmul and their float64 product, in NumPy. It shares nothing with the kernels."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from support import reference, tensors

TOLERANCE = 1e-4


def _lay_out(scales: np.ndarray, layout: str, direction: str) -> bytes:
    """One group's scales, from [lines, blocks]."""
    if layout == "compact":
        return (scales if direction == "rowwise" else scales.T).tobytes()
    lines, blocks = (128, 4) if layout == "swizzled" else (256, 8)
    padded = np.pad(scales, [(0, -scales.shape[0] % lines), (0, -scales.shape[1] % blocks)])
    height, width = padded.shape
    if layout == "swizzled":
        tiles = padded.reshape(height // 128, 4, 32, width // 4, 4).transpose(0, 3, 2, 1, 4)
    else:
        tiles = padded.reshape(height // 32, 2, 16, width // 8, 2, 4).transpose(0, 3, 5, 2, 4, 1)
    return tiles.tobytes()


@dataclass(frozen=True)
class Operand:
    """Gaussian values, as `mxq quantize` would leave them."""

    shape: tuple[int, ...]
    groups: tuple[int, ...] = ()
    element: str = "e4m3"
    layout: str = "compact"
    direction: str = "rowwise"

    @cached_property
    def values(self) -> np.ndarray:
        return tensors.gaussian(*self.shape, seed=sum(self.shape))

    @cached_property
    def _quantized(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each group's data and scales, with the blocks along their rows."""
        matrix = self.values.reshape(math.prod(self.shape[:-1]), self.shape[-1])
        groups = np.split(matrix, np.cumsum(self.groups[:-1], dtype=int))
        return [reference.quantize(self._turn(g), tensors.ELEMENTS[self.element]) for g in groups]

    def _turn(self, matrix: np.ndarray) -> np.ndarray:
        return matrix if self.direction == "rowwise" else matrix.T

    @property
    def data(self) -> bytes:
        return b"".join(self._turn(data).tobytes() for data, _ in self._quantized)

    @property
    def scales(self) -> bytes:
        return b"".join(_lay_out(s, self.layout, self.direction) for _, s in self._quantized)

    @property
    def lines(self) -> list[np.ndarray]:
        """Each group, decoded, with the blocks along its rows."""
        return [reference.dequantize(*group, np.float64) for group in self._quantized]

    @property
    def encoding(self) -> dict:
        return {
            "shape": self.shape,
            "group_rows": self.groups,
            "element": f"ELEMENT_{self.element.upper()}",
            "direction": f"DIRECTION_{self.direction.upper()}",
            "scale_layout": f"SCALE_LAYOUT_{self.layout.upper()}",
        }

    def save(self, mxq, path, *flags):
        """Quantizes the values to a file. `flags` win over the operand's own."""
        chosen = {
            "--element": self.element,
            "--direction": self.direction,
            "--scale-layout": self.layout,
            "--groups": ",".join(map(str, self.groups)),
        } | dict(flag.split("=") for flag in flags)
        source = tensors.save(path.with_suffix(".in"), {"x": self.values})
        mxq.run("quantize", source, path, *(f"{k}={v}" for k, v in chosen.items() if v))
        return path


def colwise(shape, *options, **named) -> Operand:
    return Operand(shape, *options, direction="colwise", **named)


def exact_product(a: Operand, b: Operand) -> np.ndarray:
    groups = [x @ y.T for x, y in zip(a.lines, b.lines, strict=True)]
    if a.direction == "colwise":
        return np.stack(groups)
    return np.concatenate(groups).reshape(*a.shape[:-1], groups[0].shape[1])


def assert_product(got: np.ndarray, a: Operand, b: Operand) -> None:
    want = exact_product(a, b)
    assert got.shape == want.shape
    tolerance = 2**-8 if got.dtype == tensors.BF16 else TOLERANCE
    assert np.linalg.norm(got.astype(np.float64) - want) <= tolerance * np.linalg.norm(want)
    assert not got[want == 0].any()


RAGGED = (17, 0, 200, 1)

CASES = {
    "the smallest": (Operand((17, 32)), Operand((16, 32))),
    "leading dimensions": (Operand((2, 3, 45), element="e5m2"), Operand((7, 45), element="e5m2")),
    "a vector": (Operand((8192,)), Operand((5, 8192), layout="gfx950")),
    "experts": (
        Operand((218, 300), RAGGED, "e5m2", "swizzled"),
        Operand((4, 130, 300), (130,) * 4, "e4m3", "gfx950"),
    ),
    "fnuz": (Operand((33, 64), element="e4m3fnuz"), Operand((9, 64), element="e5m2fnuz")),
    "a gradient": (colwise((17, 16)), colwise((17, 32))),
    "gradients of experts": (
        colwise((218, 130), RAGGED, "e4m3", "gfx950"),
        colwise((218, 75), RAGGED, "e5m2", "swizzled"),
    ),
    "no rows": (Operand((0, 32)), Operand((16, 32))),
    "no experts' rows": (Operand((17, 32)), Operand((0, 32))),
    "nothing to sum": (Operand((17, 0)), Operand((16, 0))),
    "only empty groups": (colwise((0, 16), (0, 0)), colwise((0, 32), (0, 0))),
}
