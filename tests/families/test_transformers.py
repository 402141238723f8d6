"""What mxq says that transformers loads, it loads and runs. `-s` prints the sweep's counts."""

import json
import re
import runpy
from collections import Counter

import pytest

from support.programs import REPOSITORY, program

FEW = ["llama", "qwen3_moe", "t5+gated", "bert", "idefics3", "whisper"]
FIRST_LAYER = r"--skip=^[a-z_.]*\.0\."


def test_a_few_families(sweep):
    found = sweep("transformers", FEW, "--for transformers", f"--for transformers {FIRST_LAYER}")
    assert found.keys() == set(FEW)
    for case, (whole, but_first_layer) in found.items():
        assert whole["verdict"] == but_first_layer["verdict"] == "right", (case, found[case])
        assert whole["rounded"] > but_first_layer["rounded"] > 0
    assert (found["idefics3"][0]["ran"], found["whisper"][0]["ran"]) == ("an image", "a sound")


def test_the_other_formats(sweep):
    formats = ["mxfp4", "nvfp4", "fp8-channel", "fp8-block"]
    calls = (f"--for transformers --format {name}" for name in formats)
    found = sweep("transformers", ["llama", "qwen3_moe", "gpt_oss"], *calls)
    assert {case: [each["verdict"] for each in found[case]] for case in found} == {
        "llama": ["right"] * 4,
        "qwen3_moe": ["right", "refused", "right", "right"],
        "gpt_oss": ["right", "refused", "refused", "refused"],
    }


def test_calibrated_and_mixed_models(sweep):
    flags = "--for transformers --calibration {case}/statistics.safetensors"
    calls = (
        f"{flags} {each}"
        for each in ["--format nvfp4", "--format nvfp4 --bits 6", "--format mxfp4 --bits 6"]
    )
    found = sweep("transformers", ["llama", "qwen3_moe"], *calls)
    assert {case: [each["verdict"] for each in found[case]] for case in found} == {
        "llama": ["right"] * 3,
        "qwen3_moe": ["refused", "refused", "right"],
    }


@pytest.mark.full
def test_a_table_from_the_survey_teaches_mxq_a_family(embedded, python_with, work, tmp_path):
    python_with("transformers", "-m", "families", "--work", work, "build", "olmo2")
    model, table = work / "olmo2/model", tmp_path / "table.json"
    families = ["transformers", "-m", "families", "--work", tmp_path / "work"]
    python_with(*families, "survey", "transformers", "--like", model, "--mxq", program("mxq"))
    python_with(*families, "table", table)

    # mxq knows this family, and so is shown the table and the model under a name that it does not.
    table.write_text(table.read_text().replace('"olmo2"', '"novel"'))
    (tmp_path / "novel").mkdir()
    (tmp_path / "novel/model.safetensors").symlink_to(model / "model.safetensors")
    (tmp_path / "novel/config.json").write_text('{"model_type": "novel"}')
    assert "--table" in embedded.error("convert", tmp_path / "novel", "--dry-run")
    taught = embedded.json("convert", tmp_path / "novel", "--dry-run", "--table", table)
    assert taught["engines"] == ["transformers"]
    assert taught["tensors"] == embedded.json("convert", model, "--dry-run")["tensors"]


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "blip-2", "text_config": {"model_type": "t5", "decoder_start_token_id": 0}},
        pytest.param(
            {"model_type": "llava", "text_config": {"model_type": "qwen3_moe"}},
            marks=pytest.mark.full,
        ),
    ],
)
def test_a_language_model_that_was_not_surveyed_with_its_family(
    embedded, python_with, tmp_path, config
):
    (tmp_path / "config.json").write_text(json.dumps(config))
    sweep = ["sweep", "transformers", "--like", tmp_path, "--flags=--for transformers"]
    printed = python_with(
        "transformers", "-m", "families", "--work", tmp_path, *sweep, "--mxq", program("mxq")
    )
    assert json.loads(printed.splitlines()[-1])["results"][0]["verdict"] == "right"
    model = tmp_path / config["model_type"] / "model"
    tensors = embedded.json("convert", model, "--dry-run", "--for=transformers")["tensors"]
    queries = [
        each for name, each in tensors.items() if re.search(r"language.*\.q(_proj)?\.weight", name)
    ]
    assert {each["action"] for each in queries} == {"quantized"}


def test_the_manual_has_the_table_that_is_built_in():
    table = json.loads((REPOSITORY / "checkpoint/model/families.json").read_text())
    page = (REPOSITORY / "docs/families.md").read_text()
    assert (
        runpy.run_path(REPOSITORY / "scripts/families/manual.py")["with_table"](page, table) == page
    )


@pytest.mark.full
@pytest.mark.parametrize(
    ("form", "least"),
    {"mxfp8": 285, "mxfp4": 240, "nvfp4": 190, "fp8-channel": 270, "fp8-block": 280}.items(),
)
def test_every_architecture(sweep, form, least):
    call = f"--for transformers --format {form}"
    found = {case: each for case, (each,) in sweep("transformers", [], call).items()}
    assert {
        case: each for case, each in found.items() if each["verdict"] not in ("right", "refused")
    } == {}
    types = [each for case, each in found.items() if "+" not in case]
    print(Counter(each["verdict"] for each in types), Counter(each.get("ran") for each in types))
    assert sum(each["verdict"] == "right" for each in types) >= least
