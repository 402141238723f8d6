"""`mxq compress` and `mxq decompress`."""

import json
import re
import shutil

import numpy as np
import pytest

from support import compressed, models, reference, tensors
from support.programs import Mxq
from support.tensors import BF16, E4M3, assert_identical, flip_bit, gaussian, load, load_metadata

LARGE = (256, 256)  # The least that is lossy.
PLAIN = Mxq()

both_ways = pytest.mark.parametrize("flags", [["--no-zstd"], []], ids=["plain", "zstd"])


def rounded(values):
    return reference.round_trip(values.ravel()).reshape(values.shape)


@pytest.fixture
def round_trip(embedded, save, out, tmp_path):
    """Gives the report of compress and the tensors that come back."""

    def run(arrays, *flags, metadata=None, mxq=embedded):
        result = mxq.json("compress", save(arrays, metadata), out, *flags)
        # Nothing listens there: restoring must not look for a server.
        PLAIN.run("decompress", out, tmp_path / "back", env={"MXQ_SERVER": "unix:/dev/null"})
        assert load_metadata(tmp_path / "back") == (metadata or {})
        return result, load(tmp_path / "back")

    return run


@both_ways
def test_nothing_is_lost_by_default(round_trip, tmp_path, flags):
    every_bf16 = np.arange(1 << 16, dtype=np.uint16).repeat(3).view(BF16)
    arrays = {name: gaussian(1100, 2048, dtype=dtype) for name, dtype in tensors.DTYPES.items()}
    result, _ = round_trip(arrays | {"every": every_bf16}, *flags, metadata={"b": "", "a": "名"})
    assert (tmp_path / "back").read_bytes() == (tmp_path / "in").read_bytes()
    assert {tensor["action"] for tensor in result["tensors"].values()} == {"exact"}


def test_lossless_work_needs_no_server(save, out):
    PLAIN.run("compress", save({"w": gaussian(*LARGE)}), out, env={"MXQ_SERVER": "unix:/dev/null"})
    assert_identical(compressed.File.read(out).arrays(), {"w": gaussian(*LARGE)})


@both_ways
def test_everything_comes_back(mxq, round_trip, out, flags):
    lossy = {
        "matrix": gaussian(2100, 1024),
        "conv 名": gaussian(301, 33, 3, 3, dtype=np.float16),
        "data/matrix": gaussian((1 << 20) + 7, dtype=np.float32),
    }
    exact = {
        "small": gaussian(65535),
        "steps": np.arange(600_001),
        "mask": gaussian(*LARGE) > 0,
        "double": gaussian(*LARGE, dtype=np.float64),
        "fp8": gaussian(*LARGE).astype(E4M3),
        "scalar": np.array(0.1, np.float32),
        "": np.zeros((0, 3), BF16),
    }
    metadata = {"DCP_SHARDING_INFO": '{"a": {"saved_offsets": [0]}}', "mxq": "名\n"}
    result, back = round_trip(lossy | exact, "--lossy=.", *flags, metadata=metadata, mxq=mxq)
    assert_identical(back, exact | {name: rounded(values) for name, values in lossy.items()})
    assert {name for name, t in result["tensors"].items() if t["action"] == "lossy"} == set(lossy)
    assert len(compressed.File.read(out).body) == result["output_bytes"]


def test_the_summary_says_what_is_lossy(embedded, save, out):
    source = save({"w": gaussian(*LARGE), "b": gaussian(8)})
    text = embedded.run("compress", source, out, "--lossy=.").stdout
    assert re.search(r'lossy +1 tensor \(MXFP8\): "w"', text)
    assert re.search(r'exact +1 tensor \(fewer than 65,536 values\): "b"', text)
    assert re.search(r'worst +2\.\d\d% "w"', text)


@pytest.mark.parametrize("shape", [LARGE, (512, 1024), (300_001,), (256, 128, 3, 3), (99_999, 1)])
@pytest.mark.parametrize(
    ("flags", "most"), [([], 0.675), (["--lossy=w"], 0.43), (["--lossy=w", "--no-zstd"], 0.52)]
)
def test_sizes(embedded, save, out, shape, flags, most):
    source = save({"w": (gaussian(*shape, dtype=np.float32) * 0.02).astype(BF16)})
    embedded.run("compress", source, out, *flags)
    assert out.stat().st_size <= most * source.stat().st_size


def test_only_the_tensors_that_are_named_and_not_kept_are_rounded(round_trip):
    values = gaussian(*LARGE)
    arrays = dict.fromkeys(["embed.weight", "head.weight", "fc.weight", "fc.m", "other"], values)
    flags = ["--lossy=weight$", "--lossy", r"\.m", "--keep=^embed", "--keep", "head"]
    _, back = round_trip(arrays, *flags)
    assert_identical(back, arrays | dict.fromkeys(["fc.weight", "fc.m"], rounded(values)))


@pytest.mark.parametrize("flag", ["--keep", "--lossy"])
def test_a_pattern_that_matches_nothing_is_an_error(refuse, save, flag):
    message = refuse("compress", save({"embed": gaussian(*LARGE)}), "--lossy=.", flag, "embde")
    assert f'{flag} "embde" matches nothing' in message
    assert "the pattern is empty" in refuse("compress", save({}), flag, "", status=2)


@pytest.mark.parametrize("pattern", ["^model", "^(?:model)", r"safetensors:model"])
def test_the_name_of_a_file_does_not_make_its_tensors_lossy(embedded, make, out, pattern):
    model = make(dict.fromkeys(["model.fc.weight", "lm_head.weight"], gaussian(*LARGE)))
    result = embedded.json("compress", model, out, "--lossy", pattern)
    assert [tensor["action"] for tensor in result["tensors"].values()] == ["exact", "lossy"]


@both_ways
def test_a_flipped_bit_names_the_tensor(embedded, refuse, save, tmp_path, flags):
    packed = tmp_path / "packed"
    embedded.run("compress", save({"w": gaussian(3 << 20), "b": gaussian(9)}), packed, *flags)
    for name, offsets in compressed.File.read(packed).ranges().items():
        for offset in (offsets[0], offsets[-1]):
            flip_bit(packed, offset)
            for message in refuse("decompress", packed), embedded.error("inspect", packed):
                assert f'tensor "{name}": it is damaged' in message
            flip_bit(packed, offset)


def test_a_flipped_bit_anywhere_is_an_error(embedded, refuse, save, tmp_path):
    packed = tmp_path / "packed"
    embedded.run("compress", save({"b": gaussian(9)}, {"step": "7"}), packed)
    intact = packed.read_bytes()
    for offset in range(len(intact)):
        flip_bit(packed, offset, bit=offset % 8)
        assert str(packed) in refuse("decompress", packed, mxq=PLAIN)
        packed.write_bytes(intact)
    packed.write_bytes(intact[:-1])
    assert "truncated" in refuse("decompress", packed)


def test_refuses_the_wrong_kind_of_file(embedded, refuse, save, tmp_path):
    source = save({"w": gaussian(*LARGE)})
    assert "not a compressed file" in refuse("decompress", source)
    embedded.run("compress", source, tmp_path / "packed")
    for command in "compress", "quantize", "dequantize":
        assert "already compressed" in refuse(command, tmp_path / "packed")


@pytest.fixture
def checkpoint(tmp_path):
    folder = tmp_path / "checkpoint"
    (folder / "rank 1/empty").mkdir(parents=True)
    tensors.save(folder / "a.safetensors", {"w": gaussian(*LARGE)})
    tensors.save(tmp_path / "blob", {"w": gaussian(*LARGE, seed=1)})
    (folder / "rank 1/b.safetensors").symlink_to(tmp_path / "blob")
    (folder / ".metadata").write_bytes(b"\x80\x04 a pickle")
    (folder / "__0_0.distcp").write_bytes(gaussian(1 << 20).tobytes())
    return folder


@both_ways
def test_a_folder(mxq, checkpoint, out, tmp_path, flags):
    result = mxq.json("compress", checkpoint, out, "--lossy=w", "--keep=^rank 1/", *flags)
    assert {name: tensor["action"] for name, tensor in result["tensors"].items()} == {
        "a.safetensors:w": "lossy",
        "rank 1/b.safetensors:w": "exact",
    }
    assert result["copied_files"] + result.get("packed_files", []) == [".metadata", "__0_0.distcp"]
    assert ("packed_files" in result) == (flags == [])
    back = tmp_path / "back"
    mxq.run("decompress", out, back)
    assert_identical(load(back / "a.safetensors"), {"w": rounded(gaussian(*LARGE))})
    lossy = {"a.safetensors": b""}
    assert models.contents(back) | lossy == models.contents(checkpoint) | lossy
    assert (back / "rank 1/empty").is_dir()
    assert not (back / "rank 1/b.safetensors").is_symlink()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: flip_bit(f / ".metadata", 3), '.metadata" is damaged'),
        (lambda f: flip_bit(f / "__0_0.distcp.mxq", 1 << 20), '__0_0.distcp.mxq" holds for'),
        (
            lambda f: flip_bit(f / "a.safetensors.mxq", 999),
            'tensor "a.safetensors:w": it is damaged',
        ),
        (lambda f: (f / "a.safetensors.mxq").unlink(), 'lacks "a.safetensors.mxq"'),
        (
            lambda f: shutil.copy(f / "rank 1/b.safetensors.mxq", f / "a.safetensors.mxq"),
            'a.safetensors.mxq" is damaged or was replaced',
        ),
    ],
)
def test_a_damaged_folder(embedded, refuse, checkpoint, tmp_path, damage, cause):
    packed = tmp_path / "run/step-1"
    packed.parent.mkdir()
    embedded.run("compress", checkpoint, packed)
    damage(packed)
    assert cause in refuse("decompress", packed)
    assert cause in embedded.error("inspect", packed)
    cause = cause.replace('tensor "', 'tensor "step-1/')
    assert cause in refuse("decompress", packed.parent)
    assert cause in embedded.error("inspect", packed.parent)


def test_a_folder_of_compressed_folders(embedded, checkpoint, out, tmp_path):
    run = tmp_path / "run"
    run.mkdir()
    (run / "log").write_text("in no compressed folder")
    (checkpoint / "rank 1/mxq-compressed.json").write_text("an ordinary file")
    for step in "1", "2":
        embedded.run("compress", checkpoint, run / step)
    assert embedded.json("decompress", run, out)["warnings"] == []
    for step in "1", "2":
        assert models.list_files(out / step) == models.list_files(checkpoint)


def test_a_subfolder_is_restored_by_the_listing_above_it(embedded, refuse, checkpoint, tmp_path):
    (checkpoint / "rank 1/c.safetensors").symlink_to(checkpoint / "a.safetensors")
    embedded.run("compress", checkpoint, tmp_path / "packed")
    inner = tmp_path / "packed/rank 1"
    assert models.list_files(inner) == ["b.safetensors.mxq"]
    assert embedded.json("decompress", inner, tmp_path / "back")["warnings"] == []
    assert models.contents(tmp_path / "back") == models.contents(checkpoint / "rank 1")
    (inner / "b.safetensors.mxq").unlink()
    assert 'lacks "b.safetensors.mxq"' in refuse("decompress", inner)


def test_a_folder_without_its_listing(embedded, refuse, sharded, tmp_path):
    packed = tmp_path / "packed"
    embedded.run("compress", sharded, packed)
    (packed / "mxq-compressed.json").unlink()
    (packed / "config.json").unlink()
    for call in ["inspect", packed], ["decompress", packed, tmp_path / "back"]:
        (warning,) = embedded.json(*call)["warnings"]
        assert "no mxq-compressed.json lists" in warning
    (packed / "model-00002-of-00002.safetensors.mxq").unlink()
    assert 'lacks "model-00002-of-00002.safetensors"' in refuse("decompress", packed)


def test_a_file_added_to_a_compressed_folder_is_copied(embedded, checkpoint, out, tmp_path):
    embedded.run("compress", checkpoint, out)
    tensors.save(out / "new.safetensors", {"x": gaussian(3)})
    (warning,) = embedded.json("decompress", out, tmp_path / "back")["warnings"]
    assert '"new.safetensors" was added' in warning
    assert_identical(load(tmp_path / "back/new.safetensors"), {"x": gaussian(3)})


def test_refuses_a_folder(embedded, refuse, checkpoint):
    assert "is not empty" in embedded.error("compress", checkpoint, checkpoint)
    (checkpoint / "rank 1/up").symlink_to("..")
    assert 'up" leads in a circle' in refuse("compress", checkpoint)
    assert "holds no file" in refuse("compress", checkpoint / "rank 1/empty")


def test_a_model_that_lacks_a_shard_is_refused(refuse, sharded):
    (sharded / "model-00002-of-00002.safetensors").unlink()
    assert 'lacks "model-00002-of-00002.safetensors"' in refuse("compress", sharded)
    variant = (sharded / models.INDEX).rename(sharded / "model.safetensors.index.fp16.json")
    assert 'lacks "model-00002-of-00002.safetensors"' in refuse("compress", sharded)
    variant.unlink()
    assert 'only 1 of the 2 shards of "model"' in refuse("compress", sharded)


def test_sizes_count_every_file(embedded, checkpoint, out, tmp_path):
    def size(folder):
        return sum(map(len, models.contents(folder).values()))

    text = embedded.run("compress", checkpoint, out, "--lossy=.").stdout
    share = f"{size(out) / size(checkpoint):.1%}"
    assert share in text
    inspected = re.search(r"size .*\((.*)%\)", embedded.run("inspect", out).stdout)[1]
    assert float(inspected) == pytest.approx(100 * size(out) / size(checkpoint), abs=0.1)
    result = embedded.json("decompress", out, tmp_path / "back")
    assert (result["input_file_bytes"], result["output_file_bytes"]) == (
        size(out),
        size(checkpoint),
    )


def test_two_files_that_would_get_one_name_are_refused(refuse, checkpoint):
    (checkpoint / "a.safetensors.mxq").write_text("mine")
    assert 'would both become "a.safetensors.mxq"' in refuse("compress", checkpoint)


def test_a_compressed_model_is_not_converted(embedded, refuse, sharded, tmp_path):
    embedded.run("compress", sharded, tmp_path / "packed")
    assert "`mxq decompress` restores it" in refuse("convert", tmp_path / "packed")


def test_a_newer_listing_is_refused(embedded, refuse, checkpoint, tmp_path):
    embedded.run("compress", checkpoint, tmp_path / "packed")
    (tmp_path / "packed/mxq-compressed.json").write_text(json.dumps({"version": 4}))
    assert "version 4 needs a newer mxq" in refuse("decompress", tmp_path / "packed")
