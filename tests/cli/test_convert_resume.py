"""An interrupted `mxq convert` leaves no model, and the same command finishes it."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time

import pytest

from support import compressed, file_systems, models, tensors
from support.models import INDEX
from support.programs import DEVICE, program
from support.tensors import gaussian

SMALL = 20  # More shards than are ever written at once, so some end before the large one starts.
ROOM = 1 << 20  # Enough for all but the large one.


@pytest.fixture
def model(tmp_path):
    """Small shards, and last in order a large one."""
    shards = [{f"layers.{i}.mlp.down_proj.weight": gaussian(8, 64, seed=i)} for i in range(SMALL)]
    folder = models.save_sharded(
        tmp_path / "model", [*shards, {"layers.99.mlp.up_proj.weight": gaussian(64, 64)}]
    )
    (folder / f"{SMALL}.safetensors").unlink()
    (folder / INDEX).write_text((folder / INDEX).read_text().replace(f"{SMALL}.safe", "z.safe"))
    tensors.save(folder / "z.safetensors", {"layers.99.mlp.up_proj.weight": gaussian(1024, 2048)})
    (folder / "tokenizer.json").write_text("{}")
    return folder


@pytest.fixture
def fresh(converted, model):
    """fresh(*flags) gives the files of a conversion that ran through."""
    return lambda *flags: converted(model, *flags)


def limit_room():
    resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM, ROOM))


def finished(out):
    return sorted(path.name for path in out.glob("*.safetensors"))


@pytest.fixture
def interrupted(embedded, model, out):
    """Runs out of room, and gives the shards that were finished."""
    message = embedded.error("convert", model, out, preexec_fn=limit_room)
    assert "File too large; the next run will keep what is finished" in message
    assert sorted(path.name for path in out.iterdir()) == [".mxq-resume", *finished(out)]
    assert finished(out)
    return finished(out)


def test_resumes_when_there_is_room(mxq, model, out, interrupted, fresh):
    inodes = [(out / name).stat().st_ino for name in interrupted]
    assert "unfinished conversion" in mxq.error("inspect", out)
    assert mxq.json("convert", model, out)["resumed_files"] == interrupted
    assert [(out / name).stat().st_ino for name in interrupted] == inodes
    assert models.contents(out) == fresh()


def zero_the_end(path):
    path.write_bytes(path.read_bytes()[:-100] + bytes(100))


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [zero_the_end, cut_short, os.unlink])
def test_a_damaged_shard_is_made_again(embedded, model, out, interrupted, fresh, damage):
    damage(out / interrupted[0])
    assert embedded.json("convert", model, out)["resumed_files"] == interrupted[1:]
    assert models.contents(out) == fresh()

    damage(out / "z.safetensors")
    assert "z.safetensors" in embedded.error("inspect", out)
    assert 'made again: 1, such as "z.' in embedded.json("convert", model, out)["warnings"][-1]
    assert models.contents(out) == fresh()


def test_inspect_verifies_every_file(embedded, model, out):
    embedded.run("convert", model, out)
    files = models.contents(out)
    checksums = json.loads(files.pop(models.CHECKSUMS))["checksums"]
    assert checksums == {name: compressed.file_checksum(content) for name, content in files.items()}
    for name in "z.safetensors", "tokenizer.json", models.REPORT:
        tensors.flip_bit(out / name, -1)
        assert f'{name}" is damaged' in embedded.error("inspect", out)
        tensors.flip_bit(out / name, -1)
    shutil.copy(model / "0.safetensors", out / "model.safetensors")
    assert "no part of the conversion" in embedded.error("inspect", out)


def test_a_forced_conversion_keeps_the_last_until_it_is_whole(embedded, model, out, fresh):
    embedded.run("convert", model, out)
    flags = ["--dialect=fp8", "--force"]
    assert "File too large" in embedded.error("convert", model, out, *flags, preexec_fn=limit_room)
    assert fresh().items() < models.contents(out).items()
    embedded.run("inspect", out)
    assert embedded.json("convert", model, out, *flags)["resumed_files"]
    assert models.contents(out) == fresh("--dialect=fp8")


def test_resumes_on_another_disk(embedded, model, out, interrupted, tmp_path):
    moved = shutil.copytree(out, tmp_path / "moved", copy_function=shutil.copyfile)
    assert embedded.json("convert", model, moved)["resumed_files"] == interrupted


def test_resumes_after_a_disk_that_is_really_full(model, out, fresh, tmp_path):
    out.mkdir()
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = 'mount -t tmpfs -o size=1m none "$0"\n'
    if subprocess.run([*unshare, mount, out], capture_output=True, check=False).returncode != 0:
        pytest.skip("this user cannot mount a small file system")
    script = """
        copy=$1; shift
        if "$@"; then exit 1; fi
        test ! -e "$0/config.json"
        mount -o remount,size=8m "$0"
        "$@"
        cp -r "$0" "$copy"
    """
    command = [program("mxq"), "convert", model, out, "--device", DEVICE]
    arguments = [*unshare, mount + script, out, tmp_path / "copy", *command]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "No space left on device" in result.stderr
    assert "resumed" in result.stdout
    assert models.contents(tmp_path / "copy") == fresh()


def test_resumes_after_kill_9_and_keeps_others_out_meanwhile(embedded, model, out):
    tensors.save_zeros(model / "z.safetensors", {"layers.99.mlp.up_proj.weight": [1 << 17, 4096]})
    with embedded.start("convert", model, out) as process:
        while not finished(out):
            assert process.poll() is None
            time.sleep(0.001)
        process.send_signal(signal.SIGSTOP)
        try:
            assert "another mxq is writing" in embedded.error("convert", model, out)
        finally:
            process.kill()
    done = finished(out)
    assert sorted(path.name for path in out.iterdir()) == [".mxq-resume", *done]
    assert embedded.json("convert", model, out)["resumed_files"] == done
    assert len(embedded.json("inspect", out, "--original", model)["tensors"]) == SMALL + 1
    assert not (out / ".mxq-resume").exists()
    shutil.rmtree(out)


def test_notices_a_changed_shard_of_the_same_size_and_time(
    embedded, model, out, interrupted, fresh
):
    changed = model / interrupted[0]
    before = changed.stat()
    tensors.flip_bit(changed, -2, bit=6)
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    result = embedded.json("convert", model, out)
    assert result["resumed_files"] == interrupted[1:]
    assert f'discarded: 1, such as "{changed.name}"' in result["warnings"][0]
    assert models.contents(out) == fresh()


@pytest.mark.parametrize("flag", ["--rule=floor", "--dialect=fp8", "--skip=down_proj"])
def test_notices_changed_options(embedded, model, out, interrupted, fresh, flag):
    result = embedded.json("convert", model, out, flag)
    assert result["resumed_files"] == []
    assert "the options have changed" in result["warnings"][0]
    assert models.contents(out) == fresh(flag)


def test_keeps_the_shards_that_an_option_does_not_touch(embedded, model, out, interrupted, fresh):
    assert embedded.json("convert", model, out, "--skip=up_proj")["resumed_files"] == interrupted
    assert models.contents(out) == fresh("--skip=up_proj")


def test_leaves_no_shard_of_another_model(embedded, out, interrupted, tmp_path):
    embedded.run(
        "convert",
        models.save(tmp_path / "other", {"layers.5.mlp.up_proj.weight": gaussian(8, 32)}),
        out,
    )
    assert finished(out) == ["model.safetensors"]


@pytest.mark.parametrize(
    "name", ["z.safetensors", "0.safetensors", "tokenizer.json", "config.json", "model.safetensors"]
)
def test_never_writes_over_the_file_of_another(embedded, model, out, interrupted, name):
    (out / name).write_text("mine")
    (out / "notes.txt").write_text("mine too")
    before = models.contents(out)
    assert f'"{out / name}"' in embedded.error("convert", model, out, "--rule=floor")
    assert models.contents(out) == before
    (out / name).unlink()
    embedded.run("convert", model, out)
    assert (out / "notes.txt").read_text() == "mine too"


def test_a_finished_conversion_is_left_alone(embedded, model, out):
    embedded.run("convert", model, out)
    before = models.contents(out)
    assert "already finished" in embedded.json("convert", model, out)["warnings"][0]
    assert "with other options" in embedded.error("convert", model, out, "--weights-only")
    assert models.contents(out) == before
    (out / "tokenizer.json").write_text("mine")
    assert "no longer whole" in embedded.error("convert", model, out)
    assert (out / "tokenizer.json").read_text() == "mine"
    tensors.save(
        model / "1.safetensors", {"layers.1.mlp.down_proj.weight": gaussian(8, 64, seed=99)}
    )
    assert "from other input" in embedded.error("convert", model, out)


def test_a_finished_conversion_needs_the_files_of_its_dialect(embedded, model, out):
    embedded.run("convert", model, out, "--dialect=modelopt")
    (out / "hf_quant_config.json").unlink()
    assert "no longer whole" in embedded.error("convert", model, out, "--dialect=modelopt")


def test_tells_apart_models_of_the_same_sizes_and_times(embedded, model, out, tmp_path):
    env = file_systems.environment(file_systems.FIXED_TIMES, tmp_path)
    twin = shutil.copytree(model, tmp_path / "twin")
    embedded.run("convert", model, out, env=env)
    embedded.run("convert", twin, out, env=env)
    assert file_systems.was_met(env)
    tensors.save(
        twin / "z.safetensors", {"layers.99.mlp.up_proj.weight": gaussian(1024, 2048, seed=99)}
    )
    assert "from other input" in embedded.error("convert", twin, out, env=env)
