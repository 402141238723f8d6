"""The examples, and the code of docs/python.md, run as they stand."""

import re
import subprocess
import sys

import pytest

import mxq
from support import models
from support.manual import blocks
from support.programs import REPOSITORY
from support.server import wait_until

EXAMPLES = REPOSITORY / "client" / "python" / "examples"


def test_moe(python):
    printed = python(EXAMPLES / "moe.py")
    # Both operands have an error of 2.65%, and those add in quadrature.
    assert 3.5 < float(re.search(r"output: (.*)%", printed)[1]) < 4
    assert 5.5 < float(re.search(r"gradient: (.*)%", printed)[1]) < 6.2  # e5m2 has twice as much.


def test_an_moe_trains_as_it_does_in_bf16(python, tmp_path):
    printed = python(EXAMPLES / "train_moe.py", tmp_path / "losses.svg", "--steps=50")
    (first, exact), *others = (
        map(float, each) for each in re.findall(r"(\S+) at first, and (\S+)", printed)
    )
    assert exact < first / 2
    assert [last for _, last in others] == pytest.approx([exact, exact], rel=0.01)
    assert "e5m2 gradients" in (tmp_path / "losses.svg").read_text()


def last_loss(printed):
    return float(re.findall(r"Step \d+: loss (\S+)", printed)[-1])


@pytest.mark.parametrize(
    ("example", "preset", "tolerance"),
    [
        ("train.py", "exact", 0),
        ("train.py", "compact", 0.01),
        ("trainer.py", "exact", 0),
        pytest.param("trainer.py", "compact", 0.01, marks=pytest.mark.full),
    ],
)
def test_a_run_that_is_killed_ends_as_one_that_is_not(python, tmp_path, example, preset, tolerance):
    command = EXAMPLES / example, tmp_path / "killed", "--preset", preset
    with subprocess.Popen([sys.executable, *command, "--steps=100000"]) as process:
        try:
            wait_until(
                lambda: any((tmp_path / "killed").glob("step-*")) or process.poll() is not None
            )
        finally:
            process.kill()
    steps = f"--steps={mxq.Checkpoints(tmp_path / 'killed').latest() + 40}"
    resumed = python(*command, steps)
    assert "Resumed from step" in resumed
    whole = python(EXAMPLES / example, tmp_path / "whole", steps)
    assert last_loss(resumed) == pytest.approx(last_loss(whole), rel=tolerance, abs=0)


@pytest.mark.parametrize("page", ["python.md", "python-client.md", "checkpoints.md"])
def test_the_manual(python, server, tmp_path, page):
    script = examples_in(REPOSITORY / "docs" / page)
    models.generate(tmp_path / "MODEL_DIR")
    printed = python("-c", script.replace("127.0.0.1:50051", server.address), cwd=tmp_path)
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", script)
    assert printed


def test_the_readme(python, tmp_path):
    assert 0 < float(python("-c", examples_in(REPOSITORY / "README.md"), cwd=tmp_path)) < 0.3


def examples_in(page):
    return "\n".join(blocks(page.read_text(), "python"))
