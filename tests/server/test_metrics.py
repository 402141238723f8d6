import re
import subprocess

import grpc
import numpy as np

from support import tensors
from support.programs import DEVICE, REPOSITORY
from support.tools import tool
from support.wire import (
    Metrics,
    Stubs,
    messages,
    operand,
    quantize_stream,
    refusal,
    services,
    spec,
    wait_until_idle,
)


def test_series_start_at_zero_and_follow_the_calls(start_server):
    server = start_server()
    fresh = Metrics(server)
    nonzero = {each.name for each in fresh.samples if each.value and each.name.startswith("mxq_")}
    assert {name for name in nonzero if "_limit" not in name} == {"mxq_build_info"}
    assert fresh("mxq_staging_limit_bytes", device=DEVICE) == 768 << 20

    values = tensors.gaussian(64, 64)
    values[3, 3] = np.nan
    with grpc.insecure_channel(server.address) as channel:
        stub = services.QuantizationServiceStub(channel)
        list(stub.StreamQuantize(quantize_stream(spec(64, 64), values.tobytes())))
        stub.Quantize(messages.QuantizeRequest(spec=spec(64, 64), values=operand(values)))
        refusal(lambda: stub.Dequantize(messages.DequantizeRequest()))

    metric = Metrics(server)
    assert len(metric.samples) == len(fresh.samples)
    assert metric("process_cpu_seconds_total") > fresh("process_cpu_seconds_total") > 0
    assert 1 << 20 < metric("process_resident_memory_bytes") <= server.peak_memory() + (1 << 20)
    assert metric("mxq_requests_total") == 3
    assert metric("mxq_requests_total", method="StreamQuantize", code="OK") == 1
    assert metric("mxq_requests_total", method="Dequantize", code="INVALID_ARGUMENT") == 1
    assert metric("mxq_request_duration_seconds_count", method="Quantize") == 1
    assert metric("mxq_request_duration_seconds_sum", method="Quantize") > 0
    assert metric("mxq_input_bytes_total", operation="quantize", device=DEVICE) == 2 * 8192
    assert metric("mxq_output_bytes_total", operation="quantize", device=DEVICE) == 2 * (4096 + 128)
    assert metric("mxq_input_bytes_total", operation="dequantize") == 0
    assert metric("mxq_stage_seconds_total", stage="kernel", device=DEVICE) > 0
    assert metric("mxq_nonfinite_blocks_total") == 2
    assert metric("mxq_requests_in_flight") == 0


def test_bytes_are_counted_by_format(start_server, values):
    server = start_server()
    request = messages.QuantizeRequest(spec=spec(64, 64), values=operand(values.ravel()[:4096]))
    request.spec.encoding.format = "FORMAT_NVFP4"
    Stubs(server).quantization.Quantize(request)
    wait_until_idle(server)
    metric = Metrics(server)
    assert (
        metric("mxq_input_bytes_total", format="nvfp4") == metric("mxq_input_bytes_total") == 8192
    )
    assert metric("mxq_output_bytes_total", format="nvfp4") == 2048 + 256 + 4


def test_resident_tensors_and_copies_are_counted(start_server, values):
    server = start_server()
    stubs = Stubs(server)
    stubs.read(stubs.write(values.tobytes()).name, offset=2)
    wait_until_idle(server)

    metric = Metrics(server)
    assert metric("mxq_input_bytes_total", operation="write") == values.nbytes
    assert metric("mxq_output_bytes_total", operation="read") == values.nbytes - 2
    assert metric("mxq_resident_tensors") == 1
    assert metric("mxq_resident_bytes") == metric("mxq_device_bytes") == values.nbytes
    for stage in ("copy_in", "copy_out"):
        assert (metric("mxq_stage_seconds_total", stage=stage) > 0) == (DEVICE != "cpu")


def test_promtool_finds_nothing(start_server):
    text = Metrics(start_server("--device=cpu,cpu")).text
    check = [tool("promtool"), "check", "metrics"]
    result = subprocess.run(check, input=text, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_manual_lists_every_metric(server):
    served = set(re.findall(r"# TYPE ((?:mxq|process)_\w+)", Metrics(server).text))
    manual = (REPOSITORY / "docs" / "operations.md").read_text()
    assert set(re.findall(r"`((?:mxq(?!_job_)|process)_\w+)`", manual)) == served
