#!/usr/bin/env python3
"""Times `mxq convert` beside parallel `cp` and a PyTorch script, and then `mxq compress`.

Every time is that of a whole process, from start to exit. It needs torch, torchao and safetensors,
and room in FOLDER for four times the model. A wrong output stops it.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from support import programs  # noqa: E402
from support.server import Server  # noqa: E402

Command = list[str | Path]

LAYER_GIB = 13 * 4096 * 4096 * 2 / 2**30  # Of scripts/make_model.py, at a hidden size of 4096.
TENSORS_PER_LAYER = 9
FORMATS = ["mxfp8", "mxfp4", "nvfp4", "fp8-channel", "fp8-block"]


@dataclass
class Timing:
    seconds: list[float]
    peak_mib: float

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @classmethod
    def of(cls, turns: list["Timing"]) -> "Timing":
        return cls([each.median for each in turns], max(each.peak_mib for each in turns))


def run_together(commands: list[Command]) -> tuple[float, float]:
    """Gives the seconds until all have ended, and the largest one's peak memory in MiB."""
    start = time.perf_counter()
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    peak_kib = 0
    for process in processes:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            sys.exit(f"{process.args!r} failed")
        peak_kib = max(peak_kib, usage.ru_maxrss)
    return time.perf_counter() - start, peak_kib / 1024


def shards_of(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.safetensors"))


def size_of(folder: Path) -> int:
    return sum(shard.stat().st_size for shard in shards_of(folder))


def clear(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor() as pool:  # Freeing a file's pages takes a while.
        list(pool.map(Path.unlink, folder.iterdir()))


def measure(commands: list[Command], output: Path, repeats: int) -> Timing:
    runs = []
    for _ in range(repeats):
        clear(output)
        runs.append(run_together(commands))
    return Timing([seconds for seconds, _ in runs], max(peak for _, peak in runs))


def show(name: str, size: int, timing: Timing, note: str = "") -> None:
    runs = " ".join(f"{seconds:.2f}" for seconds in timing.seconds)
    rate = size / timing.median / 1e9
    print(f"{name:34} {rate:6.2f} GB/s {timing.peak_mib:7.0f} MiB  [{runs} s] {note}", flush=True)


def check_same(first: Path, second: Path) -> None:
    def is_same(shard: Path) -> bool:
        return subprocess.run(["cmp", shard, second / shard.name], check=False).returncode == 0

    with ThreadPoolExecutor() as pool:
        if not all(pool.map(is_same, shards_of(first))):
            sys.exit(f"{first} and {second} differ")


def generate(folder: Path, **settings: int) -> Path:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    run_together([[sys.executable, programs.REPOSITORY / "scripts/make_model.py", folder, *flags]])
    return folder


def sized_model(folder: Path, gib: float, shards: int) -> Path:
    layers = int(gib / LAYER_GIB) + 1
    shard_mib = int(layers * LAYER_GIB * 1024 / shards) + 96
    return generate(folder, hidden_size=4096, layers=layers, shard_mib=shard_mib)


def mxq(*arguments: str | Path) -> list[Command]:
    return [[programs.program("mxq"), *arguments]]


@contextmanager
def serving(device: str, work: Path) -> Iterator[str]:
    server = Server(work / "server.log", f"--device={device}")
    try:
        yield server.address
    finally:
        server.stop()


def time_torch(model: Path, converted: Path, out: Path, device: str, threads: int) -> Timing:
    """Without the import of torch, which the script leaves out of the time that it prints."""
    clear(out)
    script = [sys.executable, HERE / "torch_convert.py", model, out, f"--device={device}"]
    flags = [f"--threads={threads}", f"--expect={converted}"]
    seconds, peak_mib = subprocess.check_output([*script, *flags], text=True).split()
    return Timing([float(seconds)], float(peak_mib))


def bench_convert(model: Path, work: Path, device: str, repeats: int) -> None:
    size, out, first = size_of(model), work / "out", work / "first"
    copies: list[Command] = [["cp", shard, out] for shard in shards_of(model)]
    measure(copies, out, 1)  # A virtual machine's memory is slow until it has been touched once.
    copy = measure(copies, out, repeats)
    show(f"cp, {len(copies)} at once", size, copy)
    clear(out)

    timings = {device: measure(mxq("convert", model, first, f"--device={device}"), first, repeats)}
    for other in sorted({"auto", "cpu"} - {device}):
        timings[other] = measure(mxq("convert", model, out, f"--device={other}"), out, repeats)
        check_same(first, out)
    with serving(device, work) as address:
        through = mxq("convert", model, out, f"--server={address}")
        timings[f"server on {device}"] = measure(through, out, repeats)
    check_same(first, out)

    scripts = [time_torch(model, first, out, device, threads) for threads in (1, 4)]
    show("PyTorch script", size, scripts[0])
    show("PyTorch script, 4 threads", size, scripts[1])
    for name, timing in timings.items():
        ratios = [other.median / timing.median for other in (copy, *scripts)]
        note = "{:.2f} of cp, {:.1f} and {:.1f} times PyTorch".format(*ratios)
        show(f"convert, {name}", size, timing, note)
    clear(first)
    clear(out)


def bench_formats(model: Path, work: Path, device: str, repeats: int) -> None:
    """In turns, since a host's speed drifts. The CPU makes each output again, to check it."""
    size, out, check = size_of(model), work / "out", work / "first"
    runs: dict[str, list[Timing]] = {name: [] for name in FORMATS}
    for turn in range(repeats):
        for name, timings in runs.items():
            convert = partial(mxq, "convert", model, f"--format={name}")
            timings.append(measure(convert(out, f"--device={device}"), out, 1))
            if turn == 0:
                measure(convert(check, "--device=cpu"), check, 1)
                check_same(check, out)
    joined = {name: Timing.of(own) for name, own in runs.items()}
    for name, timing in joined.items():
        note = f"{joined['mxfp8'].median / timing.median:.2f} of mxfp8"
        show(f"convert --format {name}", size, timing, note)
    clear(check)
    clear(out)


def bench_compress(model: Path, work: Path, repeats: int) -> None:
    size, packed, rounded, out = size_of(model), work / "first", work / "rounded", work / "out"
    for flags in ([], ["--lossy=."], ["--lossy=.", "--no-zstd"]):
        timing = measure(mxq("compress", model, packed, "--device=cpu", *flags), packed, repeats)
        share = sum(file.stat().st_size for file in packed.iterdir()) / size
        show(" ".join(["compress", *flags]), size, timing, f"to {share:.1%}")
        show("  decompress", size, measure(mxq("decompress", packed, out), out, repeats))
        if not flags:
            check_same(model, out)
        elif not rounded.exists():
            rounded.mkdir()
            shards_of(out)[0].rename(rounded / shards_of(out)[0].name)
        else:
            check_same(rounded, out)
        clear(out)
    clear(packed)
    clear(rounded)


def bench_extremes(work: Path, device: str, gib: float, repeats: int) -> None:
    def convert(name: str, **settings: int) -> Timing:
        model, out = generate(work / "extreme", **settings), work / "out"
        timing = measure(mxq("convert", model, out, f"--device={device}"), out, repeats)
        show(name, size_of(model), timing)
        shutil.rmtree(model)
        return timing

    # Its widest matrices are 3/13 of a layer each.
    hidden_size = round(4096 * (gib / 2 / LAYER_GIB) ** 0.5 / 64) * 64
    convert(f"one shard, tensors of {gib * 3 / 26:.1f} GiB", hidden_size=hidden_size, layers=1)
    few, many = (
        convert(f"{count:,} small tensors", hidden_size=64, layers=count // TENSORS_PER_LAYER)
        for count in (10_000, 100_000)
    )
    print(f"Ten times the tensors take {many.median / few.median:.1f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("/dev/shm"))
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--gib", type=float, default=16, help="the model's least size")
    parser.add_argument("--shards", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only-formats", action="store_true")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        work = Path(name)
        model = sized_model(work / "model", args.gib, args.shards)
        print(f"{size_of(model) / 2**30:.1f} GiB of bf16, {os.cpu_count()} cores", flush=True)
        bench_formats(model, work, args.device, args.repeats)
        if args.only_formats:
            return
        bench_convert(model, work, args.device, args.repeats)
        bench_compress(model, work, args.repeats)
        shutil.rmtree(model)
        bench_extremes(work, args.device, args.gib, args.repeats)


if __name__ == "__main__":
    main()
