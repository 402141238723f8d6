"""A client that sends too much, or nothing, ends only its own call."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from support.limits import SANITIZED
from support.server import wait_until
from support.wire import Metrics, Stubs, messages, refusal, spec, wait_until_idle

Code = grpc.StatusCode
MIB = 1 << 20
QUANTIZE = "/mxq.v1.QuantizationService/Quantize"
OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_retries", 0)]


def connect(server):
    return Stubs(server, grpc.insecure_channel(server.address, OWN_CONNECTION))


@pytest.fixture(scope="module")
def huge():
    return bytes(700 * MIB)


def assert_alone_refused(server, offend, bystanders):
    before = server.peak_memory()
    assert "larger than max_request_bytes" in refusal(offend, Code.RESOURCE_EXHAUSTED)
    assert all(call.is_active() for call in bystanders)
    metric = Metrics(server)
    assert metric("mxq_oversized_requests_total") == 1
    assert metric("mxq_requests_total", code="RESOURCE_EXHAUSTED") == 1
    assert SANITIZED or server.peak_memory() - before < 500 * MIB
    for call in bystanders:
        call.cancel()


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize(
    "listen",
    [
        "127.0.0.1:0",
        pytest.param("[::1]:0", marks=pytest.mark.skipif(not has_ipv6(), reason="no IPv6 here")),
        "unix:{}/socket",
    ],
)
def test_a_huge_request_is_cut_short(start_server, stall, huge, tmp_path_factory, listen):
    server = start_server("--listen=" + listen.format(tmp_path_factory.mktemp("s")))
    bystanders = [stall(connect(server)) for _ in range(4)]
    call = connect(server).channel.unary_unary(QUANTIZE)
    assert_alone_refused(server, lambda: call(huge, timeout=120), bystanders)


def test_so_is_one_in_a_stream_and_its_connection_goes_on(
    start_server, stall, huge, values, expected
):
    server = start_server()
    stubs = connect(server)
    bystanders = [stall(stubs), stall(stubs)]
    call = stubs.channel.stream_stream("/mxq.v1.QuantizationService/StreamQuantize")
    requests = [messages.StreamQuantizeRequest(spec=spec(1 << 30)).SerializeToString(), huge]
    assert_alone_refused(server, lambda: list(call(iter(requests), timeout=120)), bystanders)
    assert stubs.quantize(values) == expected


@pytest.mark.parametrize(
    "path",
    [
        "/grpc.health.v1.Health/Check",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ],
)
def test_one_to_a_service_of_grpcs_own_costs_its_connection(start_server, stall, huge, path):
    server = start_server()
    bystander = stall(connect(server))
    call = connect(server).channel.unary_unary(path)
    refusal(lambda: call(huge, timeout=120), Code.UNAVAILABLE)
    assert bystander.is_active()
    assert Metrics(server)("mxq_oversized_requests_total") == 1
    wait_until(lambda: server.events("connection closed"))
    bystander.cancel()


def test_a_request_one_byte_too_large_is_counted_too(start_server):
    server = start_server()
    call = connect(server).channel.unary_unary(QUANTIZE)
    refusal(lambda: call(bytes(16 * MIB)), Code.INVALID_ARGUMENT)
    assert_alone_refused(server, lambda: call(bytes(16 * MIB + 1)), bystanders=[])


def test_queued_requests_cannot_crowd_out_other_calls(start_server, stall):
    server = start_server("--staging-mib=64", "--max-queue-seconds=600")
    holders = [stall(connect(server)) for _ in range(2)]
    request = messages.QuantizeRequest(
        spec=spec(3_900_000, dtype="DTYPE_F32"), values={"content": bytes(15_600_000)}
    )
    stubs = connect(server)
    with ThreadPoolExecutor(40) as pool:
        calls = [pool.submit(stubs.quantization.Quantize, request) for _ in range(40)]
        wait_until(
            lambda: (
                sum(call.done() for call in calls) + Metrics(server)("mxq_requests_queued") == 40
            )
        )
        refused = [call.exception().details() for call in calls if call.done()]
        assert all(holder.cancel() for holder in holders)  # They were still open.
    assert len(refused) == 40 - 512 * MIB // request.ByteSize()
    assert all("bytes of requests are waiting" in message for message in refused)
    assert sum(call.exception() is None for call in calls) == 40 - len(refused)


@pytest.mark.parametrize(
    "path", [QUANTIZE, "/mxq.v1.TensorService/GetTensor", "/mxq.v1.TensorService/ReadTensor"]
)
def test_a_request_that_never_comes(start_server, path):
    server, released = start_server("--max-idle-seconds=1"), threading.Event()
    call = connect(server).channel.stream_unary(path)
    assert "ended before its request" in refusal(lambda: call(iter([]), timeout=60))
    try:
        silence = iter(released.wait, True)
        assert "for 1 s" in refusal(lambda: call(silence, timeout=60), Code.DEADLINE_EXCEEDED)
    finally:
        released.set()
    assert Metrics(server)("mxq_requests_total", code="DEADLINE_EXCEEDED") == 1
    wait_until_idle(server)
