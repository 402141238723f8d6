"""A model by its name on the Hub, from Python and from the installed command."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import models
from support.hub import NAME, hub
from support.programs import program

INSTALLED = Path(sys.executable).with_name("mxq")
SPARE = ["consolidated.safetensors", "pytorch_model.bin", "onnx/model.onnx", "onnx/a.json", ".x/y"]
BESIDE = ["tokenizer.json", "[odd] name*.txt", "speech_tokenizer/model.safetensors"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    top = tmp_path_factory.mktemp("models")
    flags = {"main": ["--layers=2", "--shard-mib=1"], "old": ["--layers=1"]}
    return {name: models.generate(top / name, *each) for name, each in flags.items()}


@pytest.fixture
def served(folders, tmp_path):
    extra = {name: name.encode() for name in SPARE + BESIDE}
    revisions = {name: models.contents(folder) | extra for name, folder in folders.items()}
    with hub(tmp_path / "cache", pickles={"config.json": b"{}"} | extra, **revisions) as server:
        yield server


@pytest.fixture
def convert(served, tmp_path):
    """Runs the installed `mxq convert`, in an environment that was not activated."""

    def run(*arguments, status=0, command=INSTALLED, **env):
        result = subprocess.run(
            [command, "convert", *arguments, "--device=cpu"],
            env={"PATH": "/nowhere", **served.env, **env},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == status, result.stderr
        return result.stderr

    return run


def weights(files):
    return {name: content for name, content in files.items() if name.startswith("model")}


def test_it_downloads_only_what_it_needs(convert, served, folders, converted, tmp_path):
    convert(NAME, "out")
    assert sorted(served.downloads) == sorted(models.list_files(folders["main"]) + BESIDE)
    assert weights(got := models.contents(tmp_path / "out")) == weights(converted(folders["main"]))
    assert got.keys() > set(BESIDE)

    served.downloads.clear()
    convert(NAME, "again")
    convert(NAME, "offline", HF_HUB_OFFLINE="1")
    assert served.downloads == []
    assert weights(models.contents(tmp_path / "offline")) == weights(got)


def test_a_revision(convert, python, served, folders, converted, tmp_path):
    convert(NAME, "by-command", "--revision", "old")
    script = f"import mxq; mxq.convert({NAME!r}, 'by-python', revision='old', device='cpu')"
    python("-c", script, env=served.env, cwd=tmp_path)
    for out in "by-command", "by-python":
        assert weights(models.contents(tmp_path / out)) == weights(converted(folders["old"]))


def test_a_local_folder_wins(convert, python, served, folders, converted, tmp_path):
    (tmp_path / NAME).parent.mkdir()
    (tmp_path / NAME).symlink_to(folders["old"])
    convert(NAME, "out")
    script = f"import mxq; mxq.convert({NAME!r}, dry_run=True)"
    python("-c", script, env=served.env, cwd=tmp_path)
    assert weights(models.contents(tmp_path / "out")) == weights(converted(folders["old"]))
    assert "is a path here" in convert(NAME, "other", "--revision=main", status=2)
    assert served.downloads == []


def test_what_cannot_be_had(convert, python, served, tmp_path):
    assert "could not be downloaded" in convert("org/absent", "out", status=1)
    assert "neither model.safetensors nor" in convert(NAME, "out", "--revision=pickles", status=1)
    assert served.downloads == ["config.json"]
    assert "comes with the Python package" in convert(NAME, "out", status=1, command=program("mxq"))
    script = f"""if True:
        import mxq
        try:
            mxq.convert({NAME!r}, "out", revision="absent")
        except mxq.NotFoundError:
            print("not found")
    """
    assert python("-c", script, env=served.env, cwd=tmp_path) == "not found\n"
    assert not (tmp_path / "out").exists()
