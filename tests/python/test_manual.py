"""The manual's commands, and the examples in that of the first release, run as they stand."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import hub, language_models, tensors, training
from support.manual import blocks
from support.programs import REPOSITORY

FIRST_RELEASE = REPOSITORY / "tests/fixtures/manual-v1"
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
# What a reader fills in.
NAMES = {"build/mxq": "mxq", "/shared/": "shared/", "HuggingFaceTB/SmolLM2-135M-Instruct": hub.NAME}
# These need another machine, a GPU, and a survey, which tests/families makes.
NOT_RUN = re.compile(r"HOST:|cuda:0|table\.json")
# The first release's commands were patterns, which did not follow on each other.
PATTERNS = {
    "[--zstd] [--keep REGEX]": "--zstd",
    "decompress IN": "decompress OUT BACK #",
    "OUT --skip": "OUT2 --skip",
}
UPGRADES = {"zstd=True,": 'zstd=True, lossy=".",'}  # As CHANGELOG.md says.


def commands(page: str) -> list[str]:
    lines = "".join(blocks(page, "sh")).splitlines()
    return [each for each in lines if re.match("(build/)?mxq ", each) and not NOT_RUN.search(each)]


def replaced(text: str, replacements: dict[str, str]) -> str:
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A folder with each file that an example reads."""
    folder = tmp_path_factory.mktemp("inputs")
    model = language_models.save(folder / "MODEL_DIR", max_position_embeddings=32)
    shutil.copytree(model, folder / "shared/model")
    language_models.save(folder / "MODEL", "qwen3_moe")
    shapes = {
        "x": (217, 64),
        "dy": (217, 32),
        "w": (3, 32, 64),
        "weights": (64, 64),
        "IN": (64, 64),
    }
    for name, shape in shapes.items():
        tensors.save(folder / f"{name}.safetensors", {name: tensors.gaussian(*shape)})
    for name, step in {"step-20": 1, "CHECKPOINT": 1, "IN": 1, "step-40": 2, "NEXT": 2}.items():
        (folder / name).mkdir()
        tensors.save(folder / name / "state.safetensors", training.state_at(step))
    return folder


@pytest.fixture
def shell(inputs, server, tmp_path):
    """shell(line) runs it in the folder `work`, with a Hub and a server."""
    model = {file.name: file.read_bytes() for file in (inputs / "MODEL_DIR").iterdir()}
    with hub.hub(tmp_path / "cache", main=model) as served:
        env = os.environ | served.env
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"

        def run(line):
            line = replaced(line, NAMES | {"127.0.0.1:50051": server.address})
            options = {"cwd": tmp_path / "work", "env": env, "capture_output": True, "text": True}
            result = subprocess.run(["bash", "-ec", line], **options, timeout=600)
            assert result.returncode == 0, f"{line}\n{result.stderr}"
            return result.stdout

        shutil.copytree(inputs, tmp_path / "work")
        yield run


@pytest.mark.parametrize(
    "page", [each for each in PAGES if commands(each.read_text())], ids=lambda page: page.name
)
def test_the_commands_of_a_page(shell, page):
    for line in commands(page.read_text()):
        shell(line)
    if page.name == "accuracy.md":  # Its Python goes on from there.
        (script,) = blocks(page.read_text(), "python")
        assert 0 < float(shell(f"python -c {shlex.quote(script)}")) < 1


@pytest.mark.parametrize(
    "page", (FIRST_RELEASE / "commands.md").read_text().split("## ")[1:], ids=lambda x: x.split()[0]
)
def test_the_commands_of_the_first_release(shell, page):
    for line in commands(page):
        shell(replaced(line, PATTERNS))


@pytest.mark.parametrize("page", ["README.md", "python.md"])
def test_the_python_of_the_first_release(shell, page):
    script = replaced("\n".join(blocks((FIRST_RELEASE / page).read_text(), "python")), UPGRADES)
    printed = shell(f"python -c {shlex.quote(script)}").splitlines()
    assert printed == re.findall(r"print\(.*\)  # (.*)", script) or 0 < float(*printed) < 0.3
