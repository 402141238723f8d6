#!/usr/bin/env python3
"""Times `mxq convert` to a disk, beside writing as many bytes there and beside llm-compressor.

The model is in the page cache. Each time runs until the output is on the disk, and the contenders
take turns. llm-compressor is left out if it is not installed.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from convert_bench import (
    Timing,
    check_same,
    measure,
    mxq,
    serving,
    shards_of,
    show,
    size_of,
    sized_model,
)

# Its import is left out of its time.
PEER = """
import os, sys, time
from llmcompressor import model_free_ptq
start = time.perf_counter()
model_free_ptq(sys.argv[1], sys.argv[2], "MXFP8A16", ignore=["lm_head", "model.embed_tokens"],
               max_workers=4, device=sys.argv[3])
os.sync()
print(time.perf_counter() - start)
"""


def plain_writes(like: Path, out: Path, *more: str):
    flags = "if=/dev/zero", "bs=4M", "iflag=count_bytes", "conv=fsync", "status=none", *more
    return [
        ["dd", *flags, f"count={shard.stat().st_size}", f"of={out / shard.name}"]
        for shard in shards_of(like)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="on the disk")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--gib", type=float, default=4, help="the model's least size")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        work = Path(name)
        model, first, out = sized_model(work / "model", args.gib, 4), work / "first", work / "out"
        measure(mxq("convert", model, first, "--device=cpu"), first, 1)
        os.sync()
        with serving(args.device, work) as address:
            flags = [f"--device={each}" for each in (args.device, "cpu", "auto")]
            contenders = {
                "dd": plain_writes(first, out),
                "dd, direct": plain_writes(first, out, "oflag=direct"),
            }
            contenders |= {flag: mxq("convert", model, out, flag) for flag in flags}
            contenders["--server"] = mxq("convert", model, out, f"--server={address}")
            runs: dict[str, list[Timing]] = {name: [] for name in contenders}
            for turn in range(args.repeats):
                for name, commands in contenders.items():
                    runs[name].append(measure(commands, out, 1))
                    if turn == 0 and name.startswith("--"):
                        check_same(first, out)
        timings = {name: Timing.of(own) for name, own in runs.items()}
        ceiling = min(timings["dd"].median, timings["dd, direct"].median)
        for name, timing in timings.items():
            show(name, size_of(model), timing, f"{ceiling / timing.median:.2f} of the faster dd")
        if importlib.util.find_spec("llmcompressor"):
            peer = [sys.executable, "-c", PEER, model, work / "peer", args.device]
            seconds = float(subprocess.check_output(peer).split()[-1])
            show("llm-compressor, once", size_of(model), Timing([seconds], float("nan")))


if __name__ == "__main__":
    main()
