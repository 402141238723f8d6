"""Input past a stated limit is refused for that reason, in bounded memory and time."""

import json
import os
import struct

import pytest

from support import models
from support.limits import MAX_TEXT_BYTES, cap_memory, header, nested, repeated
from support.programs import Mxq
from support.tensors import gaussian, save_raw, save_zeros

CPU = Mxq("--device", "cpu")  # A GPU's driver maps more than the cap.
TOO_MANY_VALUES = "more than the limit of 8000000 values"
TOO_DEEP = "nested more than 64 deep"


@pytest.fixture
def refuse(refuse):
    return lambda *arguments: refuse(*arguments, mxq=CPU, preexec_fn=cap_memory)


@pytest.fixture
def shard(make):
    """A model's one file, which is too large to leave behind."""
    path = make({"layers.0.mlp.down_proj.weight": gaussian(1, 32)}) / "model.safetensors"
    yield path
    for each in path.parent.iterdir():
        each.unlink()


@pytest.fixture
def refusals(refuse, shard):
    """The message of each command that reads `shard`."""

    def run():
        for command in ("quantize", "dequantize", "compress", "decompress"):
            yield refuse(command, shard)
        yield refuse("convert", shard.parent)
        yield CPU.error("matmul", shard, shard, shard.with_name("product"), preexec_fn=cap_memory)
        yield CPU.error("inspect", shard, preexec_fn=cap_memory)

    return run


@pytest.mark.parametrize("length", [MAX_TEXT_BYTES + 1, 1 << 33])
def test_a_header_too_long(refusals, shard, length):
    shard.write_bytes(struct.pack("<Q", length))
    os.truncate(shard, 8 + length)
    for message in refusals():
        assert f"{length} bytes; the limit is 100000000" in message


@pytest.mark.parametrize(
    ("make_header", "cause"),
    [
        (lambda: header(extra=nested(63)), TOO_DEEP),
        (lambda: header(extra=nested(49_000_000)), TOO_DEEP),
        (lambda: header(shape=str([0] * 65), dtype="U8"), "65 dimensions; the limit is 64"),
        (lambda: header(shape=repeated("0")), TOO_MANY_VALUES),
    ],
    ids=["depth 65", "deepest", "rank 65", "highest rank"],
)
def test_a_header_past_a_limit(refusals, shard, make_header, cause):
    save_raw(shard, make_header())
    for message in refusals():
        assert cause in message


def test_a_header_at_the_limits(shard):
    save_raw(shard, header(str([0] * 64), nested(62)).ljust(MAX_TEXT_BYTES))
    assert CPU.json("inspect", shard, preexec_fn=cap_memory)["tensors"]["x"]["shape"] == [0] * 64


def test_the_most_values_that_are_parsed_fit(refuse, shard):
    save_raw(shard, header(shape=repeated("0", 15_999_900)))
    assert "7999951 dimensions; the limit is 64" in refuse("quantize", shard)


def test_a_million_objects_take_no_quadratic_time(shard):
    save_raw(shard, header(extra=repeated("{}", 3_000_000)))
    assert "x" in CPU.json("inspect", shard, preexec_fn=cap_memory)["tensors"]


@pytest.mark.parametrize(
    ("name", "command"),
    [("config.json", "convert"), (models.INDEX, "convert"), ("mxq-compressed.json", "decompress")],
)
def test_a_json_file_past_a_limit(refuse, shard, name, command):
    path = shard.with_name(name)
    if name == models.INDEX:
        shard.unlink()  # It would come before the index.
    for value, cause in [(nested(64), TOO_DEEP), (repeated("{}"), TOO_MANY_VALUES)]:
        path.write_text(f'{{"a":{value}}}')
        assert f'{name}": JSON' in (message := refuse(command, shard.parent))
        assert cause in message
    os.truncate(path, 1 << 33)
    assert "8589934592 bytes; the limit is 100000000" in refuse(command, shard.parent)


@pytest.mark.parametrize(
    ("key", "make_value", "cause"),
    [
        ("shape", lambda: str([1] * 33), "33 dimensions; expected 1 to 32"),
        ("shape", lambda: repeated("1"), TOO_MANY_VALUES),
        ("shape", lambda: str([1 << 24, 1 << 25]), "the limit is 281474976710656 values"),
        ("group_rows", lambda: str([0] * 65537), "65537 groups are too many"),
        ("later", lambda: nested(62), TOO_DEEP),
    ],
    ids=["rank 33", "highest rank", "values", "groups", "depth"],
)
def test_a_manifest_past_a_limit(refuse, shard, key, make_value, cause):
    spec = {"shape": [0], "dtype": "bf16", "element": "e4m3", "direction": "rowwise"}
    spec |= {"scale_layout": "compact", key: "VALUE"}
    manifest = json.dumps({"version": 1, "tensors": {"x": spec}}).replace('"VALUE"', make_value())
    assert cause in refuse("dequantize", save_raw(shard, header(mxq=manifest)))


@pytest.mark.parametrize(
    ("shape", "flags", "cause"),
    [
        ([1] * 33, [], "33 dimensions; expected 1 to 32"),
        ([0, 1 << 49], [], "the limit is 281474976710656 values"),
        ([1 << 40, 0], ["--groups=leading"], "1099511627776 groups are too many"),
        ([(1 << 30) + 1, 1], ["--direction=colwise"], "the limits are 1073741824 rows"),
        ([1, (1 << 20) + 1], ["--dbias"], "and 1048576 columns"),
    ],
)
def test_a_tensor_too_large_to_quantize(refuse, shard, shape, flags, cause):
    assert cause in refuse("quantize", save_zeros(shard, {"x": shape}), *flags)


@pytest.mark.parametrize("text_bytes", [2 * 65536, MAX_TEXT_BYTES - 4])
def test_too_many_groups_in_a_file(refuse, shard, text_bytes):
    groups = shard.with_name("groups")
    groups.write_text(repeated("0", text_bytes))
    assert "too many groups; the limit is 65536" in refuse("quantize", shard, f"--groups=@{groups}")


def test_no_manifest_is_written_that_could_not_be_read(refuse, shard):
    save_zeros(shard, {str(name): [65536, 0] for name in range(123)})
    assert TOO_MANY_VALUES in refuse("quantize", shard, "--groups=leading")


@pytest.mark.parametrize(
    ("experts", "hidden", "cause"),
    [(32769, 32, "expected 1 to 32768"), (1, (1 << 20) + 32, "from 1 to 1048576")],
)
def test_too_many_experts_or_too_large(refuse, make, experts, hidden, cause):
    model = make({}, model_type="qwen3_moe", hidden_size=hidden, moe_intermediate_size=32)
    save_zeros(
        model / "model.safetensors", {"layers.0.mlp.experts.down_proj": [experts, hidden, 32]}
    )
    assert cause in refuse("convert", model)


def test_a_name_too_long_to_convert(refuse, shard):
    save_zeros(
        shard, {"layers.0.mlp.down_proj.weight": [1, 32], "a" * 4_000_000 + ".weight": [1, 33]}
    )
    assert "4000007 bytes; the limit is 1024" in refuse("convert", shard.parent)
