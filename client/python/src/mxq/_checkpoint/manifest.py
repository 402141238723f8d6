"""What a compressed file holds, and where. docs/compression.md defines the format."""

import itertools
import math
import os
import struct
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from mxq import _dtypes
from mxq._checkpoint import members, safetensors
from mxq._checkpoint.chunks import checksum
from mxq._checkpoint.safetensors import Header, about
from mxq._dtypes import Dtype
from mxq._errors import CheckpointError
from mxq._plan import BLOCK, ceil_div

MAGIC = b"\x89MXQ\r\n\x1a\n"
CHUNK_BYTES = 4 << 20

_VERSION = 2
_FOOTER = struct.Struct("<16sQ8s")  # The manifest's checksum, its length, and the magic.
_VERSION_1_KEY = "mxq.compressed"
_CHUNK_UNIT = 128
_MAX_CHUNK_BYTES = 16 << 20
_TYPES_OF_ENCODING = {"exact": None, "rotated": [_dtypes.BF16], "mxfp8": _dtypes.FLOATS}


@dataclass
class Chunk:
    checksum: str
    runs: list[range] = field(default_factory=list)  # In the file. Version 1 may have two.
    packed: bool = False  # Whether they hold a zstd frame of the payload, or the payload.


@dataclass
class Entry:
    """One of the original's tensors."""

    dtype: Dtype
    shape: tuple[int, ...]
    encoding: str
    chunks: list[Chunk] = field(default_factory=list)

    @property
    def lossy(self) -> bool:
        return self.encoding == "mxfp8"

    @property
    def rotated(self) -> bool:
        return self.encoding == "rotated"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.width

    def cut(self, chunk_bytes: int) -> list[range]:
        """The original's bytes, a chunk at a time."""
        starts = range(0, self.nbytes, chunk_bytes)
        return [range(start, min(start + chunk_bytes, self.nbytes)) for start in starts]

    def payload_bytes(self, original: range) -> int:
        count = len(original) // self.dtype.width
        return count + ceil_div(count, BLOCK) if self.lossy else len(original)


@dataclass
class Manifest:
    metadata: dict[str, str]  # The original's.
    chunk_bytes: int
    tensors: dict[str, Entry]


def encode_trailer(header: bytes, tensors: dict[str, Entry]) -> bytes:
    """What follows the magic, `header` and the chunks of `tensors`."""
    entries = [
        {
            "name": name,
            "encoding": entry.encoding,
            "sizes": [len(chunk.runs[0]) for chunk in entry.chunks],
            "checksums": [chunk.checksum for chunk in entry.chunks],
        }
        for name, entry in tensors.items()
    ]
    about_header = {"size": len(header), "checksum": checksum(header)}
    fields = {"version": _VERSION, "chunk_bytes": CHUNK_BYTES, "header": about_header}
    text = members.dump(fields | {"tensors": entries}).encode()
    members.check_limits(text, "the manifest")
    return text + _FOOTER.pack(checksum(text).encode(), len(text), MAGIC)


def read(file: BinaryIO) -> Manifest:
    """Checks it against its checksum, and that every byte of the file has a place."""
    if os.pread(file.fileno(), len(MAGIC), 0) != MAGIC:
        return _read_version_1(safetensors.read_header(file))
    footer_at = max(os.fstat(file.fileno()).st_size - _FOOTER.size, len(MAGIC))
    footer = os.pread(file.fileno(), _FOOTER.size, footer_at)
    if len(footer) != _FOOTER.size or not footer.endswith(MAGIC):
        raise CheckpointError("the file is truncated, or its end is damaged")
    expected, length, _ = _FOOTER.unpack(footer)
    body_end = footer_at - length
    text = _read_checked(file, range(body_end, footer_at), expected.decode("latin-1"), "manifest")
    fields, chunk_bytes = _parse(text, newest=_VERSION)

    with about("the manifest"):
        about_header = members.member(fields, "header", dict)
        end = len(MAGIC) + members.member(about_header, "size", int)
        expected = members.member(about_header, "checksum", str)
        header = safetensors.decode(_read_checked(file, range(len(MAGIC), end), expected, "header"))
        unlisted, tensors = dict(header.tensors), {}
        for each in members.member(fields, "tensors", list):
            name = members.member(each, "name", str)
            if (stored := unlisted.pop(name, None)) is None:
                raise CheckpointError(f"tensor {name!r} is repeated, or not in the header")
            with about(f"tensor {name!r}"):
                entry = tensors[name] = _decode_entry(each, stored.dtype, stored.shape, chunk_bytes)
                end = _place(entry, each, "sizes", end)
            for chunk, original in zip(entry.chunks, entry.cut(chunk_bytes), strict=True):
                chunk.packed = len(chunk.runs[0]) != entry.payload_bytes(original)
        if unlisted:
            raise CheckpointError(f"tensor {next(iter(unlisted))!r} is missing")
        if end != body_end:
            raise CheckpointError(f"its chunks end at byte {end}, but it starts at byte {body_end}")
    return Manifest(header.metadata, chunk_bytes, tensors)


def _read_checked(file: BinaryIO, place: range, expected: str, what: str) -> bytes:
    is_possible = place.start >= 0 and 0 <= place.stop - place.start <= members.MAX_TEXT_BYTES + 8
    content = os.pread(file.fileno(), len(place), place.start) if is_possible else None
    if content is None or checksum(content) != expected:
        raise CheckpointError(f"the {what} is damaged: it does not match its checksum")
    return content


def _parse(text: bytes, newest: int) -> tuple[dict[str, Any], int]:
    """Gives the manifest's fields and its chunk_bytes."""
    members.check_limits(text, "the manifest")
    fields = members.parse(text, "the manifest")
    with about("the manifest"):
        version = members.member(fields, "version", int)
        if version > newest:
            raise CheckpointError(f"version {version} needs a newer mxq")
        if version < 1:
            raise CheckpointError(f"there is no version {version}")
        chunk_bytes = members.member(fields, "chunk_bytes", int)
        if chunk_bytes not in range(_CHUNK_UNIT, _MAX_CHUNK_BYTES + 1, _CHUNK_UNIT):
            raise CheckpointError(
                f"'chunk_bytes' is {chunk_bytes}; "
                f"expected a multiple of {_CHUNK_UNIT} up to {_MAX_CHUNK_BYTES}"
            )
    return fields, chunk_bytes


def _decode_entry(fields: Any, dtype: Dtype, shape: tuple[int, ...], chunk_bytes: int) -> Entry:
    """Its chunks have no runs yet."""
    encoding = members.member(fields, "encoding", str)
    if encoding not in _TYPES_OF_ENCODING:
        raise CheckpointError(f"the encoding {encoding!r} needs a newer mxq")
    if dtype not in (_TYPES_OF_ENCODING[encoding] or [dtype]):
        raise CheckpointError(f"{dtype.stored} has no encoding {encoding!r}")
    chunks = list(map(Chunk, members.member(fields, "checksums", list)))
    entry = Entry(dtype, shape, encoding, chunks)
    if len(chunks) != (count := ceil_div(entry.nbytes, chunk_bytes)):
        raise CheckpointError(f"'checksums' must be a list of {count} strings")
    return entry


def _place(entry: Entry, fields: Any, key: str, start: int) -> int:
    """Puts the chunks one after the other, as frames, and gives where they end."""
    sizes, most = members.counts(fields, key), 2 * _MAX_CHUNK_BYTES
    if len(sizes) != len(entry.chunks) or max(sizes, default=0) > most:
        raise CheckpointError(f"{key!r} must be {len(entry.chunks)} sizes of at most {most}")
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=start))
    for chunk, run in zip(entry.chunks, ends, strict=True):
        chunk.runs, chunk.packed = [range(*run)], True
    return start + sum(sizes)


def _read_version_1(header: Header) -> Manifest:
    """A safetensors file, whose tensors hold the frames, or else each run of the payloads."""
    text, expected = (header.metadata.get(_VERSION_1_KEY + end) for end in ("", ".checksum"))
    if text is None and expected is None:
        raise CheckpointError("this is a plain safetensors file; read it with that library")
    content = (text or "").encode(errors="replace")
    if checksum(content) != expected:
        raise CheckpointError("the manifest is damaged: it does not match its checksum")
    fields, chunk_bytes = _parse(content, newest=1)
    unclaimed = dict(header.tensors)

    def take(part: str, dtype: Dtype, shape: tuple[int, ...]) -> range:
        stored = unclaimed.pop(part, None)
        if stored is None or (stored.dtype, stored.shape) != (dtype, shape):
            raise CheckpointError(f"it lacks {part!r} as {dtype.stored} {list(shape)}")
        return range(header.size + stored.offset, header.size + stored.end)

    def add_runs(entry: Entry, part: range, run_bytes: int) -> None:
        for index, chunk in enumerate(entry.chunks):
            chunk.runs.append(part[index * run_bytes :][:run_bytes])

    with about("the manifest"):
        manifest = Manifest(members.strings(fields, "metadata"), chunk_bytes, {})
        for name, each in members.member(fields, "tensors", dict).items():
            with about(f"tensor {name!r}"):
                dtype, shape = members.type_and_shape(each)
                entry = manifest.tensors[name] = _decode_entry(each, dtype, shape, chunk_bytes)
                if fields.get("zstd") is True:
                    frames = take(f"zstd/{name}", _dtypes.U8, (_place(entry, each, "frames", 0),))
                    _place(entry, each, "frames", frames.start)
                elif entry.lossy:
                    count, blocks = chunk_bytes // dtype.width, ceil_div(math.prod(shape), BLOCK)
                    add_runs(entry, take(f"data/{name}", _dtypes.E4M3, shape), count)
                    add_runs(entry, take(f"scales/{name}", _dtypes.U8, (blocks,)), count // BLOCK)
                else:
                    add_runs(entry, take(f"exact/{name}", dtype, shape), chunk_bytes)
    if unclaimed:
        raise CheckpointError(f"tensor {next(iter(unclaimed))!r} is not in the manifest")
    return manifest
