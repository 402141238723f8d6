"""What a writer and a reader share."""

import os
from typing import Any

import torch

from mxq import _places
from mxq._errors import InvalidArgumentError
from mxq._places import Place, StrPath


class _InFolder:
    def __init__(self, folder: StrPath | None) -> None:
        self._given: Place | None = None
        self.reset(folder)

    def reset(self, checkpoint_id: StrPath | None = None) -> None:
        """DCP calls this with the `checkpoint_id` of each call, which then names the folder."""
        if checkpoint_id is not None:
            self._given = _places.fixed(checkpoint_id, "folder")

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: object) -> bool:
        return isinstance(checkpoint_id, str | os.PathLike)

    @property
    def _folder(self) -> Place:
        if self._given is None:
            raise InvalidArgumentError("there is no folder; pass one, or a checkpoint_id")
        return self._given


def done(result: object) -> Any:
    future = torch.futures.Future()
    future.set_result(result)
    return future
