"""Models in transformers, which also runs them."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import compressed_tensors.compressors  # noqa: F401 - once here, and not in each fork.
import torch
import transformers
import transformers.integrations.finegrained_fp8
import transformers.models.llama.modeling_llama
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from families import cases, engine, samples, weights
from families.tracing import Marks, Module

VERSION = transformers.__version__
FORMATS = engine.FORMATS | {"modelopt": list[str]()}

_MOST_OUTPUT_ERROR = 0.15

transformers.logging.set_verbosity(transformers.logging.CRITICAL)
transformers.logging.disable_progress_bar()


class Original:
    def __init__(self, folder: Path) -> None:
        self._class = getattr(transformers, cases.settings_of(folder)["architectures"][0])
        self.model, self._info = self._load(folder)
        if self._info["missing_keys"]:
            raise ValueError("the original reloads with missing keys")
        self._weights = {name: value.float() for name, value in self.model.named_parameters()}
        self._inputs = samples.find(self.model)
        self._outputs = self._inputs and samples.outputs(self.model, self._inputs)
        self._generates = False
        if self._inputs and self.model.can_generate():
            with suppress(Exception):
                samples.generate(self.model, self._inputs)
                self._generates = True

    def doubts(self, dialect: str) -> bool:
        """compressed-tensors wraps each module, which can break generate() after an encoder.
        So its loading counts for little where that could not be tried."""
        config = self.model.config
        parts = [key for key in config.sub_configs if getattr(config, key, None)]
        has_tower = any(re.search("vision|audio|encoder|thinker", key) for key in parts)
        if dialect != "compressed-tensors" or not self.model.can_generate():
            return False
        if (
            has_tower
            and samples.medium_of(self._inputs) == "text"
            and not config.is_encoder_decoder
        ):
            return True
        return (has_tower or config.is_encoder_decoder) and not self._generates

    def modules(self, marks: Marks) -> list[Module]:
        return [
            Module(name, marks.held_by(module), isinstance(module, torch.nn.Linear) or is_experts)
            for name, module in self.model.named_modules(remove_duplicate=False)
            for is_experts in [name.endswith(".experts") and bool(module._parameters)]
        ]

    def check(self, converted: Path) -> dict[str, Any]:
        model = self._load_whole(converted)
        if self._inputs and self._generates:
            samples.generate(model, self._inputs)  # First: a forward pass may change the model.
        got = self._inputs and samples.outputs(model, self._inputs)
        loaded = weights.decode(_parameters_of(model))
        rounded = weights.check(loaded, self._weights, converted)
        if self._inputs:
            error = weights.distance(got, self._outputs)
            if not error < _MOST_OUTPUT_ERROR and not error < 3 * self._error_with(loaded):
                raise ValueError(f"its output is off by {error:.0%}")
        return {"rounded": rounded, "ran": samples.medium_of(self._inputs)}

    def check_as_on_a_gpu(self, converted: Path) -> None:
        """There the fp8 loader replaces modules and keeps the bytes, and here it would decode."""
        with mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment"):
            model = self._load_whole(converted)
        weights.check(weights.decode(_parameters_of(model)), self._weights, converted)

    def _load(self, folder: Path) -> tuple[Any, dict[str, Any]]:
        # Qwen2.5-Omni's own method cannot say what it has loaded.
        load = transformers.PreTrainedModel.from_pretrained.__func__
        model, info = load(self._class, folder, output_loading_info=True)
        return model.eval(), info

    def _load_whole(self, folder: Path) -> Any:
        model, info = self._load(folder)
        for kind in "missing_keys", "unexpected_keys":
            if keys := set(info[kind]) - set(self._info[kind]):
                raise ValueError(f"it has {kind}, such as {min(keys)}")
        return model

    def _error_with(self, rounded: weights.Weights) -> float:
        """How far the output moves if the weights are only rounded. Random models are touchy."""
        assert self._inputs
        self.model.load_state_dict(rounded, strict=False)
        error = weights.distance(samples.outputs(self.model, self._inputs), self._outputs)
        self.model.load_state_dict(self._weights, strict=False)
        return error


def _parameters_of(model: Any) -> weights.Weights:
    """Llama 4's experts, which a quantized model holds one by one, are joined again."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for name, module in model.named_modules():
        if type(module).__name__ == "SequentialLlama4TextExperts":
            gate, up, down = (
                torch.stack([getattr(expert, f"{part}_proj").weight.T for expert in module])
                for part in ("gate", "up", "down")
            )
            parameters[f"{name}.gate_up_proj"] = torch.cat([gate, up], -1)
            parameters[f"{name}.down_proj"] = down
    return parameters
