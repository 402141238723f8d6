"""The embeddings and the head, straight from their file. Each may be larger than a layer."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from mxq._accuracy.weights import Weights

_VALUES_AT_ONCE = 1 << 24


class FromTheFile(TorchFunctionMode):
    """Within it, `stand_in` works as the stored matrix `name` would."""

    def __init__(self, weights: Weights, name: str, stand_in: torch.Tensor) -> None:
        super().__init__()
        self._weights, self._name, self.stand_in = weights, name, stand_in

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.embedding and args[1] is self.stand_in:
            words, places = args[0].unique(return_inverse=True)
            runs = [range(word, word + 1) for word in words.tolist()]
            return self._weights.read(self._name, self.stand_in.dtype, runs)[places]
        if function is torch.nn.functional.linear and args[1] is self.stand_in:
            return _Logits.apply(args[0], self)
        return function(*args, **kwargs or {})

    def strips(self) -> Iterator[tuple[slice, torch.Tensor]]:
        rows, cols = self.stand_in.shape
        step = max(_VALUES_AT_ONCE // cols, 1)
        for first in range(0, rows, step):
            words = slice(first, first + step)
            yield words, self._weights.read(self._name, self.stand_in.dtype, [range(rows)[words]])


class _Logits(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, head: FromTheFile) -> torch.Tensor:
        context.head = head
        logits = x.new_empty(*x.shape[:-1], len(head.stand_in))
        for words, strip in head.strips():
            logits[..., words] = x @ strip.T
        return logits

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return sum(gradient[..., words] @ strip for words, strip in context.head.strips()), None
