"""Files at URLs, through fsspec. The engine calls these from its own threads."""

import hashlib
import posixpath
import secrets
from typing import Any

import fsspec


def look(url: str) -> tuple[bool, int, int, int] | None:
    """Whether it is a folder, its size, and two numbers: for its name, and for this version."""
    files, path = _afresh(url)
    try:
        facts = files.info(path)
    except FileNotFoundError:
        return None
    is_folder = facts["type"] == "directory"
    marks = [facts.get(key) for key in ("ETag", "etag", "generation", "mtime")]
    name = type(files), posixpath.normpath(path)
    return is_folder, 0 if is_folder else facts["size"], _number(name), _number(marks)


def names_in(url: str) -> list[str]:
    files, path = _afresh(url)
    found = {each.rstrip("/") for each in files.ls(path, detail=False)} - {path.rstrip("/")}
    # A key can be any text, but these would leave the folder.
    return list({posixpath.basename(each) for each in found} - {"", ".", ".."})


def read(url: str, start: int, into: memoryview) -> None:
    files, path = fsspec.url_to_fs(url)
    found = files.cat_file(path, start=start, end=start + len(into))
    if len(found) != len(into):
        raise OSError(f"asked for {len(into)} bytes, and got {len(found)}")
    into[:] = found


def remove(url: str) -> None:
    files, path = fsspec.url_to_fs(url)
    files.rm_file(path)


class Upload:
    """A file that appears whole when it is committed, and otherwise not at all."""

    def __init__(self, url: str) -> None:
        self._files, self._path = fsspec.url_to_fs(url)
        self._staged: str | None = None
        self._is_committed = False
        if self._files.async_impl:  # An object store, in which a move would be a copy.
            self._file = self._files.open(self._path, "wb", autocommit=False)
            self._files.transaction.files.remove(self._file)  # Or it would be kept for good.
        else:
            folder = posixpath.dirname(self._path)
            self._files.makedirs(folder, exist_ok=True)
            self._staged = posixpath.join(folder, f".mxq-partial-{secrets.token_hex(8)}")
            self._file = self._files.open(self._staged, "wb")

    def write(self, piece: bytes | memoryview) -> None:
        self._file.write(bytes(piece))  # It may be kept for longer than the engine's memory is.

    def commit(self) -> None:
        self._file.close()
        if self._staged:
            self._files.mv(self._staged, self._path)
        else:
            self._file.commit()
        self._is_committed = True

    def close(self) -> None:
        """Abandons it, unless it has been committed."""
        if self._is_committed:
            return
        if self._staged:
            self._file.close()
            self._files.rm_file(self._staged)
        else:
            self._file.closed = True  # Or its end would try to send the rest.
            self._file.discard()


def _afresh(url: str) -> tuple[Any, str]:
    """Another process may have written there since fsspec last looked."""
    files, path = fsspec.url_to_fs(url)
    files.invalidate_cache()
    return files, path


def _number(facts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=7).digest())
