"""Other people's programs, and what becomes of a test that lacks one."""

import os
from pathlib import Path
from typing import NoReturn

import pytest

from support.programs import BUILD_DIR


def unavailable(reason: str) -> NoReturn:
    """Skips the test, except in CI, where a skip would go unseen."""
    if os.environ.get("MXQ_REQUIRE_TOOLS"):
        pytest.fail(reason)
    pytest.skip(reason)


def tool(name: str) -> Path:
    """One that scripts/fetch-tools installs."""
    path = BUILD_DIR / "tools" / "bin" / name
    if not path.is_file():
        unavailable(f"{name} is missing: scripts/fetch-tools installs it")
    return path
