"""How far the answers would move if one weight alone had 4 bits.

To second order, the KL divergence that noise in a weight's outputs causes is half of its variance
times the Fisher information there. That is the squared gradient of the log-likelihood of tokens
which the model has drawn itself. So one backward pass measures every weight at once.
"""

from collections.abc import Mapping, Sequence

import torch

from mxq import _functions
from mxq._accuracy import progress, texts
from mxq._accuracy.products import Multiply, Product
from mxq._accuracy.streaming import StreamedModel
from mxq._accuracy.usage import Usage

_TOKENS = 4096
_CONTEXT = 512
_MOST_SEQUENCES = 32
_TOKENS_OF_A_BATCH = 1024


def measure(
    model: StreamedModel, sequences: Sequence[texts.Tokens], usages: Mapping[str, Usage], seed: int
) -> dict[str, torch.Tensor]:
    """For each expert of each parameter that has a usage."""
    longest = sorted(sequences, key=len, reverse=True)
    count = min(_TOKENS // min(len(longest[0]), _CONTEXT), _MOST_SEQUENCES)
    sample = [each[:_CONTEXT] for each in longest[:: max(len(longest) // count, 1)][:count]]
    batches = texts.batches_of(
        sample, min(model.room.tokens_of_a_batch(logits=3), _TOKENS_OF_A_BATCH)
    )
    model.tap = meter = _Meter(usages)
    random = torch.Generator(model.device).manual_seed(seed)
    with (
        model.module.get_input_embeddings().register_forward_hook(_start_a_graph),
        progress.showing("measuring sensitivity", [model], 2 * len(batches)),
        torch.enable_grad(),
        torch.autograd.set_multithreading_enabled(False),  # Stages are loaded by one thread.
    ):
        for batch in batches:
            logits = model.forward(batch).flatten(0, 1)
            gradient = logits.detach().softmax(-1, dtype=torch.float32)
            drawn = gradient.multinomial(1, generator=random)
            gradient.scatter_add_(1, drawn, gradient.new_full(drawn.shape, -1))
            logits.backward(gradient.to(logits.dtype))
            del logits, gradient
    return {target: sums / (2 * sum(map(len, sample))) for target, sums in meter.sums.items()}


def _start_a_graph(_module: torch.nn.Module, _inputs: object, output: torch.Tensor) -> torch.Tensor:
    return output.requires_grad_().clone()  # A model may change the copy in place.


class _Meter:
    """A tap."""

    def __init__(self, usages: Mapping[str, Usage]) -> None:
        self._mean_squares = {target: each.mean_squares() for target, each in usages.items()}
        self.sums = {target: torch.zeros_like(each.tokens) for target, each in usages.items()}

    def __call__(self, product: Product, x: torch.Tensor, multiply: Multiply) -> torch.Tensor:
        result = multiply(x)
        if result.requires_grad and product.target in self.sums:
            variance = x.detach().float().square() @ self._squared_errors(product).T
            total = self.sums[product.target][product.expert]

            def add(gradient: torch.Tensor) -> None:
                total.add_((gradient.float().square() * variance).sum())

            result.register_hook(add)
        return result

    def _squared_errors(self, product: Product) -> torch.Tensor:
        matrix = product.matrix.contiguous()
        weights = self._mean_squares[product.target][product.expert]
        quantized = _functions.quantize(matrix, format="nvfp4", column_weights=weights)
        return _functions.dequantize(quantized, dtype=torch.float32).sub_(matrix).square_()
