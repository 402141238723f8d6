"""`mxq compress` and `decompress` beside ZipNN, from file to file on one core.

usage: zipnn_bench.py FOLDER FILE.safetensors...

FOLDER should be in memory, as /dev/shm is. ZipNN is given a tensor at a time, and writes no header.
"""

import filecmp
import os
import sys
import tempfile
import time
from pathlib import Path

import safetensors
import torch
import zipnn

import mxq

ROUNDS = 5


def zipnn_compress(source, packed):
    lengths = []
    with safetensors.safe_open(source, "pt") as tensors, packed.open("wb") as output:
        for name in tensors.offset_keys():
            tensor = tensors.get_tensor(name)
            coder = zipnn.ZipNN(input_format="torch", threads=1)
            lengths.append(output.write(coder.compress(tensor.reshape(-1))))
    return lengths


def zipnn_decompress(packed, lengths, restored):
    with packed.open("rb") as source, restored.open("wb") as output:
        for length in lengths:
            tensor = zipnn.ZipNN(input_format="torch", threads=1).decompress(source.read(length))
            output.write(tensor.view(torch.uint8).numpy())


def timed(seconds, name, work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    seconds[name] = min(seconds.get(name, float("inf")), time.perf_counter() - start)
    return result


def compare(source, folder):
    seconds, sizes = {}, {}
    packed, restored = folder / "packed", folder / "restored"
    for _ in range(ROUNDS):
        timed(seconds, ("mxq", "compress"), mxq.compress, source, packed)
        timed(seconds, ("mxq", "decompress"), mxq.decompress, packed, restored)
        assert filecmp.cmp(source, restored, shallow=False)
        sizes["mxq"] = packed.stat().st_size
        packed.unlink(), restored.unlink()

        lengths = timed(seconds, ("ZipNN", "compress"), zipnn_compress, source, packed)
        timed(seconds, ("ZipNN", "decompress"), zipnn_decompress, packed, lengths, restored)
        assert source.read_bytes().endswith(restored.read_bytes())
        sizes["ZipNN"] = packed.stat().st_size
        packed.unlink(), restored.unlink()
    raw = source.stat().st_size
    for who, size in sizes.items():
        rates = (
            f"{way} {raw / seconds[who, way] / 1e9:.2f} GB/s" for way in ("compress", "decompress")
        )
        print(f"{source.name}: {who:<6} {size / raw:.1%},", ", ".join(rates))


if __name__ == "__main__":
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
        for name in sys.argv[2:]:
            compare(Path(name), Path(scratch))
