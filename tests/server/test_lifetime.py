"""Starting, stopping, and a device that fails."""

import queue
import resource
import signal
import time

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support.limits import cap_memory, needs_real_memory
from support.programs import DEVICE
from support.server import failed_start, wait_until
from support.wire import Stubs, join_chunks, messages, quantize_stream, refusal, spec

SERVING = health_pb2.HealthCheckResponse.SERVING
NOT_SERVING = health_pb2.HealthCheckResponse.NOT_SERVING
UNAVAILABLE = grpc.StatusCode.UNAVAILABLE
FAULTY = "tests/faulty_server"


def watch_health(address):
    stub = health_pb2_grpc.HealthStub(grpc.insecure_channel(address))
    statuses = (each.status for each in stub.Watch(health_pb2.HealthCheckRequest(), timeout=60))
    assert next(statuses) == SERVING
    return statuses


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--device", "cuda:99"], 1, "cuda:99 is not available"),
        (["--device", "cpu,hip:99"], 1, "hip:99 is not available"),
        (["--device", "tpu"], 2, 'unknown device "tpu"'),
        (["--device", "cpu,"], 2, 'unknown device ""'),
        (["--device", "cpu:1,cpu:1"], 2, "cpu:1 is named twice"),
        (["--metrics-listen", "9464"], 2, "expected HOST:PORT"),
        (["--listen", "50051"], 2, "expected HOST:PORT"),
        (["--listen", "unix:/" + "x" * 200], 2, "expected 1 to 107"),
        (["--listen", "unix:/no/such/folder/socket"], 1, "its folder cannot be written"),
        (["--max-idle-seconds", "0"], 2, "--max-idle-seconds"),
    ],
)
def test_bad_flags(flags, status, cause):
    assert cause in failed_start(*flags, status=status)


def test_the_fixture_shows_why_a_flag_was_refused(start_server):
    with pytest.raises(AssertionError, match="not expected: --no-such-flag"):
        start_server("--no-such-flag")


def test_ports_are_not_shared(server):
    metrics_address = server.metrics_url.split("/")[2]
    for flag, address in [
        ("--listen", server.address),
        ("--health-listen", server.address),
        ("--metrics-listen", metrics_address),
    ]:
        assert f'"{address}": the port is in use' in failed_start(flag, address)


def test_a_socket_is_not_shared_but_a_dead_servers_is_taken_over(
    start_server, tmp_path, values, expected
):
    flags = ("--listen", f"unix:{tmp_path}/socket")
    first = start_server(*flags, "--listen", "127.0.0.1:0")
    assert "the socket is in use" in failed_start(*flags)
    for address in first.addresses:
        assert Stubs(first, grpc.insecure_channel(address)).quantize(values) == expected
    first.kill()
    assert Stubs(start_server(*flags)).quantize(values) == expected


def test_a_file_is_not_replaced_by_a_socket(tmp_path):
    (tmp_path / "notes").write_text("precious")
    assert "the path is taken" in failed_start("--listen", f"unix:{tmp_path}/notes")
    assert (tmp_path / "notes").read_text() == "precious"


def test_sigterm_lets_calls_finish_and_takes_no_more(start_server, values, expected):
    server = start_server("--grace-seconds=600", "--health-listen=127.0.0.1:0")
    stubs = Stubs(server)
    watches = [watch_health(server.address), watch_health(server.health_address)]
    first, *rest = quantize_stream(spec(*values.shape), values.tobytes())
    requests = queue.SimpleQueue()
    requests.put(first)
    call = stubs.quantization.StreamQuantize(iter(requests.get, None))
    assert next(call).HasField("header")

    server.process.terminate()
    assert [next(watch) for watch in watches] == [NOT_SERVING] * 2
    assert "stopping" in refusal(lambda: stubs.quantize(values), UNAVAILABLE)
    for request in [*rest, None]:
        requests.put(request)

    assert join_chunks(call)["PART_ROWWISE_DATA"] == expected
    assert server.process.wait(60) == 0  # Long before the grace period ends.


def test_sigterm_ends_an_open_stream_after_the_grace_period(start_server, stall):
    server = start_server("--grace-seconds", "1")
    call = stall(Stubs(server))
    start = time.monotonic()
    assert server.stop() == 0
    assert 1 <= time.monotonic() - start < 10
    assert "stopping" in refusal(lambda: next(call), UNAVAILABLE)


def test_a_second_signal_cuts_the_grace_period_short(start_server, stall):
    server = start_server("--grace-seconds=600")
    call = stall(Stubs(server))
    server.process.send_signal(signal.SIGINT)
    wait_until(lambda: server.events("stopping"))
    assert server.stop() == 0
    refusal(lambda: next(call), UNAVAILABLE)


@needs_real_memory
def test_a_server_that_can_start_no_more_threads_stops_cleanly(start_server):
    server = start_server("--device=cpu")
    cap_memory(server.process.pid, mib=(server.writable_memory() >> 20) + 1)
    assert server.stop() == 0, server.log()


@needs_real_memory
@pytest.mark.parametrize("mib", [8, 80], ids=["before its log", "after it"])
def test_a_server_that_runs_out_of_memory_says_so(mib):
    def cap():
        resource.setrlimit(resource.RLIMIT_STACK, (8 << 20, 8 << 20))
        cap_memory(mib=mib)

    assert "out of memory" in failed_start("--device=cpu", preexec_fn=cap)


def test_a_device_that_gives_wrong_bytes_never_listens():
    error = failed_start(name=FAULTY, env={"MXQ_FAULT": "wrong-bytes"})
    assert "failed its self-test: byte 0 of rowwise_data is 0xA5, and should be 0x78" in error


@pytest.mark.skipif(DEVICE.startswith("hip"), reason="ROCm ends the process on an illegal access")
@pytest.mark.parametrize("found_by", ["a call", "the periodic test"])
def test_a_dead_device_means_not_serving_and_a_failure(start_server, values, found_by):
    server = start_server("--health-listen=127.0.0.1:0", name=FAULTY)
    watches = [watch_health(server.address), watch_health(server.health_address)]
    server.process.send_signal(signal.SIGUSR1)
    if found_by == "a call":
        refusal(lambda: Stubs(server).quantize(values), UNAVAILABLE)

    assert [next(watch) for watch in watches] == [NOT_SERVING] * 2
    assert server.process.wait(60) == 1
    assert "failed its self-test" in server.events("failed")[0]["error"]


def test_one_failed_job_fails_only_its_call(start_server, values, expected):
    server = start_server(name=FAULTY)
    stubs = Stubs(server)
    server.process.send_signal(signal.SIGUSR2)
    request = messages.QuantizeRequest(spec=spec(1), values={"content": bytes(2)})
    assert "an injected fault" in refusal(lambda: stubs.quantization.Quantize(request), UNAVAILABLE)
    assert stubs.quantize(values) == expected
    assert server.stop() == 0
