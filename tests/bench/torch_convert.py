"""The conversion that one would write in PyTorch: load a shard, torchao's `to_mx`, save.

It prints its seconds and its peak memory in MiB. convert_bench.py runs it as a baseline.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx


def quantize(weight: torch.Tensor, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    scales, data = to_mx(weight.to(device), torch.float8_e4m3fn, 32, ScaleCalculationMode.RCEIL)
    return data.cpu(), scales.view(torch.uint8).reshape(weight.shape[0], -1).cpu()


def convert(shard: Path, out: Path, device: str) -> None:
    tensors = load_file(shard)
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        tensors[name], tensors[f"{name}_scale"] = quantize(tensors[name], device)
    save_file(tensors, out / shard.name, {"format": "pt"})


def is_same(first: Path, second: Path) -> bool:
    ours, theirs = load_file(first), load_file(second)
    return ours.keys() == theirs.keys() and all(
        torch.equal(tensor.view(torch.uint8), theirs[name].view(torch.uint8))
        for name, tensor in ours.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--device", required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--expect", type=Path, required=True, help="a folder of the same tensors")
    args = parser.parse_args()
    shards = sorted(args.model.glob("*.safetensors"))

    quantize(torch.randn(128, 128, dtype=torch.bfloat16), args.device)  # Opens the device.
    with ThreadPoolExecutor(args.threads) as pool:
        start = time.perf_counter()
        list(pool.map(lambda shard: convert(shard, args.out, args.device), shards))
        seconds = time.perf_counter() - start
    print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)

    with ThreadPoolExecutor() as pool:
        if not all(pool.map(lambda s: is_same(args.out / s.name, args.expect / s.name), shards)):
            sys.exit(f"the tensors in {args.out} differ from those in {args.expect}")


if __name__ == "__main__":
    main()
