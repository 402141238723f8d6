"""A nested state as JSON, and tensors by name."""

import json
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mxq._errors import CheckpointError, Error, InvalidArgumentError, UnsupportedTensorError
from mxq._frameworks import is_torch_tensor
from mxq._source import Source

STATE_KEY = "mxq.state"

_RESERVED_NAME = "__metadata__"  # By safetensors.
_MAX_DEPTH = 100

# PyTorch's state dicts hold these, and a plain dict will not do in their place.
_DICT_CLASSES: dict[str, type[dict[Any, Any]]] = {"OrderedDict": OrderedDict, "Counter": Counter}

Keys = tuple[object, ...]  # The way from the top of a state to a value.


class Leaf(NamedTuple):
    name: str  # In the file. It is the path, unless another tensor has that too.
    path: str
    tensor: Source


def flatten(state: object) -> tuple[str, list[Leaf]]:
    flattener = _Flattener()
    text = json.dumps(flattener.encode(state, ()), separators=(",", ":"))
    return text, list(flattener.leaves.values())


def restore(text: str, fetch: Callable[[str, str | None], Any]) -> Any:
    """`fetch` gives a tensor by its name, and by the framework that it came from."""

    def decode(node: Any) -> Any:
        match node:
            case None | bool() | str():
                return node
            case {"int": str(digits)}:
                return int(digits)
            case {"float": str(digits)}:
                return float(digits)
            case {"list": list(items)}:
                return [decode(item) for item in items]
            case {"tuple": list(items)}:
                return tuple(decode(item) for item in items)
            case {"dict": list(pairs)} if all(isinstance(pair, list) for pair in pairs):
                kind: Any = _DICT_CLASSES.get(node.get("class"), dict)
                mapping = kind({decode(key): decode(value) for key, value in pairs})
                if kind is OrderedDict and "_metadata" in node:
                    mapping._metadata = decode(node["_metadata"])
                return mapping
            case {"tensor": str(name), "from": "numpy-scalar"}:
                return fetch(name, "numpy-scalar")[()]
            case {"tensor": str(name)}:
                return fetch(name, node.get("from"))
        raise CheckpointError(f"the state has a node that this mxq does not know: {node!r:.80}")

    try:
        return decode(json.loads(text))
    except Error:
        raise
    except (ValueError, TypeError, RecursionError) as error:
        raise CheckpointError(f"the state is invalid: {error}") from None


class _Flattener:
    def __init__(self) -> None:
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
            case _ if is_key:
                raise UnsupportedTensorError(
                    f"{_label(keys)} has a {type(value).__name__} as a key; "
                    "expected a string, a number, None or a tuple of them"
                )
            case Mapping():
                return self._encode_mapping(value, keys)
            case np.ndarray():
                return self._add(value, keys, "numpy")
            case _ if is_torch_tensor(value):
                return self._add(value, keys, "torch")
            case _ if hasattr(value, "__dlpack__"):
                return self._add(value, keys, "numpy")
        hint = "; pass its .state_dict()" if hasattr(value, "state_dict") else ""
        raise UnsupportedTensorError(
            f"{_label(keys)} is a {type(value).__name__}{hint}. Without pickle, a state holds only "
            "tensors, numbers, strings, None, dicts, lists and tuples"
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

    def _add(self, tensor: object, keys: Keys, origin: str) -> dict[str, str]:
        path = ".".join(map(str, keys)).encode(errors="backslashreplace").decode()
        name = path
        while name in self.leaves or name == _RESERVED_NAME:
            name += "'"
        self.leaves[name] = Leaf(name, path, Source(tensor, _label(keys)))
        return {"tensor": name, "from": origin}


def _label(keys: Keys) -> str:
    return "state" + "".join(f"[{key!r}]" for key in keys)
