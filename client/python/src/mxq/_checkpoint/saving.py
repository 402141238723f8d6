"""Compresses a state into a file, a few chunks at a time."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from mxq import _dtypes, _options, _statistics
from mxq._checkpoint import chunks, exactness, manifest, safetensors, staging, state
from mxq._checkpoint.manifest import CHUNK_BYTES, MAGIC, Chunk, Entry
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
        output_bytes: What they take in the file, without its header and manifest.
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
        exact = "rotated" if self.source.dtype == _dtypes.BF16 else "exact"
        return Entry(
            self.source.dtype, self.source.shape, exact if self.reason_to_keep else "mxfp8"
        )

    def chunks(self) -> list[tuple["_Tensor", range]]:
        return [(self, chunk) for chunk in self.entry.cut(CHUNK_BYTES)]


@dataclass(frozen=True)
class _Encoded:
    content: Bytes
    checksum: str
    statistics: list[spec_pb2.Statistics]
    survey: exactness.Survey | None


class Save:
    """Making one finds all that is wrong with the arguments. `run` does the work."""

    def __init__(
        self,
        nested: object,
        path: Path,
        *,
        zstd: bool,
        lossy: Patterns,
        keep: Patterns,
        overwrite: bool,
    ) -> None:
        self._path = path.absolute()  # The working folder may change before `run`.
        self._zstd, self._overwrite = zstd, overwrite
        staging.find_replaced(self._path, overwrite)
        text, leaves = state.flatten(nested)
        paths = [leaf.path for leaf in leaves]
        named, kept = _matching("lossy", lossy, paths), _matching("keep", keep, paths)

        def reason_to_keep(leaf: state.Leaf) -> str | None:
            if leaf.path not in named:
                return "not named by lossy"
            if leaf.path in kept:
                return "matches keep"
            return exactness.reason_by_header(leaf.path, leaf.tensor)

        self._tensors = _with_ties_alike(
            [_Tensor(leaf.name, leaf.tensor, reason_to_keep(leaf)) for leaf in leaves]
        )
        self._header = safetensors.encode(
            {"format": "pt", state.STATE_KEY: text}, {leaf.name: leaf.tensor for leaf in leaves}
        )

    def snapshot(self) -> None:
        for tensor in self._tensors:
            tensor.source.snapshot()

    def run(self, engine: Engine, chunks_at_once: int, scope: Scope) -> SaveReport:
        entries, lossy, exact = {}, {}, {}
        with staging.publishing(self._path, self._overwrite) as file, Crew(scope) as crew:
            lead = _append(file, memoryview(MAGIC + self._header))
            encode = partial(self._encode, engine, crew.scope)
            every_chunk = (chunk for tensor in self._tensors for chunk in tensor.chunks())
            encoded = crew.map(encode, every_chunk, chunks_at_once)

            for tensor in self._tensors:
                start = file.tell()
                entry, surveys, found = _write(file, tensor, encoded)
                if entry.lossy and (reason := exactness.reason_by_values(surveys, found)):
                    tensor = replace(tensor, reason_to_keep=reason)
                    file.truncate(file.seek(start))
                    again = crew.map(encode, tensor.chunks(), chunks_at_once)
                    entry, _, _ = _write(file, tensor, again)
                entries[tensor.name] = entry
                if tensor.reason_to_keep:
                    exact[tensor.name] = tensor.reason_to_keep
                else:
                    lossy[tensor.name] = found.relative_rms_error or 0.0
            trailer = _append(file, memoryview(manifest.encode_trailer(self._header, entries)))
            scope.check()
        return SaveReport(
            path=self._path,
            lossy=lossy,
            exact=exact,
            input_bytes=sum(tensor.source.nbytes for tensor in self._tensors),
            output_bytes=trailer.start - lead.stop,
        )

    def _encode(self, engine: Engine, scope: Scope, job: tuple[_Tensor, range]) -> _Encoded:
        tensor, chunk = job
        width = tensor.source.dtype.width
        content = tensor.source.read(chunk.start, chunk.stop)
        statistics: list[spec_pb2.Statistics] = []
        survey = None
        if tensor.entry.lossy:
            survey = exactness.Survey(tensor.source, content)
            content, statistics = _quantize(engine, content, tensor.source, scope)
        if self._zstd:
            payload = (
                content if survey else chunks.split_planes(content, width, tensor.entry.rotated)
            )
            frame = chunks.pack(payload, run_bytes=len(chunk) // width)  # A plane, or MXFP8's data.
            content = frame if frame.size < payload.size else content
        if content.size == len(chunk):
            content = content.copy()  # The checksum must hold even if the tensor changes.
        return _Encoded(content, chunks.checksum(content.data), statistics, survey)


def _write(
    file: BinaryIO, tensor: _Tensor, encoded: Iterator[_Encoded]
) -> tuple[Entry, list[exactness.Survey], _statistics.DirectionStatistics]:
    """Takes the tensor's own chunks. Gives its entry, and what they found."""
    entry, surveys, statistics = tensor.entry, [], []
    for each in itertools.islice(encoded, len(tensor.chunks())):
        entry.chunks.append(Chunk(each.checksum, [_append(file, each.content.data)]))
        surveys += [each.survey] if each.survey else []
        statistics += each.statistics
    return entry, surveys, _statistics.add_up(statistics, "rowwise")


def _append(file: BinaryIO, content: memoryview) -> range:
    start = file.tell()
    while content:
        content = content[file.write(content) :]
    return range(start, file.tell())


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


def _matching(option: str, patterns: Patterns, names: list[str]) -> set[str]:
    if patterns is None:
        return set()
    if isinstance(patterns, str) or not isinstance(patterns, Iterable):
        patterns = [patterns]
    matched = set()
    for pattern in patterns:
        if pattern == "":  # It would match all, and reads like none.
            raise InvalidArgumentError(f"{option} has an empty pattern; '.*' matches all")
        try:
            found = set(filter(re.compile(pattern).search, names))
        except (re.error, TypeError) as error:
            raise InvalidArgumentError(
                f"{option} has the invalid pattern {pattern!r}: {error}"
            ) from None
        if not found:  # A mistyped `keep` would cost the tensors that it was meant for.
            raise InvalidArgumentError(f"{option}'s pattern {pattern!r} matches no tensor")
        matched |= found
    return matched
