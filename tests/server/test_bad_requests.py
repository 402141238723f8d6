"""Each is refused with its cause, and the server goes on serving."""

import grpc
import pytest

from support.wire import messages, quantize_stream, refusal, spec, types

UNKNOWN_FIELD = b"\xf8\x07\x01"  # Field 127, set to 1.


@pytest.fixture(autouse=True)
def still_serves(stub):
    yield
    request = messages.QuantizeRequest(spec=spec(1), values={"content": b"\x80\x3f"})
    assert stub.Quantize(request, timeout=30).rowwise_data.content == b"\x78"


@pytest.fixture(params=["unary", "stream"])
def quantize(request, stub):
    """The refusal of a spec and its values, by each RPC."""

    def call(wanted, values):
        if request.param == "unary":
            return stub.Quantize(messages.QuantizeRequest(spec=wanted, values={"content": values}))
        return list(stub.StreamQuantize(quantize_stream(wanted, values)))

    return lambda wanted, values=b"": refusal(lambda: call(wanted, values))


@pytest.mark.parametrize("size", [0, 255, 257])
def test_wrong_byte_count(quantize, size):
    message = quantize(spec(4, 32), bytes(size))
    assert f"got {size} bytes of values" in message
    assert "takes 256" in message


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        (spec(), "0 dimensions"),
        (spec(-1, 32), "negative"),
        (spec(1 << 32, 1 << 32), "[4294967296, 4294967296] is too large"),
        (spec(32, dtype="DTYPE_UNSPECIFIED"), "dtype (none was given)"),
        (spec(32, dtype=9), "unknown dtype 9"),
        (spec(32, rule=-1), "unknown scale rule -1"),
        (spec(32, encoding={"element": 257}), "unknown element type 257"),
        (spec(32, encoding={"direction": 4}), "unknown direction 4"),
        (spec(32, encoding={"scale_layout": 4}), "unknown scale layout 4"),
        (spec(32, fusion={"activation": 9}), "unknown activation 9"),
        (spec(128, 32, encoding={"group_rows": [1, 126]}), "127 rows in all"),
        (spec(0, 32, encoding={"group_rows": [0] * 65537}), "65537 groups"),
        (spec(1, 1 << 21, fusion={"dbias": True}), "2097152 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_spec(quantize, wanted, cause):
    assert cause in quantize(wanted)


def test_unknown_field_in_a_spec(quantize):
    wanted = spec(32)
    wanted.encoding.MergeFromString(UNKNOWN_FIELD)
    assert "mxq.v1.Encoding has field 127" in quantize(wanted, bytes(64))


def test_missing_or_repeated_spec(stub):
    def stream(*requests):
        return refusal(lambda: list(stub.StreamQuantize(iter(requests))))

    first = messages.StreamQuantizeRequest(spec=spec(32))
    assert "no spec" in refusal(lambda: stub.Quantize(messages.QuantizeRequest()))
    assert "before its spec" in stream()
    assert "no spec" in stream(messages.StreamQuantizeRequest(values=b"x"))
    assert "first message" in stream(first, first)


def test_activation_input_out_of_step(stub):
    def stream(wanted, **fields):
        request = messages.StreamQuantizeRequest(spec=wanted, **fields)
        return refusal(lambda: list(stub.StreamQuantize(iter([request]))))

    backward = spec(32, fusion={"activation": "ACTIVATION_GELU", "backward": True})
    assert "as many of each" in stream(backward, values=bytes(64))
    assert "takes none" in stream(spec(32), values=bytes(64), activation_input=bytes(64))


def test_scales_missing_or_late(stub):
    wanted = types.DequantizeSpec(encoding={"shape": [2, 32]})
    unary = messages.DequantizeRequest(spec=wanted, data={"content": bytes(64)})
    assert "got 0 bytes of rowwise_scales" in refusal(lambda: stub.Dequantize(unary))
    late = [
        messages.StreamDequantizeRequest(spec=wanted, data=bytes(64)),
        messages.StreamDequantizeRequest(scales=bytes(2)),
    ]
    assert "no later than" in refusal(lambda: list(stub.StreamDequantize(iter(late))))


def test_oversize_unary_response_names_the_stream(stub):
    request = messages.QuantizeRequest(spec=spec(4 << 20), values={"content": bytes(8 << 20)})
    assert "use StreamQuantize" in refusal(lambda: stub.Quantize(request))
    # Empty groups take no input, and still have a dbias each.
    wanted = spec(0, 4096, encoding={"group_rows": [0] * 1000}, fusion={"dbias": True})
    assert "use StreamQuantize" in refusal(
        lambda: stub.Quantize(messages.QuantizeRequest(spec=wanted))
    )


def test_oversize_request(stub):
    request = messages.QuantizeRequest(spec=spec(32), values={"content": bytes(17 << 20)})
    assert "larger than max" in refusal(
        lambda: stub.Quantize(request), grpc.StatusCode.RESOURCE_EXHAUSTED
    )


def test_a_spec_of_millions_of_dimensions_is_not_even_parsed(quantize):
    assert "limit of 1048576 bytes besides tensor bytes" in quantize(spec(*[1] * 3_000_000))


def test_the_most_groups_fit_in_a_spec(stub):
    wanted = spec(1 << 43, 32, encoding={"group_rows": [1 << 27] * 65536})
    response = stub.Quantize(messages.QuantizeRequest(spec=wanted, validate_only=True))
    assert len(response.header.outputs[0].group_offsets) == 65536


@pytest.mark.parametrize("method", ["Quantize", "StreamDequantize"])
def test_bytes_that_are_no_message(channel, method):
    call = channel.stream_stream(f"/mxq.v1.QuantizationService/{method}")
    message = refusal(lambda: list(call(iter([b"\x1a\x05abc"]))))
    assert f"is no mxq.v1.{method}Request" in message
