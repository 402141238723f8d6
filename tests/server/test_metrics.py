import grpc
import numpy as np

from support import tensors
from support.programs import DEVICE
from support.wire import Metrics, messages, operand, quantize_stream, refusal, services, spec


def test_series_start_at_zero_and_follow_the_calls(start_server):
    server = start_server()
    fresh = Metrics(server)
    assert {sample.name for sample in fresh.samples if sample.value and "mxq" in sample.name} == {
        "mxq_build_info"
    }

    values = tensors.gaussian(64, 64)
    values[3, 3] = np.nan
    with grpc.insecure_channel(server.address) as channel:
        stub = services.QuantizationServiceStub(channel)
        list(stub.StreamQuantize(quantize_stream(spec(64, 64), values.tobytes())))
        stub.Quantize(messages.QuantizeRequest(spec=spec(64, 64), values=operand(values)))
        refusal(lambda: stub.Dequantize(messages.DequantizeRequest()))

    metric = Metrics(server)
    assert len(metric.samples) == len(fresh.samples)
    assert metric("mxq_requests_total") == 3
    assert metric("mxq_requests_total", method="StreamQuantize", code="OK") == 1
    assert metric("mxq_requests_total", method="Dequantize", code="INVALID_ARGUMENT") == 1
    assert metric("mxq_request_duration_seconds_count", method="Quantize") == 1
    assert metric("mxq_request_duration_seconds_sum", method="Quantize") > 0
    assert metric("mxq_input_bytes_total", operation="quantize", device=DEVICE) == 2 * 8192
    assert metric("mxq_output_bytes_total", operation="quantize", device=DEVICE) == 2 * (4096 + 128)
    assert metric("mxq_input_bytes_total", operation="dequantize") == 0
    assert metric("mxq_stage_seconds_total", stage="kernel", device=DEVICE) > 0
    assert (metric("mxq_stage_seconds_total", stage="copy_in") > 0) == (DEVICE != "cpu")
    assert metric("mxq_nonfinite_blocks_total") == 2
    assert metric("mxq_requests_in_flight") == 0
