"""More work than fits, clients that stall or vanish, and several devices."""

import asyncio
import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from support.limits import SANITIZED
from support.programs import Mxq
from support.server import wait_until
from support.wire import (
    Metrics,
    Stubs,
    calls_cut_short,
    messages,
    operand,
    quantize_stream,
    refusal,
    services,
    spec,
    types,
    wait_until_idle,
    write_stream,
)

Code = grpc.StatusCode
ROOM_FOR_TWO = "--staging-mib=64"


def endless_requests():
    yield messages.StreamQuantizeRequest(spec=spec(1 << 40))
    yield from itertools.repeat(messages.StreamQuantizeRequest(values=bytes(1 << 20)))


def wait_for_gauge(server, name, value):
    wait_until(lambda: Metrics(server)(name) == value, lambda: Metrics(server)(name))


def test_more_calls_than_fit_take_turns(start_server, values, expected):
    server = start_server(ROOM_FOR_TWO)
    stubs = Stubs(server)
    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(lambda _: stubs.quantize(values) == expected, range(24)))
    assert Metrics(server)("mxq_stage_seconds_total", stage="queue") > 0


def test_a_call_waits_for_staging_until_another_is_cancelled(start_server, stall, values, expected):
    stubs = Stubs(start_server(ROOM_FOR_TWO))
    holders = [stall(stubs), stall(stubs)]
    refusal(lambda: stubs.quantize(values, timeout=0.5), Code.DEADLINE_EXCEEDED)
    holders[0].cancel()
    assert stubs.quantize(values) == expected


def test_the_queue_is_bounded_in_length(start_server, stall, values):
    server = start_server(ROOM_FOR_TWO, "--max-queued-calls=1")
    stubs = Stubs(server)
    calls = [stall(stubs), stall(stubs), stall(stubs, admitted=False)]
    wait_for_gauge(server, "mxq_requests_queued", 1)
    assert Metrics(server)("mxq_staging_bytes") >= 48 << 20
    assert "1 calls are waiting" in refusal(lambda: stubs.quantize(values), Code.RESOURCE_EXHAUSTED)
    assert all(call.is_active() for call in calls)
    wait_until(lambda: Metrics(server)("mxq_requests_total", code="RESOURCE_EXHAUSTED"))
    assert Metrics(server)("mxq_request_duration_seconds_count", method="StreamQuantize") == 0


def test_the_queue_is_bounded_in_time(start_server, stall, values):
    stubs = Stubs(start_server(ROOM_FOR_TWO, "--max-queue-seconds=1"))
    holders = [stall(stubs), stall(stubs)]
    assert "came free in 1 s" in refusal(lambda: stubs.quantize(values), Code.RESOURCE_EXHAUSTED)
    assert all(call.is_active() for call in holders)


def test_a_stream_too_many_is_refused_and_unary_calls_go_on(start_server, stall, values, expected):
    server = start_server("--max-streams=2")
    stubs = Stubs(server)
    holders = [stall(stubs), stall(stubs)]
    for call in (lambda: stubs.quantize(values), lambda: stubs.write(b"x")):
        assert "2 streams are open" in refusal(call, Code.RESOURCE_EXHAUSTED)
    request = messages.QuantizeRequest(spec=spec(4096), values=operand(values[0]))
    assert stubs.quantization.Quantize(request).rowwise_data.content == expected[:4096]
    holders[0].cancel()
    wait_for_gauge(server, "mxq_streams_open", 1)
    assert stubs.quantize(values) == expected


@pytest.mark.parametrize("stalled_values", [1 << 30, 1 << 21])
def test_stalled_streams_do_not_hold_up_small_calls(
    start_server, stall, values, expected, stalled_values
):
    server = start_server("--max-queue-seconds=600", "--max-idle-seconds=600")
    others, stubs = Stubs(server), Stubs(server)
    stalled = [stall(others, admitted=False, values=stalled_values) for _ in range(126)]
    wait_for_gauge(server, "mxq_requests_in_flight", len(stalled))
    queued = Metrics(server)("mxq_requests_queued")
    assert queued > 0

    for part in (values[0, :32], values[:900]):
        request = messages.QuantizeRequest(spec=spec(*part.shape), values=operand(part))
        response = stubs.quantization.Quantize(request, timeout=60)
        assert response.rowwise_data.content == expected[: part.size]
    assert stubs.quantize(values[:4]) == expected[: 4 * 4096]
    assert stubs.read(stubs.write(b"four").name) == b"four"

    assert all(call.is_active() for call in stalled)
    assert Metrics(server)("mxq_requests_queued") == queued
    for call in stalled:
        call.cancel()


def test_a_call_that_could_never_fit_is_refused(start_server):
    stub = Stubs(start_server(ROOM_FOR_TWO)).quantization
    wanted = spec(128, 1 << 20, encoding={"direction": "DIRECTION_COLWISE"})
    message = refusal(
        lambda: list(stub.StreamQuantize(quantize_stream(wanted, b""))), Code.FAILED_PRECONDITION
    )
    assert "--staging-mib is too small: this call needs" in message


def test_a_silent_writer_times_out(start_server, stall):
    server = start_server("--max-idle-seconds=1")
    call = stall(Stubs(server))
    assert "any bytes for 1 s" in refusal(lambda: next(call), Code.DEADLINE_EXCEEDED)
    wait_until_idle(server)


def test_a_slow_writer_does_not(start_server):
    def requests():
        for request in quantize_stream(spec(8), bytes(16), message_bytes=2):
            yield request
            time.sleep(0.4)

    stub = Stubs(start_server("--max-idle-seconds=2")).quantization
    assert list(stub.StreamQuantize(requests()))[-1].HasField("statistics")


def test_a_slow_device_is_not_taken_for_a_stalled_client(start_server, values, expected):
    server = start_server("--max-idle-seconds=2", name="tests/faulty_server")
    server.process.send_signal(signal.SIGALRM)
    assert Stubs(server).quantize(values) == expected
    assert Metrics(server)("mxq_request_duration_seconds_sum") > 2, "the device was not held up"


def test_stalled_readers_lose_their_staging_to_others(start_server, values, expected):
    server = start_server(ROOM_FOR_TWO, "--max-idle-seconds=2")
    stubs = Stubs(server)
    unread = [stubs.quantization.StreamQuantize(endless_requests()) for _ in range(2)]
    assert all(next(call).HasField("header") for call in unread)

    assert stubs.quantize(values) == expected

    wait_until_idle(server)
    assert Metrics(server)("mxq_requests_total", code="DEADLINE_EXCEEDED") == len(unread)
    assert Metrics(server)("mxq_input_bytes_total") < 512 << 20


@pytest.mark.parametrize("then", ["idle timeout", "SIGTERM"])
def test_a_frozen_client_holds_nothing_for_long(start_server, then):
    server = start_server("--max-idle-seconds=2" if then == "idle timeout" else "--grace-seconds=1")
    bench = ("bench", "--mode=dequantize", "--size=200MB", "--seconds=600")
    with Mxq("--server", server.address).start(*bench) as client:

        def freezes_in_a_call():
            for number in signal.SIGCONT, signal.SIGSTOP:
                client.send_signal(number)
                time.sleep(0.2)
            return Metrics(server)("mxq_streams_open")

        try:
            wait_until(lambda: Metrics(server)("mxq_output_bytes_total") > 1e8)
            wait_until(freezes_in_a_call)
            if then == "idle timeout":
                wait_until_idle(server)
            assert server.stop() == 0
        finally:
            client.kill()


def assert_grew_by_less(server, before, mib):
    if SANITIZED:
        pytest.skip(
            "all passed but the bound on memory, since a sanitizer holds on to freed blocks"
        )
    assert server.peak_memory() - before < mib << 20


def test_800_streams_are_served_or_told_to_retry(start_server, values, expected):
    server = start_server()
    requests = list(quantize_stream(spec(*values.shape), values.tobytes()))
    before = server.peak_memory()

    async def call(stub):
        data = bytearray()
        async for response in stub.StreamQuantize(iter(requests), timeout=200):
            if response.chunk.part == types.PART_ROWWISE_DATA:
                data += response.chunk.content
        return data == expected

    async def flood():
        async with grpc.aio.insecure_channel(server.address) as channel:
            stub = services.QuantizationServiceStub(channel)
            return await asyncio.gather(*(call(stub) for _ in range(800)), return_exceptions=True)

    results = asyncio.run(flood())

    # grpc.aio hides the status of a call that is refused while it writes, so the server is asked.
    refused = Metrics(server)("mxq_requests_total", code="RESOURCE_EXHAUSTED")
    assert refused > 0
    assert results.count(True) == 800 - refused >= 128
    assert_grew_by_less(server, before, mib=2048)  # They bring 9 GiB.
    wait_until_idle(server)
    assert Stubs(server).quantize(values) == expected


def test_large_unary_calls_in_the_queue_cannot_fill_memory(start_server, stall, values, expected):
    server = start_server(ROOM_FOR_TWO, "--max-queue-seconds=10")
    stubs = Stubs(server)
    holders = [stall(stubs), stall(stubs), stall(stubs, admitted=False)]
    wait_for_gauge(server, "mxq_requests_queued", 1)
    before = server.peak_memory()
    request = messages.QuantizeRequest(
        spec=spec(3_900_000, dtype="DTYPE_F32"), values={"content": bytes(15_600_000)}
    )

    calls = [stubs.quantization.Quantize.future(request, timeout=200) for _ in range(120)]

    assert {call.code() for call in calls} == {Code.RESOURCE_EXHAUSTED}
    assert any("bytes of requests are" in call.details() for call in calls)
    assert all(holder.is_active() for holder in holders[:2])
    assert_grew_by_less(server, before, mib=1400)  # They bring 1785 MiB.
    for holder in holders:
        holder.cancel()
    wait_until_idle(server)
    assert stubs.quantize(values) == expected


@pytest.mark.parametrize("method", ["stream", "unary", "write"])
def test_deadlines_at_every_moment_leak_nothing(start_server, values, expected, method):
    server = start_server(ROOM_FOR_TWO)
    stubs = Stubs(server)
    unary = messages.QuantizeRequest(spec=spec(900, 4096), values=operand(values[:900]))

    def call(timeout):
        if method == "stream":
            assert stubs.quantize(values, timeout=timeout) == expected
        elif method == "unary":
            response = stubs.quantization.Quantize(unary, timeout=timeout)
            assert response.rowwise_data.content == expected[: 900 * 4096]
        else:
            requests = write_stream(expected, ttl_seconds=1)
            assert stubs.tensors.WriteTensor(requests, timeout=timeout).tensor.name

    def sweep():
        start = time.monotonic()
        call(60)
        duration = time.monotonic() - start
        for step in range(100):
            try:
                call(duration * step / 80)
            except grpc.RpcError as error:
                code = error.code()
                assert code in (Code.DEADLINE_EXCEEDED, Code.CANCELLED)
        return calls_cut_short(server)

    call(60)
    wait_until(sweep, lambda: "no deadline passed during a call")
    wait_until_idle(server)
    wait_for_gauge(server, "mxq_resident_bytes", 0)
    call(60)
    assert server.stop() == 0


def test_calls_go_to_the_least_loaded_device(start_server, stall, values, expected):
    server = start_server("--device=cpu,cpu,cpu")
    stubs = Stubs(server)
    names = [
        device.name
        for device in stubs.quantization.GetServerInfo(messages.GetServerInfoRequest()).devices
    ]
    assert names == ["cpu:0", "cpu:1", "cpu:2"]

    def each(name):
        metric = Metrics(server)
        return [metric(name, device=device) for device in names]

    holders = [stall(stubs) for _ in range(6)]
    assert each("mxq_requests_in_flight") == [2, 2, 2]
    holders[1].cancel()
    wait_until(lambda: each("mxq_requests_in_flight") == [2, 1, 2])
    for _ in range(3):
        assert stubs.quantize(values) == expected
    assert each("mxq_input_bytes_total") == [0, 3 * values.nbytes, 0]
