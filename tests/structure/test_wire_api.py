"""The wire API follows buf's rules, and only grows."""

import shutil
import subprocess

from support.programs import REPOSITORY
from support.tools import tool

PROTO = REPOSITORY / "proto"
# After an addition: buf build proto --exclude-source-info --exclude-imports --output <this>
PROMISED = REPOSITORY / "tests" / "fixtures" / "wire-api.binpb"


def buf(*arguments):
    return subprocess.run([tool("buf"), *arguments], capture_output=True, text=True, timeout=120)


def test_passes_lint():
    result = buf("lint", PROTO)
    assert result.returncode == 0, result.stdout + result.stderr


def test_keeps_all_that_was_promised():
    result = buf("breaking", PROTO, "--against", PROMISED)
    assert result.returncode == 0, result.stdout + result.stderr


def test_all_of_it_is_promised():
    result = buf("breaking", PROMISED, "--against", PROTO, "--config", PROTO / "buf.yaml")
    assert result.returncode == 0, f"add this to {PROMISED}:\n{result.stdout}{result.stderr}"


def test_a_renamed_field_is_caught(tmp_path):
    spec = shutil.copytree(PROTO, tmp_path / "proto") / "mxq" / "v1" / "spec.proto"
    spec.write_text(spec.read_text().replace(" group_rows =", " rows_of_groups ="))
    result = buf("breaking", tmp_path / "proto", "--against", PROMISED)
    assert result.returncode != 0
    assert "rows_of_groups" in result.stdout
