"""The bytes of a stored tensor that hold a box of its values."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mxq import _native

MOST_BYTES = 64 << 20


class Piece(NamedTuple):
    """A part of a box. Its values lie within `span` values, from `first` on."""

    offsets: tuple[int, ...]  # Within the box.
    sizes: tuple[int, ...]
    first: int
    span: int


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def cut(
    shape: Sequence[int], corner: Sequence[int], box: Sequence[int], width: int
) -> Iterator[Piece]:
    """Into pieces of at most MOST_BYTES, which span no chunk that has none of the box's values."""
    strides = strides_of(shape)

    def span_of(sizes: Sequence[int]) -> int:
        return 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))

    def pieces(offsets: tuple[int, ...], sizes: tuple[int, ...], axis: int) -> Iterator[Piece]:
        if axis == len(sizes) or (span_of(sizes) * width <= MOST_BYTES and not has_gaps(sizes)):
            places = zip(corner, offsets, strides, strict=True)
            yield Piece(offsets, sizes, sum((c + o) * s for c, o, s in places), span_of(sizes))
            return
        step = 1 if has_gaps(sizes) else max(1, MOST_BYTES // (strides[axis] * width))
        for at in range(0, sizes[axis], step):
            size = min(step, sizes[axis] - at)
            yield from pieces(_with(offsets, axis, at), _with(sizes, axis, size), axis + 1)

    def has_gaps(sizes: tuple[int, ...]) -> bool:
        return any(
            size > 1
            and (stride - span_of((1,) * (axis + 1) + sizes[axis + 1 :])) * width
            >= _native.CHUNK_BYTES
            for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True))
        )

    if math.prod(box):
        yield from pieces((0,) * len(box), tuple(box), 0)


def _with(values: tuple[int, ...], axis: int, value: int) -> tuple[int, ...]:
    return (*values[:axis], value, *values[axis + 1 :])
