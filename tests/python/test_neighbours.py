"""mxq in a process that is somebody else's."""

import importlib.util

import pytest

SETTINGS = """if True:
    import ctypes, locale, logging, multiprocessing, os, resource, signal, sys, warnings
    import ml_dtypes, numpy as np

    class Mallinfo(ctypes.Structure):
        _fields_ = [(name, ctypes.c_size_t) for name in "abcdefghij"]

    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype, libc.malloc.restype = Mallinfo, ctypes.c_void_p

    def settings():
        status = dict(line.split(":") for line in open("/proc/self/status"))
        environment = ctypes.POINTER(ctypes.c_char_p).in_dll(libc, "environ")
        return {
            "signals": [status[name] for name in ("SigBlk", "SigIgn", "Umask")],
            "handlers": [signal.getsignal(number) for number in signal.Signals],
            "environment": list(iter(iter(environment).__next__, None)),
            "limit": resource.getrlimit(resource.RLIMIT_NOFILE),
            "python": (sys.getdlopenflags(), list(warnings.filters), list(logging.root.handlers)),
            "locale": locale.setlocale(locale.LC_ALL),
            "start": multiprocessing.get_start_method(allow_none=True),
            "subnormals": np.float32(1e-40) * 1 > 0,
        }

    def maps_a_large_block():
        before = libc.mallinfo2().d
        libc.malloc(31 << 20)
        return libc.mallinfo2().d > before

    resource.setrlimit(resource.RLIMIT_NOFILE, (512, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    before, threads = settings(), os.listdir("/proc/self/task")
    import mxq
    assert (settings(), os.listdir("/proc/self/task")) == (before, threads)
    assert not {"torch", "grpc", "huggingface_hub"} & set(sys.modules)

    x = np.ones(1 << 16, np.float32)
    mxq.quantize(x), mxq.Client().quantize(x), mxq.save(x, "saved")
    mxq.decompress("saved", "plain", server=os.environ["MXQ_SERVER"])
    assert settings() == before and maps_a_large_block()
"""

BESIDE = """if True:
    import importlib, os, sys
    for name in sys.argv[1:]:
        importlib.import_module(name)
    import grpc, mxq, pyarrow.flight, torch
    from mxq.v1 import quantization_service_pb2 as api, quantization_service_pb2_grpc as stubs

    with mxq.Client() as client, grpc.insecure_channel(os.environ["MXQ_SERVER"]) as channel:
        info = stubs.QuantizationServiceStub(channel).GetServerInfo(api.GetServerInfoRequest())
        assert info.instance == client.info()[0].instance
        with pyarrow.flight.FlightServerBase("grpc://127.0.0.1:0") as flight:
            pyarrow.flight.connect(f"grpc://127.0.0.1:{flight.port}").wait_for_available()
        print(mxq.dequantize(client.quantize(torch.ones(1 << 22))).sum().item())
"""
HAS_RAY = importlib.util.find_spec("ray") is not None


def test_it_changes_no_setting(python, server, tmp_path):
    python("-c", SETTINGS, env={"MXQ_SERVER": server.address}, cwd=tmp_path)


@pytest.mark.parametrize("first", [True, False], ids=["mxq first", "mxq last"])
@pytest.mark.parametrize(
    "others",
    [
        ["torch", "grpc", "pyarrow.flight"],
        pytest.param(
            ["ray", "pyarrow.flight", "grpc", "torch"],
            marks=[
                pytest.mark.full,
                pytest.mark.skipif(not HAS_RAY, reason="Ray is not installed"),
            ],
        ),
    ],
    ids=["without ray", "with ray"],
)
def test_beside_other_copies_of_grpc(python, server, others, first):
    order = ["mxq", *others] if first else [*others, "mxq"]
    assert python("-c", BESIDE, *order, env={"MXQ_SERVER": server.address}) == "4194304.0\n"


@pytest.mark.parametrize("first", ["mxq", "grpc_tools.protoc"])
def test_beside_another_copy_of_protobuf(python, server, tmp_path, first):
    (tmp_path / "theirs.proto").write_text('syntax = "proto3"; message Theirs { int32 n = 1; }')
    script = f"""if True:
        import sys, grpc, {first}, mxq
        sys.path.append(".")
        message = grpc.protos("theirs.proto").Theirs(n=3)
        with mxq.Client() as client:
            print(message.n, len(client.info()))
    """
    # With that much garbage in fresh memory, a static that the two shared would be fatal.
    env = {"MXQ_SERVER": server.address, "MALLOC_PERTURB_": "165"}
    assert python("-c", script, env=env, cwd=tmp_path) == "3 1\n"


def test_looking_for_torch_does_not_lose_its_operators(python):
    script = """if True:
        import importlib.util, sys
        import mxq
        assert importlib.util.find_spec("torch") and "torch" not in sys.modules
        assert "TorchFollower" in repr(sys.meta_path)
        import torch
        print(torch.ops.mxq.matmul.default, "TorchFollower" in repr(sys.meta_path))
    """
    assert python("-c", script) == "mxq.matmul.default False\n"


def test_a_forked_data_loader(python, server, tmp_path):
    script = """if True:
        import mxq, numpy as np, torch

        def work(index):
            x = torch.full((1024, 1024), float(index))
            y = mxq.dequantize(mxq.quantize(x.numpy()))
            return mxq.dequantize(mxq.quantize(x)), y.sum() + mxq.load("state")

        class Data(torch.utils.data.Dataset):
            __len__, __getitem__ = lambda _: 4, staticmethod(work)

        with mxq.Client() as client:
            client.save(0, "state")
            client.quantize(work(1)[0])  # Every pool of threads has started.
            saving = mxq.save(np.arange(1 << 24), "large", background=True)
            loader = torch.utils.data.DataLoader(
                Data(), num_workers=2, multiprocessing_context="fork", timeout=120
            )
            print([(int(x.mean()), int(total) >> 20) for x, total in loader])
            print(client.quantize(torch.ones(64)).shape, mxq.load(saving.result().path).size)
    """
    printed = python("-c", script, env={"MXQ_SERVER": server.address}, cwd=tmp_path)
    assert printed == "[(0, 0), (1, 1), (2, 2), (3, 3)]\n(64,) 16777216\n"


def test_children_that_are_forked_while_a_save_is_published_can_save(python, tmp_path):
    script = """if True:
        import os, signal, mxq, numpy as np
        state, statuses = np.zeros(1 << 24, np.float32), set()
        for _ in range(4):
            saving = mxq.save(state, "large", zstd=False, overwrite=True, background=True)
            while not saving.done():
                if os.fork() == 0:
                    signal.alarm(30)
                    os._exit(mxq.save(1, "small", overwrite=True).input_bytes)
                statuses.add(os.wait()[1])
        print(statuses)
    """
    assert python("-c", script, cwd=tmp_path) == "{0}\n"


def test_a_child_does_not_keep_a_folder_locked(python, tmp_path):
    script = """if True:
        import glob, os, threading, mxq, numpy as np, safetensors.numpy
        os.mkdir("in"), os.mkdir("out")
        safetensors.numpy.save_file({"x": np.random.rand(1 << 23)}, "in/x.safetensors")
        compressing = threading.Thread(target=mxq.compress, args=("in", "out"))
        compressing.start()
        while not glob.glob("out/.mxq-partial-*") and compressing.is_alive():
            pass
        ended, alive = os.pipe()
        if os.fork() == 0:
            os.close(alive)
            os._exit(len(os.read(ended, 1)))
        compressing.join()
        print(mxq.compress("in", "out", force=True)["input_bytes"])
    """
    assert python("-c", script, cwd=tmp_path) == f"{8 << 23}\n"


def test_a_child_may_connect_after_its_parent_has_failed_to(python, server):
    script = """if True:
        import contextlib, os, mxq
        with contextlib.suppress(mxq.UnavailableError), mxq.Client("unix:absent"):
            pass
        if os.fork() == 0:
            print(len(mxq.Client().info()), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python("-c", script, env={"MXQ_SERVER": server.address}) == "1\n"


@pytest.mark.parametrize("call", ["client.quantize(x.T)", "mxq.save(x.T, 'x', overwrite=True)"])
def test_python_ends_while_a_daemon_thread_is_in_a_call(python, server, tmp_path, call):
    script = f"""if True:
        import os, threading, time, mxq, numpy as np
        os.dup2(1, 2)
        client, x = mxq.Client(), np.ones((4096, 4096), np.float32)

        def work():
            while True:
                {call}

        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.5)
    """
    assert python("-c", script, env={"MXQ_SERVER": server.address}, cwd=tmp_path) == ""


def test_a_folder_with_more_files_than_the_soft_limit(python, tmp_path):
    script = """if True:
        import glob, os, resource, mxq, numpy as np, safetensors.numpy
        os.mkdir("in")
        for i in range(100):
            safetensors.numpy.save_file({f"x{i}": np.ones(1)}, f"in/{i}.safetensors")
        limit = 64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, limit)
        mxq.compress("in", "out")
        print(len(glob.glob("out/*.mxq")), resource.getrlimit(resource.RLIMIT_NOFILE) == limit)
    """
    assert python("-c", script, cwd=tmp_path) == "100 True\n"
