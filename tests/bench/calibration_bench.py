#!/usr/bin/env python3
"""Times calibrating and converting an 8B-shaped model with random weights, on a GPU.

Each time is that of a whole process. It needs what `mxq calibrate` does, and 22 GiB in FOLDER.
"""

import argparse
import json
import random
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import language_models, models
from support.programs import program

SEQUENCES, CONTEXT = 128, 2048

# The command, with the GPU's memory capped at its first argument if that is not 0.
COMMAND = """
import sys, torch
from mxq._accuracy.command import main
if most := int(sys.argv.pop(1)):
    torch.cuda.set_per_process_memory_fraction(most / torch.cuda.mem_get_info()[1])
main()
"""


def timed(label, *command):
    start = time.perf_counter()
    result = json.loads(subprocess.check_output([*map(str, command), "--device=cuda:0", "--json"]))
    print(f"| {label} | {time.perf_counter() - start:.1f} | {result['seconds']:.1f} |", flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    with tempfile.TemporaryDirectory(dir=parser.parse_args().folder) as scratch:
        model, text, statistics, out = (
            Path(scratch, name) for name in ("model", "text", "statistics", "out")
        )
        models.generate(
            model, "--hidden-size=4096", "--layers=32", "--vocab-size=128256", "--shard-mib=1024"
        )
        language_models.save_tokenizer(model)
        text.write_text("".join(random.choices(string.ascii_letters, k=SEQUENCES * CONTEXT)))
        quarter = sum(each.stat().st_size for each in model.glob("*.safetensors")) // 4
        free, capped = ([sys.executable, "-c", COMMAND, most] for most in (0, quarter))
        calibrate = (
            "calibrate",
            model,
            statistics,
            "--force",
            "--text",
            text,
            f"--context={CONTEXT}",
        )
        evaluate = "evaluate", model, out, "--text", text, "--context=1024"

        print("| Step | Seconds | Without starting |\n|---|---|---|")
        found = timed("calibrate", *free, *calibrate, f"--tokens={SEQUENCES * CONTEXT}")
        assert (found["sequences"], found["warnings"]) == (SEQUENCES, [])
        timed(
            "convert",
            program("mxq"),
            "convert",
            model,
            out,
            "--format=nvfp4",
            "--calibration",
            statistics,
        )
        (whole,) = timed("evaluate", *free, *evaluate)["models"]
        cap = f"in {quarter / 2**30:.1f} GiB"
        timed(f"calibrate 16,384 tokens {cap}", *capped, *calibrate)
        (again,) = timed(f"evaluate {cap}", *capped, *evaluate)["models"]
        assert abs(again["kl"] / whole["kl"] - 1) < 0.02


if __name__ == "__main__":
    main()
