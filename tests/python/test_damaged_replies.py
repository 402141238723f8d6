"""Replies that a faulty proxy has cut short."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

import mxq
from support.tensors import gaussian


class CuttingProxy(grpc.GenericRpcHandler):
    """Passes calls on to `channel`, and drops the last byte of each reply to `method`."""

    def __init__(self, channel, method):
        self._channel, self._method = channel, method

    def service(self, details):
        def relay(requests, context):
            for reply in self._channel.stream_stream(details.method)(requests):
                yield reply[:-1] if details.method.endswith(f"/{self._method}") else reply

        return grpc.stream_stream_rpc_method_handler(relay)


@contextmanager
def cutting(server, method):
    with grpc.insecure_channel(server.address) as channel, ThreadPoolExecutor(4) as threads:
        proxy = grpc.server(threads, [CuttingProxy(channel, method)])
        port = proxy.add_insecure_port("127.0.0.1:0")
        proxy.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            proxy.stop(grace=None).wait()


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
        pytest.raises(mxq.Error, match="its reply is invalid") as caught,
        mxq.Client(address) as client,
    ):
        call(client, gaussian(4, 64))
    assert caught.value.server == address
