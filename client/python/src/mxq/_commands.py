"""The commands of `mxq` that work on files, in this process. Each gives its `--json` result."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack

from mxq import _native, _places
from mxq._errors import InvalidArgumentError
from mxq._places import StrPath
from mxq._watch import Watch

Names: TypeAlias = str | Iterable[str] | None


class Engine(TypedDict, total=False):
    """Where a command computes. These are the flags that every command has."""

    device: Any
    server: Names
    tls: bool | None
    tls_ca: StrPath | None
    tls_cert: StrPath | None
    tls_key: StrPath | None
    token_file: StrPath | None
    connections: int | None
    retry_seconds: float | None
    timeout_seconds: float | None


class Job(Engine, total=False):
    """Those, and where a command that writes tells Prometheus of its progress."""

    metrics_file: StrPath | None
    metrics_push: str | None


def convert(
    model: StrPath,
    out_dir: StrPath | None = None,
    *,
    revision: str | None = None,
    format: str = "mxfp8",
    for_: Names = None,
    dialect: str | None = None,
    weights_only: bool = False,
    rule: str | None = None,
    calibration: StrPath | None = None,
    bits: float | None = None,
    layer_format: Mapping[str, str] | Names = None,
    skip: Names = None,
    only: Names = None,
    guess: bool = False,
    table: StrPath | None = None,
    part: str | None = None,
    dry_run: bool = False,
    force: bool = False,
    **engine: Unpack[Job],
) -> dict[str, Any]:
    """Converts a Hugging Face model for inference, as `mxq convert` does.

    Args:
        model: A folder, or "ORG/NAME" on the Hub if there is no such folder.
        out_dir: A new or empty folder, or that of an interrupted run, which then resumes.
        revision: Of a model on the Hub: a branch, a tag or a commit.
        format: "mxfp8", "mxfp4", "nvfp4", "fp8-channel" or "fp8-block".
        for_: The engines that must load the result. By default, as many as can.
        dialect: How engines are told of the quantization. By default, as they need it.
        weights_only: Tell engines to leave activations unquantized.
        rule: How scales are chosen. The default is as in `quantize`, but "search" for "nvfp4".
        calibration: A file from `calibrate`. It makes FP4 more accurate, and lets "nvfp4" quantize
            activations.
        bits: With that, the mean to fit, by giving the most sensitive layers 8 bits.
        layer_format: Other formats for some layers, as {REGEX: FORMAT}. The first match counts.
        skip, only: Regular expressions for layers that stay unquantized, or that alone do not.
        guess: Convert an unknown model as the family that it is most like.
        table: A file of more families.
        part: "I/N" converts share I of N, from 0.
        dry_run: Write nothing, and give each tensor's fate.
        force: Replace a folder that mxq wrote.
        engine: `device`, or `server` and the options of a connection.
    """
    if downloaded := download_if_on_hub(model, revision):
        model, revision = downloaded, None
    elif isinstance(model, os.PathLike):
        model = os.path.join(os.curdir, model)  # noqa: PTH118 - Never a name on the Hub.
    options: dict[str, object] = {
        "revision": revision,
        "format": format,
        "for": for_,
        "dialect": dialect,
    }
    options |= {"rule": rule, "skip": skip, "only": only, "table": table, "part": part}
    if isinstance(layer_format, Mapping):
        layer_format = [f"{layers}={name}" for layers, name in layer_format.items()]
    options |= {"calibration": calibration, "bits": bits, "layer_format": layer_format}
    switches = {"weights_only": weights_only, "guess": guess, "dry_run": dry_run, "force": force}
    paths = [model] if out_dir is None else [model, out_dir]
    return _run("convert", paths, options, switches, engine)


def compress(
    source: StrPath,
    out: StrPath,
    *,
    base: StrPath | None = None,
    preset: str = "exact",
    zstd: bool = True,
    lossy: Names = None,
    keep: Names = None,
    force: bool = False,
    **engine: Unpack[Job],
) -> dict[str, Any]:
    """Shrinks a file or a folder, as `mxq compress` does. By default it loses nothing.

    Args:
        base: An earlier checkpoint or a model, from which to store differences.
        preset: "exact", "moments" or "compact", as for `save`.
        zstd: Code the bytes with zstd.
        lossy: Regular expressions for tensors to round to MXFP8, where that is safe.
        keep: Likewise, for tensors that stay exact even so.
        force: Replace a file, or a folder that mxq wrote.
        engine: `device`, or `server` and the options of a connection.
    """
    options = {"base": base, "preset": preset, "lossy": lossy, "keep": keep}
    return _write("compress", source, out, options, {"no_zstd": not zstd, "force": force}, engine)


def decompress(
    source: StrPath,
    out: StrPath,
    *,
    base: StrPath | None = None,
    force: bool = False,
    **engine: Unpack[Job],
) -> dict[str, Any]:
    """Restores a compressed file or folder, as `mxq decompress` does.

    Args:
        base: Where its base is, if that is not where it was.
    """
    return _write("decompress", source, out, {"base": base}, {"force": force}, engine)


def inspect(
    path: StrPath,
    *,
    original: StrPath | None = None,
    base: StrPath | None = None,
    tensors: bool = False,
    **engine: Unpack[Engine],
) -> dict[str, Any]:
    """Summarizes a file or a folder and verifies its checksums, as `mxq inspect` does.

    Args:
        original: What it was made from. This gives each tensor's error.
        base: As for `decompress`.
        tensors: As the command's flag. The result lists every tensor either way.
        engine: `device`, or `server` and the options of a connection.
    """
    options = {"original": original, "base": base}
    return _run("inspect", [path], options, {"tensors": tensors}, engine)


def download_if_on_hub(model: StrPath, revision: str | None) -> Path | None:
    if not isinstance(model, str) or not _native.is_on_hub(_text_of("a path", model)):
        return None
    from mxq import _hub

    return _hub.download(model, revision)


def _write(
    command: str,
    source: StrPath,
    out: StrPath,
    options: Mapping[str, object],
    switches: Mapping[str, object],
    engine: Mapping[str, Any],
) -> dict[str, Any]:
    if not _places.is_url(out):
        return _run(command, [source, out], options, switches, engine)
    from mxq import _uploads

    with _uploads.staged_for(str(out), bool(switches["force"])) as staged:
        options = {**options, "destination": out}
        return _run(command, [source, staged], options, switches, engine) | {"output": out}


def _run(
    command: str,
    paths: Iterable[object],
    options: Mapping[str, object],
    switches: Mapping[str, object],
    engine: Mapping[str, Any],
) -> dict[str, Any]:
    if unknown := engine.keys() - (Engine if command == "inspect" else Job).__annotations__:
        raise InvalidArgumentError(f"{command}() has no option {min(unknown)!r}")
    options = {**options, **engine}
    arguments = [command, *(_flag(name) for name, is_on in switches.items() if is_on)]
    if (tls := options.pop("tls", None)) or (tls is not None and engine.get("device") is None):
        arguments.append(f"--tls={bool(tls)}")
    for name, given in options.items():
        values = list(_values_of(name, given))
        for value in [",".join(values)] if name == "server" and values else values:
            arguments += _flag(name), value
    arguments += "--", *(_text_of("a path", path) for path in paths)
    with Watch(quiet_seconds=0) as watch:
        report = _native.run_command(arguments, command in ("decompress", "inspect"), watch)
    result: dict[str, Any] = json.loads(report)
    return result


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _values_of(name: str, given: object) -> Iterator[str]:
    if given is None:
        return
    if name == "device":  # It may be PyTorch's, which takes "cuda" for the first.
        yield "cuda:0" if str(given) == "cuda" else _text_of(name, str(given))
    elif isinstance(given, int | float) and name.endswith(("_seconds", "connections", "bits")):
        yield str(given)
    elif isinstance(given, Iterable) and not isinstance(given, str | bytes):
        values = [_text_of(name, value) for value in given]
        if not values and name in ("only", "server"):  # No flag would mean something else.
            raise InvalidArgumentError(f"{name} is empty; expected one or more, or None")
        yield from values
    else:
        yield _text_of(name, given)


def _text_of(name: str, value: Any) -> str:
    try:
        if "\0" not in (text := os.fsdecode(os.fsencode(value))):
            return text.removeprefix("file://") if name in ("a path", "base", "original") else text
    except (TypeError, UnicodeError):
        pass
    raise InvalidArgumentError(f"{name} is {value!r}; expected text that a command could be given")
