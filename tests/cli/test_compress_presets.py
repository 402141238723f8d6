"""`--preset`."""

import re

import numpy as np
import pytest

from support import compressed, reference, tensors, training
from support.programs import Mxq
from support.tensors import BF16, assert_identical, gaussian, load
from support.training import SHAPE

MOMENTS = "w.exp_avg", "w.exp_avg_sq"


def noise(seed=0):
    return gaussian(*SHAPE, dtype=np.float32, seed=seed)


@pytest.fixture
def round_trip(embedded, save, out, tmp_path):
    """Gives the report of compress and the tensors that come back, by both readers."""

    def run(arrays, preset, *flags, base=None, mxq=embedded):
        flags += ("--base", save(base, name="base")) if base else ()
        result = mxq.json("compress", save(arrays), out, "--preset", preset, *flags)
        Mxq().run("decompress", out, tmp_path / "back")
        assert_identical(compressed.File.read(out).arrays(), back := load(tmp_path / "back"))
        return result, back

    return run


def lossy_in(result):
    return {name for name, tensor in result["tensors"].items() if tensor["action"] == "lossy"}


@pytest.mark.parametrize("flags", [[], ["--no-zstd"]], ids=["zstd", "plain"])
def test_compact_rounds_the_change_and_reports_what_matters(mxq, round_trip, flags):
    base, state = (training.state_at(step, (1025, 1025)) for step in (0, 1))
    result, back = round_trip(state, "compact", *flags, base=base, mxq=mxq)
    change = reference.round_trip((state["w"] - base["w"]).ravel()).reshape(1025, 1025)
    want = {name: compressed.round_to_e8m3(state[name]) for name in MOMENTS}
    assert_identical(back, state | want | {"w": base["w"] + change})

    update, step = training.update_error(back, state, base), training.step_error(back, state)
    assert update < 0.03
    assert step < 0.035
    for found in result, result["tensors"]["w"]:
        assert found["update_error"] == pytest.approx(update, rel=1e-3)
    for found in result, *(result["tensors"][name] for name in MOMENTS):
        assert found["step_error"] == pytest.approx(step, rel=1e-3)


def test_the_summary_gives_both_errors(embedded, save, out):
    base = save(training.state_at(0), name="base")
    flags = "--preset=compact", "--base", base
    text = embedded.run("compress", save(training.state_at(1)), out, *flags).stdout
    assert re.search(r"error +2\.\d\d% of the update\nerror +[23]\.\d\d% of the Adam step", text)


def test_only_compact_has_work_for_a_server(save, out):
    nowhere = {"MXQ_SERVER": "unix:/dev/null"}
    flags = save(training.state_at(1)), out, "--base", save(training.state_at(0), name="base")
    assert "/dev/null" in Mxq().error("compress", *flags, "--preset=compact", env=nowhere)
    Mxq().run("compress", *flags, "--preset=moments", env=nowhere)


@pytest.mark.parametrize(("preset", "has_base"), [("moments", True), ("compact", False)])
def test_weights_stay_exact(round_trip, preset, has_base):
    state = training.state_at(1)
    result, back = round_trip(state, preset, base=training.state_at(0) if has_base else None)
    assert lossy_in(result) == set(MOMENTS)
    assert_identical({"w": back["w"]}, {"w": state["w"]})


def test_keep_overrides_a_preset(round_trip):
    state = training.state_at(1)
    result, back = round_trip(state, "compact", "--keep=^w$|sq", base=training.state_at(0))
    assert_identical(back, state | {"w.exp_avg": compressed.round_to_e8m3(state["w.exp_avg"])})
    assert result["step_error"] == pytest.approx(training.step_error(back, state), rel=1e-3)


def test_moments_are_known_by_name(round_trip):
    moments = [
        "state.0.exp_avg",
        "state.0.max_exp_avg_sq",
        "optimizer.state.exp_avg_sq.decoder.layers.0.weight",
        "opt_state/0/mu/Dense_0/kernel",
        "opt_state/0/nu/Dense_0/kernel",
        "dense/kernel/adam_v",
        "optimizer.layers.0.weight.m",
        "optimizer.layers.0.weight.v",
        "fc.w_0_moment1",
    ]
    others = [
        "encoder.block.0.SelfAttention.v.weight",
        "optimizer.master.SelfAttention.v.weight",
        "encoder.mu.weight",
        "optim.state.encoder.mu.weight.master_param",
        "blocks.0.att.mu",
        "opt_proj.v",
        "state.0.exp_avg.scale",
        "state.0.exp_avg_scale",
    ]
    result, _ = round_trip({name: noise(i) for i, name in enumerate(moments + others)}, "moments")
    assert lossy_in(result) == set(moments)


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_a_moment_keeps_its_zeros_its_range_and_what_is_not_finite(
    embedded, save, out, tmp_path, dtype
):
    high = np.arange(1 << 16, dtype=np.uint32) << 16
    low = np.array([0, 1, 0x8000, 0xFFFF], np.uint32)[: 4 if dtype == np.float32 else 1]
    bits = (high[:, None] | low).ravel()
    values = bits.view(dtype) if dtype == np.float32 else (bits >> 16).astype(np.uint16).view(dtype)
    embedded.run("compress", save({"exp_avg": values}), out, "--preset=moments")
    embedded.run("decompress", out, tmp_path / "back")
    with np.errstate(invalid="ignore"):
        got, wide = (
            each.astype(np.float32) for each in (load(tmp_path / "back")["exp_avg"], values)
        )
    finite = np.isfinite(wide)
    assert_identical({"": got[finite]}, {"": compressed.round_to_e8m3(wide[finite])})
    np.testing.assert_array_equal(got[~finite], wide[~finite])
    assert np.array_equal(got == 0, wide == 0)


def test_a_change_that_rounding_would_harm_is_exact(round_trip):
    weights, step = noise(), noise(1) * np.float32(1e-3)
    few = np.arange(256) == 7
    cases = {
        "unchanged": (weights, weights, "unchanged"),
        "unrelated": (weights, noise(2), "no nearer to the base"),
        "pruned": (weights, np.where(few, np.float32(0), weights + step), "become zero"),
        "overflowed": (weights, np.where(few, np.float32("inf"), weights + step), "NaN or Inf"),
        "accumulator": (weights**2, weights**2 + step**2, "negative"),
        "unlucky": (weights, weights + np.sign(step) * np.float32(1.06 / 1024), "pass 3%"),
        "narrow": (weights.astype(BF16), (weights + 9 * step).astype(BF16), "not f32"),
        "rope.freqs": (weights, weights + step, "angle"),
    }
    base, state, reasons = ({name: case[i] for name, case in cases.items()} for i in range(3))
    result, back = round_trip(state, "compact", base=base)
    assert_identical(back, state)
    for name, reason in reasons.items():
        assert re.search(reason, result["tensors"][name]["reason"]), result["tensors"][name]


def test_the_files_that_a_preset_cannot_reach_are_named(embedded, tmp_path, out):
    (folder := tmp_path / "checkpoint").mkdir()
    tensors.save(folder / "state.safetensors", training.state_at(1))
    (folder / "optimizer.pt").write_bytes(noise())
    (folder / "config.json").write_text("{}")
    text = embedded.run("compress", folder, out, "--preset=moments").stdout
    assert re.search(r'unreached +1 file: "optimizer.pt"', text)
    assert compressed.File.read(out / "optimizer.pt.mxq").content() == noise().tobytes()
    assert "unreached_files" not in embedded.json("compress", folder, out, "--force")
