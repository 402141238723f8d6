"""A second reader and writer of compressed files, from docs/compression.md alone."""

import json

import numpy as np
import pytest
import xxhash
import zstandard

from support import reference, tensors
from support.tensors import E4M3, STORED_TYPES, assert_identical, gaussian, load, load_metadata

KEY = "mxq.compressed"
TYPE_NAMES = {np.dtype(dtype): name for name, dtype in STORED_TYPES.items()}


def payload_of(values, lossy, zstd):
    if lossy:
        return [part.tobytes() for part in reference.quantize(values)]
    return [(values[:, None].view(np.uint8).T if zstd else values).tobytes()]


def write(path, arrays, lossy, metadata, zstd, chunk_bytes, **changes):
    stored, entries = {}, {}
    for name, array in arrays.items():
        flat, step = array.ravel(), chunk_bytes // array.itemsize
        payloads = [
            payload_of(flat[at : at + step], name in lossy, zstd)
            for at in range(0, flat.size, step)
        ]
        chunks = [b"".join(payload) for payload in payloads]
        entry = {"dtype": TYPE_NAMES[array.dtype], "shape": array.shape}
        if zstd:
            chunks = [zstandard.compress(chunk) for chunk in chunks]
            entry["frames"] = [len(chunk) for chunk in chunks]
            stored[f"zstd/{name}"] = np.frombuffer(b"".join(chunks), np.uint8)
        elif name in lossy:
            data, stored[f"scales/{name}"] = reference.quantize(flat)
            stored[f"data/{name}"] = data.reshape(array.shape)
        else:
            stored[f"exact/{name}"] = array
        entry["encoding"] = "mxfp8" if name in lossy else "exact"
        entry["checksums"] = [xxhash.xxh3_64_hexdigest(chunk) for chunk in chunks]
        entries[name] = entry | changes.get("entry", {})
    manifest = {"version": 1, "zstd": zstd, "chunk_bytes": chunk_bytes, "metadata": metadata}
    text = json.dumps(manifest | {"tensors": entries} | changes.get("manifest", {}))
    checksum = xxhash.xxh3_64_hexdigest(text.encode())
    return tensors.save(path, stored, {KEY: text, f"{KEY}.checksum": checksum})


def stored_chunks(stored, name, entry, manifest):
    if manifest["zstd"]:
        return np.split(stored[f"zstd/{name}"], np.cumsum(entry["frames"], dtype=int))[:-1]
    step = manifest["chunk_bytes"] // np.dtype(STORED_TYPES[entry["dtype"]]).itemsize
    parts = (
        {"data": step, "scales": step // 32} if entry["encoding"] == "mxfp8" else {"exact": step}
    )
    return [
        b"".join(stored[f"{p}/{name}"].ravel()[i * n :][:n].tobytes() for p, n in parts.items())
        for i in range(len(entry["checksums"]))
    ]


def read(path):
    metadata, stored = load_metadata(path), load(path)
    assert xxhash.xxh3_64_hexdigest(metadata[KEY].encode()) == metadata[f"{KEY}.checksum"]
    manifest, arrays = json.loads(metadata[KEY]), {}
    for name, entry in manifest["tensors"].items():
        dtype = np.dtype(STORED_TYPES[entry["dtype"]])
        flat = np.empty(int(np.prod(entry["shape"])), dtype)
        step = manifest["chunk_bytes"] // dtype.itemsize
        for i, chunk in enumerate(stored_chunks(stored, name, entry, manifest)):
            assert xxhash.xxh3_64_hexdigest(chunk) == entry["checksums"][i]
            payload = zstandard.decompress(chunk) if manifest["zstd"] else chunk
            payload, values = np.frombuffer(payload, np.uint8), flat[i * step :][:step]
            if entry["encoding"] == "mxfp8":
                data, scales = np.split(payload, [values.size])
                values[:] = reference.dequantize(data.view(E4M3), scales, dtype)
            else:
                planes = payload.reshape(dtype.itemsize, -1).T if manifest["zstd"] else payload
                values[:] = np.frombuffer(planes.tobytes(), dtype)
        arrays[name] = flat.reshape(entry["shape"])
    return arrays, manifest["metadata"]


ARRAYS = {
    "w": gaussian(2049, 1025),
    "exp_avg_sq": gaussian((1 << 20) + 3, dtype=np.float32),
    "step": np.array(7),
    "none": gaussian(0, 4),
}
RESTORED = ARRAYS | {"w": reference.round_trip(ARRAYS["w"].ravel()).reshape(2049, 1025)}


@pytest.mark.parametrize("zstd", [False, True])
def test_each_reads_the_files_of_the_other(embedded, tmp_path, zstd):
    metadata = {"mxq.state": json.dumps({"dict": [[{"int": "0"}, {"tensor": "w"}]]})}
    source = tensors.save(tmp_path / "in", ARRAYS, metadata)
    embedded.run("compress", source, tmp_path / "by mxq", *["--zstd"] * zstd)
    arrays, got = read(tmp_path / "by mxq")
    assert_identical(arrays, RESTORED)
    assert got == metadata

    packed = write(tmp_path / "by python", ARRAYS, {"w"}, metadata, zstd, chunk_bytes=1 << 20)
    embedded.run("decompress", packed, tmp_path / "back")
    assert_identical(load(tmp_path / "back"), RESTORED)
    assert load_metadata(tmp_path / "back") == metadata


def test_the_sizes_of_a_real_model(embedded, smollm, tmp_path):
    """`-s` prints the figures of docs/compression.md."""
    source = smollm / "model.safetensors"
    for flags, most in ([], 0.52), (["--zstd"], 0.43), (["--zstd", "--keep=."], 0.72):
        embedded.run("compress", source, tmp_path / "out", *flags)
        share = (tmp_path / "out").stat().st_size / source.stat().st_size
        print(f"\n{flags}: {share:.1%}")
        assert share <= most


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"manifest": {"version": 2}}, "version 2 needs a newer mxq"),
        ({"manifest": {"chunk_bytes": 0}}, '"chunk_bytes" is 0'),
        ({"manifest": {"chunk_bytes": 1 << 40}}, "expected a multiple of 128 up to 16777216"),
        ({"manifest": {"tensors": {}}}, '"zstd/x" is not in the manifest'),
        ({"entry": {"shape": [1 << 50]}}, '"checksums" must be a list of'),
        ({"entry": {"shape": [63]}}, "a zstd frame is invalid"),
        ({"entry": {"shape": [65]}}, "a zstd frame is invalid"),
        ({"entry": {"frames": [1 << 62]}}, '"frames" must be 1 sizes'),
        ({"entry": {"frames": [3]}}, "expected U8 [3]"),
        ({"entry": {"encoding": "mxfp4"}}, 'BF16 has no encoding "mxfp4"'),
        ({"entry": {"dtype": "I16"}}, 'I16 has no encoding "mxfp8"'),
    ],
)
def test_a_manifest_that_is_wrong_under_a_right_checksum(embedded, tmp_path, changes, cause):
    packed = write(tmp_path / "in", {"x": gaussian(64)}, {"x"}, {}, True, 256, **changes)
    assert cause in embedded.error("decompress", packed, tmp_path / "out")
    assert not (tmp_path / "out").exists()
