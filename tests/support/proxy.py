"""A proxy on loopback, for tests that spoil a real server's replies."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc


class _Relay(grpc.GenericRpcHandler):
    def __init__(self, channel, spoil):
        self._channel, self._spoil = channel, spoil

    def service(self, details):
        headers = [each for each in details.invocation_metadata if each.key.startswith("mxq-")]

        def relay(requests, context):
            replies = list(self._channel.stream_stream(details.method)(requests, metadata=headers))
            for reply in replies:
                yield self._spoil(details.method.split("/")[-1], reply, context)

        return grpc.stream_stream_rpc_method_handler(relay)


@contextmanager
def proxy(server, spoil):
    """Gives its address. `spoil(method, reply, context)` gives what to pass on of each reply."""
    with grpc.insecure_channel(server.address) as channel, ThreadPoolExecutor(4) as threads:
        relay = grpc.server(threads, [_Relay(channel, spoil)])
        port = relay.add_insecure_port("127.0.0.1:0")
        relay.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            relay.stop(grace=None).wait()
