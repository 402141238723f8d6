"""Hugging Face model folders."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from support import tensors
from support.programs import REPOSITORY

INDEX = "model.safetensors.index.json"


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


def load_weights(folder: Path) -> dict[str, np.ndarray]:
    shards = (tensors.load(path) for path in sorted(folder.glob("*.safetensors")))
    return {name: tensor for shard in shards for name, tensor in shard.items()}


def load_config(folder: Path) -> dict:
    return json.loads((folder / "config.json").read_text())


def list_files(folder: Path) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())
