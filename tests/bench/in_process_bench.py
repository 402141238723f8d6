"""mxq.quantize from Python, beside its own kernel and torchao: the tables of docs/performance.md.

Every figure is wall time, and the median of its rounds. Results are checked.
"""

import argparse
import csv
import itertools
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import torch

import mxq

sys.path.append(str(Path(__file__).parents[1]))

from support.programs import program

CALLS = 100
ROUNDS = 11
ROTATION_BYTES = 1 << 30
MODES = {"rowwise": {}, "both-swizzled": {"direction": "both", "scale_layout": "swizzled"}}


def kernel_microseconds(device, shape, mode):
    command = [
        program("tests/kernel_bench"),
        "--device",
        device,
        "--shapes",
        shape,
        "--modes",
        mode,
    ]
    lines = subprocess.check_output(command, text=True).splitlines()
    (row,) = csv.DictReader(line for line in lines if not line.startswith("#"))
    return float(row["microseconds"])


def draw_inputs(shape):
    """Enough of them to defeat the caches."""
    rows, cols = map(int, shape.split("x"))
    count = min(CALLS, max(2, ROTATION_BYTES // (2 * rows * cols)))
    return [torch.randn(rows, cols, device="cuda").bfloat16() for _ in range(count)]


def time_on_gpu(call, inputs):
    """The microseconds of one of CALLS calls: with one wait after the last, and without it."""
    walls, hosts = [], []
    for _ in range(ROUNDS + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for x in itertools.islice(itertools.cycle(inputs), CALLS):
            call(x)
        hosts.append(time.perf_counter() - start)
        torch.cuda.synchronize()
        walls.append(time.perf_counter() - start)
    return [median(each[1:]) / CALLS * 1e6 for each in (walls, hosts)]


def check(q, scales, data):
    for ours, theirs in (q.rowwise_data, data), (q.rowwise_scales, scales):
        if not torch.equal(ours.view(torch.uint8).ravel(), theirs.view(torch.uint8).ravel()):
            sys.exit("a result differs from torchao's")


def print_row(*cells):
    texts = (f"{cell:.2f}" if isinstance(cell, float) else cell for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def bench_gpu(shapes):
    import torchao_bench

    print(
        "| Shape | Mode | mxq, µs | On the host | Its kernel | Ratio | torchao, compiled | Ratio |"
    )
    print("|---" * 8 + "|")
    for shape, (mode, options) in itertools.product(shapes, MODES.items()):
        inputs = draw_inputs(shape)
        check(mxq.quantize(inputs[0], **options), *torchao_bench.MODES[mode](inputs[0])[:2])
        wall, host = time_on_gpu(partial(mxq.quantize, **options), inputs)
        theirs, _ = time_on_gpu(torchao_bench.Case(shape, "bf16", mode).compile(), inputs)
        kernel = kernel_microseconds("cuda:0", shape, mode)
        print_row(shape, mode, wall, host, kernel, wall / kernel, theirs, wall / theirs)


def bench_cpu(shapes):
    import torchao_bench

    torch.set_num_threads(1)
    print("| Shape | Mode | mxq, ms | Its kernel | Of the kernel's rate |\n" + "|---" * 5 + "|")
    for shape, (mode, options) in itertools.product(shapes, MODES.items()):
        # On a CPU, kernel_bench too reads one input again and again.
        x, times = torch.randn(*map(int, shape.split("x"))).bfloat16(), []
        check(mxq.quantize(x, **options), *torchao_bench.MODES[mode](x)[:2])
        for _ in range(3 * ROUNDS):
            start = time.perf_counter()
            mxq.quantize(x, **options)
            times.append(time.perf_counter() - start)
        wall, kernel = median(times) * 1e3, kernel_microseconds("cpu", shape, mode) / 1e3
        print_row(shape, mode, wall, kernel, kernel / wall)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "gpu"])
    parser.add_argument("shapes", nargs="*", metavar="ROWSxCOLS")
    options = parser.parse_args()
    if options.device == "cpu":
        bench_cpu(options.shapes or ["8192x4096", "8192x8192"])
    else:
        bench_gpu(options.shapes or ["256x7168", "1024x7168", "4096x7168", "8192x8192"])


if __name__ == "__main__":
    main()
