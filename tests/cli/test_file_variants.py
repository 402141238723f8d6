"""Every command reads a safetensors file however it was saved, and names what is wrong with one."""

import json

import pytest

from support import models
from support.tensors import assert_identical, gaussian, load, save_raw

WEIGHT = gaussian(256, 256)
ENTRY = {"dtype": "BF16", "shape": [256, 256], "data_offsets": [0, WEIGHT.nbytes]}
EMPTY = {"dtype": "F32", "shape": [0, 3], "data_offsets": [0, 0]}
SCALAR = {"dtype": "U8", "shape": [], "data_offsets": [0, 1]}
HEADER = json.dumps({"layers.0.mlp.down_proj.weight": ENTRY})
DATA = WEIGHT.tobytes()


def moved(by):
    return ENTRY | {"data_offsets": [by, by + WEIGHT.nbytes]}


ORDINARY = {
    "unpadded": (HEADER, DATA),
    "one longer": (HEADER + " ", DATA),
    "white space": (
        f"\n {json.dumps({'layers.0.mlp.down_proj.weight': ENTRY}, indent=1)}\r\n",
        DATA,
    ),
    "keys in any order": (
        json.dumps({"layers.0.mlp.down_proj.weight": dict(reversed(ENTRY.items()))}),
        DATA,
    ),
    "null metadata": (
        json.dumps({"layers.0.mlp.down_proj.weight": ENTRY, "__metadata__": None}),
        DATA,
    ),
    "unknown fields": (json.dumps({"layers.0.mlp.down_proj.weight": ENTRY | {"new": [{}]}}), DATA),
    "unaligned, after a scalar": (
        json.dumps({"layers.0.mlp.down_proj.weight": moved(1), "s": SCALAR}),
        b"7" + DATA,
    ),
    "empty, in any script": (
        json.dumps({"重み": EMPTY, "layers.0.mlp.down_proj.weight": ENTRY}, ensure_ascii=False),
        DATA,
    ),
}
INVALID = {
    "hole of 2 bytes": (json.dumps({"layers.0.mlp.down_proj.weight": moved(2)}), b"ab" + DATA),
    '"layers.0.mlp.down_proj.weight" overlaps': (
        json.dumps({"layers.0.mlp.down_proj.weight": ENTRY, "s": SCALAR}),
        DATA,
    ),
    "1 trailing bytes": (HEADER, DATA + b"a"),
    "truncated": (HEADER, DATA[:-1]),
    '"w": F32 [1000, 1000] takes': (
        json.dumps({"w": {"dtype": "F32", "shape": [1000, 1000], "data_offsets": [0, 4]}}),
        b"abcd",
    ),
    '"step" must be a string': (json.dumps({"__metadata__": {"step": 7}}), b""),
}
IMPOSTORS = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "GGUF": b"GGUF\3\0\0\0\1\0\0\0",
    "PyTorch pickle": b"PK\3\4\0\0\10\10\0\0",
    "Python pickle": b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9",
}


@pytest.fixture
def shard(make):
    return make({}) / "model.safetensors"


@pytest.mark.parametrize("variant", ORDINARY)
def test_an_ordinary_file(embedded, shard, tmp_path, variant):
    others = load(save_raw(shard, *ORDINARY[variant]))
    embedded.run("convert", shard.parent, tmp_path / "converted")
    want = others | models.quantized({"layers.0.mlp.down_proj.weight": WEIGHT})
    assert_identical(models.load_weights(tmp_path / "converted"), want)
    embedded.run("compress", shard, tmp_path / "packed")
    embedded.run("decompress", tmp_path / "packed", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == shard.read_bytes()


@pytest.mark.parametrize("flags", [[], ["--no-zstd"]])
@pytest.mark.parametrize(
    "entries", [{}, {"x": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]}}]
)
def test_no_tensors_and_types_below_a_byte(embedded, shard, out, tmp_path, entries, flags):
    header = json.dumps(entries, separators=(",", ":"))
    save_raw(shard, header + " " * (-len(header) % 8), b"abc" if entries else b"")
    embedded.run("compress", shard, out, *flags)
    embedded.run("decompress", out, tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == shard.read_bytes()


@pytest.mark.parametrize("cause", INVALID | IMPOSTORS)
def test_a_file_that_is_not_valid(embedded, refuse, shard, cause):
    if cause in INVALID:
        save_raw(shard, *INVALID[cause])
    else:
        shard.write_bytes(IMPOSTORS[cause])
    assert cause in refuse("convert", shard.parent)
    assert cause in refuse("compress", shard.parent)
    assert cause in embedded.error("inspect", shard)
