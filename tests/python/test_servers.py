"""Several servers, failures, deadlines and closing."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest

import mxq
from mxq._source import Source
from support import reference
from support.server import wait_until
from support.tensors import gaussian
from support.wire import Metrics, wait_until_idle


@pytest.fixture(scope="module")
def x():
    return gaussian(6000, 4097)[:, 1:]  # Python reads a view, which lets `midway` in.


@pytest.fixture(scope="module")
def is_right(x):
    want = reference.quantize(x)[0].tobytes()
    return lambda q: q.rowwise_data.tobytes() == want


@pytest.fixture
def midway(monkeypatch):
    """midway(action) runs it once, when the client is about to read past a tensor's first half."""

    def arrange(action):
        read, once = Source.read, threading.Lock()

        def interrupted(source, start, stop):
            if stop > source.nbytes // 2 and once.acquire(blocking=False):
                action()
            return read(source, start, stop)

        monkeypatch.setattr(Source, "read", interrupted)

    return arrange


def bytes_in(server):
    return Metrics(server)("mxq_input_bytes_total")


def test_info(client, server, remote):
    (info,), want = client.info(), remote.json("info")
    assert (info.address, info.version, info.limits) == (
        server.address,
        want["version"],
        want["limits"],
    )
    assert list(info.features) == want["features"]
    assert [asdict(device) for device in info.devices] == want["devices"]
    assert mxq.__version__ == info.version


def test_a_large_tensor_is_spread_over_all_servers(start_server, x, is_right):
    servers = [start_server(), start_server()]
    with mxq.Client(", ".join(server.address for server in servers)) as client:
        assert is_right(client.quantize(x))
    assert min(map(bytes_in, servers)) > 0
    assert sum(map(bytes_in, servers)) == x.nbytes


def test_a_server_that_dies_midway(start_server, midway, x, is_right, caplog):
    doomed, survivor = start_server(), start_server()
    with mxq.Client([doomed.address, survivor.address], connections=1) as client:
        midway(doomed.kill)
        assert is_right(client.quantize(x))
        assert is_right(client.quantize(x))
    assert [doomed.address in record.message for record in caplog.records] == [True]


def test_the_first_call_after_an_outage_finds_the_server(start_server):
    server, x = start_server(), gaussian(2, 32)
    with mxq.Client(server.address) as client:
        want = client.quantize(x).rowwise_data.tobytes()
        server.kill()
        with pytest.raises(mxq.UnavailableError):
            client.quantize(x)
        start_server(f"--listen={server.address}")
        assert client.quantize(x).rowwise_data.tobytes() == want


def test_the_only_server_restarts_midway(start_server, midway, x, is_right):
    server = start_server()
    midway(lambda: (server.kill(), start_server(f"--listen={server.address}")))
    with mxq.Client(server.address) as client:
        before = client.info()[0].instance
        assert is_right(client.quantize(x))
        assert client.info()[0].instance != before


def test_a_server_that_comes_back_gets_work_again(start_server):
    absent, present = start_server(), start_server()
    absent.stop()
    with mxq.Client([absent.address, present.address]) as client:
        assert [info.address for info in client.info()] == [present.address]
        back = start_server(f"--listen={absent.address}")
        wait_until(lambda: client.quantize(gaussian(64)) and bytes_in(back))


def test_a_job_that_fails_is_done_again(start_server, x, is_right, caplog):
    server = start_server(name="tests/faulty_server")
    with mxq.Client(server.address) as client:
        server.process.send_signal(signal.SIGUSR2)
        assert is_right(client.quantize(x))
    assert "an injected fault" in caplog.text

    with mxq.Client(server.address, retry_seconds=0) as impatient:
        server.process.send_signal(signal.SIGUSR2)
        with pytest.raises(mxq.UnavailableError, match="an injected fault"):
            impatient.quantize(x)


def test_a_full_server_is_waited_for(start_server, x, is_right):
    server = start_server("--max-streams=1")
    with mxq.Client(server.address, connections=1) as client:
        assert is_right(client.quantize(x))
    assert Metrics(server)("mxq_requests_total", code="RESOURCE_EXHAUSTED") > 0


def test_no_server_at_the_start_fails_without_retries(tmp_path):
    address = f"unix:{tmp_path}/absent"
    with pytest.raises(mxq.UnavailableError) as caught:
        mxq.Client(address, retry_seconds=1e6, timeout_seconds=60).quantize(gaussian(64))
    assert caught.value.server == address
    assert isinstance(caught.value, ConnectionError)


def test_a_deadline_ends_retries_and_says_why(start_server):
    server = start_server()
    with mxq.Client(server.address, retry_seconds=1e6) as client:
        server.kill()
        with pytest.raises(
            mxq.DeadlineExceededError, match=f"{server.address}.*: the deadline passed"
        ):
            client.quantize(gaussian(64), timeout_seconds=1)


@pytest.mark.parametrize("rows", [1, 6000])
def test_a_deadline_on_a_frozen_server(start_server, freeze, x, is_right, rows, caplog):
    server = start_server()
    with mxq.Client(server.address) as client:
        with freeze(server), pytest.raises(TimeoutError):
            client.quantize(x[:rows], timeout_seconds=0.3)
        assert is_right(client.quantize(x))
    assert not caplog.records, "our own deadline is not the server's fault"


def test_closing_cancels_calls(start_server, midway, x):
    server = start_server()
    client = mxq.Client(server.address)
    midway(lambda: (client.close(), time.sleep(0.2)))
    for _ in range(2):
        with pytest.raises(mxq.CancelledError, match="the client is closed"):
            client.quantize(x)
    wait_until_idle(server)


def test_an_interrupt_leaves_the_client_usable(client, server, midway, x, is_right):
    midway(lambda: (os.kill(os.getpid(), signal.SIGINT), time.sleep(0.2)))
    with pytest.raises(KeyboardInterrupt):
        client.quantize(x)
    wait_until_idle(server)
    assert is_right(client.quantize(x))


def test_a_failure_to_read_the_tensor_is_raised_as_it_is(client, midway, x):
    def fail():
        raise MemoryError("on the GPU")

    for call in client.upload, lambda x: client.quantize(x, dbias=True):
        midway(fail)
        with pytest.raises(MemoryError, match="on the GPU"):
            call(x)


def test_a_call_that_fails_waits_for_its_last_read(client, midway, x):
    read = threading.Event()
    midway(lambda: (os.kill(os.getpid(), signal.SIGINT), time.sleep(0.3), read.set()))
    with pytest.raises(KeyboardInterrupt):
        client.upload(x)
    assert read.is_set()


def test_threads_share_a_client(client):
    arrays = [gaussian(rows, 1024, seed=rows) for rows in (1, 50, 1000, 3000, 4000) * 2]
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda x: client.dequantize(client.quantize(x)), arrays)
    for x, y in zip(arrays, results, strict=True):
        assert np.array_equal(y, reference.round_trip(x))


def test_a_forked_child_is_told_what_to_do(python, server):
    script = """if True:
        import os, mxq
        with mxq.Client() as client:
            if os.fork() == 0:
                try:
                    client.info()
                except RuntimeError as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()
            print(len(client.info()))
    """
    env = {"MXQ_SERVER": server.address, "GRPC_ENABLE_FORK_SUPPORT": "0"}
    assert python("-c", script, env=env).endswith("make a Client in each\n1\n")


def test_a_child_may_have_its_own_client_once_the_parents_is_closed(python, server):
    script = """if True:
        import multiprocessing, mxq, numpy as np

        def work(_=None):
            with mxq.Client(timeout_seconds=60) as client:
                return client.quantize(np.ones(1 << 23, np.float32)).shape

        work()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map(work, range(2)), work())
    """
    assert python("-c", script, env={"MXQ_SERVER": server.address}).split() == ["(8388608,)"] * 3


def test_a_daemon_thread_in_a_call_lets_python_end(python, start_server, freeze):
    script = """if True:
        import threading, time, mxq

        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)

        threading.Thread(target=mxq.Client().info, daemon=True).start()
        time.sleep(0.1)
        lingering = SlowToGo()
    """
    with freeze(server := start_server()):
        assert python("-c", script, env={"MXQ_SERVER": server.address}) == ""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "set MXQ_SERVER"),
        ({"server": "unix:a,,unix:b"}, "an address is ''"),
        ({"server": []}, "an address is ''"),
        ({"server": "localhost"}, "expected HOST:PORT"),
        ({"server": "http://localhost:1"}, "expected HOST:PORT"),
        ({"server": "unix:a\0b"}, "must be text"),
        ({"server": "unix:a", "connections": 0}, "0 connections were asked for"),
        ({"server": "unix:a", "connections": 2.5}, "a whole number"),
        ({"server": 50051}, "must be text"),
        ({"server": "unix:a", "retry_seconds": float("nan")}, "retry_seconds is nan"),
    ],
)
def test_wrong_arguments(arguments, cause):
    with pytest.raises(mxq.InvalidArgumentError, match=cause):
        mxq.Client(**arguments)
