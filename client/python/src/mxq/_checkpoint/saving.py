"""Compresses a state into a file."""

import json
import os
import re
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, TypeAlias, overload

from mxq import _native
from mxq._checkpoint import state as states
from mxq._checkpoint.background import SaveQueue
from mxq._commands import StrPath
from mxq._errors import InvalidArgumentError
from mxq._session import Session
from mxq._watch import Watch, checked_timeout

Patterns: TypeAlias = str | re.Pattern[str] | Iterable[str | re.Pattern[str]] | None


@dataclass(frozen=True, kw_only=True)
class SaveReport:
    """What `save` wrote. A tensor's name is its keys, joined with dots.

    Attributes:
        path: The file.
        lossy: Each tensor that went to MXFP8, with its relative RMS error.
        exact: Each of the others, with the reason. The wording may change.
        input_bytes: The bytes of all tensors.
        output_bytes: What they take in the file, without its header and manifest.
    """

    path: Path
    lossy: dict[str, float]
    exact: dict[str, str]
    input_bytes: int
    output_bytes: int


@overload
def save(
    state: object,
    path: StrPath,
    *,
    zstd: bool = True,
    lossy: Patterns = None,
    keep: Patterns = None,
    overwrite: bool = False,
    background: Literal[False] = False,
    timeout_seconds: float | None = None,
) -> SaveReport: ...


@overload
def save(
    state: object,
    path: StrPath,
    *,
    zstd: bool = True,
    lossy: Patterns = None,
    keep: Patterns = None,
    overwrite: bool = False,
    background: Literal[True],
    timeout_seconds: float | None = None,
) -> Future[SaveReport]: ...


def save(
    state: object,
    path: StrPath,
    *,
    zstd: bool = True,
    lossy: Patterns = None,
    keep: Patterns = None,
    overwrite: bool = False,
    background: bool = False,
    timeout_seconds: float | None = None,
) -> SaveReport | Future[SaveReport]:
    """Writes a compressed checkpoint, which `mxq.load` and `mxq decompress` read.

    Nothing is lost, unless `lossy` names tensors. The file appears whole or not at all. One save
    runs at a time, so this first waits for any that is in the background.

    Args:
        state: Tensors, numbers, strings and None, nested in dicts, lists and tuples.
        path: The file to write.
        zstd: Code the bytes with zstd. Without it, only lossy tensors shrink.
        lossy: Regular expressions. A tensor goes to MXFP8 if one is found in its name, which is
            its keys joined with dots, and if rounding would not ruin it.
        keep: Likewise, for tensors that stay exact even so. Every pattern must match a tensor.
        overwrite: Replace the file at `path`.
        background: Copy the tensors to the host's memory, and return a future of the report.
        timeout_seconds: A deadline for the whole save.
    """
    job = Save(state, path, zstd=zstd, lossy=lossy, keep=keep, overwrite=overwrite)
    with Watch(checked_timeout(timeout_seconds), quiet_seconds=0) as watch:
        return job.submit(_queue_of(os.getpid()), background, watch, session=None)


@cache
def _queue_of(_pid: int) -> SaveQueue:
    """A forked child must not wait for its parent's saves."""
    return SaveQueue()


class Save:
    """Making one finds all that is wrong with the arguments. `submit` does the work."""

    def __init__(
        self,
        state: object,
        path: StrPath,
        *,
        zstd: bool,
        lossy: Patterns,
        keep: Patterns,
        overwrite: bool,
    ) -> None:
        self._path = checked_path(path).absolute()  # The working folder may change meanwhile.
        self._zstd, self._overwrite = bool(zstd), bool(overwrite)
        _native.check_can_save(self._path, self._overwrite)
        self._text, self._leaves = states.flatten(state)
        paths = [leaf.path for leaf in self._leaves]
        self._named, self._kept = _matching("lossy", lossy, paths), _matching("keep", keep, paths)

    def submit(
        self, queue: SaveQueue, background: bool, watch: Watch, session: Session | None
    ) -> SaveReport | Future[SaveReport]:
        with queue.turn(self._path, watch):
            if not background:
                return self._run(watch, session)
            for leaf in self._leaves:
                leaf.tensor.snapshot()
            watch.check()
            return queue.start(self._path, lambda: self._run(Watch(watch.seconds_left), session))

    def _run(self, watch: Watch, session: Session | None) -> SaveReport:
        ties = {leaf.tensor.memory: index for index, leaf in enumerate(self._leaves)}
        tensors = [
            (name, x.dtype.stored, x.shape, path, self._reason(path), ties[x.memory], x.readable)
            for name, path, x in self._leaves
        ]
        report = json.loads(
            _native.save(
                tensors,
                {states.STATE_KEY: self._text},
                self._path,
                self._overwrite,
                self._zstd,
                session.remote if session else None,
                session.timeout_seconds if session else None,
                watch,
            )
        )
        fates = [(leaf.name, report["tensors"][leaf.name]) for leaf in self._leaves]
        return SaveReport(
            path=self._path,
            lossy={
                name: fate["rowwise"]["relative_rms_error"]
                for name, fate in fates
                if fate["action"] == "lossy"
            },
            exact={name: fate["reason"] for name, fate in fates if fate["action"] == "exact"},
            input_bytes=report["input_bytes"],
            output_bytes=report["output_bytes"],
        )

    def _reason(self, path: str) -> str | None:
        """Why the caller wants a tensor exact. The engine may find reasons of its own."""
        if path not in self._named:
            return "not named by lossy"
        return "matches keep" if path in self._kept else None


def checked_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise InvalidArgumentError(f"path is {path!r:.80}; expected a file's name")
    return Path(os.fsdecode(path))


def _matching(option: str, patterns: Patterns, names: list[str]) -> set[str]:
    if patterns is None:
        return set()
    if isinstance(patterns, str) or not isinstance(patterns, Iterable):
        patterns = [patterns]
    matched = set()
    for pattern in patterns:
        if pattern == "":  # It would match all, and reads like none.
            raise InvalidArgumentError(f"{option} has an empty pattern; '.*' matches all")
        try:
            found = set(filter(re.compile(pattern).search, names))
        except (re.error, TypeError) as error:
            raise InvalidArgumentError(
                f"{option} has the invalid pattern {pattern!r}: {error}"
            ) from None
        if not found:  # A mistyped `keep` would cost the tensors that it was meant for.
            raise InvalidArgumentError(f"{option}'s pattern {pattern!r} matches no tensor")
        matched |= found
    return matched
