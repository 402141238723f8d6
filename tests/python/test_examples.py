"""The examples, and the code of docs/python.md, run as they stand."""

import re

import pytest

from support import models
from support.programs import REPOSITORY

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


def test_a_resumed_model_follows_the_loss_of_an_exact_one(python):
    printed = python(EXAMPLES / "train.py")
    assert "In MXFP8: optimizer.state.0.exp_avg, optimizer.state.2.exp_avg\n" in printed
    start = float(re.search(r"at the start: (.*)", printed)[1])
    spans = [tuple(map(float, s)) for s in re.findall(r"loss (\S+), resumed \S+, (\S+)%", printed)]
    assert len(spans) == 4
    assert all(loss < start / 50 and abs(gap) < 0.5 for loss, gap in spans), printed
    assert spans[0][1] == 0


@pytest.mark.parametrize("page", ["python.md", "python-client.md"])
def test_the_manual(python, server, tmp_path, page):
    script = examples_in(REPOSITORY / "docs" / page)
    models.generate(tmp_path / "MODEL_DIR")
    printed = python("-c", script.replace("127.0.0.1:50051", server.address), cwd=tmp_path)
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", script)
    assert printed


def test_the_readme(python, tmp_path):
    assert 0 < float(python("-c", examples_in(REPOSITORY / "README.md"), cwd=tmp_path)) < 0.3


def examples_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
