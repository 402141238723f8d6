"""Downloads what `convert` reads of a model on the Hugging Face Hub. This is also `mxq-hub`."""

import argparse
import glob
import sys
from collections.abc import Iterable
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants

from mxq import _native
from mxq._errors import (
    Error,
    InvalidArgumentError,
    NotFoundError,
    UnauthenticatedError,
    UnavailableError,
)


def download(name: str, revision: str | None) -> Path:
    """Gives its folder in the Hub's cache."""
    try:
        folder = _fetch(name, revision, [_native.CONFIG_NAME, _native.INDEX_NAME])
        if constants.HF_HUB_OFFLINE:
            return folder
        commit = folder.name  # A branch may move between the calls.
        files = huggingface_hub.list_repo_files(name, revision=commit)
        return _fetch(name, commit, map(str, _native.choose_downloads(files, folder)))
    except Exception as error:
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
            raise
        kind = _kind_of(error)
        may_be_cached = kind is UnavailableError and not constants.HF_HUB_OFFLINE
        hint = "; HF_HUB_OFFLINE=1 takes it from the cache" if may_be_cached else ""
        raise kind(f"{name!r} is no folder here, and from the Hub: {error}{hint}") from error


def _fetch(name: str, revision: str | None, files: Iterable[str]) -> Path:
    patterns = sorted(map(glob.escape, files))
    return Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=patterns))


def _kind_of(error: Exception) -> type[Error]:
    if isinstance(error, huggingface_hub.errors.GatedRepoError):
        return UnauthenticatedError
    if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
        return NotFoundError
    is_wrong = isinstance(error, ValueError | TypeError) and not isinstance(error, OSError)
    return InvalidArgumentError if is_wrong else UnavailableError


def main() -> None:
    parser = argparse.ArgumentParser(
        "mxq-hub", description="Download what `mxq convert` reads of a model, and print its folder."
    )
    parser.add_argument("name", metavar="ORG/NAME")
    parser.add_argument("--revision", help="a branch, a tag or a commit (default: main)")
    arguments = parser.parse_args()
    try:
        print(download(arguments.name, arguments.revision))
    except (Error, OSError) as error:
        sys.exit(f"{parser.prog}: error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
