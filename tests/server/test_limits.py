"""Requests far past each limit, to a server that has 1 GiB."""

import os
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from support.limits import cap_memory
from support.server import Server, failed_start, wait_until
from support.wire import Stubs, messages, refusal, spec, tensor_messages, types, write_stream

Code = grpc.StatusCode


@pytest.fixture(scope="module")
def stubs(tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "log"
    server = Server(log, "--device=cpu", "--staging-mib=128", "--resident-mib=16")
    try:
        # The cap counts each thread's whole stack, and there are several threads for each core.
        cap_memory(server.process.pid, mib=1024 + 48 * max(0, os.cpu_count() - 8))
        yield Stubs(server)
        assert server.stop() == 0, server.log()
    finally:
        server.kill()


@pytest.fixture(autouse=True)
def still_serves(stubs):
    yield
    request = messages.QuantizeRequest(spec=spec(1), values={"content": b"\x80\x3f"})
    assert stubs.quantization.Quantize(request, timeout=60).rowwise_data.content == b"\x78"


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [
        ({"shape": [1] * 33}, "33 dimensions; expected 1 to 32"),
        ({"shape": [1] * 1_000_000}, "1000000 dimensions"),
        ({"shape": [0], "group_rows": [0] * 1_000_000}, "1000000 groups are too many"),
        ({"shape": [0], "group_rows": [0] * 1_100_000}, "limit of 1048576 bytes"),
        ({"shape": [(1 << 48) + 1]}, "the limit is 281474976710656 values"),
        ({"shape": [(1 << 30) + 1, 1], "direction": 2}, "the limits are 1073741824 rows"),
        ({"shape": [(1 << 20) + 1], "scale_layout": 2}, "and 1048576 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_spec_past_a_limit(stubs, encoding, cause):
    stub = stubs.quantization
    forward, back = spec(encoding=encoding), types.DequantizeSpec(encoding=encoding)
    for call in (
        lambda: stub.Quantize(messages.QuantizeRequest(spec=forward)),
        lambda: stub.Dequantize(messages.DequantizeRequest(spec=back)),
        lambda: stub.Matmul(messages.MatmulRequest(spec={"a": encoding})),
        lambda: list(stub.StreamQuantize(iter([messages.StreamQuantizeRequest(spec=forward)]))),
        lambda: list(stub.StreamDequantize(iter([messages.StreamDequantizeRequest(spec=back)]))),
    ):
        assert cause in refusal(call)


@pytest.mark.parametrize(
    ("field", "count", "cause"),
    [
        (b"\x1a\x00", 8_000_000, "limit of 1048576 bytes"),
        (b"\x7b", 16_000_000, "limit of 1048576 bytes"),
        (b"\x7b", 10_000, "is no mxq.v1.QuantizeRequest"),
        (b"\x7b\x7c", 100_000, "limit of 1048576 bytes"),
        (b"\x7a\x00", 100_000, "limit of 1048576 bytes"),
        (b"\x7a\x00", 10_000, "has field 15"),
        (b"\x78\x00", 500_000, "has field 15"),
    ],
    ids=[
        "empty operands",
        "the deepest groups",
        "deep groups",
        "empty groups",
        "too many unknown strings",
        "unknown strings",
        "unknown numbers",
    ],
)
def test_messages_of_tiny_fields_from_many_clients(stubs, field, count, cause):
    call = stubs.channel.unary_unary("/mxq.v1.QuantizationService/Quantize")
    with ThreadPoolExecutor(8) as pool:
        refusals = pool.map(refusal, [lambda: call(field * count, timeout=120)] * 8)
        assert all(cause in message for message in refusals)


def test_a_request_too_large(stubs):
    request = messages.QuantizeRequest(spec=spec(32), values={"content": bytes(128 << 20)})
    message = refusal(lambda: stubs.quantization.Quantize(request), Code.RESOURCE_EXHAUSTED)
    assert "larger than max" in message


def test_a_response_too_large(stubs):
    wanted = spec(0, 1 << 20, encoding={"group_rows": [0] * 65536}, fusion={"dbias": True})
    request = messages.QuantizeRequest(spec=wanted)  # Of 256 GiB of sums.
    assert "use StreamQuantize" in refusal(lambda: stubs.quantization.Quantize(request))


def test_scales_too_far_ahead(stubs):
    def requests():
        yield messages.StreamDequantizeRequest(spec={"encoding": {"shape": [1 << 40]}})
        for _ in range(2048):
            yield messages.StreamDequantizeRequest(scales=bytes(1 << 20))

    message = refusal(lambda: list(stubs.quantization.StreamDequantize(requests(), timeout=120)))
    assert "more than 33554432 bytes ahead" in message


def test_a_resident_tensor_too_large(stubs):
    requests = write_stream(b"", size_bytes=1 << 62)
    assert "resident" in refusal(
        lambda: stubs.tensors.WriteTensor(requests), Code.RESOURCE_EXHAUSTED
    )


def test_a_name_of_a_megabyte_is_refused_as_any_other(stubs):
    request = tensor_messages.GetTensorRequest(name="\x1b" * 1_000_000)
    assert len(refusal(lambda: stubs.tensors.GetTensor(request), Code.NOT_FOUND)) < 2000


def test_too_many_streams(stubs, stall):
    calls = [stall(stubs, admitted=False) for _ in range(500)]
    wait_until(lambda: sum(call.done() for call in calls) >= 500 - 128)
    assert any(call.done() and "128 streams are open" in call.details() for call in calls)
    for call in calls:
        call.cancel()


@pytest.mark.parametrize("address", ["[unix]:1", "[a/b]:1", "[[a]]:1", "a]:1"])
def test_brackets_are_only_for_ipv6(address):
    assert "is no address" in failed_start(f"--listen={address}", status=2)


@pytest.mark.parametrize("address", ["127.0.0.1 :1", "127.0.0.1\n:1"])
def test_a_host_has_no_blanks(address):
    assert "is no address" in failed_start(f"--listen={address}", status=2)
