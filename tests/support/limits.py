"""Input far past the limits, and the memory in which it must be refused."""

import json
import resource

import pytest

from support.programs import BUILD_DIR

MAX_TEXT_BYTES = 100_000_000

_CACHE = BUILD_DIR / "CMakeCache.txt"
SANITIZED = _CACHE.exists() and "-fsanitize" in _CACHE.read_text()

needs_real_memory = pytest.mark.skipif(SANITIZED, reason="a sanitizer maps terabytes")


def cap_memory(pid: int = 0, mib: int = 1024) -> None:
    """Unlike RLIMIT_AS, this leaves out address space that is only reserved."""
    if not SANITIZED:  # A sanitizer maps terabytes.
        resource.prlimit(pid, resource.RLIMIT_DATA, (mib << 20, mib << 20))


def repeated(item: str, text_bytes: int = MAX_TEXT_BYTES - 1000) -> str:
    """A JSON list, by default as long as a file can hold."""
    return "[" + f"{item}," * (text_bytes // (len(item) + 1)) + f"{item}]"


def nested(depth: int) -> str:
    return "[" * depth + "]" * depth


def header(shape: str = "[0]", extra: str = "0", dtype: str = "BF16", **metadata: str) -> str:
    """Of one empty tensor. `extra` is the value of a field that readers ignore, two levels down."""
    entry = f'{{"dtype":"{dtype}","shape":{shape},"data_offsets":[0,0],"extra":{extra}}}'
    return f'{{"__metadata__":{json.dumps(metadata)},"x":{entry}}}'
