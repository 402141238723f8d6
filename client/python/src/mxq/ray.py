"""Converts a model on a Ray cluster, with a task for each `mxq convert --part`.

    python -m mxq.ray MODEL_DIR OUT_DIR --parts 8 [--gpus 1] [flags of mxq convert]

Every node needs the program mxq, and both folders under the caller's paths. None needs this
package.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray
import ray.exceptions

from mxq._errors import Error, InvalidArgumentError
from mxq._places import StrPath

__all__ = ["convert"]

_ROUNDS = 3
_WRONG_CALL = 2


def convert(
    model_dir: StrPath,
    out_dir: StrPath,
    *,
    parts: int,
    flags: Sequence[str] = (),
    program: StrPath = "mxq",
    **task_options: Any,
) -> dict[str, Any]:
    """Gives the `--json` result of the part that completed the model.

    Args:
        parts: The number of tasks. One that fails or loses its worker is run again, and resumes.
        flags: Those of `mxq convert`, as in `["--dialect", "modelopt"]`.
        program: Where the nodes have mxq.
        task_options: Those of `ray.remote`, as in `num_gpus=1`.
    """
    if parts < 1:
        raise InvalidArgumentError(f"parts is {parts}; expected 1 or more")
    if isinstance(flags, str):
        raise InvalidArgumentError(f"flags is the string {flags!r}; expected a list of arguments")
    if "--dry-run" in flags:
        raise InvalidArgumentError("a dry run needs no cluster; run mxq convert --dry-run")
    command = [program, "convert", Path(model_dir).absolute(), Path(out_dir).absolute(), *flags]
    options: dict[str, Any] = {"scheduling_strategy": "SPREAD"} | task_options
    run: Any = ray.remote(**options)(subprocess.run)

    def start(index: int) -> Any:
        arguments = [*map(str, command), f"--part={index}/{parts}", "--json"]
        return run.remote(arguments, capture_output=True, text=True, errors="replace")

    # In rounds, since a part fails while another has yet to replace an earlier run's shards.
    results: dict[int, subprocess.CompletedProcess[str]] = {}
    failed = list(range(parts))
    for _ in range(_ROUNDS):
        results.update(zip(failed, ray.get([start(index) for index in failed]), strict=True))
        failed = [index for index in failed if results[index].returncode != 0]
        if not failed:
            reports = [json.loads(result.stdout) for result in results.values()]
            return _report_of_whole(reports, Path(out_dir))
        first = results[failed[0]]
        if first.returncode == _WRONG_CALL:
            raise InvalidArgumentError(first.stderr.strip())
    cause = first.stderr.strip() or f"exit status {first.returncode}"
    raise Error(f"{len(failed)} of {parts} parts failed; part {failed[0]}: {cause}")


def _report_of_whole(reports: list[dict[str, Any]], out_dir: Path) -> dict[str, Any]:
    whole = [report for report in reports if report.get("pending_files") == []]
    if not whole:
        raise Error(
            "no part saw the shards of all the others; do the nodes share the output folder?"
        )
    # Ray may run every part on one node, whose own disk then holds the model.
    if not _holds(out_dir, whole[0]["fingerprint"]):
        raise Error(
            f"the parts wrote the model, but it is not in {out_dir} on this machine; "
            "do the nodes share the output folder?"
        )
    # One that found the model already complete has measured no errors.
    return max(whole, key=lambda report: "rowwise" in report)


def _holds(out_dir: Path, fingerprint: str) -> bool:
    """Whether that very conversion is there, and not an earlier one."""
    report = out_dir / "mxq-report.json"
    is_finished = report.exists() and (out_dir / "config.json").exists()
    return is_finished and fingerprint.encode() in report.read_bytes()


def _main() -> None:
    parser = argparse.ArgumentParser(
        "python -m mxq.ray",
        description="Convert a model on the running Ray cluster, or on that at $RAY_ADDRESS.",
        epilog="Other flags, after the folders, go to mxq convert.",
        allow_abbrev=False,
    )
    parser.add_argument("model_dir")
    parser.add_argument("out_dir")
    parser.add_argument("--parts", type=int, required=True, help="the number of tasks")
    parser.add_argument("--gpus", type=float, default=0, help="for each task (default: 0)")
    known, flags = parser.parse_known_args()
    try:
        ray.init(address="auto")
        report = convert(
            known.model_dir, known.out_dir, parts=known.parts, flags=flags, num_gpus=known.gpus
        )
    except InvalidArgumentError as error:
        parser.error(str(error))
    except (Error, ConnectionError, ray.exceptions.RayError) as error:
        sys.exit(f"{parser.prog}: {error}")
    for warning in report["warnings"]:
        print(f"mxq: warning: {warning}", file=sys.stderr)
    print(f"wrote {report['output']}")


if __name__ == "__main__":
    _main()
