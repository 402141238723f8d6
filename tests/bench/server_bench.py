"""A server on loopback beside plain TCP and Arrow Flight, as the tables of docs/performance.md.

The contenders take turns, and each figure is the median of its rounds. Flight needs pyarrow.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).parents[1]))

from support.programs import Mxq, program
from support.server import Server

GIB = 1 << 30

# What TuneProcess sets.
TUNED_MALLOC = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_TOP_PAD_": str(64 << 20),
}


@contextmanager
def serving(device):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder) / "log", "--device", device)
        try:
            yield server
        finally:
            server.stop()


def bench(server, seconds, **flags):
    chosen = {"concurrency": 1, "seconds": seconds} | flags
    return Mxq("--server", server.address).json("bench", *(f"--{k}={v}" for k, v in chosen.items()))


def output_of(*command, env=None):
    arguments = [str(word) for word in command]
    return subprocess.check_output(arguments, env=os.environ | (env or {}), text=True)


def medians(rounds, contenders):
    results = [[contender() for contender in contenders] for _ in range(rounds)]
    return [median(column) for column in zip(*results, strict=True)]


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def stream_rates(server, connections, options):
    """Bytes per second of TCP, mxq, and Flight with each malloc."""
    work = (connections, options.size, options.seconds)
    flight = (sys.executable, Path(__file__).with_name("flight_bench.py"), *work)
    flags = {"size": options.size, "connections": connections}
    contenders = [
        lambda: float(output_of(program("tests/tcp_bench"), *work)),
        lambda: bench(server, options.seconds, **flags)["input_bytes_per_second"],
        lambda: float(output_of(*flight)),
        lambda: float(output_of(*flight, env=TUNED_MALLOC)),
    ]
    return medians(options.rounds, contenders[:2] if options.no_flight else contenders)


def throughput(options):
    print_head("Connections", "TCP", "mxq", "Of TCP", "Flight", "Flight, malloc tuned")
    with serving(options.device) as server:
        for connections in (1, 4, 8):
            tcp, mxq, *flights = stream_rates(server, connections, options)
            peers = (f"{rate / 1e9:.2f} (mxq is {mxq / rate:.1f}x)" for rate in flights)
            print_row(
                connections, f"{tcp / 1e9:.2f}", f"{mxq / 1e9:.2f}", f"{mxq / tcp:.2f}", *peers
            )


def kernel_seconds(options):
    shape = f"--shapes={options.size // 8192}x4096"
    table = output_of(
        program("tests/kernel_bench"), "--device", options.device, shape, "--modes=rowwise"
    )
    return float(next(csv.DictReader(table.splitlines()[-2:]))["microseconds"]) / 1e6


def latency(options):
    calls = {
        "Health check": {"mode": "health"},
        "Quantize 4 KiB": {"size": 4096},
        "Quantize a resident tensor": {"mode": "resident", "size": options.size},
    }
    with serving(options.device) as server:
        rounds = [
            {name: bench(server, options.seconds, **flags) for name, flags in calls.items()}
            for _ in range(options.rounds)
        ]
    print_head("Call", "p50, µs", "p99, µs")
    for name in calls:
        keys = ("p50_seconds", "p99_seconds")
        print_row(name, *(round(median(each[name][key] for each in rounds) * 1e6) for key in keys))
    print_row("Its kernel alone", round(kernel_seconds(options) * 1e6), "")


def peak_memory(size, connections):
    with serving("cpu") as server:
        bench(server, 0, size=size, connections=connections)
        return server.peak_memory() >> 20


def memory(options):
    print_head("Connections", "Tensor, GiB", "Peak of a new CPU server, MiB")
    for connections in (4, 8):
        for size in (options.size, 10 * options.size):
            peaks = [peak_memory(size, connections) for _ in range(options.rounds)]
            cell = f"{median(peaks):.0f} ({min(peaks)} to {max(peaks)})"
            print_row(connections, f"{size / GIB:g}", cell)


def main():
    tables = {table.__name__: table for table in (throughput, latency, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--size", type=int, default=GIB, help="bytes of bf16")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-flight", action="store_true")
    options = parser.parse_args()
    for name in options.tables:
        tables[name](options)


if __name__ == "__main__":
    main()
