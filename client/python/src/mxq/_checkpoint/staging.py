"""A file appears whole or not at all, and replaces another only if it is told to."""

import errno
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mxq._checkpoint.chunks import checksum


def find_replaced(path: Path, overwrite: bool) -> os.stat_result | None:
    """The file at `path`, which is an error unless it is empty, as from tempfile, or may go."""
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "There is no such folder", str(path.parent))
    try:
        found = path.lstat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(found.st_mode):
        raise FileExistsError(errno.EEXIST, "A folder, link or device is never replaced", str(path))
    if found.st_size and not overwrite:
        raise _taken(path)
    return found


@contextmanager
def publishing(path: Path, overwrite: bool) -> Iterator[BinaryIO]:
    """Gives a hidden, unbuffered file, which becomes `path` if the block ends well."""
    replaced = find_replaced(path, overwrite)
    with _stage(path) as folder:
        staged = folder / "output"
        with staged.open("xb", buffering=0) as file:
            yield file
            os.fsync(file.fileno())
        if replaced:
            with suppress(PermissionError):  # Some file systems have no modes.
                staged.chmod(stat.S_IMODE(replaced.st_mode))
        if overwrite:
            find_replaced(path, overwrite)
            staged.replace(path)
        else:
            if replaced and find_replaced(path, overwrite):
                _remove_if_empty(path, aside=folder / "empty")
            _move_to_new_name(staged, path)
    with suppress(OSError), _opened(path.parent) as parent:  # Not every file system can.
        os.fsync(parent)  # The caller may now delete an older checkpoint.


@contextmanager
def _stage(path: Path) -> Iterator[Path]:
    """A locked folder. It takes in, and so removes, those that killed saves of `path` have left."""
    prefix = ".mxq-partial-" + checksum(os.fsencode(path.name))
    # A forked child must neither delete the folder nor flush a buffer as it exits.
    folder, owner = Path(tempfile.mkdtemp(prefix=prefix, dir=path.parent)), os.getpid()
    try:
        with _opened(folder) as lock:
            with suppress(OSError):  # Some file systems have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            for other in {each.parent for each in path.parent.glob(f"{prefix}*/*")} - {folder}:
                with suppress(OSError), _opened(other) as its_lock:
                    fcntl.flock(its_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(other.rename(folder / other.name))
            yield folder
    finally:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)


def _remove_if_empty(path: Path, aside: Path) -> None:
    """Looks at the file once it is out of others' reach, since one may just have replaced it."""
    if path.rename(aside).stat().st_size:
        _move_to_new_name(aside, path)


def _move_to_new_name(source: Path, path: Path) -> None:
    try:
        path.hardlink_to(source)  # Unlike a rename, this replaces nothing.
    except OSError:
        if os.path.lexists(path):
            raise _taken(path) from None
        source.rename(path)  # This file system has no links.


def _taken(path: Path) -> FileExistsError:
    return FileExistsError(errno.EEXIST, "Name another file, or pass overwrite=True", str(path))


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
