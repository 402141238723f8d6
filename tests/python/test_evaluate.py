"""`evaluate`, against a plain computation in transformers."""

import json
import re
import shutil
from html.parser import HTMLParser

import pytest
import torch

import mxq
from support import formats, language_models, models, tensors
from support.language_models import plain, tokens_of
from support.programs import DEVICE, REPOSITORY, Mxq

TEXT = (REPOSITORY / "tests/interop/passage.txt").read_text()[:400]
WIDE = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 64}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text(TEXT)
    return path


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return language_models.save(tmp_path_factory.mktemp("llama"), **WIDE)


@pytest.fixture(scope="module")
def statistics(llama, tmp_path_factory):
    path = tmp_path_factory.mktemp("statistics") / "statistics.safetensors"
    mxq.calibrate(llama, path, tokens=1024, context=32, device=DEVICE)
    return path


@pytest.fixture
def convert(tmp_path):
    def run(model, **options):
        out = tmp_path / f"converted-{len(list(tmp_path.iterdir()))}"
        mxq.convert(model, out, device="cpu", **options)
        return out

    return run


@pytest.fixture
def evaluate(text):
    return lambda *folders, **options: mxq.evaluate(
        *folders, **{"text": text, "device": DEVICE} | options
    )


@torch.no_grad()
def figures(original, converted):
    tokens = tokens_of(original, TEXT)
    want, got = (plain(each)(tokens, labels=tokens) for each in (original, converted))
    p, q = want.logits[0].log_softmax(-1), got.logits[0].log_softmax(-1)
    divergences = (p.exp() * (p - q)).sum(-1)
    return {
        "kl": float(divergences.mean()),
        "kl_p99": float(divergences.quantile(0.99)),
        "top1_agreement": float((p.argmax(-1) == q.argmax(-1)).float().mean()),
        "perplexity": float(got.loss.exp()),
        "original_perplexity": float(want.loss.exp()),
    }


@pytest.mark.parametrize(
    ("family", "form"),
    [("llama", "nvfp4"), ("gemma2", "nvfp4"), ("qwen3_moe", "nvfp4"), ("gpt_oss", "mxfp4")],
)
def test_it_agrees_with_transformers(embedded, convert, evaluate, tmp_path, family, form):
    model = language_models.save(tmp_path / "model", family)
    out = convert(model, format=form)
    embedded.run("dequantize", out, tmp_path / "back", "--dtype=f32")
    want, result = figures(model, tmp_path / "back"), evaluate(model, out, model)
    got, same = result["models"]
    assert {key: got[key] for key in want} == pytest.approx(want, rel=2e-3)
    assert 0 < got["kl_standard_error"] < got["kl"] / 3
    assert (got["formats"], got["quantized_activations"]) == ([form], False)
    assert (same["kl"], same["top1_agreement"], same["bits_per_weight"]) == (0, 1, 16)
    assert (result["tokens"], result["sequences"]) == (tokens_of(model, TEXT).numel(), 1)


def test_models_in_the_wrong_order_are_warned_of(convert, evaluate, llama):
    assert "the original comes first" in evaluate(convert(llama), llama)["warnings"][0]


@pytest.mark.parametrize("form", ["mxfp8", "fp8-channel", "fp8-block", "nvfp4"])
def test_activations_are_quantized_as_transformers_does_it(
    convert, evaluate, llama, statistics, form
):
    options = {"format": form, "dialect": "compressed-tensors"}
    options |= {"calibration": statistics} if form == "nvfp4" else {}
    both, weights = convert(llama, **options), convert(llama, weights_only=True, **options)
    with_them, without = evaluate(llama, both, weights)["models"]
    assert (with_them["quantized_activations"], without["quantized_activations"]) == (True, False)
    assert with_them["kl"] > 1.3 * without["kl"]
    assert with_them["kl"] == pytest.approx(figures(llama, both)["kl"], rel=0.15)


def test_the_dialect_does_not_matter(convert, evaluate, llama, statistics):
    outs = [
        convert(
            llama, format=form, dialect=dialect, calibration=statistics if form == "nvfp4" else None
        )
        for form, dialect in formats.SCHEMES
    ]
    by_format = {}
    for (form, dialect), got in zip(formats.SCHEMES, evaluate(llama, *outs)["models"], strict=True):
        bits = {"mxfp8": 8.25, "mxfp4": 4.25, "nvfp4": 4.5, "fp8-channel": 8.22, "fp8-block": 8}
        assert got["bits_per_weight"] == pytest.approx(bits[form], abs=0.02)
        is_weights_only = form == "mxfp4" or (form, dialect) == ("fp8-block", "modelopt")
        assert got["quantized_activations"] != is_weights_only
        if not is_weights_only:
            assert got["kl"] == pytest.approx(by_format.setdefault(form, got["kl"]), rel=0.15)


def test_activations_are_never_left_out_quietly(convert, evaluate, llama, statistics):
    def respelt(dialect, **settings):
        out = convert(llama, format="nvfp4", dialect=dialect, calibration=statistics)
        config = models.load_config(out)
        config["quantization_config"].pop("quant_algo", None)
        config["quantization_config"] |= settings
        (out / "config.json").write_text(json.dumps(config))
        (out / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
        return out

    assert evaluate(llama, respelt("modelopt"))["models"][0]["quantized_activations"]
    with pytest.raises(mxq.InvalidArgumentError, match="spell out the activations of 'NVFP4'"):
        evaluate(llama, respelt("compressed-tensors", config_groups={"NVFP4": ["Linear"]}))


def test_calibration_and_more_bits_each_help(convert, evaluate, llama, statistics):
    options = {"format": "nvfp4", "weights_only": True}
    outs = [convert(llama, **options), convert(llama, calibration=statistics, **options)]
    outs.append(convert(llama, calibration=statistics, bits=6, **options))
    outs.append(convert(llama, format="fp8-channel", weights_only=True))
    searched, calibrated, mixed, wide = evaluate(llama, *outs, text=None, tokens=2048, context=32)[
        "models"
    ]
    assert calibrated["kl"] < 0.85 * searched["kl"]
    assert 5.5 < mixed["bits_per_weight"] <= 6
    share = (mixed["bits_per_weight"] - 4.5) / (wide["bits_per_weight"] - 4.5)
    assert mixed["kl"] < calibrated["kl"] + share * (wide["kl"] - calibrated["kl"])
    (on_text,) = evaluate(llama, outs[2])["models"]
    assert on_text["kl"] == pytest.approx(figures(llama, outs[2])["kl"], rel=0.05)


@pytest.mark.parametrize("family", ["gemma2", "gpt2"])
def test_a_model_that_is_too_large_to_stay_gives_the_same(
    evaluate, tmp_path, monkeypatch, text, family
):
    from mxq._accuracy import memory, streaming, vocabulary

    model, other = (language_models.save(tmp_path / str(seed), family, seed) for seed in (0, 1))

    def measure():
        mxq.calibrate(model, tmp_path / "stats", text=text, context=50, force=True, device="cpu")
        (got,) = evaluate(model, other, context=50, device="cpu")["models"]
        found = tensors.load(tmp_path / "stats")
        return [got["kl"], got["perplexity"], *(found[name].sum() for name in sorted(found))]

    want = measure()
    monkeypatch.setattr(memory, "_BYTES_OF_A_SMALL_MODEL", 0)
    monkeypatch.setattr(streaming, "_LEAST_VALUES_OF_A_STAGE", 0)
    monkeypatch.setattr(vocabulary, "_VALUES_AT_ONCE", 1000)
    assert measure() == pytest.approx(want, rel=0.1)  # Other batches draw other tokens.
    assert measure()[:2] == pytest.approx(want[:2], rel=1e-5)


def test_its_own_text_is_never_that_of_calibrate(llama, tmp_path, monkeypatch):
    from mxq._accuracy import texts

    written, write = [], texts._write
    monkeypatch.setattr(
        texts, "_write", lambda *given: written.append(write(*given)) or written[-1]
    )
    for seed in 0, 1:
        few = {"tokens": 64, "context": 16, "seed": seed, "device": DEVICE}
        mxq.calibrate(llama, tmp_path / f"stats-{seed}", **few)
        mxq.evaluate(llama, llama, **few)
    assert len({tuple(sequence) for text in written for sequence in text}) == 16


def test_what_cannot_be_compared_is_refused(convert, evaluate, llama, statistics, tmp_path):
    with pytest.raises(mxq.InvalidArgumentError, match="is not a conversion of"):
        evaluate(llama, language_models.save(tmp_path / "other"))
    out = convert(llama, format="nvfp4", calibration=statistics)
    weights = {k: v for k, v in models.load_weights(out).items() if "input_global" not in k}
    with pytest.raises(mxq.InvalidArgumentError, match="fixed scale, but that is missing"):
        evaluate(llama, models.save(tmp_path / "lacking", weights, **models.load_config(out)))
    weights = models.load_weights(llama)
    weights["model.norm.weight"][:] = float("nan")
    with pytest.raises(mxq.InvalidArgumentError, match="broken' gives NaN"):
        evaluate(
            llama, models.save(tmp_path / "broken", weights, **models.load_config(llama)), max_kl=1
        )


def test_it_is_a_gate(convert, evaluate, llama, text):
    outs = convert(llama), convert(llama, format="mxfp4")
    good, bad = (each["kl"] for each in evaluate(llama, *outs)["models"])
    assert evaluate(llama, *outs, max_kl=1.01 * bad)["passed"]
    flags = ["--text", text, "--device", DEVICE, "--max-kl", (good + bad) / 2]
    ran = Mxq().run("evaluate", llama, *outs, *flags, "--json", status=1)
    assert [each["passed"] for each in json.loads(ran.stdout)["models"]] == [True, False]
    assert f'"{outs[1]}" has {bad:.4g}' in ran.stderr


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.words = set(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.words.append(data.strip())


def test_the_page_has_every_layers_error_and_names_stay_text(convert, evaluate, llama, tmp_path):
    name = tmp_path / '"><img src=x onerror=alert(1)>{{7*7}}&amp;'
    shutil.move(
        convert(llama, format="nvfp4", layer_format={r"1\.mlp\.down": "mxfp8"}, skip="0.mlp.down"),
        name,
    )
    (got,) = evaluate(llama, name, html=tmp_path / "page.html")["models"]
    page = Page(tmp_path / "page.html")
    assert str(name) in page.words
    assert f"{got['kl']:.4f} ± {got['kl_standard_error']:.4f}" in page.words
    assert "svg" in page.tags
    assert not page.tags & {"img", "script", "link", "iframe"}
    assert not {key for key, _ in page.attributes} & {"src", "href", "onerror"}
    cells = (re.fullmatch(r"model\.layers\.(.*): (.*)%", v or "") for k, v in page.attributes)
    errors = {each[1]: float(each[2]) for each in cells if each}
    assert errors.pop("0.mlp.down_proj") == 0
    assert errors.pop("1.mlp.down_proj") == pytest.approx(2.65, rel=0.1)
    assert list(errors.values()) == pytest.approx([8.1] * 12, rel=0.15)

    evaluate(llama, name, html=tmp_path / "page.html")  # An earlier page needs no force.
    (tmp_path / "page.html").write_text("mine")
    with pytest.raises(FileExistsError):
        evaluate(llama, name, html=tmp_path / "page.html")


PEAK = """
import mxq, re, resource, sys
model, out, text, statistics, most = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_DATA, (int(most), int(most)))
mxq.calibrate(model, statistics, text=text, tokens=64, device="cpu")
mxq.convert(model, out, format="nvfp4", calibration=statistics, device="cpu")
(got,) = mxq.evaluate(model, out, text=text, tokens=64, device="cpu")["models"]
print(got["kl"], re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.full
def test_both_work_under_a_cap_of_a_quarter_of_the_model(python, text, tmp_path):
    model = models.generate(
        tmp_path / "model", "--hidden-size=2048", "--layers=64", "--vocab-size=32000"
    )
    language_models.save_tokenizer(model)
    most = (model / "model.safetensors").stat().st_size // 4
    printed = python("-c", PEAK, model, tmp_path / "out", text, tmp_path / "stats", str(most))
    kl, peak_kib = printed.split()
    print(f"\nThe peak is {int(peak_kib) >> 10} MiB, for a model of {4 * most >> 20} MiB.")
    assert float(kl) > 0
    assert int(peak_kib) << 10 < most
    shutil.rmtree(tmp_path)
