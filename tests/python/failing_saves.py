"""usage: failing_saves.py WRITER FOLDER, under tests/faults/failing_libc.cc

Saves step 3 of a run once for each call of the file system, which fails or kills the process. The
steps before must stay whole, and step 3 must be whole or absent. It prints how many faults fired.
"""

import os
import shutil
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

import mxq
from support.faults import sweep
from support.pytorch import sample

CALLS = ["open", "read", "write", "sync", "mkdir", "rename", "remove"]
START = sample(300, 256).float()


def state_at(step):
    return {"w": START + step / 1024, "step": torch.tensor(step)}


class Files:
    """Each step replaces the one before."""

    def save(self, folder, step):
        mxq.save(state_at(step), folder / "state.mxq", overwrite=True)

    def load_all(self, folder):
        return [mxq.load(folder / "state.mxq")]


class Series:
    def save(self, folder, step):
        with mxq.Checkpoints(folder, keep_last=1) as checkpoints:
            if checkpoints.latest() != step:
                checkpoints.save(step, state_at(step)).result()

    def load_all(self, folder):
        checkpoints = mxq.Checkpoints(folder)
        return [checkpoints.load(step) for step in checkpoints.steps()]


class Distributed:
    def save(self, folder, step):
        base = folder / str(step - 1) if step > 1 else None
        if not (folder / f"{step}/index.mxq").exists():
            dcp.save(state_at(step), storage_writer=mxq.dcp.Writer(folder / str(step), base=base))

    def load_all(self, folder):
        states = {index.parent: state_at(0) for index in sorted(folder.glob("*/index.mxq"))}
        for each, state in states.items():
            dcp.load(state, storage_reader=mxq.dcp.Reader(each))
        assert len(states) >= 2
        return list(states.values())


def last_step(writer, folder):
    states = writer.load_all(folder)
    assert all(torch.equal(each["w"], state_at(int(each["step"]))["w"]) for each in states)
    return max(int(each["step"]) for each in states)


def save_in_a_child(writer, folder, environment):
    """Gives whether it said that it had saved."""
    if (child := os.fork()) == 0:
        try:
            os.environ.update(environment)
            writer.save(folder, 3)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def main(name, scratch):
    warnings.simplefilter("ignore")
    writer, earlier, folder = globals()[name](), scratch / "earlier", scratch / "run"
    earlier.mkdir()
    for step in 1, 2:
        writer.save(earlier, step)
    for kills in {}, {"MXQ_FAIL_KILLS": ""}:

        def attempt(fault, kills=kills):
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(earlier, folder)
            has_saved = save_in_a_child(writer, folder, fault.environment | kills)
            assert has_saved or fault.fired
            assert last_step(writer, folder) in ([3] if has_saved else [2, 3])
            writer.save(folder, 3)
            assert last_step(writer, folder) == 3

        print(*(f"{call}={sweep(call, scratch, attempt)}" for call in CALLS))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
