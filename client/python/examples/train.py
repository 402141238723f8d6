"""A training loop that resumes wherever it was killed.

usage: train.py FOLDER [--preset compact]
"""

import argparse

import torch
from torch import nn

import mxq

parser = argparse.ArgumentParser()
parser.add_argument("folder", help="a path or a URL")
parser.add_argument("--preset", default="exact")
parser.add_argument("--steps", type=int, default=400)
options = parser.parse_args()

torch.manual_seed(0)
hidden_rule = torch.randn(256, 8) / 16
model = nn.Sequential(
    nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 8)
)
optimizer = torch.optim.AdamW(model.parameters())

with mxq.Checkpoints(options.folder, keep_last=3, preset=options.preset) as checkpoints:
    done = 0
    if state := checkpoints.load():
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["random"])
        done = state["step"]
        print(f"Resumed from step {done}")

    for step in range(done + 1, options.steps + 1):
        x = torch.randn(256, 256)
        loss = nn.functional.mse_loss(model(x), torch.sin(x @ hidden_rule))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            checkpoints.save(step, state | {"random": torch.get_rng_state(), "step": step})
            print(f"Step {step}: loss {loss.item():.6f}", flush=True)
