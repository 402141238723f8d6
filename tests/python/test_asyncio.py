"""AsyncClient."""

import asyncio
import inspect
import threading

import numpy as np
import pytest

import mxq
from support import reference
from support.server import wait_until
from support.tensors import BF16, gaussian
from support.wire import Metrics, wait_until_idle


def test_it_has_every_method_of_the_client():
    for name, method in inspect.getmembers(mxq.Client, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            twin = getattr(mxq.AsyncClient, name)
            assert inspect.signature(twin) == inspect.signature(method)
            assert inspect.iscoroutinefunction(twin) == (name != "__init__")


def test_many_calls_at_once(server):
    arrays = [gaussian(rows, 1024, seed=rows) for rows in (*range(100), 5000, 6000)]

    async def main():
        async with mxq.AsyncClient(server.address) as client:
            quantized = await asyncio.gather(*map(client.quantize, arrays))
            return await asyncio.gather(*map(client.dequantize, quantized))

    for x, y in zip(arrays, asyncio.run(main()), strict=True):
        assert np.array_equal(y, reference.round_trip(x))


def test_resident_tensors_and_saves(server, path):
    x = gaussian(256, 256)

    async def main():
        async with mxq.AsyncClient(server.address) as client:
            async with await client.upload(x) as resident, await client.quantize(resident) as q:
                data = await client.download(q.rowwise_data)
            saving = await client.save({"x": x}, path, lossy="x", background=True)
            return data, await asyncio.wrap_future(saving)

    data, report = asyncio.run(main())
    assert data.tobytes() == reference.quantize(x)[0].tobytes()
    assert Metrics(server)("mxq_resident_tensors") == 0
    assert np.array_equal(mxq.load(report.path)["x"], reference.round_trip(x))


def test_the_loop_runs_during_a_call_and_can_cancel_it(start_server, freeze, path):
    server, x = start_server(), gaussian(256, 256)

    async def main():
        async with mxq.AsyncClient(server.address) as client:
            with freeze(server):
                for call in client.quantize(x), client.save({"x": x}, path, lossy="x"):
                    with pytest.raises(TimeoutError):
                        await asyncio.wait_for(call, 0.3)
            return await client.quantize(x)

    assert asyncio.run(main()).shape == x.shape
    assert list(path.parent.iterdir()) == []


def test_cancelling_frees_the_server(start_server):
    server, x = start_server(), np.broadcast_to(np.ones(4096, BF16), (1 << 19, 4096))

    async def main():
        async with mxq.AsyncClient(server.address) as client:
            task = asyncio.create_task(client.quantize(x, dbias=True))
            while not Metrics(server)("mxq_input_bytes_total") and not task.done():
                await asyncio.sleep(0.01)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            wait_until_idle(server)

    asyncio.run(main())
    assert Metrics(server)("mxq_input_bytes_total") < x.nbytes


def test_an_error_keeps_its_type_and_message(start_server):
    async def main():
        async with mxq.AsyncClient(start_server("--resident-mib=1").address) as client:
            await client.upload(np.zeros(64 << 20, np.uint8))

    with pytest.raises(mxq.ResourceExhaustedError, match="no room for a resident tensor"):
        asyncio.run(main())


def test_closing_ends_its_threads(server):
    before = set(threading.enumerate())

    def its_threads():
        return [thread for thread in set(threading.enumerate()) - before if "mxq" in thread.name]

    async def main():
        async with mxq.AsyncClient(server.address) as client:
            await asyncio.gather(*(client.info() for _ in range(8)))
            assert its_threads()
        wait_until(lambda: not its_threads())
        with pytest.raises(mxq.CancelledError, match="the client is closed"):
            await client.info()

    asyncio.run(main())
