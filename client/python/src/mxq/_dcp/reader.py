"""Reads what each rank asks for, and no more."""

import io
import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.distributed.checkpoint.planner import LoadItemType
from torch.distributed.checkpoint.storage import StorageReader

from mxq import _dtypes, _native, _places
from mxq._checkpoint.loading import open_file
from mxq._dcp import boxes, index
from mxq._dcp.folder import _InFolder, done
from mxq._errors import CheckpointError
from mxq._places import StrPath
from mxq._watch import Watch

_BATCH_BYTES = 4 * boxes.MOST_BYTES


class Reader(_InFolder, StorageReader):
    """For `dcp.load`, with any number of ranks."""

    def __init__(self, folder: StrPath | None = None, *, base: StrPath | None = None) -> None:
        """
        Args:
            folder: A path or a URL that `Writer` wrote.
            base: Where its base is, if that is not where it was.
        """
        super().__init__(folder)
        self._base = None if base is None else _places.fixed(base, "base")
        self._metadata: Any = None

    def read_metadata(self) -> Any:
        return index.read(self._folder)

    def set_up_storage_reader(self, metadata: Any, is_coordinator: bool, *args: Any) -> None:
        self._metadata = metadata

    def prepare_local_plan(self, plan: Any) -> Any:
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        return plans

    def read_data(self, plan: Any, planner: Any) -> Any:
        by_file = defaultdict(list)
        for item in plan.items:
            share = self._metadata.storage_data[item.storage_index]
            by_file[share.rank, share.file_checksum].append((item, share.tensor))
        for (rank, checksum), items in by_file.items():
            reader = _FileReader(self._open(rank, checksum), planner)
            for item, name in items:
                if item.type == LoadItemType.BYTE_IO:
                    reader.read_object(item, name)
                else:
                    stored = self._metadata.state_dict_metadata[item.storage_index.fqn]
                    reader.read_tensor(item, name, stored.properties.dtype)
            reader.flush()
        return done(None)

    def _open(self, rank: int, checksum: str) -> _native.CompressedFile:
        path = _places.join(self._folder, index.file_of(rank))
        file = open_file(path, self._base, Watch())
        if file.checksum() != checksum:
            raise CheckpointError(f"{str(path)!r} is from another save than its {index.NAME}")
        return file


class _FileReader:
    """Gathers reads, so that all cores have work, in bounded memory."""

    def __init__(self, file: _native.CompressedFile, planner: Any) -> None:
        self._file, self._planner = file, planner
        self._tensors = {
            name: (i, stored, shape) for i, (name, stored, shape) in enumerate(file.tensors())
        }
        self._ranges: list[tuple[int, int, int, int]] = []
        self._afterwards: list[Callable[[], object]] = []
        self._bytes = 0

    def read_object(self, item: Any, name: str) -> None:
        number, _, shape = self._tensors[name]
        found = self._request(number, 0, math.prod(shape))
        self._afterwards.append(lambda: self._planner.load_bytes(item, io.BytesIO(found.numpy())))

    def read_tensor(self, item: Any, name: str, dtype: Any) -> None:
        number, stored, shape = self._tensors[name]
        width = _dtypes.BY_STORED[stored].width
        corner, box = item.storage_offsets, item.lengths
        axes = zip(corner, box, shape, strict=True)
        if width != dtype.itemsize or any(at + size > whole for at, size, whole in axes):
            raise CheckpointError(f"tensor {name!r} is not as {index.NAME} describes it")
        target = self._planner.resolve_tensor(item).detach()
        for piece in boxes.cut(shape, corner, box, width):
            found = self._request(number, piece.first * width, piece.span * width)
            values = found.view(dtype).as_strided(piece.sizes, boxes.strides_of(shape))
            where = (slice(at, at + n) for at, n in zip(piece.offsets, piece.sizes, strict=True))
            self._afterwards.append(partial(target[(*where, ...)].copy_, values))
        self._afterwards.append(partial(self._planner.commit_tensor, item, target))

    def flush(self) -> None:
        self._file.restore(self._ranges, Watch())
        for step in self._afterwards:
            step()
        self._ranges, self._afterwards, self._bytes = [], [], 0

    def _request(self, number: int, start: int, size: int) -> Any:
        """Gives memory that the next flush fills."""
        if self._bytes + size > _BATCH_BYTES:
            self.flush()
        found = torch.empty(size, dtype=torch.uint8, device="cpu")
        self._ranges.append((number, start, start + size, found.data_ptr()))
        self._bytes += size
        return found
