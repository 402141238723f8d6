"""Other people's programs, as scripts/fetch-tools installs them."""

import os
from pathlib import Path

import pytest

from support.programs import BUILD_DIR


def tool(name: str) -> Path:
    """Without it, the test is skipped, except in CI."""
    path = BUILD_DIR / "tools" / "bin" / name
    if not path.is_file():
        missing = pytest.fail if os.environ.get("MXQ_REQUIRE_TOOLS") else pytest.skip
        missing(f"{name} is missing: scripts/fetch-tools installs it")
    return path
