"""Rounds each quantized weight's input as the model's config tells engines to."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch

from mxq import _functions
from mxq._accuracy.products import Multiply, Product
from mxq._accuracy.streaming import StreamedModel
from mxq._errors import InvalidArgumentError

Rounding: TypeAlias = Callable[[torch.Tensor], torch.Tensor]

# How compressed-tensors describes the weights of each format: their bits and their group's size.
_BITS_AND_GROUP = {"mxfp8": (8, 32), "mxfp4": (4, 32), "nvfp4": (4, 16)}


class Rounder:
    """A tap."""

    def __init__(self, model: StreamedModel) -> None:
        self._model = model
        self._settings = _modelopt_settings(model) | model.quantization
        self.roundings: dict[str, list[Rounding]] = {}  # One for all experts, or one for each.
        for stage in model.stages:
            for target in stage.targets:
                sources = model.weights.sources_of(target)
                each = [
                    self._choose(target, s.name) for s in sources if s.pattern == sources[0].pattern
                ]
                if found := [rounding for rounding in each if rounding]:
                    self.roundings[target] = found if len(found) == len(each) else found[:1]

    def __call__(self, product: Product, x: torch.Tensor, multiply: Multiply) -> torch.Tensor:
        if product.target not in self.roundings or x.numel() == 0:
            return multiply(x)
        roundings = self.roundings[product.target]
        return multiply(roundings[product.expert if len(roundings) > 1 else 0](x))

    def _choose(self, target: str, source: str) -> Rounding | None:
        stored = self._model.weights.stored[source]
        if stored.format is None:
            return None
        method, algorithm = self._settings.get("quant_method"), self._settings.get("quant_algo")
        if method == "compressed-tensors":
            names = [each.removesuffix(".weight") for each in (target, source)]
            arguments = self._group_of(names, stored.format).get("input_activations")
            return self._as_described(arguments, source) if arguments else None
        if method == "mxfp8" or algorithm == "MXFP8":
            return partial(_round, format="mxfp8")
        if method == "fp8":
            rule = "ceil" if self._settings.get("scale_fmt") == "ue8m0" else None
            return partial(_round_in_groups, self._settings["weight_block_size"][1], rule)
        if algorithm == "NVFP4":
            return partial(_round, format="nvfp4", tensor_scales=self._scale_of(source))
        return (
            partial(_round, format="fp8-channel")
            if algorithm == "FP8_PER_CHANNEL_PER_TOKEN"
            else None
        )

    def _group_of(self, names: list[str], format: str) -> dict[str, Any]:
        """Of those for this format, one that names the layer comes before one for its class."""

        def fits(group: dict[str, Any]) -> bool:
            weights = group.get("weights") or {}
            found = weights.get("num_bits"), weights.get("group_size")
            return found == _BITS_AND_GROUP.get(format, (8, None))

        def names_it(group: dict[str, Any]) -> bool:
            return any(
                re.match(target[3:], name) if target.startswith("re:") else target == name
                for target in group.get("targets", ())
                for name in names
            )

        groups = []
        for name, group in self._settings.get("config_groups", {}).items():
            if isinstance(group, dict):
                groups.append(group)
            elif not name.upper().endswith("A16"):  # A preset, which only its targets follow.
                raise self._refusal(f"its config does not spell out the activations of {name!r}")
        fitting = list(filter(fits, groups)) or groups
        by_class = [each for each in fitting if "Linear" in each.get("targets", ())]
        named = list(filter(names_it, fitting)) if len(fitting) > 1 else []
        return next(iter(named or by_class or fitting), {})

    def _as_described(self, arguments: dict[str, Any], source: str) -> Rounding:
        kind = arguments.get("type"), arguments.get("num_bits"), arguments.get("strategy")
        group = arguments.get("group_size")
        match kind:
            case "float", 4, "tensor_group" if group == 16:
                return partial(_round, format="nvfp4", tensor_scales=self._scale_of(source))
            case "float", bits, "group" if group == 32 and bits in (4, 8):
                return partial(_round, format=f"mxfp{bits}", rule="compressed-tensors")
            case "float", 8, "group" if group:
                return partial(_round_in_groups, group, None)
            case "float", 8, "token":
                return partial(_round, format="fp8-channel")
            case "float", 8, "tensor":
                return partial(
                    _round_whole, None if arguments.get("dynamic") else self._scale_of(source)
                )
        raise self._refusal(f"mxq cannot quantize activations as {json.dumps(arguments)}")

    def _scale_of(self, source: str) -> float:
        scale = self._model.weights.stored[source].input_scale
        if scale is None or not 0 < scale < float("inf"):
            raise self._refusal(
                f"its config quantizes the input of {source!r} under a fixed scale, but that is "
                f"{'missing' if scale is None else scale}"
            )
        return scale

    def _refusal(self, cause: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{str(self._model.folder)!r}: {cause}")


def _modelopt_settings(model: StreamedModel) -> dict[str, Any]:
    path = model.folder / "hf_quant_config.json"
    settings = json.loads(path.read_bytes()).get("quantization") if path.exists() else None
    return settings if isinstance(settings, dict) else {}


def _round(x: torch.Tensor, **options: Any) -> torch.Tensor:
    return _functions.dequantize(_functions.quantize(x, **options), dtype=x.dtype)


def _round_in_groups(size: int, rule: str | None, x: torch.Tensor) -> torch.Tensor:
    padded = torch.nn.functional.pad(x, (0, -x.shape[-1] % size))
    rounded = _round(padded.reshape(-1, size), format="fp8-channel", rule=rule)
    return rounded.view(padded.shape)[..., : x.shape[-1]]


def _round_whole(scale: Any, x: torch.Tensor) -> torch.Tensor:
    largest = torch.finfo(torch.float8_e4m3fn).max
    if scale is None:
        scale = x.abs().max().clamp_min(torch.finfo(x.dtype).eps) / largest
    return (x / scale).clamp(-largest, largest).to(torch.float8_e4m3fn).to(x.dtype) * scale
