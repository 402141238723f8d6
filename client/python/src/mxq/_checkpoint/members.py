"""Takes values out of JSON that may be anything."""

import json
import math
import re
from typing import Any, TypeVar

from mxq import _dtypes
from mxq._dtypes import Dtype
from mxq._errors import CheckpointError

T = TypeVar("T")

_KINDS = {dict: "an object", list: "a list", str: "a string", int: "a whole number"}

MAX_TEXT_BYTES = 100_000_000
_MAX_DEPTH = 64
_MAX_VALUES = 8_000_000
# All up to the next bracket or comma that is in no string, and then that mark.
_NEXT_MARK = re.compile(rb'(?:[^][{},"]++|"(?:[^"\\]++|\\.?)*+"?)*+(.?)', re.DOTALL)


def check_limits(text: bytes, what: str) -> None:
    """Before parsing, since a value can take 30 times the room of its text."""
    if len(text) > MAX_TEXT_BYTES:
        raise CheckpointError(f"{what} has {len(text)} bytes; the limit is {MAX_TEXT_BYTES}")
    depth, values = 0, 1
    for match in _NEXT_MARK.finditer(text):
        mark = match[1]
        if mark in b"]}":
            depth -= 1
        else:
            depth += mark != b","
            values += 1
        if depth <= 0:
            return
        if depth > _MAX_DEPTH:
            raise CheckpointError(f"{what} is nested more than {_MAX_DEPTH} deep")
        if values > _MAX_VALUES:
            raise CheckpointError(f"{what} has more than the limit of {_MAX_VALUES} values")


def parse(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text if isinstance(text, str) else text.decode())
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{what} is not JSON: {error}") from None


def dump(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def member(parent: object, key: str, kind: type[T]) -> T:
    value = parent.get(key) if isinstance(parent, dict) else None
    if type(value) is not kind:
        raise CheckpointError(f"{key!r} must be {_KINDS[kind]}")
    return value


def counts(parent: object, key: str) -> list[int]:
    values = member(parent, key, list)
    if not all(type(value) is int and value >= 0 for value in values):
        raise CheckpointError(f"{key!r} must be a list of whole numbers from 0")
    return values


def strings(parent: dict[str, Any], key: str) -> dict[str, str]:
    """It may be null, or absent."""
    values = {} if parent.get(key) is None else member(parent, key, dict)
    if not all(isinstance(value, str) for value in values.values()):
        raise CheckpointError(f"{key!r} must hold only strings")
    return values


def type_and_shape(tensor: object) -> tuple[Dtype, tuple[int, ...]]:
    stored, shape = member(tensor, "dtype", str), counts(tensor, "shape")
    if stored not in _dtypes.BY_STORED:
        raise CheckpointError(f"the dtype {stored!r} is not one that NumPy and PyTorch share")
    if len(shape) > 64 or math.prod(filter(None, shape)) >= 1 << 59:
        raise CheckpointError("its shape is too large")
    return _dtypes.BY_STORED[stored], tuple(shape)
