"""A command's output at a URL. It is made in a temporary folder, and then uploaded."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mxq import _urls

_PIECE_BYTES = 8 << 20
_LAST_NAMES = "mxq-compressed.json", "config.json"  # They show readers that a folder is whole.


@contextmanager
def staged_for(url: str, force: bool) -> Iterator[Path]:
    _check_is_free(url, force)
    with tempfile.TemporaryDirectory(prefix="mxq-") as folder:
        yield (staged := Path(folder) / "output")
        _check_is_free(url, force and staged.is_file())
        if staged.is_file():
            _upload(staged, url)
        files = [each for each in staged.rglob("*") if each.is_file()]
        for file in sorted(files, key=lambda each: _turn_of(each.relative_to(staged))):
            _upload(file, f"{url.removesuffix('/')}/{file.relative_to(staged)}")


def _turn_of(name: Path) -> int:
    return -_LAST_NAMES.index(str(name)) if str(name) in _LAST_NAMES else -len(_LAST_NAMES)


def _check_is_free(url: str, may_replace_file: bool) -> None:
    """No store replaces a folder in one step."""
    if found := _urls.look(url):
        is_folder, *_ = found
        if _urls.names_in(url) if is_folder else not may_replace_file:
            raise FileExistsError(
                errno.EEXIST, f"{url!r} already exists; at a URL, force replaces only a file"
            )


def _upload(file: Path, url: str) -> None:
    with closing(_urls.Upload(url)) as upload, file.open("rb") as source:
        while piece := source.read(_PIECE_BYTES):
            upload.write(piece)
        upload.commit()
