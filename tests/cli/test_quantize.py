"""`mxq quantize`. The kernels have their own suite: this checks that each flag reaches them."""

import json

import numpy as np
import pytest

from support import formats, reference
from support.tensors import (
    BF16,
    DTYPES,
    ELEMENTS,
    assert_identical,
    gaussian,
    load,
    load_metadata,
)


def rowwise_parts(name, values, element=ELEMENTS["e4m3"]):
    data, scales = reference.quantize(values, element)
    return {f"{name}.rowwise_data": data, f"{name}.rowwise_scales": scales}


@pytest.mark.parametrize("element", ELEMENTS)
def test_writes_the_parts_of_every_float_tensor(mxq, save, out, element):
    inputs = {
        f"{name} {shape} 重み": gaussian(*shape, dtype=dtype)
        for name, dtype in DTYPES.items()
        for shape in [(70,), (17, 32), (2, 5, 100), (0, 64)]
    }
    inputs["several slabs"] = gaussian(1500, 4100)
    mxq.run("quantize", save(inputs), out, "--element", element)
    want = {}
    for name, values in inputs.items():
        want |= rowwise_parts(name, values, ELEMENTS[element])
    assert_identical(load(out), want)


def test_says_when_the_output_is_the_larger(embedded, save, out):
    result = embedded.run("quantize", save({"x": gaussian(64, 64)}), out, "--direction=both")
    assert "(103.1%)" in result.stdout  # Twice 33 bytes for each 64.


def test_copies_the_rest_and_says_so(embedded, save, out):
    rest = {"ids": np.arange(300_000), "step": np.array(7, np.float32), "wide": np.ones((2, 32))}
    result = embedded.run("quantize", save(rest), out)
    assert_identical(load(out), rest)
    assert '2 tensors (not bf16, f16 or f32): "ids", "wide"' in result.stdout
    assert '1 tensor (scalar): "step"' in result.stdout
    assert result.stderr == ""


@pytest.mark.parametrize(("rule", "scale"), [("rceil", 128), ("floor", 127)])
def test_rule(mxq, save, out, rule, scale):
    mxq.run("quantize", save({"x": np.array([500], BF16)}), out, "--rule", rule)
    assert load(out)["x.rowwise_scales"].tolist() == [scale]


def test_colwise_blocks_and_dbias_restart_at_each_group(mxq, save, out):
    x = gaussian(50, 40)
    mxq.run("quantize", save({"x": x}), out, "--direction=both", "--groups=17,0,33", "--dbias")
    got = load(out)
    dbias = got.pop("x.dbias")
    groups = [reference.quantize(rows.T) for rows in (x[:17], x[17:])]
    want = rowwise_parts("x", x) | {
        "x.colwise_data": np.concatenate([data.T for data, _ in groups]),
        "x.colwise_scales": np.concatenate([scales.T for _, scales in groups]),
    }
    assert_identical(got, want)
    sums = [rows.astype(np.float32).sum(0) for rows in (x[:17], x[:0], x[17:])]
    np.testing.assert_allclose(dbias, np.stack(sums), atol=1e-4, strict=True)


@pytest.mark.parametrize(("layout", "size"), [("swizzled", 512), ("gfx950", 2048)])
def test_padded_scales_are_flat(mxq, save, out, layout, size):
    mxq.run("quantize", save({"x": gaussian(17, 32)}), out, "--scale-layout", layout)
    scales = load(out)["x.rowwise_scales"]
    assert scales.shape == (size,)
    assert np.count_nonzero(scales) == 17


@pytest.mark.parametrize("text", ["5,5,5", "\ufeff5\r\n5\r\n5\r\n", "[5, 5, 5]\n"])
def test_groups_from_a_list_a_file_or_the_shape_agree(embedded, save, out, tmp_path, text):
    source = save({"x": gaussian(3, 5, 64)})
    (tmp_path / "groups").write_text(text)
    outputs = set()
    for groups in ["5,5,5", f"@{tmp_path / 'groups'}", "leading"]:
        embedded.run("quantize", source, out, "--direction=colwise", "--groups", groups, "--force")
        outputs.add(out.read_bytes())
    assert len(outputs) == 1
    assert load(out)["x.colwise_scales"].shape == (3, 64)


@pytest.mark.parametrize("backward", [False, True])
def test_activation(mxq, save, out, backward):
    x, a = gaussian(9, 64), gaussian(9, 64, seed=1)
    flags = ["--dact=relu", "--act-input", save({"x": a}, name="a")] if backward else ["--act=relu"]
    mxq.run("quantize", save({"x": x}), out, *flags)
    got = load(out)
    np.testing.assert_array_equal(  # As numbers, since the sign of a zero is free.
        reference.dequantize(got["x.rowwise_data"], got["x.rowwise_scales"], np.float32),
        reference.round_trip(x.astype(np.float32) * ((a if backward else x) > 0)),
    )


def test_reports_the_error(mxq, save, out):
    x = gaussian(64, 256, dtype=np.float32)
    source = save({"x": x, "ids": np.arange(4)})
    result = mxq.json("quantize", source, out, "--report-errors")
    error = reference.round_trip(x) - x
    assert result["rowwise"] == result["tensors"]["x"]["rowwise"]
    assert result["rowwise"] == {
        "relative_rms_error": pytest.approx(np.linalg.norm(error) / np.linalg.norm(x), rel=1e-4),
        "max_abs_error": pytest.approx(np.abs(error).max()),
        "nonfinite_blocks": 0,
        "clipped_values": 0,
        "flushed_values": np.count_nonzero(error == -x),
    }
    assert (result["input_bytes"], result["output_bytes"]) == (x.nbytes + 32, 64 * 264 + 32)
    assert result["tensors"]["ids"]["action"] == "copied"
    assert mxq.json("quantize", source, out, "--force")["rowwise"] == {"nonfinite_blocks": 0}


def test_blocks_that_are_not_finite_are_refused_unless_allowed(mxq, refuse, save, out):
    x = gaussian(3, 32)
    x[0, 5], x[2, 0] = np.nan, -np.inf
    source = save({"mask\n": x})
    assert 'tensor "mask\\n": NaN or Inf in 2 of its blocks' in refuse("quantize", source, mxq=mxq)
    result = mxq.run("quantize", source, out, "--allow-nonfinite", "--json")
    assert 'tensor "mask\\n": 2 blocks held NaN or Inf' in result.stderr
    assert json.loads(result.stdout)["rowwise"]["nonfinite_blocks"] == 2


def test_records_the_encoding(embedded, save, out):
    embedded.run("quantize", save({"x": gaussian(3, 8)}), out, "--groups=1,2", "--element=e5m2")
    metadata = load_metadata(out)
    assert metadata["format"] == "pt"
    assert json.loads(metadata["mxq"]) == {
        "version": 1,
        "tensors": {
            "x": {
                "shape": [3, 8],
                "dtype": "bf16",
                "element": "e5m2",
                "direction": "rowwise",
                "scale_layout": "compact",
                "rule": "rceil",
                "group_rows": [1, 2],
            }
        },
    }


def test_refuses_groups_that_do_not_fit(refuse, save):
    source = save({"bias": gaussian(32), "x": gaussian(5, 32)})
    assert 'tensor "bias": the groups have 5 rows' in refuse("quantize", source, "--groups=2,3")
    assert 'tensor "bias": leading groups need 2' in refuse("quantize", source, "--groups=leading")


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"y": gaussian(2, 32)}, "lacks it"), ({"x": gaussian(32, 2)}, "input is BF16 [32, 2]")],
)
def test_refuses_an_activation_input_that_differs(refuse, save, other, cause):
    flags = ["--dact=gelu", "--act-input", save(other, name="a")]
    assert cause in refuse("quantize", save({"x": gaussian(2, 32)}), *flags)


def test_refuses_a_name_collision(refuse, save):
    source = save({"x": gaussian(32), "x.rowwise_scales": np.arange(3)})
    assert '"x.rowwise_scales" would be used twice' in refuse("quantize", source)


def test_refuses_its_own_output(embedded, refuse, save, tmp_path):
    embedded.run("quantize", save({"x": gaussian(32)}), tmp_path / "once")
    assert "already quantized" in refuse("quantize", tmp_path / "once")


def test_no_leading_groups_have_no_sums(embedded, save, out):
    embedded.run("quantize", save({"x": gaussian(0, 4, 32)}), out, "--groups=leading", "--dbias")
    assert load(out)["x.dbias"].shape == (0, 32)


@pytest.mark.parametrize("form", ["mxfp4", "nvfp4", "fp8-channel", "fp8-block"])
def test_the_other_formats_there_and_back(mxq, save, out, form):
    inputs = {"odd": gaussian(2, 5, 99), "empty": gaussian(0, 64), "large": gaussian(1536, 4096)}
    source, back = save(inputs), out.with_name("back")
    result = mxq.json("quantize", source, out, "--format", form, "--report-errors")
    manifest = json.loads(load_metadata(out)["mxq"])
    assert (manifest["version"], manifest["tensors"]["odd"]["format"]) == (3, form)
    mxq.run("dequantize", out, back, "--dtype=f32")
    parts, decoded = load(out), load(back)
    assert {name: each.shape for name, each in decoded.items()} == {
        name: each.shape for name, each in inputs.items()
    }
    want = formats.decode(
        parts["large.rowwise_data"],
        parts["large.rowwise_scales"],
        parts.get("large.tensor_scales", [1])[0],
    )
    np.testing.assert_array_equal(decoded["large"], want)
    compared = mxq.json("inspect", out, "--original", source)
    for name in "odd", "large":
        error = formats.relative_error(decoded[name], inputs[name])
        assert error < 0.13
        for each, slack in (result, 1e-3), (compared, 0.02):  # inspect decodes to bf16.
            assert each["tensors"][name]["rowwise"]["relative_rms_error"] == pytest.approx(
                error, rel=slack
            )


def test_a_tensor_scale_is_given_or_found_for_each_group(mxq, save, out):
    x = gaussian(3, 700, 2048, dtype=np.float32) * np.float32([1, 8, 0])[:, None, None]
    mxq.run("quantize", save({"x": x}), out, "--format=nvfp4", "--groups=leading")
    want = [*(abs(x[:2]).max((1, 2)) / np.float32(2688)), 1]
    assert load(out)["x.tensor_scales"].tolist() == want
    mxq.run(
        "quantize",
        save({"x": x}),
        out,
        "--format=nvfp4",
        "--groups=leading",
        "--tensor-scale=0.5",
        "--force",
    )
    assert load(out)["x.tensor_scales"].tolist() == [0.5] * 3


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--format=nvfp4 --direction=both", "nvfp4 is not offered with the direction both"),
        ("--format=mxfp4 --element=e4m3", "mxfp4 is not offered with the element type e4m3"),
        ("--format=fp8-block --dbias", "fp8-block is not offered with dbias"),
        ("--rule=search", "mxfp8 is not offered with the scale rule search"),
        ("--tensor-scale=1", "mxfp8 is not offered with tensor scales"),
        ("--format=nvfp4 --tensor-scale=0", "the tensor scale is 0"),
    ],
)
def test_what_a_format_lacks_is_refused_by_name(refuse, save, flags, cause):
    assert cause in refuse("quantize", save({"x": gaussian(2, 32)}), *flags.split(), status=2)
