"""The RPCs, from a stock client on a default channel."""

import re

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from support import reference, tensors
from support.programs import DEVICE
from support.wire import join_chunks, messages, operand, quantize_stream, services, spec, types


@pytest.mark.parametrize("dtype", tensors.DTYPES)
@pytest.mark.parametrize("element", tensors.ELEMENTS)
def test_unary_round_trip(stub, dtype, element):
    values = tensors.gaussian(3, 7, 70, dtype=tensors.DTYPES[dtype])
    data, scales = reference.quantize(values, tensors.ELEMENTS[element])
    wanted = spec(
        *values.shape,
        dtype=f"DTYPE_{dtype.upper()}",
        encoding={"element": f"ELEMENT_{element.upper()}"},
    )

    quantized = stub.Quantize(messages.QuantizeRequest(spec=wanted, values=operand(values)))
    assert quantized.rowwise_data == operand(data)
    assert quantized.rowwise_scales == operand(scales)

    restored = stub.Dequantize(
        messages.DequantizeRequest(
            spec={"encoding": quantized.header.spec.encoding, "dtype": wanted.dtype},
            data=quantized.rowwise_data,
            scales=quantized.rowwise_scales,
        )
    )
    assert restored.values == operand(reference.dequantize(data, scales, values.dtype))


@pytest.mark.parametrize("message_bytes", [4097, 1 << 20, 15 << 20])
def test_stream_gives_header_chunks_and_statistics(stub, message_bytes):
    values = tensors.gaussian(2100, 4001)
    data, scales = reference.quantize(values)
    requests = quantize_stream(
        spec(*values.shape, report_errors=True), values.tobytes(), message_bytes
    )

    header, *chunks, last = stub.StreamQuantize(requests)

    assert [part.size_bytes for part in header.header.outputs] == [data.size, scales.size]
    assert max(len(each.chunk.content) for each in chunks) <= 2 << 20
    assert join_chunks(chunks) == {
        "PART_ROWWISE_DATA": data.tobytes(),
        "PART_ROWWISE_SCALES": scales.tobytes(),
    }
    errors = values.astype(np.float64) - reference.dequantize(data, scales, np.float64)
    assert last.statistics.rowwise.errors.sum_squared_error == pytest.approx((errors**2).sum())


def test_stream_dequantize_takes_all_scales_first(stub):
    data, scales = reference.quantize(tensors.gaussian(3000, 2000))
    requests = [
        messages.StreamDequantizeRequest(
            spec={"encoding": {"shape": data.shape}}, scales=scales.tobytes()
        ),
        *(messages.StreamDequantizeRequest(data=rows.tobytes()) for rows in np.split(data, 30)),
    ]
    assert join_chunks(stub.StreamDequantize(iter(requests))) == {
        "PART_VALUES": reference.dequantize(data, scales, tensors.BF16).tobytes()
    }


def test_unary_gives_each_part_of_a_fused_call(stub):
    gradient, inputs = tensors.gaussian(40, 64), tensors.gaussian(40, 64, seed=1)
    masked = np.where(inputs > 0, gradient, 0).astype(np.float64)
    wanted = spec(
        40,
        64,
        encoding={"direction": "DIRECTION_BOTH", "group_rows": [32, 0, 8]},
        fusion={"activation": "ACTIVATION_RELU", "backward": True, "dbias": True},
    )
    response = stub.Quantize(
        messages.QuantizeRequest(
            spec=wanted, values=operand(gradient), activation_input=operand(inputs)
        )
    )

    def elements(part):
        return np.frombuffer(part.content, tensors.E4M3).reshape(40, 64).astype(np.float64)

    data, scales = reference.quantize(masked)
    np.testing.assert_array_equal(elements(response.rowwise_data), data.astype(np.float64))
    assert response.rowwise_scales == operand(scales)
    data, scales = reference.quantize(masked.T)
    np.testing.assert_array_equal(elements(response.colwise_data), data.T.astype(np.float64))
    assert response.colwise_scales == operand(scales.T)
    np.testing.assert_allclose(
        np.frombuffer(response.dbias.content, np.float32).reshape(3, 64),
        [masked[:32].sum(0), np.zeros(64), masked[32:].sum(0)],
        atol=1e-4,
    )


def test_empty_tensor(stub):
    response = stub.Quantize(messages.QuantizeRequest(spec=spec(0, 64)))
    assert response.HasField("rowwise_data")
    assert not response.HasField("colwise_data")
    kinds = [
        each.WhichOneof("message") for each in stub.StreamQuantize(quantize_stream(spec(7, 0), b""))
    ]
    assert kinds == ["header", "statistics"]


def test_validate_only_resolves_the_spec(stub):
    wanted = spec(1 << 30, 64, encoding={"group_rows": [3, 0, (1 << 30) - 3]})
    header = stub.Quantize(messages.QuantizeRequest(spec=wanted, validate_only=True)).header

    assert header.spec.rule == types.SCALE_RULE_RCEIL
    assert header.spec.encoding.element == types.ELEMENT_E4M3
    assert header.outputs[1] == types.PartLayout(
        part="PART_ROWWISE_SCALES", size_bytes=1 << 31, group_offsets=[0, 6, 6]
    )
    request = messages.StreamQuantizeRequest(spec=wanted, validate_only=True)
    assert [each.header for each in stub.StreamQuantize(iter([request]))] == [header]


def test_server_info(stub):
    info = stub.GetServerInfo(messages.GetServerInfoRequest())
    assert [device.name for device in info.devices] == [DEVICE]
    assert info.limits.max_groups == 65536
    # The library's values are the wire's, in the wire's order.
    for option, enum in {
        "dtype": types.Dtype,
        "element": types.Element,
        "rule": types.ScaleRule,
        "direction": types.Direction,
        "scale_layout": types.ScaleLayout,
        "activation": types.Activation,
    }.items():
        unspecified, *names = enum.keys()
        prefix = unspecified.removesuffix("UNSPECIFIED")
        offered = [each for each in info.features if re.fullmatch(f"{option}:(?!none).*", each)]
        assert offered == [
            f"{option}:{name.removeprefix(prefix).lower().replace('_', '-')}" for name in names
        ]


@pytest.mark.parametrize("service", ["", "mxq.v1.QuantizationService", "mxq.v1.TensorService"])
def test_health(channel, service):
    response = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(service=service)
    )
    assert response.status == health_pb2.HealthCheckResponse.SERVING


def test_reflection(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert "mxq.v1.QuantizationService" in database.get_services()
    file = database.FindFileContainingSymbol("mxq.v1.QuantizationService")
    assert "StreamQuantize" in [method.name for method in file.service[0].method]


def test_five_gib_stream_through_bounded_memory(start_server):
    server = start_server()
    period = tensors.gaussian(3 << 17)
    repeats = (5 << 30) // period.nbytes + 1
    data, scales = reference.quantize(period)
    # Long enough for a chunk that starts anywhere in the period.
    expected = {
        types.PART_ROWWISE_DATA: (data.size, data.tobytes() * 8),
        types.PART_ROWWISE_SCALES: (scales.size, scales.tobytes() * 128),
    }

    def requests():
        yield messages.StreamQuantizeRequest(spec=spec(repeats * period.size))
        yield from [messages.StreamQuantizeRequest(values=period.tobytes())] * repeats

    before = server.peak_memory()
    received = dict.fromkeys(expected, 0)
    with grpc.insecure_channel(server.address) as channel:
        for response in services.QuantizationServiceStub(channel).StreamQuantize(requests()):
            if response.HasField("chunk"):
                chunk = response.chunk
                size, repeated = expected[chunk.part]
                assert chunk.offset == received[chunk.part]
                assert repeated.startswith(chunk.content, chunk.offset % size)
                received[chunk.part] += len(chunk.content)

    assert list(received.values()) == [repeats * data.size, repeats * scales.size]
    assert server.peak_memory() - before < 400 << 20
