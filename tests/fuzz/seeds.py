"""usage: seeds.py FOLDER

Writes each target's first inputs into FOLDER/TARGET/, and their words into FOLDER/TARGET.dict.
The top of each *_target.cc says how its input is laid out.
"""

import json
import re
import struct
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
FIXTURES = REPOSITORY / "tests" / "fixtures"

# What no seed holds, and mutation would be slow to find.
EXTRA_WORDS = [
    *(str(2**power + step) for power in (5, 7, 20, 24, 31, 48, 63) for step in (-1, 0)),
    *("0,", "-1", "1e999", "null", "true", "{}", "[]", "NaN", "-Infinity", "../", "./"),
    *(r"\u0000", r"\u001b", r"\u005f", r"\"", "\x7f", "\x9b", "\u202e", "\ufeff", "\r\n"),
    *("F4", "F6_E2M3", "F8_E8M0", "F8_E5M2", "F16", "I64", "gfx950", "colwise", "rowwise"),
]


def compact(value) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def stored_files():
    """The header and the data of each fixture that is small enough to mutate quickly."""
    for path in sorted(FIXTURES.rglob("*.safetensors")):
        if len(content := path.read_bytes()) < 4096:
            end = 8 + struct.unpack_from("<Q", content)[0]
            yield json.loads(content[8:end]), content[end:]


def safetensors():
    def file(**tensors):
        header, end = {}, 0
        for name, (dtype, shape, size) in tensors.items():
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]}
            end += size
        return compact(header) + bytes(1 + end)

    for header, data in stored_files():
        yield compact(header) + b"\0" + data
    yield (FIXTURES / "compressed-small-v2.mxq").read_bytes()
    yield file(a=("BF16", [2, 3], 12), b=("F32", [], 4))
    yield file(empty=("BF16", [3, 0, 33], 0))
    yield file(**{"x.rowwise_data": ("F8_E4M3", [2], 2), "x.rowwise_scales": ("U8", [1], 1)})
    yield from (struct.pack("<Q", 2) + b"{}", b"version https://", b"GGUF\3\0\0\0\1")


def compressed_files():
    def file(dtype, count, entries, **about):
        tensor = {"dtype": dtype, "shape": [count]}
        header = {
            "x": tensor | {"data_offsets": [0, 200]},
            "y": tensor | {"data_offsets": [200, 400]},
        }
        text = compact(
            {"version": 3, "chunk_bytes": 128, "base": "base", "tensors": entries} | about
        )
        data = bytes(sum(sum(entry.get("sizes", [])) for entry in entries))
        return b"c" + b"\0".join([text.replace(b'"HEADER"', b"HEADER"), compact(header), data])

    def entry(name, encoding, sizes):
        checksums = dict.fromkeys(["checksums", "base_checksums"], [""] * len(sizes))
        return {"name": name, "encoding": encoding, "sizes": sizes, "base_file": "a"} | checksums

    for dtype, count, encoding, sizes in [
        ("BF16", 100, "mxfp8", [66, 38]),
        ("BF16", 100, "rotated", [128, 9]),
        ("BF16", 100, ["e8m3", "exact"], [96, 72]),
        ("F32", 50, ["mxfp8-change", "difference"], [33, 72]),
    ]:
        twin = {"name": "y", "same_as": "x"}
        yield file(dtype, count, [entry("x", encoding, sizes), twin], header="HEADER")
    parts = [
        entry("rest", "exact", []),
        entry("words", ["text"] + ["difference"] * 3, [128] * 3 + [16]),
    ]
    yield file("U8", 200, parts, opaque_bytes=400)


def chunk():
    for letter in range(22):
        yield bytes([letter]) + struct.pack(
            "<64f", *(1 + i % 32 / 7 + i // 32 / 99 for i in range(64))
        )


def manifest():
    for header, data in stored_files():
        metadata = header.get("__metadata__", {})
        if "mxq" in metadata:
            yield b"q" + metadata["mxq"].encode()
        if text := metadata.get("mxq.compressed"):
            draft = compact(header | {"__metadata__": "METADATA"})
            yield b"1" + b"\0".join(
                [text.encode(), draft.replace(b'"METADATA"', b"METADATA"), data]
            )
    yield from compressed_files()
    spec = {"shape": [4, 33], "dtype": "f32", "element": "e5m2", "direction": "colwise"}
    spec |= {"scale_layout": "compact", "group_rows": [1, 0, 3], "act": "gelu"}
    yield b"q" + compact({"version": 1, "tensors": {"x": spec}})
    yield b"l" + (FIXTURES / "compressed-folder-v1" / "mxq-compressed.json").read_bytes()
    compressed = {"rank0/model.safetensors": ""}
    yield b"l" + compact({"version": 2, "checksums": {"z": ""}, "compressed": compressed})
    yield b"l" + compact({"version": 3, "checksums": {"z": ""}, "links": {"a/b": "z"}})
    outcome = {"action": "quantized", "sums": [1.5, 0.1, 2], "counts": [0, 1]}
    record = {
        "version": 1,
        "fingerprint": "print",
        "bytes": 4,
        "checksum": "",
        "tensors": [outcome],
    }
    for name in ("shard", "stranger"):
        yield b"j" + compact(record | {"name": name})


def model():
    def folder(config, *tensors, indexed=False):
        weight_map = {line.split()[0]: "model.safetensors" for line in tensors}
        index = compact({"weight_map": weight_map}) if indexed else b""
        return b"\0".join([compact(config), index, "\n".join(tensors).encode()])

    dense = ("layers.0.mlp.gate_proj.weight BF16 2 32", "layers.0.mlp.gate.weight F32 2 32")
    yield folder({"model_type": "llama", "vocab_size": 3}, *dense, "embed.weight F16 3 32")
    yield folder({"text_config": {"quantization_config": None}}, *dense, indexed=True)
    yield folder({}, "encoder.1.attn.q.weight BF16 1 32", "decoder.1.attn.q.weight BF16 1 33")
    for shard in ("./a/b", "a/./.../b", "..a/b", "a/."):
        yield b"{}\0" + compact({"weight_map": {"x": shard}})
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_experts": 1}
    for family, fused in [("qwen3_moe", "64 32"), ("qwen3_vl_moe", "32 64"), ("gpt_oss", "32 64")]:
        experts = (
            f"layers.0.mlp.experts.gate_up_proj BF16 1 {fused}",
            "layers.0.mlp.experts.down_proj BF16 1 32 32",
        )
        yield folder(
            {"model_type": family} | sizes, *experts, "layers.0.mlp.experts.down_proj_bias F32 1 32"
        )
    for scales in ("F32", "F8_E8M0"):
        block_fp8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [2, 32]}}
        yield folder(
            block_fp8,
            "layers.0.fc.weight F8_E4M3 3 64",
            f"layers.0.fc.weight_scale_inv {scales} 2 2",
        )
    for path in sorted(FIXTURES.glob("converted-*/config.json")):
        config = json.loads(path.read_text())
        yield folder(config, "layers.0.fc.weight F8_E4M3 1 32", "layers.0.fc.weight_scale U8 1 1")


def options():
    built_in = json.loads((REPOSITORY / "checkpoint/model/families.json").read_text())
    family = built_in["families"]["qwen3_moe"]
    family["engines"] = {"vllm": family["engines"]["vllm"]}
    yield compact({"version": 1, "families": {"qwen3_moe": family}})
    yield compact({"version": 1, "engines": built_in["engines"], "families": {}})
    yield b"\0(q|k)_proj$=mxfp8"
    weights = {"self_attn.q_proj.weight": "", "self_attn.k_proj.weight": ""}
    weights |= {"mlp.experts.gate_up_proj": " 2", "mlp.experts.down_proj": " 2"}
    measures = {"mean_squares": " 32", "largest": "", "tokens": "", "sensitivity": ""}
    tensors = "\n".join(
        f"layers.0.{name}.{what} F32{experts}{cols}"
        for name, experts in weights.items()
        for what, cols in measures.items()
    )
    for layers in b"", b"experts=fp8-channel":
        mark = compact({"version": 1, "model": "@"})
        yield b"\0".join([b"", layers, mark, tensors.encode(), struct.pack("<f", 1.7) * 210])


def payload():
    spec = "spec { encoding { shape: [2, 32] group_rows: [1, 1] } dtype: DTYPE_BF16 }"
    # By their places among the requests and responses.
    for place, kind, text in [
        (0, "QuantizeRequest", spec + 'values { content: "ab" } activation_input { tensor: "t" }'),
        (1, "QuantizeResponse", "statistics { rowwise { errors { sum_squares: 1 } } }"),
        (4, "StreamQuantizeRequest", spec + 'values: "abcd"'),
        (5, "StreamQuantizeResponse", 'chunk { offset: 300 content: "abcd" }'),
        (5, "StreamQuantizeResponse", "header { outputs { group_offsets: [0, 64] } }"),
    ]:
        encode = ["protoc", f"--encode=mxq.v1.{kind}", "mxq/v1/quantization_service.proto"]
        message = subprocess.check_output(encode, input=text.encode(), cwd=REPOSITORY / "proto")
        yield bytes([place, 2]) + message
        # Field 15, which no request has, as 32 bits, as 64, and as a group around the message.
        yield bytes([place, 2]) + b"\x7d1234\x7912345678\x7b" + message + b"\x7c"


def spec():
    yield bytes(64)


def text():
    examples = (
        "127.0.0.1:50051",
        "127.0.0.1\0x:1",
        "[::1]:0",
        "localhost:1",
        "unix:///run/s",
        "[17, 0]",
        "0/4",
        "名",
    )
    return (example.encode() for example in examples)


def dictionary(seeds: list[bytes]) -> str:
    words = {word for seed in seeds for word in re.findall(rb'"\w{3,30}":?|[a-z_]{4,30}', seed)}
    words |= {word.encode() for word in EXTRA_WORDS}
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in w) + '"\n' for w in sorted(words))


def main(folder: Path) -> None:
    for target in (chunk, manifest, model, options, payload, safetensors, spec, text):
        seeds = list(target())
        (folder / target.__name__).mkdir(parents=True, exist_ok=True)
        (folder / f"{target.__name__}.dict").write_text(dictionary(seeds))
        for number, seed in enumerate(seeds):
            (folder / target.__name__ / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
