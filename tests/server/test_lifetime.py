"""Starting, sharing staging memory, cancelling and stopping."""

import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from support import reference, tensors
from support.programs import program
from support.wire import Metrics, join_chunks, messages, quantize_stream, refusal, services, spec

VALUES = tensors.gaussian(1500, 4096)


def connect(server):
    return services.QuantizationServiceStub(grpc.insecure_channel(server.address))


def quantize(stub, **options) -> bytes:
    responses = stub.StreamQuantize(
        quantize_stream(spec(*VALUES.shape), VALUES.tobytes()), **options
    )
    return join_chunks(responses)["PART_ROWWISE_DATA"]


@pytest.fixture(scope="module")
def expected():
    return reference.quantize(VALUES)[0].tobytes()


@pytest.fixture
def stall():
    """stall(stub) opens a large call that sends no bytes."""
    released = threading.Event()

    def requests():
        yield messages.StreamQuantizeRequest(spec=spec(1 << 30))
        released.wait(120)

    def start(stub):
        call = stub.StreamQuantize(requests())
        assert next(call).HasField("header")
        return call

    yield start
    released.set()


def wait_until_idle(server):
    deadline = time.monotonic() + 60
    while Metrics(server)("mxq_requests_in_flight") > 0:
        assert time.monotonic() < deadline, "calls are still in flight"
        time.sleep(0.02)


def failed_start(*flags: str) -> subprocess.CompletedProcess:
    defaults = {"--listen": "127.0.0.1:0", "--metrics-listen": "127.0.0.1:0"}
    chosen = defaults | dict(zip(flags[::2], flags[1::2], strict=True))
    command = [program("mxq-server"), *(f"{flag}={value}" for flag, value in chosen.items())]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--device", "cuda:99"], 1, "cuda:99 is not available"),
        (["--device", "hip:99"], 1, "hip:99 is not available"),
        (["--device", "tpu"], 2, 'unknown device "tpu"'),
        (["--metrics-listen", "9464"], 2, "expected HOST:PORT"),
    ],
)
def test_bad_flags(flags, status, cause):
    result = failed_start(*flags)
    assert result.returncode == status
    assert cause in result.stderr


def test_ports_are_not_shared(server):
    metrics_address = server.metrics_url.split("/")[2]
    for flags in (["--listen", server.address], ["--metrics-listen", metrics_address]):
        result = failed_start(*flags)
        assert result.returncode == 1
        assert f'"{flags[1]}": the port is in use' in result.stderr


def test_more_calls_than_fit_take_turns(start_server, expected):
    stub = connect(start_server("--staging-mib", "64"))
    with ThreadPoolExecutor(12) as pool:
        results = pool.map(lambda _: quantize(stub, timeout=120) == expected, range(24))
    assert all(results)


def test_a_call_waits_for_staging_until_another_is_cancelled(start_server, stall, expected):
    stub = connect(start_server("--staging-mib", "64"))
    holders = [stall(stub), stall(stub)]
    refusal(lambda: quantize(stub, timeout=0.5), grpc.StatusCode.DEADLINE_EXCEEDED)
    holders[0].cancel()
    assert quantize(stub, timeout=60) == expected


def test_a_call_that_could_never_fit_is_refused(start_server):
    stub = connect(start_server("--staging-mib", "64"))
    wanted = spec(128, 1 << 20, encoding={"direction": "DIRECTION_COLWISE"})
    message = refusal(
        lambda: list(stub.StreamQuantize(quantize_stream(wanted, b""))),
        grpc.StatusCode.FAILED_PRECONDITION,
    )
    assert "--staging-mib is too small: this call needs" in message


def test_deadlines_at_every_moment_leak_nothing(start_server, expected):
    server = start_server("--staging-mib", "64")
    stub = connect(server)
    start = time.monotonic()
    quantize(stub)
    duration = time.monotonic() - start
    for step in range(100):
        try:
            assert quantize(stub, timeout=duration * step / 80) == expected
        except grpc.RpcError as error:
            code = error.code()
            assert code in (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)
    wait_until_idle(server)
    assert quantize(stub, timeout=60) == expected
    assert server.stop() == 0


def test_sigterm_cancels_an_open_stream_after_the_grace_period(start_server, stall):
    server = start_server("--grace-seconds", "1")
    call = stall(connect(server))
    assert server.stop() == 0
    with pytest.raises(grpc.RpcError):
        next(call)
