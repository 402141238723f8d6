"""usage: vllm_logits.py TEXT ORIGINAL ROUNDED CONVERTED

Runs the three models in vLLM, with its emulation of MXFP8 and NVFP4, and with PyTorch's attention.
"""

import json
import sys
from pathlib import Path

from families import in_vllm  # First, since it sets vLLM up for a CPU.

# isort: split
import torch
import transformers
from vllm.config import set_current_vllm_config
from vllm.model_executor.kernels import linear
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.platforms import PlatformEnum


def attend(self, query, key, value):
    heads = (
        each.unflatten(-1, (-1, self.head_size)).transpose(0, 1) for each in (query, key, value)
    )
    result = torch.nn.functional.scaled_dot_product_attention(
        *heads, is_causal=True, enable_gqa=True
    )
    return result.transpose(0, 1).flatten(1)


@torch.no_grad()
def log_probabilities(folder, tokens):
    config = in_vllm.configure(Path(folder))
    model = in_vllm.load(config)
    with set_current_vllm_config(config):
        for layer in model.modules():
            if isinstance(layer, LinearBase):
                layer.quant_method.process_weights_after_loading(layer)
        hidden = model(tokens, torch.arange(len(tokens)))
    return (hidden.float() @ model.lm_head.weight.float().T).log_softmax(-1)


def divergence(want, got):
    return (want.exp() * (want - got)).sum(-1).mean().item()


linear._POSSIBLE_NVFP4_KERNELS[PlatformEnum.CPU] = [linear.EmulationNvFp4LinearKernel]
Attention.forward = attend
UnquantizedLinearMethod.process_weights_after_loading = lambda *_: None
UnquantizedLinearMethod.apply = lambda _, layer, x, bias=None: torch.nn.functional.linear(
    x, layer.weight, bias
)

text, *folders = sys.argv[1:]
words = transformers.AutoTokenizer.from_pretrained(folders[0])(Path(text).read_text()).input_ids
original, rounded, converted = (
    log_probabilities(each, torch.tensor(words[:256])) for each in folders
)
print(
    json.dumps(
        {
            "kl_from_original": divergence(original, converted),
            "kl_from_rounded": divergence(rounded, converted),
        }
    )
)
