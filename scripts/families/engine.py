"""What the survey needs of an engine. Each has a module here, with a class `Original`."""

import importlib
from pathlib import Path
from typing import Any, Protocol

from families.tracing import Marks, Module

NAMES = ["transformers", "vllm", "sglang"]

FORMATS = {
    "compressed-tensors": ["mxfp8", "mxfp4", "nvfp4", "fp8-channel", "fp8-block"],
    "modelopt": ["mxfp8", "nvfp4", "fp8-channel", "fp8-block"],
    "fp8": ["mxfp8", "fp8-block"],
    "gpt-oss": ["mxfp4"],
}


class Original(Protocol):
    """An unquantized model, as the engine loads it. Making one raises if the engine cannot."""

    def __init__(self, folder: Path) -> None: ...

    def modules(self, marks: Marks) -> list[Module]: ...

    def check(self, converted: Path) -> dict[str, Any]:
        """Loads a conversion of it, and raises unless that is right. Gives what it saw."""


class Engine(Protocol):
    VERSION: str
    FORMATS: dict[str, list[str]]  # By dialect: those in which it can read any model.
    Original: type[Original]


def start(name: str) -> Engine:
    engine: Any = importlib.import_module(f"families.in_{name}")
    return engine  # type: ignore[no-any-return]
