"""The file that says which rank's file has each share of a state. It completes a save."""

import json
import re
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorProperties,
    TensorStorageMetadata,
)

from mxq import _native, _places
from mxq._checkpoint.loading import load
from mxq._checkpoint.method import Method
from mxq._checkpoint.saving import Save
from mxq._checkpoint.state import flatten
from mxq._errors import CheckpointError
from mxq._places import Place
from mxq._watch import Watch

NAME = "index.mxq"
RANK_FILE = re.compile(r"rank-[0-9]+\.mxq")
_VERSION = 1


class Share(NamedTuple):
    """Where a tensor's chunk, or an object's bytes, are."""

    rank: int
    file_checksum: str
    tensor: str


def file_of(rank: int) -> str:
    return f"rank-{rank}.mxq"


def write(folder: Place, metadata: Metadata, shares: dict[MetadataIndex, Share]) -> None:
    def share_of(fqn: str, offsets: Any) -> dict[str, Any]:
        share = shares[MetadataIndex(fqn, offsets)]
        return {"rank": share.rank, "tensor": share.tensor}

    def describe(fqn: str, item: Any) -> dict[str, Any]:
        if isinstance(item, BytesStorageMetadata):
            return share_of(fqn, None)
        chunks = [
            {"offsets": each.offsets, "sizes": each.sizes} | share_of(fqn, each.offsets)
            for each in item.chunks
        ]
        return {"size": item.size, "chunks": chunks}

    items = metadata.state_dict_metadata
    state = {
        "version": _VERSION,
        # As bytes it is compressed, and may be longer than a header.
        "items": json.dumps({fqn: describe(fqn, item) for fqn, item in items.items()}).encode(),
        "dtypes": {f: i.properties.dtype for f, i in items.items() if hasattr(i, "properties")},
        "checksums": {share.rank: share.file_checksum for share in shares.values()},
        "planner_data": metadata.planner_data,
        "dcp_version": getattr(metadata, "version", None),
    }
    written = Save(*flatten(state), _places.join(folder, NAME), Method()).write(Watch())
    # With this, `mxq inspect` finds a file that is lost.
    files = {file_of(share.rank): share.file_checksum for share in shares.values()}
    _native.write_listing(folder, files | {NAME: written.checksum}, Watch())


def read(folder: Place) -> Any:
    """The Metadata, whose `storage_data` has a Share by each index."""
    try:
        state = load(_places.join(folder, NAME))
    except FileNotFoundError:
        raise CheckpointError(
            f"{str(folder)!r} has no {NAME}: its save did not finish, or mxq.dcp did not write it"
        ) from None
    try:
        if state["version"] > _VERSION:
            raise CheckpointError(f"{str(folder)!r} needs a newer mxq")
        return _metadata_of(state)
    except (AttributeError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise CheckpointError(f"the index of {str(folder)!r} is invalid: {error!r}") from None


def _metadata_of(state: dict[str, Any]) -> Any:
    items, shares = {}, {}
    for fqn, item in json.loads(state["items"]).items():
        for each in item.get("chunks", [item]):
            share = Share(each["rank"], state["checksums"][each["rank"]], each["tensor"])
            shares[MetadataIndex(fqn, each.get("offsets"))] = share
        items[fqn] = (
            _tensor_of(item, state["dtypes"][fqn]) if "chunks" in item else BytesStorageMetadata()
        )
    metadata = Metadata(items, state["planner_data"], shares)
    metadata.version = state["dcp_version"]
    return metadata


def _tensor_of(item: dict[str, Any], dtype: Any) -> Any:
    chunks = [
        ChunkStorageMetadata(torch.Size(each["offsets"]), torch.Size(each["sizes"]))
        for each in item["chunks"]
    ]
    return TensorStorageMetadata(TensorProperties(dtype), torch.Size(item["size"]), chunks)
