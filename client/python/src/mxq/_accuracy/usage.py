"""How strongly each weight's input channels are used."""

from dataclasses import dataclass

import torch

from mxq._accuracy.products import Multiply, Product


@dataclass
class Usage:
    """Of one parameter. Each tensor's first dimension is its experts."""

    is_transposed: bool
    sums: torch.Tensor  # Of squares, by channel.
    largest: torch.Tensor
    tokens: torch.Tensor

    def mean_squares(self) -> torch.Tensor:
        """To an expert that no token reached, all channels are alike."""
        tokens = self.tokens[:, None]
        return torch.where(tokens > 0, self.sums / tokens, 1)

    def safe_largest(self) -> torch.Tensor:
        """Such an expert is ready for the most that any other has seen."""
        return torch.where(self.tokens > 0, self.largest, self.largest.max())


class Recorder:
    """A tap."""

    def __init__(self) -> None:
        self.usages: dict[str, Usage] = {}

    def __call__(self, product: Product, x: torch.Tensor, multiply: Multiply) -> torch.Tensor:
        if x.numel() == 0:
            return multiply(x)
        if product.target not in self.usages:
            shapes = (product.experts, x.shape[-1]), (product.experts,), (product.experts,)
            zeros = (x.new_zeros(shape, dtype=torch.float32) for shape in shapes)
            self.usages[product.target] = Usage(product.is_transposed, *zeros)
        usage, expert = self.usages[product.target], product.expert
        rows = x.reshape(-1, x.shape[-1])
        least, most = rows.aminmax()
        usage.sums[expert] += rows.square().sum(0, dtype=torch.float32)
        usage.largest[expert] = usage.largest[expert].maximum(most.maximum(-least))
        # Some models give an expert every token, and zero those that are not its own.
        usage.tokens[expert] += len(rows) if product.experts == 1 else rows.any(1).sum()
        return multiply(x)
