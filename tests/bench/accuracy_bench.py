#!/usr/bin/env python3
"""Converts a real model with mxq and with llm-compressor, and has `mxq evaluate` judge them all.

Both calibrate on the same tokens of Python's documentation, and the judging is on licences. Each
time is that of whole processes, calibration included. It needs tests/requirements-full.txt, and the
package. What FOLDER has from an earlier run is not made again.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

LICENCES = ["Apache-2.0", "GPL-3", "MPL-2.0", "GFDL-1.3"]
CALIBRATION_TOKENS, JUDGED_TOKENS, CONTEXT = 16_384, 8192, 512

# The calibration that each needs, and its flags.
OURS = {
    "nvfp4": (None, "--format nvfp4"),
    "nvfp4-calibrated": ("text", "--format nvfp4 --weights-only"),
    "nvfp4-own-text": ("own", "--format nvfp4 --weights-only"),
    "mxfp4-calibrated": ("text", "--format mxfp4"),
    "nvfp4-activations": ("text", "--format nvfp4"),
    "bits-6": ("text", "--format nvfp4 --weights-only --bits 6"),
    "fp8-channel": (None, "--format fp8-channel --weights-only"),
    "mxfp8": (None, "--format mxfp8 --weights-only"),
    "mxfp8-activations": (None, "--format mxfp8"),
}
# A scheme, and then any observer, or GPTQ.
THEIRS = [
    "NVFP4A16",
    "NVFP4A16+nvfp4_expanded_mse",
    "NVFP4A16+imatrix_mse",
    "NVFP4A16+gptq",
    "MXFP4A16",
    "MXFP4A16+gptq",
    "NVFP4",
]


def run_peer(method, model, text, out):
    import torch
    import transformers
    from compressed_tensors.quantization import preset_name_to_scheme
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.gptq import GPTQModifier
    from llmcompressor.modifiers.quantization import QuantizationModifier

    name, _, extra = method.partition("+")
    scheme = preset_name_to_scheme(name, ["Linear"])
    if extra not in ("", "gptq"):
        scheme.weights.observer = extra
    loaded = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16)
    head = next(k for k, each in loaded.named_modules() if each is loaded.get_output_embeddings())
    modifier = GPTQModifier if extra == "gptq" else QuantizationModifier
    data = {}
    if extra in ("gptq", "imatrix_mse") or scheme.input_activations:
        tokens = transformers.AutoTokenizer.from_pretrained(model)(text.read_text()).input_ids
        rows = torch.tensor(tokens[:CALIBRATION_TOKENS]).view(-1, CONTEXT)
        columns = {"input_ids": rows.tolist(), "attention_mask": torch.ones_like(rows).tolist()}
        data = {"dataset": Dataset.from_dict(columns), "num_calibration_samples": len(rows)}
    oneshot(loaded, recipe=modifier(config_groups={"group_0": scheme}, ignore=[head]), **data)
    loaded.save_pretrained(out, save_compressed=True)


def measure(command, out):
    """Gives its seconds and its peak memory in MiB."""
    record = out.with_name(out.name + ".json")
    if not record.exists():
        start = time.perf_counter()
        with out.with_name(out.name + ".log").open("w") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"{out.name} failed; see {log.name}")
        record.write_text(json.dumps([time.perf_counter() - start, usage.ru_maxrss / 1024]))
    return json.loads(record.read_text())


def make(method, model, folder):
    text, out = folder / "calibration.txt", folder / method
    if method in THEIRS:
        return measure([sys.executable, __file__, model, folder, "--peer", method], out)
    source, flags = OURS[method]
    command, costs = ["mxq", "convert", model, out, "--force", *flags.split()], []
    if source:
        statistics = folder / f"{source}.safetensors"
        how = ["--text", text, f"--context={CONTEXT}"] if source == "text" else []
        how += [f"--tokens={CALIBRATION_TOKENS}", "--force"]
        costs.append(measure(["mxq", "calibrate", model, statistics, *how], statistics))
        command += ["--calibration", statistics]
    seconds, peaks = zip(*costs, measure(command, out), strict=True)
    return sum(seconds), max(peaks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with its tokenizer")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--methods", nargs="+", choices=[*OURS, *THEIRS], default=[*OURS, *THEIRS])
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    model, folder = arguments.model, arguments.folder
    text, judged = folder / "calibration.txt", folder / "licences.txt"
    if arguments.peer:
        return run_peer(arguments.peer, model, text, folder / arguments.peer)

    folder.mkdir(exist_ok=True)
    text.write_text("".join(topics[name] for name in sorted(topics)))
    judged.write_text(
        "".join(Path("/usr/share/common-licenses", each).read_text() for each in LICENCES)
    )
    costs = [make(method, model, folder) for method in arguments.methods]
    how = [f"--text={judged}", f"--tokens={JUDGED_TOKENS}", f"--context={CONTEXT}", "--json"]
    outs = [folder / method for method in arguments.methods]
    result = json.loads(subprocess.check_output(["mxq", "evaluate", model, *outs, *how]))
    print("method,bits,kl,standard_error,top1_agreement,seconds,peak_mib")
    for method, each, (seconds, peak) in zip(
        arguments.methods, result["models"], costs, strict=True
    ):
        figures = "{bits_per_weight:.2f},{kl:.4f},{kl_standard_error:.4f},{top1_agreement:.3f}"
        print(f"{method},{figures.format(**each)},{seconds:.1f},{peak:.0f}")
    return None


if __name__ == "__main__":
    main()
