#!/usr/bin/env python3
"""Does each job at its usual size and at ten times that, and prints how time and memory grow.

Each run is a new process, whose start is not counted. It needs the package and PyTorch.
"""

import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
import torch.distributed.checkpoint as dcp

import mxq

# Makes the inputs in a folder, and gives the work.
Job = Callable[[int, Path], Callable[[], object]]


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def tensors(count: int, folder: Path) -> Callable[[], object]:
    state = {f"w{i}": row for i, row in enumerate(noise(count, 1024))}

    def work() -> None:
        mxq.save(state, folder / "state.mxq")
        assert len(mxq.load(folder / "state.mxq", framework="numpy")) == count

    return work


def groups(count: int, _: Path) -> Callable[[], object]:
    rows = noise(count * 17, 256)
    how = {"groups": [17] * count, "direction": "both", "scale_layout": "swizzled"}
    return lambda: mxq.dequantize(mxq.quantize(rows, **how))


def chain(length: int, folder: Path) -> Callable[[], object]:
    """Restores the last of a chain."""
    weights, base = noise(2048, 2048), None
    for step in range(length):
        weights *= np.float32(1.0001)
        mxq.save({"w": weights}, folder / f"{step}.mxq", base=base)
        base = folder / f"{step}.mxq"
    return lambda: np.testing.assert_array_equal(mxq.load(base, framework="numpy")["w"], weights)


def ranks(count: int, folder: Path) -> Callable[[], object]:
    """One process does each rank's part of a save, and then loads it all."""
    values = torch.from_numpy(noise(count, 50, 1024))
    states = [{f"{r}.{i}": w for i, w in enumerate(rows)} for r, rows in enumerate(values)]
    whole = {name: torch.empty_like(w) for state in states for name, w in state.items()}

    def work() -> None:
        writers = [mxq.dcp.Writer(folder / "step") for _ in states]
        planners, plans = [dcp.DefaultSavePlanner() for _ in states], []
        for rank, (writer, planner) in enumerate(zip(writers, planners, strict=True)):
            planner.set_up_planner(states[rank], is_coordinator=rank == 0)
            writer.set_up_storage_writer(rank == 0, rank=rank)
            plans.append(writer.prepare_local_plan(planner.create_local_plan()))
        plans, metadata = planners[0].create_global_plan(plans)
        parts = zip(writers, planners, writers[0].prepare_global_plan(plans), strict=True)
        written = [w.write_data(p.finish_plan(plan), p).wait() for w, p, plan in parts]
        writers[0].finish(metadata, written)
        dcp.load(whole, storage_reader=mxq.dcp.Reader(folder / "step"))
        assert torch.equal(whole[f"{count - 1}.49"], values[-1, -1])

    return work


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def cost(job: Job, size: int) -> tuple[float, float]:
    """Seconds, and the MiB that the peak rose by, with the inputs."""
    with tempfile.TemporaryDirectory() as folder:
        before = peak_mib()
        work = job(size, Path(folder))
        start = time.perf_counter()
        work()
        return time.perf_counter() - start, peak_mib() - before


def main() -> None:
    print("job,usual,seconds,at_ten_times,mib,at_ten_times")
    spawn = multiprocessing.get_context("spawn")
    for job, usual in (tensors, 10_000), (groups, 2560), (chain, 6), (ranks, 64):
        with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
            seconds, mib = zip(*pool.map(cost, [job] * 2, [usual, 10 * usual]), strict=True)
        print(job.__name__, usual, *(f"{each:.2f}" for each in seconds + mib), sep=",", flush=True)


if __name__ == "__main__":
    main()
