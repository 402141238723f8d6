"""`local_server`."""

import signal
from pathlib import Path

import pytest

import mxq
from support.programs import DEVICE, program
from support.server import wait_until
from support.tensors import gaussian


def runs(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[0] != "Z"
    except OSError:
        return False


def test_it_serves_for_the_length_of_the_block():
    with (
        mxq.local_server(device=DEVICE, staging_mib=128) as server,
        mxq.local_server(device=DEVICE) as second,
        mxq.Client(server.address) as client,
    ):
        assert client.quantize(gaussian(64)).shape == (64,)
        assert client.info()[0].devices[0].staging_limit_bytes == 128 << 20
        assert runs(server.pid)
    assert not runs(server.pid)
    assert not runs(second.pid)


def test_a_server_that_does_not_start_says_why(server):
    with pytest.raises(mxq.InvalidArgumentError, match="--colour"), mxq.local_server(colour="; x"):
        pass
    taken = mxq.local_server(device=DEVICE, listen=server.address)
    with pytest.raises(mxq.UnavailableError, match="the port is in use"), taken:
        pass


def test_the_program_is_found_or_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with mxq.local_server(device=DEVICE) as server:
        assert runs(server.pid), "the package has its own"
    with (
        pytest.raises(FileNotFoundError, match="not a program"),
        mxq.local_server(program="absent"),
    ):
        pass
    with mxq.local_server(program=program("mxq-server"), device=DEVICE) as server:
        assert server.metrics_url.startswith("http://127.0.0.1:")


def test_it_outlives_ctrl_c_but_not_its_owner(python):
    script = """if True:
        import os, signal, time, mxq
        with mxq.local_server(device="cpu") as server:
            try:
                os.killpg(0, signal.SIGINT)
                time.sleep(60)
            except KeyboardInterrupt:
                time.sleep(0.2)
            print(len(mxq.Client(server.address).info()), server.pid, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
    """
    answered, pid = python("-c", script, status=-signal.SIGKILL, start_new_session=True).split()
    assert answered == "1"
    wait_until(lambda: not runs(pid))


@pytest.mark.parametrize("fork_support", ["0", "1"])
def test_it_starts_beside_open_channels(python, server, fork_support):
    script = """if True:
        import mxq
        with mxq.Client() as client:
            for _ in range(10):
                with mxq.local_server(device="cpu") as server, mxq.Client(server.address) as other:
                    print(len(client.info() + other.info()), end="")
    """
    env = {"MXQ_SERVER": server.address, "GRPC_ENABLE_FORK_SUPPORT": fork_support}
    assert python("-c", script, env=env) == "2" * 10
