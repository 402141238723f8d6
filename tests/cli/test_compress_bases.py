"""`--base`."""

import shutil

import numpy as np
import pytest

from support import compressed, models, tensors, training
from support.programs import Mxq
from support.tensors import BF16, STORED_TYPES, assert_identical, flip_bit, gaussian, load

CPU = Mxq("--device=cpu")
LONGEST_CHAIN = 64


def size_of(path):
    return sum(map(len, models.contents(path).values())) if path.is_dir() else path.stat().st_size


@pytest.fixture
def run(tmp_path):
    """Steps 0 to 2 as safetensors, and each compressed against the one before."""
    (folder := tmp_path / "run").mkdir()
    for step in range(3):
        plain = tensors.save(folder / str(step), training.state_at(step))
        base = ["--base", folder / f"{step - 1}.mxq"] if step else []
        CPU.run("compress", plain, folder / f"{step}.mxq", *base)
    return folder


@pytest.mark.parametrize("form", ["plain", "compressed", "version 1"])
def test_every_type_comes_back_from_a_base_in_any_form(embedded, save, out, tmp_path, form):
    generator = np.random.default_rng(0)
    before, now = {}, {}
    for name, dtype in STORED_TYPES.items():
        count = (5 << 20) // 4 if name == "F32" else 50_001
        before[name] = np.frombuffer(generator.bytes(count * np.dtype(dtype).itemsize), dtype)
        now[name] = before[name].copy()
        now[name][::97] = before[name][::-97][: now[name][::97].size]
    base = save(before, name="base")
    if form == "compressed":
        CPU.run("compress", base, base := tmp_path / "base.mxq")
    if form == "version 1":
        compressed.write_version_1(base, before, {}, chunk_bytes=3 << 18)
    embedded.run("compress", save(now), out, "--base", base)
    assert size_of(out) < 0.1 * size_of(tmp_path / "in")
    embedded.run("decompress", out, tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == (tmp_path / "in").read_bytes()
    if form != "version 1":
        assert_identical(compressed.File.read(out).arrays(), now)


@pytest.mark.parametrize("preset", ["exact", "moments", "compact"])
def test_a_base_never_makes_it_larger(save, tmp_path, preset):
    def noise(count, seed):
        return gaussian(count, dtype=np.float32, seed=seed)

    half = 1 << 20
    now = {"zeros": np.zeros(70_000, np.float32), "other": noise(70_000, 1), "tiny": noise(9, 1)}
    before = {name: noise(values.size, 2) for name, values in now.items()} | {"tiny": now["tiny"]}
    alone, based = tmp_path / "alone", tmp_path / "based"
    CPU.run("compress", save(now), alone, "--preset", preset)
    CPU.run("compress", save(now), based, "--preset", preset, "--base", save(before, name="base"))
    assert based.read_bytes() == alone.read_bytes()

    now = {"half new": noise(2 * half, 1)}
    before = {"half new": np.concatenate([now["half new"][:half], np.ones(half, np.float32)])}
    CPU.run("compress", save(now), based, "--base", save(before, name="base"), "--force")
    assert compressed.File.read(based).encodings() == {"half new": {"difference", "exact"}}
    assert_identical(compressed.File.read(based).arrays(), now)


def test_the_base_is_found_after_both_move(run, out, tmp_path):
    moved = run.rename(tmp_path / "名 moved")
    (link := tmp_path / "latest").symlink_to(moved / "2.mxq")
    for source, folder in (moved / "2.mxq", None), ("2.mxq", moved), (link, None):
        CPU.run("decompress", source, out, "--force", cwd=folder)
        assert_identical(load(out), training.state_at(2))
    assert CPU.json("inspect", moved / "2.mxq")["base"] == "1.mxq"


def test_a_base_that_was_named_by_a_link_outlasts_the_link(run, out, tmp_path):
    (link := run / "latest").symlink_to("2.mxq")
    CPU.run("compress", run / "1", run / "3.mxq", "--base", link)
    link.unlink()
    CPU.run("decompress", run / "3.mxq", out)
    assert_identical(load(out), training.state_at(1))


@pytest.mark.parametrize("step", [0, 1])
def test_a_missing_base_is_an_error_until_its_place_is_named(refuse, run, out, tmp_path, step):
    (run / f"{step}.mxq").unlink()
    for message in refuse("decompress", run / "2.mxq"), CPU.error("inspect", run / "2.mxq"):
        assert f'is missing: it was at "{run}/{step}.mxq"' in message
    assert "No such file" in refuse("decompress", run / "2.mxq", "--base", tmp_path / "absent")
    # What it decodes to will do.
    CPU.run("inspect", run / "2.mxq", "--base", run / str(step))
    CPU.run("decompress", run / "2.mxq", out, "--base", run / str(step))
    assert_identical(load(out), training.state_at(2))


def test_a_wrong_base_is_an_error(refuse, run, save, out):
    nearly = training.state_at(1)
    nearly["w"].view(np.uint32)[-1, -1] ^= 1
    for wrong in run / "0", save(nearly), save({"other": gaussian(4)}, name="other"):
        assert "is the wrong base for" in refuse("decompress", run / "2.mxq", "--base", wrong)
    shutil.copy(run / "0.mxq", run / "1.mxq")
    assert "is the wrong base for" in refuse("decompress", run / "2.mxq")
    CPU.run("decompress", run / "2.mxq", out, "--base", run / "1")
    assert_identical(load(out), training.state_at(2))


def test_damage_to_a_base_names_the_base(refuse, run):
    flip_bit(run / "0.mxq", compressed.File.read(run / "0.mxq").ranges()["w"][5])
    assert f'what "{run}/0.mxq" holds' in refuse("decompress", run / "2.mxq")
    assert f'what "{run}/0.mxq" holds' in refuse("compress", run / "2", "--base", run / "1.mxq")


@pytest.mark.parametrize("step", [0, 1])
def test_no_base_of_a_chain_is_replaced(run, step):
    output = run / f"{step}.mxq"
    for call in (
        ["compress", run / "2", output, "--base", run / "1.mxq"],
        ["decompress", run / "2.mxq", output],
    ):
        assert "is the same file as the input" in CPU.error(*call, "--force")


def test_a_base_of_no_use_gets_a_warning(save, out, tmp_path):
    base = save({"w": gaussian(300, 256), "x": gaussian(256, 256, dtype=np.float16)}, name="base")
    source = save({"w": gaussian(256, 300), "x": gaussian(256, 256), "y": gaussian(9)})
    (warning,) = CPU.json("compress", source, out, "--base", base)["warnings"]
    assert "stands alone" in warning
    base.unlink()
    CPU.run("inspect", out)


def test_a_folder_against_a_model_that_is_cut_otherwise(out, tmp_path):
    weights = {f"layers.{i}.weight": gaussian(300, 256, seed=i) for i in range(3)}
    model = models.save_sharded(tmp_path / "model", [{n: w} for n, w in weights.items()])
    masters = {n: w.astype(np.float32) * np.float32(1.00001) for n, w in weights.items()}
    first = models.save(tmp_path / "first", masters)
    (first / "model.bin").write_bytes(b"PK.." + masters["layers.0.weight"].tobytes())
    CPU.run("compress", first, tmp_path / "first.mxq", "--base", model)
    assert size_of(tmp_path / "first.mxq/model.safetensors.mxq") < 0.4 * size_of(
        first / "model.safetensors"
    )
    assert_identical(
        compressed.File.read(tmp_path / "first.mxq/model.safetensors.mxq").arrays(), masters
    )

    CPU.run("compress", first, out, "--base", tmp_path / "first.mxq")
    assert size_of(out) < 0.01 * size_of(first)
    assert (
        compressed.File.read(out / "model.bin.mxq").content() == (first / "model.bin").read_bytes()
    )
    CPU.run("decompress", out, tmp_path / "back")
    assert models.contents(tmp_path / "back") == models.contents(first)


def test_another_ranks_share_is_not_taken_for_a_base(out, tmp_path, save):
    (base := tmp_path / "base").mkdir()
    for rank in range(2):
        tensors.save(base / f"rank-{rank}.safetensors", {"w": gaussian(256, 256)})
    assert CPU.json("compress", save({"w": gaussian(256, 256)}), out, "--base", base)["warnings"]


def test_errors_do_not_add_up_and_a_chain_ends(save, tmp_path):
    def compress(step, *flags):
        source = save({"w": training.state_at(step)["w"], "b": gaussian(999).astype(BF16)})
        return CPU.json("compress", source, tmp_path / f"{step}.mxq", "--preset=compact", *flags)

    compress(0)
    for step in range(1, LONGEST_CHAIN):
        result = compress(step, "--base", tmp_path / f"{step - 1}.mxq")
        assert (result["tensors"]["w"]["action"], result["warnings"]) == ("lossy", [])
    for step in 1, 50, LONGEST_CHAIN - 1:
        CPU.run("decompress", tmp_path / f"{step}.mxq", back := tmp_path / "back", "--force")
        states = training.state_at(step), training.state_at(step - 1)
        assert 0.02 < training.update_error(load(back), *states) < 0.03
    assert_identical(compressed.File.read(tmp_path / f"{step}.mxq").arrays(), load(back))

    result = compress(LONGEST_CHAIN, "--base", tmp_path / f"{LONGEST_CHAIN - 1}.mxq")
    assert f"ends a chain of {LONGEST_CHAIN}" in result["warnings"][0]
    assert "base" not in compressed.File.read(tmp_path / f"{LONGEST_CHAIN}.mxq").manifest


def test_the_input_is_not_its_own_base(refuse, run, tmp_path):
    CPU.run("compress", run / "1", run / "from-plain.mxq", "--base", run / "0")
    (tmp_path / "latest").symlink_to(run / "0")
    for source, base in (run / "0", run / "0"), (tmp_path / "latest", run / "from-plain.mxq"):
        assert "of the input itself" in refuse("compress", source, "--base", base)
    model = models.save(tmp_path / "model", training.state_at(0))
    assert "of the input itself" in refuse("compress", model, "--base", f"{model}/")


def test_folders_that_are_put_side_by_side(out, tmp_path):
    for step, place in enumerate("ab"):
        (tmp_path / place).mkdir()
        folder = models.save(tmp_path / str(step), training.state_at(step))
        base = ["--base", tmp_path / "a/0.mxq"] if step else []
        CPU.run("compress", folder, tmp_path / f"{place}/{step}.mxq", *base)
    (tmp_path / "a/0.mxq").rename(tmp_path / "b/0.mxq")
    CPU.run("decompress", tmp_path / "b/1.mxq", out)
    assert models.contents(out) == models.contents(folder)
