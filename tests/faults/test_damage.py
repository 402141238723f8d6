"""Random damage to a file of each stored format, from fixed seeds. The fuzzer goes deeper."""

import random
import shutil

import pytest

from support import models
from support.programs import REPOSITORY, Mxq

FIXTURES = REPOSITORY / "tests/fixtures"
CPU = Mxq("--device=cpu")
ROUNDS = 25

# The command that reads each. These have checksums.
GUARDED = {
    "compressed-v1.safetensors": "decompress",
    "compressed-zstd-v1.safetensors": "decompress",
    "compressed-v2.mxq": "decompress",
    "compressed-folder-v2": "decompress",
    "compressed-run-v3/step-0": "decompress",
    "saved-state-v1.safetensors": "decompress",
    "dcp-v1/rank-0.mxq": "decompress",
    "converted-modelopt-nvfp4-v1": "dequantize",
}
UNGUARDED = {path.name: "dequantize" for path in sorted(FIXTURES.glob("quantized-*"))}


def damaged(content: bytes, draw: random.Random) -> bytes:
    """Half of the damage is near an end, where the headers and manifests are."""
    near = min(int(draw.expovariate(1 / 400)), len(content) - 1)
    at = draw.choice([near, len(content) - 1 - near, *draw.choices(range(len(content)), k=2)])
    start, byte, rest = content[:at], content[at], content[at + 1 :]
    return draw.choice(
        [
            start + bytes([byte ^ 1 << draw.randrange(8)]) + rest,
            start + draw.choice([b"0", b"9", b"-", b'"', b"\n", b"\xff"]) + rest,
            start + draw.randbytes(8) + rest[7:],
            start + rest,
            start,
        ]
    )


@pytest.mark.parametrize(("name", "command"), (GUARDED | UNGUARDED).items())
def test_it_is_refused_in_one_line_or_does_no_harm(tmp_path, name, command):
    source, outputs = tmp_path / "in", tmp_path / "outputs"
    is_folder = (FIXTURES / name).is_dir()
    (shutil.copytree if is_folder else shutil.copy)(FIXTURES / name, source)
    files = sorted(each for each in source.rglob("*") if each.is_file()) if is_folder else [source]

    def read():
        shutil.rmtree(outputs, ignore_errors=True)
        outputs.mkdir()
        result = CPU.run(command, source, outputs / "out", status=None)
        return result, models.contents(outputs)

    _, whole = read()
    draw, refusals = random.Random(name), 0
    for turn in range(ROUNDS):
        file = draw.choice(files)
        content = file.read_bytes()
        file.write_bytes(damaged(content, draw))
        result, left = read()
        file.write_bytes(content)
        if result.returncode == 0:
            assert name in UNGUARDED or left == whole, turn
            continue
        refusals += 1
        assert (result.returncode, left) == (1, {}), (turn, result.stderr)
        assert result.stderr.splitlines()[-1].startswith("mxq: error: "), turn
    assert whole
    assert refusals > 0
