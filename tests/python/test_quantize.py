"""`quantize` and `dequantize` give what the command line gives, however a tensor is cut."""

import inspect
import pickle
from dataclasses import asdict, replace

import numpy as np
import pytest

import mxq
from mxq.v1 import spec_pb2
from support import reference, tensors
from support.tensors import BF16, DTYPES, E4M3, E8M0, assert_identical, gaussian
from support.wire import Metrics, wait_until_idle


def names(enum):
    prefix = enum.Name(0).removesuffix("UNSPECIFIED")
    return [name.removeprefix(prefix).lower().replace("_", "-") for name in enum.keys()[1:]]


def bytes_of(arrays):
    return {name: (array.shape, array.tobytes()) for name, array in arrays.items()}


@pytest.fixture
def agree(engine, embedded, tmp_path):
    """agree(x, **options) checks both ways against the command line, and gives the result."""

    def check(x, **options):
        q = engine.quantize(x, **options)
        flags = []
        for name, value in options.items():
            if name == "act_input":
                value = tensors.save(tmp_path / "a", {"x": value})
            elif isinstance(value, list):
                (tmp_path / "groups").write_text(str(value))
                value = f"@{tmp_path / 'groups'}"
            flag = "--" + name.replace("_", "-")
            flags.append(flag if value is True else f"{flag}={value}")
        source, out = tensors.save(tmp_path / "in", {"x": x}), tmp_path / "out"
        report = embedded.json("quantize", source, out, "--allow-nonfinite", *flags)["tensors"]["x"]
        want = {name.removeprefix("x."): part for name, part in tensors.load(out).items()}
        assert_identical(q.parts, want)

        for way in "rowwise", "colwise":
            if statistics := getattr(q, f"{way}_statistics"):
                found = {key: n for key, n in asdict(statistics).items() if n is not None}
                assert found == pytest.approx(report[way], rel=1e-4)
                embedded.run("dequantize", out, tmp_path / "back", "--direction", way)
                back = tensors.load(tmp_path / "back")["x"]
                (tmp_path / "back").unlink()
                assert_identical({way: engine.dequantize(q, direction=way)}, {way: back})
            else:
                assert way not in report
        return q

    return check


def test_a_known_answer(engine):
    q = engine.quantize(np.array([1.0, 2.0], BF16))
    assert (q.rowwise_data.tobytes(), q.rowwise_scales.tolist()) == (b"\x70\x78", [120])
    assert (q.shape, q.dtype, q.element, q.direction) == ((2,), BF16, "e4m3", "rowwise")
    assert q.colwise_data is q.dbias is q.groups is None


@pytest.mark.parametrize(
    "options",
    [
        *({"element": name} for name in names(spec_pb2.Element)),
        *({"format": name} for name in names(spec_pb2.Format)),
        *(
            {"rule": name, "format": "nvfp4" if name in ("nearest", "search") else "mxfp8"}
            for name in names(spec_pb2.ScaleRule)
        ),
        *({"direction": name} for name in names(spec_pb2.Direction)),
        *({"act": name} for name in names(spec_pb2.Activation)),
        *(
            {"direction": "both", "scale_layout": name, "groups": [17, 0, 200], "dbias": True}
            for name in names(spec_pb2.ScaleLayout)
        ),
        {"dact": "silu", "act_input": gaussian(7, 31, 70, seed=1)},
        {"direction": "both", "groups": "leading"},
        {"direction": "both", "rule": "floor", "report_errors": True},
    ],
    ids=lambda options: "-".join(v if isinstance(v, str) else k for k, v in options.items()),
)
def test_every_option(agree, options):
    q = agree(gaussian(7, 31, 70), **options)
    for name in options.keys() & {"format", "element", "direction", "scale_layout"}:
        assert getattr(q, name) == options[name]


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3001, 2050), {"report_errors": True}),
        ((2, 5_000_011), {}),
        ((9_000_000, 1), {}),
        ((1500, 4100), {"direction": "both", "groups": [1, 0, 1299, 200], "report_errors": True}),
        ((1500, 4100), {"scale_layout": "gfx950", "groups": [1, 0, 1299, 200]}),
        ((1500, 4100), {"scale_layout": "swizzled", "direction": "both", "groups": [1400, 100]}),
        ((9000, 2048), {"dbias": True}),
        ((1500, 4100), {"dact": "gelu", "act_input": gaussian(1500, 4100, seed=1)}),
        ((65536, 1, 40), {"groups": "leading", "direction": "both", "dbias": True}),
        ((3, 512), {"groups": [0] * 9000 + [3], "dbias": True}),
    ],
    ids=lambda value: "-".join(map(str, value)),
)
def test_tensors_that_are_cut_into_shares(agree, shape, options):
    agree(gaussian(*shape), **options)


def test_scales_of_more_than_the_server_takes_ahead(server):
    x = gaussian(10_000_000, 1)
    with mxq.Client(server.address, connections=1) as client:
        q = client.quantize(x, scale_layout="swizzled")
        assert q.rowwise_scales.nbytes > client.info()[0].limits["max_scales_ahead_bytes"]
        assert_identical({"x": client.dequantize(q)}, {"x": reference.round_trip(x)})


@pytest.mark.parametrize("shape", [(0,), (0, 64), (5, 0), (0, 3, 64)], ids=str)
def test_empty_tensors(agree, shape):
    agree(gaussian(*shape), direction="both", dbias=True)


def test_no_experts(agree):
    q = agree(gaussian(0, 3, 64), groups="leading", dbias=True)
    assert q.dbias.shape == (0, 64)


@pytest.mark.parametrize(("values", "streamed"), [(4096, False), (1 << 25, True)])
def test_the_client_chooses_between_unary_and_streaming(start_server, values, streamed):
    server = start_server()
    with mxq.Client(server.address, connections=1) as client:
        client.quantize(np.zeros(values, BF16))
    wait_until_idle(server)
    assert Metrics(server)("mxq_input_bytes_total") == 2 * values
    streams = Metrics(server)("mxq_requests_total", method="StreamQuantize")
    assert (streams > 0) == streamed


def test_the_type_that_comes_back(engine):
    for dtype in DTYPES.values():
        x = gaussian(3, 40, dtype=dtype)
        q = engine.quantize(x)
        assert_identical({"x": engine.dequantize(q)}, {"x": reference.round_trip(x)})
    for wanted in "f16", np.float16, np.dtype(np.float16), "float16":
        assert engine.dequantize(q, dtype=wanted).dtype == np.float16


def test_blocks_that_are_not_finite_are_counted(agree):
    x = gaussian(2, 4 << 20)
    x[0, 5] = x[1, -1] = np.inf
    assert agree(x).rowwise_statistics.nonfinite_blocks == 2


def test_group_offsets_locate_each_group(engine):
    x, groups = gaussian(217, 70), [17, 0, 200]
    options = {"direction": "both", "scale_layout": "swizzled", "dbias": True}
    q, last = engine.quantize(x, groups=groups, **options), engine.quantize(x[17:], **options)
    for name, part in q.parts.items():
        *_, start, end = q.group_offsets(name)
        assert part.ravel()[start:end].tobytes() == last.parts[name].tobytes()


def test_parts_from_elsewhere(engine):
    x = gaussian(4, 64)
    data, scales = reference.quantize(x)
    q = mxq.QuantizedTensor(rowwise_data=data, rowwise_scales=scales.view(E8M0))
    assert_identical({"x": engine.dequantize(q)}, {"x": reference.round_trip(x)})


def test_groups_from_elsewhere_become_a_tuple(client):
    parts = client.quantize(gaussian(2, 3, 64), groups="leading").parts
    for groups in "leading", [3, 3], np.array([3, 3]), iter([3, 3]):
        assert mxq.QuantizedTensor(**parts, groups=groups).groups == (3, 3)


def test_a_result_can_be_pickled(engine):
    q = engine.quantize(gaussian(4, 64), direction="both", groups=np.array([1, 3]))
    copy = pickle.loads(pickle.dumps(q))
    assert (bytes_of(copy.parts), copy.groups) == (bytes_of(q.parts), (1, 3))
    assert b"mxq._" not in pickle.dumps(q), "a private module may be gone when this is loaded"


def test_validate_gives_sizes_without_a_tensor(client):
    sizes = client.validate((17, 32), "bf16", scale_layout="swizzled", dbias=True)
    assert sizes == {"rowwise_data": 544, "rowwise_scales": 512, "dbias": 128}
    with pytest.raises(mxq.InvalidArgumentError, match="too large for colwise blocks"):
        client.validate((1, 1 << 21), np.float32, direction="colwise")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"element": "int8"}, 'unknown element type "int8"; expected one of e4m3, e5m2'),
        ({"rule": "RCEIL"}, 'unknown scale rule "RCEIL"; expected one of rceil'),
        ({"direction": None}, "unknown direction None"),
        ({"direction": ["both"]}, r"unknown direction \['both'\]"),
        ({"rule": "\udc80"}, "unknown scale rule"),
        ({"element": "e5m2", "rule": "compressed-tensors"}, "is defined for e4m3 only"),
        ({"groups": [1 << 70]}, "a size that no tensor can have"),
        ({"scale_layout": "blocked"}, "compact, swizzled"),
        ({"act": "tanh"}, 'unknown activation "tanh"'),
        ({"groups": [1, 2]}, "the groups have 3 rows in all, but the tensor has 4"),
        ({"groups": []}, "the groups have 0 rows in all"),
        ({"groups": [5, -1]}, "group 1 has -1 rows"),
        ({"groups": [2.0, 2.0]}, "each group's number of rows"),
        ({"groups": "2,2"}, "each group's number of rows"),
        ({"groups": 2}, "each group's number of rows"),
        ({"groups": [4] + [0] * 65536}, "65537 groups are too many"),
        ({"dact": "gelu"}, "dact and act_input must be given together"),
        ({"act": "relu", "dact": "gelu", "act_input": gaussian(4, 64)}, "exclude each other"),
        ({"dact": "gelu", "act_input": gaussian(64, 4)}, r"act_input is bfloat16 \[64, 4\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_options(engine, options, cause):
    with pytest.raises(mxq.InvalidArgumentError, match=cause):
        engine.quantize(gaussian(4, 64), **options)


def test_wrong_options_of_a_client(client):
    with pytest.raises(mxq.InvalidArgumentError, match="ttl_seconds is for resident tensors"):
        client.quantize(gaussian(64), ttl_seconds=5)
    for seconds in 0, "1", float("nan"):
        with pytest.raises(mxq.InvalidArgumentError, match="timeout_seconds is"):
            client.quantize(gaussian(64), timeout_seconds=seconds)


def test_an_error_carries_the_servers_message(client, server):
    with client.upload(gaussian(64)) as gone:
        pass
    with pytest.raises(mxq.NotFoundError) as caught:
        client.quantize(gone)
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert error.message.startswith(("there is no resident tensor", "values: there is no"))
        assert error.server == server.address
        assert str(error) == f"server {server.address}: {error.message}"


def test_the_functions_have_the_options_of_the_client():
    for name in "quantize", "dequantize", "matmul", "save":
        ours, theirs = (inspect.signature(getattr(it, name)).parameters for it in (mxq, mxq.Client))
        assert theirs.keys() - ours.keys() <= {
            "self",
            "keep_resident",
            "ttl_seconds",
            "timeout_seconds",
        }
        shared = ours.keys() - {"device"}  # A client computes on its servers.
        assert [ours[key].default for key in shared] == [theirs[key].default for key in shared]


def test_a_limit_is_refused_before_anything_is_allocated(engine):
    huge = np.broadcast_to(np.zeros(1, BF16), (1 << 25, 1 << 25))
    with pytest.raises(mxq.InvalidArgumentError, match="is too large"):
        engine.quantize(huge)


def test_parts_that_do_not_fit_together(engine):
    q = engine.quantize(gaussian(128, 128), scale_layout="swizzled")
    for wrong, cause in [
        (
            {"scale_layout": "compact"},
            r"rowwise_scales is uint8 \[512\]; expected uint8 \[128, 4\]",
        ),
        ({"rowwise_scales": q.rowwise_scales[1:]}, r"expected uint8 \[512\]"),
        ({"rowwise_scales": q.rowwise_scales.view(E4M3)}, "rowwise_scales is float8_e4m3fn"),
        ({"rowwise_data": q.rowwise_data.view(np.uint8)}, "view it as the FP8 type"),
        ({"rowwise_scales": None}, "must be given together"),
    ]:
        with pytest.raises(mxq.Error, match=cause):
            engine.dequantize(replace(q, **wrong))
    with pytest.raises(mxq.InvalidArgumentError, match="'colwise'; expected 'rowwise'"):
        engine.dequantize(q, direction="colwise")
    with pytest.raises(mxq.UnsupportedTensorError, match="expected QuantizedTensor"):
        engine.dequantize(q.rowwise_data)


def test_validate_has_the_options_of_quantize(client):
    ours, theirs = (inspect.signature(m).parameters for m in (client.validate, client.quantize))
    for name in theirs.keys() - {"x", "act_input", "ttl_seconds"}:
        assert ours[name] == theirs[name]
    with pytest.raises(TypeError, match=r"Client\.validate\(\) .* argument 'colour'"):
        client.validate((4, 32), "bf16", colour=1)


def test_validate_sizes_the_parts_of_offsets_and_row_weights(client):
    x = np.ones((70, 32), np.float32)
    options = {"direction": "both", "dact": "swiglu", "offsets": [3, 70], "row_weights": x[:, 0]}
    q = client.quantize(x, act_input=np.ones((70, 64), np.float32), **options)
    sizes = {name: part.nbytes for name, part in q.parts.items()}
    assert "row_weights_gradient" in sizes
    assert client.validate(x.shape, "f32", **options) == sizes


def test_a_shape_to_validate_is_of_whole_numbers(client):
    assert client.validate(np.array([4, 32]), "bf16")["rowwise_data"] == 128
    with pytest.raises(mxq.InvalidArgumentError, match="a size that no tensor can have"):
        client.validate((4, 32.5), "bf16")
