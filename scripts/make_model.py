#!/usr/bin/env python3
"""Writes a Llama-shaped Hugging Face model with random bf16 weights, for trials and benchmarks.

The default is about 7 MiB. `--hidden-size 4096 --layers 16 --shard-mib 2048` is about 6 GiB.
"""

import argparse
import json
import math
import random
import struct
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

BF16_BYTES = 2
HEAD_SIZE = 64
WEIGHT_DEVIATION = 0.02


def bf16(value: float) -> bytes:
    """Truncates, which is as good as rounding for random values."""
    return struct.pack("<f", value)[BF16_BYTES:]


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * BF16_BYTES


class Noise:
    """Gaussian bf16 values at the speed of a copy: runs from random places in one pool."""

    POOL_VALUES = 1 << 18
    RUN_VALUES = 8191  # Odd, so that runs do not line up with rows or blocks.

    def __init__(self, seed: int) -> None:
        self._seed = seed
        generator = random.Random(seed)
        values = (generator.gauss(0, WEIGHT_DEVIATION) for _ in range(self.POOL_VALUES))
        self._pool = memoryview(b"".join(map(bf16, values)))

    def runs(self, tensor: Tensor) -> Iterator[memoryview]:
        """The same for a tensor whichever shard it is in."""
        generator = random.Random(f"{self._seed} {tensor.name}")
        size, run_size = tensor.size, self.RUN_VALUES * BF16_BYTES
        for done in range(0, size, run_size):
            start = generator.randrange(self.POOL_VALUES - self.RUN_VALUES) * BF16_BYTES
            yield self._pool[start : start + min(run_size, size - done)]


@dataclass(frozen=True)
class Llama:
    hidden_size: int
    layers: int
    vocab_size: int
    tied: bool

    @property
    def intermediate_size(self) -> int:
        return self.hidden_size * 3

    def config(self) -> dict[str, object]:
        return {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "dtype": "bfloat16",
            "hidden_size": self.hidden_size,
            "intermediate_size": self.intermediate_size,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.hidden_size // HEAD_SIZE,
            "num_key_value_heads": self.hidden_size // HEAD_SIZE,
            "vocab_size": self.vocab_size,
            "tie_word_embeddings": self.tied,
        }

    def tensors(self) -> Iterator[Tensor]:
        hidden, intermediate = self.hidden_size, self.intermediate_size
        yield Tensor("model.embed_tokens.weight", (self.vocab_size, hidden))
        for index in range(self.layers):
            layer = f"model.layers.{index}"
            yield Tensor(f"{layer}.input_layernorm.weight", (hidden,))
            for projection in "qkvo":
                yield Tensor(f"{layer}.self_attn.{projection}_proj.weight", (hidden, hidden))
            yield Tensor(f"{layer}.post_attention_layernorm.weight", (hidden,))
            yield Tensor(f"{layer}.mlp.gate_proj.weight", (intermediate, hidden))
            yield Tensor(f"{layer}.mlp.up_proj.weight", (intermediate, hidden))
            yield Tensor(f"{layer}.mlp.down_proj.weight", (hidden, intermediate))
        yield Tensor("model.norm.weight", (hidden,))
        if not self.tied:
            yield Tensor("lm_head.weight", (self.vocab_size, hidden))


def split_into_shards(tensors: list[Tensor], shard_size: int) -> dict[str, list[Tensor]]:
    shards: list[list[Tensor]] = []
    room = 0
    for tensor in tensors:
        if tensor.size > room:
            shards.append([])
            room = shard_size
        shards[-1].append(tensor)
        room -= tensor.size
    return {
        f"model-{number:05}-of-{len(shards):05}.safetensors": shard
        for number, shard in enumerate(shards, start=1)
    }


def safetensors_header(tensors: list[Tensor]) -> bytes:
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    start = 0
    for tensor in tensors:
        offsets = [start, start + tensor.size]
        entries[tensor.name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": offsets}
        start += tensor.size
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def write_shard(path: Path, tensors: list[Tensor], seed: int) -> None:
    noise = Noise(seed)
    with path.open("wb", buffering=1 << 20) as file:
        file.write(safetensors_header(tensors))
        for tensor in tensors:
            is_norm = len(tensor.shape) == 1
            file.writelines([bf16(1) * tensor.shape[0]] if is_norm else noise.runs(tensor))


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def write_model(folder: Path, model: Llama, shard_mib: int | None, seed: int) -> int:
    """Gives the size of the weights."""
    tensors = list(model.tensors())
    total_size = sum(tensor.size for tensor in tensors)
    if shard_mib is None:
        write_shard(folder / "model.safetensors", tensors, seed)
    else:
        shards = split_into_shards(tensors, shard_mib << 20)
        with ProcessPoolExecutor() as pool:
            paths = [folder / name for name in shards]
            list(pool.map(write_shard, paths, shards.values(), repeat(seed)))
        weight_map = {tensor.name: name for name, shard in shards.items() for tensor in shard}
        index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
        write_json(folder / "model.safetensors.index.json", index)
    write_json(folder / "config.json", model.config())
    return total_size


def positive(text: str) -> int:
    if int(text) <= 0:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    parser.add_argument("--hidden-size", type=positive, default=256, help="a multiple of 64")
    parser.add_argument("--layers", type=positive, default=4)
    parser.add_argument("--vocab-size", type=positive, default=1000)
    parser.add_argument("--tied", action="store_true", help="tie lm_head to the embeddings")
    parser.add_argument("--shard-mib", type=positive, help="write shards of this size and an index")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.hidden_size % HEAD_SIZE != 0:
        parser.error(f"--hidden-size {args.hidden_size} is not a multiple of {HEAD_SIZE}")

    model = Llama(args.hidden_size, args.layers, args.vocab_size, args.tied)
    try:
        args.folder.mkdir(parents=True, exist_ok=True)
        if any(args.folder.iterdir()):
            parser.error(f"{args.folder} is not empty")
        size = write_model(args.folder, model, args.shard_mib, args.seed)
    except OSError as error:
        parser.exit(1, f"{parser.prog}: error: {error}\n")
    print(f"Wrote a model of {size / (1 << 20):.1f} MiB to {args.folder}")


if __name__ == "__main__":
    main()
