"""Saves and loads of a training state, beside PyTorch's Distributed Checkpoint.

usage: checkpoint_bench.py FOLDER [--device cuda] [--gib 4]

FOLDER should be in memory, as /dev/shm is. Each time is the median of its rounds, after one more.
"""

import argparse
import shutil
import tempfile
import threading
import time
import warnings
from pathlib import Path
from statistics import median

import torch
import torch.distributed.checkpoint as dcp

import mxq

ROUNDS = 3
SHAPE = 4096, 1024


def settle():
    if torch.cuda.is_available():
        torch.cuda.current_stream().synchronize()


def seconds_for(work, afterwards=lambda result: None):
    times = []
    for _ in range(ROUNDS + 1):
        settle()
        start = time.perf_counter()
        result = work()
        settle()
        times.append(time.perf_counter() - start)
        afterwards(result)
        del result
    return median(times[1:])


def draw_state(device, gib):
    count = int(gib * 2**30) // (3 * 4 * SHAPE[0] * SHAPE[1])
    state = {}
    for layer in range(count):
        weight, first, second = (torch.randn(SHAPE, device=device) for _ in range(3))
        state[f"{layer}.weight"] = weight * 0.02
        state[f"{layer}.exp_avg"], state[f"{layer}.exp_avg_sq"] = first * 1e-4, (second * 1e-4) ** 2
    return state


def peak_growth(work):
    """Of the process's own memory, without the files that it writes."""

    def held():
        fields = dict(
            line.split(":") for line in Path("/proc/self/status").read_text().splitlines()
        )
        return int(fields.get("RssAnon", fields["VmRSS"]).split()[0]) << 10

    before = peak = held()
    (worker := threading.Thread(target=work)).start()
    while worker.is_alive():
        peak = max(peak, held())
        time.sleep(0.005)
    return peak - before


def slowdown(device, start_saving):
    """Of training steps, each of many small kernels that Python launches, while a save runs."""
    layers = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(16))).to(device)
    optimizer = torch.optim.AdamW(layers.parameters())
    x = torch.randn(8192 if device != "cpu" else 32, 1024, device=device)

    def mean_step(is_done):
        steps, start = 0, time.perf_counter()
        while not is_done(steps):
            with torch.autocast(x.device.type, torch.bfloat16):
                loss = layers(x).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()
            steps += 1
        return (time.perf_counter() - start) / steps

    def one_round():
        alone = mean_step(lambda steps: steps == 200)
        saving = start_saving()
        return mean_step(lambda steps: steps > 0 and saving.done()) / alone - 1

    return median([one_round() for _ in range(ROUNDS + 1)][1:])


def measure(folder, device, gib):
    state = draw_state(device, gib)
    size = sum(each.nbytes for each in state.values())
    ours, theirs = folder / "ours.mxq", folder / "theirs"

    def clear(saving=None):
        getattr(saving, "result", lambda: None)()
        ours.unlink(missing_ok=True)
        shutil.rmtree(theirs, ignore_errors=True)

    def writer():
        return dcp.FileSystemWriter(theirs, thread_count=8)

    def check(loaded):
        assert all(torch.equal(loaded[name], each) for name, each in state.items())

    print(f"host memory of a save: {peak_growth(lambda: mxq.save(state, ours)) / 2**20:.0f} MiB")
    dcp.save(state, storage_writer=writer())
    loads = {"mxq.load": seconds_for(lambda: mxq.load(ours, device=device), check)}
    target = {name: torch.empty_like(each) for name, each in state.items()}
    loads["dcp.load"] = seconds_for(lambda: dcp.load(target, checkpoint_id=theirs))
    target.clear()
    clear()
    saves = {
        "mxq.save": seconds_for(lambda: mxq.save(state, ours), clear),
        "dcp.save, 8 threads": seconds_for(lambda: dcp.save(state, storage_writer=writer()), clear),
    }
    for name, seconds in (saves | loads).items():
        print(f"{name}: {size / seconds / 1e9:.2f} GB/s")

    pinned = [torch.empty(SHAPE, pin_memory=device != "cpu") for _ in state]
    pairs = list(zip(pinned, state.values(), strict=True))
    stalls = {
        "a copy to memory that is ready": seconds_for(lambda: [a.copy_(b, True) for a, b in pairs])
    }
    pinned.clear(), pairs.clear()
    for name, lent in {"mxq.save": 0, "mxq.save, with device memory": size}.items():

        def start(lent=lent):
            return mxq.save(
                state, ours, overwrite=True, background=True, snapshot_device_bytes=lent
            )

        stalls[name] = seconds_for(start, clear)
        print(f"slowdown beside {name}: {slowdown(device, start):.1%}")
        check(mxq.load(ours, device=device))
        clear()
    stalls["dcp.async_save"] = seconds_for(
        lambda: dcp.async_save(state, storage_writer=writer()), clear
    )
    for name, seconds in stalls.items():
        print(f"stall of {name}: {seconds * 1e3:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--gib", type=float, default=4)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "torch.distributed is disabled")
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        measure(Path(scratch), options.device, options.gib)
