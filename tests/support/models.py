"""Hugging Face model folders."""

import json
import re
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from support import reference, tensors
from support.programs import REPOSITORY

INDEX = "model.safetensors.index.json"
REPORT = "mxq-report.json"
CHECKSUMS = "mxq-checksums.json"
DIALECTS = {"compressed-tensors": "_scale", "modelopt": "_scale", "fp8": "_scale_inv"}


def generate(folder: Path, *flags: str) -> Path:
    """A Llama from scripts/make_model.py."""
    script = REPOSITORY / "scripts" / "make_model.py"
    subprocess.run([sys.executable, script, folder, *flags], check=True, stdout=subprocess.DEVNULL)
    return folder


def save(folder: Path, weights: dict[str, np.ndarray], **config) -> Path:
    folder.mkdir()
    tensors.save(folder / "model.safetensors", weights)
    (folder / "config.json").write_text(json.dumps({"model_type": "llama"} | config))
    return folder


def save_sharded(folder: Path, shards: list[dict[str, np.ndarray]], **config) -> Path:
    save(folder, {}, **config)
    (folder / "model.safetensors").unlink()
    weight_map = {}
    for number, shard in enumerate(shards):
        path = tensors.save(folder / f"{number}.safetensors", shard)
        weight_map |= dict.fromkeys(shard, path.name)
    (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}))
    return folder


def quantized(weights: dict[str, np.ndarray], suffix: str = "_scale") -> dict[str, np.ndarray]:
    """What converting must make of these."""
    result = {}
    for name, weight in weights.items():
        result[name], result[name + suffix] = reference.quantize(weight)
    return result


def ignored_by(folder: Path, module: str) -> set[bool]:
    """Whether each engine that reads the folder's dialect would leave `module` unquantized."""
    config = load_config(folder)["quantization_config"]
    if config["quant_method"] == "compressed-tensors":
        patterns = [e[3:] if e.startswith("re:") else re.escape(e) + "$" for e in config["ignore"]]
        return {any(re.match(pattern, module) for pattern in patterns)}
    if config["quant_method"] == "modelopt":
        return {any(entry in module or fnmatch(module, entry) for entry in config["ignore"])}
    return {
        any(re.match(e, module) or module.endswith(e) for e in config["modules_to_not_convert"]),
        any(f".{entry}." in f".{module}." for entry in config["ignored_layers"]),
    }


def contents(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in list_files(folder)}


def load_weights(folder: Path) -> dict[str, np.ndarray]:
    shards = (tensors.load(path) for path in sorted(folder.glob("*.safetensors")))
    return {name: tensor for shard in shards for name, tensor in shard.items()}


def load_config(folder: Path) -> dict:
    return json.loads((folder / "config.json").read_text())


def list_files(folder: Path) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())
