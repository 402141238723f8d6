"""A file appears whole or not at all, and replaces only a compressed one."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mxq._checkpoint import manifest, safetensors
from mxq._errors import CheckpointError


def check_destination(path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "There is no such folder", str(path.parent))
    if path.is_symlink() or (path.exists() and not _is_replaceable(path)):
        problem = (
            "Only an empty or a compressed file is replaced; delete this, or name another file"
        )
        raise FileExistsError(errno.EEXIST, problem, str(path))


@contextmanager
def publishing(path: Path) -> Iterator[BinaryIO]:
    """Gives a hidden, unbuffered file, which becomes `path` if the block ends well."""
    # A forked child must neither delete the folder nor flush a buffer as it exits.
    folder, owner = tempfile.mkdtemp(prefix=".mxq-partial-", dir=path.parent), os.getpid()
    try:
        staged = Path(folder) / path.name
        with staged.open("xb", buffering=0) as file:
            yield file
            os.fsync(file.fileno())
        check_destination(path)  # Something may have appeared meanwhile.
        staged.replace(path)
    finally:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)
    _sync_folder(path.parent)  # The caller may now delete an older checkpoint.


def _is_replaceable(path: Path) -> bool:
    if path.is_file() and path.stat().st_size == 0:  # From tempfile.
        return True
    try:
        with safetensors.open_file(path) as file:
            return manifest.is_compressed(safetensors.read_header(file).metadata)
    except CheckpointError:
        return False


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Not every file system can.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
