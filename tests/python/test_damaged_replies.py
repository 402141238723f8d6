"""Replies that a faulty proxy has cut short, or has lost."""

import threading

import grpc
import pytest

import mxq
from support.proxy import proxy
from support.server import wait_until
from support.tensors import gaussian
from support.wire import Metrics


def cutting(server, method):
    return proxy(server, lambda name, reply, _: reply[:-1] if name == method else reply)


def wait_for_tensors(server, count):
    wait_until(lambda: Metrics(server)("mxq_resident_tensors") == count)


@pytest.mark.parametrize(
    ("method", "call"),
    [
        ("GetServerInfo", lambda client, x: client.info()),
        ("Quantize", lambda client, x: client.quantize(x)),
        ("Quantize", lambda client, x: client.quantize(client.upload(x))),
        ("Dequantize", lambda client, x: client.dequantize(client.quantize(x))),
        ("Matmul", lambda client, x: client.matmul(client.quantize(x), client.quantize(x))),
        ("WriteTensor", lambda client, x: client.upload(x)),
        ("ReadTensor", lambda client, x: client.download(client.upload(x))),
        ("GetTensor", lambda client, x: client.keep_alive(client.upload(x))),
    ],
)
def test_a_damaged_reply_is_an_error_that_names_the_server(start_server, method, call):
    with (
        cutting(start_server(), method) as address,
        pytest.raises(mxq.Error, match=r"message|parse|malformed") as caught,
        mxq.Client(address) as client,
    ):
        call(client, gaussian(4, 64))
    assert caught.value.server == address


@pytest.mark.parametrize(
    ("method", "spared", "call"),
    [
        ("WriteTensor", 0, lambda client, x, q, **limit: client.upload(gaussian(64), **limit)),
        ("WriteTensor", 1, lambda client, x, q, **limit: client.upload(q, **limit)),
        ("Quantize", 0, lambda client, x, q, **limit: client.quantize(x, **limit)),
        (
            "Matmul",
            0,
            lambda client, x, q, **limit: client.matmul(q, q, keep_resident=True, **limit),
        ),
    ],
)
def test_a_reply_that_comes_too_late_leaves_no_tensor(start_server, method, spared, call):
    server, late, replies = start_server(), threading.Event(), []

    def delay(name, reply, context):
        replies.append(name)
        if name == method and replies.count(name) > spared:
            late.wait(60)
        return reply

    with proxy(server, delay) as address, mxq.Client(address) as client:
        late.set()
        x, q = client.upload(gaussian(64)), client.quantize(gaussian(4, 64))
        late.clear()
        replies.clear()
        try:
            with pytest.raises(mxq.DeadlineExceededError):
                call(client, x, q, timeout_seconds=1)
            wait_for_tensors(server, 1)
        finally:
            late.set()
        assert client.download(x).shape == (64,)


def test_nor_does_one_that_was_lost_and_made_again(start_server):
    server, replies = start_server(), []

    def lose_the_first(name, reply, context):
        replies.append(name)
        if replies.count(name) == 1 and name in ("WriteTensor", "DeleteTaggedTensors"):
            context.abort(grpc.StatusCode.UNAVAILABLE, "lost")
        return reply

    with proxy(server, lose_the_first) as address, mxq.Client(address) as client:
        x = client.upload(gaussian(64))
        wait_until(lambda: replies.count("DeleteTaggedTensors") == 2)
        wait_for_tensors(server, 1)
        assert client.download(x).shape == (64,)
