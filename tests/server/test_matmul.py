"""Matmul on the wire."""

import itertools
import re
import signal
import time
from pathlib import Path

import grpc
import numpy as np
import pytest

from support import reference, tensors
from support.multiplication import CASES, Operand, assert_product, colwise
from support.programs import DEVICE
from support.server import failed_start, wait_until
from support.wire import (
    Metrics,
    Stubs,
    calls_cut_short,
    messages,
    refusal,
    spec,
    types,
    wait_until_idle,
)

Code = grpc.StatusCode
FAULTY = "tests/faulty_server"
INPUTS = ("a_data", "a_scales", "b_data", "b_scales")
A, B = CASES["the smallest"]


@pytest.fixture(scope="module")
def stubs(server):
    return Stubs(server)


def request(a=A, b=B, dtype=None, **fields):
    contents = (a.data, a.scales, b.data, b.scales)
    inline = {name: {"content": content} for name, content in zip(INPUTS, contents, strict=True)}
    wanted = {"a": a.encoding, "b": b.encoding, "dtype": dtype}
    return messages.MatmulRequest(**{"spec": wanted} | inline | fields)


def make_resident(stubs, asked, *inputs, **allocation):
    for name in inputs:
        operand = getattr(asked, name)
        operand.tensor = stubs.write(operand.content, **allocation).name
    return asked


def multiply(stubs, asked) -> np.ndarray:
    response = stubs.quantization.Matmul(asked, timeout=120)
    header, product = response.header, response.product
    assert product.WhichOneof("location") == ("tensor" if asked.keep_resident else "content")
    content = stubs.read(product.tensor) if asked.keep_resident else product.content
    assert len(content) == header.product_size_bytes
    dtype = {types.DTYPE_F32: np.float32, types.DTYPE_BF16: tensors.BF16}[header.spec.dtype]
    return np.frombuffer(content, dtype).reshape(header.product_shape)


def inject(server, fault: signal.Signals) -> None:
    """Returns once the faulty server has taken the signal."""
    server.process.send_signal(fault)
    status = Path(f"/proc/{server.process.pid}/status")
    wait_until(lambda: re.search(r"ShdPnd:\s*0+\n", status.read_text()))


def unfilled(a_shape, b_shape, **fields):
    return messages.MatmulRequest(spec={"a": {"shape": a_shape}, "b": {"shape": b_shape}}, **fields)


@pytest.mark.parametrize("case", CASES)
def test_the_product(stubs, case):
    a, b = CASES[case]
    product = multiply(stubs, request(a, b))
    assert product.dtype == np.float32
    assert_product(product, a, b)
    narrow = multiply(stubs, request(a, b, "DTYPE_BF16"))
    assert narrow.dtype == tensors.BF16
    assert_product(narrow, a, b)


@pytest.mark.parametrize("case", ["experts", "gradients of experts", "nothing to sum"])
def test_each_part_may_be_resident_by_itself(stubs, case):
    a, b = CASES[case]
    for inputs, keep in itertools.product([*zip(INPUTS), (), INPUTS], [False, True]):
        asked = make_resident(stubs, request(a, b, keep_resident=keep), *inputs)
        assert_product(multiply(stubs, asked), a, b)


def test_validate_only_gives_the_header(stubs):
    a, b = CASES["experts"]
    asked = messages.MatmulRequest(spec={"a": a.encoding, "b": b.encoding}, validate_only=True)
    response = stubs.quantization.Matmul(asked)
    header = response.header
    assert not response.HasField("product")
    assert header == stubs.quantization.Matmul(request(a, b)).header
    assert (header.product_shape, header.product_size_bytes) == ([218, 130], 218 * 130 * 4)
    sizes = [part.size_bytes for part in (*header.a_inputs, *header.b_inputs)]
    assert sizes == [len(part) for part in (a.data, a.scales, b.data, b.scales)]
    assert header.a_inputs[1].part == types.PART_ROWWISE_SCALES
    assert header.a_inputs[1].group_offsets == [0, 1536, 1536, 4608]

    resolved = stubs.quantization.Matmul(
        unfilled([1 << 20, 32], [9, 32], validate_only=True)
    ).header
    assert resolved.spec == types.MatmulSpec(
        a=Operand((1 << 20, 32), (1 << 20,)).encoding,
        b=Operand((9, 32), (9,)).encoding,
        dtype="DTYPE_F32",
    )


def test_calls_chain_on_the_device(stubs):
    def quantized(operand):
        values = {"content": operand.values.tobytes()}
        asked = messages.QuantizeRequest(
            spec=spec(*operand.shape), values=values, keep_resident=True
        )
        response = stubs.quantization.Quantize(asked)
        return response.rowwise_data, response.rowwise_scales

    parts = dict(zip(INPUTS, quantized(A) + quantized(B), strict=True))
    product = stubs.quantization.Matmul(
        request(keep_resident=True, ttl_seconds=77, **parts)
    ).product
    assert stubs.get(product.tensor).ttl_seconds == 77
    values = np.frombuffer(stubs.read(product.tensor), np.float32).reshape(17, 16)
    assert_product(values, A, B)

    again = messages.QuantizeRequest(spec=spec(17, 16, dtype="DTYPE_F32"), values=product)
    data = stubs.quantization.Quantize(again).rowwise_data.content
    assert data == reference.quantize(values)[0].tobytes()
    misread = messages.QuantizeRequest(spec=spec(17, 32), values=product)
    assert "holds f32 values" in refusal(lambda: stubs.quantization.Quantize(misread))
    misread = request(b=Operand(B.shape, element="e5m2"), **parts)
    message = refusal(lambda: stubs.quantization.Matmul(misread))
    assert "b_data: a resident tensor holds rowwise_data of 16 by 32 e4m3 values" in message


def with_unknown_field():
    asked = request()
    asked.spec.b.MergeFromString(b"\xf8\x06\x01")
    return asked


def with_encoding_of_b(**fields):
    return request(spec={"a": A.encoding, "b": B.encoding | fields})


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (messages.MatmulRequest(), "no spec"),
        (messages.MatmulRequest(spec={"a": A.encoding}), "b: the shape has 0 dimensions"),
        (with_unknown_field(), "mxq.v1.Encoding has field 111"),
        (with_encoding_of_b(element=9), "b: unknown element type 9"),
        (with_encoding_of_b(direction="DIRECTION_BOTH"), "not both"),
        (request(dtype=9), "unknown dtype 9"),
        (request(dtype="DTYPE_F16"), "expected f32 or bf16"),
        (request(b=Operand((16, 64))), "cannot multiply a [17, 32] by b [16, 64]"),
        (request(b=colwise((16, 32))), "a colwise b needs as many rows in each group, not 16"),
        (request(b=Operand((16, 32), (8, 8))), "a has 1 group(s) and b has 2"),
        (request(a_data={"content": bytes(545)}), "got 545 bytes of a_data"),
        (request(b_scales=None), "got 0 bytes of b_scales"),
        (request(ttl_seconds=5), "ttl_seconds needs keep_resident"),
        (request(keep_resident=True, ttl_seconds=-1), "ttl_seconds is -1"),
        (unfilled([1024, 0], [1024, 0]), "the limit is 4194304; use keep_resident"),
        (unfilled([1 << 24, 0], [1 << 24, 0]), "use keep_resident"),
        (unfilled([1 << 30, 0], [1 << 30, 0], keep_resident=True), "is too large; the limit is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request(stubs, asked, cause):
    assert cause in refusal(lambda: stubs.quantization.Matmul(asked))


def test_the_largest_inline_product_suits_a_default_channel(stubs):
    a, b = Operand((1023, 32)), Operand((1024, 32))
    assert_product(multiply(stubs, request(a, b)), a, b)


def test_a_bad_resident_operand(stubs):
    short = {"tensor": stubs.write(bytes(15)).name}
    message = refusal(lambda: stubs.quantization.Matmul(request(b_scales=short)))
    assert "got 15 bytes of b_scales" in message
    absent = request(a_scales={"tensor": "x"})
    message = refusal(lambda: stubs.quantization.Matmul(absent), Code.NOT_FOUND)
    assert 'a_scales: there is no resident tensor "x"' in message


def test_an_enormous_product_finds_no_room(start_server):
    server = start_server()
    asked = unfilled([1 << 24, 0], [1 << 24, 0], keep_resident=True)
    message = refusal(lambda: Stubs(server).quantization.Matmul(asked), Code.RESOURCE_EXHAUSTED)
    assert f"(see --resident-mib): it takes {1 << 50} bytes" in message
    wait_until_idle(server)
    assert Metrics(server)("mxq_resident_bytes") == 0


def test_operands_stay_on_their_device(start_server):
    stubs = Stubs(start_server("--device=cpu,cpu"))
    asked = make_resident(stubs, request(keep_resident=True), "a_scales", device="cpu:1")
    assert stubs.get(stubs.quantization.Matmul(asked).product.tensor).device == "cpu:1"
    make_resident(stubs, asked, "b_data", device="cpu:0")
    message = refusal(lambda: stubs.quantization.Matmul(asked), Code.FAILED_PRECONDITION)
    assert "b_data: it is on cpu:0 and a_scales on cpu:1; write both to one device" in message


def test_zeros_are_written_over_what_others_left(start_server):
    stubs = Stubs(start_server())
    litter = b"\x55" * (1 << 20)
    for case, keep in itertools.product(
        ["nothing to sum", "only empty groups", "gradients of experts"], [False, True]
    ):
        stubs.delete(stubs.write(litter).name)
        stubs.quantization.Quantize(
            messages.QuantizeRequest(spec=spec(len(litter) // 2), values={"content": litter})
        )
        assert_product(multiply(stubs, request(*CASES[case], keep_resident=keep)), *CASES[case])


def test_a_call_waits_for_staging(start_server, stall):
    server = start_server("--staging-mib=64")
    stubs = Stubs(server)
    ahead = stall(stubs), stall(stubs), stall(stubs, admitted=False)
    wait_until(lambda: Metrics(server)("mxq_requests_queued") == 1)
    a, b = Operand((17, 1 << 17)), Operand((16, 1 << 17))  # Too large to pass the line.
    abandoned, patient = (stubs.quantization.Matmul.future(request(a, b)) for _ in range(2))
    wait_until(lambda: Metrics(server)("mxq_requests_queued") == 3)
    for call in (abandoned, *ahead):
        call.cancel()
    assert_product(np.frombuffer(patient.result().product.content, "f").reshape(17, 16), a, b)
    wait_until_idle(server)


def test_a_cancelled_call_holds_its_memory_until_the_device_is_done(start_server):
    server = start_server(name=FAULTY)
    inject(server, signal.SIGALRM)
    stubs = Stubs(server)
    asked = make_resident(stubs, request(keep_resident=True), "b_data")
    call = stubs.quantization.Matmul.future(asked)
    wait_until(lambda: Metrics(server)("mxq_input_bytes_total", operation="matmul"))
    stubs.delete(asked.b_data.tensor)
    call.cancel()

    wait_until(lambda: Metrics(server)("mxq_requests_total", method="Matmul", code="CANCELLED"))
    assert Metrics(server)("mxq_resident_tensors") == 2
    assert Metrics(server)("mxq_staging_bytes") > 0
    wait_until_idle(server)
    wait_until(lambda: Metrics(server)("mxq_resident_tensors") == 0)


def test_deadlines_across_a_call_leave_nothing_behind(start_server):
    server = start_server()
    stubs = Stubs(server)
    a, b = Operand((500, 2048)), Operand((501, 2048))
    asked = request(a, b)

    def sweep():
        start = time.monotonic()
        multiply(stubs, asked)
        for seconds in np.linspace(0, time.monotonic() - start, 10):
            call = stubs.quantization.Matmul.future(asked, timeout=seconds)
            assert call.code() in (Code.OK, Code.DEADLINE_EXCEEDED)
        return calls_cut_short(server)

    wait_until(sweep, lambda: "no deadline passed during a call")
    wait_until_idle(server)
    assert_product(multiply(stubs, asked), a, b)


def test_a_long_matmul_on_a_cpu_holds_up_no_other_call_nor_a_shutdown(
    start_server, values, expected
):
    server = start_server("--device=cpu", "--resident-mib=2200", "--grace-seconds=1")
    stubs = Stubs(server)
    shape = [1 << 15, 1 << 12]  # 4.4e12 multiply-adds.
    data, scales = ({"tensor": stubs.write(bytes(size)).name} for size in (1 << 27, 1 << 22))
    asked = unfilled(shape, shape, a_data=data, a_scales=scales, b_data=data, b_scales=scales)
    asked.keep_resident, asked.spec.dtype = True, "DTYPE_BF16"
    call = stubs.quantization.Matmul.future(asked)
    wait_until(lambda: Metrics(server)("mxq_input_bytes_total", operation="matmul"))

    assert stubs.quantize(values) == expected
    assert_product(multiply(stubs, request()), A, B)
    assert not call.done()
    assert server.stop() == 0


def test_a_failed_job_fails_only_its_call(start_server):
    server = start_server(name=FAULTY)
    stubs = Stubs(server)
    inject(server, signal.SIGUSR2)
    asked = request(keep_resident=True)
    assert "an injected fault" in refusal(lambda: multiply(stubs, asked), Code.UNAVAILABLE)
    assert Metrics(server)("mxq_resident_tensors") == 0
    assert_product(multiply(stubs, asked), A, B)


def test_a_device_that_cannot_multiply_never_listens():
    error = failed_start(name=FAULTY, env={"MXQ_FAULT": "no-matmul"})
    assert "failed its self-test: value [0, 0] of the rowwise product is" in error


def test_calls_are_counted_and_logged(start_server):
    server = start_server("--log-level=debug")
    stubs = Stubs(server)
    assert (
        "operation:matmul"
        in stubs.quantization.GetServerInfo(messages.GetServerInfoRequest()).features
    )
    multiply(stubs, make_resident(stubs, request(), "b_data"))
    refusal(lambda: stubs.quantization.Matmul(messages.MatmulRequest()))

    metric = Metrics(server)
    assert metric("mxq_requests_total", method="Matmul", code="OK") == 1
    assert metric("mxq_requests_total", method="Matmul", code="INVALID_ARGUMENT") == 1
    assert metric("mxq_input_bytes_total", operation="matmul", device=DEVICE) == 33 * 33
    assert metric("mxq_output_bytes_total", operation="matmul", device=DEVICE) == 17 * 16 * 4
    assert metric("mxq_stage_seconds_total", stage="kernel") > 0
    logged = wait_until(lambda: [e for e in server.events() if e.get("method") == "Matmul"])[0]
    assert (logged["code"], logged["device"], logged["output_bytes"]) == ("OK", DEVICE, "1088")
