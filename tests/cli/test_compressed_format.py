"""mxq and a second implementation of the compressed formats agree."""

import json

import numpy as np
import pytest
import safetensors

from support import compressed, models, reference
from support.tensors import assert_identical, gaussian, load, load_metadata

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


def test_no_loader_takes_it_for_a_model(embedded, sharded, save, out, tmp_path):
    embedded.run("compress", save({"w": gaussian(8)}), tmp_path / "model.safetensors")
    with pytest.raises(safetensors.SafetensorError):
        load_metadata(tmp_path / "model.safetensors")
    embedded.run("compress", sharded, out)
    assert not list(out.glob("*.safetensors"))
    assert len(list(out.glob("*.safetensors.mxq"))) == 2


def test_the_listing_of_a_folder(embedded, make, out):
    model = make({"w": gaussian(8)})
    (model / "optimizer.pt").write_bytes(gaussian((16 << 20) + 1).tobytes())
    embedded.run("compress", model, out)
    files = models.contents(out)
    assert json.loads(files["mxq-compressed.json"]) == {
        "version": 2,
        "checksums": {
            n: compressed.file_checksum(files[n]) for n in ("config.json", "optimizer.pt")
        },
        "compressed": {"model.safetensors.mxq": files["model.safetensors.mxq"][-32:-16].decode()},
    }


WRONG_IN_BOTH = [
    ({"chunk_bytes": 0}, {}, '"chunk_bytes" is 0'),
    ({"chunk_bytes": 1 << 40}, {}, "expected a multiple of 128 up to 16777216"),
    ({"version": 3}, {}, "version 3 needs a newer mxq"),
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
        ({}, {"dtype": "I16"}, 'I16 has no encoding "mxfp8"'),
    ],
)
def test_likewise_in_version_1(refuse, tmp_path, manifest, entry, cause):
    arrays = {"x": gaussian(64)}
    path = compressed.write_version_1(
        tmp_path / "in", arrays, {"x"}, manifest=manifest, entry=entry
    )
    assert cause in refuse("decompress", path)
