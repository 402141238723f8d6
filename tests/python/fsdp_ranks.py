"""Runs a job on gloo ranks: fsdp_ranks.py save|load|die RANKS FOLDER. test_dcp.py starts this."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils._pytree import tree_map_only

import mxq


def start(seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(512, 515), torch.nn.GELU(), torch.nn.Linear(515, 1))
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    return model, torch.optim.AdamW(model.parameters(), lr=1e-4)


def state_of(model, optimizer):
    return dict(zip(["model", "optim"], get_state_dict(model, optimizer), strict=True))


def gather(state, path):
    whole = tree_map_only(dist.tensor.DTensor, lambda each: each.full_tensor(), state)
    if dist.get_rank() == 0:
        mxq.save(whole, path)


def save(folder):
    model, optimizer = start(seed=0)
    for step in "1", "2":
        for _ in range(3):
            model(torch.randn(8, 512)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        gather(state := state_of(model, optimizer), folder / f"want-{step}.mxq")
        for preset in "exact", "compact":
            base = folder / f"{preset}-1" if step == "2" else None
            writer = mxq.dcp.Writer(folder / f"{preset}-{step}", base=base, preset=preset)
            if step == "1":
                dcp.save(state, storage_writer=writer)
            else:
                dcp.async_save(state, storage_writer=writer).result()


def load(folder):
    for preset in "exact", "compact":
        model, optimizer = start(seed=1)
        state = state_of(model, optimizer)
        dcp.load(state, storage_reader=mxq.dcp.Reader(folder / f"{preset}-2"))
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optim"]
        )
        gather(state_of(model, optimizer), folder / f"{preset}-on-{dist.get_world_size()}.mxq")


def die(folder):
    class Dying(mxq.dcp.Writer):
        def write_data(self, plan, planner):
            written = super().write_data(plan, planner)
            dist.barrier()
            return os._exit(0) if dist.get_rank() == 1 else written

    try:
        dcp.save(state_of(*start(seed=0)), storage_writer=Dying(folder / "dead"))
    except RuntimeError:
        os._exit(0)
    raise AssertionError("the save succeeded")


def run(rank, job, ranks, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    meeting = f"file://{folder}/meeting-{job}-{ranks}"
    dist.init_process_group("gloo", meeting, rank=rank, world_size=ranks)
    globals()[job](folder)
    dist.barrier()


if __name__ == "__main__":
    job, ranks, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    torch.multiprocessing.start_processes(run, (job, ranks, folder), ranks, start_method="fork")
