"""Trains SmolLM2 on a CPU or a GPU, and measures its checkpoints for docs/checkpoints.md.

usage: checkpoint_sizes.py FOLDER [--saves 12] [--from-scratch]

FOLDER needs 20 GiB. The text is Python's own reference, which every Python has.
"""

import argparse
import shutil
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from statistics import mean

import torch
import transformers

import mxq

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PRESETS = "exact", "moments", "compact"
STEPS_APART, TOKENS, HELD_OUT = 20, 256, 16
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def read_lines():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokens = torch.tensor(tokenizer("\n".join(topics.values()), verbose=False).input_ids)
    lines = tokens[: len(tokens) // TOKENS * TOKENS].view(-1, TOKENS)
    return lines[torch.randperm(len(lines), generator=torch.Generator().manual_seed(0))]


class Run:
    """fp32 weights under bf16 autocast, a line at a step."""

    def __init__(self, lines, from_scratch):
        torch.manual_seed(0)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        if from_scratch:
            self.model = type(self.model)(self.model.config)
        rate = 1e-3 if from_scratch else 2e-5
        self.optimizer = torch.optim.AdamW(self.model.to(DEVICE).parameters(), rate, fused=True)
        self.held_out, self.lines = lines[:HELD_OUT].to(DEVICE), iter(lines[HELD_OUT:].to(DEVICE))

    def loss_on(self, line):
        with torch.autocast(DEVICE, torch.bfloat16):
            return self.model(line[None], labels=line[None]).loss

    def train(self):
        for _ in range(STEPS_APART):
            self.loss_on(next(self.lines)).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    @torch.no_grad()
    def evaluate(self):
        return mean(self.loss_on(line).item() for line in self.held_out)

    def state(self):
        """A tied weight is in it once, so that storing it once gains nothing here."""
        weights = {name: each.detach() for name, each in self.model.named_parameters()}
        return {"model": weights, "optimizer": self.optimizer.state_dict()}

    def resume(self, state):
        self.model.load_state_dict(state["model"], strict=False)
        self.optimizer.load_state_dict(state["optimizer"])


def share_of(report):
    return report.path.stat().st_size / report.input_bytes


def measure_sizes(state, step, folder, found):
    """Each against the save before, which stands alone."""
    narrow = {name: each.bfloat16() for name, each in state["model"].items()}
    for name, saved, preset in *((p, state, p) for p in PRESETS), ("bf16", narrow, "exact"):
        alone = folder / f"{name}.mxq"
        if step > STEPS_APART:
            based = mxq.save(saved, folder / "based.mxq", base=alone, preset=preset, overwrite=True)
            found.setdefault(f"{name}, with a base", []).append(share_of(based))
            if based.update_error:
                found.setdefault("error, of the update", []).append(based.update_error)
                found.setdefault("error, of the Adam step", []).append(based.step_error)
        report = mxq.save(saved, alone, preset=preset, overwrite=True)
        found.setdefault(name, []).append(share_of(report))


def measure_folders(state, step, series, found):
    for preset, checkpoints in series.items():
        report = checkpoints.save(step, state).result()
        size = sum(file.stat().st_size for file in checkpoints.folder.iterdir())
        found.setdefault(f"{preset}, a save of Checkpoints", []).append(share_of(report))
        if step >= 3 * STEPS_APART:
            found.setdefault(f"{preset}, the folder", []).append(size / report.input_bytes)


def measure_trainer(lines, folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    arguments = transformers.TrainingArguments(
        folder / "trainer",
        max_steps=STEPS_APART,
        learning_rate=2e-5,
        per_device_train_batch_size=1,
        disable_tqdm=True,
    )
    dataset = [{"input_ids": line, "labels": line} for line in lines]
    transformers.Trainer(model, arguments, train_dataset=dataset).train()
    result = mxq.compress(folder / f"trainer/checkpoint-{STEPS_APART}", folder / "trainer.mxq")
    for name in "trainer", "trainer.mxq":
        shutil.rmtree(folder / name)
    return result["output_file_bytes"] / result["input_file_bytes"]


def measure(folder, saves, from_scratch):
    lines = read_lines()
    found = {} if from_scratch else {"a Trainer's folder": [measure_trainer(lines, folder)]}
    exact, resumed = Run(lines, from_scratch), Run(lines, from_scratch)
    series = {preset: mxq.Checkpoints(folder / preset, preset=preset) for preset in PRESETS}
    # One chain, so that every resume but the first has rounded weights.
    chain = mxq.Checkpoints(folder / "chain", preset="compact", chain_budget=float("inf"))
    print(f"step 0: loss {exact.evaluate():.4f}")
    for step in range(STEPS_APART, STEPS_APART * saves + 1, STEPS_APART):
        exact.train()
        measure_sizes(exact.state(), step, folder, found)
        measure_folders(exact.state(), step, series, found)
        resumed.train()
        chain.save(step, resumed.state())
        resumed.resume(chain.load())
        losses = exact.evaluate(), resumed.evaluate()
        print(f"step {step}: loss {losses[0]:.4f}, resumed {losses[1]:.4f}", flush=True)
    for name, shares in sorted(found.items()):
        print(f"{name:<34} mean {mean(shares):.2%}, {min(shares):.2%} to {max(shares):.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--saves", type=int, default=12)
    parser.add_argument("--from-scratch", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        measure(Path(scratch), options.saves, options.from_scratch)
