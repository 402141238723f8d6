"""Compresses a state into a file."""

import json
import logging
import os
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, overload

from mxq import _native, _places, _source
from mxq._checkpoint import state as states
from mxq._checkpoint.background import SaveQueue
from mxq._checkpoint.method import Method, Patterns, Preset
from mxq._places import Place, StrPath
from mxq._watch import Watch, checked_timeout


@dataclass(frozen=True, kw_only=True)
class SaveReport:
    """What `save` wrote. A tensor's name is its keys, joined with dots.

    Attributes:
        path: The file, or its URL.
        base: The base, unless there was none or it was of no use.
        lossy: Each tensor that was rounded, with its RMS error. That is a share of the update for
            a preset's weights, of the Adam step for its moments, and else of the values.
        exact: Each of the others, with the reason. The wording may change.
        update_error: That share over all the weights that a preset rounded, if any.
        step_error: Likewise, over the moments.
        input_bytes: The bytes of all tensors.
        output_bytes: What they take in the file, without its header and manifest.
    """

    path: Place
    base: Place | None
    lossy: dict[str, float]
    exact: dict[str, str]
    update_error: float | None
    step_error: float | None
    input_bytes: int
    output_bytes: int


class Options(TypedDict, total=False):
    """Those of `save` that a client's has too."""

    base: StrPath | None
    preset: Preset
    zstd: bool
    lossy: Patterns
    keep: Patterns
    overwrite: bool
    snapshot_device_bytes: int
    timeout_seconds: float | None


@overload
def save(
    state: object,
    path: StrPath,
    *,
    background: Literal[False] = False,
    device: Any = "cpu",
    **options: Unpack[Options],
) -> SaveReport: ...


@overload
def save(
    state: object,
    path: StrPath,
    *,
    background: Literal[True],
    device: Any = "cpu",
    **options: Unpack[Options],
) -> Future[SaveReport]: ...


def save(
    state: object,
    path: StrPath,
    *,
    base: StrPath | None = None,
    preset: Preset = "exact",
    zstd: bool = True,
    lossy: Patterns = None,
    keep: Patterns = None,
    overwrite: bool = False,
    background: bool = False,
    snapshot_device_bytes: int = 0,
    device: Any = "cpu",
    timeout_seconds: float | None = None,
) -> SaveReport | Future[SaveReport]:
    """Writes a compressed checkpoint, which `mxq.load` and `mxq decompress` read.

    Nothing is lost, unless `preset` or `lossy` says so. The file appears whole or not at all. One
    save runs at a time, so this first waits for any that is in the background.

    Args:
        state: Tensors, numbers, strings, bytes and None, nested in dicts, lists and tuples.
        path: The file to write, or its URL.
        base: An earlier checkpoint or a model. Tensors are stored as their differences from those
            of the same names there, so loading will need it.
        preset: "moments" rounds Adam's moments. "compact" also rounds the change of fp32 weights
            since the base.
        zstd: Code the bytes with zstd. Without it, only rounded tensors shrink.
        lossy: Regular expressions. A tensor goes to MXFP8 if one is found in its name, which is
            its keys joined with dots, and if rounding would not ruin it.
        keep: Likewise, for tensors that stay exact even so. Every pattern must match a tensor.
        overwrite: Replace the file at `path`.
        background: Copy the tensors to the host's memory, and return a future of the report.
        snapshot_device_bytes: That much of the copy is made on the GPU first, which is quicker.
        device: Where MXFP8 is computed.
        timeout_seconds: A deadline for the whole save.
    """
    method = Method(preset, zstd, lossy, keep, snapshot_device_bytes, device)
    job = Save(*states.flatten(state), path, method, overwrite)
    with Watch(checked_timeout(timeout_seconds), quiet_seconds=0) as watch:
        return job.submit(_queue_of(os.getpid()), background, watch, job.against(base))


@cache
def _queue_of(_pid: int) -> SaveQueue:
    """A forked child must not wait for its parent's saves."""
    return SaveQueue()


class Written(NamedTuple):
    report: SaveReport
    checksum: str
    file_bytes: int


class Save:
    """Making one finds all that is wrong with the arguments. `write` does the work."""

    def __init__(
        self,
        text: str,
        leaves: list[states.Leaf],
        path: StrPath,
        method: Method,
        overwrite: bool = False,
    ) -> None:
        self._text, self._leaves, self._method = text, leaves, method
        self._path, self._overwrite = _places.fixed(path), bool(overwrite)
        self.input_bytes = sum(leaf.tensor.nbytes for leaf in leaves)
        _native.check_can_save(self._path, self._overwrite)

    def against(self, base: StrPath | None) -> Callable[[Watch], SaveReport]:
        """The usual work for `submit`."""
        place = None if base is None else _places.fixed(base, "base")
        return lambda watch: self.write(watch, place).report

    def submit(
        self,
        queue: SaveQueue,
        background: bool,
        watch: Watch,
        work: Callable[[Watch], SaveReport],
    ) -> SaveReport | Future[SaveReport]:
        """`work` calls `write`."""
        self._method.check_patterns([leaf.path for leaf in self._leaves])
        with queue.turn(self._path, watch):
            if not background:
                return work(watch)
            tensors = [leaf.tensor for leaf in self._leaves]
            leave_device = _source.snapshot(tensors, self._method.device_bytes)
            watch.check()

            def work_later() -> SaveReport:
                leave_device()
                return work(Watch(watch.seconds_left))

            return queue.start(self._path, work_later)

    def write(
        self, watch: Watch, base: Place | None = None, most_bytes: int | None = None
    ) -> Written:
        method, session = self._method, self._method.session
        ties = {leaf.tensor.memory: index for index, leaf in enumerate(self._leaves)}
        tensors = [
            (
                name,
                x.dtype.stored,
                x.shape,
                path,
                *method.wish_for(path),
                ties[x.memory],
                x.readable,
            )
            for name, path, x in self._leaves
        ]
        saved = _native.save(
            tensors=tensors,
            metadata={states.STATE_KEY: self._text},
            path=self._path,
            overwrite=self._overwrite,
            method=_native.Method(method.zstd, method.preset, base, most_bytes),
            device=method.device,
            remote=session.remote if session else None,
            chunk_seconds=session.timeout_seconds if session else None,
            watch=watch,
        )
        report = self._report(json.loads(saved.report), base if saved.takes_base else None)
        return Written(report, saved.checksum, saved.bytes)

    def _report(self, result: dict[str, Any], base: Place | None) -> SaveReport:
        for warning in result["warnings"]:
            logging.getLogger("mxq").warning("%s", warning)
        fates = {leaf.name: result["tensors"][leaf.name] for leaf in self._leaves}
        return SaveReport(
            path=self._path,
            base=base,
            lossy={name: _error_of(f) for name, f in fates.items() if f["action"] == "lossy"},
            exact={
                name: fate.get("reason", "not named by lossy")
                for name, fate in fates.items()
                if fate["action"] == "exact"
            },
            update_error=result.get("update_error"),
            step_error=result.get("step_error"),
            input_bytes=result["input_bytes"],
            output_bytes=result["output_bytes"],
        )


def _error_of(fate: dict[str, Any]) -> float:
    if "rowwise" in fate:
        return float(fate["rowwise"]["relative_rms_error"])
    return float(fate["update_error" if "update_error" in fate else "step_error"])
