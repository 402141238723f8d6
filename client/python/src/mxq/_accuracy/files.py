"""The folders that the commands read, and the file that each writes."""

import contextlib
import errno
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from mxq._commands import download_if_on_hub
from mxq._errors import InvalidArgumentError
from mxq._places import StrPath


def find_model(name: StrPath, revision: str | None = None) -> Path:
    if downloaded := download_if_on_hub(name, revision):
        return downloaded
    if revision is not None:
        raise InvalidArgumentError(f"revision is for a name on the Hub, but {name!r} is a path")
    return Path(name)


@contextlib.contextmanager
def writing(path: Path, may_replace: bool, inputs: Iterable[StrPath | None]) -> Iterator[BinaryIO]:
    """The file appears whole, when the block ends. What would prevent that is raised at once."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "the output is a folder", str(path))
    if path.exists():
        if not path.is_file() or any(
            each and Path(each).exists() and path.samefile(each) for each in inputs
        ):
            raise InvalidArgumentError(f"the output {str(path)!r} is an input, or no regular file")
        if not may_replace:
            raise FileExistsError(errno.EEXIST, "the output exists; --force replaces it", str(path))
    path = path.resolve()
    staged = path.with_name(f".mxq-{secrets.token_hex(8)}")
    try:
        file = staged.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def files_of_models(*folders: Path) -> list[Path]:
    return [path for folder in folders for path in folder.glob("*")]
