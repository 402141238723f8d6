"""`calibrate`, against hooks on the same model in transformers."""

import json
import os
import pty
import shutil
import subprocess

import numpy as np
import pytest
import torch

import mxq
from support import language_models, models, tensors
from support.language_models import plain, tokens_of
from support.programs import DEVICE, Mxq

TEXT = "The quick brown fox jumps over the lazy dog; naïve façades, 東京.\n" * 4
CLOSE = {"rtol": 1e-4 if DEVICE == "cpu" else 0.1}  # A GPU runs it in bf16.


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return language_models.save(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def calibrate(tmp_path):
    """calibrate(model, text) gives the file's tensors. `text` is that of a file, or its bytes."""

    def run(model, text=TEXT, name="text.txt", **options):
        if text is not None:
            options["text"] = tmp_path / name
            options["text"].write_bytes(text.encode() if isinstance(text, str) else text)
        mxq.calibrate(model, tmp_path / "stats", force=True, **{"device": DEVICE} | options)
        return tensors.load(tmp_path / "stats")

    return run


def inputs_of(model, tokens):
    """Of each module, as rows."""
    seen = {}
    for name, module in model.named_modules():
        module.register_forward_pre_hook(
            lambda _, given, name=name: seen.setdefault(name, []).append(given) and None
        )
    with torch.no_grad():
        for sequence in tokens:
            model(sequence)
    return seen


def assert_measured(found, weight, rows, expert=()):
    np.testing.assert_allclose(
        found[f"{weight}.mean_squares"][expert], rows.square().mean(0), **CLOSE
    )
    np.testing.assert_allclose(found[f"{weight}.largest"][expert], rows.abs().max(), **CLOSE)
    assert found[f"{weight}.tokens"][expert] == len(rows)


def without_noise(found):
    return {name: each for name, each in found.items() if not name.endswith(".sensitivity")}


@pytest.mark.parametrize(("family", "count"), [("llama", 14), ("gpt2", 8)])
def test_each_weight_has_its_inputs_measures(calibrate, tmp_path, family, count):
    model = language_models.save(tmp_path / "model", family)
    found, seen = calibrate(model), inputs_of(plain(model), [tokens_of(model, TEXT)])
    weights = [name.removesuffix(".largest") for name in found if name.endswith(".largest")]
    assert len(weights) == count
    assert set(weights) < models.load_weights(model).keys()
    for weight in weights:
        assert_measured(found, weight, seen[weight.removesuffix(".weight")][0][0][0])
        assert found[f"{weight}.sensitivity"] > 0


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_each_expert_has_its_own_and_one_without_tokens_is_safe(calibrate, tmp_path, family):
    many = {"num_experts" if family == "qwen3_moe" else "num_local_experts": 16}
    model = language_models.save(tmp_path / "model", family, **many)
    found, experts = calibrate(model, "abc", device="cpu"), "model.layers.0.mlp.experts"
    rows, chosen, _ = inputs_of(plain(model), [tokens_of(model, "abc")])[experts][0]
    assert 0 < len(chosen.unique()) < 16
    for expert in range(16):
        is_fused = family == "gpt_oss"
        weight = f"{experts}.gate_up_proj" if is_fused else f"{experts}.{expert}.up_proj.weight"
        index = expert if is_fused else ()
        if (chosen == expert).any():
            assert_measured(found, weight, rows[(chosen == expert).any(1)], index)
            continue
        assert found[f"{weight}.tokens"][index] == 0
        assert (found[f"{weight}.mean_squares"][index] == 1).all()
        assert found[f"{weight}.largest"][index] == pytest.approx(float(rows.abs().max()))


def test_sensitivity_foretells_what_rounding_one_weight_costs(calibrate, llama):
    found, model, tokens = calibrate(llama, TEXT * 14), plain(llama), tokens_of(llama, TEXT)
    with torch.no_grad():
        want = model(tokens).logits.log_softmax(-1)
        for role in "mlp.down_proj", "mlp.up_proj", "self_attn.q_proj":
            name = f"model.layers.1.{role}.weight"
            weight, columns = model.get_parameter(name), torch.tensor(found[f"{name}.mean_squares"])
            kept = weight.clone()
            weight.copy_(mxq.dequantize(mxq.quantize(kept, format="nvfp4", column_weights=columns)))
            kl = (want.exp() * (want - model(tokens).logits.log_softmax(-1))).sum(-1).mean()
            weight.copy_(kept)
            assert found[f"{name}.sensitivity"] == pytest.approx(float(kl), rel=0.4)


def test_a_long_text_is_cut_and_each_piece_starts_as_the_text_does(calibrate, llama):
    tokens = tokens_of(llama, TEXT)
    pieces = [torch.cat([tokens[:, :1], each], 1) for each in tokens[:, 1:].split(39, 1)[:3]]
    seen = inputs_of(plain(llama), [*pieces[:2], pieces[2][:, :20]])
    rows = torch.cat([given[0][0] for given in seen["model.layers.1.mlp.down_proj"]])
    found = calibrate(llama, context=40, tokens=100)
    assert_measured(found, "model.layers.1.mlp.down_proj.weight", rows)


def test_json_lines_have_texts_and_chats(calibrate, llama):
    chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi\u2028there"}]
    entries = [{"text": "One text.", "id": 1}, {"messages": chat}, chat[:1], "A bare string."]
    lines = "\n\n".join(json.dumps(each, ensure_ascii=False) for each in entries)
    sequences = [
        tokens_of(llama, "One text."),
        tokens_of(llama, "[user]Hello[assistant]Hi\u2028there", add_special_tokens=False),
        tokens_of(llama, "[user]Hello", add_special_tokens=False),
        tokens_of(llama, "A bare string."),
    ]
    seen = inputs_of(plain(llama), sequences)["model.layers.1.self_attn.o_proj"]
    for name in "lines.jsonl", "lines.txt":
        found = calibrate(llama, lines, name)
        rows = torch.cat([given[0][0] for given in seen])
        assert_measured(found, "model.layers.1.self_attn.o_proj.weight", rows)


@pytest.mark.parametrize(
    "text", [TEXT, '{"text": "one"}\n{"text": "two"}\n'], ids=["plain", "lines"]
)
def test_a_file_from_windows_is_read_as_any_other(calibrate, llama, text):
    want = without_noise(calibrate(llama, text))
    tensors.assert_identical(
        without_noise(calibrate(llama, text.replace("\n", "\r\n").encode("utf-8-sig"))), want
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no text"),
        (b"caf\xe9", "not UTF-8"),
        (TEXT[:40].encode("utf-16-le"), "not UTF-8"),
        ('{"text": "fine"}\n{"text": ', "line 2 of"),
        ('{"question": "which?"}', 'expected {"text"'),
    ],
)
def test_a_wrong_text_is_refused_and_leaves_nothing(calibrate, llama, tmp_path, text, cause):
    with pytest.raises(mxq.InvalidArgumentError, match=cause):
        calibrate(llama, text)
    assert [each.name for each in tmp_path.iterdir()] == ["text.txt"]


def test_its_own_text_follows_the_seed_and_needs_no_tokenizer(calibrate, tmp_path):
    model = language_models.save(tmp_path / "model")
    for path in model.glob("tokenizer*"):
        path.unlink()
    state, few = torch.get_rng_state(), {"tokens": 64, "context": 16}
    first, again, other = (calibrate(model, None, seed=seed, **few) for seed in (0, 0, 1))
    name = "model.layers.1.mlp.up_proj.weight"
    assert first[f"{name}.tokens"] == 64
    tensors.assert_identical(without_noise(first), without_noise(again))
    assert (first[f"{name}.mean_squares"] != other[f"{name}.mean_squares"]).all()
    assert torch.equal(torch.get_rng_state(), state)


def test_a_tokenizer_with_no_vocabulary_is_refused(calibrate, tmp_path):
    model = language_models.save(tmp_path / "model", "gemma2")
    (model / "tokenizer.json").unlink()
    (model / "tokenizer_config.json").write_text('{"tokenizer_class": "GemmaTokenizer"}')
    with pytest.raises(mxq.InvalidArgumentError, match="no tokenizer"):
        calibrate(model)


def test_a_long_first_line_is_still_json(calibrate, llama):
    line = json.dumps({"id": "x" * 3000, "text": "hello"})
    assert calibrate(llama, line, tokens=64)["model.layers.0.mlp.up_proj.weight.tokens"] == 6


def test_no_file_is_replaced_unasked_and_no_input_at_all(llama, tmp_path):
    (text := tmp_path / "text").write_text(TEXT)
    (out := tmp_path / "out").write_text("mine")
    with pytest.raises(FileExistsError, match="--force"):
        mxq.calibrate(llama, out, text=text)
    model = shutil.copytree(llama, tmp_path / "model")
    for each in text, *model.iterdir():
        with pytest.raises(mxq.InvalidArgumentError, match="is an input"):
            mxq.calibrate(model, each, text=text, force=True)
    for _ in range(2):
        mxq.calibrate(model, model / "statistics.safetensors", text=text, force=True)
    assert (out.read_text(), text.read_text()) == ("mine", TEXT)


def test_a_models_own_code_runs_only_if_that_is_asked(calibrate, tmp_path):
    model, mark = language_models.save(tmp_path / "model"), tmp_path / "ran"
    (model / "own.py").write_text(
        f"import pathlib, transformers\npathlib.Path({str(mark)!r}).touch()\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    own = {"model_type": "own", "architectures": ["Model"]}
    own["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (model / "config.json").write_text(json.dumps(models.load_config(model) | own))
    with pytest.raises(mxq.InvalidArgumentError, match="--trust-remote-code"):
        calibrate(model)
    assert not mark.exists()
    assert calibrate(model, trust_remote_code=True)
    assert mark.exists()


def test_what_cannot_be_run_is_named(calibrate, llama, tmp_path):
    weights, config = models.load_weights(llama), models.load_config(llama)
    name = "model.layers.1.mlp.up_proj.weight"
    for number, (change, settings, cause) in enumerate(
        [
            ({name: None}, {}, f"no shard holds '{name}'"),
            ({name: weights[name][:5]}, {}, r"is \[5, 64\]; its config says \[96, 64\]"),
            ({name: weights[name] * np.nan}, {}, "is not finite"),
            ({}, {"architectures": ["LlamaForSequenceClassification"]}, "not a causal"),
        ]
    ):
        kept = {k: v.astype(tensors.BF16) for k, v in (weights | change).items() if v is not None}
        model = models.save(tmp_path / str(number), kept, **config | settings)
        language_models.save_tokenizer(model)
        with pytest.raises(mxq.InvalidArgumentError, match=cause):
            calibrate(model)
    with pytest.raises(mxq.NotFoundError, match="no device cuda:99"):
        calibrate(llama, device="cuda:99")


def test_the_program_hands_it_over_and_a_terminal_sees_progress(llama, tmp_path):
    ours, theirs = pty.openpty()
    flags = ["--tokens=64", "--context=16", "--device", DEVICE]
    with Mxq().start("calibrate", llama, tmp_path / "stats", *flags, stderr=theirs) as process:
        os.close(theirs)
        shown = subprocess.run(["cat"], stdin=ours, capture_output=True, text=True).stdout
        os.close(ours)
        assert "14 weights, by 64 tokens of the model's own text" in process.stdout.read()
    assert process.returncode == 0
    for stage in "writing text", "calibrating", "measuring sensitivity":
        assert f"{stage}: " in shown
    assert "expected a whole number" in Mxq().error(
        "calibrate", llama, "out", "--tokens=0", status=2
    )
