"""`matmul` against float64 on the decoded operands, and what it leaves on a server."""

import asyncio
import itertools
import os
import signal
import threading
import time
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import pytest

import mxq
from support.proxy import proxy
from support.server import wait_until
from support.tensors import BF16, gaussian
from support.wire import Metrics

SCRATCH_TTL_SECONDS = 10
GROUPS = [17, 0, 40]
TYPE_PAIRS = list(itertools.product(["e4m3", "e5m2"], repeat=2))


def assert_product(client, got, a, b, direction="rowwise"):
    def decoded_groups(q):
        values = client.dequantize(q, dtype="f32", direction=direction).astype(np.float64)
        return np.split(values.reshape(-1, q.shape[-1]), np.cumsum(q.groups or [0])[:-1])

    pairs = list(zip(decoded_groups(a), decoded_groups(b), strict=True))
    if direction == "rowwise":
        want = np.concatenate([x @ y.T for x, y in pairs]).reshape(*a.shape[:-1], -1)
    else:
        want = np.stack([x.T @ y for x, y in pairs])
    assert (got.shape, got.dtype) == (want.shape, np.float32)
    assert np.linalg.norm(got - want) < 1e-4 * np.linalg.norm(want)


def operands(client, m, n, k):
    return client.quantize(gaussian(m, k)), client.quantize(gaussian(n, k, seed=1))


def resident_count(server):
    return Metrics(server)("mxq_resident_tensors")


def assert_left(server, count=0):
    """Deleting may go on after a call, on a busy machine. Expiring does not count."""
    give_up = time.monotonic() + SCRATCH_TTL_SECONDS - 2
    while (left := resident_count(server)) != count:
        assert time.monotonic() < give_up, f"{left} left"
        time.sleep(0.02)


def transfers(server):
    metrics = Metrics(server)
    names = "WriteTensor", "ReadTensor"
    return np.array([metrics("mxq_requests_total", method=name, code="OK") for name in names])


@pytest.fixture(scope="module")
def small(client):
    return operands(client, 17, 16, 32)


@pytest.fixture(scope="module")
def large(client):
    """Neither these nor their product fit in a message."""
    return operands(client, 33_000, 32, 256)


@contextmanager
def before_reply(server, method, action):
    """Gives an address of `server`, which runs `action` before the first reply to `method`."""
    once = threading.Lock()

    def interrupted(name, reply, _):
        if name == method and once.acquire(blocking=False):
            action()
        return reply

    with proxy(server, interrupted) as address:
        yield address
    assert once.locked(), f"no call came to {method}"


@pytest.mark.parametrize("elements", TYPE_PAIRS, ids="-".join)
@pytest.mark.parametrize("layouts", [("compact", "swizzled"), ("gfx950", "compact")], ids="-".join)
def test_both_forms(engine, elements, layouts):
    first, second = (
        {"element": element, "scale_layout": layout, "direction": "both"}
        for element, layout in zip(elements, layouts, strict=True)
    )
    x = engine.quantize(gaussian(57, 70), groups=GROUPS, **first)
    w = engine.quantize(gaussian(3, 24, 70, seed=1), groups="leading", **second)
    dy = engine.quantize(gaussian(57, 24, seed=2), groups=GROUPS, **second)
    assert_product(engine, engine.matmul(x, w), x, w)
    assert_product(engine, engine.matmul(dy, x, direction="colwise"), dy, x, "colwise")


def test_the_direction_is_one_that_both_have(engine):
    x = gaussian(2, 20, 40)
    both, colwise = (engine.quantize(x, direction=way) for way in ("both", "colwise"))
    assert_product(engine, engine.matmul(both, both), both, both)
    assert_product(engine, engine.matmul(both, colwise), both, colwise, "colwise")


def test_a_product_in_bf16(engine, small):
    for dtype in "bf16", BF16:
        got = engine.matmul(*small, dtype=dtype)
        assert (got.dtype, got.tobytes()) == (BF16, engine.matmul(*small).astype(BF16).tobytes())


@pytest.mark.parametrize("sizes", [(0, 16, 32), (17, 0, 32), (17, 16, 0)], ids=str)
@pytest.mark.parametrize("keep", [False, True])
def test_empty_operands(client, sizes, keep):
    got = client.matmul(*operands(client, *sizes), keep_resident=keep)
    with got if keep else nullcontext():
        assert np.array_equal(client.download(got) if keep else got, np.zeros(sizes[:2]))


@pytest.mark.parametrize(
    ("sizes", "uploads", "downloads"),
    [((17, 16, 32), 0, 0), ((1024, 1024, 32), 0, 1), ((2, 1100, 8192), 4, 0)],
    ids=str,
)
def test_only_what_is_large_becomes_resident(client, start_server, sizes, uploads, downloads):
    a, b = operands(client, *sizes)
    server = start_server("--device=cpu,cpu")
    with mxq.Client(server.address) as own:
        assert_product(client, own.matmul(a, b), a, b)
    assert_left(server)
    assert transfers(server).tolist() == [uploads, downloads]


def test_more_groups_than_a_response_has_room_for(client):
    q = client.quantize(gaussian(65536, 1, 3), direction="colwise", groups="leading")
    decoded = client.dequantize(q, dtype="f32")
    assert np.array_equal(client.matmul(q, q), decoded.transpose(0, 2, 1) * decoded)


@pytest.mark.parametrize("size", ["small", "large"])
def test_operands_and_products_anywhere(client, start_server, request, size):
    a, b = request.getfixturevalue(size)
    servers = [start_server("--device=cpu,cpu") for _ in range(2)]
    with mxq.Client([server.address for server in servers]) as own, ExitStack() as stack:
        want = own.matmul(a, b)
        assert_product(client, want, a, b)
        ra = stack.enter_context(own.upload(a, device="cpu:1"))
        rb = stack.enter_context(own.upload(b, beside=ra.rowwise_data))
        for x, y, keep in itertools.product([a, ra], [b, rb], [None, False, True]):
            got = own.matmul(x, y, keep_resident=keep)
            if keep or (keep is None and (x, y) == (ra, rb)):
                with got as resident:
                    assert (resident.shape, resident.dtype) == (want.shape, want.dtype)
                    assert resident.device == "cpu:1" or (x, y) == (a, b)
                    got = own.download(resident)
            assert np.array_equal(got, want)
    for server in servers:
        assert_left(server)


def test_the_time_to_live_of_a_product(client, small):
    a, b = small
    with client.upload(b, ttl_seconds=77) as resident:
        for other, given, want in (b, None, 600), (resident, None, 77), (resident, 88, 88):
            with client.matmul(a, other, keep_resident=True, ttl_seconds=given) as product:
                assert product.ttl_seconds == want


def test_an_interrupt_leaves_nothing(start_server, large):
    def interrupt():
        assert resident_count(server) == 5
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.5)

    with (
        before_reply(server := start_server(), "Matmul", interrupt) as address,
        mxq.Client(address) as client,
    ):
        with pytest.raises(KeyboardInterrupt):
            client.matmul(*large)
        assert_left(server)


def test_a_killed_client_leaves_nothing_for_long(start_server, python, tmp_path):
    script = """if True:
        import os, pathlib, mxq, numpy as np
        pathlib.Path("pid").write_text(str(os.getpid()))
        a, b = (mxq.quantize(np.ones((rows, 256), "f4")) for rows in (33000, 32))
        mxq.Client().matmul(a, b)
    """

    def kill():
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)

    with before_reply(server := start_server(), "Matmul", kill) as address:
        python("-c", script, env={"MXQ_SERVER": address}, status=-9, cwd=tmp_path)
    assert resident_count(server) == 5
    wait_until(lambda: resident_count(server) == 0)


def test_a_client_that_was_paused_for_longer_starts_again(start_server, large):
    server, (a, b) = start_server(), large

    def pause():
        wait_until(lambda: resident_count(server) == 2)

    with before_reply(server, "Matmul", pause) as address, mxq.Client(address) as client:
        assert_product(mxq, client.matmul(a, client.upload(b)), a, b)


def test_closing_leaves_nothing(start_server, large):
    def close():
        client.close()
        time.sleep(0.5)

    with before_reply(server := start_server(), "Matmul", close) as address:
        client = mxq.Client(address)
        with pytest.raises(mxq.CancelledError, match="the client is closed"):
            client.matmul(*large)
        assert_left(server)


def test_deadlines_at_any_moment_leave_nothing(client, server, large):
    """Some pass while a new tensor's name is on its way."""

    def passes_after_an_upload(seconds):
        assert_left(server)
        before = transfers(server)[0]
        try:
            client.matmul(*large, timeout_seconds=seconds)
        except mxq.DeadlineExceededError:
            return transfers(server)[0] > before
        return False

    def sweep():
        start = time.monotonic()
        client.matmul(*large)
        return sum(map(passes_after_an_upload, np.linspace(1e-3, time.monotonic() - start, 60)))

    wait_until(sweep, lambda: "no deadline passed while a call had tensors")
    assert_left(server)


def test_a_deadline_on_a_frozen_server_leaves_nothing(start_server, freeze, large):
    server, frozen = start_server(), ExitStack()

    def stall():
        frozen.enter_context(freeze(server))

    with before_reply(server, "Matmul", stall) as address, mxq.Client(address) as client:
        with frozen, pytest.raises(mxq.DeadlineExceededError):
            client.matmul(*large, timeout_seconds=2)
        assert_left(server)


def test_a_full_store_leaves_nothing(start_server, large):
    server = start_server("--resident-mib=10")  # Enough for the operands.
    refused = pytest.raises(mxq.ResourceExhaustedError, match="no room for a resident tensor")
    with mxq.Client(server.address) as client, refused:
        client.matmul(*large)
    assert_left(server)
    assert transfers(server).tolist() == [4, 0]


@pytest.mark.parametrize("pause", [0, 0.5], ids=["as it ends", "before"])
def test_cancelling_a_task_leaves_nothing(start_server, large, pause):
    server, reached, cancelled = start_server(), threading.Event(), threading.Event()

    def hold():
        reached.set()
        cancelled.wait(60)
        time.sleep(pause)

    async def main(address):
        async with mxq.AsyncClient(address) as client:
            task = asyncio.create_task(client.matmul(*large, keep_resident=True))
            assert await asyncio.to_thread(reached.wait, 60)
            task.cancel()
            cancelled.set()
            with pytest.raises(asyncio.CancelledError):
                await task

    with before_reply(server, "GetTensor", hold) as address:
        asyncio.run(main(address))
    assert_left(server)


def test_a_restart_midway(start_server, large):
    servers = [start_server()]

    def restart():
        servers[0].kill()
        servers.append(start_server(f"--listen={servers[0].address}"))

    with before_reply(servers[0], "Matmul", restart) as address, mxq.Client(address) as client:
        assert_product(mxq, client.matmul(*large), *large)
        assert_left(servers[1])


def test_another_server_takes_over(start_server, large):
    doomed, survivor = start_server(), start_server()
    with (
        before_reply(doomed, "Matmul", doomed.kill) as address,
        mxq.Client([address, survivor.address]) as client,
    ):
        for _ in range(2):  # They take turns.
            assert_product(mxq, client.matmul(*large), *large)


def test_operands_that_do_not_fit_are_refused_before_they_are_sent(client, server, small, large):
    before = Metrics(server)("mxq_input_bytes_total")
    with pytest.raises(mxq.InvalidArgumentError, match=r"\[33000, 256\].*\[16, 32\]"):
        client.matmul(large[0], small[1])
    assert Metrics(server)("mxq_input_bytes_total") == before


def test_resident_operands_that_are_apart_or_gone(client, start_server, small):
    a, b = small
    apart = pytest.raises(mxq.FailedPreconditionError, match="on two servers")
    with mxq.Client(start_server().address) as other, client.upload(a) as resident, apart:
        client.matmul(resident, other.upload(b))
    with pytest.raises(mxq.NotFoundError):
        client.matmul(resident, b)


def test_wrong_calls(client, small):
    a, b = small
    colwise = client.quantize(gaussian(16, 32), direction="colwise")
    for other, options, cause in [
        (b, {"dtype": "f16"}, "dtype is f16; expected f32 or bf16"),
        (b, {"direction": "both"}, "direction is 'both'; expected 'rowwise'"),
        (b, {"ttl_seconds": 5}, "ttl_seconds is for a product with keep_resident"),
        (b, {"ttl_seconds": 0, "keep_resident": True}, "ttl_seconds is 0"),
        (colwise, {}, "a is rowwise and b is colwise"),
        (replace(b, scale_layout="swizzled"), {}, r"b_scales is uint8 \[16, 1\]"),
        (replace(b, groups=(8, 8)), {}, r"\[17, 32\].*\[16, 32\]"),
    ]:
        with pytest.raises(mxq.InvalidArgumentError, match=cause):
            client.matmul(a, other, **options)
    with pytest.raises(
        mxq.UnsupportedTensorError, match="b is a ndarray; expected QuantizedTensor"
    ):
        client.matmul(a, gaussian(16, 32))
