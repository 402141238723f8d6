"""A causal language model from transformers, with no memory for its parameters."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.modules.module import register_module_parameter_registration_hook

from mxq._errors import Error, InvalidArgumentError


@contextlib.contextmanager
def blaming(folder: Path, what: str) -> Iterator[None]:
    """What transformers raises for a model's files is of any type."""
    try:
        yield
    except (Error, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which only --trust-remote-code runs"
        raise InvalidArgumentError(f"{str(folder)!r}: cannot {what}: {cause!r}") from error


def build(folder: Path, dtype: torch.dtype, trust_remote_code: bool) -> tuple[Any, dict[str, Any]]:
    """Also gives the quantization that its config names, of which the model then knows nothing."""
    with blaming(folder, "load its config"):
        config = transformers.AutoConfig.from_pretrained(
            folder.absolute(), trust_remote_code=trust_remote_code
        )
    quantization: dict[str, Any] = {}
    for part in config.get_text_config(), config:
        quantization = vars(part).pop("quantization_config", None) or quantization
    from_config = _builder_of(config, folder, trust_remote_code)
    with register_module_parameter_registration_hook(_to_meta), blaming(folder, "load its class"):
        # A config could name kernels to download. Only eager experts multiply one at a time.
        model = from_config(
            config, dtype=dtype, attn_implementation=None, experts_implementation="eager"
        )
    return model.eval().requires_grad_(False), quantization


def _builder_of(config: Any, folder: Path, trust_remote_code: bool) -> Callable[..., Any]:
    named: Any = getattr(transformers, (config.architectures or ["none"])[0], None)
    is_known = getattr(named, "config_class", None) is type(config)
    has_other_head = (
        is_known and not named.can_generate() and named.__name__ != _base_name_of(config)
    )
    if config.is_encoder_decoder or has_other_head:
        raise InvalidArgumentError(f"{str(folder)!r} is not a causal language model")
    if is_known and named.can_generate():
        return partial(named._from_config)
    return partial(
        transformers.AutoModelForCausalLM.from_config, trust_remote_code=trust_remote_code
    )


def _base_name_of(config: Any) -> str:
    """A model that was saved without its head may have one that is tied."""
    return type(config).__name__.removesuffix("Config") + "Model"


def _to_meta(_module: torch.nn.Module, _name: str, parameter: Any) -> Any:
    """Unlike a default device of meta, this leaves buffers as the model has worked them out."""
    if parameter is None or parameter.is_meta:
        return None
    return torch.nn.Parameter(parameter.to("meta"), requires_grad=False)
