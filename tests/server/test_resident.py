"""Tensors that stay on the server."""

import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from support import reference, tensors
from support.programs import DEVICE
from support.server import wait_until
from support.wire import (
    Metrics,
    Stubs,
    join_chunks,
    messages,
    operand,
    quantize_stream,
    refusal,
    spec,
    tensor_messages,
    types,
    wait_until_idle,
    write_stream,
)

Code = grpc.StatusCode


@pytest.fixture(scope="module")
def stubs(server):
    return Stubs(server)


def keep(stubs, wanted, name, **fields):
    return stubs.quantization.Quantize(
        messages.QuantizeRequest(spec=wanted, values={"tensor": name}, keep_resident=True, **fields)
    )


def dequantize(stubs, encoding, data, scales, **fields):
    request = messages.DequantizeRequest(
        spec={"encoding": encoding}, data=data, scales=scales, **fields
    )
    return stubs.quantization.Dequantize(request).values


@pytest.mark.parametrize(
    ("size", "message_bytes"),
    [(0, 1), (5, 1), (2 << 20, 1 << 20), (21_000_003, 70_001), (21_000_003, 15 << 20)],
)
def test_any_range_reads_back(stubs, size, message_bytes):
    random = np.random.default_rng(size)
    content = random.bytes(size)
    tensor = stubs.write(content, message_bytes=message_bytes)

    assert (len(tensor.name), tensor.size_bytes, tensor.device, tensor.ttl_seconds) == (
        32,
        size,
        DEVICE,
        600,
    )
    assert stubs.get(tensor.name) == tensor
    assert stubs.read(tensor.name) == content
    assert stubs.read(tensor.name, offset=size) == stubs.read(tensor.name, size_bytes=0) == b""
    for start, end in np.sort(random.integers(size + 1, size=(4, 2))):
        assert stubs.read(tensor.name, offset=start, size_bytes=end - start) == content[start:end]
    stubs.delete(tensor.name)


def test_one_upload_quantizes_in_many_ways_as_streams_do(stubs, values):
    name = stubs.write(values.tobytes()).name
    grouped = {"group_rows": [17, 0, 1483], "direction": "DIRECTION_BOTH"}
    for options in [
        {},
        {"encoding": {"element": "ELEMENT_E5M2", "direction": "DIRECTION_COLWISE"}},
        {
            "encoding": grouped | {"scale_layout": "SCALE_LAYOUT_SWIZZLED"},
            "fusion": {"dbias": True},
        },
    ]:
        wanted = spec(*values.shape, **options)
        streamed = join_chunks(
            stubs.quantization.StreamQuantize(quantize_stream(wanted, values.tobytes()))
        )
        kept = keep(stubs, wanted, name)
        assert len(streamed) == len(kept.header.outputs)
        for part, content in streamed.items():
            assert stubs.read(getattr(kept, part.removeprefix("PART_").lower()).tensor) == content


@pytest.mark.parametrize("rows", [2, 300])
def test_operands_may_be_inline_or_resident_in_any_mix(stubs, rows):
    values = tensors.gaussian(rows, 1000)
    values[0, 0] = np.inf
    wanted = spec(*values.shape, report_errors=True)
    quantize = stubs.quantization.Quantize
    inline = quantize(messages.QuantizeRequest(spec=wanted, values=operand(values)))
    name = stubs.write(values.tobytes()).name

    fetched = quantize(messages.QuantizeRequest(spec=wanted, values={"tensor": name}))
    kept = quantize(
        messages.QuantizeRequest(spec=wanted, values=operand(values), keep_resident=True)
    )

    assert (fetched.rowwise_data, fetched.rowwise_scales) == (
        inline.rowwise_data,
        inline.rowwise_scales,
    )
    assert kept.statistics.rowwise.nonfinite_blocks == 1
    assert kept.statistics.rowwise.errors.sum_squares == pytest.approx(values.size, rel=0.1)
    encoding = kept.header.spec.encoding
    mixed = dequantize(stubs, encoding, kept.rowwise_data, inline.rowwise_scales).content
    resident = dequantize(
        stubs, encoding, kept.rowwise_data, kept.rowwise_scales, keep_resident=True
    )
    assert stubs.read(resident.tensor) == mixed
    assert mixed[2000:] == reference.round_trip(values[1:]).tobytes()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"scale_layout": "SCALE_LAYOUT_SWIZZLED"}, "would read it as swizzled rowwise_scales"),
        ({"element": "ELEMENT_E5M2"}, "would read it as rowwise_data of 128 by 128 e5m2"),
        ({"direction": "DIRECTION_COLWISE"}, "would read it as colwise_data"),
        ({"shape": [64, 256]}, "would read it as rowwise_data of 64 by 256"),
    ],
)
def test_a_result_is_not_misread_though_the_sizes_agree(stubs, change, cause):
    kept = keep(stubs, spec(128, 128), stubs.write(bytes(128 * 128 * 2)).name)
    encoding = {"shape": [128, 128]} | change
    assert cause in refusal(
        lambda: dequantize(stubs, encoding, kept.rowwise_data, kept.rowwise_scales)
    )


def test_bad_writes_are_refused_and_leave_nothing(start_server):
    server = start_server()
    stubs = Stubs(server)
    request = tensor_messages.WriteTensorRequest
    for requests, cause in [
        (write_stream(b"abc", size_bytes=4), "got 3 bytes, but size_bytes is 4"),
        (write_stream(b"abc", size_bytes=2), "got 3 bytes, but size_bytes is 2"),
        (write_stream(b"", size_bytes=-1), "size_bytes is -1"),
        (write_stream(b"", ttl_seconds=1 << 62), "expected 0 to 604800"),
        (write_stream(b"", device="tpu\n"), f'unknown device "tpu\\n"; this server has {DEVICE}'),
        (iter([]), "ended before its allocation"),
        (iter([request(content=b"a")]), "has no allocation"),
        (iter([request(allocation={})] * 2), "only a stream's first message"),
    ]:
        assert cause in refusal(lambda requests=requests: stubs.tensors.WriteTensor(requests))
    wait_until(lambda: Metrics(server)("mxq_resident_tensors") == 0)


def test_bad_uses_are_refused(stubs):
    name = stubs.write(bytes(64)).name
    for extent in [
        {"offset": -1},
        {"offset": 65},
        {"size_bytes": -1},
        {"offset": 1, "size_bytes": (1 << 63) - 1},
    ]:
        assert "expected 0 to 6" in refusal(
            lambda extent=extent: stubs.read(name, **extent), Code.OUT_OF_RANGE
        )
    assert "got 64 bytes of values" in refusal(lambda: keep(stubs, spec(33), name))
    forgetful = messages.QuantizeRequest(spec=spec(32), values={"tensor": name}, ttl_seconds=5)
    assert "needs keep_resident" in refusal(lambda: stubs.quantization.Quantize(forgetful))

    stubs.delete(name)
    for use in (stubs.get, stubs.read, stubs.delete, lambda name: keep(stubs, spec(32), name)):
        for unknown in (name, "x" * 100_000):
            assert unknown[:32] in refusal(
                lambda use=use, unknown=unknown: use(unknown), Code.NOT_FOUND
            )


def test_a_full_store_refuses_and_evicts_nothing(start_server):
    server = start_server("--resident-mib=4")
    stubs = Stubs(server)
    content = tensors.gaussian(3 << 19).tobytes()
    name = stubs.write(content).name

    message = refusal(lambda: stubs.write(bytes(2 << 20)), Code.RESOURCE_EXHAUSTED)
    assert "it takes 2097152 bytes; 1048576 of 4194304 are free" in message
    refusal(lambda: stubs.write(b"", size_bytes=(1 << 63) - 1), Code.RESOURCE_EXHAUSTED)
    refusal(lambda: keep(stubs, spec(3 << 19), name), Code.RESOURCE_EXHAUSTED)

    assert stubs.read(name) == content
    assert Metrics(server)("mxq_resident_bytes") == len(content)
    stubs.delete(name)
    wait_until(lambda: Metrics(server)("mxq_resident_bytes") == 0)
    assert stubs.write(bytes(4 << 20)).size_bytes == 4 << 20


def test_a_tensor_expires_only_when_it_goes_unused(start_server):
    server = start_server()
    stubs = Stubs(server)
    used = stubs.write(bytes(64), ttl_seconds=2).name
    unused = keep(stubs, spec(32), used, ttl_seconds=2).rowwise_data.tensor
    for _ in range(12):
        time.sleep(0.25)
        assert stubs.read(used) == bytes(64)
    refusal(lambda: stubs.get(unused), Code.NOT_FOUND)
    wait_until(lambda: Metrics(server)("mxq_resident_tensors") == 0)


def test_a_read_finishes_though_its_tensor_is_deleted(start_server):
    server = start_server("--resident-mib=160")
    stubs = Stubs(server)
    content = np.random.default_rng(1).bytes(100 << 20)
    name = stubs.write(content).name
    call = stubs.tensors.ReadTensor(tensor_messages.ReadTensorRequest(name=name))
    first = next(call)

    stubs.delete(name)
    refusal(lambda: stubs.write(bytes(100 << 20)), Code.RESOURCE_EXHAUSTED)  # It is still in use.

    assert b"".join(response.content for response in (first, *call)) == content
    wait_until_idle(server)
    wait_until(lambda: Metrics(server)("mxq_resident_bytes") == 0)


def test_a_quantize_finishes_though_its_input_is_deleted(start_server, stall, values, expected):
    server = start_server("--staging-mib=64")
    stubs = Stubs(server)
    name = stubs.write(values.tobytes()).name
    # The call has found its input, and waits behind the third of these.
    holders = [stall(stubs), stall(stubs), stall(stubs, admitted=False)]
    wait_until(lambda: Metrics(server)("mxq_requests_queued") == 1)
    # A slope of 1 changes nothing, but makes the call too large to pass the line.
    wanted = spec(*values.shape, fusion={"activation": "ACTIVATION_RELU", "backward": True})
    ones = operand(np.ones_like(values))
    with ThreadPoolExecutor(2) as pool:
        kept = pool.submit(keep, stubs, wanted, name, activation_input=ones)
        wait_until(lambda: Metrics(server)("mxq_requests_queued") == 2)
        stubs.delete(name)
        # This would take the input's memory, if that were free.
        usurper = pool.submit(stubs.write, bytes(values.nbytes))
        wait_until(lambda: Metrics(server)("mxq_resident_tensors") == 4)
        wait_until(lambda: usurper.done() or Metrics(server)("mxq_requests_queued") == 3)
        holders[0].cancel()
        assert stubs.read(kept.result().rowwise_data.tensor) == expected
        usurper.result()


def test_operands_stay_on_their_device(start_server):
    stubs = Stubs(start_server("--device=cpu,cpu"))
    data, scales = stubs.write(bytes(32)), stubs.write(bytes(1))
    assert (data.device, scales.device) == ("cpu:0", "cpu:1")
    encoding = types.Encoding(shape=[32])
    message = refusal(
        lambda: dequantize(stubs, encoding, {"tensor": data.name}, {"tensor": scales.name}),
        Code.FAILED_PRECONDITION,
    )
    assert "rowwise_scales: it is on cpu:1 and rowwise_data on cpu:0" in message

    data = stubs.write(bytes(32), device="cpu:1")
    restored = dequantize(
        stubs, encoding, {"tensor": data.name}, {"tensor": scales.name}, keep_resident=True
    )
    assert stubs.get(restored.tensor).device == "cpu:1"
