"""Resident tensors whose names never reach their client."""

import itertools
import threading
import time
from functools import partial

import grpc
import pytest

from support.server import wait_until
from support.wire import (
    Metrics,
    Stubs,
    messages,
    refusal,
    spec,
    tensor_messages,
    wait_until_idle,
    write_stream,
)

Code = grpc.StatusCode


def tag(number):
    return f"{number:032}"


def tagged(number):
    return [("mxq-tag", tag(number))]


def write(stubs, number, **allocation):
    requests = write_stream(b"four", **allocation)
    return stubs.tensors.WriteTensor(requests, metadata=tagged(number)).tensor.name


def delete_tagged(stubs, *numbers):
    request = tensor_messages.DeleteTaggedTensorsRequest(tags=map(tag, numbers))
    stubs.tensors.DeleteTaggedTensors(request)


def resident_count(server):
    return Metrics(server)("mxq_resident_tensors")


@pytest.fixture
def paused_write():
    """paused_write(server, number) gives an upload that has begun, and what lets it end."""
    resume = threading.Event()

    def requests():
        allocation, content = write_stream(b"four")
        yield allocation
        resume.wait(120)
        yield content

    def start(server, number):
        call = Stubs(server).tensors.WriteTensor.future(requests(), metadata=tagged(number))
        wait_until(lambda: Metrics(server)("mxq_requests_in_flight") == 1)
        return call, resume.set

    yield start
    resume.set()


@pytest.mark.parametrize("end", ["cancellation", "deadline"])
def test_a_reply_that_cannot_be_sent_takes_its_tensors_with_it(start_server, end):
    server = start_server()
    # A client that does not read, and has too small a window for the header of so many groups.
    narrow = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    channel = grpc.insecure_channel(server.address, narrow)
    request = messages.QuantizeRequest(
        spec=spec(65536, 1, encoding={"group_rows": [1] * 65536}),
        values={"content": bytes(2 * 65536)},
        keep_resident=True,
    )
    call = channel.stream_stream("/mxq.v1.QuantizationService/Quantize")(
        iter([request.SerializeToString()]), timeout=3 if end == "deadline" else None
    )
    wait_until(lambda: Metrics(server)("mxq_requests_total", code="OK") == 1)
    if end == "cancellation":
        assert resident_count(server) == 2
        call.cancel()
    wait_until_idle(server, "resident_tensors", "resident_bytes")


def test_at_any_deadline_a_tensor_is_either_received_or_found_by_its_tag(start_server):
    server = start_server()
    stubs = Stubs(server)
    request = messages.QuantizeRequest(
        spec=spec(32), values={"content": bytes(64)}, keep_resident=True
    )
    numbers = itertools.count()

    def sweep():
        """Gives the number of replies that the server made and the client did not get."""
        lost, received = [], []
        for number in itertools.islice(numbers, 1000):
            timeout = 1e-5 * (number % 300) if number else 60
            call = stubs.quantization.Quantize.future(request, timeout, tagged(number))
            if call.code() == Code.OK:
                received += [call.result().rowwise_data.tensor, call.result().rowwise_scales.tensor]
            else:
                assert call.code() in (Code.DEADLINE_EXCEEDED, Code.CANCELLED), call.details()
                lost.append(number)

        delete_tagged(stubs, *lost)
        for name in received:
            stubs.delete(name)
        wait_until_idle(server, "resident_tensors")
        succeeded = partial(Metrics(server), "mxq_requests_total", code="OK")
        return succeeded(method="Quantize") - succeeded(method="DeleteTensor") / 2

    wait_until(sweep, lambda: "no reply was lost")


def test_a_tag_deletes_only_its_own(start_server):
    server = start_server()
    stubs = Stubs(server)
    *doomed, other = write(stubs, 1), write(stubs, 1), write(stubs, 2), write(stubs, 3)
    stubs.delete(doomed[0])
    untagged = stubs.write(b"four").name
    delete_tagged(stubs, 1, 2, 2, 4)
    for name in doomed:
        refusal(lambda name=name: stubs.get(name), Code.NOT_FOUND)
    assert stubs.read(other) == stubs.read(untagged) == b"four"


def test_a_call_whose_tag_is_deleted_meanwhile_makes_nothing(start_server, paused_write):
    server = start_server()
    call, resume = paused_write(server, 1)
    delete_tagged(Stubs(server), 1)
    resume()
    assert "tag were deleted" in refusal(call.result, Code.ABORTED)
    wait_until_idle(server, "resident_tensors")


def test_a_call_keeps_the_tensors_of_its_tag_alive(start_server, paused_write):
    server = start_server()
    stubs = Stubs(server)
    kept, unrelated = write(stubs, 1, ttl_seconds=2), write(stubs, 2, ttl_seconds=2)
    call, _ = paused_write(server, 1)
    time.sleep(3)
    refusal(lambda: stubs.get(unrelated), Code.NOT_FOUND)
    assert stubs.read(kept) == b"four"
    call.cancel()
    wait_until_idle(server, "resident_tensors")


@pytest.mark.parametrize("length", [0, 15, 65])
def test_a_tag_of_a_wrong_length(server, length):
    header = [("mxq-tag", "a" * length)]
    message = refusal(lambda: Stubs(server).tensors.WriteTensor(write_stream(b""), metadata=header))
    assert f"tag has {length} characters; expected 16 to 64" in message


def test_a_delete_that_overtakes_its_call_still_holds(start_server):
    stubs = Stubs(server := start_server())
    remembered = 16_384
    for first in range(0, remembered, 4096):
        delete_tagged(stubs, *range(first, first + 4096))
    assert "tag were deleted" in refusal(partial(write, stubs, 0), Code.ABORTED)
    assert resident_count(server) == 0
    delete_tagged(stubs, remembered)
    assert write(stubs, 0)
