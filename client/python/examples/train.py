"""Trains a small model, saves it in the background, and resumes from the compressed file."""

import tempfile
from pathlib import Path
from statistics import mean

import torch
from torch import nn

import mxq


def new_model() -> nn.Module:
    return nn.Sequential(
        nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 8)
    )


def train(model: nn.Module, optimizer: torch.optim.Optimizer, steps: int) -> list[float]:
    losses = []
    for _ in range(steps):
        x = torch.randn(256, 256)
        loss = nn.functional.mse_loss(model(x), torch.sin(x @ hidden_rule))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


torch.manual_seed(0)
hidden_rule = torch.randn(256, 8) / 16
model = new_model()
optimizer = torch.optim.AdamW(model.parameters())

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "step-500.mxq"
    print(f"Loss at the start: {train(model, optimizer, 500)[0]:.5f}")
    state = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "random": torch.get_rng_state(),
    }
    # The weights stay exact. Adam's first moments are soon renewed, and so can be rounded.
    saving = mxq.save(state, path, lossy="exp_avg$", background=True)
    exact = train(model, optimizer, 200)  # Training goes on meanwhile.
    report = saving.result()
    print(f"Saved in {report.output_bytes / report.input_bytes:.0%} of the size.")
    print("In MXFP8:", ", ".join(report.lossy))

    state = mxq.load(path)

model = new_model()
optimizer = torch.optim.AdamW(model.parameters())
model.load_state_dict(state["model"])
optimizer.load_state_dict(state["optimizer"])
torch.set_rng_state(state["random"])
resumed = train(model, optimizer, 200)

for start, stop in (0, 1), (1, 10), (10, 100), (100, 200):
    want, got = mean(exact[start:stop]), mean(resumed[start:stop])
    print(f"Steps {start + 1} to {stop}: loss {want:.5f}, resumed {got:.5f}, {got / want - 1:+.2%}")
