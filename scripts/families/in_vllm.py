"""vLLM's own config parsers, model classes and weight loaders, on a CPU."""

import os
from pathlib import Path
from typing import Any

os.environ.update(
    VLLM_TARGET_DEVICE="cpu",
    VLLM_NO_USAGE_STATS="1",
    VLLM_HOST_IP="127.0.0.1",
    VLLM_LOGGING_LEVEL="ERROR",
    GLOO_SOCKET_IFNAME="lo",
)

import torch
import vllm
from vllm.platforms import PlatformEnum, current_platform

# It would ask for Triton's CPU back end. Other imports already call it.
type(current_platform).check_and_update_config = classmethod(lambda *_: None)
torch.accelerator.empty_cache = lambda: None

# ruff: noqa: E402
import vllm.model_executor.models.qwen2_vl  # What most models import, once and not in each fork.
import vllm.model_executor.models.qwen3_moe
from vllm import distributed
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.kernels import linear
from vllm.model_executor.layers import utils
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method as plain_moe
from vllm.model_executor.layers.fused_moe.oracle import base as oracles
from vllm.model_executor.layers.fused_moe.oracle import mxfp8
from vllm.model_executor.layers.fused_moe.oracle.fp8 import Fp8MoeBackend
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead
from vllm.model_executor.model_loader import base_loader, get_model
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry
from vllm.models import deepseek_v32, qwen3_5
from vllm.models.deepseek_v32.nvidia import model as deepseek_v32_on_nvidia
from vllm.models.qwen3_5.nvidia import model as qwen3_5_on_nvidia
from vllm.transformers_utils.config import get_config
from vllm.v1.attention.backends.mla import cpu_mla
from vllm.v1.attention.backends.registry import AttentionBackendEnum

from families import cases, engine, serving

VERSION = vllm.__version__
FORMATS = engine.FORMATS | {"fp8": ["fp8-block"]}


def _any_attention(_: object, attn_selector_config: Any, **__: object) -> str:
    backend = "CPU_MLA" if attn_selector_config.use_mla else "CPU_ATTN"
    return str(AttentionBackendEnum[backend].get_path())


def _only_unpadded(_: object, backend: Any, *__: object, **___: object) -> tuple[Any, list[object]]:
    is_plain = backend.name == ("TRITON" if isinstance(backend, Fp8MoeBackend) else "EMULATION")
    return oracles.RequantizationSourceExperts if is_plain else None, []


# Only the choice of kernels, and the repacking for them, is replaced.
linear._POSSIBLE_MXFP8_KERNELS[PlatformEnum.CPU] = [linear.EmulationMxfp8LinearKernel]
utils.check_cpu_sgl_kernel = lambda *_: False
mxfp8._select_kernel_cls = lambda *_, **__: object
oracles.MoEKernelOracle.try_backend = _only_unpadded
plain_moe.select_unquantized_moe_backend = lambda *_, **__: (
    plain_moe.UnquantizedMoeBackend.CPU,
    object,
)
base_loader.process_weights_after_loading = lambda *_, **__: None
for kernel in "gelu_new", "gelu_fast", "gelu_quick":
    setattr(torch.ops._C, kernel, None)
type(current_platform).get_attn_backend_cls = staticmethod(_any_attention)
cpu_mla.CPUMLAImpl.is_sparse = True
registry._run_in_subprocess = lambda function: function()

# These have classes for each platform.
deepseek_v32.DeepseekV32ForCausalLM = deepseek_v32_on_nvidia.DeepseekV32ForCausalLM
deepseek_v32.GlmMoeDsaForCausalLM = deepseek_v32_on_nvidia.DeepseekV32ForCausalLM
vars(qwen3_5).update({k: v for k, v in vars(qwen3_5_on_nvidia).items() if k in qwen3_5.__all__})


def configure(folder: Path) -> Any:
    return EngineArgs(
        model=str(folder),
        model_impl="vllm",
        enforce_eager=True,
        max_model_len=min(256, cases.settings_of(folder).get("max_position_embeddings") or 256),
        skip_tokenizer_init=True,
        compilation_config={"custom_ops": ["none"]},
    ).create_engine_config()


def load(config: Any, *, weights: bool = True) -> Any:
    with set_current_vllm_config(config):
        if not torch.distributed.is_initialized():
            distributed.init_distributed_environment(1, 0, serving.rendezvous(), 0, "gloo")
            distributed.ensure_model_parallel_initialized(1, 1)
        return get_model(vllm_config=config) if weights else initialize_model(config)


class Original(serving.ServedOriginal):
    _quantization_class = compressed_tensors.CompressedTensorsConfig

    def __init__(self, folder: Path) -> None:
        architecture = get_config(folder, trust_remote_code=False).architectures[0]
        if architecture not in registry.ModelRegistry.get_supported_archs():
            raise LookupError("it has no class for this family")
        linear.LinearKernelOracle.maybe_skip_for_requantization_source = lambda: True  # No kernels.
        super().__init__(folder)

    def load(self, folder: Path, *, weights: bool = True) -> Any:
        return load(configure(folder), weights=weights)

    def takes_scales(self, layer: torch.nn.Module) -> bool:
        return isinstance(layer, LinearBase | RoutedExperts | ParallelLMHead)
