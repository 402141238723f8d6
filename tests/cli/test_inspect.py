"""`mxq inspect`. Damage is tested beside the commands that write checksums."""

import re

import numpy as np
import pytest

from support import models, reference, tensors
from support.models import DIALECTS
from support.tensors import E8M0, gaussian

ARRAYS = {"w": gaussian(300, 256), "steps": np.arange(5)}


def error_of(result, name):
    return result["tensors"][name]["rowwise"]["relative_rms_error"]


def test_a_plain_file(embedded, save):
    result = embedded.json("inspect", save(ARRAYS))
    assert (result["kind"], result["checksums"]) == ("safetensors file", "none")
    assert result["tensors"]["w"] == {
        "action": "exact",
        "dtype": "BF16",
        "shape": [300, 256],
        "input_bytes": 153_600,
        "output_bytes": 153_600,
    }
    assert re.search(
        r'exact +"steps" I64 \[5\]', embedded.run("inspect", save(ARRAYS), "--tensors").stdout
    )


@pytest.mark.parametrize(
    ("command", "kind", "checksums"),
    [
        (["compress", "--lossy=."], "compressed file", "verified"),
        (["compress", "--lossy=.", "--no-zstd"], "compressed file", "verified"),
        (["quantize", "--scale-layout=swizzled"], "quantized file", "none"),
    ],
)
def test_a_file_and_its_original(mxq, save, out, command, kind, checksums):
    source = save(ARRAYS)
    mxq.run(*command, source, out)
    result = mxq.json("inspect", out, "--original", source)
    assert (result["kind"], result["checksums"], result["warnings"]) == (kind, checksums, [])
    assert error_of(result, "w") == pytest.approx(reference.relative_error(ARRAYS["w"]))
    assert error_of(result, "steps") == 0
    text = mxq.run("inspect", out, "--original", source).stdout
    assert re.search(r'lossy +2\.\d\d% "w" BF16 \[300, 256\]', text)


def test_padded_columns_over_many_steps(embedded, save, out):
    source = save({"w": gaussian(5000, 2100)})
    flags = ["--direction=colwise", "--scale-layout=swizzled", "--groups=4900,0,100"]
    made = embedded.json("quantize", source, out, "--report-errors", *flags)
    got = error_of(embedded.json("inspect", out, "--original", source), "w")
    assert got == pytest.approx(made["colwise"]["relative_rms_error"], rel=1e-4)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_converted_model(embedded, sharded, out, dialect):
    made = embedded.json("convert", sharded, out, "--dialect", dialect)
    result = embedded.json("inspect", out, "--original", sharded)
    assert (result["kind"], result["dialect"], result["warnings"]) == ("MXFP8 model", dialect, [])
    assert result["checksums"] == "verified"
    assert result["tensors"].keys() == made["tensors"].keys()
    for name, tensor in made["tensors"].items():
        want = error_of(made, name) if tensor["action"] == "quantized" else 0
        assert error_of(result, name) == pytest.approx(want, rel=1e-4)


def test_a_model_and_its_compressed_folder(embedded, sharded, out):
    assert embedded.json("inspect", sharded)["kind"] == "model"
    embedded.run("compress", sharded, out, "--lossy=.")
    result = embedded.json("inspect", out, "--original", sharded)
    assert (result["kind"], result["checksums"]) == ("compressed folder", "verified")
    assert error_of(result, "model-00001-of-00002.safetensors:model.embed_tokens.weight") > 0.02


def test_scales_that_engines_would_misread(embedded, make, out):
    embedded.run("convert", make({"layers.0.mlp.down_proj.weight": gaussian(8, 32)}), out)
    weights = models.load_weights(out)
    weights["layers.0.mlp.down_proj.weight_scale"] = weights[
        "layers.0.mlp.down_proj.weight_scale"
    ].view(E8M0)
    tensors.save(out / "model.safetensors", weights)
    assert '"layers.0.mlp.down_proj.weight_scale" is F8_E8M0' in embedded.error("inspect", out)


def test_the_wrong_original(embedded, save):
    def inspect(run, changes):
        return run("inspect", save(ARRAYS), "--original", save(ARRAYS | changes, name="other"))

    message = inspect(embedded.error, {"w": gaussian(256, 300)})
    assert '"w": it is BF16 [300, 256], but the original is BF16 [256, 300]' in message
    assert '"steps": it differs' in inspect(embedded.error, {"steps": np.ones(5, np.int64)})
    assert error_of(inspect(embedded.json, {"w": ARRAYS["w"] * 2}), "w") == 0.5
    assert inspect(embedded.json, {"w": ARRAYS["w"] * np.inf, "x": gaussian(1)})["warnings"] == [
        'only the original has tensor "x"',
        'tensor "w" differs from the original in NaN or Inf',
    ]
