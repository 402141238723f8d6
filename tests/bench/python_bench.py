"""The Python client beside `mxq bench`, on one tensor and one server, for docs/performance.md.

The two take turns, and each figure is the median of its rounds. Results are checked.
"""

import argparse
import sys
import time
from pathlib import Path
from statistics import median

import ml_dtypes
import numpy as np

import mxq

sys.path.append(str(Path(__file__).parents[1]))

from support.programs import Mxq, program

BLOCK = 32
PERIOD_BLOCKS = 131_101  # The tensor repeats. This is a prime, so bytes in a wrong place show.


class Sample:
    """A Gaussian bf16 tensor, and one period of each right result, by NumPy alone."""

    def __init__(self, size):
        blocks = np.random.default_rng(0).standard_normal((PERIOD_BLOCKS, BLOCK), np.float32)
        blocks = blocks.astype(ml_dtypes.bfloat16)
        self.values = np.resize(blocks.view(np.uint16), size // 2).view(blocks.dtype)
        exact = blocks.astype(np.float64)
        exponents = np.ceil(np.log2(abs(exact).max(axis=1, keepdims=True) / 448))
        self.scales = (exponents + 127).astype(np.uint8)
        self.data = (exact / 2**exponents).astype(ml_dtypes.float8_e4m3fn)
        self.restored = (self.data.astype(np.float64) * 2**exponents).astype(blocks.dtype)


def check(result, period):
    got, want = result.view(np.uint8), period.view(np.uint8).ravel()
    for start in range(0, got.size, want.size):
        piece = got[start : start + want.size]
        if not np.array_equal(piece, want[: piece.size]):
            sys.exit(f"a result is wrong, from byte {start} or soon after")


def timed(call, *arguments):
    call(*arguments)
    start = time.perf_counter()
    result = call(*arguments)
    return result, time.perf_counter() - start


def python_seconds(client, sample):
    """Of one call each way after a warm-up, with the allocation of its results."""
    q, quantize = timed(client.quantize, sample.values)
    restored, dequantize = timed(client.dequantize, q)
    check(q.rowwise_data, sample.data)
    check(q.rowwise_scales, sample.scales)
    check(restored, sample.restored)
    return {"quantize": quantize, "dequantize": dequantize}


def cpp_seconds(address, connections, mode, size):
    """Of one call after a warm-up, into buffers that it has used before."""
    flags = {"mode": mode, "size": size, "connections": connections, "concurrency": 1, "seconds": 0}
    result = Mxq("--server", address).json("bench", *(f"--{k}={v}" for k, v in flags.items()))
    return result["p50_seconds"]


def compare(address, connections, sample, options):
    ours, theirs = [], []
    with mxq.Client(address, connections=connections, tls=False) as client:
        for _ in range(options.rounds):
            ours.append(python_seconds(client, sample))
            theirs.append({m: cpp_seconds(address, connections, m, options.size) for m in ours[0]})
    for mode in ours[0]:
        python, cpp = (options.size / median(r[mode] for r in each) for each in (ours, theirs))
        cells = (
            mode,
            connections,
            f"{python / 1e9:.2f}",
            f"{cpp / 1e9:.2f}",
            f"{python / cpp:.2f}",
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--size", type=int, default=1 << 30, help="bytes of bf16, in whole blocks")
    parser.add_argument("--connections", type=int, nargs="+", default=[1])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.size <= 0 or options.size % (2 * BLOCK):
        parser.error(f"--size must be a positive multiple of {2 * BLOCK}")

    sample = Sample(options.size)
    print("| Call | Connections | Python, GB/s of bf16 | C++ | Ratio |\n|---|---|---|---|---|")
    with mxq.local_server(program=program("mxq-server"), device=options.device) as server:
        for connections in options.connections:
            compare(server.address, connections, sample, options)


if __name__ == "__main__":
    main()
