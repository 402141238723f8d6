"""What every command that writes does about the files around it, and about other processes."""

import os
import shutil
import signal
from contextlib import contextmanager

import pytest

from support import file_systems, models, tensors
from support.programs import Mxq
from support.tensors import gaussian

CPU = Mxq("--device=cpu")

# Each call's inputs, of those that `originals` makes.
FILE_CALLS = {
    "quantize": ["plain"],
    "dequantize": ["quantized"],
    "matmul": ["quantized", "quantized too"],
    "compress": ["plain"],
    "decompress": ["compressed file"],
}
FOLDER_CALLS = {
    "compress": ["model"],
    "decompress": ["compressed"],
    "convert": ["model"],
    "dequantize": ["converted"],
}


def calls(table):
    return [pytest.param(*call, id=f"{call[0]}-{call[1][0]}") for call in table.items()]


for_files = pytest.mark.parametrize(("command", "names"), calls(FILE_CALLS))
for_folders = pytest.mark.parametrize(("command", "names"), calls(FOLDER_CALLS))
for_all = pytest.mark.parametrize(("command", "names"), calls(FILE_CALLS) + calls(FOLDER_CALLS))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    plain = tensors.save(folder / "plain", {"layers.0.mlp.down_proj.weight": gaussian(256, 256)})
    model = models.save(folder / "model", tensors.load(plain))
    (model / "tokenizer.json").write_text("{}")
    CPU.run("quantize", plain, folder / "quantized")
    CPU.run("quantize", plain, folder / "quantized too")
    CPU.run("compress", plain, folder / "compressed file")
    CPU.run("compress", model, folder / "compressed")
    CPU.run("convert", model, folder / "converted")
    return folder


@pytest.fixture
def inputs(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "inputs")


@pytest.fixture
def call(inputs, command, names):
    """The arguments that come before the output."""
    return [command, *map(inputs.joinpath, names)]


@pytest.fixture(scope="module")
def stopping(tmp_path_factory):
    quirk = file_systems.STOP_AT_FIRST_LARGE_READ
    return file_systems.environment(quirk, tmp_path_factory.mktemp("quirk"))


@pytest.fixture
def midway(stopping):
    """`with midway(*arguments, cause=)`: the call stands still in its work, and then must fail."""

    @contextmanager
    def pause(*arguments, cause):
        with CPU.start(*arguments, env=stopping) as process:
            try:
                state = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                assert state.si_code == os.CLD_STOPPED, process.stderr.read()
                yield process
            finally:
                process.send_signal(signal.SIGCONT)
            message = process.communicate(timeout=60)[1]
            assert process.returncode != 0
            assert cause in message

    return pause


def weights_of(path):
    return next(path.glob("model.safetensors*")) if path.is_dir() else path


def mode_of(path):
    return path.stat().st_mode & 0o777


@for_files
def test_a_file_is_replaced_only_by_force(embedded, call, out):
    out.touch()  # As mktemp leaves it.
    embedded.run(*call, out)
    whole = out.read_bytes()
    for content in whole, b"\x80\x04 a pickle":
        out.write_bytes(content)
        assert "already exists" in embedded.error(*call, out)
        assert out.read_bytes() == content
        embedded.run(*call, out, "--force")
        assert models.contents(out.parent) == {"out": whole}


@for_all
def test_an_input_is_never_replaced(embedded, call, inputs):
    before = models.contents(inputs)
    cause = "the model's own folder" if call[0] == "convert" else "the same file as the input"
    for source in call[1:]:
        assert cause in embedded.error(*call, source, "--force")
    assert models.contents(inputs) == before


def test_nor_is_the_input_of_an_activation(embedded, save):
    source, other = save({"x": gaussian(32)}), save({"x": gaussian(32)}, name="a")
    flags = ["--dact=relu", "--act-input", other, "--force"]
    assert "the same file as the input" in embedded.error("quantize", source, other, *flags)


@for_folders
@pytest.mark.parametrize("earlier", ["compress", "convert"])
def test_a_folder_that_mxq_wrote_is_replaced_only_by_force(embedded, call, make, out, earlier):
    other = make({"layers.5.mlp.up_proj.weight": gaussian(8, 32)})
    (other / "vocab.txt").write_text("of the other model")
    embedded.run(earlier, other, out)
    before = models.contents(out)
    assert "is not empty" in embedded.error(*call, out)
    assert models.contents(out) == before

    (out / "notes.txt").write_text("mine")
    assert '"notes.txt"' in embedded.error(*call, out, "--force")
    assert models.contents(out) == before | {"notes.txt": b"mine"}

    (out / "notes.txt").unlink()
    embedded.run(*call, out, "--force")
    embedded.run(*call, out.with_name("fresh"))
    assert models.contents(out) == models.contents(out.with_name("fresh"))


@for_folders
def test_a_folder_of_another_is_never_replaced(embedded, call, make):
    theirs = make({"layers.5.mlp.up_proj.weight": gaussian(8, 32)})
    before = models.contents(theirs)
    assert "only one that is as mxq wrote it" in embedded.error(*call, theirs, "--force")
    assert models.contents(theirs) == before


def test_nor_is_a_model_that_was_copied_over_a_converted_one(embedded, inputs):
    over = shutil.copytree(inputs / "model", inputs / "converted", dirs_exist_ok=True)
    assert "as mxq wrote it" in embedded.error("convert", inputs / "model", over, "--force")


def test_a_restored_folder_is_replaced_until_it_changes(embedded, inputs, out):
    try:
        os.setxattr(out.parent, "user.probe", b"")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    embedded.run("decompress", inputs / "compressed", out)
    embedded.run("decompress", inputs / "compressed", out, "--force")
    tensors.save(out / "model.safetensors", {"trained": gaussian(8)})
    assert "as mxq wrote it" in embedded.error("decompress", inputs / "compressed", out, "--force")


@for_files
@pytest.mark.parametrize("was_empty", [False, True])
def test_of_two_runs_at_once_the_slower_fails(midway, call, save, out, was_empty):
    if was_empty:
        out.touch()
    with midway(*call, out, cause=str(out)):
        CPU.run("compress", save({"other": gaussian(8)}), out)
        first = out.read_bytes()
    assert models.contents(out.parent) == {"out": first}


@pytest.mark.parametrize(("command", "names"), calls(FOLDER_CALLS)[:2])
def test_likewise_for_a_folder(midway, call, inputs, out):
    with midway(*call, out, cause="appeared while the output was being written"):
        CPU.run("convert", inputs / "model", out)
        first = models.contents(out)
    assert models.contents(out) == first


@for_folders
def test_a_file_that_appears_in_the_output_folder_stays(midway, call, out):
    out.mkdir()
    with midway(*call, out, cause=str(out)):
        (out / "config.json").write_text("mine")
    assert (out / "config.json").read_text() == "mine"


@for_all
@pytest.mark.parametrize("change", ["in place", "by renaming"])
def test_an_input_that_changes_is_an_error(midway, call, out, change):
    changing = weights_of(call[-1])
    content, facts = changing.read_bytes(), changing.stat()
    with midway(*call, out, cause="changed while it was read"):
        written = changing if change == "in place" else out.parent.with_name("new")
        written.write_bytes(content)
        os.utime(written, ns=(facts.st_atime_ns, facts.st_mtime_ns))
        written.rename(changing)
    assert list(out.parent.iterdir()) == []


@pytest.mark.parametrize(
    ("names", "changing"),
    [
        (["quantized", "plain"], "quantized"),
        (["quantized", "plain"], "plain"),
        (["compressed", "model"], "compressed"),
        (["converted", "model"], "converted"),
        (["converted", "model"], "model"),
    ],
)
def test_inspect_notices_that_too(midway, inputs, names, changing):
    path, original = map(inputs.joinpath, names)
    with midway("inspect", path, "--original", original, cause="changed while it was read"):
        weights_of(inputs / changing).touch()


def test_a_file_that_appears_in_a_folder_as_it_is_compressed_is_an_error(midway, inputs, out):
    with midway("compress", inputs / "model", out, cause='optimizer.pt" appeared'):
        (inputs / "model/optimizer.pt").write_text("its writer was not done")


@for_all
@pytest.mark.parametrize("exists", [False, True])
def test_what_a_killed_run_left_does_not_block_the_next(midway, call, out, exists):
    if exists and call[-1].is_dir():
        out.mkdir()
    with midway(*call, out, cause="") as process:
        process.kill()
    assert list(out.parent.rglob(".mxq-*"))
    CPU.run(*call, out)
    assert not list(out.parent.rglob(".mxq-*"))


def test_an_empty_leftover_goes_once_no_run_can_be_starting_in_it(midway, inputs, out):
    call = "compress", inputs / "plain", out
    with midway(*call, cause="") as process:
        process.kill()
    (stage,) = out.parent.glob(".mxq-*")
    shutil.rmtree(stage)
    stage.mkdir()
    CPU.run(*call)
    assert stage.exists()
    os.utime(stage, (0, 0))
    CPU.run(*call, "--force")
    assert not stage.exists()


def test_leftovers_and_macos_sidecars_are_no_part_of_a_model(embedded, inputs, out):
    model = inputs / "model"
    for folder in ".mxq-partial-abc123", "sub/.mxq-partial-abc123", ".mxq-resume":
        (model / folder).mkdir(parents=True)
        (model / folder / "cut short.safetensors").write_text("half")
    (model / "._model.safetensors").write_bytes(b"\0\5\26\7\0\2\0\0Mac OS X        ")
    embedded.run("compress", model, out)
    assert models.list_files(out) == sorted(
        [*models.list_files(inputs / "compressed"), "._model.safetensors"]
    )
    shutil.rmtree(model / ".mxq-resume")
    embedded.run("convert", model, out, "--force")
    assert models.list_files(out) == models.list_files(inputs / "converted")


@for_all
def test_an_output_is_no_more_readable_than_its_input(embedded, call, out):
    weights_of(call[-1]).chmod(0o600)
    embedded.run(*call, out, umask=0)
    assert mode_of(weights_of(out)) == 0o600


def test_the_weights_of_a_private_folder_stay_private(embedded, inputs, out):
    (inputs / "model").chmod(0o700)
    embedded.run("convert", inputs / "model", out, umask=0)
    assert mode_of(weights_of(out)) == 0o600


def test_permissions_come_back(embedded, inputs, out, tmp_path):
    model = inputs / "model"
    (model / "private").mkdir()
    modes = {"model.safetensors": 0o640, "tokenizer.json": 0o755, "private": 0o700, "": 0o750}
    for name, mode in modes.items():
        (model / name).chmod(mode)
    embedded.run("compress", model, out, umask=0)
    assert (mode_of(out), mode_of(weights_of(out))) == (0o750, 0o640)
    embedded.run("decompress", out, tmp_path / "back", umask=0o077)
    assert {name: mode_of(tmp_path / "back" / name) for name in modes} == modes
