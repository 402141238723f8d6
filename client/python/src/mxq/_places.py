"""Where a checkpoint lies: a local path, or a URL as text."""

import os
import posixpath
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from mxq._errors import InvalidArgumentError

StrPath: TypeAlias = str | os.PathLike[str]
Place: TypeAlias = Path | str

_URL = re.compile(r"[\w+.:-]+://", re.ASCII)


def checked(given: object, label: str = "path") -> Place:
    if not isinstance(given, str | os.PathLike) or "\0" in (text := os.fsdecode(given)):
        raise InvalidArgumentError(f"{label} is {given!r:.80}; expected a file's name or a URL")
    text = text.removeprefix("file://")
    return text if _URL.match(text) else Path(text)


def fixed(given: object, label: str = "path") -> Place:
    """As `checked`, for use after the working folder may have changed."""
    place = checked(given, label)
    return place.absolute() if isinstance(place, Path) else place


def resolved(place: Place) -> Place:
    """With no link and no step back in it, as the engine gives the path of a base."""
    if isinstance(place, Path):
        return place.resolve()
    scheme, _, rest = place.partition("://")
    return f"{scheme}://{posixpath.normpath(rest) if rest else ''}"


def is_url(given: object) -> bool:
    return isinstance(given, str) and not given.startswith("file://") and bool(_URL.match(given))


def join(folder: Place, name: str) -> Place:
    return folder / name if isinstance(folder, Path) else f"{folder.removesuffix('/')}/{name}"


def names_in(folder: Place) -> list[str]:
    """A folder that is not there has none."""
    try:
        if isinstance(folder, Path):
            return [each.name for each in folder.iterdir()]
        return list(urls().names_in(folder))
    except FileNotFoundError:
        return []


def make_folder(folder: Place) -> None:
    if isinstance(folder, Path):  # An upload makes its own.
        folder.mkdir(parents=True, exist_ok=True)


def remove(file: Place) -> None:
    with suppress(FileNotFoundError):
        file.unlink() if isinstance(file, Path) else urls().remove(file)


def urls() -> Any:
    """Only those who use URLs wait for fsspec to be imported."""
    from mxq import _urls

    return _urls
