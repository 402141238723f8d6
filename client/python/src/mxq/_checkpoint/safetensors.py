"""The header of a safetensors file. Its library cannot read or write a tensor in pieces."""

import math
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from mxq._checkpoint import members
from mxq._dtypes import Dtype
from mxq._errors import CheckpointError, InvalidArgumentError
from mxq._plan import round_up
from mxq._tensors import Source

METADATA_KEY = "__metadata__"

_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = members.MAX_TEXT_BYTES
_IMPOSTORS = {
    b"version ": "this is a Git LFS pointer, not the file itself; run `git lfs pull`",
    b"GGUF": "this is a GGUF file",
    b"PK\x03\x04": "this is a zip archive, such as torch.save writes; mxq reads no pickles",
    b"\x80": "this looks like a Python pickle; mxq reads no pickles",
    b"<": "this looks like a web page; download the file itself",
}


@dataclass(frozen=True)
class Stored:
    dtype: Dtype
    shape: tuple[int, ...]
    offset: int  # From the end of the header.

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.width


@dataclass(frozen=True)
class Header:
    metadata: dict[str, str]
    tensors: dict[str, Stored]
    size: int

    @property
    def file_size(self) -> int:
        return self.size + max((tensor.end for tensor in self.tensors.values()), default=0)


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Says what an error is about."""
    try:
        yield
    except CheckpointError as error:
        raise CheckpointError(f"{subject}: {error}") from None


def open_file(path: Path) -> BinaryIO:
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise CheckpointError("this is a folder; load each of its files, or use `mxq decompress`")
    if not stat.S_ISREG(mode):
        raise CheckpointError("this is not a regular file")
    return path.open("rb")


def read_header(file: BinaryIO) -> Header:
    file_size = os.fstat(file.fileno()).st_size
    first_bytes = file.read(_LENGTH_BYTES)
    length = int.from_bytes(first_bytes, "little")
    if length > _MAX_HEADER_BYTES:
        known = (what for magic, what in _IMPOSTORS.items() if first_bytes.startswith(magic))
        too_long = f"its header would have {length} bytes; the limit is {_MAX_HEADER_BYTES}"
        raise CheckpointError(next(known, f"this is not a safetensors file: {too_long}"))
    _check_holds(file_size, _LENGTH_BYTES + length)
    header = decode(first_bytes + file.read(length))
    _check_holds(file_size, header.file_size)
    if file_size > header.file_size:
        raise CheckpointError(f"{file_size - header.file_size} trailing bytes belong to no tensor")
    return header


def decode(header: bytes) -> Header:
    """Of all that comes before a file's data."""
    text = header[_LENGTH_BYTES:]
    if header[:_LENGTH_BYTES] != len(text).to_bytes(_LENGTH_BYTES, "little"):
        raise CheckpointError("the header does not start with its length")
    members.check_limits(text, "the header")
    entries = members.parse(text, "the header")
    if not isinstance(entries, dict):
        raise CheckpointError("the header must be an object")
    metadata = members.strings(entries, METADATA_KEY)
    tensors = {
        name: _decode_tensor(name, entry) for name, entry in entries.items() if name != METADATA_KEY
    }

    end = 0
    for name, tensor in sorted(tensors.items(), key=lambda named: (named[1].offset, named[1].end)):
        if tensor.offset != end:
            raise CheckpointError(f"tensor {name!r} does not start where the one before it ends")
        end = tensor.end
    return Header(metadata, tensors, len(header))


def encode(metadata: dict[str, str], tensors: Mapping[str, Source]) -> bytes:
    """Wider types go first, so that they are aligned without padding."""
    entries, end = {}, 0
    for name, t in sorted(tensors.items(), key=lambda named: -named[1].dtype.width):
        offsets = [end, end := end + t.nbytes]
        entries[name] = {"dtype": t.dtype.stored, "shape": t.shape, "data_offsets": offsets}
    text = members.dump({METADATA_KEY: metadata} | entries).encode()
    length = round_up(len(text), _LENGTH_BYTES)
    if length > _MAX_HEADER_BYTES:
        raise InvalidArgumentError(
            f"the file's header would have {length} bytes; the limit is {_MAX_HEADER_BYTES}. "
            "Long lists of numbers take less room as tensors"
        )
    members.check_limits(text, "the file's header")  # Or no reader would take it.
    return length.to_bytes(_LENGTH_BYTES, "little") + text.ljust(length)


def _decode_tensor(name: str, entry: object) -> Stored:
    with about(f"tensor {name!r}"):
        dtype, shape = members.type_and_shape(entry)
        offsets = members.counts(entry, "data_offsets")
        tensor = Stored(dtype, shape, min(offsets, default=0))
        if offsets != [tensor.offset, tensor.end]:
            raise CheckpointError("its offsets do not fit its type and shape")
        return tensor


def _check_holds(file_size: int, needed: int) -> None:
    if file_size < needed:
        raise CheckpointError(
            f"the file is truncated: it has {file_size} bytes and needs at least {needed}"
        )
