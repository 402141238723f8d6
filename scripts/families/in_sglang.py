"""SGLang's own config parsers, model classes and weight loaders, on a CPU."""

import importlib.abc
import importlib.machinery
import importlib.metadata
import os
import sys
from pathlib import Path
from typing import Any
from unittest import mock

os.environ.update(SGLANG_USE_CPU_ENGINE="1", VLLM_TARGET_DEVICE="cpu", GLOO_SOCKET_IFNAME="lo")


class _WithoutKernels(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Stands in for the packages that SGLang imports, and that loading does not use."""

    def find_spec(self, name: str, *_: object, **__: object) -> Any:
        is_absent = name.partition(".")[0] in ("sgl_kernel", "IPython")
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_absent else None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> Any:
        return mock.MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module: object) -> None:
        pass


sys.meta_path.insert(0, _WithoutKernels())

# ruff: noqa: E402, I001 - SGLang's modules import each other in a circle, which this order enters.
import torch

torch.ops.sgl_kernel = mock.MagicMock()

from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.model_loader import get_model, loader

from sglang.srt import runtime_context
from sglang.srt.configs import update_config
from sglang.srt.configs.device_config import DeviceConfig
from sglang.srt.configs.load_config import LoadConfig
from sglang.srt.distributed import parallel_state
from sglang.srt.layers.dp_attention import initialize_dp_attention
from sglang.srt.layers.linear import LinearBase
from sglang.srt.layers.moe.fused_moe_triton import FusedMoE
from sglang.srt.layers.quantization import modelopt_quant
from sglang.srt.layers.quantization.compressed_tensors import compressed_tensors
from sglang.srt.layers.rotary_embedding import factory
from sglang.srt.models.registry import ModelRegistry
from sglang.srt.server_args import ServerArgs

from families import cases, engine, serving

VERSION = importlib.metadata.version("sglang")
FORMATS = engine.FORMATS | {"modelopt": ["mxfp8", "nvfp4"]}

# As on a GPU that has every format, but with no repacking for its kernels.
compressed_tensors.CompressedTensorsConfig._check_scheme_supported = lambda *_, **__: True
compressed_tensors._is_cpu = False
compressed_tensors.CompressedTensorsW4A4Nvfp4MoE.requires_blackwell = False
modelopt_quant.get_moe_runner_backend = lambda: modelopt_quant.MoeRunnerBackend.MARLIN
factory.get_rope_cpu = lambda *arguments: factory.get_rope(*arguments[:-1])
update_config.may_get_weight_block_size = lambda *_: None
loader._modules_with_quant_method = lambda _: []

_ARGUMENTS = ServerArgs(model_path="dummy", device="cpu")
runtime_context.publish(
    _ARGUMENTS, role="scheduler", ranks=runtime_context.SpawnRanks(world_rank=0)
)


def _put_gate_first(layer: torch.nn.Module) -> None:
    """For some kernels SGLang loads up before gate, which it does not for the original."""
    if isinstance(layer, FusedMoE) and getattr(
        layer.quant_method, "load_up_proj_weight_first", False
    ):
        for name, parameter in layer.named_parameters():
            if name.startswith("w13_") and parameter.ndim == 3:
                first, second = parameter.data.chunk(2, 1)
                parameter.data = torch.cat([second, first], 1)


class Original(serving.ServedOriginal):
    _quantization_class = compressed_tensors.CompressedTensorsConfig

    def __init__(self, folder: Path) -> None:
        if cases.settings_of(folder)["architectures"][0] not in ModelRegistry.get_supported_archs():
            raise LookupError("it has no class for this family")
        parallel_state.init_distributed_environment(1, 0, serving.rendezvous(), 0, "gloo")
        parallel_state.initialize_model_parallel()
        initialize_dp_attention(_ARGUMENTS)
        super().__init__(folder)

    def load(self, folder: Path, *, weights: bool = True) -> Any:
        config, loading = ModelConfig(str(folder)), LoadConfig()
        update_config.adjust_config_with_unaligned_cpu_tp(config, loading, tp_size=1)
        if weights:
            model = get_model(
                model_config=config, load_config=loading, device_config=DeviceConfig("cpu")
            )
            for layer in model.modules():
                _put_gate_first(layer)
            return model
        quantization = loader._get_quantization_config(config, loading)
        return loader._initialize_model(config, loading, quantization)

    def takes_scales(self, layer: torch.nn.Module) -> bool:
        return isinstance(layer, LinearBase | FusedMoE)
