"""However the parts of `mxq convert --part` are run, they give the bytes of a single run."""

import contextlib
import itertools
import json
import shutil
import signal
import time

import pytest

from support import file_systems, models, tensors
from support.tensors import gaussian

ROWS = [40, 8, 56, 24, 32, 16, 24]  # Of each shard.
SHARDS = [f"{number}.safetensors" for number in range(len(ROWS))]


@pytest.fixture
def model(tmp_path):
    shards = [
        {f"layers.{i}.mlp.down_proj.weight": gaussian(rows, 64, seed=i)}
        for i, rows in enumerate(ROWS)
    ]
    folder = models.save_sharded(tmp_path / "model", shards)
    (folder / "tokenizer.json").write_text("{}")
    return folder


@pytest.fixture
def single(converted, model):
    """single(*flags) gives the files of a conversion in one run."""
    return lambda *flags: converted(model, *flags)


@pytest.fixture
def part(embedded, model, out):
    """part("I/N", *flags) gives that part's result."""
    return lambda which, *flags: embedded.json("convert", model, out, "--part", which, *flags)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_any_order(part, single, out):
    expected = single("--dialect=modelopt")
    for *others, last in itertools.permutations(["0/3", "1/3", "2/3"]):
        done = []
        for which in others:
            result = part(which, "--dialect=modelopt")
            done = sorted(done + result["assigned_files"])
            assert names(out) == [".mxq-resume", *done]
            assert sorted(done + result["pending_files"]) == SHARDS
            assert len(result["tensors"]) == len(result["assigned_files"])
        result = part(last, "--dialect=modelopt")
        assert (result["part"], result["pending_files"], result["resumed_files"]) == (
            last,
            [],
            done,
        )
        assert models.contents(out) == expected
        shutil.rmtree(out)


def test_parts_may_use_other_engines_and_other_paths(
    embedded, remote, model, out, single, tmp_path
):
    expected = single()
    embedded.run("convert", model, out, "--part=0/2")
    elsewhere = model.rename(tmp_path / "mounted elsewhere")
    remote.run("convert", elsewhere, out, "--part=1/2")
    assert models.contents(out) == expected


def test_shares_are_balanced_by_bytes(part, out):
    previews = [part(f"{index}/3", "--dry-run") for index in range(3)]
    assert sorted(name for each in previews for name in each["assigned_files"]) == SHARDS
    assert [each["input_bytes"] // (64 * 2) for each in previews] == [72, 64, 64]
    assert not out.exists()


def test_parts_may_be_empty(part, single, out):
    nothing = part("2000000000/2147483647")
    assert (nothing["assigned_files"], nothing["pending_files"]) == ([], SHARDS)
    for index in range(len(SHARDS) + 2):  # The last two come after the model is complete.
        part(f"{index}/{len(SHARDS) + 2}")
    assert models.contents(out) == single()


def test_parts_may_be_run_again(part, single, out):
    first = part("0/2")
    again = part("0/2")
    assert again["resumed_files"] == first["assigned_files"]
    assert again["tensors"] == first["tensors"]
    part("1/2")
    assert "already finished" in part("0/2")["warnings"][0]
    assert models.contents(out) == single()


@pytest.mark.parametrize("rest", [[["--part=0/2"], ["--part=1/2"]], [[]]], ids=["fewer", "whole"])
def test_the_number_of_parts_may_change(embedded, model, part, single, out, rest):
    shard = out / part("3/5")["assigned_files"][0]
    inode = shard.stat().st_ino
    for flags in rest:
        embedded.run("convert", model, out, *flags)
    assert shard.stat().st_ino == inode
    assert models.contents(out) == single()


def test_a_part_completes_a_model_whose_last_part_failed_at_the_end(
    embedded, model, part, single, out
):
    part("0/2")
    (out / "tokenizer.json").write_text("mine")
    assert "was not written by this" in embedded.error("convert", model, out, "--part=1/2")
    assert (out / "tokenizer.json").read_text() == "mine"
    (out / "tokenizer.json").unlink()
    assert part("0/2")["resumed_files"] == SHARDS
    assert models.contents(out) == single()


@pytest.mark.parametrize(
    ("locks", "parts"),
    [(True, [*range(9), 0, 1, 2]), (False, range(9))],
    ids=["some twice", "without locks"],
)
def test_all_at_once(embedded, model, single, out, tmp_path, locks, parts):
    env = {} if locks else file_systems.environment(file_systems.NO_LOCKS, tmp_path)
    expected = single()
    for _ in range(5):
        running = [embedded.start("convert", model, out, f"--part={i}/9", env=env) for i in parts]
        errors = [process.communicate(timeout=60)[1] for process in running]
        assert {process.returncode for process in running} == {0}, errors
        assert names(out) == sorted(expected)
        assert models.contents(out) == expected
        shutil.rmtree(out)
    assert locks or file_systems.was_met(env)


def freeze_in_a_shard(process, out):
    while not list(out.glob(".mxq-resume/*/*.partial")):
        assert process.poll() is None
        time.sleep(0.001)
    process.send_signal(signal.SIGSTOP)
    assert not (out / SHARDS[0]).exists()


@pytest.fixture
def frozen(embedded, model, out):
    """Part 0 of 2, stopped in the middle of its only shard."""
    tensors.save_zeros(model / SHARDS[0], {"layers.0.mlp.down_proj.weight": [1 << 14, 4096]})
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(embedded.start("convert", model, out, "--part=0/2"))
        stack.callback(process.kill)
        freeze_in_a_shard(process, out)
        yield process


def test_a_part_waits_for_its_twin_and_for_no_other(embedded, model, part, single, out, frozen):
    assert part("1/2")["pending_files"] == SHARDS[:1]
    assert "another mxq is writing" in embedded.error("convert", model, out)
    with embedded.start("convert", model, out, "--part=0/2", "--json") as twin:
        try:
            assert "waiting for another mxq" in twin.stderr.readline()
        finally:
            frozen.kill()
        assert json.loads(twin.communicate(timeout=60)[0])["resumed_files"] == SHARDS[1:]
    assert models.contents(out) == single()


def test_a_part_frees_the_space_of_its_killed_run_and_of_no_other(part, out, frozen):
    (partial,) = out.glob(".mxq-resume/*/*.partial")
    frozen.kill()
    part("1/3")
    assert partial.exists()
    part("0/3")
    assert not partial.exists()


def test_without_locks_a_twin_takes_over(embedded, model, part, single, out, frozen, tmp_path):
    part("1/2")
    env = file_systems.environment(file_systems.NO_LOCKS, tmp_path)
    embedded.run("convert", model, out, "--part=0/2", env=env)
    frozen.send_signal(signal.SIGCONT)
    assert "already finished" in frozen.communicate(timeout=60)[1]
    assert frozen.returncode == 0
    assert models.contents(out) == single()


def test_parts_that_disagree_fail_until_they_agree(embedded, model, part, single, out):
    theirs = part("0/2")["assigned_files"]
    before = models.contents(out)
    message = embedded.error("convert", model, out, "--part=1/2", "--rule=floor")
    assert f'another part made "{theirs[0]}" from other input or with other options' in message
    assert before.items() <= models.contents(out).items()
    assert "discarded" in part("0/2", "--rule=floor")["warnings"][0]
    assert models.contents(out) == single("--rule=floor")


def test_a_part_leaves_alone_a_model_that_was_completed_while_it_waited(
    embedded, model, single, out, tmp_path
):
    tensors.save_zeros(model / SHARDS[0], {"layers.0.mlp.down_proj.weight": [1 << 14, 4096]})
    env = file_systems.environment(file_systems.SLOW_REMOVAL, tmp_path)
    with contextlib.ExitStack() as stack:
        whole = stack.enter_context(embedded.start("convert", model, out, env=env))
        stack.callback(whole.kill)
        freeze_in_a_shard(whole, out)
        with embedded.start("convert", model, out, "--part=1/2", "--rule=floor") as late:
            try:
                assert "waiting for another mxq" in late.stderr.readline()
            finally:
                whole.send_signal(signal.SIGCONT)
            assert "holds a finished conversion" in late.communicate(timeout=60)[1]
        assert whole.wait(60) == 0
    assert file_systems.was_met(env)
    assert models.contents(out) == single()


def test_a_shard_that_changed_after_its_part_ran_is_not_taken(embedded, model, part, out):
    changed = part("0/2")["assigned_files"][0]
    tensors.flip_bit(model / changed, -2)
    assert f'another part made "{changed}"' in embedded.error("convert", model, out, "--part=1/2")
    assert not (out / "config.json").exists()


def test_a_folder_of_other_files_is_refused(embedded, model, out):
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    assert "is not empty" in embedded.error("convert", model, out, "--part=0/2")
    assert names(out) == ["notes.txt"]


@pytest.mark.parametrize("text", ["2/2", "0/0", "-1/2", "1", "1/2/3", "", " 0/2", "0/99999999999"])
def test_a_wrong_part_is_a_wrong_call(refuse, model, text):
    message = refuse("convert", model, "--part", text, status=2)
    assert f'--part: expected I/N with I from 0 to N-1, such as 0/4, not "{text}"' in message
