"""mxq and a second implementation of the compressed formats agree."""

import json

import numpy as np
import pytest
import safetensors

from support import compressed, models, reference
from support.tensors import STORED_TYPES, assert_identical, gaussian, load, load_metadata

ARRAYS = {
    "w": gaussian(2049, 1025),
    "kept": gaussian(2049, 1025, seed=1),
    "exp_avg_sq": gaussian((1 << 20) + 3, dtype=np.float32),
    "step": np.array(7),
    "none": gaussian(0, 4),
}
RESTORED = ARRAYS | {"w": reference.round_trip(ARRAYS["w"].ravel()).reshape(2049, 1025)}
METADATA = {"mxq.state": json.dumps({"dict": [[{"int": "0"}, {"tensor": "w"}]]})}

both_ways = pytest.mark.parametrize("zstd", [False, True], ids=["plain", "zstd"])


@both_ways
def test_the_other_reads_what_mxq_writes(embedded, save, out, zstd):
    flag = "--zstd" if zstd else "--no-zstd"
    embedded.run("compress", save(ARRAYS, METADATA), out, "--lossy=^w", flag)
    file = compressed.File.read(out)
    assert_identical(file.arrays(), RESTORED)
    assert file.metadata == METADATA
    assert (len(file.ranges()["kept"]) < ARRAYS["kept"].nbytes) == zstd


@both_ways
@pytest.mark.parametrize("version", [1, 2])
def test_mxq_reads_what_the_other_writes(embedded, tmp_path, out, version, zstd):
    packed = tmp_path / "packed"
    if version == 1:
        compressed.write_version_1(packed, ARRAYS, {"w"}, METADATA, zstd, chunk_bytes=1 << 20)
    else:
        encodings = {"w": "mxfp8", "kept": "rotated"}
        compressed.File.of(ARRAYS, encodings, METADATA, zstd, chunk_bytes=1 << 20).write(packed)
    embedded.run("decompress", packed, out)
    assert_identical(load(out), RESTORED)
    assert load_metadata(out) == METADATA


@both_ways
def test_mxq_reads_the_encodings_of_training_that_the_other_writes(
    embedded, save, tmp_path, out, zstd
):
    before = {name: gaussian(301, dtype=dtype) for name, dtype in STORED_TYPES.items()}
    before["change"] = gaussian(301, dtype=np.float32)
    arrays = {name: values[::-1].copy() for name, values in before.items()}
    encodings = dict.fromkeys(before, "difference") | {"change": "mxfp8-change"}
    arrays |= {"m": gaussian(301, dtype=np.float32), "v": gaussian(301), "text": np.arange(99)}
    encodings |= {"m": "e8m3", "v": "e8m3", "text": "text"}
    file = compressed.File.of(arrays, encodings, zstd=zstd, base=(save(before).name, before))
    embedded.run("decompress", file.write(tmp_path / "packed"), out)
    change = reference.round_trip(arrays["change"] - before["change"])
    arrays |= {
        name: compressed.round_to_e8m3(arrays[name]).astype(arrays[name].dtype) for name in "mv"
    }
    assert_identical(load(out), arrays | {"change": before["change"] + change})


def test_no_loader_takes_it_for_a_model(embedded, sharded, save, out, tmp_path):
    embedded.run("compress", save({"w": gaussian(8)}), tmp_path / "model.safetensors")
    with pytest.raises(safetensors.SafetensorError):
        load_metadata(tmp_path / "model.safetensors")
    embedded.run("compress", sharded, out)
    assert not list(out.glob("*.safetensors"))
    assert len(list(out.glob("*.safetensors.mxq"))) == 2


def test_the_listing_of_a_folder(embedded, make, out):
    model = make({"w": gaussian(8)})
    (model / "noise").write_bytes(np.random.default_rng(0).bytes((32 << 20) + 1))
    embedded.run("compress", model, out)
    files = models.contents(out)
    assert json.loads(files["mxq-compressed.json"]) == {
        "version": 2,
        "checksums": {n: compressed.file_checksum(files[n]) for n in ("config.json", "noise")},
        "compressed": {"model.safetensors.mxq": files["model.safetensors.mxq"][-32:-16].decode()},
    }


TAKES_BASE = {"encoding": "difference", "base_checksums": [""]}
WRONG_IN_BOTH = [
    ({"chunk_bytes": 0}, {}, '"chunk_bytes" is 0'),
    ({"chunk_bytes": 1 << 40}, {}, "expected a multiple of 128 up to 16777216"),
    ({"version": 4}, {}, "version 4 needs a newer mxq"),
    ({}, {"checksums": []}, '"checksums" must be a list of 1 strings'),
    ({}, {"encoding": "delta"}, 'the encoding "delta" needs a newer mxq'),
]


@pytest.mark.parametrize(
    ("manifest", "entry", "cause"),
    [
        *WRONG_IN_BOTH,
        ({"tensors": []}, {}, 'tensor "x" is missing'),
        ({"header": {"size": 1 << 50, "checksum": ""}}, {}, "it cannot have"),
        ({}, {"name": "y"}, 'tensor "y" is repeated, or not in the header'),
        ({}, {"encoding": "rotated"}, 'F32 has no encoding "rotated"'),
        ({}, {"encoding": "exact"}, "a zstd frame is invalid"),
        ({}, {"sizes": [1 << 62]}, '"sizes" must be 1 sizes'),
        ({}, {"sizes": [3]}, "its chunks end at byte"),
        ({}, {"encoding": ["mxfp8"] * 2}, '"encoding" must be a list of 1 strings'),
        ({}, {"same_as": "x"}, 'no earlier tensor holds "x"'),
        ({}, {"encoding": "difference"}, '"base_checksums" must be a list of 1 strings'),
        ({}, TAKES_BASE, '"base"'),
        ({"base": "/in"}, TAKES_BASE, '"base" must be a relative path'),
        ({"base": "."}, TAKES_BASE | {"base_file": "../in"}, "is not a file inside the base"),
        ({"base": "."}, TAKES_BASE | {"base_file": "in"}, "in a circle of bases"),
    ],
)
def test_a_manifest_that_is_wrong_under_a_right_checksum(refuse, tmp_path, manifest, entry, cause):
    file = compressed.File.of({"x": gaussian(64, dtype=np.float32)}, {"x": "mxfp8"})
    file.manifest["tensors"][0] |= entry
    file.manifest |= manifest
    assert cause in refuse("decompress", file.write(tmp_path / "in"))


@pytest.mark.parametrize(
    ("manifest", "entry", "cause"),
    [
        *WRONG_IN_BOTH,
        ({"tensors": {}}, {}, 'tensor "zstd/x" is missing from it'),
        ({}, {"shape": [1 << 50]}, '"checksums" must be a list of'),
        ({}, {"shape": [63]}, "a zstd frame is invalid"),
        ({}, {"shape": [65]}, "a zstd frame is invalid"),
        ({}, {"frames": [1 << 62]}, '"frames" must be 1 sizes'),
        ({}, {"frames": [3]}, "expected U8 [3]"),
        ({}, {"encoding": "e8m3"}, "version 1 has only the encodings"),
        ({}, {"dtype": "I16"}, 'I16 has no encoding "mxfp8"'),
    ],
)
def test_likewise_in_version_1(refuse, tmp_path, manifest, entry, cause):
    arrays = {"x": gaussian(64)}
    path = compressed.write_version_1(
        tmp_path / "in", arrays, {"x"}, manifest=manifest, entry=entry
    )
    assert cause in refuse("decompress", path)
