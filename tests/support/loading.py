"""Models in transformers. Only tests/interop has the packages for this."""

import re
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download, model_info
from safetensors.torch import load_file, save_file

from support import reference

TINY = {
    "vocab_size": 200,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
DECODER = TINY | {"num_key_value_heads": 2, "head_dim": 32, "pad_token_id": 0, "eos_token_id": 1}


def download(name: str) -> Path:
    """The folder with a model's configuration, tokenizer and weights."""
    wanted = re.compile(r"\w*(config|token|vocab|merges|spiece)\w*\.\w+|model\.safetensors")
    files = filter(wanted.fullmatch, (file.rfilename for file in model_info(name).siblings))
    # File by file, as transformers does: snapshot_download lists a commit, which a mirror may lack.
    (folder,) = {Path(hf_hub_download(name, file)).parent for file in files}
    return folder


def save_random(auto_class, model_type, settings, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    auto_class.from_config(config).bfloat16().save_pretrained(folder)
    return folder


def load(auto_class, folder, dtype=torch.bfloat16):
    model, info = auto_class.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    unexpected = {key for key in info.pop("unexpected_keys") if ".pooler." not in key}
    # No key is missing, unexpected or of another shape, but for the pooler that BERT's files bring.
    assert not unexpected
    assert not any(info.values()), info
    return model.eval()


def rounded(weight: torch.Tensor, axis: int = -1) -> torch.Tensor:
    values = weight.float().transpose(axis, -1).numpy()
    return (
        torch.from_numpy(reference.round_trip(values)).transpose(axis, -1).bfloat16().contiguous()
    )


def load_dequantized(auto_class, source, report, scratch, fused_axis=-1, dtype=torch.bfloat16):
    """The original model, with the weights that mxq reports as quantized rounded by NumPy."""
    weights = load_file(source / "model.safetensors")
    for name, entry in report["tensors"].items():
        if entry["action"] == "quantized":
            weights[name] = rounded(weights[name], fused_axis if weights[name].ndim == 3 else -1)
    scratch.mkdir()
    save_file(weights, scratch / "model.safetensors", {"format": "pt"})
    (scratch / "config.json").write_bytes((source / "config.json").read_bytes())
    return load(auto_class, scratch, dtype)


@torch.no_grad()
def logits(model, tokens):
    decoder = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    return model(input_ids=tokens, **decoder).logits


def assert_same_bits(got, want):
    assert want.isfinite().all()
    assert torch.equal(got.view(torch.int16), want.view(torch.int16))
