"""A nested state as JSON, and tensors by name."""

import dataclasses
import importlib
import io
import json
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from mxq import _dtypes, _frameworks
from mxq._errors import (
    CheckpointError,
    Error,
    InvalidArgumentError,
    UnsupportedTensorError,
    _NewerFileError,
)
from mxq._frameworks import is_torch_tensor
from mxq._source import Source, settle

STATE_KEY = "mxq.state"

_RESERVED_NAME = "__metadata__"  # By safetensors.
_MAX_DEPTH = 100
_SUBCLASS_ADVICE = (
    "save DTensors with mxq.dcp.Writer; for another, torch.save what holds it into an io.BytesIO, "
    "and put that in the state"
)

# PyTorch's state dicts hold these, and a plain dict will not do in their place.
_DICT_CLASSES: dict[str, type[dict[Any, Any]]] = {"OrderedDict": OrderedDict, "Counter": Counter}

BYTES_CLASSES: dict[str, type] = {"bytes": bytes, "bytearray": bytearray, "BytesIO": io.BytesIO}

Keys = tuple[object, ...]  # The way from the top of a state to a value.


class Leaf(NamedTuple):
    name: str  # In the file. It is the path, unless another tensor has that too.
    path: str
    tensor: Source


def flatten(state: object, subclass_advice: str = _SUBCLASS_ADVICE) -> tuple[str, list[Leaf]]:
    flattener = _Flattener(subclass_advice)
    text = json.dumps(flattener.encode(state, ()), separators=(",", ":"))
    settle(leaf.tensor for leaf in flattener.leaves.values())
    return text, list(flattener.leaves.values())


@contextmanager
def blaming_the_file() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (ValueError, TypeError, RecursionError) as error:
        raise CheckpointError(f"the state is invalid: {error}") from None


def select(node: Any, wanted: set[str]) -> Any:
    """Cuts its dicts down to the values at those paths."""
    unmatched = set(wanted)
    on_the_way = {outer for path in wanted for outer in _outer_paths(path)}

    def cut(mapping: Any, prefix: str) -> Any:
        kept = []
        for key, value in mapping["dict"]:
            path = f"{prefix}{restore(key, lambda *_: None)}"
            if found := wanted & {path, *_outer_paths(path)}:
                unmatched.difference_update(found)
                kept.append([key, value])
            if path in on_the_way and _is_dict(value):
                inner = cut(value, f"{path}.")
                kept += [] if found else [[key, inner]]
        return mapping | {"dict": kept}

    selected = cut(node, "") if _is_dict(node) else node
    if unmatched:
        raise InvalidArgumentError(f"keys has {min(unmatched)!r}, which the state lacks")
    return selected


def _outer_paths(path: str) -> list[str]:
    return [path[:at] for at, letter in enumerate(path) if letter == "."]


def _is_dict(node: object) -> bool:
    return isinstance(node, dict) and "dict" in node


def restore(node: Any, fetch: Callable[[str, str | None], Any]) -> Any:
    """`fetch` gives a tensor by its name, and by what it came from."""
    match node:
        case None | bool() | str():
            return node
        case {"int": str(digits)}:
            return int(digits)
        case {"float": str(digits)}:
            return float(digits)
        case {"list": list(items)}:
            return [restore(item, fetch) for item in items]
        case {"tuple": list(items)}:
            return tuple(restore(item, fetch) for item in items)
        case {"dict": list(pairs)} if all(isinstance(pair, list) for pair in pairs):
            kind: Any = _DICT_CLASSES.get(node.get("class"), dict)
            mapping = kind({restore(key, fetch): restore(value, fetch) for key, value in pairs})
            if kind is OrderedDict and "_metadata" in node:
                mapping._metadata = restore(node["_metadata"], fetch)
            return mapping
        case {"tensor": str(name), "from": "numpy-scalar"}:
            return fetch(name, "numpy-scalar")[()]
        case {"tensor": str(name), "from": str(origin)} if origin in BYTES_CLASSES:
            return BYTES_CLASSES[origin](fetch(name, origin))
        case {"tensor": str(name), "view": str(dtype)}:
            bits = fetch(name, "torch")
            return bits.view(_torch_dtype(dtype)) if is_torch_tensor(bits) else bits
        case {"dtype": str(name)}:
            return _torch_dtype(name)
        case {"tensor": str(name)}:
            return fetch(name, node.get("from"))
    raise _NewerFileError(f"the state has a node that this mxq does not know: {node!r:.80}")


def _torch_dtype(name: str) -> Any:
    torch = importlib.import_module("torch")
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise _NewerFileError(f"PyTorch {torch.__version__} has no dtype {name!r}")
    return dtype


class _Flattener:
    def __init__(self, subclass_advice: str) -> None:
        self._subclass_advice = subclass_advice
        self.leaves: dict[str, Leaf] = {}

    def encode(self, value: object, keys: Keys, *, is_key: bool = False) -> object:
        if len(keys) > _MAX_DEPTH:
            raise InvalidArgumentError(
                f"{_label(keys[:4])} is nested more than {_MAX_DEPTH} deep, or holds itself"
            )
        match value:
            case None | bool() | str():
                return value
            case np.generic() if is_key:
                return self.encode(value.item(), keys, is_key=True)
            case np.generic():
                return self._add(np.asarray(value), keys, "numpy-scalar")
            case int():
                try:
                    return {"int": int.__repr__(value)}
                except ValueError as error:  # Python limits the digits.
                    raise InvalidArgumentError(f"{_label(keys)}: {error}") from None
            case float():
                return {"float": float.__repr__(value)}
            case list() | tuple():
                items = [self.encode(v, (*keys, i), is_key=is_key) for i, v in enumerate(value)]
                return {"list" if isinstance(value, list) else "tuple": items}
            case _ if (torch := sys.modules.get("torch")) and isinstance(value, torch.dtype):
                return {"dtype": _dtypes.name_of(value)}
            case _ if is_key:
                raise UnsupportedTensorError(
                    f"{_label(keys)} has a {type(value).__name__} as a key; "
                    "expected a string, a number, a PyTorch dtype, None or a tuple of them"
                )
            case Mapping():
                return self._encode_mapping(value, keys)
            case bytes() | bytearray() | io.BytesIO():
                origin = next(k for k, kind in BYTES_CLASSES.items() if isinstance(value, kind))
                held = value.getvalue() if isinstance(value, io.BytesIO) else value
                return self._add(np.frombuffer(bytes(held), np.uint8), keys, origin)
            case np.ndarray():
                return self._add(value, keys, "numpy")
            case _ if is_torch_tensor(value):
                return self._add_torch(value, keys)
            case _ if hasattr(value, "__dlpack__"):
                return self._add(value, keys, "numpy")
        hint = "; pass its .state_dict()" if hasattr(value, "state_dict") else ""
        if dataclasses.is_dataclass(value):
            hint = "; pass dataclasses.asdict() of it"
        raise UnsupportedTensorError(
            f"{_label(keys)} is a {type(value).__name__}{hint}. Without pickle, a state holds only "
            "tensors, real numbers, strings, bytes, None, dicts, lists and tuples"
        )

    def _encode_mapping(self, mapping: Mapping[Any, object], keys: Keys) -> dict[str, object]:
        pairs = [
            [self.encode(key, keys, is_key=True), self.encode(item, (*keys, key))]
            for key, item in mapping.items()
        ]
        node: dict[str, object] = {"dict": pairs}
        for name, kind in _DICT_CLASSES.items():
            if isinstance(mapping, kind):
                node["class"] = name
        # Without these versions, modules load their state as if an old PyTorch had saved it.
        versions = getattr(mapping, "_metadata", None)
        if isinstance(mapping, OrderedDict) and isinstance(versions, Mapping):
            node["_metadata"] = self.encode(versions, (*keys, "_metadata"))
        return node

    def _add_torch(self, tensor: Any, keys: Keys) -> dict[str, str]:
        plain = _frameworks.torch_support.adopt(tensor, _label(keys), self._subclass_advice)
        if plain.dtype in _dtypes.BY_NATIVE or plain.element_size() != 1:
            return self._add(plain, keys, "torch")
        # It packs values of less than a byte.
        bits = plain.detach().view(_frameworks.torch_support.native(_dtypes.U8))
        return self._add(bits, keys, "torch") | {"view": _dtypes.name_of(plain.dtype)}

    def _add(self, tensor: object, keys: Keys, origin: str) -> dict[str, str]:
        path = ".".join(map(str, keys)).encode(errors="backslashreplace").decode()
        name = path
        while name in self.leaves or name == _RESERVED_NAME:
            name += "'"
        self.leaves[name] = Leaf(name, path, Source(tensor, _label(keys), settled=False))
        return {"tensor": name, "from": origin}


def _label(keys: Keys) -> str:
    return "state" + "".join(f"[{key!r}]" for key in keys)
