"""`mxq.quantize`, `dequantize` and `matmul`: no server, no copy, and on a GPU no wait."""

import os
import signal
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import mxq
from support.pytorch import NO_GPU, assert_same, on_each_device, sample
from support.tensors import BF16, assert_identical, gaussian

BOTH = {"direction": "both", "scale_layout": "swizzled"}

ROW_STRIDED = {
    "half of each row": lambda x: x.chunk(2, dim=-1)[1],
    "misaligned": lambda x: x[..., 3:74],
    "every other row": lambda x: x[:, ::2],
    "the last token": lambda x: x[:, -1:, :],
}
SCATTERED = {
    "transposed": lambda x: x.mT,
    "rows that do not fold": lambda x: x[:, :3],
    "expanded": lambda x: x[:1, :1].expand_as(x),
}


def allocated_by(work):
    """The bytes that NumPy and PyTorch gave out meanwhile, freed or not."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        tracemalloc.start()
        work()
        _, by_numpy = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    uses = (
        each.self_cpu_memory_usage + each.self_device_memory_usage for each in recorded.events()
    )
    return by_numpy + sum(max(0, use) for use in uses)


@on_each_device
@pytest.mark.parametrize("options", [{}, BOTH | {"dbias": True}], ids=["plain", "tiled"])
@pytest.mark.parametrize("view", ROW_STRIDED | SCATTERED)
def test_a_view_gives_what_its_copy_does(device, view, options):
    x = (ROW_STRIDED | SCATTERED)[view](sample(5, 70, 256, device=device))
    assert_same(mxq.quantize(x, **options), mxq.quantize(x.cpu().contiguous(), **options))


@on_each_device
@pytest.mark.parametrize("view", ROW_STRIDED | SCATTERED)
def test_only_scattered_values_are_copied(device, view):
    x = (ROW_STRIDED | SCATTERED)[view](sample(128, 32, 256, device=device))
    assert (allocated_by(lambda: mxq.quantize(x)) >= x.nbytes) == (view in SCATTERED)


def test_pages_are_reused_only_once_their_result_has_gone():
    x = sample(2048, 2048)
    first, want = mxq.quantize(x), mxq.quantize(x).rowwise_data.clone()
    address, piece = first.rowwise_data.data_ptr(), first.rowwise_data[5:]
    del first
    others = [mxq.quantize(-x) for _ in range(2)]
    assert_same(piece, want[5:])
    del piece
    assert mxq.quantize(x).rowwise_data.data_ptr() == address != others[0].rowwise_data.data_ptr()


@on_each_device
def test_each_operand_has_its_own_stride(device):
    dy, both = sample(130, 200, device=device)[:, :64], sample(130, 128, device=device, seed=1)
    options = {"dact": "relu", **BOTH}
    want = mxq.quantize(dy.contiguous(), act_input=both[:, 64:].contiguous(), **options)
    assert_same(mxq.quantize(dy, act_input=both[:, 64:], **options), want)

    whole, w = mxq.quantize(both), mxq.quantize(sample(16, 64, device=device))
    half = replace(
        whole, rowwise_data=whole.rowwise_data[:, 64:], rowwise_scales=whole.rowwise_scales[:, 2:]
    )
    alone = mxq.quantize(both[:, 64:])
    assert_same(mxq.dequantize(half), mxq.dequantize(alone))
    assert_same(mxq.matmul(half, w), mxq.matmul(alone, w))


@on_each_device
def test_statistics_are_those_of_a_server(client, device):
    x = sample(300, 200, device=device)
    x[7, 9] = torch.inf
    for report_errors in False, True:
        ours, theirs = (it.quantize(x, report_errors=report_errors, **BOTH) for it in (mxq, client))
        for way in "rowwise_statistics", "colwise_statistics":
            assert isinstance(found := getattr(ours, way), mxq.DirectionStatistics)
            want = asdict(getattr(theirs, way))
            assert asdict(found) == (pytest.approx(want, rel=1e-4) if report_errors else want)
            assert found.nonfinite_blocks == 1


class Foreign:
    """A tensor of a library that mxq has never heard of."""

    def __init__(self, tensor):
        self._tensor = tensor

    def __dlpack__(self, **options):
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._tensor.__dlpack_device__()


@on_each_device
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_any_dlpack_tensor(engine, device, dtype):
    x = sample(40, 200, device=device, dtype=dtype)[:, 8:72]
    got, want = engine.quantize(Foreign(x)), mxq.quantize(x)
    foreign_parts = {name: Foreign(part) for name, part in want.parts.items()}
    decoded = engine.dequantize(mxq.QuantizedTensor(**foreign_parts), dtype="f32")
    assert isinstance(got.rowwise_data, np.ndarray if device == "cpu" else torch.Tensor)
    for each in decoded, engine.dequantize(got, dtype="f32"):
        assert_same(torch.as_tensor(each), mxq.dequantize(want, dtype="f32"))


def test_a_dlpack_tensor_that_cannot_be_read():
    for wrong in torch.ones(4, requires_grad=True), torch.ones(4, dtype=torch.complex128):
        with pytest.raises(mxq.UnsupportedTensorError, match="cannot be read through DLPack"):
            mxq.quantize(Foreign(wrong))


def test_the_libraries_mix_on_the_cpu():
    a, b = mxq.quantize(sample(4, 64)), mxq.quantize(gaussian(4, 64))
    assert_identical({"x": mxq.matmul(b, a)}, {"x": mxq.matmul(a, b).numpy()})


@pytest.mark.parametrize("wrong", [None, 3, "x", object(), [gaussian(4)]], ids=type)
def test_what_is_no_tensor(wrong):
    q = mxq.quantize(gaussian(4, 64))
    for call in (
        lambda: mxq.quantize(wrong),
        lambda: mxq.dequantize(wrong),
        lambda: mxq.matmul(q, wrong),
        lambda: mxq.dequantize(replace(q, rowwise_scales=wrong or 0)),
    ):
        with pytest.raises(mxq.UnsupportedTensorError):
            call()


def test_a_resident_tensor_needs_its_client(client):
    with client.upload(gaussian(64)) as x, client.quantize(x) as q:
        for call in lambda: mxq.quantize(x), lambda: mxq.dequantize(q):
            with pytest.raises(mxq.UnsupportedTensorError, match="is a ResidentTensor"):
                call()


@on_each_device
def test_threads_call_at_once(device):
    arrays = [sample(rows, 1024, device=device, seed=rows) for rows in (1, 50, 1000, 3000) * 2]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(mxq.quantize, arrays))
    for x, q in zip(arrays, results, strict=True):
        assert_same(q, mxq.quantize(x.cpu()))


def test_a_long_call_lets_other_threads_run_and_stops_on_ctrl_c():
    q = mxq.quantize(np.ones((16384, 16384), BF16))  # Its square takes minutes.
    interrupt = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])
    start = time.monotonic()
    interrupt.start()
    with pytest.raises(KeyboardInterrupt):
        mxq.matmul(q, q, dtype="bf16")
    assert time.monotonic() - start < 20
    assert mxq.quantize(gaussian(1 << 20)).shape == (1 << 20,)


@NO_GPU
def test_a_call_follows_the_current_stream_and_never_waits():
    want = sample(3000, 2048, device="cuda")
    w, x = mxq.quantize(want[:64]), torch.zeros_like(want)

    def layer(x):
        q = mxq.quantize(x, groups=[3000], dbias=True, report_errors=True, **BOTH)
        return mxq.dequantize(q), mxq.matmul(q, w)

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda.synchronize()
        expected = [each.cpu() for each in layer(want)]  # This also fills the allocator.
        torch.cuda._sleep(1 << 30)
        got = layer(x.copy_(want))
        assert not stream.query()
    torch.cuda.synchronize()
    for ours, theirs in zip(got, expected, strict=True):
        assert_same(ours, theirs)


@NO_GPU
def test_a_graph_replays_with_new_values():
    x, w = sample(217, 512, device="cuda"), sample(3, 64, 512, device="cuda")

    def layer():
        q = mxq.quantize(x, groups=[17, 0, 200], report_errors=True, **BOTH)
        return q, mxq.dequantize(q), mxq.matmul(q, mxq.quantize(w, groups="leading"))

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = layer()
    for seed in 1, 2:
        x.copy_(sample(217, 512, seed=seed) * seed)
        graph.replay()
        for got, want in zip(captured, fresh := layer(), strict=True):
            assert_same(got, want)
        errors = (q.rowwise_statistics.max_abs_error for q in (captured[0], fresh[0]))
        assert len(set(errors)) == 1


@NO_GPU
def test_operands_on_two_devices():
    x = sample(4, 64)
    with pytest.raises(mxq.InvalidArgumentError, match="are on cpu and cuda:0"):
        mxq.matmul(mxq.quantize(x), mxq.quantize(x.cuda()))
    with pytest.raises(mxq.InvalidArgumentError, match="are on cuda:0 and cpu"):
        mxq.quantize(x.cuda(), dact="relu", act_input=x)


def test_a_save_waits_for_a_clients_to_the_same_file(client, path):
    state = {"x": np.random.default_rng(0).random(1 << 23), "step": 1}
    saving = client.save(state, path, background=True)
    mxq.save({"step": 2}, path, overwrite=True)
    assert saving.done()
    assert mxq.load(path) == {"step": 2}


def test_an_upload_lets_go_of_the_local_parts(client):
    q = mxq.quantize(np.full(64, np.nan, np.float32))
    scales = weakref.ref(q.rowwise_scales)
    with client.upload(q) as resident:
        del q
        assert scales() is None
        assert resident.rowwise_statistics.nonfinite_blocks == 2
        with pytest.raises(AttributeError):
            resident.rowwise_statistics.nonfinite_blocks = 0
