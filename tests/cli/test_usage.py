"""What all commands share: flags, exit status, and the choice of an engine."""

import os
import pty
import re
import socket

import pytest

from support.programs import DEVICE, Mxq
from support.tensors import gaussian
from support.wire import Metrics


@pytest.fixture
def absent_server():
    """An address that is reserved for this test, and where nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def test_version_and_help():
    assert re.fullmatch(r"mxq \d+\.\d+\.\d+\n", Mxq().run("--version").stdout)
    assert "dequantize" in Mxq().run("--help").stdout
    assert "--weights-only" in Mxq().run("convert", "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "a command is required"),
        ("quantise", 'unexpected argument "quantise"'),
        ("quantize in", "OUT is required"),
        ("quantize in out --fast\x1b", r'unexpected argument "--fast\x1b"'),
        ("quantize in out --element e3m4", 'not "e3m4"'),
        ("quantize in out --element e5m2 --rule compressed-tensors", "e4m3 only"),
        ("quantize in out --groups 1,x", '"x" is not a number of rows'),
        ("quantize in out --groups=-1", '"-1" is not a number of rows'),
        ("quantize in out --dact gelu", "--act-input"),
        ("quantize in out --act-input a", "--dact"),
        ("quantize in out --act gelu --dact gelu --act-input a", "excludes"),
        ("dequantize in out --direction both", "expected rowwise|colwise"),
        ("convert in out --dialect gguf", "expected compressed-tensors"),
        ("info --device tpu", '"tpu"'),
        ("info --device cpu --server a", "excludes"),
        ("info --server ,", "empty address"),
    ],
)
def test_a_wrong_call_exits_with_2(arguments, cause, tmp_path):
    assert cause in Mxq().error(*arguments.split(), status=2, cwd=tmp_path)


def test_info(mxq):
    info = mxq.json("info")
    assert info["devices"][0]["name"].startswith(DEVICE)
    assert "element:e4m3" in info["features"]
    assert info["limits"]["max_groups"] >= 65536
    assert re.search(f"version +{info['version']}", mxq.run("info").stdout)


def test_the_environment_names_a_server_unless_a_flag_says_otherwise(embedded, server):
    def is_remote(mxq, servers):
        return mxq.json("info", env={"MXQ_SERVER": servers})["limits"]["max_request_bytes"] > 0

    assert is_remote(Mxq(), server.address)
    assert not is_remote(Mxq(), "")
    assert not is_remote(embedded, server.address)


def test_two_servers_give_the_same_bytes_as_none(embedded, start_server, save, out):
    source = save({f"x{seed}": gaussian(40, 96, seed=seed) for seed in range(20)})
    embedded.run("quantize", source, out)
    want = out.read_bytes()
    out.unlink()
    servers = start_server(), start_server()
    Mxq("--server", ", ".join(each.address for each in servers)).run("quantize", source, out)
    assert out.read_bytes() == want
    assert all(Metrics(each)("mxq_input_bytes_total") for each in servers)


def test_an_absent_server_is_an_error(refuse, save, absent_server):
    message = refuse("quantize", save({"x": gaussian(32)}), mxq=Mxq("--server", absent_server))
    assert absent_server in message


def test_an_absent_device_is_an_error(refuse, save):
    assert "cuda:99" in refuse("quantize", save({"x": gaussian(32)}), mxq=Mxq("--device=cuda:99"))


def test_progress_goes_to_a_terminal_only(embedded, save, out):
    source = save({"x": gaussian(32)})
    assert embedded.run("quantize", source, out).stderr == ""
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0), open(terminal, "wb"):  # noqa: PTH123
        embedded.run("quantize", source, out, "--force", stderr=terminal)
        assert b"% of 64 B" in os.read(screen, 4096)


def test_a_loopback_server_is_reached_without_the_proxy(remote):
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # It never listens, so a call through it fails.
        env = {"https_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}"}
        assert remote.json("info", env=env | {"no_proxy": "", "no_grpc_proxy": ""})["devices"]
