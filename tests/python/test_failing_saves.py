"""Whichever call of the file system fails, or is the process's last, no checkpoint is lost."""

from pathlib import Path

import pytest

from support.limits import SANITIZED
from support.programs import REPOSITORY, program


@pytest.mark.skipif(SANITIZED, reason="a sanitizer must be the first library")
@pytest.mark.parametrize("writer", ["Files", "Series", "Distributed"])
def test_each_call_fails_and_kills(python, tmp_path, writer):
    env = {
        "LD_PRELOAD": str(program("tests/libfailing_libc.so")),
        "PYTHONPATH": str(REPOSITORY / "tests"),
    }
    printed = python(Path(__file__).with_name("failing_saves.py"), writer, tmp_path, env=env)
    print(printed)
    failed, killed = (
        dict(each.split("=") for each in line.split()) for line in printed.splitlines()
    )
    for call in "open", "write", "sync", "rename":
        assert int(failed[call]) > 0 < int(killed[call])
