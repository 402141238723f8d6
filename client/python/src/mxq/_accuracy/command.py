"""The program mxq-accuracy, to which `mxq calibrate` and `mxq evaluate` hand their arguments."""

import argparse
import json
import logging
import math
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from mxq._accuracy import calibrate, evaluate, options
from mxq._errors import Error, InvalidArgumentError


def main() -> None:
    parser = _parser()
    arguments = vars(parser.parse_args())
    command, as_json = arguments.pop("command"), arguments.pop("json")
    try:
        options.Options(**{name: arguments[name] for name in options.Options.__annotations__})
    except InvalidArgumentError as error:
        parser.error(str(error))
    logging.basicConfig(format="mxq: warning: %(message)s")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _end)
    try:
        if command == "calibrate":
            result = calibrate(**arguments)
        else:
            result = evaluate(arguments.pop("model"), *arguments.pop("converted"), **arguments)
    except (Error, OSError, MemoryError, RuntimeError) as error:
        sys.exit(f"mxq: error: {_cause_of(error)}")
    except KeyboardInterrupt:
        _end(signal.SIGINT)
    describe = _calibration_lines if command == "calibrate" else _evaluation_lines
    print(json.dumps(result, indent=2) if as_json else "\n".join(describe(result)))
    if failed := [each for each in result.get("models", ()) if each.get("passed") is False]:
        names = ", ".join(f"{_quoted(each['path'])} has {each['kl']:.4g}" for each in failed)
        sys.exit(f"mxq: error: the KL divergence is over --max-kl {arguments['max_kl']:g}: {names}")


def _cause_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{_quoted(str(error.filename))}: {error.strerror}"
    return str(error) or "out of memory"


def _end(number: int, *_: object) -> NoReturn:
    """By an exception, so that no partial output is left."""
    sys.exit(128 + number)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("mxq", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)

    command = _add_command(
        commands, "calibrate", "Measure how a model uses its weights, for convert --calibration."
    )
    command.add_argument("out", metavar="OUT", help="the safetensors file to write")

    command = _add_command(
        commands, "evaluate", "Measure how far a conversion has moved a model's answers."
    )
    command.add_argument(
        "converted", metavar="CONVERTED", nargs="+", help="models to compare with it"
    )
    command.add_argument(
        "--html", metavar="FILE", help="also write a page, with each layer's error"
    )
    command.add_argument(
        "--max-kl", metavar="KL", type=_limit, help="fail if a model's mean KL divergence is more"
    )
    return parser


def _add_command(commands: Any, name: str, description: str) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(
        name, description=description, allow_abbrev=False
    )
    add = command.add_argument
    add("model", metavar="MODEL", help="a folder, or ORG/NAME on the Hub")
    add("--text", metavar="FILE", help="plain text or JSON lines (default: the model writes some)")
    add("--tokens", metavar="N", type=int, help=f"how many to use (default: {options.TOKENS})")
    contexts = f"{options.CONTEXT_OF_A_FILE}, or {options.CONTEXT_OF_OWN_TEXT} without --text"
    add("--context", metavar="N", type=int, help=f"the most in a sequence (default: {contexts})")
    add("--seed", metavar="N", type=int, default=0, help="of all that is random (default: 0)")
    add("--device", metavar="auto|cpu|cuda:N|hip:N", help="where to run it (default: auto)")
    add("--revision", metavar="NAME", help="of MODEL on the Hub: a branch, a tag or a commit")
    add("--trust-remote-code", action="store_true", help="run code that comes with the model")
    add("--force", action="store_true", help="replace the output")
    add("--json", action="store_true", help="print the result as JSON")
    return command


def _limit(text: str) -> float:
    if not 0 <= (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"expected 0 or more, not {text!r}")
    return number


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=not name.isprintable())


def _text_line(result: Mapping[str, Any]) -> str:
    text = "the model's own text" if result["text"] is None else _quoted(result["text"])
    return "{tokens:,} tokens of {0}, on {device}, in {seconds:.1f} s".format(text, **result)


def _calibration_lines(result: Mapping[str, Any]) -> Iterator[str]:
    yield f"wrote        {_quoted(result['output'])}"
    yield f"measured     {result['weights']} weights, by {_text_line(result)}"
    if count := result["unreached_experts"]:
        yield f"unreached    {count} matrices of experts, which get safe values"


def _evaluation_lines(result: Mapping[str, Any]) -> Iterator[str]:
    row = "{:>5}  {:>17}  {:>8}  {:>8}  {:>10}  {}".format
    original = result["original"]
    yield row("bits", "KL", "99th pct", "same top", "perplexity", "model")
    yield row(
        f"{original['bits_per_weight']:.2f}",
        "",
        "",
        "",
        f"{original['perplexity']:.5g}",
        _quoted(original["path"]),
    )
    for each in result["models"]:
        yield row(
            f"{each['bits_per_weight']:.2f}",
            f"{each['kl']:.4f} +- {each['kl_standard_error']:.4f}",
            f"{each['kl_p99']:.3f}",
            f"{each['top1_agreement']:.1%}",
            f"{each['perplexity']:.5g}",
            _quoted(each["path"])
            + (", with quantized activations" * each["quantized_activations"]),
        )
    yield f"\n{_text_line(result)}"
