"""What `calibrate` and `evaluate` both take."""

import re
from dataclasses import dataclass
from typing import Any

from mxq._errors import InvalidArgumentError
from mxq._places import StrPath

TOKENS = 16_384
CONTEXT_OF_A_FILE = 2048
CONTEXT_OF_OWN_TEXT = 256  # Each token of it takes a pass through the model.


@dataclass(frozen=True)
class Options:
    text: StrPath | None
    tokens: int | None
    context: int | None
    seed: int
    device: Any
    revision: str | None
    trust_remote_code: bool
    force: bool

    def __post_init__(self) -> None:
        for name, least in ("tokens", 2), ("context", 2), ("seed", 0):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and least <= value < 2**31):
                raise InvalidArgumentError(
                    f"{name} is {value!r}; expected a whole number from {least} to {2**31 - 1}"
                )
        if not re.fullmatch(r"auto|cpu|(cuda|hip)(:\d{1,2})?", self.device_name):
            raise InvalidArgumentError(
                f"device is {self.device!r}; expected auto, cpu, cuda:N or hip:N"
            )

    @property
    def device_name(self) -> str:
        return "auto" if self.device is None else str(self.device)
