"""`mxq convert`. tests/interop loads its output in transformers."""

import json
import re
import shutil

import numpy as np
import pytest

from support import models, reference
from support.models import INDEX
from support.tensors import BF16, assert_identical, gaussian, load, load_metadata

LINEAR = {"layers.0.mlp.up_proj.weight": gaussian(64, 64)}


@pytest.fixture(scope="module")
def sharded_original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    return models.generate(folder, "--hidden-size=128", "--shard-mib=1", "--tied")


@pytest.fixture
def sharded(sharded_original, tmp_path):
    return shutil.copytree(sharded_original, tmp_path / "model")


@pytest.fixture
def make(tmp_path):
    return lambda weights, **config: models.save(tmp_path / "model", weights, **config)


def is_ignored(module, folder):
    """As compressed-tensors reads the ignore list."""
    entries = models.load_config(folder)["quantization_config"]["ignore"]
    return any(re.match(e[3:], module) if e.startswith("re:") else e == module for e in entries)


def edit_index(folder, entries):
    index = json.loads((folder / INDEX).read_text())
    index["weight_map"] |= entries
    (folder / INDEX).write_text(json.dumps(index))


def test_quantizes_linear_weights_and_copies_the_rest(mxq, sharded, out):
    result = mxq.json("convert", sharded, out)
    weights = models.load_weights(sharded)
    want = dict(weights)
    for name in filter(lambda name: "_proj" in name, weights):
        want[name], want[f"{name}_scale"] = reference.quantize(weights[name])
        assert not is_ignored(name.removesuffix(".weight"), out)
    assert_identical(models.load_weights(out), want)
    assert is_ignored("lm_head", out)
    assert result["tensors"].keys() == weights.keys()
    assert result["rowwise"]["relative_rms_error"] == pytest.approx(0.0265, abs=0.001)
    assert result["warnings"] == []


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
    assert models.list_files(out) == ["config.json", "model.safetensors"]


def test_skips_routers_and_accounts_for_unknown_tensors(embedded, make, out):
    skipped = ["0.router.proj", "0.mlp.gate", "vision_tower.fc"]
    weights = {f"{module}.weight": gaussian(8, 64) for module in [*skipped, "0.mlp.gate_proj"]}
    weights["mtp.x"] = gaussian(8, 64)
    result = embedded.json("convert", make(weights, model_type="novel"), out)
    assert models.load_weights(out).keys() == weights.keys() | {"0.mlp.gate_proj.weight_scale"}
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
        "audio.layers.0.q_proj": 48,
        "text.layers.0.q_proj": 64,
        "text.layers.0.k_proj": 64,
        "speech.layers.0.k_proj": 64,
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
    tables = ["thinker.audio_tower.audio_bos_eos_token", "mask_decoder.mask_tokens"]
    weights = {f"{module}.weight": gaussian(2, 64) for module in tables}
    result = embedded.json("convert", make(LINEAR | weights), out)
    assert [result["tensors"][name].get("reason") for name in weights] == ["embedding"] * 2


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
    ]
    for name in [*copied, *other_weights, ".git/HEAD", "original/a.pth", "original/params.json"]:
        (sharded / name).parent.mkdir(exist_ok=True)
        (sharded / name).write_text(name)
    result = embedded.json("convert", sharded, out)
    assert models.list_files(out) == sorted(before + copied)
    assert [(out / name).read_text() for name in copied] == result["copied_files"] == copied
    assert result["omitted_files"] == sorted([*other_weights, ".git", "original"])
    assert "not model.safetensors" in result["warnings"][0]


def test_reads_through_links_and_writes_real_files(embedded, sharded, out, tmp_path):
    (sharded / "tokenizer.json").write_text("{}")
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for blob in sharded.iterdir():
        (snapshot / blob.name).symlink_to(f"../model/{blob.name}")
    embedded.run("convert", snapshot, out)
    assert models.list_files(out) == models.list_files(sharded)
    assert not any(path.is_symlink() for path in out.iterdir())


def test_never_writes_into_a_folder_with_files(embedded, sharded):
    before = {path: path.read_bytes() for path in sharded.iterdir()}
    assert "is not empty" in embedded.error("convert", sharded, sharded)
    assert {path: path.read_bytes() for path in sharded.iterdir()} == before


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_refuses_a_weight_that_is_not_finite(mxq, refuse, make, value):
    broken = gaussian(8, 64)
    broken[3, 40] = value
    message = refuse("convert", make(LINEAR | {"fc.weight": broken}), mxq=mxq)
    assert 'tensor "fc.weight": NaN or Inf in 1 of its blocks' in message


@pytest.mark.parametrize(
    ("weights", "config", "cause"),
    [
        (
            LINEAR | {"mlp.experts.gate_up_proj": gaussian(2, 64, 32)},
            {},
            'tensor "mlp.experts.gate_up_proj": it holds fused experts',
        ),
        (LINEAR, {"quantization_config": {"quant_method": "fp8"}}, "already quantized"),
        (LINEAR, {"model_type": "gpt2"}, "Conv1D"),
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
