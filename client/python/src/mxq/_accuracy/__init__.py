"""The functions that run a model. All else in this package imports PyTorch and transformers."""

import importlib.util
from typing import Any

from mxq._accuracy.options import Options
from mxq._errors import NotFoundError
from mxq._places import StrPath

_NEEDED = "torch", "transformers", "greenlet"


def calibrate(
    model: StrPath,
    out: StrPath,
    *,
    text: StrPath | None = None,
    tokens: int | None = None,
    context: int | None = None,
    seed: int = 0,
    device: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """Writes the statistics that `convert` takes as its `calibration`, as `mxq calibrate` does.

    Args:
        model: A folder, or "ORG/NAME" on the Hub if there is no such folder.
        out: The safetensors file to write.
        text: A file of plain text or of JSON lines. Without it, the model writes its own.
        tokens: How many to use, from the text's start. By default 16,384.
        context: The most in one sequence. By default 2,048, or 256 for the model's own text.
        seed: Of all that is random.
        device: "cpu" or "cuda:N". By default, a GPU if there is one.
        revision: Of a model on the Hub: a branch, a tag or a commit.
        trust_remote_code: Run code that comes with the model.
        force: Replace `out`.
    """
    options = Options(text, tokens, context, seed, device, revision, trust_remote_code, force)
    _check_installed("calibrate")
    from mxq._accuracy import calibration

    return calibration.calibrate(model, out, options)


def evaluate(
    model: StrPath,
    *converted: StrPath,
    text: StrPath | None = None,
    html: StrPath | None = None,
    max_kl: float | None = None,
    tokens: int | None = None,
    context: int | None = None,
    seed: int = 0,
    device: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """Measures how far each converted model's answers are from `model`'s, as `mxq evaluate` does.

    The result has the figures in a list, "models". The other arguments are as for `calibrate`.

    Args:
        html: Also write a page, with the error of each layer.
        max_kl: Give each model, and the result, the key "passed": whether its "kl" is no more.
        force: Let that page replace another kind of file.
    """
    options = Options(text, tokens, context, seed, device, revision, trust_remote_code, force)
    _check_installed("evaluate")
    from mxq._accuracy import evaluation

    return evaluation.evaluate(model, converted, html, max_kl, options)


def _check_installed(command: str) -> None:
    if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        raise NotFoundError(
            f"{command} needs {' and '.join(missing)}; install mxq with its extra [accuracy]"
        )
