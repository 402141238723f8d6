"""Sees each product of a layer's weight with its input, however the model's code spells it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.overrides import TorchFunctionMode


class Product(NamedTuple):
    target: str  # The parameter.
    experts: int  # One, if that is a single matrix.
    expert: int
    is_transposed: bool  # Whether the parameter's matrices are [K, N].
    matrix: torch.Tensor  # [N, K]


Multiply: TypeAlias = Callable[[torch.Tensor], torch.Tensor]

# It stands in for the product, and so may look at its input and its result, or change them.
Tap: TypeAlias = Callable[[Product, torch.Tensor, Multiply], torch.Tensor]

_MATMULS = torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__

# The place of the input among each function's arguments. The weight follows it.
_INPUT_OF = {
    torch.nn.functional.linear: 0,
    torch.addmm: 1,
    **dict.fromkeys(_MATMULS, 0),
    **dict.fromkeys([torch.mm, torch.Tensor.mm, torch.bmm, torch.Tensor.bmm], 0),
}


class Tapping(TorchFunctionMode):
    """It knows a weight by its memory, which an expert's matrix shares with all the others'."""

    def __init__(self, weights: Mapping[str, torch.Tensor], tap: Tap) -> None:
        super().__init__()
        self._tap = tap
        self._weights = {
            _memory_of(each): (name, each) for name, each in weights.items() if each.ndim in (2, 3)
        }

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        at = _INPUT_OF.get(function)
        if at is None or len(args) < at + 2:
            return function(*args, **kwargs)
        x, weight = args[at : at + 2]
        if _memory_of(weight) not in self._weights:
            if (
                function in _MATMULS
                and _memory_of(x) in self._weights
                and x.ndim == 2 <= weight.ndim
            ):
                return self.__torch_function__(function, (), (weight.mT, x.T)).mT
            return function(*args, **kwargs)
        if weight.ndim == 3 and x.ndim == 3 and len(x) == len(weight):
            pairs = zip(x, weight, strict=True)
            return torch.stack([self.__torch_function__(torch.matmul, (), pair) for pair in pairs])
        target, whole = self._weights[_memory_of(weight)]
        size = whole.shape[-2:].numel()
        if weight.ndim != 2 or weight.numel() != size:
            return function(*args, **kwargs)
        matrix = weight if function is torch.nn.functional.linear else weight.T
        expert = (weight.storage_offset() - whole.storage_offset()) // size
        product = Product(target, whole.numel() // size, expert, matrix.stride(1) != 1, matrix)
        return self._tap(product, x, lambda x: function(*args[:at], x, *args[at + 1 :], **kwargs))


def _memory_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())
