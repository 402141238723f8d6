"""Writes a file for each rank, and then the index."""

import errno
from dataclasses import replace
from typing import Any

from torch.distributed.checkpoint.storage import StorageWriter, WriteResult

from mxq import _places
from mxq._checkpoint.method import Method, Patterns, Preset
from mxq._checkpoint.saving import Save, SaveReport
from mxq._checkpoint.state import flatten
from mxq._client import Client
from mxq._dcp import index
from mxq._dcp.folder import _InFolder, done
from mxq._errors import CheckpointError, InvalidArgumentError
from mxq._places import StrPath
from mxq._watch import Watch


class Writer(_InFolder, StorageWriter):
    """For `dcp.save` and `dcp.async_save`. The checkpoint exists once every rank is done.

    Attributes:
        report: What this rank last wrote, or None.
    """

    report: SaveReport | None

    def __init__(
        self,
        folder: StrPath | None = None,
        *,
        base: StrPath | None = None,
        preset: Preset = "exact",
        keep: Patterns = None,
        device: Any = "cpu",
        client: Client | None = None,
    ) -> None:
        """
        Args:
            folder: A path or a URL that all ranks share, and that holds no whole checkpoint.
            base: An earlier such folder. Shares that are cut as they were there gain from it.
            preset, keep, device: As for `mxq.save`.
            client: Compute MXFP8 on its servers instead of on `device`.
        """
        super().__init__(folder)
        self._base = None if base is None else _places.fixed(base, "base")
        self._method = Method(preset, keep=keep, engine=client._session if client else device)
        self.report = None

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise InvalidArgumentError("without collectives, no rank could know that all are done")

    def prepare_local_plan(self, plan: Any) -> Any:
        _places.make_folder(self._folder)
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        """It runs on one rank, before any writes."""
        if all(getattr(plan, "usable", True) for plan in plans):  # A cached plan comes empty.
            self._method.check_patterns([item.index.fqn for plan in plans for item in plan.items])
        names = _places.names_in(self._folder)
        if index.NAME in names:
            raise FileExistsError(errno.EEXIST, f"{str(self._folder)!r} already holds a checkpoint")
        self._check_base()
        for name in filter(index.RANK_FILE.fullmatch, names):  # Of a save that did not finish.
            _places.remove(_places.join(self._folder, name))
        return [replace(plan, storage_data=rank) for rank, plan in enumerate(plans)]

    def write_data(self, plan: Any, planner: Any) -> Any:
        self.report = None
        if not plan.items:
            return done([])
        shares = {_name_of(item): planner.resolve_data(item) for item in plan.items}
        text, leaves = flatten(shares, "save that part of the state with dcp.FileSystemWriter")
        pairs = list(zip(plan.items, leaves, strict=True))
        leaves = [leaf._replace(path=item.index.fqn) for item, leaf in pairs]
        path = _places.join(self._folder, index.file_of(plan.storage_data))
        self.report, checksum, _ = Save(text, leaves, path, self._method).write(Watch(), self._base)
        return done(
            [
                WriteResult(
                    item.index,
                    leaf.tensor.nbytes,
                    index.Share(plan.storage_data, checksum, leaf.name),
                )
                for item, leaf in pairs
            ]
        )

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        shares = {each.index: each.storage_data for rank in results for each in rank}
        index.write(self._folder, metadata, shares)

    def _check_base(self) -> None:
        """The files of a save that did not finish will be replaced by the next try."""
        try:
            names = _places.names_in(self._base) if self._base else []
        except NotADirectoryError:
            return
        if any(map(index.RANK_FILE.fullmatch, names)) and index.NAME not in names:
            raise CheckpointError(f"the base {str(self._base)!r} is a save that did not finish")


def _name_of(item: Any) -> str:
    """The same from save to save, so that a base has it too."""
    tensor = item.tensor_data
    if tensor is None or tensor.chunk.sizes == tensor.size:
        return str(item.index.fqn)
    return f"{item.index.fqn}@{','.join(map(str, tensor.chunk.offsets))}"
