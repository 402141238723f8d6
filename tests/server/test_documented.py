"""The manual's examples for a server, and the first release's, run as they stand."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.manual import blocks
from support.programs import BUILD_DIR, REPOSITORY
from support.tools import tool


@pytest.fixture(params=["docs", "tests/fixtures/manual-v1"])
def examples(request, server):
    """examples(language) gives the page's blocks."""
    page = (REPOSITORY / request.param / "server.md").read_text()
    page = page.replace("127.0.0.1:50051", server.address)
    return lambda language: blocks(page, language)


def output_of(*command, cwd, folder):
    env = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    return subprocess.check_output(command, cwd=cwd, env=env, text=True, timeout=120)


def test_grpcurl(examples, tmp_path):
    (example,) = [block for block in examples("sh") if "grpcurl" in block]
    reply = json.loads(
        output_of("bash", "-ec", example, cwd=tmp_path, folder=tool("grpcurl").parent)
    )
    assert reply["rowwise_data"] == {"content": "cHg="}  # 0x70, 0x78.
    assert reply["rowwise_scales"] == {"content": "eA=="}  # 120.


def test_grpcio(examples, tmp_path):
    shutil.copytree(REPOSITORY / "proto" / "mxq", tmp_path / "proto" / "mxq")
    (generate,) = [block for block in examples("sh") if "grpc_tools" in block]
    python = {"cwd": tmp_path, "folder": Path(sys.executable).parent}
    output_of("bash", "-ec", generate, **python)
    printed = output_of(sys.executable, "-c", "\n".join(examples("python")), **python)
    assert printed == "16777216 524288\nTrue\n[2, 3] {32.0}\n"


def test_tls_and_a_token(start_server, tmp_path, monkeypatch):
    page = (REPOSITORY / "docs/operations.md").read_text().replace("HOST", "localhost")
    (example,) = [block for block in blocks(page, "sh") if "openssl" in block]
    *prepare, serve, connect = example.splitlines()
    monkeypatch.chdir(tmp_path)
    subprocess.run(["bash", "-ec", "\n".join(prepare)], check=True)
    server = start_server(*serve.replace("0.0.0.0:50051", "127.0.0.1:0").split()[1:])
    connect = connect.replace("50051", server.address.rpartition(":")[2])
    printed = output_of("bash", "-ec", f"{connect} --json", cwd=tmp_path, folder=BUILD_DIR)
    assert "operation:matmul" in printed
