"""`mxq dequantize`."""

import json

import numpy as np
import pytest

from support import models, reference
from support.programs import REPOSITORY
from support.tensors import (
    BF16,
    DTYPES,
    E5M2,
    E8M0,
    assert_identical,
    flip_bit,
    gaussian,
    load,
    load_metadata,
)

DATA, SCALES = reference.quantize(gaussian(128, 128))


@pytest.fixture
def quantized(embedded, save, tmp_path):
    def run(arrays, *flags, metadata=None):
        embedded.run("quantize", save(arrays, metadata), tmp_path / "quantized", *flags)
        return tmp_path / "quantized"

    return run


def test_restores_names_types_copies_and_metadata(mxq, quantized, out):
    floats = {name: gaussian(2, 3, 70, dtype=dtype) for name, dtype in DTYPES.items()}
    copied = {"ids": np.arange(5), "not ours.rowwise_data": DATA}
    metadata = {"автор": 'a "quote"\n', "step": "7"}
    mxq.run("dequantize", quantized(floats | copied, metadata=metadata), out)
    assert_identical(load(out), {k: reference.round_trip(v) for k, v in floats.items()} | copied)
    assert load_metadata(out) == metadata


@pytest.mark.parametrize("layout", ["compact", "swizzled", "gfx950"])
def test_the_encoding_travels_with_the_file(mxq, quantized, out, layout):
    x = gaussian(128, 128)  # Its compact and swizzled scales have the same size.
    source = quantized({"x": x}, "--direction=both", "--scale-layout", layout)
    mxq.run("dequantize", source, out)
    assert_identical(load(out), {"x": reference.round_trip(x)})
    out.unlink()
    mxq.run("dequantize", source, out, "--direction=colwise", "--dtype=f32")
    assert_identical(load(out), {"x": reference.round_trip(x.T).T.astype(np.float32)})


def test_reads_colwise_groups_and_keeps_dbias(mxq, quantized, out):
    x = gaussian(50, 40)
    source = quantized({"x": x}, "--direction=colwise", "--groups=17,33", "--dbias")
    mxq.run("dequantize", source, out)
    want = np.concatenate([reference.round_trip(rows.T).T for rows in (x[:17], x[17:])])
    assert_identical(load(out), {"x": want, "x.dbias": load(source)["x.dbias"]})


def test_refuses_a_direction_that_is_absent(refuse, quantized):
    message = refuse("dequantize", quantized({"x": gaussian(32)}), "--direction=colwise")
    assert 'tensor "x": it has only rowwise parts' in message


@pytest.mark.parametrize("scales", [SCALES, SCALES.view(E8M0)], ids=["U8", "F8_E8M0"])
def test_without_metadata_reads_compact_rowwise_parts(mxq, save, out, scales):
    mxq.run("dequantize", save({"x.rowwise_data": DATA, "x.rowwise_scales": scales}), out)
    assert_identical(load(out), {"x": reference.dequantize(DATA, SCALES, BF16)})


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"rowwise_data": DATA, "rowwise_scales": SCALES.ravel()}, "expected U8 [128, 4]"),
        ({"rowwise_data": DATA, "rowwise_scales": SCALES.astype(np.float32)}, "is F32"),
        ({"rowwise_data": DATA.view(np.uint8), "rowwise_scales": SCALES}, "expected F8_E4M3"),
        ({"colwise_data": DATA, "colwise_scales": SCALES}, "only rowwise parts"),
        ({"rowwise_data": DATA}, '"x.rowwise_scales" is missing'),
        ({"rowwise_scales": SCALES}, '"x.rowwise_data" is missing'),
        ({"weight": DATA}, "no tensor is named"),
    ],
)
def test_without_metadata_guesses_nothing_else(refuse, save, parts, cause):
    message = refuse("dequantize", save({f"x.{part}": array for part, array in parts.items()}))
    assert "has no mxq metadata" in message
    assert cause in message


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version":1', '"version":4', "format version 4 needs a newer mxq"),
        ('"compact"', '"spiral"', 'unknown scale layout "spiral"'),
        ('"compact"', '"swizzled"', "expected U8 [512]"),
        ('"e4m3"', '"e5m2"', "expected F8_E5M2"),
        ("}}", "", "invalid JSON"),
    ],
)
def test_refuses_metadata_that_it_cannot_trust(refuse, quantized, save, old, new, cause):
    source = quantized({"x": gaussian(128, 128)})
    altered = {"mxq": load_metadata(source)["mxq"].replace(old, new)}
    assert cause in refuse("dequantize", save(load(source), altered))


def test_refuses_a_name_collision(refuse, save):
    source = save({"x.rowwise_data": DATA, "x.rowwise_scales": SCALES, "x": np.arange(2)})
    assert '"x" would be used twice' in refuse("dequantize", source)


@pytest.mark.parametrize("version", [1, 2])
def test_reads_a_file_of_each_format_version(embedded, out, version):
    """Never regenerate the fixtures: they stand for the files that users already have."""
    source = REPOSITORY / "tests" / "fixtures" / f"quantized-v{version}.safetensors"
    assert json.loads(load_metadata(source)["mxq"])["version"] == version
    x = (np.arange(5 * 40).reshape(5, 40) / 8 - 9).astype(np.float16)
    colwise = np.concatenate([reference.round_trip(rows.T, E5M2).T for rows in (x[:2], x[2:])])
    for direction, want in {"rowwise": reference.round_trip(x, E5M2), "colwise": colwise}.items():
        embedded.run("dequantize", source, out, "--direction", direction)
        assert_identical(load(out), {"x": want, "ids": np.arange(3)})
        assert load_metadata(out) == {"origin": "fixture"}
        out.unlink()


@pytest.mark.parametrize("dialect", models.DIALECTS)
def test_a_converted_model(mxq, sharded, out, tmp_path, dialect):
    (sharded / "tokenizer.json").write_text("{}")
    converted = tmp_path / "converted"
    mxq.run("convert", sharded, converted, "--dialect", dialect)
    mxq.run("dequantize", converted, out)
    weights = models.load_weights(sharded)
    rounded = {name: reference.round_trip(w) for name, w in weights.items() if "_proj" in name}
    assert_identical(models.load_weights(out), weights | rounded)
    assert models.list_files(out) == models.list_files(sharded)
    assert models.load_config(out) == models.load_config(sharded)
    assert mxq.json("inspect", out)["kind"] == "model"


def test_a_model_that_is_damaged_or_plain_is_refused(embedded, refuse, sharded, tmp_path):
    assert "none of mxq's formats" in refuse("dequantize", sharded)
    embedded.run("convert", sharded, tmp_path / "converted")
    flip_bit(tmp_path / "converted/model-00002-of-00002.safetensors", -1)
    assert "is damaged" in refuse("dequantize", tmp_path / "converted")
