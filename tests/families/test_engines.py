"""vLLM's and SGLang's own loaders take what mxq says that they do, parameter for parameter."""

import json
from pathlib import Path

import pytest

import mxq
from support.loading import download
from support.programs import REPOSITORY

pytestmark = pytest.mark.full

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PASSAGE = REPOSITORY / "tests/interop/passage.txt"

IN_BOTH = [
    "llama", "mistral", "qwen2", "qwen3", "phi3", "gemma2",
    "gemma3_text", "granite", "olmo2", "glm4", "starcoder2", "cohere",
    "qwen2_moe", "qwen3_moe",
    "glm4_moe", "olmoe", "deepseek_v3", "qwen3_next",
    "qwen2_5_vl", "qwen3_vl", "qwen3_5", "gemma3", "glm4v",
]  # fmt: skip
IN_VLLM = [
    "bert", "whisper", "phi", "falcon", "opt",
    "gpt_neox", "bloom", "nemotron", "smollm3", "stablelm", "mamba2",
    "minimax_m2", "granitemoe", "gemma4+moe", "llama4",
    "qwen3_vl_moe", "qwen3_5_moe", "ernie4_5_moe", "hunyuan_v1_moe",
    "mixtral", "llava", "qwen2_vl", "idefics3", "mistral3", "paligemma",
]  # fmt: skip


@pytest.mark.parametrize(("engine", "cases"), [("vllm", IN_BOTH + IN_VLLM), ("sglang", IN_BOTH)])
def test_families(sweep, engine, cases):
    found = sweep(engine, cases, "", f"--for {engine}", rf"--for {engine} --skip=^[a-z_.]*\.0\.")
    assert found.keys() == set(cases)
    for case, (default, asked, but_first_layer) in found.items():
        allowed = ["right", "not served"] if engine == "sglang" else ["right"]
        assert default["verdict"] in allowed, (case, default)
        assert asked["verdict"] == but_first_layer["verdict"] == "right", (case, found[case])
        assert asked["rounded"] > but_first_layer["rounded"] > 0
    by_default = sum(results[0]["verdict"] == "right" for results in found.values())
    print(f"\n{engine}: {len(found)} families, {by_default} of them by default too")
    assert by_default >= {"vllm": 40, "sglang": 20}[engine]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_formats(sweep, engine):
    cases = ["llama", "phi3", "qwen3_moe", "glm4_moe", "deepseek_v3", "qwen2_5_vl", "gpt_oss"]
    formats = ["mxfp4", "nvfp4", "fp8-channel", "fp8-block"]
    found = sweep(engine, cases, *(f"--for {engine} --format {name}" for name in formats))
    refused = {("gpt_oss", name) for name in formats[1:]}
    if engine == "sglang":
        refused |= {(case, "mxfp4") for case in ("qwen3_moe", "glm4_moe", "deepseek_v3")}
    for case in cases:
        for name, result in zip(formats, found[case], strict=True):
            want = "refused" if (case, name) in refused else "right"
            assert result["verdict"] == want, (case, name, result)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_calibrated_and_mixed_models(sweep, engine):
    cases = [
        "llama",
        "phi3",
        "gemma3",
        "qwen3_moe",
        "mixtral",
        "glm4_moe",
        "deepseek_v3",
        "qwen3_next",
        "qwen2_5_vl",
    ]
    flags = f"--for {engine} --calibration {{case}}/statistics.safetensors --format nvfp4"
    calls = [
        "",
        "--dialect modelopt",
        "--bits 6",
        "--bits 6 --weights-only",
        r"--layer-format \.1\.=fp8-block",
    ]
    found = sweep(engine, cases, *(f"{flags} {each}" for each in calls))
    for case in cases:
        for call, result in zip(calls, found[case], strict=True):
            # SGLang has some families only in a dialect that cannot mix formats.
            allowed = ["right", "refused"] if engine == "sglang" and case != "llama" else ["right"]
            assert result["verdict"] in allowed, (case, call, result)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_weights_alone(sweep, engine):
    calls = (f"--weights-only --format {name}" for name in ["mxfp8", "fp8-channel", "fp8-block"])
    for case, results in sweep(
        engine, ["llama", "qwen3_moe"], *(f"--for {engine} {each}" for each in calls)
    ).items():
        verdicts = {each["verdict"] for each in results}
        assert {"right"} <= verdicts <= {"right", "refused"}, (case, results)


@pytest.fixture
def in_vllm(embedded, python_with, tmp_path):
    """in_vllm(*flags) converts a real model, and gives its KL divergences there."""

    def run(*flags):
        embedded.run("convert", download(SMOLLM), tmp_path / "converted", *flags)
        embedded.run("dequantize", tmp_path / "converted", tmp_path / "rounded")
        folders = [download(SMOLLM), tmp_path / "rounded", tmp_path / "converted"]
        printed = python_with("vllm", Path(__file__).with_name("vllm_logits.py"), PASSAGE, *folders)
        print(f"\n{printed.splitlines()[-1]}")
        return json.loads(printed.splitlines()[-1])

    return run


def test_the_logits_of_a_real_model_in_vllm(in_vllm):
    found = in_vllm()
    assert found["kl_from_rounded"] < found["kl_from_original"] / 4
    assert 0.001 < found["kl_from_original"] < 0.05


def test_vllm_quantizes_nvfp4s_activations_as_evaluate_does(in_vllm, tmp_path):
    statistics = tmp_path / "statistics.safetensors"
    mxq.calibrate(download(SMOLLM), statistics, text=REPOSITORY / "docs/format.md", tokens=1024)
    found = in_vllm("--format=nvfp4", "--calibration", statistics)
    (ours,) = mxq.evaluate(download(SMOLLM), tmp_path / "converted", text=PASSAGE, tokens=256)[
        "models"
    ]
    print(ours)
    assert found["kl_from_rounded"] > found["kl_from_original"] / 3
    assert found["kl_from_original"] == pytest.approx(ours["kl"], rel=0.2)
