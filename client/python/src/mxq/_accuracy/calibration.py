"""`mxq calibrate`. docs/accuracy.md has the format of its file."""

import json
import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from mxq import _native
from mxq._accuracy import files, memory, progress, sensitivity, skeleton, texts
from mxq._accuracy.options import Options
from mxq._accuracy.streaming import StreamedModel
from mxq._accuracy.usage import Recorder, Usage
from mxq._errors import InvalidArgumentError
from mxq._places import StrPath


def calibrate(name: StrPath, out: StrPath, options: Options) -> dict[str, Any]:
    start = time.monotonic()
    device = memory.choose_device(options.device_name)
    folder = files.find_model(name, options.revision)
    # Earlier statistics may lie beside the model.
    inputs = [options.text, *([] if _is_statistics(Path(out)) else files.files_of_models(folder))]
    warnings = []
    with files.writing(Path(out), options.force, inputs) as file:
        dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
        model = StreamedModel(folder, device, dtype, options.trust_remote_code)
        sequences = texts.sequences_for(model, options, "calibrate")
        with model.keeping():
            with skeleton.blaming(folder, "run it"):
                usages = _record(model, sequences)
            try:
                sensitivities = sensitivity.measure(model, sequences, usages, options.seed)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:  # Some models are written for inference alone.
                cause = str(error).partition("\n")[0]
                warnings.append(f"--bits cannot use this file; a backward pass failed: {cause}")
                sensitivities = {}
        tensors = _by_stored_name(model, usages, sensitivities)
        facts = {"tokens": sum(map(len, sequences)), "sequences": len(sequences)}
        mark = {"version": _native.CALIBRATION_VERSION, "model": model.files.fingerprint, **facts}
        file.write(safetensors.torch.save(tensors, {_native.CALIBRATION_KEY: json.dumps(mark)}))
    for warning in warnings:
        logging.getLogger("mxq").warning("%s", warning)
    return {
        "output": os.fspath(out),
        "text": None if options.text is None else os.fspath(options.text),
        "device": str(device),
        **facts,
        "weights": sum(key.endswith(".tokens") for key in tensors),
        "unreached_experts": sum(int((each.tokens == 0).sum()) for each in usages.values()),
        "seconds": time.monotonic() - start,
        "warnings": warnings,
    }


def _is_statistics(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with safetensors.safe_open(path, "pt") as file:
            return _native.CALIBRATION_KEY in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False


def _record(model: StreamedModel, sequences: list[texts.Tokens]) -> dict[str, Usage]:
    batches = texts.batches_of(sequences, model.room.tokens_of_a_batch())
    model.tap = recorder = Recorder()
    with progress.showing("calibrating", [model], len(batches)):
        for share in texts.passes_of(batches, model.room.tokens_of_a_pass()):
            model.run_layers(share)
    if not recorder.usages:
        raise InvalidArgumentError(f"{str(model.folder)!r} has no layers with weights to measure")
    for target, usage in recorder.usages.items():
        if not usage.sums.isfinite().all():
            raise InvalidArgumentError(f"the input of {target!r} is not finite")
    return recorder.usages


def _by_stored_name(
    model: StreamedModel, usages: Mapping[str, Usage], sensitivities: Mapping[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """`convert` knows the tensors of the files, which transformers may have joined or cut."""
    tensors: dict[str, torch.Tensor] = {}
    for target, usage in usages.items():
        sources = model.weights.sources_of(target)
        measures = {
            "mean_squares": usage.mean_squares().cpu(),
            "largest": usage.safe_largest().cpu(),
            "tokens": usage.tokens.cpu(),
        }
        if target in sensitivities:
            parts = len({each.pattern for each in sources})
            measures["sensitivity"] = sensitivities[target].cpu() / parts
        for source in sources:
            holds_all = len(model.weights.stored[source.name].shape) == 3
            experts = slice(None) if holds_all else min(source.place, len(usage.tokens) - 1)
            for what, values in measures.items():
                key = f"{source.name}.{what}"
                earlier = tensors.get(key, 0) if what == "sensitivity" else 0
                tensors[key] = values[experts] + earlier
    return tensors
