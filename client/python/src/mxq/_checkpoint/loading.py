"""Restores a compressed file, with no server."""

import importlib.util
import os
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np

from mxq._checkpoint import chunks, manifest, safetensors, state
from mxq._checkpoint.manifest import Chunk, Entry
from mxq._checkpoint.safetensors import about
from mxq._credentials import StrPath
from mxq._errors import CheckpointError, InvalidArgumentError
from mxq._scope import Crew, Scope
from mxq._tensors import Bytes, Home, Sink

_HOMES = {"numpy": Home(), "torch": Home("cpu")}
_THREADS = min(os.cpu_count() or 1, 8)


def load(path: StrPath, *, framework: Literal["numpy", "torch"] | None = None) -> Any:
    """Reads a file from `Client.save` or `mxq compress`, and checks every byte of it.

    It needs no server, and runs no code from the file.

    Args:
        path: The file.
        framework: Whose tensors to give. By default each is as it was saved, on the CPU. Those
            from `mxq compress` are PyTorch's if that is installed.

    Returns:
        The state that was saved, or from `mxq compress`, a dict of tensors by name.

    Raises:
        CheckpointError: The file is damaged, or is of another kind.
    """
    if framework not in (None, *_HOMES):
        raise InvalidArgumentError(f"framework is {framework!r}; expected 'numpy' or 'torch'")
    with about(repr(os.fspath(path))), safetensors.open_file(Path(path)) as file:
        reader = _Reader(file)

        unread = dict.fromkeys(reader.manifest.tensors)

        @cache
        def fetch(name: str, origin: str | None) -> Any:
            unread.pop(name, None)
            return reader.restore(name, _HOMES[_choose_framework(framework, origin)])

        if (text := reader.manifest.metadata.get(state.STATE_KEY)) is None:
            return {name: fetch(name, None) for name in reader.manifest.tensors}
        restored = state.restore(text, fetch)
        if unread:
            raise CheckpointError(
                f"the state has no place for tensor {next(iter(unread))!r}; "
                "`mxq decompress` gives all tensors by name"
            )
        return restored


def _choose_framework(wanted: str | None, origin: str | None) -> str:
    if origin == "numpy-scalar":
        return "numpy"
    if wanted or origin == "numpy":
        return wanted or "numpy"
    if importlib.util.find_spec("torch"):
        return "torch"
    if origin == "torch":
        raise ModuleNotFoundError(
            "the file holds PyTorch tensors; install torch, or pass framework='numpy'", name="torch"
        )
    return "numpy"


class _Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.manifest = manifest.read(file)

    def restore(self, name: str, home: Home) -> Any:
        if (entry := self.manifest.tensors.get(name)) is None:
            raise CheckpointError(f"the state names a tensor {name!r} that the file lacks")
        sink = Sink(entry.dtype, entry.shape, home)
        ranges = entry.cut(self.manifest.chunk_bytes)

        def restore_chunks(first: int, scope: Scope) -> None:
            for index in range(first, len(ranges), _THREADS):
                scope.check()
                values = self._restore_chunk(entry, entry.chunks[index], ranges[index])
                sink.write(ranges[index].start, values)

        with about(f"tensor {name!r}"), Crew(Scope()) as crew:
            for first in range(1, min(len(ranges), _THREADS)):
                crew.start(partial(restore_chunks, first, crew.scope))
            restore_chunks(0, crew.scope)
            crew.finish()
        return sink.tensor

    def _restore_chunk(self, entry: Entry, chunk: Chunk, original: range) -> Bytes:
        stored = b"".join(os.pread(self._file.fileno(), len(run), run.start) for run in chunk.runs)
        if chunks.checksum(stored) != chunk.checksum:
            raise CheckpointError(
                f"it is damaged: what the file holds for its bytes {original.start} "
                f"to {original.stop} does not match the checksum"
            )
        payload, width = np.frombuffer(stored, np.uint8), entry.dtype.width
        if chunk.packed:
            payload = chunks.unpack(payload, entry.payload_bytes(original))
        if entry.lossy:
            return chunks.dequantize(payload, len(original) // width, entry.dtype)
        return chunks.join_planes(payload, width, entry.rotated) if chunk.packed else payload
