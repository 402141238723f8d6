"""`load`, on stored files, damaged ones and others."""

import json
import math
import os
from collections import Counter, OrderedDict

import numpy as np
import pytest
import torch
import xxhash

import mxq
from support import compressed, reference, tensors
from support.programs import REPOSITORY
from support.tensors import BF16, DTYPES, E4M3, assert_identical, gaussian

FIXTURES = REPOSITORY / "tests" / "fixtures"
KEY = "mxq.compressed"


def write(path, stored, entries, **fields):
    """A file with a right checksum of whatever manifest."""
    text = json.dumps(
        {"version": 1, "zstd": False, "chunk_bytes": 1 << 24, "tensors": entries} | fields
    )
    checksum = xxhash.xxh3_64_hexdigest(text.encode())
    return tensors.save(path, stored, {KEY: text, f"{KEY}.checksum": checksum})


@pytest.mark.parametrize(
    "name",
    [
        "compressed-v1.safetensors",
        "compressed-zstd-v1.safetensors",
        "compressed-folder-v1/rank0/model.safetensors",
        "compressed-v2.mxq",
    ],
)
def test_the_stored_files_of_mxq_compress(embedded, path, name):
    embedded.run("decompress", FIXTURES / name, path)
    loaded = mxq.load(FIXTURES / name, framework="numpy")
    assert_identical(loaded, tensors.load(path))
    assert mxq.load(FIXTURES / name)["weight"].dtype == torch.bfloat16


def test_a_stored_state_in_small_chunks():
    state = mxq.load(FIXTURES / "compressed-state-v1.safetensors", framework="numpy")
    assert state["groups"] == [(0.9, math.inf), None, True, "adam"]
    want = reference.round_trip(tensors.sawtooth(225, dtype=np.float32)).reshape(9, 25)
    assert_identical(state["state"][0], {"exp_avg": want})
    assert state["step"].tolist() == list(range(40))


def test_a_stored_state_of_both_frameworks():
    state = mxq.load(FIXTURES / "saved-state-v1.safetensors")
    assert state[1, "名"] == [None, True, -(2**70), (0.9, math.inf)]
    weight, bias, step = state["model"].values()
    want = reference.round_trip(tensors.sawtooth(257 * 257)).astype(np.float32)
    assert (weight.dtype, weight.ravel().tolist()) == (torch.bfloat16, want.tolist())
    assert_identical({"bias": bias}, {"bias": tensors.sawtooth(5, dtype=np.float32)})
    assert (type(step), step) == (np.int64, 7)

    as_numpy = mxq.load(FIXTURES / "saved-state-v1.safetensors", framework="numpy")
    assert as_numpy["model"]["weight"].dtype == BF16
    as_torch = mxq.load(FIXTURES / "saved-state-v1.safetensors", framework="torch")
    assert as_torch["model"]["bias"].dtype == torch.float32


def test_a_stored_run_with_a_base_and_each_kind_of_value():
    state = mxq.Checkpoints(FIXTURES / "saved-run-v3").load()
    model, nibbles = state.pop("model"), state.pop("nibbles")
    assert model["w"].tolist() == [-1, *(i * i % 65521 for i in range(1, 4096))]
    assert (type(model), model._metadata) == (OrderedDict, {"": {"version": 1}})
    assert (nibbles.dtype, nibbles.view(torch.uint8).tolist()) == (torch.float4_e2m1fn_x2, [1, 2])
    assert state.pop("stream").read() == b"abc"
    want = {"seen": Counter(a=2), "raw": bytearray(b"\0\xff"), "dtype": torch.bfloat16, "step": 2}
    assert repr(state) == repr(want)


def test_the_stored_classes_of_dicts(path):
    counter = {"dict": [["a", {"int": "2"}]], "class": "Counter"}
    later = {"dict": [], "class": "a later one"}
    node = {"dict": [["c", counter], ["l", later]], "class": "OrderedDict", "_metadata": later}
    state = mxq.load(write(path, {}, {}, metadata={"mxq.state": json.dumps(node)}))
    assert [type(each).__name__ for each in (state, *state.values())] == [
        "OrderedDict",
        "Counter",
        "dict",
    ]
    assert (state["c"], state._metadata) == ({"a": 2}, {})


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_code_under_every_scale_decodes_as_on_a_server(client, path, dtype):
    data = np.tile(np.arange(256, dtype=np.uint8), 256).view(E4M3)
    scales = np.arange(256, dtype=np.uint8).repeat(8)
    checksums = [xxhash.xxh3_64_hexdigest(data.tobytes() + scales.tobytes())]
    entry = {"dtype": dtype.upper(), "shape": [65536], "encoding": "mxfp8", "checksums": checksums}
    write(path, {"data/x": data, "scales/x": scales}, {"x": entry})
    want = client.dequantize(
        mxq.QuantizedTensor(rowwise_data=data, rowwise_scales=scales), dtype=dtype
    )
    assert_identical(mxq.load(path, framework="numpy"), {"x": want})


@pytest.mark.parametrize("zstd", [False, True])
def test_no_flipped_bit_goes_unnoticed(client, path, zstd):
    client.save({"w": gaussian(256, 256), "b": [gaussian(8), 1]}, path, lossy="w", zstd=zstd)
    places = compressed.File.read(path).ranges()
    for offset in [*range(places["b.0"].start), *range(places["w"].stop, path.stat().st_size)]:
        tensors.flip_bit(path, offset, offset % 8)
        with pytest.raises(mxq.CheckpointError, match=path.name):
            mxq.load(path)
        tensors.flip_bit(path, offset, offset % 8)
    for name, place in places.items():
        tensors.flip_bit(path, place[-1])
        with pytest.raises(mxq.CheckpointError, match=f'"{name}": it is damaged'):
            mxq.load(path)
        tensors.flip_bit(path, place[-1])
    assert mxq.load(path)["b"][1] == 1


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: os.truncate(path, path.stat().st_size - 1), "truncated"),
        (lambda path: os.truncate(path, path.stat().st_size + 1), "its end is damaged"),
        (lambda path: torch.save({}, path), "a PyTorch pickle"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs"),
        (lambda path: tensors.save(path, {"x": gaussian(4)}), "a plain safetensors file"),
        (lambda path: tensors.save_raw(path, '{"":' * 100_000), "nested more than 64 deep"),
        (lambda path: tensors.save_raw(path, "{]"), "invalid JSON"),
        (lambda path: (path.unlink(), path.mkdir()), "is a folder"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "is a pipe"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(client, path, make, cause):
    client.save(np.arange(4), path)
    make(path)
    with pytest.raises(mxq.CheckpointError, match=cause):
        mxq.load(path)


@pytest.mark.parametrize(
    ("fields", "entry", "cause"),
    [
        ({"version": 4}, {}, "version 4 needs a newer mxq"),
        ({}, {"encoding": "delta"}, 'the encoding "delta" needs a newer mxq'),
        ({}, {"sizes": [3]}, "its chunks end at byte"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_manifest_that_is_wrong_under_a_right_checksum(path, fields, entry, cause):
    file = compressed.File.of({"x": np.zeros(64, np.uint8)}, {})
    file.manifest["tensors"][0] |= {"a later key": 1}
    assert mxq.load(file.write(path))["x"].shape == (64,)
    file.manifest["tensors"][0] |= entry
    file.manifest |= fields
    with pytest.raises(mxq.CheckpointError, match=cause):
        mxq.load(file.write(path))


@pytest.mark.parametrize(
    ("fields", "entry", "cause"),
    [
        ({"version": 2}, {}, "version 2 needs a newer mxq"),
        ({}, {"shape": [63]}, "a zstd frame is invalid"),
        ({}, {"dtype": "F4", "shape": [128]}, "do not share the dtype 'F4'"),
        ({"metadata": {"mxq.state": '{"set": []}'}}, {}, "a node that this mxq does not know"),
        ({"metadata": {"mxq.state": '{"int": "1.5"}'}}, {}, "the state is invalid"),
        ({"metadata": {"mxq.state": '{"dict": [[{"list": []}, null]]}'}}, {}, "state is invalid"),
        ({"metadata": {"mxq.state": '{"tensor": "y"}'}}, {}, "a tensor 'y' that the file lacks"),
        ({"metadata": {"mxq.state": "null"}}, {}, "the state has no place for tensor 'x'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_likewise_in_version_1(path, fields, entry, cause):
    compressed.write_version_1(path, {"x": np.zeros(64, np.uint8)}, lossy={})
    stored, manifest = tensors.load(path), json.loads(tensors.load_metadata(path)[KEY])
    entries = {"x": manifest["tensors"]["x"] | {"a later key": 1}}
    assert mxq.load(write(path, stored, entries, zstd=True))["x"].shape == (64,)
    write(path, stored, {"x": entries["x"] | entry}, **{"zstd": True} | fields)
    with pytest.raises(mxq.CheckpointError, match=cause):
        mxq.load(path)
