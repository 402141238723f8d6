"""Whatever a tensor or a file is called, the name stays text: in reports, errors and files."""

import json

import numpy as np
import pytest

from support import compressed, models, tensors
from support.tensors import gaussian

# Each name, and how people are shown it.
NAMES = {
    "\x1b[2J\x1b]0;title\a": r'"\x1b[2J\x1b]0;title\x07',
    "a\r\nmxq: error: forged": r'"a\r\nmxq: error: forged',
    "\x00\x7f\x85\x9b": r'"\x00\x7f\xc2\x85\xc2\x9b',
    "\u202egpj\u2028": r'"\xe2\x80\xaegpj\xe2\x80\xa8',
    'it\'s "q" \\ %s {}': r""""it's \"q\" \\ %s {}""",
    "../../escaped": '"../../escaped',
    "/名": '"/名',
}
WEIGHTS = {f"{name}.0.fc.weight": gaussian(2, 32) for name in NAMES}
FILE_NAME = "\x1b[2J\n\x9b\u202e'\""


def plain(output: bytes) -> str:
    text = output.decode()  # Not in text mode, which would hide a carriage return.
    assert text.replace("\n", "").isprintable(), text
    assert "\nmxq: error: forged" not in text
    return text


@pytest.fixture
def run(embedded):
    """run(*arguments) gives all that a call printed, which must be plain text."""

    def call(*arguments, status=0):
        result = embedded.run(*arguments, status=status, text=False)
        return plain(result.stdout), plain(result.stderr)

    return call


@pytest.fixture
def model(make, tmp_path):
    folder = make(WEIGHTS, model_type=FILE_NAME)
    (folder / f"{FILE_NAME}.txt").write_text("copied")
    (folder / f"{FILE_NAME}.bin").write_text("omitted")
    return folder.rename(tmp_path / FILE_NAME)


@pytest.mark.parametrize("as_json", [False, True])
def test_every_command_that_succeeds(run, model, out, as_json):
    source, made = model / "model.safetensors", []

    def output():
        made.append(out.with_name(f"{FILE_NAME}{len(made)}"))
        return made[-1]

    quantized, restored, packed, unpacked, converted = (output() for _ in range(5))
    for arguments in [
        ("quantize", source, quantized, "--report-errors"),
        ("dequantize", quantized, restored),
        ("compress", model, packed),
        ("decompress", packed, unpacked),
        ("convert", model, converted, "--guess"),
        ("convert", model, "--dry-run", "--guess"),
        ("inspect", quantized, "--original", source),
        ("inspect", packed, "--tensors"),
        ("inspect", converted, "--original", model),
    ]:
        report, _ = run(*arguments, *["--json"] * as_json)
        if as_json:
            names = {n.removeprefix("model.safetensors:") for n in json.loads(report)["tensors"]}
            assert names == WEIGHTS.keys(), arguments
        elif {"--dry-run", "--original"} & set(arguments):
            assert all(f'{shown}.0.fc.weight"' in report for shown in NAMES.values()), arguments

    assert tensors.load(restored).keys() == WEIGHTS.keys()
    assert models.load_weights(unpacked).keys() == WEIGHTS.keys()
    assert models.load_weights(converted).keys() == models.quantized(WEIGHTS).keys()
    assert json.loads(plain((converted / models.REPORT).read_bytes()))["tensors"].keys() == set(
        WEIGHTS
    )
    assert sorted(out.parent.iterdir()) == made
    assert sorted(out.parent.parent.iterdir()) == [model, out.parent]


@pytest.mark.parametrize(("name", "shown"), NAMES.items(), ids=range(len(NAMES)))
def test_errors_and_warnings(run, make, save, out, name, shown):
    def names_it(*arguments, status=1):
        return shown in run(*arguments, status=status)[1]

    nan = {f"{name}.0.fc.weight": np.full((2, 32), np.nan, np.float32)}
    model = make(nan)
    shard = model / "model.safetensors"
    assert names_it("convert", model, out, "--guess")
    assert names_it("quantize", shard, out, "--groups=3")
    assert names_it("quantize", shard, out)
    assert names_it("quantize", shard, out, "--allow-nonfinite", status=0)
    assert names_it("inspect", out, "--original", save({}), status=0)
    out.unlink()

    run("compress", shard, out)
    tensors.flip_bit(out, 8 + len(compressed.File.read(out).header))
    assert names_it("decompress", out, out.with_name("back"))

    shard = shard.rename(model / "0.safetensors")
    (model / models.INDEX).write_text(json.dumps({"weight_map": {name: shard.name}}))
    assert names_it("convert", model, "--dry-run")
    tensors.save_raw(shard, json.dumps({name: {"dtype": name}}))
    for command in ("quantize", "dequantize", "compress", "decompress"):
        assert names_it(command, shard, out)
    assert names_it("inspect", shard)
    assert names_it("matmul", shard, shard, out)


def test_matmul_names_the_tensors_that_it_cannot_choose_from(run, model, out):
    run("quantize", model / "model.safetensors", out)
    assert NAMES[min(NAMES)] in run("matmul", out, out, out.with_name("product"), status=1)[1]


@pytest.mark.parametrize("dialect", models.DIALECTS)
def test_the_ignore_list(run, make, out, dialect):
    skipped = {f"{name}.0.fc.weight": gaussian(2, 33) for name in NAMES}
    run(
        "convert",
        make(skipped | {"layers.0.mlp.up_proj.weight": gaussian(2, 32)}),
        out,
        f"--dialect={dialect}",
    )
    plain((out / "config.json").read_bytes())
    assert models.ignored_by(out, "layers.0.mlp.up_proj") == {False}
    for name in skipped:
        assert models.ignored_by(out, name.removesuffix(".weight")) == {True}, name


def test_a_wrong_call(run):
    for flag in ("--connections", "--rule", "--groups", "--unknown"):
        run("quantize", "in", "out", f"{flag}={FILE_NAME}", status=2)
