"""Whichever allocation or job fails, an RPC says so, the server holds nothing for it, and the same
RPC then works. To sweep another, add it to RPCS."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass

import grpc
import numpy as np
import pytest

from support import reference, tensors
from support.faults import JOB_CALLS, Fault, sweep
from support.server import DidNotStartError
from support.wire import (
    Stubs,
    join_chunks,
    messages,
    operand,
    quantize_stream,
    refusal,
    spec,
    types,
    wait_until_idle,
)

FAULTY = "tests/faulty_server"
MIB = 1 << 20


class Tensor:
    def __init__(self, *shape):
        self.values = tensors.gaussian(*shape)
        self.data, self.scales = reference.quantize(self.values)
        self.restored = reference.round_trip(self.values)
        self.spec = spec(*shape)
        self.back = types.DequantizeSpec(encoding=self.spec.encoding, dtype="DTYPE_BF16")


SMALL = Tensor(256, 512)
LARGE = Tensor(2500, 4096)  # More slabs and windows than are in flight at once.
PRODUCT = np.full((256, 256), 512, np.float32)


def quantize(stubs):
    request = messages.QuantizeRequest(spec=SMALL.spec, values=operand(SMALL.values))
    return stubs.quantization.Quantize(request).rowwise_data.content


def dequantize(stubs):
    request = messages.DequantizeRequest(
        spec=SMALL.back, data=operand(SMALL.data), scales=operand(SMALL.scales)
    )
    return stubs.quantization.Dequantize(request).values.content


def stream_quantize(stubs):
    responses = stubs.quantization.StreamQuantize(
        quantize_stream(LARGE.spec, LARGE.values.tobytes())
    )
    return join_chunks(responses)["PART_ROWWISE_DATA"]


def stream_dequantize(stubs):
    data, request = LARGE.data.tobytes(), messages.StreamDequantizeRequest
    requests = [request(spec=LARGE.back, scales=LARGE.scales.tobytes())]
    requests += [request(data=data[start : start + MIB]) for start in range(0, len(data), MIB)]
    return join_chunks(stubs.quantization.StreamDequantize(iter(requests)))["PART_VALUES"]


def take(stubs, name, *others):
    """Reads a tensor, and deletes it and the others even if that fails."""
    try:
        return stubs.read(name)
    finally:
        for each in (name, *others):
            stubs.delete(each)


def write_and_read(stubs):
    return take(stubs, stubs.write(LARGE.values.tobytes()).name)


def quantize_resident(stubs):
    name = stubs.write(SMALL.values.tobytes()).name
    request = messages.QuantizeRequest(spec=SMALL.spec, values={"tensor": name}, keep_resident=True)
    try:
        response = stubs.quantization.Quantize(request)
    finally:
        stubs.delete(name)
    return take(stubs, response.rowwise_data.tensor, response.rowwise_scales.tensor)


def dequantize_resident(stubs):
    request = messages.DequantizeRequest(
        spec=SMALL.back, data=operand(SMALL.data), scales=operand(SMALL.scales), keep_resident=True
    )
    return take(stubs, stubs.quantization.Dequantize(request).values.tensor)


def ask_matmul(stubs, **options):
    """Ones times ones, whose sums are exact in any order."""
    data, scales = map(operand, reference.quantize(np.ones((256, 512), tensors.BF16)))
    square = {"a": SMALL.spec.encoding, "b": SMALL.spec.encoding}
    request = messages.MatmulRequest(
        spec=square, a_data=data, a_scales=scales, b_data=data, b_scales=scales, **options
    )
    return stubs.quantization.Matmul(request).product


def matmul(stubs):
    return ask_matmul(stubs).content


def matmul_resident(stubs):
    return take(stubs, ask_matmul(stubs, keep_resident=True).tensor)


@dataclass
class Rpc:
    run: Callable[[Stubs], bytes]  # It deletes the tensors whose names it has learnt.
    expected: object
    resident: tuple = ()  # What it allocates in the store, in order.

    def check(self, stubs):
        is_right = self.run(stubs) == self.expected.tobytes()  # pytest would diff them for hours.
        assert is_right


RPCS = [
    Rpc(quantize, SMALL.data),
    Rpc(dequantize, SMALL.restored),
    Rpc(stream_quantize, LARGE.data),
    Rpc(stream_dequantize, LARGE.restored),
    Rpc(write_and_read, LARGE.values, (LARGE.values,)),
    Rpc(quantize_resident, SMALL.data, (SMALL.values, SMALL.data, SMALL.scales)),
    Rpc(dequantize_resident, SMALL.restored, (SMALL.restored,)),
    Rpc(matmul, PRODUCT),
    Rpc(matmul_resident, PRODUCT, (PRODUCT,)),
]


def each(rpcs):
    return pytest.mark.parametrize("rpc", rpcs, ids=lambda rpc: rpc.run.__name__)


def check_recovery(server, stubs, rpc):
    wait_until_idle(server, "resident_bytes", "resident_tensors")
    rpc.check(stubs)


@pytest.mark.parametrize("call", ["allocate", "self-test"])
def test_each_call_of_the_start_fails(start_server, tmp_path, call):
    def attempt(fault):
        try:
            server = start_server("--staging-mib=64", name=FAULTY, env=fault.environment)
        except DidNotStartError as error:
            status, log = error.args
        else:
            server.kill()  # Before its next self-test.
            status, log = 0, ""
        assert (status, fault.message in log) == (int(fault.fired), fault.fired), log

    assert sweep(call, tmp_path, attempt) >= 4


@pytest.mark.parametrize("call", JOB_CALLS)
@each(RPCS)
def test_each_job_fails(start_server, tmp_path, rpc, call):
    def attempt(fault):
        server = start_server("--staging-mib=64", name=FAULTY, env=fault.environment)
        stubs = Stubs(server)
        try:
            rpc.check(stubs)
            code, details = grpc.StatusCode.OK, ""
        except grpc.RpcError as error:
            code, details = error.code(), error.details()
        assert code.name == ("UNAVAILABLE" if fault.fired else "OK"), details
        assert (fault.message in details) == fault.fired
        if fault.fired:
            check_recovery(server, stubs, rpc)
        stubs.channel.close()
        assert server.stop() == 0, server.log()

    assert sweep(call, tmp_path, attempt) > 0


@each([rpc for rpc in RPCS if rpc.resident])
def test_each_resident_allocation_fails(start_server, rpc):
    server = start_server("--staging-mib=64", "--resident-mib=24")
    stubs = Stubs(server)
    for fitting in range(len(rpc.resident)):
        room = sum(part.nbytes for part in rpc.resident[:fitting])
        ballast = stubs.write(bytes(24 * MIB - room))
        assert "no room" in refusal(lambda: rpc.run(stubs), grpc.StatusCode.RESOURCE_EXHAUSTED)
        stubs.delete(ballast.name)
        check_recovery(server, stubs, rpc)


@contextlib.contextmanager
def full_staging(stubs):
    """Opens ever smaller streams that send nothing, until the smallest is refused.

    The first has rows so wide that it needs the express lane too, which small ones cannot fill.
    """
    silent = threading.Event()

    def requests(wanted):
        yield messages.StreamQuantizeRequest(spec=wanted)
        silent.wait()

    colwise = {"direction": "DIRECTION_COLWISE"}
    wide = [spec(128, cols, encoding=colwise) for cols in range(174_080, 171_008, -128)]
    calls = []
    for wanted in wide + [spec(1 << shift) for shift in range(14, 4, -1)]:
        with contextlib.suppress(grpc.RpcError):
            while next(call := stubs.quantization.StreamQuantize(requests(wanted))):
                calls.append(call)
    try:
        yield
    finally:
        for call in calls:
            call.cancel()
        silent.set()


@pytest.fixture
def queueless(start_server, tmp_path):
    """A server that refuses a call for which there is no staging."""
    never = Fault("allocate", 0, tmp_path / "fired")  # For a device on which copies are staged too.
    flags = ("--staging-mib=64", "--max-queued-calls=0")
    return start_server(*flags, name=FAULTY, env=never.environment)


@each(RPCS)
def test_staging_is_refused(queueless, rpc):
    stubs = Stubs(queueless)
    with full_staging(stubs):
        message = refusal(lambda: rpc.run(stubs), grpc.StatusCode.RESOURCE_EXHAUSTED)
    assert "staging memory is full" in message
    check_recovery(queueless, stubs, rpc)


def test_staging_is_refused_to_a_read(queueless):
    """Those of RPCS that read are refused before they get so far."""
    stubs, content = Stubs(queueless), SMALL.data.tobytes()
    name = stubs.write(content).name
    wait_until_idle(queueless)
    with full_staging(stubs):
        message = refusal(lambda: stubs.read(name), grpc.StatusCode.RESOURCE_EXHAUSTED)
    assert "staging memory is full" in message
    wait_until_idle(queueless)
    is_right = take(stubs, name) == content
    assert is_right
    wait_until_idle(queueless, "resident_bytes", "resident_tensors")
