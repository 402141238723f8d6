"""`mxq.dcp`."""

import itertools
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp

import mxq
from mxq._dcp import boxes
from support import compressed, training
from support.programs import REPOSITORY
from support.pytorch import assert_same, on_each_device, sample
from support.tensors import assert_identical, flip_bit

RANKS = Path(__file__).with_name("fsdp_ranks.py")
CHUNK_BYTES = 4 << 20
LISTING = "mxq-compressed.json"

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def first_layer(state):
    moments = {f"w.{name}": each for name, each in state["optim"]["state"]["0.weight"].items()}
    return {"w": state["model"]["0.weight"]} | moments


def test_two_ranks_save_and_one_or_three_load(python, tmp_path):
    python(RANKS, "save", "2", tmp_path)
    assert bytes_in(tmp_path / "exact-2") < 0.95 * bytes_in(tmp_path / "exact-1")
    assert bytes_in(tmp_path / "compact-2") < 0.3 * bytes_in(tmp_path / "exact-1")
    base, want = (mxq.load(tmp_path / f"want-{step}.mxq", framework="numpy") for step in "12")
    for ranks in "1", "3":
        python(RANKS, "load", ranks, tmp_path)
        got = mxq.load(tmp_path / f"exact-on-{ranks}.mxq", framework="numpy")
        assert_identical(got["model"], want["model"])
        for name, moments in want["optim"]["state"].items():
            assert_identical(got["optim"]["state"][name], moments)
        assert got["optim"]["param_groups"] == want["optim"]["param_groups"]

        got = first_layer(mxq.load(tmp_path / f"compact-on-{ranks}.mxq", framework="numpy"))
        assert 0.02 < training.update_error(got, first_layer(want), first_layer(base)) < 0.03
        assert 0.02 < training.step_error(got, first_layer(want)) < 0.05


def test_there_is_no_checkpoint_if_a_rank_dies(python, tmp_path):
    python(RANKS, "die", "2", tmp_path)
    folder, state = tmp_path / "dead", {"x": sample(3)}
    assert sorted(file.name for file in folder.iterdir()) == ["rank-0.mxq", "rank-1.mxq"]
    with pytest.raises(mxq.CheckpointError, match="did not finish"):
        mxq.dcp.Reader(folder).read_metadata()
    with pytest.raises(dcp.CheckpointException, match="did not finish"):
        dcp.save(state, storage_writer=mxq.dcp.Writer(tmp_path / "next", base=folder))
    dcp.save(state, storage_writer=mxq.dcp.Writer(folder))
    assert sorted(file.name for file in folder.iterdir()) == ["index.mxq", LISTING, "rank-0.mxq"]


@on_each_device
def test_every_kind_of_item(tmp_path, device):
    def state_of(seed):
        return {
            "w": sample(300, 301, device=device, seed=seed).T,
            "scalar": sample(device=device, seed=seed).reshape(()),
            "empty": sample(0, 4, device=device),
            "mask": sample(9, device=device, seed=seed) > 0,
            "nested": {"step": seed, "names": [f"名{seed}", None]},
        }

    want, got = state_of(0), state_of(1)
    got["w"] = got["w"].float()
    dcp.save(want, checkpoint_id=tmp_path, storage_writer=mxq.dcp.Writer())
    dcp.load(got, checkpoint_id=tmp_path, storage_reader=mxq.dcp.Reader())
    assert got.pop("nested") == want.pop("nested")
    for name, tensor in want.items():
        assert torch.equal(got[name].to(tensor.dtype), tensor)


def test_pytorchs_own_tools_read_it(tmp_path):
    dcp.save({"a": {"w": sample(9)}}, storage_writer=mxq.dcp.Writer(tmp_path))
    planner = dcp.default_planner._EmptyStateDictLoadPlanner()
    dcp.state_dict_loader._load_state_dict(
        found := {}, mxq.dcp.Reader(tmp_path), planner=planner, no_dist=True
    )
    assert_same(found["a"]["w"], sample(9))


@pytest.mark.parametrize("name", ["dcp-v1", "dcp-two-ranks-v1"])
def test_a_stored_folder_of_version_1(name):
    state = {"model": {"w": torch.zeros(3, 4)}, "step": 0}
    dcp.load(state, storage_reader=mxq.dcp.Reader(REPOSITORY / "tests/fixtures" / name))
    assert (state["model"]["w"].flatten().tolist(), state["step"]) == (list(range(12)), 7)


def test_inspect_finds_a_lost_rank(embedded, tmp_path):
    dcp.save({"w": sample(9)}, storage_writer=mxq.dcp.Writer(tmp_path))
    assert embedded.json("inspect", tmp_path)["warnings"] == []
    (tmp_path / "rank-0.mxq").unlink()
    assert 'lacks "rank-0.mxq"' in embedded.error("inspect", tmp_path)


def test_a_whole_checkpoint_is_not_replaced_or_mixed_with_another(tmp_path):
    for seed, name in enumerate("ab"):
        dcp.save({"w": sample(9, seed=seed)}, storage_writer=mxq.dcp.Writer(tmp_path / name))
    with pytest.raises(dcp.CheckpointException, match="already holds a checkpoint"):
        dcp.save({"w": sample(9)}, storage_writer=mxq.dcp.Writer(tmp_path / "a"))
    shutil.copy(tmp_path / "b/rank-0.mxq", tmp_path / "a")
    with pytest.raises(dcp.CheckpointException, match="from another save"):
        dcp.load({"w": sample(9)}, storage_reader=mxq.dcp.Reader(tmp_path / "a"))


def test_a_pattern_must_match_on_some_rank(tmp_path):
    with pytest.raises(dcp.CheckpointException, match="matches no tensor"):
        dcp.save({"w": sample(9)}, storage_writer=mxq.dcp.Writer(tmp_path, keep="typo"))


def test_a_cached_plan(tmp_path):
    for step in "12":
        writer = mxq.dcp.Writer(tmp_path / step, keep="w")
        planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
        dcp.save({"w": sample(9, seed=int(step))}, storage_writer=writer, planner=planner)
    dcp.load(state := {"w": sample(9)}, storage_reader=mxq.dcp.Reader(tmp_path / "2"))
    assert_same(state["w"], sample(9, seed=2))


class BoxPlanner(dcp.DefaultLoadPlanner):
    """Asks for one box of "w", as a rank of another mesh would."""

    def __init__(self, corner):
        super().__init__()
        self.corner = corner

    def create_local_plan(self):
        chunk = dcp.ChunkStorageMetadata(torch.Size(self.corner), self.state_dict["w"].shape)
        stored = self.metadata.state_dict_metadata["w"]
        return dcp.LoadPlan(
            dcp.planner_helpers.create_read_items_for_chunk_list("w", stored, [chunk])
        )

    def lookup_tensor(self, index):
        return self.state_dict["w"]


def test_a_load_reads_only_the_chunks_that_it_needs(tmp_path):
    experts = sample(2, 3, CHUNK_BYTES // 2)  # A chunk for each row.
    dcp.save({"w": experts}, storage_writer=mxq.dcp.Writer(tmp_path))
    (entry,) = (file := compressed.File.read(tmp_path / "rank-0.mxq")).manifest["tensors"]
    starts = itertools.accumulate(entry["sizes"][:-1], initial=file.ranges()["w"].start)
    for chunk, start in enumerate(starts):
        if chunk % 3 != 1:
            flip_bit(tmp_path / "rank-0.mxq", start + 99)
    reader, state = mxq.dcp.Reader(tmp_path), {"w": sample(2, 1, 500)}
    dcp.load(state, storage_reader=reader, planner=BoxPlanner([0, 1, 7]))
    assert_same(state["w"], experts[:, 1:2, 7:507])
    with pytest.raises(dcp.CheckpointException, match="damaged"):
        dcp.load(state, storage_reader=reader, planner=BoxPlanner([0, 2, 7]))


def test_the_pieces_of_any_box_cover_it_once():
    draw = random.Random(0)
    for _ in range(300):
        shape = [draw.randint(1, 6) for _ in range(draw.randint(0, 4))]
        corner = [draw.randrange(size) for size in shape]
        box = [draw.randint(1, size - at) for at, size in zip(corner, shape, strict=True)]
        width = 1 << draw.randint(16, 25)  # As if the tensor were large.
        numbers, got = np.arange(np.prod(shape, dtype=int)), np.zeros(box, int)
        for offsets, sizes, first, span in boxes.cut(shape, corner, box, width):
            assert span * width <= boxes.MOST_BYTES
            steps = [8 * each for each in boxes.strides_of(shape)]
            values = np.lib.stride_tricks.as_strided(numbers[first : first + span], sizes, steps)
            assert (values.min(), values.max()) == (first, first + span - 1)
            assert all((np.diff(values.ravel()) - 1) * width < CHUNK_BYTES)
            got[tuple(slice(a, a + n) for a, n in zip(offsets, sizes, strict=True))] += values + 1
        where = tuple(slice(a, a + n) for a, n in zip(corner, box, strict=True))
        assert np.array_equal(got - 1, numbers.reshape(shape)[where])
