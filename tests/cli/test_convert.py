"""`mxq convert`. tests/interop loads its output in transformers."""

import json
import re
import shutil

import ml_dtypes
import numpy as np
import pytest

from support import models, reference, tensors
from support.models import CHECKSUMS, DIALECTS, INDEX, REPORT
from support.programs import Mxq
from support.tensors import BF16, assert_identical, gaussian, load, load_metadata, save_zeros

LINEAR = {"layers.0.mlp.up_proj.weight": gaussian(64, 64)}


def is_ignored(module, folder):
    (verdict,) = models.ignored_by(folder, module)
    return verdict


def edit_index(folder, entries):
    index = json.loads((folder / INDEX).read_text())
    index["weight_map"] |= entries
    (folder / INDEX).write_text(json.dumps(index))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_quantizes_linear_weights_and_copies_the_rest(mxq, sharded, out, dialect):
    result = mxq.json("convert", sharded, out, "--dialect", dialect)
    weights = models.load_weights(sharded)
    linear = {name: weight for name, weight in weights.items() if "_proj" in name}
    want = weights | models.quantized(linear, DIALECTS[dialect])
    assert_identical(models.load_weights(out), want)
    assert not any(is_ignored(name.removesuffix(".weight"), out) for name in linear)
    assert is_ignored("lm_head", out)
    assert result["tensors"].keys() == weights.keys()
    assert result["rowwise"]["relative_rms_error"] == pytest.approx(0.0265, abs=0.001)
    assert result["warnings"] == []


def test_describes_the_other_dialects(embedded, make, tmp_path):
    model = make(LINEAR)
    embedded.run("convert", model, tmp_path / "a", "--dialect=modelopt")
    config = models.load_config(tmp_path / "a")["quantization_config"]
    producer = config.pop("producer")
    assert producer["name"] == "mxq"
    assert config == {"quant_method": "modelopt", "quant_algo": "MXFP8", "ignore": ["lm_head"]}
    assert json.loads((tmp_path / "a/hf_quant_config.json").read_text()) == {
        "producer": producer,
        "quantization": {
            "quant_algo": "MXFP8",
            "kv_cache_quant_algo": None,
            "group_size": 32,
            "exclude_modules": ["lm_head"],
        },
    }

    result = embedded.json("convert", model, tmp_path / "b", "--dialect=fp8", "--weights-only")
    assert result["warnings"] == ["the fp8 dialect cannot say --weights-only: the engine decides"]
    config = models.load_config(tmp_path / "b")["quantization_config"]
    assert config.pop("modules_to_not_convert")[0] == "lm_head"
    assert config == {
        "quant_method": "mxfp8",
        "activation_scheme": "dynamic",
        "fmt": "e4m3",
        "weight_block_size": [1, 32],
        "scale_fmt": "ue8m0",
        "ignored_layers": ["lm_head"],
    }


def test_a_tensor_of_many_steps(mxq, make, out):
    weights = {
        "layers.0.mlp.up_proj.weight": gaussian(3001, 4096),
        "layers.0.mlp.down_proj.weight": gaussian(1, 9 << 20, seed=1),
    }
    mxq.run("convert", make(weights), out)
    assert_identical(models.load_weights(out), models.quantized(weights))


def test_the_report_gives_each_error(embedded, sharded, out):
    embedded.run("convert", sharded, out)
    tensors = json.loads((out / REPORT).read_text())["tensors"]
    weights = models.load_weights(sharded)
    assert tensors.keys() == weights.keys()
    for name in filter(lambda name: "_proj" in name, weights):
        error = tensors[name]["rowwise"]["relative_rms_error"]
        assert error == pytest.approx(reference.relative_error(weights[name]), rel=1e-3)


def test_a_dry_run_gives_each_fate_from_headers_alone(embedded, make, out):
    model = make({})
    shapes = {
        "layers.0.mlp.down_proj.weight": [1 << 20, 1 << 19],
        "lm_head.weight": [8, 64],
        "\x1b[2J": [3],
    }
    save_zeros(model / "model.safetensors", shapes)  # A terabyte, which no test could wait for.
    lines = Mxq("--device=cuda:99").run("convert", model, out, "--dry-run").stdout.splitlines()
    assert [line.split(maxsplit=1) for line in lines[:3]] == [
        ["copied", r'"\x1b[2J" BF16 [3] (not a weight matrix)'],
        ["quantized", '"layers.0.mlp.down_proj.weight" BF16 [1048576, 524288] (Linear)'],
        ["copied", """"lm_head.weight" BF16 [8, 64] (outside the main model's repeated layers)"""],
    ]
    assert list(out.parent.iterdir()) == []
    result = embedded.json("convert", model, "--dry-run")
    assert result["tensors"]["layers.0.mlp.down_proj.weight"]["output_bytes"] == 33 << 34
    assert "rowwise" not in result
    assert "OUT_DIR is required" in embedded.error("convert", model, status=2)


def test_the_output_may_be_inside_the_model(embedded, sharded):
    for _ in range(2):
        result = embedded.json("convert", sharded, sharded / "mxfp8")
        assert result["copied_files"] == result["omitted_files"] == []


@pytest.mark.parametrize("command", ["convert", "compress"])
def test_an_earlier_output_inside_the_model_is_not_copied(embedded, sharded, out, command):
    embedded.run(command, sharded, sharded / "earlier")
    result = embedded.json("convert", sharded, out)
    assert (result["copied_files"], result["omitted_files"]) == ([], ["earlier"])


def test_the_index_matches_the_files(embedded, sharded, out):
    embedded.run("convert", sharded, out)
    shards = sorted(out.glob("*.safetensors"))
    assert len(shards) > 1
    assert json.loads((out / INDEX).read_text()) == {
        "metadata": {"total_size": sum(t.nbytes for t in models.load_weights(out).values())},
        "weight_map": {name: shard.name for shard in shards for name in load(shard)},
    }


def test_prints_sizes_error_and_throughput(embedded, sharded, out):
    text = embedded.run("convert", sharded, out).stdout
    assert re.search(r"quantized +28 tensors", text)
    assert re.search(r"size +1\.9 MiB -> 1\.1 MiB", text)
    assert re.search(r'error +2\.\d\d% relative RMS.*\n +worst +2\.\d\d% "model\.layers', text)
    assert re.search(r"throughput +[\d.]+ .iB/s", text)


@pytest.mark.parametrize("weights_only", [False, True])
def test_flags(embedded, make, out, weights_only):
    model = make({"layers.0.mlp.down_proj.weight": np.full((1, 32), 500, BF16)})
    flags = ["--dialect=compressed-tensors", "--rule=floor"] + ["--weights-only"] * weights_only
    embedded.run("convert", model, out, *flags)
    group = models.load_config(out)["quantization_config"]["config_groups"]["group_0"]
    assert ("input_activations" not in group) == weights_only
    assert models.load_weights(out)["layers.0.mlp.down_proj.weight_scale"].tolist() == [[127]]
    assert load_metadata(out / "model.safetensors") == {"format": "pt"}
    assert models.list_files(out) == ["config.json", "model.safetensors", CHECKSUMS, REPORT]


def test_keeps_the_config_as_it_is(embedded, make, out):
    model = make(LINEAR)
    lines = '{\n  "model_type": "llama",\n  "z": [0.0, Infinity, NaN],\n'
    lines += '  "名": 123456789012345678901234567890'
    (model / "config.json").write_bytes(f"{lines}\n}}".replace("\n", "\r\n").encode("utf-8-sig"))
    embedded.run("convert", model, out)
    assert (out / "config.json").read_bytes().startswith(lines.encode())
    assert list(models.load_config(out)) == ["model_type", "z", "名", "quantization_config"]


@pytest.mark.parametrize(
    ("config", "want"),
    [
        ({}, {"dtype": "bfloat16"}),
        ({"torch_dtype": "float16"}, {"torch_dtype": "bfloat16"}),
        (
            {"dtype": "float32", "part": {"dtype": "float32", "state_dtype": "float32"}},
            {"dtype": "bfloat16", "part": {"dtype": "bfloat16", "state_dtype": "float32"}},
        ),
    ],
)
def test_engines_are_told_to_load_it_in_bf16(embedded, make, out, config, want):
    embedded.run(
        "convert", make({name: w.astype(np.float16) for name, w in LINEAR.items()}, **config), out
    )
    got = models.load_config(out)
    del got["model_type"], got["quantization_config"]
    assert got == want


@pytest.mark.parametrize(("model_type", "dtype"), [("qwen3", "bfloat16"), ("bitnet", "float16")])
def test_the_fp8_dialect_keeps_f16_for_transformers_alone(embedded, make, out, model_type, dtype):
    weights = {"model.layers.0.self_attn.o_proj.weight": gaussian(32, 64).astype(np.float16)}
    model = make(weights, model_type=model_type, dtype="float16")
    embedded.run("convert", model, out, "--dialect=fp8")
    assert models.load_config(out)["dtype"] == dtype


def write_each(folder, names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)


def test_copies_side_files_but_no_other_weights(embedded, sharded, out):
    before = models.list_files(sharded)
    copied = ["2_Dense/model.safetensors", "speech-lora/adapter_config.json"]
    copied += ["speech-lora/adapter_model.safetensors", "spk_dict.pt", "templates/tools.jinja"]
    others = ["consolidated.safetensors", "pytorch_model.bin.index.json", "hf_quant_config.json"]
    others += ["optimizer.pt", "best/optimizer.pt", "training_args.bin"]
    in_folders = [
        ".git/HEAD",
        "global_step10/optim_states.pt",
        "original/a.pth",
        "original/params.json",
    ]
    write_each(sharded, [*copied, *others, *in_folders])
    result = embedded.json("convert", sharded, out)
    assert models.list_files(out) == sorted([*before, *copied, CHECKSUMS, REPORT])
    assert [(out / name).read_text() for name in copied] == result["copied_files"] == copied
    assert result["omitted_files"] == sorted([*others, ".git", "global_step10", "original"])
    assert result["warnings"] == []


def test_an_adapter_is_left_out_whole(embedded, sharded, out):
    write_each(sharded, ["adapter_config.json", "adapter_model.safetensors"])
    (warning,) = embedded.json("convert", sharded, out)["warnings"]
    assert warning.endswith(': "adapter_config.json", "adapter_model.safetensors"')
    assert not list(out.glob("adapter*"))


def test_a_tokenizer_or_config_that_was_not_downloaded_is_an_error(embedded, refuse, sharded, out):
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
    (sharded / "tokenizer.model").write_text(pointer)
    assert 'tokenizer.model" is a Git LFS pointer' in refuse("convert", sharded)
    (sharded / "tokenizer.model").rename(sharded / "tokens.png")
    embedded.run("convert", sharded, out)
    out.rename(sharded.with_name("converted"))
    (sharded / "config.json").write_text(pointer)
    assert 'config.json" is a Git LFS pointer' in refuse("convert", sharded)


def test_a_lone_shard_wins_over_an_index_as_in_transformers(embedded, sharded, out):
    tensors.save(sharded / "model.safetensors", LINEAR)
    assert embedded.json("convert", sharded, out)["warnings"] == []
    assert_identical(models.load_weights(out), models.quantized(LINEAR))
    assert not (out / INDEX).exists()


@pytest.mark.parametrize("key", ["quantization_config", "compression_config"])
@pytest.mark.parametrize("method", ["bitsandbytes", "mxfp8"])
def test_a_stale_quantization_config_is_replaced(embedded, make, out, key, method):
    embedded.run("convert", make(LINEAR, **{key: {"quant_method": method}}), out)
    config = models.load_config(out)
    assert config.keys() == {"model_type", "quantization_config"}
    assert config["quantization_config"]["quant_method"] == "compressed-tensors"


def test_reads_through_links_and_writes_real_files(embedded, sharded, out, tmp_path):
    (sharded / "tokenizer.json").write_text("{}")
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for blob in sharded.iterdir():
        (snapshot / blob.name).symlink_to(f"../model/{blob.name}")
    embedded.run("convert", snapshot, out)
    assert models.list_files(out) == sorted([*models.list_files(sharded), CHECKSUMS, REPORT])
    assert not any(path.is_symlink() for path in out.iterdir())


def test_never_writes_into_a_folder_with_files(embedded, sharded):
    before = {path: path.read_bytes() for path in sharded.iterdir()}
    assert "the model's own folder" in embedded.error("convert", sharded, sharded)
    other = shutil.copytree(sharded, sharded.parent / "other")
    assert "is not empty" in embedded.error("convert", sharded, other)
    assert models.contents(other) == models.contents(sharded)
    assert {path: path.read_bytes() for path in sharded.iterdir()} == before


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_refuses_a_weight_that_is_not_finite(mxq, refuse, make, value):
    broken = gaussian(8, 64)
    broken[3, 40] = value
    message = refuse("convert", make(LINEAR | {"layers.0.mlp.down_proj.weight": broken}), mxq=mxq)
    assert 'tensor "layers.0.mlp.down_proj.weight": NaN or Inf in 1 of its blocks' in message


@pytest.mark.parametrize("dtype", tensors.DTYPES.values(), ids=tensors.DTYPES)
def test_refuses_a_weight_that_an_engine_would_decode_to_inf(embedded, refuse, make, out, dtype):
    weight = gaussian(8, 64, dtype=dtype)
    weight[3, 40] = -ml_dtypes.finfo(dtype).max  # It rounds up to the next power of two.
    model = make({"layers.0.mlp.down_proj.weight": weight})
    assert "an engine would decode to Inf" in refuse("convert", model)
    weight[3, 40] *= 0.9
    tensors.save(model / "model.safetensors", {"layers.0.mlp.down_proj.weight": weight})
    embedded.run("convert", model, out)


@pytest.mark.parametrize(
    ("weights", "config", "cause"),
    [
        (LINEAR | {"fc.qweight": np.zeros((8, 64), np.int32)}, {}, '"fc.qweight": it is I32'),
        (LINEAR | {"fc.weight": np.zeros((8, 1), np.uint8)}, {}, "already quantized"),
        ({"h.0.attn.c_attn.weight": gaussian(64, 192)}, {"model_type": "gpt2"}, "(not a Linear)"),
        ({"h.0.attn.c_attn.weight": gaussian(64, 192)}, {"model_type": "gpt2"}, "`mxq compress`"),
        ({"layers.0.mlp.up_proj.weight": gaussian(8, 48)}, {}, "columns not a multiple of 32"),
        ({"norm.weight": gaussian(64)}, {}, "no weight is named as in the repeated layers"),
    ],
)
def test_refuses_a_model_that_would_be_wrong(refuse, make, weights, config, cause):
    assert cause in refuse("convert", make(weights, **config))


@pytest.mark.parametrize(
    ("shard", "cause"),
    [
        ("../x.safetensors", '"../x.safetensors" is not a file inside'),
        ("absent.safetensors", 'absent.safetensors": No such file'),
        ("model-00001-of-00002.safetensors", 'puts tensor "x" in'),
    ],
)
def test_refuses_a_wrong_index(refuse, sharded, shard, cause):
    edit_index(sharded, {"x": shard})
    assert cause in refuse("convert", sharded)


def test_the_index_says_which_of_two_copies_counts(embedded, refuse, sharded, out):
    name = "model.layers.0.mlp.up_proj.weight"
    newer = {name: gaussian(*models.load_weights(sharded)[name].shape, seed=7)}
    tensors.save(
        sharded / "a.safetensors", newer | {"model.norm.weight": gaussian(3), "x": gaussian(3)}
    )
    edit_index(sharded, {name: "a.safetensors"})
    embedded.run("convert", sharded, out)
    assert_identical(load(out / "a.safetensors"), models.quantized(newer) | {"x": gaussian(3)})
    assert sum(name in load(shard) for shard in out.glob("*.safetensors")) == 1

    shutil.rmtree(out)
    shutil.copy(sharded / "a.safetensors", sharded / "b.safetensors")
    edit_index(sharded, {"model.norm.weight": "b.safetensors"})
    assert '"x" is in both' in refuse("convert", sharded)


def test_names_what_a_folder_lacks(refuse, make):
    model = make(LINEAR)
    (model / "tokenizer.json").symlink_to("../blobs/gone")
    assert 'tokenizer.json": No such file' in refuse("convert", model)
    (model / "config.json").unlink()
    assert 'config.json": No such file' in refuse("convert", model)
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    assert '"pytorch_model.bin" is a pickle' in refuse("convert", model)
    assert "Not a directory" in refuse("convert", model / "pytorch_model.bin")
