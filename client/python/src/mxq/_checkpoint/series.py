"""The numbered checkpoints of one training run."""

import errno
import logging
import re
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar, cast

from mxq import _commands, _native, _places
from mxq._checkpoint import loading
from mxq._checkpoint.background import SaveQueue
from mxq._checkpoint.method import Method, Patterns, Preset
from mxq._checkpoint.saving import Save, SaveReport
from mxq._checkpoint.state import flatten
from mxq._client import Client
from mxq._errors import CheckpointError, InvalidArgumentError
from mxq._places import Place, StrPath
from mxq._watch import Watch

R = TypeVar("R")

_log = logging.getLogger("mxq")
_NAME = re.compile(r"step-(0|[1-9][0-9]*)\.mxq")


class _Stored(NamedTuple):
    size: int
    bases: list[int]


class Checkpoints:
    """Saves a run's steps in the background, and keeps the last few.

    One process saves into a folder, and any number may load from it.

    Attributes:
        folder: Its path or URL. Step N is the file `step-N.mxq` there.
    """

    folder: Place

    def __init__(
        self,
        folder: StrPath,
        *,
        keep_last: int | None = 3,
        preset: Preset = "exact",
        keep: Patterns = None,
        chain_budget: float = 1.0,
        snapshot_device_bytes: int = 0,
        device: Any = "cpu",
        client: Client | None = None,
    ) -> None:
        """
        Args:
            keep_last: Older steps are deleted, unless one of these needs them. None keeps all.
            chain_budget: The most that a step and its bases may take, in raw checkpoints. Past
                that it stands alone, so the folder never passes `keep_last` times as much.
            preset, keep, snapshot_device_bytes, device: As for `mxq.save`.
            client: Compute MXFP8 on its servers instead of on `device`.
        """
        if keep_last is not None and not (isinstance(keep_last, Integral) and keep_last >= 1):
            raise InvalidArgumentError(f"keep_last is {keep_last!r}; expected 1 or more, or None")
        if not (isinstance(chain_budget, float | Real) and chain_budget >= 0):
            raise InvalidArgumentError(f"chain_budget is {chain_budget!r}; expected 0 or more")
        self.folder = _places.fixed(folder, "folder")
        self._keep_last, self._chain_budget = keep_last, chain_budget
        engine = client._session if client else device
        self._method = Method(preset, True, None, keep, snapshot_device_bytes, engine)
        self._queue = SaveQueue()
        self._damaged: set[int] = set()
        self._difference_bytes = 0  # What the last save with a base took.

    def __repr__(self) -> str:
        return f"Checkpoints({str(self.folder)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.wait()

    def save(self, step: int, state: object) -> Future[SaveReport]:
        """Copies `state`, and returns while it is written. It first does as `wait`.

        Raises:
            FileExistsError: That step or a later one is there, and is whole.
        """
        path = self.path(step)
        self.wait()
        _places.make_folder(self.folder)
        for later in [each for each in self.steps() if each >= step]:
            if self._look_at(later):
                raise FileExistsError(
                    errno.EEXIST,
                    f"{str(self.path(later))!r} exists, so step {step} would not be the latest; "
                    "resume from it, delete it, or name another folder",
                )
        job = Save(*flatten(state), path, self._method, overwrite=step in self._damaged)
        with Watch() as watch:
            saving = job.submit(self._queue, True, watch, partial(self._write, step, job))
        return cast(Future[SaveReport], saving)

    def wait(self) -> None:
        """Waits for the last save, and raises its error, unless its future has told of that."""
        self._queue.finish()

    def path(self, step: int) -> Place:
        """Where that step is, or would be."""
        if not isinstance(step, Integral) or step < 0:
            raise InvalidArgumentError(f"step is {step!r}; expected a whole number, 0 or more")
        return _places.join(self.folder, f"step-{int(step)}.mxq")

    def steps(self) -> list[int]:
        """Those that have a file, in order, including any that is kept only as a base."""
        return sorted(_steps_named(_places.names_in(self.folder)))

    def latest(self) -> int | None:
        """The last step whose bytes all match their checksums, or None if there is no step.

        It warns of each later one. If every step is damaged, it raises that error.
        """
        return self._try_newest(self._verified)

    def load(
        self,
        step: int | None = None,
        *,
        keys: str | Iterable[str] | None = None,
        device: Any = None,
        framework: Literal["numpy", "torch"] | None = None,
    ) -> Any:
        """As `mxq.load`. By default it gives the latest whole step, or None if there is no step."""

        def load_step(each: int) -> Any:
            return loading.load(self.path(each), keys=keys, device=device, framework=framework)

        self.wait()
        return self._try_newest(load_step) if step is None else load_step(step)

    def _verified(self, step: int) -> int:
        _commands.inspect(self.path(step))
        return step

    def _try_newest(self, attempt: Callable[[int], R]) -> R | None:
        self.wait()
        errors = []
        for step in reversed(self.steps()):
            try:
                return attempt(step)
            except CheckpointError as error:
                self._pass_over(step, error)
                errors.append(error)
        if errors:  # To start afresh would hide the loss.
            raise errors[0]
        return None

    def _pass_over(self, step: int, error: CheckpointError) -> None:
        _log.warning("step %d is not whole: %s", step, error)
        self._damaged.add(step)

    def _look_at(self, step: int) -> _Stored | None:
        """From its manifest and those of its bases. None if it is known to be damaged."""
        if step in self._damaged:
            return None
        try:
            file = loading.open_file(self.path(step), None, Watch())
        except CheckpointError as error:
            self._pass_over(step, error)
            return None
        return _Stored(file.size(), _steps_named(base.name for base in file.bases()))

    def _write(self, step: int, job: Save, watch: Watch) -> SaveReport:
        report = self._write_difference(step, job, watch)
        if report is None:
            job.base = None
            report = job.write(watch)
        self._damaged.discard(step)
        self._prune()
        return report

    def _write_difference(self, step: int, job: Save, watch: Watch) -> SaveReport | None:
        """From the step before, if the budget allows."""
        base = max((each for each in self.steps() if each < step), default=None)
        if base is None or not (stored := self._look_at(base)):
            return None
        chain = [stored, *filter(None, map(self._look_at, stored.bases))]
        room = self._chain_budget * job.input_bytes - sum(each.size for each in chain)
        if room <= self._difference_bytes or len(chain) >= _native.LONGEST_CHAIN:
            return None
        job.base = self.path(base)
        try:
            report = job.write(watch)
        except CheckpointError as error:
            self._pass_over(base, error)
            return None
        if report.base is None:
            return report
        self._difference_bytes = loading.open_file(job.path, None, watch).size()
        job.overwrite = True
        return report if self._difference_bytes <= room else None

    def _prune(self) -> None:
        """From the newest down, so that no step is ever without its base."""
        if isinstance(self.folder, Path):
            _native.remove_leftovers(self.folder)
        if self._keep_last is None:
            return
        kept, needed = 0, set[int]()
        for step in reversed(self.steps()):
            if kept == self._keep_last:
                if step not in needed:
                    _places.remove(self.path(step))
            elif stored := self._look_at(step):
                kept += 1
                needed.update(stored.bases)


def _steps_named(names: Iterable[str]) -> list[int]:
    return [int(found[1]) for name in names if (found := _NAME.fullmatch(name))]
