"""transformers' Trainer in one process, saving through mxq. It resumes wherever it was killed.

usage: trainer.py FOLDER [--preset compact]
"""

import argparse
import dataclasses
import random
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import mxq


class SaveThroughMxq(transformers.TrainerCallback):
    """Saves what the Trainer would, under the names of its files."""

    def __init__(self, checkpoints: mxq.Checkpoints, every: int) -> None:
        self.checkpoints, self.every = checkpoints, every

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if state.global_step % self.every:
            return
        generators = {
            "python": random.getstate(),
            "numpy": np.random.get_state(),
            "cpu": torch.get_rng_state(),
        }
        if torch.cuda.is_available():
            generators["cuda"] = torch.cuda.get_rng_state()
        files = {
            "pytorch_model.bin": parts["model"].state_dict(),
            "optimizer.pt": parts["optimizer"].state_dict(),
            "scheduler.pt": parts["lr_scheduler"].state_dict(),
            "rng_state.pth": generators,
            "trainer_state.json": dataclasses.asdict(state),
        }
        self.checkpoints.save(state.global_step, files)

    def unpack_latest(self, folder: Path) -> str | None:
        """Gives what `resume_from_checkpoint` takes."""
        if not (files := self.checkpoints.load()):
            return None
        state = transformers.TrainerState(**files.pop("trainer_state.json"))
        state.save_to_json(folder / "trainer_state.json")
        for name, contents in files.items():
            torch.save(contents, folder / name)
        print(f"Resumed from step {state.global_step}")
        return str(folder)


parser = argparse.ArgumentParser()
parser.add_argument("folder", help="a path or a URL")
parser.add_argument("--preset", default="exact")
parser.add_argument("--steps", type=int, default=100)
options = parser.parse_args()

transformers.set_seed(0)
sizes = {"vocab_size": 256, "hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
config = transformers.LlamaConfig(**sizes, num_attention_heads=4, attention_dropout=0.1)
model = transformers.LlamaForCausalLM(config)
lines = torch.tensor(list(Path(argparse.__file__).read_bytes()[: 1 << 15])).view(-1, 32)

with (
    mxq.Checkpoints(options.folder, keep_last=3, preset=options.preset) as checkpoints,
    tempfile.TemporaryDirectory() as scratch,
):
    saver = SaveThroughMxq(checkpoints, every=20)
    arguments = transformers.TrainingArguments(
        scratch,
        max_steps=options.steps,
        learning_rate=1e-3,
        lr_scheduler_type="inverse_sqrt",
        warmup_steps=10,
        save_strategy="no",
        disable_tqdm=True,
    )
    dataset = [{"input_ids": line, "labels": line} for line in lines]
    trainer = transformers.Trainer(model, arguments, train_dataset=dataset, callbacks=[saver])
    trainer.train(resume_from_checkpoint=saver.unpack_latest(Path(scratch)))
    print(f"Step {options.steps}: loss {trainer.evaluate(dataset[:64])['eval_loss']:.6f}")
