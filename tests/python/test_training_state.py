"""What `save` and `load` have for a training run: bases, presets, parts, and unusual states."""

import gc
import io
import logging
import os
import re
import weakref

import numpy as np
import pytest
import torch
from torchao.optim import AdamW8bit

import mxq
from mxq._torch import transfers
from support import tensors, training
from support.pytorch import assert_same, on_each_device, sample
from support.tensors import assert_identical, gaussian


@pytest.mark.parametrize("background", [False, True])
def test_a_base_and_a_preset(engine, path, background):
    base, state = training.state_at(0), training.state_at(1)
    first = engine.save(base, path.with_name("first"), preset="compact")
    assert (first.base, first.update_error, first.exact["w"]) == (None, None, "not in a base")
    report = engine.save(state, path, base=first.path, preset="compact", background=background)
    report = report.result() if background else report
    back = mxq.load(path)
    assert report.base == first.path
    assert report.output_bytes < 0.25 * report.input_bytes
    assert report.update_error == pytest.approx(training.update_error(back, state, base), rel=1e-3)
    assert report.step_error == pytest.approx(training.step_error(back, state), rel=1e-3)
    moments = dict.fromkeys(["w.exp_avg", "w.exp_avg_sq"], report.step_error)
    assert report.lossy == pytest.approx({"w": report.update_error} | moments)


def test_a_base_that_has_moved_or_is_wrong(path, tmp_path):
    mxq.save(training.state_at(0), base := tmp_path / "base")
    mxq.save(training.state_at(1), path, base=base)
    with pytest.raises(mxq.InvalidArgumentError, match="same file as the input"):
        mxq.save(training.state_at(2), base, base=path, overwrite=True)
    moved = base.rename(tmp_path / "moved")
    with pytest.raises(mxq.CheckpointError, match="is missing"):
        mxq.load(path)
    assert_identical(mxq.load(path, base=moved), training.state_at(1))
    with pytest.raises(mxq.CheckpointError, match="wrong base"):
        mxq.load(path, base=tensors.save(tmp_path / "wrong", training.state_at(2)))


def test_a_base_of_no_use_is_logged(path, caplog):
    base = mxq.save({"other": gaussian(9)}, path.with_name("base")).path
    with caplog.at_level(logging.WARNING, "mxq"):
        assert mxq.save(training.state_at(0), path, base=base).base is None
    assert "stands alone" in caplog.text


def test_a_chain_holds_whether_or_not_subnormals_are_flushed(tmp_path):
    def state_at(step):
        return {"w": training.state_at(step)["w"] * np.float32(2.0**-118)}

    states = [state_at(step) for step in range(3)]
    assert torch.set_flush_denormal(True)
    try:
        mxq.save(states[0], tmp_path / "0")
        for step in 1, 2:
            base = tmp_path / str(step - 1)
            report = mxq.save(states[step], tmp_path / str(step), base=base, preset="compact")
    finally:
        torch.set_flush_denormal(False)
    assert report.lossy
    assert training.update_error(mxq.load(tmp_path / "2"), states[2], states[1]) < 0.03


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"preset": "small"}, "compact"),
        ({"snapshot_device_bytes": -1}, "expected 0 or more"),
        ({"base": 7}, "base is 7"),
        ({"device": "abacus"}, "abacus"),
    ],
)
def test_a_wrong_option(path, options, cause):
    with pytest.raises(mxq.InvalidArgumentError, match=cause):
        mxq.save(training.state_at(0), path, **options)
    assert not path.exists()


@on_each_device
@pytest.mark.parametrize("lent", [0, 300_000, 1 << 30])
def test_a_snapshot_is_the_state_at_the_call(path, device, lent):
    square = sample(300, 300, device=device)
    state = {"a": square, "tied": square, "turned": square.T, "b": sample(99, 999, device=device)}
    want = {name: tensor.clone() for name, tensor in state.items()}
    saving = mxq.save(state, path, background=True, snapshot_device_bytes=lent)
    for tensor in state.values():
        tensor.zero_()
    assert saving.result().output_bytes < 0.6 * saving.result().input_bytes
    for name, tensor in mxq.load(path, device=device).items():
        assert tensor.device == square.device
        assert_same(tensor, want[name])


def test_a_background_save_leaves_the_callers_priority(path):
    before = os.nice(0)
    mxq.save({"w": sample(9)}, path, background=True).result()
    assert os.nice(0) == before


def test_what_fills_a_tensor_on_a_device_fills_one_on_the_host(path):
    mxq.save({"x": (want := sample(1500, 1500))}, path)
    with torch.inference_mode():
        got = torch.empty_like(want)
    watch = mxq._watch.Watch()
    file = mxq._native.CompressedFile.open(path, None, watch)
    file.restore([(0, 0, got.nbytes, transfers.writer_to(got))], watch)
    assert_same(got, want)


@pytest.mark.parametrize("device", ["meta", "abacus", "cuda:99"])
def test_a_device_that_cannot_hold_it(path, device):
    mxq.save({"x": sample(4)}, path)
    with pytest.raises(mxq.InvalidArgumentError, match=device):
        mxq.load(path, device=device)


def test_a_choice_of_keys_reads_no_other(path):
    model = {"layers.1.weight": gaussian(9), "layers.10.weight": gaussian(8), "head": gaussian(7)}
    state = {"model": model, "optimizer": {"state": {0: {"m": gaussian(5000)}}}, "step": 7}
    mxq.save(state, path)
    tensors.flip_bit(path, 4000)
    with pytest.raises(mxq.CheckpointError, match=r"optimizer\.state\.0\.m"):
        mxq.load(path, keys="optimizer.state.0")
    assert_identical(mxq.load(path, keys="model")["model"], model)
    found = mxq.load(path, keys=["step", "model.layers.1", "model.layers.1.weight"])
    assert (found.keys(), found["model"].keys()) == ({"model", "step"}, {"layers.1.weight"})
    with pytest.raises(mxq.InvalidArgumentError, match=r"'model\.layer', which the state lacks"):
        mxq.load(path, keys=["step", "model.layer"])


def test_what_was_loaded_is_freed_with_its_last_reference(path):
    mxq.save({"model": {"w": sample(9)}}, path)
    gc.disable()
    try:
        loaded = weakref.ref(mxq.load(path, keys="model")["model"]["w"])
        assert loaded() is None
    finally:
        gc.enable()


def test_a_table_of_angles_stays_exact(path):
    table = torch.arange(2048.0)[:, None] * 10_000 ** -(torch.arange(32.0) / 32)
    base = mxq.save({"table": table * 1.001}, path.with_name("base")).path
    assert not mxq.save({"table": table}, path, lossy=".", preset="compact", base=base).lossy
    assert_same(mxq.load(path)["table"], table)


def test_packed_types_types_as_keys_and_bytes_come_back(path):
    packed = torch.arange(12, dtype=torch.uint8).view(3, 4).view(torch.float4_e2m1fn_x2)
    pair = torch.bfloat16, torch.float32
    state = {"fp4": packed[:, 1:], pair: sample(3), "type": torch.int8, "none": b""}
    state |= {"bytes": b"\0\xff", "array": bytearray(b"ab"), "extra": io.BytesIO(b"opaque")}
    mxq.save(state, path)
    back = mxq.load(path)
    for key in "fp4", pair:
        assert_same(back.pop(key), state.pop(key))
    assert back.pop("extra").read() == state.pop("extra").read() == b"opaque"
    assert [(type(each), each) for each in back.values()] == [(type(e), e) for e in state.values()]


def test_the_advice_for_an_8_bit_optimizer_works(path):
    def start():
        return AdamW8bit([torch.nn.Parameter(sample(64, 64, dtype=torch.float32))])

    optimizer = start()
    (weight,) = optimizer.param_groups[0]["params"]
    weight.grad = torch.ones_like(weight)
    with torch.compiler.set_stance("force_eager"):
        optimizer.step()
    advice = re.escape("torch.save what holds it into an io.BytesIO")
    with pytest.raises(mxq.UnsupportedTensorError, match=advice):
        mxq.save({"optimizer": optimizer.state_dict()}, path)

    torch.save(optimizer.state_dict(), held := io.BytesIO())
    mxq.save({"optimizer": held}, path)
    (resumed := start()).load_state_dict(torch.load(mxq.load(path)["optimizer"]))
    got, want = (each.state_dict()["state"][0]["exp_avg"] for each in (resumed, optimizer))
    assert_same(got.dequantize(), want.dequantize())
