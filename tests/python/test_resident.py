"""Tensors that stay on a server."""

import time

import numpy as np
import pytest

import mxq
from support import reference
from support.programs import DEVICE
from support.tensors import assert_identical, gaussian
from support.wire import Metrics


def resident_count(server):
    return Metrics(server)("mxq_resident_tensors")


def test_resident_in_resident_out(client, server):
    x = gaussian(1500, 4096)
    options = {"direction": "both", "scale_layout": "swizzled", "groups": [1, 1499], "dbias": True}
    with (
        client.upload(x) as resident,
        client.quantize(resident, report_errors=True, **options) as q,
        client.dequantize(q) as y,
    ):
        assert resident_count(server) == 7
        assert (y.shape, y.dtype, y.server) == (x.shape, x.dtype, server.address)
        assert_identical(client.download(q).parts, client.quantize(x, **options).parts)
        assert_identical({"y": client.download(y)}, {"y": reference.round_trip(x)})
        error = q.rowwise_statistics.relative_rms_error
        assert error == pytest.approx(reference.relative_error(x), rel=1e-4)
    assert resident_count(server) == 0
    with pytest.raises(mxq.NotFoundError, match="deleted, has expired"):
        client.quantize(resident)


def test_an_exception_deletes_too(client, server):
    with pytest.raises(KeyError), client.upload(gaussian(64)):
        raise KeyError
    assert resident_count(server) == 0


def test_deleting_twice_is_no_error(client, server):
    with client.upload(gaussian(64)) as resident:
        client.delete(resident)
        assert resident_count(server) == 0


@pytest.mark.parametrize("bounds", [(2, 5), (None, 1), (-2, None), (5, 2), (9, 99)], ids=str)
def test_a_slice(client, bounds):
    x = gaussian(7, 3, 5)
    with client.upload(x) as resident:
        got = client.download(resident, start=bounds[0], stop=bounds[1])
    assert_identical({"x": got}, {"x": x[slice(*bounds)]})


@pytest.mark.parametrize("x", [gaussian(0, 8), np.array(7)], ids=["empty", "scalar"])
def test_odd_shapes(client, x):
    with client.upload(x) as resident:
        assert_identical({"x": client.download(resident)}, {"x": x})


def test_operands_stay_together_among_servers_and_devices(start_server):
    servers = [start_server("--device=cpu,cpu") for _ in range(2)]
    x, a = gaussian(40, 64), gaussian(40, 64, seed=1)
    with mxq.Client([server.address for server in servers]) as client:
        want = client.quantize(x, dact="gelu", act_input=a)
        for _ in range(8):
            first = client.upload(x, device="cpu:1")
            q = client.quantize(first, dact="gelu", act_input=client.upload(a, beside=first))
            assert q.rowwise_data.device == "cpu:1"
            assert_identical(client.download(q).parts, want.parts)
            y = client.download(client.dequantize(client.upload(want)))
            assert_identical({"y": y}, {"y": client.dequantize(want)})


def test_operands_that_are_apart(client, start_server):
    x = gaussian(4, 64)
    with mxq.Client(start_server().address) as other, client.upload(x) as resident:
        with pytest.raises(mxq.FailedPreconditionError, match="on two servers"):
            client.quantize(resident, dact="relu", act_input=other.upload(x))
        with pytest.raises(mxq.UnsupportedTensorError, match="only one of the operands"):
            client.quantize(resident, dact="relu", act_input=x)


def test_the_time_to_live(client):
    with client.upload(gaussian(64), ttl_seconds=1) as brief:
        client.keep_alive(brief)
        with client.quantize(brief, ttl_seconds=100) as lasting, client.quantize(brief) as heir:
            assert (lasting.rowwise_data.ttl_seconds, heir.rowwise_data.ttl_seconds) == (100, 1)
            time.sleep(2.5)
            client.keep_alive(lasting)
            for expired in brief, heir:
                with pytest.raises(mxq.NotFoundError):
                    client.keep_alive(expired)


def test_a_full_store_refuses_at_once_and_nothing_is_left(start_server):
    server = start_server("--resident-mib=3")
    with mxq.Client(server.address, timeout_seconds=60) as client:
        with pytest.raises(mxq.ResourceExhaustedError, match="no room for a resident tensor"):
            client.upload(np.zeros(64 << 20, np.uint8))
        with pytest.raises(mxq.ResourceExhaustedError):
            client.upload(client.quantize(gaussian(1024, 2048), direction="both"))
    assert resident_count(server) == 0


def test_leaving_the_block_after_the_server_has_gone(start_server):
    server = start_server()
    with mxq.Client(server.address, retry_seconds=0) as client, client.upload(gaussian(64)) as x:
        server.kill()
        with pytest.raises(mxq.UnavailableError):
            client.download(x)


def test_wrong_calls(client):
    x = gaussian(64)
    with pytest.raises(mxq.Error, match="nowhere"):
        client.upload(x, device="nowhere")
    with pytest.raises(mxq.InvalidArgumentError, match=r"ttl_seconds is 0\.5"):
        client.upload(x, ttl_seconds=0.5)
    with pytest.raises(mxq.UnsupportedTensorError, match="not resident"):
        client.download(x)
    with pytest.raises(mxq.UnsupportedTensorError, match="beside is a ndarray"):
        client.upload(x, beside=x)
    with client.upload(x, device=DEVICE) as resident:
        assert resident.name not in repr(resident)
        with pytest.raises(mxq.InvalidArgumentError, match="exclude each other"):
            client.upload(x, device=DEVICE, beside=resident)


def test_a_forked_child_that_leaves_the_block_deletes_nothing(python, server):
    script = """if True:
        import os, signal, sys, mxq, numpy as np
        with mxq.Client(timeout_seconds=10) as client, client.upload(np.arange(3)) as resident:
            if os.fork() == 0:
                signal.alarm(20)
                sys.exit()
            print(os.wait()[1], client.download(resident))
    """
    env = {"MXQ_SERVER": server.address, "GRPC_ENABLE_FORK_SUPPORT": "0"}
    assert python("-c", script, env=env) == "0 [0 1 2]\n"
