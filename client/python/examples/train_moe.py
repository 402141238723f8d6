"""Trains a small mixture of experts in bf16 and in MXFP8, and plots both losses.

It predicts the next byte of Python's own help text. It uses a GPU if there is one, and needs
matplotlib.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pydoc_data.topics import topics

import torch
from matplotlib import pyplot
from torch import Tensor, nn
from torch.nn import functional

import mxq

CONTEXT, WIDTH, INNER, EXPERTS, CHOSEN, LAYERS, BATCH = 8, 128, 128, 8, 2, 2, 512
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TEXT = torch.tensor(list("".join(topics.values()).encode()), device=DEVICE)

Experts = Callable[..., Tensor]


def in_bf16(x: Tensor, w_in: Tensor, w_out: Tensor, row_weights: Tensor, offsets: Tensor) -> Tensor:
    """What mxq.grouped_mlp computes, with nothing quantized."""
    cuts, results = offsets[:-1].tolist(), []
    for tokens, weights, first, second in zip(
        x.tensor_split(cuts), row_weights.tensor_split(cuts), w_in, w_out, strict=True
    ):
        gate, up = (tokens @ first.bfloat16().T).float().chunk(2, dim=-1)
        hidden = functional.silu(gate) * up * weights[:, None]
        results.append(hidden.bfloat16() @ second.bfloat16().T)
    return torch.cat(results)


class MoE(nn.Module):
    def __init__(self, experts: Experts) -> None:
        super().__init__()
        self.experts = experts
        self.norm = nn.RMSNorm(WIDTH)
        self.router = nn.Linear(WIDTH, EXPERTS, bias=False)
        self.w_in = nn.Parameter(torch.randn(EXPERTS, 2 * INNER, WIDTH) / WIDTH**0.5)
        self.w_out = nn.Parameter(torch.randn(EXPERTS, WIDTH, INNER) / INNER**0.5)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x)
        probabilities, routes = self.router(tokens).softmax(-1).topk(CHOSEN)
        routes, order = routes.flatten().sort(stable=True)
        # These stay on the device, so nothing waits for it.
        offsets = torch.searchsorted(routes, torch.arange(EXPERTS, device=DEVICE), right=True)
        y = self.experts(
            tokens.bfloat16()[order // CHOSEN],
            self.w_in,
            self.w_out,
            row_weights=probabilities.flatten()[order],
            offsets=offsets,
        )
        return x.index_add(0, order // CHOSEN, y.float())


def train(experts: Experts, steps: int) -> Tensor:
    """The loss at each step. Every run starts from the same weights, and sees the same batches."""
    torch.manual_seed(0)
    layers = [MoE(experts) for _ in range(LAYERS)]
    embedding = nn.Embedding(256, WIDTH // CONTEXT)
    model = nn.Sequential(
        embedding, nn.Flatten(), *layers, nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 256)
    )
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters(), lr=3e-3)
    losses = []
    for _ in range(steps):
        starts = torch.randint(len(TEXT) - CONTEXT, (BATCH, 1))
        windows = TEXT[(starts + torch.arange(CONTEXT + 1)).to(DEVICE)]
        loss = functional.cross_entropy(model(windows[:, :-1]), windows[:, -1])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plot", nargs="?", default="losses.svg", help="the picture to write")
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()
    runs: dict[str, Experts] = {
        "bf16": in_bf16,
        "MXFP8, e4m3 gradients": mxq.grouped_mlp,
        "MXFP8, e5m2 gradients": partial(mxq.grouped_mlp, gradient_element="e5m2"),
    }
    span = max(options.steps // 50, 1)
    for name, experts in runs.items():
        means = train(experts, options.steps).unfold(0, span, span).mean(-1)
        print(
            f"{name}: loss {means[0]:.3f} at first, and {means[-5:].mean():.3f} in the last tenth"
        )
        pyplot.plot(range(span, options.steps + 1, span), means, label=name, linewidth=1)
    pyplot.xlabel("Step")
    pyplot.ylabel(f"Loss, as the mean of {span} steps")
    pyplot.legend()
    pyplot.savefig(options.plot)


if __name__ == "__main__":
    main()
