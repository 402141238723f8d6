"""`mxq compress` on files that are not safetensors, and on what a checkpoint holds twice."""

import json
import shutil

import numpy as np
import pytest

from support import compressed, models, tensors
from support.tensors import BF16, assert_identical, gaussian, load

WEIGHTS = gaussian(1_300_001, dtype=np.float32) * np.float32(0.02)
NOISE = np.random.default_rng(0).bytes(100_003)
TEXT = json.dumps({f"token {i}": i for i in range(20_000)}, indent=2).encode()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "checkpoint").mkdir()
    return tmp_path / "checkpoint"


@pytest.fixture
def round_trip(embedded, folder, out, tmp_path):
    def run(*flags):
        result = embedded.json("compress", folder, out, *flags)
        inspected = embedded.json("inspect", out)
        assert inspected["checksums"] == "verified"
        assert inspected["output_file_bytes"] == pytest.approx(result["input_file_bytes"], abs=3000)
        embedded.run("decompress", out, tmp_path / "back")
        assert models.contents(tmp_path / "back") == models.contents(folder)
        return result

    return run


@pytest.mark.parametrize(
    ("content", "most"),
    [
        *((b"\x80\x02" + b"." * shift + WEIGHTS.tobytes(), 0.84) for shift in range(4)),
        (b"PK\x03\x04." + WEIGHTS.astype(BF16).tobytes(), 0.69),
        (TEXT, 0.1),
        (NOISE, 1.01),
    ],
    ids=[*(f"fp32+{shift}" for shift in range(4)), "bf16", "text", "noise"],
)
def test_any_file_shrinks_and_comes_back(embedded, out, tmp_path, content, most):
    (source := tmp_path / "optimizer.pt").write_bytes(content)
    embedded.run("compress", source, out)
    assert out.stat().st_size <= most * len(content)
    assert compressed.File.read(out).content() == content
    embedded.run("decompress", out, tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == content


@pytest.mark.parametrize("size", [0, 1, 3, 4, 9])
def test_a_tiny_file(embedded, out, tmp_path, size):
    (tmp_path / "in").write_bytes(NOISE[:size])
    embedded.run("compress", tmp_path / "in", out)
    embedded.run("decompress", out, tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == NOISE[:size]


def test_what_is_small_or_does_not_shrink_stays_as_it_is(round_trip, folder, out):
    files = {
        "config.json": TEXT[:9000],
        "noise.bin": NOISE,
        "tokenizer.json": TEXT,
        "w.pt": WEIGHTS,
    }
    files |= {"taken": TEXT, "taken.mxq": TEXT}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    result = round_trip()
    assert result["packed_files"] == ["tokenizer.json", "w.pt"]
    assert result["copied_files"] == ["config.json", "noise.bin", "taken", "taken.mxq"]
    assert (out / "noise.bin").read_bytes() == NOISE
    assert not (out / "noise.bin.mxq").exists()


def test_a_folder_with_nothing_to_shrink(round_trip, folder):
    (folder / "log").write_text("small")
    assert round_trip()["copied_files"] == ["log"]


def test_links_to_one_blob_are_stored_once(round_trip, embedded, folder, out, tmp_path):
    (folder / "copy").mkdir()
    (tmp_path / "a.bin").write_bytes(WEIGHTS)
    (tmp_path / "b.bin").write_bytes(NOISE)
    tensors.save(tmp_path / "c.safetensors", {"w": WEIGHTS})
    names = ["a.bin", "b.bin", "c.safetensors"]
    for name in names:
        (folder / name).symlink_to(tmp_path / name)
        (folder / "copy" / name).hardlink_to(tmp_path / name)
    result = round_trip()
    assert result["linked_files"] == [f"copy/{name}" for name in names]
    assert result["output_file_bytes"] < 0.43 * result["input_file_bytes"]

    (out / "copy").rmdir()  # As a bucket or Git would.
    embedded.run("decompress", out, tmp_path / "again")
    assert models.contents(tmp_path / "again") == models.contents(folder)
    (out / "b.bin").unlink()
    assert 'lacks "b.bin"' in embedded.error("inspect", out)


def test_a_link_that_is_kept_exact_is_not_shared_with_one_that_is_rounded(
    embedded, folder, out, tmp_path
):
    tensors.save(folder / "a.safetensors", {"w": WEIGHTS})
    (folder / "b.safetensors").symlink_to("a.safetensors")
    embedded.run("compress", folder, out, "--lossy=w", "--keep=^b")
    embedded.run("decompress", out, tmp_path / "back")
    assert_identical(load(tmp_path / "back/b.safetensors"), {"w": WEIGHTS})


def test_tied_tensors_are_stored_once(embedded, save, out, tmp_path):
    nearly = WEIGHTS.copy()
    nearly[1_000_000] += 1  # Where no sample looks.
    source = save({"embed": WEIGHTS, "head": WEIGHTS[None], "nearly": nearly})
    result = embedded.json("compress", source, out)
    assert [tensor["output_bytes"] > 0 for tensor in result["tensors"].values()] == [1, 0, 1]
    assert_identical(compressed.File.read(out).arrays(), load(source))
    embedded.run("decompress", out, tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == source.read_bytes()


def test_a_stand_in_for_safetensors_is_not_taken_for_an_ordinary_file(refuse, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"<html>" + TEXT)
    assert "looks like a web page" in refuse("compress", tmp_path / "model.safetensors")
    pointer = shutil.move(tmp_path / "model.safetensors", tmp_path / "blob")
    pointer.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in refuse("compress", pointer)
