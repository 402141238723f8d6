"""What a compressed file holds, and in which of its tensors."""

import math
from dataclasses import dataclass, field
from typing import Any

from mxq import _dtypes
from mxq._checkpoint import members
from mxq._checkpoint.chunks import checksum
from mxq._checkpoint.safetensors import about
from mxq._dtypes import Dtype
from mxq._errors import CheckpointError
from mxq._plan import BLOCK, ceil_div

CHUNK_BYTES = 4 << 20
MAX_FRAME_BYTES = 32 << 20

_KEY = "mxq.compressed"
_CHECKSUM_KEY = "mxq.compressed.checksum"
_VERSION = 1
_CHUNK_UNIT = 128
_MAX_CHUNK_BYTES = 16 << 20


@dataclass
class Entry:
    """One of the original's tensors."""

    dtype: Dtype
    shape: tuple[int, ...]
    lossy: bool
    checksums: list[str] = field(default_factory=list)
    frames: list[int] = field(default_factory=list)  # With zstd.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.width

    def chunks(self, chunk_bytes: int) -> list[range]:
        """Of the original's bytes."""
        starts = range(0, self.nbytes, chunk_bytes)
        return [range(start, min(start + chunk_bytes, self.nbytes)) for start in starts]

    def streams(self, chunk: range) -> list[range]:
        """Where a chunk's payload stands in each part, without zstd."""
        if not self.lossy:
            return [chunk]
        start, stop = chunk.start // self.dtype.width, chunk.stop // self.dtype.width
        return [range(start, stop), range(start // BLOCK, ceil_div(stop, BLOCK))]

    def parts(self, name: str, zstd: bool) -> dict[str, tuple[Dtype, tuple[int, ...]]]:
        """The tensors of the file that hold it."""
        if zstd:
            return {f"zstd/{name}": (_dtypes.U8, (sum(self.frames),))}
        if not self.lossy:
            return {f"exact/{name}": (self.dtype, self.shape)}
        return {
            f"data/{name}": (_dtypes.E4M3, self.shape),
            f"scales/{name}": (_dtypes.U8, (ceil_div(math.prod(self.shape), BLOCK),)),
        }


@dataclass
class Manifest:
    zstd: bool
    metadata: dict[str, str]  # The original's.
    chunk_bytes: int = CHUNK_BYTES
    tensors: dict[str, Entry] = field(default_factory=dict)


def is_compressed(metadata: dict[str, str]) -> bool:
    return _KEY in metadata or _CHECKSUM_KEY in metadata


def encode(manifest: Manifest) -> dict[str, str]:
    """The metadata of the compressed file."""
    tensors = {
        name: {
            "dtype": entry.dtype.stored,
            "shape": entry.shape,
            "encoding": "mxfp8" if entry.lossy else "exact",
            "checksums": entry.checksums,
            **({"frames": entry.frames} if manifest.zstd else {}),
        }
        for name, entry in manifest.tensors.items()
    }
    text = members.dump(
        {
            "version": _VERSION,
            "zstd": manifest.zstd,
            "chunk_bytes": manifest.chunk_bytes,
            "metadata": manifest.metadata,
            "tensors": tensors,
        }
    )
    return {_KEY: text, _CHECKSUM_KEY: checksum(text.encode())}


def decode(metadata: dict[str, str]) -> Manifest:
    if not is_compressed(metadata):
        raise CheckpointError("this is a plain safetensors file; read it with that library")
    text = metadata.get(_KEY, "").encode(errors="replace")
    if checksum(text) != metadata.get(_CHECKSUM_KEY):
        raise CheckpointError("the manifest is damaged: it does not match its checksum")
    members.check_limits(text, "the manifest")
    fields = members.parse(text, "the manifest")
    with about("the manifest"):
        version = members.member(fields, "version", int)
        if version > _VERSION:
            raise CheckpointError(f"version {version} needs a newer mxq")
        if version < 1:
            raise CheckpointError(f"there is no version {version}")
        chunk_bytes = members.member(fields, "chunk_bytes", int)
        if chunk_bytes not in range(_CHUNK_UNIT, _MAX_CHUNK_BYTES + 1, _CHUNK_UNIT):
            raise CheckpointError(
                f"'chunk_bytes' is {chunk_bytes}; "
                f"expected a multiple of {_CHUNK_UNIT} up to {_MAX_CHUNK_BYTES}"
            )
        zstd = fields.get("zstd") is True
        manifest = Manifest(zstd, members.strings(fields, "metadata"), chunk_bytes)
        for name, entry in members.member(fields, "tensors", dict).items():
            with about(f"tensor {name!r}"):
                manifest.tensors[name] = _decode_entry(entry, manifest)
    return manifest


def _decode_entry(fields: Any, manifest: Manifest) -> Entry:
    dtype, shape = members.type_and_shape(fields)
    encoding = members.member(fields, "encoding", str)
    if encoding != "exact" and (encoding != "mxfp8" or dtype not in _dtypes.FLOATS):
        raise CheckpointError(f"{dtype.stored} has no encoding {encoding!r}")
    entry = Entry(dtype, shape, encoding == "mxfp8", members.member(fields, "checksums", list))
    count = ceil_div(entry.nbytes, manifest.chunk_bytes)
    if len(entry.checksums) != count:
        raise CheckpointError(f"'checksums' must be a list of {count} strings")
    if manifest.zstd:
        entry.frames = members.counts(fields, "frames")
        if len(entry.frames) != count or max(entry.frames, default=0) > MAX_FRAME_BYTES:
            raise CheckpointError(f"'frames' must be {count} sizes of at most {MAX_FRAME_BYTES}")
    return entry
