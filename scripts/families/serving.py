"""What vLLM and SGLang share. Their kernels do not run on a CPU, but their loaders do."""

import json
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from families import cases, weights
from families.tracing import Marks, Module

# A parameter that no file fills is then NaN, and a scale 255, and not whatever was there before.
torch.use_deterministic_algorithms(True, warn_only=True)

_NOTHING_QUANTIZED = {
    "quant_method": "compressed-tensors",
    "format": "mxfp8-quantized",
    "config_groups": {},
    "ignore": ["re:.*"],
}


class ServedOriginal(ABC):
    _quantization_class: Any  # The engine's own, for compressed-tensors.

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._model, self._weights = self._load_weights(folder)

    @abstractmethod
    def load(self, folder: Path, *, weights: bool = True) -> Any: ...

    @abstractmethod
    def takes_scales(self, layer: torch.nn.Module) -> bool: ...

    def modules(self, marks: Marks) -> list[Module]:
        asked = self._names_asked_about()
        return [
            asked.get(path, Module(path, [], quantizable=False))._replace(
                holds=marks.held_by(module)
            )
            for path, module in self._model.named_modules()
        ]

    def check(self, converted: Path) -> dict[str, Any]:
        return {
            "rounded": weights.check(self._load_weights(converted)[1], self._weights, converted)
        }

    def _load_weights(self, folder: Path) -> tuple[Any, weights.Weights]:
        torch.manual_seed(0)  # Some classes have a random parameter that they never use.
        model = self.load(folder)
        return model, weights.decode(dict(model.named_parameters()))

    def _names_asked_about(self) -> dict[str, Module]:
        """Builds a model that is said to be quantized, and hears each layer ask whether it is."""
        heard = {}
        answer = self._quantization_class.get_quant_method

        def listen(config: Any, layer: torch.nn.Module, prefix: str) -> Any:
            if self.takes_scales(layer):
                parent, dot, leaf = prefix.rpartition(".")
                parts = (config.packed_modules_mapping or {}).get(leaf, [])
                heard[id(layer)] = Module(prefix, [], True, [parent + dot + each for each in parts])
            return answer(config, layer, prefix)

        settings = cases.settings_of(self._folder) | {"quantization_config": _NOTHING_QUANTIZED}
        listening = mock.patch.object(self._quantization_class, "get_quant_method", listen)
        with tempfile.TemporaryDirectory() as folder, listening:
            Path(folder, "config.json").write_text(json.dumps(settings))
            model = self.load(Path(folder), weights=False)
        return {path: heard[id(m)] for path, m in model.named_modules() if id(m) in heard}


def rendezvous() -> str:
    return f"file://{tempfile.mkdtemp()}/store"
