"""Tiny models that transformers can run, with a tokenizer of bytes."""

import tokenizers
import torch
import transformers

from support.loading import DECODER

SIZES = DECODER | {"vocab_size": 288, "bos_token_id": 256, "max_position_embeddings": 512}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
FAMILIES = {
    "llama": SIZES,
    "gemma2": SIZES | {"final_logit_softcapping": 2.0, "sliding_window": 16},
    "gpt2": {"vocab_size": 288, "n_embd": 64, "n_layer": 2, "n_head": 2, "bos_token_id": 256},
    "qwen3_moe": SIZES | EXPERTS,
    "gpt_oss": SIZES | {"num_local_experts": 4, "num_experts_per_tok": 2},
}
TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"


def save_tokenizer(folder):
    """It starts each text with a token of its own."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = {word: number for number, word in enumerate([*alphabet, "<s>"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(words, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 256)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", chat_template=TEMPLATE
    ).save_pretrained(folder)


def save(folder, family="llama", seed=0, **settings):
    """Its channels are as uneven as a trained model's, and its answers are far from uniform."""
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **FAMILIES[family] | settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            parameter.data.normal_(0, 0.06)
        elif "norm" in name and name.endswith("weight"):
            parameter.data.log_normal_(-0.5, 1)
    model.bfloat16().save_pretrained(folder)
    save_tokenizer(folder)
    return folder


def tokens_of(folder, text, **options):
    return transformers.AutoTokenizer.from_pretrained(folder)(
        text, return_tensors="pt", **options
    ).input_ids


def plain(folder):
    """In fp32. transformers decodes a quantized model rightly only to bf16."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).eval()
    if getattr(model, "is_quantized", False):  # A mixed one is decoded at its first call.
        model(torch.zeros(1, 1, dtype=torch.long))
    return torch.nn.Module.float(model)
