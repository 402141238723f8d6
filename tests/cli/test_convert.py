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
    weights = {"tall.weight": gaussian(3001, 4096), "wide.weight": gaussian(1, 9 << 20, seed=1)}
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
    shapes = {"fc.weight": [1 << 20, 1 << 19], "lm_head.weight": [8, 64], "\x1b[2J": [3]}
    save_zeros(model / "model.safetensors", shapes)  # A terabyte, which no test could wait for.
    lines = Mxq("--device=cuda:99").run("convert", model, out, "--dry-run").stdout.splitlines()
    assert [line.split(maxsplit=1) for line in lines[:3]] == [
        ["copied", r'"\x1b[2J" BF16 [3] (not a weight matrix)'],
        ["quantized", '"fc.weight" BF16 [1048576, 524288] (Linear)'],
        ["copied", '"lm_head.weight" BF16 [8, 64] (head)'],
    ]
    assert list(out.parent.iterdir()) == []
    result = embedded.json("convert", model, "--dry-run")
    assert result["tensors"]["fc.weight"]["output_bytes"] == 33 << 34
    assert "rowwise" not in result
    assert "OUT_DIR is required" in embedded.error("convert", model, status=2)


def test_the_output_may_be_inside_the_model(embedded, sharded):
    for _ in range(2):
        result = embedded.json("convert", sharded, sharded / "mxfp8")
        assert result["copied_files"] == result["omitted_files"] == []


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
    model = make({"fc.weight": np.full((1, 32), 500, BF16)})
    flags = ["--dialect=compressed-tensors", "--rule=floor"] + ["--weights-only"] * weights_only
    embedded.run("convert", model, out, *flags)
    group = models.load_config(out)["quantization_config"]["config_groups"]["group_0"]
    assert ("input_activations" not in group) == weights_only
    assert models.load_weights(out)["fc.weight_scale"].tolist() == [[127]]
    assert load_metadata(out / "model.safetensors") == {"format": "pt"}
    assert models.list_files(out) == ["config.json", "model.safetensors", CHECKSUMS, REPORT]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_skips_routers_and_accounts_for_unknown_tensors(embedded, make, out, dialect):
    skipped = ["0.router.proj", "0.mlp.gate", "vision_tower.fc"]
    weights = {f"{module}.weight": gaussian(8, 64) for module in [*skipped, "0.mlp.gate_proj"]}
    weights["mtp.x"] = gaussian(8, 64)
    result = embedded.json("convert", make(weights, model_type="novel"), out, "--dialect", dialect)
    scales = "0.mlp.gate_proj.weight" + DIALECTS[dialect]
    assert models.load_weights(out).keys() == weights.keys() | {scales}
    assert result["tensors"]["mtp.x"]["reason"] == "not a weight matrix"
    assert all(is_ignored(module, out) for module in [*skipped, "model.vision_tower.fc"])
    assert not is_ignored("0.mlp.gate_proj", out)
    assert 'model_type "novel" is not known' in result["warnings"][0]


@pytest.mark.parametrize("stored", ["", "model.", "language_model.model."])
def test_the_ignore_list_outlives_a_change_of_prefix(embedded, make, out, stored):
    by_rule = ["layers.0.attn.in_proj_a", "embeddings.projection"]
    odd = ["layers.1.mlp.down_proj", "layers.1.a+(b|[名", "dense"]
    quantized = ["layers.11.mlp.down_proj", "sublayers.1.mlp.down_proj", "layers.1.dense"]
    quantized += ["layers.1.mlp_down_proj", "blocks.0.layers.1.mlp.down_proj", "dense2"]
    weights = {f"{stored}{m}.weight": gaussian(8, 48 if m in odd else 64) for m in by_rule + odd}
    weights |= {f"{stored}{m}.weight": gaussian(8, 64) for m in quantized}
    embedded.run("convert", make(weights), out)
    for loaded in ["", "model.", "model.language_model.", "wav2vec2."]:
        ignored = [m for m in by_rule + odd + quantized if is_ignored(loaded + m, out)]
        assert ignored == by_rule + odd


def test_towers_with_the_same_layer_names(embedded, make, out):
    columns = {
        "vision_tower.layers.0.fc": 48,
        "text.layers.0.fc": 64,
        "other.layers.0.q_proj": 48,
        "text.layers.0.q_proj": 64,
        "text.layers.0.k_proj": 64,
        "third.layers.0.k_proj": 64,
    }
    weights = {f"{module}.weight": gaussian(8, k) for module, k in columns.items()}
    result = embedded.json("convert", make(weights), out)
    assert models.load_weights(out).keys() - weights.keys() == {"text.layers.0.fc.weight_scale"}
    assert [m for m in columns if not is_ignored(f"model.{m}", out)] == ["text.layers.0.fc"]
    assert result["tensors"]["text.layers.0.q_proj.weight"]["reason"].startswith("named like")


def test_lists_tied_heads_that_are_in_no_file(embedded, make, out):
    embedded.run("convert", make(LINEAR), out)
    heads = ["pred_layer.proj", "lm_loss", "unembedding_projection", "head", "ctc_head"]
    heads += ["talker.codec_head", "fine_acoustics.lm_heads.0", "bbox_embed.1.layers.0"]
    assert [head for head in heads if not is_ignored(head, out)] == []


def test_skips_embeddings_of_special_tokens(embedded, make, out):
    tables = ["thinker.audio_tower.audio_bos_eos_token", "mask_decoder.mask_tokens", "query"]
    tables += ["query_768_resolution", "text_mapper.prompt_ctx", "patterns", "trunk.recycle_disto"]
    weights = {f"{m}.weight": gaussian(2 if m == "query" else 3, 64) for m in tables}
    result = embedded.json("convert", make(LINEAR | weights, num_queries=2), out)
    assert {result["tensors"][name]["reason"] for name in weights} == {"embedding"}


def test_keeps_the_config_as_it_is(embedded, make, out):
    model = make(LINEAR)
    lines = '{\n  "z": [0.0, Infinity, NaN],\n  "名": 123456789012345678901234567890'
    (model / "config.json").write_bytes(f"{lines}\n}}".replace("\n", "\r\n").encode("utf-8-sig"))
    embedded.run("convert", model, out)
    assert (out / "config.json").read_bytes().startswith(lines.encode())
    assert list(models.load_config(out)) == ["z", "名", "quantization_config"]


def test_copies_side_files_but_no_other_weights(embedded, sharded, out):
    before = models.list_files(sharded)
    copied = ["2_Dense/model.safetensors", "templates/tools.jinja", "tokenizer.json"]
    other_weights = [
        "consolidated.safetensors",
        "model.safetensors",
        "pytorch_model.bin.index.json",
        "hf_quant_config.json",
    ]
    for name in [*copied, *other_weights, ".git/HEAD", "original/a.pth", "original/params.json"]:
        (sharded / name).parent.mkdir(exist_ok=True)
        (sharded / name).write_text(name)
    result = embedded.json("convert", sharded, out)
    assert models.list_files(out) == sorted([*before, *copied, CHECKSUMS, REPORT])
    assert [(out / name).read_text() for name in copied] == result["copied_files"] == copied
    assert result["omitted_files"] == sorted([*other_weights, ".git", "original"])
    assert "not model.safetensors" in result["warnings"][0]


def test_warns_of_omitted_files_that_may_be_no_copies(embedded, sharded, out):
    (sharded / "speech_tokenizer").mkdir()
    needed = ["adapter_model.safetensors", "speech_tokenizer/model.safetensors", "spk_dict.pt"]
    for name in [*needed, "pytorch_model-00001-of-00002.bin", "training_args.bin"]:
        (sharded / name).write_text(name)
    (warning,) = embedded.json("convert", sharded, out)["warnings"]
    assert warning.endswith(': "adapter_model.safetensors", "speech_tokenizer", "spk_dict.pt"')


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
    message = refuse("convert", make(LINEAR | {"fc.weight": broken}), mxq=mxq)
    assert 'tensor "fc.weight": NaN or Inf in 1 of its blocks' in message


@pytest.mark.parametrize("dtype", tensors.DTYPES.values(), ids=tensors.DTYPES)
def test_refuses_a_weight_that_an_engine_would_decode_to_inf(embedded, refuse, make, out, dtype):
    weight = gaussian(8, 64, dtype=dtype)
    weight[3, 40] = -ml_dtypes.finfo(dtype).max  # It rounds up to the next power of two.
    model = make({"fc.weight": weight})
    assert "an engine would decode to Inf" in refuse("convert", model)
    weight[3, 40] *= 0.9
    tensors.save(model / "model.safetensors", {"fc.weight": weight})
    embedded.run("convert", model, out)


@pytest.mark.parametrize(
    ("weights", "config", "cause"),
    [
        (
            LINEAR | {"mlp.experts.gate_up_proj": gaussian(2, 64, 32)},
            {},
            'tensor "mlp.experts.gate_up_proj": it holds fused experts',
        ),
        (LINEAR, {"quantization_config": {"quant_method": "fp8"}}, "already quantized"),
        (LINEAR, {"model_type": "gpt2"}, "would drop their scales; `mxq compress`"),
        (LINEAR | {"h.0.attn.c_attn.weight": gaussian(64, 192)}, {}, "Conv1D"),
        (LINEAR | {"fc.qweight": np.zeros((8, 64), np.int32)}, {}, '"fc.qweight": it is I32'),
        (LINEAR, {"model_type": "ibert"}, "QuantLinear"),
        (LINEAR, {"model_type": "zamba"}, "stores layers once and ties them"),
        (LINEAR, {"model_type": "zamba2"}, "stores layers once and ties them"),
        ({"norm.weight": gaussian(64)}, {}, "no Linear weight"),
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


def test_refuses_a_tensor_in_two_shards(refuse, sharded):
    shutil.copy(sharded / "model-00001-of-00002.safetensors", sharded / "twin.safetensors")
    edit_index(sharded, {"model.embed_tokens.weight": "twin.safetensors"})
    assert '"model.embed_tokens.weight" is in both' in refuse("convert", sharded)


def test_names_what_a_folder_lacks(refuse, make):
    model = make(LINEAR)
    (model / "tokenizer.json").symlink_to("../blobs/gone")
    assert 'tokenizer.json": No such file' in refuse("convert", model)
    (model / "config.json").unlink()
    assert 'config.json": No such file' in refuse("convert", model)
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    assert '"pytorch_model.bin" is a pickle' in refuse("convert", model)
    assert "Not a directory" in refuse("convert", model / "pytorch_model.bin")
