"""`mxq.Checkpoints`."""

import logging
import os
import random
import subprocess
import sys
import time

import numpy as np
import pytest

import mxq
from support import compressed, training
from support.programs import REPOSITORY
from support.tensors import BF16, assert_identical, flip_bit

RAW_BYTES = sum(each.nbytes for each in training.state_at(0).values())


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def weights_at(step):
    """These change so little that their chains are long."""
    return {"w": training.state_at(step)["w"].astype(BF16)}


def damage(checkpoints, step):
    path = checkpoints.path(step)
    flip_bit(path, compressed.File.read(path).ranges()["w"][3])


@pytest.mark.parametrize(("preset", "chain"), [("exact", 1), ("moments", 2), ("compact", 3)])
@pytest.mark.parametrize("keep_last", [1, 3])
def test_the_last_steps_load_and_the_folder_stays_small(tmp_path, preset, chain, keep_last):
    checkpoints = mxq.Checkpoints(tmp_path / "new/run", keep_last=keep_last, preset=preset)
    assert (checkpoints.latest(), checkpoints.load(), checkpoints.steps()) == (None, None, [])
    for step in range(10):
        report = checkpoints.save(step, training.state_at(step)).result()
        assert report.base == (checkpoints.path(step - 1) if step % chain else None)
        assert bytes_in(checkpoints.folder) <= keep_last * RAW_BYTES
        oldest = max(0, step - keep_last + 1)
        assert checkpoints.steps() == list(range(oldest // chain * chain, step + 1))
        for kept in range(oldest, step + 1):
            want = training.state_at(kept)["w"]
            assert training.relative(checkpoints.load(kept)["w"], want) <= 1e-4 * (chain == 3)
    assert checkpoints.latest() == 9


def test_a_difference_that_turns_out_too_large_is_not_kept_and_is_tried_again_later(tmp_path):
    with mxq.Checkpoints(tmp_path, keep_last=1) as checkpoints:
        checkpoints.save(0, weights_at(0))
        last = {"w": weights_at(0)["w"][::-1]}
        saves = [checkpoints.save(step, last) for step in range(1, 12)]
    assert [saving.result().base is not None for saving in saves] == [False] * 9 + [True] * 2
    assert checkpoints.steps() == [9, 10, 11]
    assert_identical(checkpoints.load(), last)


def test_chains_may_be_as_long_as_the_format_allows(tmp_path, caplog):
    with mxq.Checkpoints(tmp_path, keep_last=None, chain_budget=float("inf")) as checkpoints:
        saves = [checkpoints.save(step, weights_at(step % 2)) for step in range(66)]
    assert [step for step, saving in enumerate(saves) if not saving.result().base] == [0, 64]
    assert len(checkpoints.steps()) == 66
    assert caplog.text == ""


def test_another_process_goes_on_with_the_chain_and_leaves_other_files(tmp_path):
    strangers = ["notes.txt", "step-01.mxq", "step-1.mxq.bak"]
    for name in strangers:
        (tmp_path / name).write_text("mine")
    mxq.Checkpoints(tmp_path).save(9, weights_at(0)).result()
    report = mxq.Checkpoints(tmp_path, keep_last=1).save(10, weights_at(1)).result()
    assert report.base == tmp_path / "step-9.mxq"
    assert {file.name for file in tmp_path.iterdir()} == {*strangers, "step-9.mxq", "step-10.mxq"}


@pytest.mark.parametrize("step", [3, 5])
def test_a_step_that_would_not_be_the_latest_is_refused(tmp_path, step):
    checkpoints = mxq.Checkpoints(tmp_path, keep_last=1)
    checkpoints.save(5, weights_at(0))
    with pytest.raises(FileExistsError, match=r"step-5\.mxq"):
        checkpoints.save(step, weights_at(1))
    assert_identical(checkpoints.load(), weights_at(0))


@pytest.mark.parametrize(
    "harm",
    [damage, lambda c, step: os.truncate(c.path(step), 99), lambda c, step: c.path(step).unlink()],
)
def test_steps_that_are_not_whole_are_passed_over_and_saved_again(tmp_path, caplog, harm):
    with mxq.Checkpoints(tmp_path, chain_budget=2) as first:
        for step in range(3):
            first.save(step, weights_at(step))
    harm(first, 1)  # And so 2, whose base it is.
    with caplog.at_level(logging.WARNING, "mxq"), mxq.Checkpoints(tmp_path) as resumed:
        assert mxq.Checkpoints(tmp_path).latest() == 0
        assert_identical(resumed.load(), weights_at(0))
        for step in 1, 2:
            resumed.save(step, weights_at(step + 5))
    assert "step 2 is not whole" in caplog.text
    assert_identical(mxq.Checkpoints(tmp_path).load(), weights_at(7))


def test_a_base_that_is_damaged_meanwhile_costs_no_new_step(tmp_path):
    with mxq.Checkpoints(tmp_path) as checkpoints:
        checkpoints.save(0, weights_at(0)).result()
        damage(checkpoints, 0)
        assert checkpoints.save(1, weights_at(1)).result().base is None
    assert_identical(checkpoints.load(), weights_at(1))


def test_a_run_with_no_whole_step_does_not_start_afresh(tmp_path):
    checkpoints = mxq.Checkpoints(tmp_path)
    checkpoints.save(0, weights_at(0)).result()
    damage(checkpoints, 0)
    for call in checkpoints.latest, checkpoints.load:
        with pytest.raises(mxq.CheckpointError, match="damaged"):
            call()


def test_a_step_of_a_newer_mxq_is_not_taken_for_damage(tmp_path):
    checkpoints = mxq.Checkpoints(tmp_path)
    for step in 0, 1:
        checkpoints.save(step, weights_at(step)).result()
    (file := compressed.File.read(checkpoints.path(1))).manifest["version"] += 1
    file.write(checkpoints.path(1))
    resumed = mxq.Checkpoints(tmp_path)
    for call in resumed.latest, resumed.load, lambda: resumed.save(1, weights_at(2)):
        with pytest.raises(mxq.CheckpointError, match="needs a newer mxq"):
            call()


def test_a_damaged_step_may_be_saved_again_with_no_load(tmp_path):
    mxq.Checkpoints(tmp_path).save(0, weights_at(0)).result()
    damage(checkpoints := mxq.Checkpoints(tmp_path), 0)
    checkpoints.save(0, weights_at(1))
    assert_identical(checkpoints.load(), weights_at(1))


def test_a_run_that_starts_from_a_link_needs_nothing_of_the_other(tmp_path):
    with mxq.Checkpoints(tmp_path / "old") as old:
        for step in 0, 1:
            old.save(step, weights_at(0))
    (tmp_path / "new").mkdir()
    (new := mxq.Checkpoints(tmp_path / "new", keep_last=1)).path(1).symlink_to(old.path(1))
    assert new.save(2, new.load()).result().base is None
    assert (old.steps(), new.steps()) == ([0, 1], [2])


def test_a_base_that_has_been_moved_behind_a_link_is_kept(tmp_path):
    with mxq.Checkpoints(tmp_path / "run") as first:
        for step in 0, 1:
            first.save(step, weights_at(0))
    first.path(0).symlink_to(first.path(0).rename(tmp_path / "cold storage"))
    mxq.Checkpoints(tmp_path / "run", keep_last=2).save(2, weights_at(0)).result()
    assert_identical(first.load(1), weights_at(0))


def test_a_reader_keeps_up_with_a_writer_that_deletes(tmp_path):
    writer, reader = (
        mxq.Checkpoints(tmp_path, keep_last=1, chain_budget=0),
        mxq.Checkpoints(tmp_path),
    )
    writer.save(0, {"step": 0}).result()
    listing = reader.steps

    def stale_listing():
        reader.steps, steps = listing, listing()
        writer.save(1, {"step": 1}).result()
        return steps

    reader.steps = stale_listing
    assert reader.load() == {"step": 1}


def test_a_failed_save_is_raised_by_the_next_and_deletes_nothing(tmp_path):
    mxq.Checkpoints(tmp_path).save(0, weights_at(0)).result()
    checkpoints = mxq.Checkpoints(tmp_path, keep_last=1, device="abacus")
    checkpoints.save(1, weights_at(1))
    with pytest.raises(mxq.InvalidArgumentError, match="abacus"):
        checkpoints.save(2, weights_at(2))
    assert checkpoints.steps() == [0]


def test_a_client_computes_the_change(tmp_path, server):
    with mxq.Client(server.address) as client:
        checkpoints = mxq.Checkpoints(tmp_path, preset="compact", client=client)
        checkpoints.save(0, training.state_at(0))
        assert "w" in checkpoints.save(1, training.state_at(1)).result().lossy
    with pytest.raises(mxq.CancelledError, match="closed"):
        checkpoints.save(2, training.state_at(2)).result()


SAVE_FOR_GOOD = """
import itertools, sys, mxq, numpy as np
from support.tensors import gaussian
start = gaussian(1 << 20, dtype=np.float32).view(np.int32)
with mxq.Checkpoints(sys.argv[1], keep_last=2) as checkpoints:
    for step in itertools.count((checkpoints.latest() or 0) + 1):
        checkpoints.save(step, {"w": start + step * (start & 3), "start": start[:99]}).result()
        print(step, flush=True)
"""


def test_a_kill_at_any_moment_loses_no_step_that_was_done(tmp_path):
    delays = random.Random(0)
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")}
    for _ in range(8):
        command = sys.executable, "-c", SAVE_FOR_GOOD, tmp_path
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            printed = process.stdout.readline()
            time.sleep(delays.uniform(0, 0.2))
            process.kill()
            done = int((printed + process.stdout.read()).split()[-1])
        checkpoints = mxq.Checkpoints(tmp_path)
        assert checkpoints.latest() in (done, done + 1)
        for step in checkpoints.steps():
            state = checkpoints.load(step)
            assert np.array_equal(state["w"][:99], state["start"] + step * (state["start"] & 3))
    checkpoints.save(done + 2, {}).result()
    assert not list(tmp_path.glob(".mxq-*/*"))


@pytest.mark.parametrize("options", [{"keep_last": 0}, {"chain_budget": -1}, {"preset": "tiny"}])
def test_a_wrong_option(tmp_path, options):
    with pytest.raises(mxq.InvalidArgumentError, match=next(iter(options))):
        mxq.Checkpoints(tmp_path, **options)
