"""The numbered checkpoints of one training run."""

import errno
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypeVar, cast

from mxq import _commands, _native, _places
from mxq._checkpoint import loading
from mxq._checkpoint.background import SaveQueue
from mxq._checkpoint.method import Method, Patterns, Preset
from mxq._checkpoint.saving import Save, SaveReport, Written
from mxq._checkpoint.state import flatten
from mxq._client import Client
from mxq._errors import CheckpointError, InvalidArgumentError, _NewerFileError, _TooLargeError
from mxq._places import Place, StrPath
from mxq._watch import Watch

R = TypeVar("R")

_log = logging.getLogger("mxq")
_NAME = re.compile(r"step-(0|[1-9][0-9]*)\.mxq")


# After a difference that was too large, this many saves do not try one.
_SAVES_WITHOUT_A_TRY = 8

# The size of a step's file, and of each that it needs.
_Chain: TypeAlias = dict[Place, int]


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
        self._chains: dict[int, _Chain] = {}  # Of steps that have been looked at or written.
        self._pause = 0  # The saves until a difference is tried again.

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
            if later not in self._damaged and self._is_whole(later):
                raise FileExistsError(
                    errno.EEXIST,
                    f"{str(self.path(later))!r} exists, so step {step} would not be the latest; "
                    "resume from it, delete it, or name another folder",
                )
        job = Save(*flatten(state), path, self._method, step in self._damaged)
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
        names = map(_NAME.fullmatch, _places.names_in(self.folder))
        return sorted(int(found[1]) for found in names if found)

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

    def _is_whole(self, step: int) -> bool:
        with self._passing_over(step):
            self._verified(step)
        return step not in self._damaged

    def _try_newest(self, attempt: Callable[[int], R]) -> R | None:
        self.wait()
        steps, complaints = self.steps(), list[str]()
        for step in reversed(steps):
            try:
                with self._passing_over(step, complaints):
                    return attempt(step)
            except FileNotFoundError:
                if step in self.steps():
                    raise
            if step not in self.steps():  # The process that saves has moved on.
                return self._try_newest(attempt)
        if complaints:  # To start afresh would hide the loss.
            raise CheckpointError(complaints[0])
        return None

    @contextmanager
    def _passing_over(self, step: int, complaints: list[str] | None = None) -> Iterator[None]:
        """Takes an error within as damage to that step, unless the file is only too new."""
        try:
            yield
        except _NewerFileError:
            raise
        except CheckpointError as error:
            _log.warning("step %d is not whole: %s", step, error)
            self._damaged.add(step)
            if complaints is not None:
                complaints.append(str(error))

    def _chain_of(self, step: int) -> _Chain | None:
        """From manifests alone. None if it is known to be damaged."""
        if step not in self._chains and step not in self._damaged:
            with self._passing_over(step):
                file = loading.open_file(self.path(step), None, Watch())
                bases = {_places.checked(os.fsdecode(path)): size for path, size in file.bases()}
                self._chains[step] = bases | {_places.resolved(self.path(step)): file.size()}
        return None if step in self._damaged else self._chains[step]

    def _own_path(self, step: int) -> Place:
        """As a chain has it, unless it is a link to another run's."""
        return _places.join(_places.resolved(self.folder), f"step-{step}.mxq")

    def _write(self, step: int, job: Save, watch: Watch) -> SaveReport:
        steps = self.steps()
        before = max((each for each in steps if each < step), default=None)
        chain, written = _Chain(), None
        if before is not None and (chain := self._chain_to_extend(before, steps)):
            written = self._write_difference(job, before, chain, watch)
        written = written or job.write(watch)
        bases = chain if written.report.base else {}
        self._chains[step] = bases | {self._own_path(step): written.file_bytes}
        self._damaged.discard(step)
        self._prune(sorted({*steps, step}))
        return written.report

    def _chain_to_extend(self, base: int, steps: list[int]) -> _Chain:
        """Empty if it is full, or if another run could delete some of it."""
        chain = self._chain_of(base) or {}
        is_own = chain.keys() <= set(map(self._own_path, steps))
        self._pause = max(0, self._pause - 1)
        return chain if is_own and len(chain) < _native.LONGEST_CHAIN and not self._pause else {}

    def _write_difference(
        self, job: Save, base: int, chain: _Chain, watch: Watch
    ) -> Written | None:
        """None unless it fits in the budget, and the base is whole."""
        room = min(self._chain_budget * job.input_bytes, sys.maxsize) - sum(chain.values())
        like_the_last = chain[self._own_path(base)] if len(chain) > 1 else 0
        if not room > like_the_last:
            return None
        try:
            with self._passing_over(base):
                return job.write(watch, self.path(base), int(room))
        except _TooLargeError:
            self._pause = _SAVES_WITHOUT_A_TRY + 1
        return None

    def _prune(self, steps: list[int]) -> None:
        """From the newest down, so that no step is ever without its base."""
        if isinstance(self.folder, Path):
            _native.remove_leftovers(self.folder)
        kept, needed = list[int](), set[str]()
        for step in reversed(steps):
            if len(kept) < (self._keep_last or 1):
                if chain := self._chain_of(step):
                    kept.append(step)
                    needed.update(map(_name_of, chain))
            elif self._keep_last and _name_of(_places.resolved(self.path(step))) not in needed:
                _places.remove(self.path(step))
        self._chains = {step: self._chains[step] for step in kept}


def _name_of(file: Place) -> str:
    """A folder's URL can be spelled in many ways, and none may make a base look unneeded."""
    return str(file).rpartition("/")[2]
