"""Compresses a state into a file, a few chunks at a time."""

import itertools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from mxq import _options, _statistics
from mxq._checkpoint import chunks, exactness, staging, state
from mxq._checkpoint.manifest import CHUNK_BYTES, Entry, Manifest
from mxq._checkpoint.writer import Writer, header_room
from mxq._errors import InvalidArgumentError
from mxq._scope import Crew, Scope
from mxq._share_call import Work
from mxq._tensors import Bytes, Source
from mxq.v1 import spec_pb2

Patterns: TypeAlias = str | re.Pattern[str] | Iterable[str | re.Pattern[str]] | None
Engine: TypeAlias = Callable[[Work, Scope], list[spec_pb2.Statistics]]


@dataclass(frozen=True, kw_only=True)
class SaveReport:
    """What `Client.save` wrote. A tensor's name is its keys, joined with dots.

    Attributes:
        path: The file.
        lossy: Each tensor that went to MXFP8, with its relative RMS error.
        exact: Each of the others, with the reason. The wording may change.
        input_bytes: The bytes of all tensors.
        output_bytes: What they take in the file, without its header.
    """

    path: Path
    lossy: dict[str, float]
    exact: dict[str, str]
    input_bytes: int
    output_bytes: int


@dataclass(frozen=True)
class _Tensor:
    name: str
    source: Source
    reason_to_keep: str | None

    @property
    def entry(self) -> Entry:
        return Entry(self.source.dtype, self.source.shape, lossy=self.reason_to_keep is None)

    def chunks(self) -> list[tuple["_Tensor", range]]:
        return [(self, chunk) for chunk in self.entry.chunks(CHUNK_BYTES)]


@dataclass(frozen=True)
class _Encoded:
    chunk: range
    content: Bytes
    checksum: str
    statistics: list[spec_pb2.Statistics]
    has_negative: bool


class Save:
    """Making one finds all that is wrong with the arguments. `run` does the work."""

    def __init__(self, nested: object, path: Path, zstd: bool, keep: Patterns) -> None:
        self._path = path.absolute()  # The working folder may change before `run`.
        staging.check_destination(self._path)
        text, leaves = state.flatten(nested)
        self._manifest = Manifest(zstd, metadata={"format": "pt", state.STATE_KEY: text})

        kept = _matching(keep, [leaf.path for leaf in leaves])
        tensors = [
            _Tensor(name, source, "matches keep")
            if path in kept
            else _Tensor(name, source, exactness.reason_by_header(path, source))
            for name, path, source in leaves
        ]
        self._tensors = _with_ties_alike(tensors)
        # Wider types go first, so that they are aligned without padding.
        self._tensors.sort(key=lambda t: -1 if t.entry.lossy else -t.source.dtype.width)
        entries = {tensor.name: tensor.entry for tensor in self._tensors}
        self._header_bytes = header_room(self._manifest, entries)

    def snapshot(self) -> None:
        for tensor in self._tensors:
            tensor.source.snapshot()

    def run(self, engine: Engine, chunks_at_once: int, scope: Scope) -> SaveReport:
        lossy, exact = {}, {}
        with staging.publishing(self._path) as file, Crew(scope) as crew:
            writer = Writer(file, self._manifest, self._header_bytes)
            encode = partial(self._encode, engine, crew.scope)
            every_chunk = (chunk for tensor in self._tensors for chunk in tensor.chunks())
            encoded = crew.map(encode, every_chunk, chunks_at_once)

            for tensor in self._tensors:
                found, has_negative = _write(writer, tensor, encoded)
                if reason := exactness.reason_by_values(found, has_negative):
                    tensor = replace(tensor, reason_to_keep=reason)
                    _write(writer, tensor, crew.map(encode, tensor.chunks(), chunks_at_once))
                writer.commit()
                if tensor.reason_to_keep:
                    exact[tensor.name] = tensor.reason_to_keep
                else:
                    lossy[tensor.name] = found.relative_rms_error or 0.0
            output_bytes = writer.finish()
            scope.check()
        return SaveReport(
            path=self._path,
            lossy=lossy,
            exact=exact,
            input_bytes=sum(tensor.source.nbytes for tensor in self._tensors),
            output_bytes=output_bytes,
        )

    def _encode(self, engine: Engine, scope: Scope, job: tuple[_Tensor, range]) -> _Encoded:
        tensor, chunk = job
        dtype = tensor.source.dtype
        count = len(chunk) // dtype.width
        content = tensor.source.read(chunk.start, chunk.stop)
        statistics: list[spec_pb2.Statistics] = []
        has_negative = False
        if tensor.entry.lossy:
            has_negative = exactness.has_negative(content, dtype)
            content, statistics = _quantize(engine, content, tensor.source, scope)
        elif self._manifest.zstd:
            content = chunks.split_planes(content, dtype.width)
        else:
            content = content.copy()  # The checksum must hold even if the tensor changes.
        if self._manifest.zstd:
            content = chunks.pack(content, run_bytes=count)  # A plane, or MXFP8's data.
        return _Encoded(chunk, content, chunks.checksum(content.data), statistics, has_negative)


def _write(
    writer: Writer, tensor: _Tensor, encoded: Iterator[_Encoded]
) -> tuple[_statistics.DirectionStatistics, bool]:
    """Takes the tensor's own chunks. Gives what they found, and whether any had a negative."""
    statistics, has_negative = [], False
    writer.begin(tensor.name, tensor.entry)
    for each in itertools.islice(encoded, len(tensor.chunks())):
        writer.write(each.chunk, each.content, each.checksum)
        statistics += each.statistics
        has_negative |= each.has_negative
    return _statistics.add_up(statistics, "rowwise"), has_negative


def _quantize(
    engine: Engine, values: Bytes, source: Source, scope: Scope
) -> tuple[Bytes, list[spec_pb2.Statistics]]:
    """Blocks run over the flattened values, so that every shape shrinks alike."""
    count = values.size // source.dtype.width
    plan = _options.plan_quantize((count,), source.dtype, report_errors=True)
    payload = np.empty(count + plan.sizes["rowwise_scales"], np.uint8)

    def write(start: int, offset: int, content: memoryview) -> None:
        payload[start + offset :][: len(content)] = np.frombuffer(content, np.uint8)

    readers = {"values": lambda start, stop: values[start:stop]}
    writers = {"rowwise_data": partial(write, 0), "rowwise_scales": partial(write, count)}
    return payload, engine(Work(plan, readers, writers), scope)


def _with_ties_alike(tensors: list[_Tensor]) -> list[_Tensor]:
    """A lossy copy would overwrite the exact one when both are loaded into one parameter."""
    exact = {tensor.source.memory: tensor.name for tensor in tensors if tensor.reason_to_keep}
    return [
        replace(tensor, reason_to_keep=f"tied to {exact[tensor.source.memory]!r}")
        if not tensor.reason_to_keep and tensor.source.memory in exact
        else tensor
        for tensor in tensors
    ]


def _matching(keep: Patterns, names: list[str]) -> set[str]:
    if keep is None:
        return set()
    matched = set()
    for pattern in keep if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]:
        try:
            found = set(filter(re.compile(pattern).search, names))
        except (re.error, TypeError) as error:
            raise InvalidArgumentError(
                f"keep has the invalid pattern {pattern!r}: {error}"
            ) from None
        if not found:
            warnings.warn(f"keep's pattern {pattern!r} matches no tensor", stacklevel=4)
        matched |= found
    return matched
