"""The device, and how much of its memory a command allows itself."""

import ctypes
from typing import Any

import torch

from mxq import _native
from mxq._accuracy.weights import Weights
from mxq._errors import NotFoundError

# On a CPU, what is free says little: it is shared, and may be capped in many ways. So a model that
# is large next to PyTorch itself gets a share of its own size.
_BYTES_OF_A_SMALL_MODEL = 1 << 30
_SHARE_OF_A_LARGE_MODEL = 1 / 16
_BYTES_OF_A_TOY_MODEL = 1 << 26
_M_MMAP_THRESHOLD = -3  # Of malloc.h.


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    kind, _, number = name.partition(":")
    is_built = kind == "auto" or (kind == "hip") == bool(torch.version.hip)
    if not is_built or int(number or 0) >= torch.cuda.device_count():
        raise NotFoundError(f"PyTorch finds no device {name}")
    return torch.device("cuda", int(number or 0))


def keep_off_the_heap(files: _native.Model) -> None:
    """There, each layer would leave holes that the next one's aligned tensors do not fit."""
    if sum(each.stored_bytes for each in files.tensors.values()) > _BYTES_OF_A_TOY_MODEL:
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 18)


class Room:
    """For the tokens that are under way."""

    def __init__(
        self, model: Any, weights: Weights, device: torch.device, dtype: torch.dtype
    ) -> None:
        values = sum(each.numel() for _, each in model.named_parameters(remove_duplicate=False))
        if device.type == "cpu":
            self.holds_the_model = values * dtype.itemsize <= _BYTES_OF_A_SMALL_MODEL
            stored = sum(each.stored_bytes for each in weights.stored.values())
            share = int(stored * _SHARE_OF_A_LARGE_MODEL)
            self._bytes = _BYTES_OF_A_SMALL_MODEL if self.holds_the_model else share
        else:
            free, total = torch.cuda.mem_get_info(device)
            free = min(free, int(total * torch.cuda.get_per_process_memory_fraction(device)))
            self.holds_the_model = values * dtype.itemsize <= free / 2
            self._bytes = free // 4
        self._most_in_a_batch = 2048 if device.type == "cpu" else 16_384
        self._config = model.config.get_text_config()
        self._width = dtype.itemsize
        self._state_bytes = model.get_input_embeddings().weight.shape[-1] * dtype.itemsize

    def tokens_of_a_batch(self, logits: int = 0) -> int:
        """In a layer, a token takes some tens of its states. It may have sets of `logits` too."""
        each = 32 * self._state_bytes + logits * self._config.vocab_size * self._width
        return min(self._bytes // each, self._most_in_a_batch)

    def tokens_of_a_pass(self, models: int = 1) -> int:
        """Between layers, it takes its state, its embedding, and often a copy of one."""
        return int(self._bytes // (3 * self._state_bytes * models))

    def tokens_to_write(self) -> int:
        """Each keeps its keys and values, in every layer."""
        heads = getattr(self._config, "num_attention_heads", None) or 1
        shared = (getattr(self._config, "num_key_value_heads", None) or heads) / heads
        layers = getattr(self._config, "num_hidden_layers", 1)
        return int(self._bytes // (2 * self._state_bytes * shared * layers))
