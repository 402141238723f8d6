"""NumPy arrays as people have them."""

import itertools
import tracemalloc

import numpy as np
import pytest

import mxq
from mxq._source import Source
from support import reference
from support.tensors import BF16, DTYPES, assert_identical, gaussian


def swapped(x):
    return x.view(f"u{x.itemsize}").byteswap().view(x.dtype.newbyteorder(">"))


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


VIEWS = {
    "transposed": lambda x: x.T,
    "strided": lambda x: x[::2, 1:, ::3],
    "reversed": lambda x: x[::-1, :, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "fortran": np.asfortranarray,
    "unaligned and read-only": unaligned,
}


def assert_quantizes_like(engine, x, plain):
    q = engine.quantize(x)
    data, scales = reference.quantize(plain)
    assert_identical(q.parts, {"rowwise_data": data, "rowwise_scales": scales})


@pytest.mark.parametrize("shape", [(3, 5, 70), (33, 301, 517)], ids=["small", "large"])
@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(engine, view, shape):
    x = VIEWS[view](gaussian(*shape))
    assert_quantizes_like(engine, x, x.copy())


@pytest.mark.parametrize("dtype", DTYPES)
def test_big_endian(engine, dtype):
    x = gaussian(40, 70, dtype=DTYPES[dtype])
    assert_quantizes_like(engine, swapped(x), x)
    assert_quantizes_like(engine, swapped(x).T, x.T)


def test_a_mapped_file(engine, tmp_path):
    x = gaussian(40, 70, dtype=np.float32)
    np.save(tmp_path / "x.npy", x)
    assert_quantizes_like(engine, np.load(tmp_path / "x.npy", mmap_mode="r"), x)


def test_every_range_of_a_view_is_read_right():
    x = np.arange(120, dtype=np.int16).reshape(2, 5, 3, 4).transpose(2, 0, 3, 1)[:, :, 1:]
    source, flat = Source(x, "x"), x.tobytes()
    for start, stop in itertools.combinations_with_replacement(range(len(flat) + 1), 2):
        assert source.read(start, stop).tobytes() == flat[start:stop]


@pytest.mark.parametrize("view", [np.asarray, np.transpose, swapped], ids=lambda f: f.__name__)
def test_the_input_is_not_copied_whole(server, view):
    x = view(np.ones((8192, 4096), np.float32))
    with mxq.Client(server.address, connections=1) as client:
        tracemalloc.start()
        try:
            q = client.quantize(x)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert q.rowwise_data.nbytes < peak < x.nbytes * 0.75


@pytest.mark.parametrize(
    ("x", "advice"),
    [
        (np.zeros(4), r"float64; expected bfloat16, float16 or float32.*\.astype\(numpy.float32\)"),
        (np.zeros(4, np.int8), r"int8; expected bfloat16"),
        (np.array(["a"]), r"str32, which mxq does not know; convert it first"),
        ([1.0, 2.0], r"x is a list; expected a NumPy array, a PyTorch tensor"),
        (np.ma.zeros(4, np.float32), r"masked array; pass its \.filled\(\)"),
    ],
)
def test_what_cannot_be_quantized_says_what_to_do(engine, x, advice):
    with pytest.raises(mxq.UnsupportedTensorError, match=advice):
        engine.quantize(x)


def test_a_scalar_is_refused(engine):
    with pytest.raises(mxq.InvalidArgumentError, match="reshape it"):
        engine.quantize(np.array(1, BF16))


def test_numpy_users_import_no_torch(python, server, path):
    script = """if True:
        import sys, mxq, numpy as np
        with mxq.Client() as client:
            client.dequantize(client.quantize(np.ones(64, np.float32)))
            client.save({"x": np.ones(1 << 16, np.float32)}, sys.argv[1])
        print(mxq.load(sys.argv[1])["x"].sum(), "torch" in sys.modules)
    """
    assert python("-c", script, path, env={"MXQ_SERVER": server.address}) == "65536.0 False\n"


@pytest.mark.full
def test_more_than_two_to_the_31_values(client):
    period = gaussian(1021, 2048)
    x = np.tile(period.view(np.uint16), (1028, 1)).view(BF16)
    assert x.size > 1 << 31
    q = client.quantize(x)
    del x
    data, scales = reference.quantize(period)
    restored = reference.round_trip(period)
    for got, want in (
        (q.rowwise_data, data),
        (q.rowwise_scales, scales),
        (client.dequantize(q), restored),
    ):
        assert all(piece.tobytes() == want.tobytes() for piece in np.split(got, 1028))


@pytest.mark.full
def test_more_than_2_gib_in_one_stream_resident_and_saved(start_server, path):
    period = gaussian(1021, 2048, dtype=np.float32)
    x, want = np.broadcast_to(period, (260, *period.shape)), reference.round_trip(period)
    assert x.nbytes > 1 << 31
    with mxq.Client(start_server("--resident-mib=2200").address) as client:
        q = client.quantize(x, dbias=True)  # The sums keep it from being cut.
        assert np.array_equal(
            q.rowwise_data[-1].view(np.uint8), reference.quantize(period)[0].view(np.uint8)
        )
        with client.upload(x) as resident:
            assert np.array_equal(client.download(resident, start=-1)[0], period)
        client.save({"x": x}, path, lossy="x")
    assert all(np.array_equal(piece, want) for piece in mxq.load(path)["x"])
