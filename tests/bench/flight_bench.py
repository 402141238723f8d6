"""A peer of the transport: Arrow Flight's DoExchange, moving the bytes of a quantize call.

usage: flight_bench.py CONNECTIONS BYTES SECONDS

The server is a process of its own and computes nothing: it answers each message with its first
33/64. Each connection sends its share of one random tensor, again and again, and copies the replies
into its share of one output. Prints the input's bytes per second.
"""

import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from pyarrow import flight

REQUEST_BYTES = 2 << 20
REPLY_BYTES = REQUEST_BYTES // 64 * 33
SCHEMA = pa.schema([("bytes", pa.uint8())])


class Server(flight.FlightServerBase):
    def do_exchange(self, context, descriptor, reader, writer):
        writer.begin(SCHEMA)
        for chunk in reader:
            writer.write_batch(chunk.data.slice(0, REPLY_BYTES))


def serve(ports):
    server = Server("grpc://127.0.0.1:0")
    ports.put(server.port)
    server.serve()


def exchange(client, requests, replies, seconds):
    """Sends `requests` once, and again until the time is up. Gives how many it sent."""
    writer, reader = client.do_exchange(flight.FlightDescriptor.for_command(b"quantize"))

    def read():
        for count, chunk in enumerate(reader):
            replies[count % len(replies)] = chunk.data.column(0).to_numpy()

    end = time.perf_counter() + seconds
    sent = 0
    with writer, ThreadPoolExecutor(1) as pool:
        writer.begin(SCHEMA)
        reading = pool.submit(read)
        while sent < len(requests) or time.perf_counter() < end:
            writer.write_batch(pa.record_batch([requests[sent % len(requests)]], schema=SCHEMA))
            sent += 1
        writer.done_writing()
        reading.result()
    return sent


def measure(port, connections, size, seconds):
    shape = (connections, max(size // REQUEST_BYTES // connections, 1))
    words = np.random.default_rng(1).integers(
        1 << 64, size=(*shape, REQUEST_BYTES // 8), dtype="u8"
    )
    requests = words.view(np.uint8)
    replies = np.empty((*shape, REPLY_BYTES), np.uint8)
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    clients = [
        flight.connect(f"grpc://127.0.0.1:{port}", generic_options=options) for _ in requests
    ]
    with ThreadPoolExecutor(connections) as pool:
        list(pool.map(exchange, clients, requests, replies, [seconds / 4] * connections))
        replies.fill(0)
        start = time.perf_counter()
        sent = sum(pool.map(exchange, clients, requests, replies, [seconds] * connections))
        elapsed = time.perf_counter() - start
    assert np.array_equal(replies, requests[..., :REPLY_BYTES])
    return sent * REQUEST_BYTES / elapsed


def main():
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    processes = multiprocessing.get_context("spawn")
    ports = processes.Queue()
    server = processes.Process(target=serve, args=(ports,), daemon=True)
    server.start()
    print(
        round(
            measure(ports.get(timeout=60), int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
        )
    )
    server.kill()


if __name__ == "__main__":
    main()
