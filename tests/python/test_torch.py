"""PyTorch tensors as people have them, on the CPU and on a GPU."""

import asyncio

import numpy as np
import pytest
import torch

import mxq
from mxq.v1 import spec_pb2
from support import reference
from support.pytorch import NO_GPU, sample

FP8 = {
    "ELEMENT_E4M3": torch.float8_e4m3fn,
    "ELEMENT_E5M2": torch.float8_e5m2,
    "ELEMENT_E4M3FNUZ": torch.float8_e4m3fnuz,
    "ELEMENT_E5M2FNUZ": torch.float8_e5m2fnuz,
}


@pytest.fixture(params=["cpu", "cpu as a device", pytest.param("cuda:0", marks=NO_GPU)])
def device(request, monkeypatch):
    if request.param == "cpu as a device":  # So that a client's code for GPUs runs everywhere.
        monkeypatch.setattr("mxq._tensors.is_on_host", lambda x: isinstance(x, np.ndarray))
    return torch.device(request.param.split()[0])


def assert_rounded(got, x):
    assert (got.dtype, got.shape, got.requires_grad) == (x.dtype, x.shape, False)
    want = reference.round_trip(x.detach().float().cpu().numpy())
    assert torch.equal(got.cpu(), torch.from_numpy(want).to(x.dtype))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_torch_in_torch_out(engine, device, dtype):
    x = sample(217, 70, device=device, dtype=dtype)
    groups = torch.tensor([17, 0, 200], device=device)
    q = engine.quantize(x, direction="both", scale_layout="swizzled", groups=groups, dbias=True)
    assert {part.device for part in q.parts.values()} == {device}
    assert (q.colwise_scales.dtype, q.dbias.dtype) == (torch.uint8, torch.float32)
    torch.testing.assert_close(q.dbias[2], x[17:].float().sum(0), atol=1e-3, rtol=0)
    y = engine.dequantize(q)
    assert y.device == device
    assert_rounded(y, x)
    assert engine.dequantize(q, dtype=torch.float16).dtype == torch.float16


@pytest.mark.parametrize("element", spec_pb2.Element.keys()[1:])
def test_pytorch_decodes_each_element_type_alike(engine, device, element):
    q = engine.quantize(sample(4, 64, device=device), element=FP8[element])
    assert q.rowwise_data.dtype == FP8[element]
    factors = 2.0 ** (q.rowwise_scales.cpu().double() - 127).repeat_interleave(32, -1)
    want = q.rowwise_data.cpu().double() * factors
    assert torch.equal(engine.dequantize(q, dtype="f32").cpu().double(), want)


VIEWS = {
    "plain": lambda x: x,
    "permuted": lambda x: x.permute(2, 0, 1),
    "sliced": lambda x: x[1:, ::2, 3:],
    "expanded": lambda x: x[:1].expand_as(x),
    "parameter": torch.nn.Parameter,
    "in a graph": lambda x: x.requires_grad_() * 2,
}


@pytest.mark.parametrize("view", VIEWS)
def test_large_views(engine, device, view):
    x = VIEWS[view](sample(33, 301, 517, device=device))
    assert_rounded(engine.dequantize(engine.quantize(x)), x)


def test_inference_mode(engine, device):
    with torch.inference_mode():
        x = sample(3000, 2048, device=device)
        assert_rounded(engine.dequantize(engine.quantize(x)), x)


@pytest.mark.parametrize("shape", [(0,), (0, 64), (3, 0)], ids=str)
def test_empty_tensors(engine, device, shape):
    y = engine.dequantize(engine.quantize(sample(*shape, device=device)))
    assert (y.shape, y.dtype, y.device) == (shape, torch.bfloat16, device)


def test_a_resident_tensor_comes_back_to_its_device(client, device):
    x = sample(3000, 1024, device=device).T
    with client.upload(x) as resident:
        assert torch.equal(client.download(resident), x)


@pytest.mark.parametrize("rows", [17, 1024], ids=["inline", "through a resident tensor"])
def test_a_product_is_where_its_operands_are(client, device, rows):
    a, b = (client.quantize(sample(count, 32, device=device)) for count in (rows, 1024))
    want = client.dequantize(a).double() @ client.dequantize(b).double().T
    with client.upload(b) as resident, client.matmul(a, b, keep_resident=True) as kept:
        for got in client.matmul(a, b), client.matmul(a, resident), client.download(kept):
            assert (got.dtype, got.device) == (torch.float32, device)
            assert (got - want).norm() < 1e-4 * want.norm()
    assert client.matmul(a, b, dtype=torch.bfloat16).dtype == torch.bfloat16


def test_every_dtype_is_pytorchs(client):
    x = sample(4, 64, dtype=torch.float16)
    with client.upload(x) as resident, client.quantize(resident) as q:
        assert resident.dtype == q.dtype == client.download(q).dtype == torch.float16
        assert (q.rowwise_data.dtype, q.element) == (torch.float8_e4m3fn, "e4m3")
        assert mxq.QuantizedTensor(**client.download(q).parts, dtype="f32").dtype == torch.float32


def test_inputs_and_results_can_be_resized(client, path):
    x = sample(4, 64)
    q = client.quantize(x)
    client.save(x, path)
    for tensor in x, client.dequantize(q), mxq.load(path), *q.parts.values():
        assert tensor.resize_(10_000).numel() == 10_000


@NO_GPU
def test_cuda_work_on_another_stream_is_awaited(client, server):
    want = sample(3000, 2048, device="cuda")

    async def in_a_task(x):
        async with mxq.AsyncClient(server.address) as other:
            return await other.quantize(x)

    for quantize in client.quantize, lambda x: asyncio.run(in_a_task(x)):
        x = torch.zeros_like(want)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(1 << 29)
            q = quantize(x.copy_(want))
        assert_rounded(client.dequantize(q), want)


def test_a_negated_view_is_resolved_only_after_queued_work(client, monkeypatch):
    x, queued = torch.zeros(64, dtype=torch.complex64), [1j]
    wait = "mxq._torch.tensors.wait_for_device"
    monkeypatch.setattr(wait, lambda _: queued and x.fill_(queued.pop()))
    assert client.dequantize(client.quantize(x.conj().imag)).tolist() == [-1] * 64


@NO_GPU
def test_a_cuda_view_is_not_copied_whole(client):
    x = sample(8192, 4096, device="cuda", dtype=torch.float32).T
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    client.quantize(x)
    assert torch.cuda.max_memory_allocated() - before < x.nbytes * 0.9


@pytest.mark.parametrize("background", [False, True])
def test_a_training_state_is_saved_and_loaded(engine, device, path, background):
    model = torch.nn.Sequential(torch.nn.Linear(512, 256), torch.nn.BatchNorm1d(256)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 5])
    model(sample(8, 512, device=device, dtype=torch.float32)).exp().sum().backward()
    optimizer.step()
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
    state = {name: part.state_dict() for name, part in parts.items()}
    weight, v = model[0].weight.detach().clone(), state["optimizer"]["state"][0]["exp_avg_sq"].cpu()

    report = engine.save(state, path, lossy=".", background=background)
    model[0].weight.data.zero_()
    report = report.result() if background else report
    assert set(report.lossy) == {"model.0.weight", "optimizer.state.0.exp_avg"}

    loaded = mxq.load(path)
    assert loaded["optimizer"]["param_groups"] == state["optimizer"]["param_groups"]
    assert loaded["schedule"] == state["schedule"]
    assert torch.equal(loaded["optimizer"]["state"][0]["exp_avg_sq"], v)
    for name, part in parts.items():
        part.load_state_dict(loaded[name])
    assert_rounded(model[0].weight.detach(), weight)
    optimizer.step()
    assert optimizer.state_dict()["state"][0]["step"] == 2


def test_a_module_learns_the_version_that_saved_it(client, path):
    class Versioned(torch.nn.Module):
        _version = 7

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            self.saved_by = metadata.get("version")

    model = torch.nn.Sequential(Versioned())
    client.save({"model": model.state_dict()}, path)
    model.load_state_dict(mxq.load(path)["model"])
    assert model[0].saved_by == 7


def test_a_schedule_that_is_resumed_during_its_warm_up(client, path):
    def rates(state=None):
        schedules = torch.optim.lr_scheduler
        optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=1.0)
        phases = [schedules.LinearLR(optimizer), schedules.MultiStepLR(optimizer, [2])]
        schedule = schedules.SequentialLR(optimizer, phases, [2])
        client.save(schedule.state_dict(), path, overwrite=True)
        if state:
            schedule.load_state_dict(state)
        for _ in range(6):
            optimizer.step()
            schedule.step()
            yield schedule.get_last_lr()

    want = list(rates())
    assert list(rates(mxq.load(path))) == want


def test_keeping_a_tied_weight_keeps_it_under_each_name(engine, device, path):
    layers = {name: torch.nn.Linear(256, 256, bias=False) for name in ("embed", "head", "other")}
    model = torch.nn.ModuleDict(layers).to(device)
    model.head.weight = model.embed.weight
    want = model.embed.weight.detach().clone()
    report = engine.save(model.state_dict(), path, lossy=".", keep="embed")
    assert list(report.lossy) == ["other.weight"]
    model.load_state_dict(mxq.load(path))
    assert torch.equal(model.embed.weight, want)


def test_every_type_is_saved_exactly(engine, device, path):
    types = [torch.bool, torch.int8, torch.uint16, torch.int64, torch.float64, *FP8.values()]
    state = {str(dtype): sample(5, 3).abs().to(dtype).to(device).T for dtype in types}
    state["conjugate"] = torch.tensor([1 + 2j], device=device).conj()
    state["negated"] = state["conjugate"].imag
    state["scalar"] = torch.tensor(1.5, device=device)
    engine.save(state, path)
    back = mxq.load(path)
    for name, want in state.items():
        assert (back[name].dtype, back[name].tolist()) == (want.dtype, want.cpu().tolist())


def freed():
    x = torch.zeros(4)
    x.untyped_storage().resize_(0)
    return x


class Wrapper(torch.Tensor):
    """As DTensor is, it has no memory of its own."""

    @classmethod
    def __torch_dispatch__(cls, *arguments):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: torch.zeros(4, dtype=torch.float64), r"float64; expected bfloat16.*\.float\(\)"),
        (lambda: torch.zeros(4, dtype=torch.complex128), r"complex128, which mxq does not know"),
        (lambda: torch.zeros(4).to_sparse(), r"\.to_dense\(\)"),
        (lambda: torch.zeros(4, device="meta"), "has no values"),
        (freed, "its memory freed"),
        (torch.nn.UninitializedParameter, "until its module has run"),
        (lambda: torch.quantize_per_tensor(torch.ones(4), 1, 0, torch.qint8), r"\.dequantize\(\)"),
        (lambda: torch.Tensor._make_wrapper_subclass(Wrapper, (4,)), r"\.to_local\(\)"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*quantize_per_tensor")
def test_what_cannot_be_quantized_says_what_to_do(engine, make, advice):
    with pytest.raises(mxq.UnsupportedTensorError, match=advice):
        engine.quantize(make())
