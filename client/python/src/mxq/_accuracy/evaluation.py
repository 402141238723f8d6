"""`mxq evaluate`."""

import contextlib
import logging
import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from mxq._accuracy import files, memory, page, progress, skeleton, texts
from mxq._accuracy.activations import Rounder
from mxq._accuracy.options import Options
from mxq._accuracy.scores import Scores
from mxq._accuracy.streaming import StreamedModel
from mxq._accuracy.usage import Recorder, Usage
from mxq._errors import InvalidArgumentError
from mxq._places import StrPath


def evaluate(
    name: StrPath,
    others: Sequence[StrPath],
    html: StrPath | None,
    max_kl: float | None,
    options: Options,
) -> dict[str, Any]:
    if not others:
        raise InvalidArgumentError("there is no converted model to compare with the original")
    if max_kl is not None and not max_kl >= 0:
        raise InvalidArgumentError(f"max_kl is {max_kl!r}; expected 0 or more")
    start = time.monotonic()
    device = memory.choose_device(options.device_name)
    folders = [files.find_model(name, options.revision), *map(files.find_model, others)]
    names = [os.fspath(each) for each in (name, *others)]
    with contextlib.ExitStack() as stack:
        if html is not None:
            is_earlier = page.is_page(Path(html))  # It may lie beside a model.
            inputs = [options.text, *([] if is_earlier else files.files_of_models(*folders))]
            writing = files.writing(Path(html), options.force or is_earlier, inputs)
            file = stack.enter_context(writing)
        models = [
            StreamedModel(each, device, torch.float32, options.trust_remote_code)
            for each in folders
        ]
        _check_alike(models)
        rounders = [Rounder(model) for model in models]
        sequences = texts.sequences_for(models[0], options, "evaluate")
        for model, rounder in zip(models, rounders, strict=True):
            model.tap = rounder if rounder.roundings else None
        recorder = Recorder()
        if html is not None:
            models[0].tap = lambda product, x, multiply: recorder(
                product, x, lambda x: rounders[0](product, x, multiply)
            )
        with skeleton.blaming(folders[0], "run it and its conversions"):
            scores = _score(models, sequences)

        sizes = [
            {"path": path, **_size_of(model), "quantized_activations": bool(rounder.roundings)}
            for path, model, rounder in zip(names, models, rounders, strict=True)
        ]
        result: dict[str, Any] = {
            "original": sizes[0] | {"perplexity": scores.perplexity(0)},
            "models": [sizes[i] | scores.figures(i) for i in range(1, len(models))],
            "text": None if options.text is None else os.fspath(options.text),
            "tokens": sum(map(len, sequences)),
            "sequences": len(sequences),
            "device": str(device),
            "warnings": [
                f"{path!r} also quantizes the attention's cache, which these figures leave out"
                for path, model in zip(names, models, strict=True)
                if model.files.quantizes_kv_cache
            ],
        }
        if sizes[0]["formats"] and not any(each["formats"] for each in sizes[1:]):
            result["warnings"].append(f"only {names[0]!r} is quantized; the original comes first")
        _judge(result, max_kl)
        if html is not None:
            file.write(page.render(result, _errors_by_layer(models, recorder.usages)))
    return result | {"seconds": time.monotonic() - start}


def _check_alike(models: Sequence[StreamedModel]) -> None:
    original, *others = models
    shapes = {name: each.shape for name, each in original.module.named_parameters()}
    for model in others:
        if {name: each.shape for name, each in model.module.named_parameters()} != shapes:
            raise InvalidArgumentError(
                f"{str(model.folder)!r} is not a conversion of {str(original.folder)!r}: their "
                "layers or sizes differ"
            )


def _score(models: Sequence[StreamedModel], sequences: list[texts.Tokens]) -> Scores:
    room = models[0].room
    batches = texts.batches_of(sequences, room.tokens_of_a_batch(logits=len(models)))
    scores = Scores(len(models))
    with progress.showing("evaluating", models, len(batches)):
        for share in texts.passes_of(batches, room.tokens_of_a_pass(len(models))):
            with contextlib.ExitStack() as stack:
                streams = [
                    stack.enter_context(contextlib.closing(each.logits(share))) for each in models
                ]
                for batch in share:
                    scores.add(batch, [next(each) for each in streams])
    return scores


def _size_of(model: StreamedModel) -> dict[str, Any]:
    """Its bits are those of the layers' matrices, which are what a conversion may change."""
    stored = model.weights.stored
    targets = [target for stage in model.stages if stage.is_layer for target in stage.targets]
    sources = {source.name for target in targets for source in model.weights.sources_of(target)}
    matrices = [
        stored[name]
        for name in sources
        if len(stored[name].shape) > 1 and not name.endswith("bias")
    ]
    values = sum(math.prod(each.shape) for each in matrices)
    return {
        "bits_per_weight": 8 * sum(each.stored_bytes for each in matrices) / max(values, 1),
        "bytes": sum(each.stored_bytes for each in stored.values()),
        "formats": sorted({each.format for each in stored.values() if each.format}),
    }


def _judge(result: dict[str, Any], max_kl: float | None) -> None:
    for entry in result["original"], *result["models"]:
        if not math.isfinite(entry["perplexity"] + entry.get("kl", 0)):
            raise InvalidArgumentError(f"{entry['path']!r} gives NaN or Inf")
    if max_kl is not None:
        for entry in result["models"]:
            entry["passed"] = entry["kl"] <= max_kl
        result["passed"] = all(entry["passed"] for entry in result["models"])
    for warning in result["warnings"]:
        logging.getLogger("mxq").warning("%s", warning)


def _errors_by_layer(
    models: Sequence[StreamedModel], usages: Mapping[str, Usage]
) -> list[page.Errors]:
    """Of each weight: its relative RMS error, with each channel counted as the text uses it."""
    original, *others = models
    errors: list[page.Errors] = [{} for _ in others]
    with progress.showing("comparing weights", [original], 1):
        for stage in original.stages:
            for target in (each for each in stage.targets if stage.is_layer and each in usages):
                role = target.removeprefix(stage.name + ".").removesuffix(".weight")
                want = original.weights.load([target])[target]
                whole = _energy(want, usages[target])
                for model, found in zip(others, errors, strict=True):
                    lost = _energy(model.weights.load([target])[target].sub_(want), usages[target])
                    found[stage.name, role] = math.sqrt(lost / whole) if whole else 0
            original.on_stage()
    return errors


def _energy(weight: torch.Tensor, usage: Usage) -> float:
    return float((weight.square().sum(-1 if usage.is_transposed else -2) * usage.sums).sum())
