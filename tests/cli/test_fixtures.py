"""Stored files that every later version must read. Never write them again: add new ones."""

import json

import numpy as np
import pytest

from support import compressed, formats, models, reference, training
from support.programs import REPOSITORY
from support.tensors import DTYPES, assert_identical, load, load_metadata, sawtooth

FIXTURES = REPOSITORY / "tests" / "fixtures"


def rounded(values):
    return reference.round_trip(values.ravel()).reshape(values.shape)


ORIGINAL = {
    "weight": sawtooth(257, 257),
    "bias": sawtooth(5, dtype=np.float32),
    "step": np.array(7),
}
RESTORED = ORIGINAL | {"weight": rounded(ORIGINAL["weight"])}
WEIGHTS = {"layers.0.fc.weight": sawtooth(4, 64), "lm_head.weight": sawtooth(2, 32)}
STATE = {
    "dict": [
        ["state", {"dict": [[{"int": "0"}, {"dict": [["exp_avg", {"tensor": "0.exp_avg"}]]}]]}],
        ["groups", {"list": [{"tuple": [{"float": "0.9"}, {"float": "inf"}]}, None, True, "adam"]}],
        ["step", {"tensor": "step"}],
    ]
}


@pytest.mark.parametrize(
    "name", ["compressed-v1.safetensors", "compressed-zstd-v1.safetensors", "compressed-v2.mxq"]
)
def test_a_compressed_file(embedded, out, name):
    embedded.run("decompress", FIXTURES / name, out)
    assert_identical(load(out), RESTORED)
    assert load_metadata(out) == {"format": "pt", "名": "値"}


def test_a_python_state_in_small_chunks(embedded, out):
    embedded.run("decompress", FIXTURES / "compressed-state-v1.safetensors", out)
    want = {"0.exp_avg": rounded(sawtooth(9, 25, dtype=np.float32)), "step": np.arange(40)}
    assert_identical(load(out), want)
    assert json.loads(load_metadata(out)["mxq.state"]) == STATE


def test_a_state_that_the_python_client_saved(embedded, out):
    embedded.run("decompress", FIXTURES / "saved-state-v1.safetensors", out)
    assert_identical(load(out), {f"model.{name}": values for name, values in RESTORED.items()})


def test_a_small_file_in_every_exact_encoding(embedded, out):
    embedded.run("decompress", FIXTURES / "compressed-small-v2.mxq", out)
    assert_identical(
        load(out), {name: sawtooth(404, dtype=dtype) for name, dtype in DTYPES.items()}
    )


@pytest.mark.parametrize("version", [1, 2])
def test_a_compressed_folder(embedded, out, version):
    embedded.run("decompress", FIXTURES / f"compressed-folder-v{version}", out)
    assert models.list_files(out) == [".metadata", "rank0/model.safetensors"]
    assert (out / ".metadata").read_bytes() == b"\x80\x04N."
    assert_identical(load(out / "rank0/model.safetensors"), RESTORED)


def test_a_run_with_a_base_a_preset_a_link_and_a_file_of_text(embedded, out):
    embedded.run("decompress", FIXTURES / "compressed-run-v3/step-1", out)
    before, want = training.fixture_state(0), training.fixture_state(1)
    want["w"] = before["w"] + rounded(want["w"] - before["w"])
    want |= {name: compressed.round_to_e8m3(want[name]) for name in ("w.exp_avg", "w.exp_avg_sq")}
    assert_identical(load(out / "state.safetensors"), want)
    text = "".join(f"step {i % 50}\n" for i in range(10_001))
    assert (out / "log.txt").read_text() == (out / "link.txt").read_text() == text


@pytest.mark.parametrize("dialect", models.DIALECTS)
def test_a_converted_model(embedded, make, out, dialect):
    fixture, original = FIXTURES / f"converted-{dialect}-v1", make(WEIGHTS)
    result = embedded.json("inspect", fixture, "--original", original)
    assert result["dialect"] == dialect
    error = result["tensors"]["layers.0.fc.weight"]["rowwise"]["relative_rms_error"]
    assert error == pytest.approx(reference.relative_error(WEIGHTS["layers.0.fc.weight"]))
    embedded.run("convert", original, out, "--dialect", dialect, "--guess")
    assert_identical(models.load_weights(out), models.load_weights(fixture))
    embedded.run("dequantize", fixture, out.with_name("back"))
    want = WEIGHTS | {"layers.0.fc.weight": reference.round_trip(WEIGHTS["layers.0.fc.weight"])}
    assert_identical(models.load_weights(out.with_name("back")), want)


def test_experts_whose_layout_the_folder_records(embedded, out):
    embedded.run("dequantize", FIXTURES / "converted-experts-v1", out)
    fused = {"gate_up_proj": sawtooth(2, 32, 128), "down_proj": sawtooth(2, 64, 32)}
    want = {
        f"layers.0.mlp.experts.{name}": rounded(values.swapaxes(1, 2)).swapaxes(1, 2)
        for name, values in fused.items()
    }
    assert_identical(models.load_weights(out), want)


def test_a_converted_gpt_oss(embedded, out):
    fixture, name = FIXTURES / "converted-gpt-oss-v1", "model.layers.0.mlp.experts.down_proj"
    embedded.run("dequantize", fixture, out, "--dtype=f32")
    stored, got = models.load_weights(fixture), models.load_weights(out)[name]
    parts = zip(stored[f"{name}_blocks"], stored[f"{name}_scales"], strict=True)
    np.testing.assert_array_equal(got, [formats.decode(*each).T for each in parts])
    assert 0 < formats.relative_error(got, sawtooth(2, 64, 32)) < 0.15


@pytest.mark.parametrize("form", ["mxfp4", "nvfp4", "fp8-channel", "fp8-block"])
def test_a_quantized_file_in_another_format(embedded, save, out, form):
    fixture, values = FIXTURES / f"quantized-{form}-v3.safetensors", sawtooth(5, 37)
    embedded.run("dequantize", fixture, out)
    assert 0 < formats.relative_error(load(out)["x"].astype(np.float32), values) < 0.15
    embedded.run("quantize", save({"x": values}), out, "--force", "--groups=2,3", "--format", form)
    assert_identical(load(out), load(fixture))


@pytest.mark.parametrize(
    ("form", "dialect"), [each for each in formats.SCHEMES if each[0] != "mxfp8"]
)
def test_a_converted_model_in_another_format(embedded, make, out, form, dialect):
    fixture, name = FIXTURES / f"converted-{dialect}-{form}-v1", "layers.0.mlp.down_proj.weight"
    values = sawtooth(128, 128) if form == "fp8-block" else sawtooth(4, 64)
    embedded.run("dequantize", fixture, out, "--dtype=f32")
    assert_identical(models.load_weights(out), formats.decoded_weights(fixture))
    embedded.run(
        "convert",
        make({name: values}),
        again := out.with_name("again"),
        "--format",
        form,
        "--dialect",
        dialect,
    )
    assert_identical(models.load_weights(again), models.load_weights(fixture))
