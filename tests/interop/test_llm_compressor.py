"""mxq beside llm-compressor. `pytest tests/interop -k llm_compressor -s` prints their times."""

import time

import pytest
import transformers
from llmcompressor import model_free_ptq

from support import models
from support.loading import DECODER, save_random
from support.tensors import assert_identical

MOE = DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
OBSERVERS = {"weights": {"observer"}}  # Only calibration reads these.


@pytest.fixture(params=["smollm", "qwen3_moe"])
def source(request, tmp_path):
    if request.param == "smollm":
        return request.getfixturevalue("smollm")
    return save_random(transformers.AutoModelForCausalLM, request.param, MOE, tmp_path / "source")


def test_the_tensors_equal_those_of_llm_compressor(embedded, source, tmp_path):
    ignore = ["lm_head", "model.embed_tokens", "re:.*mlp.gate$"]
    start = time.perf_counter()
    model_free_ptq(source, tmp_path / "theirs", scheme="MXFP8", ignore=ignore, device="cpu")
    middle = time.perf_counter()
    embedded.run(
        "convert",
        source,
        tmp_path / "ours",
        "--rule=compressed-tensors",
        "--dialect=compressed-tensors",
    )
    print(f"\nllm-compressor {middle - start:.2f} s, mxq {time.perf_counter() - middle:.2f} s")

    assert_identical(*(models.load_weights(tmp_path / name) for name in ("ours", "theirs")))
    ours, theirs = (
        transformers.CompressedTensorsConfig.from_dict(
            models.load_config(tmp_path / name)["quantization_config"]
        ).quantization_config
        for name in ("ours", "theirs")
    )
    (our_group,), (their_group,) = ours.config_groups.values(), theirs.config_groups.values()
    assert our_group.model_dump(exclude=OBSERVERS) == their_group.model_dump(exclude=OBSERVERS)
