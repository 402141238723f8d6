"""Whichever call of the file system or the device fails, a command says so, leaves nothing that
looks complete, and works when it is run again. To sweep another command, add it to JOBS."""

import shutil
import signal
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pytest

from support import models, tensors, training
from support.faults import FILE_CALLS, JOB_CALLS, sweep
from support.limits import cap_memory, needs_real_memory
from support.programs import Mxq
from support.tensors import gaussian

CPU = Mxq("--device=cpu")
FAULTY = Mxq("--device=cpu", name="tests/faulty_mxq")


@dataclass
class Job:
    command: str
    inputs: list[str]  # Of those that `inputs` makes.
    flags: list[str] = field(default_factory=list)
    before: str | None = None  # One of those too, which is copied to the output's path first.


JOBS = {
    "quantize": Job("quantize", ["file"], ["--direction=both"]),
    "quantize-over": Job("quantize", ["file"], ["--force"], before="quantized"),
    "dequantize": Job("dequantize", ["quantized"]),
    "dequantize-model": Job("dequantize", ["converted"]),
    "matmul": Job("matmul", ["operand", "operand"]),
    "compress-file": Job("compress", ["file"], ["--lossy=."]),
    "decompress-file": Job("decompress", ["compressed-file"]),
    "compress-change": Job("compress", ["later"], ["--base={}/earlier.mxq", "--preset=compact"]),
    "decompress-change": Job("decompress", ["later.mxq"]),
    "compress": Job("compress", ["model"], ["--lossy=."]),
    "compress-into": Job("compress", ["model"], ["--lossy=."], before="empty"),
    "compress-over": Job("compress", ["model"], ["--lossy=0", "--force"], before="compressed"),
    "decompress": Job("decompress", ["compressed"]),
    "decompress-into": Job("decompress", ["compressed"], before="empty"),
    "convert": Job("convert", ["model"]),
    "convert-resumed": Job("convert", ["model"], before="half-converted"),
    "convert-over": Job("convert", ["model"], ["--dialect=fp8", "--force"], before="converted"),
}

QUICK_JOBS = ["quantize-over", "compress-file", "decompress-into", "convert-resumed"]

# Each of these would destroy what is at the output's path.
REFUSED_JOBS = {
    "quantize-its-input": Job("quantize", ["outputs/out"], ["--force"], before="file"),
    "quantize-over": Job("quantize", ["file"], before="compressed-file"),
    "dequantize-over": Job("dequantize", ["quantized"], before="file"),
    "matmul-over": Job("matmul", ["operand", "operand"], before="quantized"),
    "compress-over": Job("compress", ["file"], before="quantized"),
    "compress-over-its-base": Job(
        "compress", ["file"], ["--base={}/outputs/out", "--force"], before="compressed-file"
    ),
    "decompress-over": Job("decompress", ["compressed-file"], before="file"),
    "decompress-into": Job("decompress", ["compressed"], ["--force"], before="model"),
    "convert-over-a-model": Job("convert", ["model"], ["--force"], before="model"),
    "convert-into": Job("convert", ["model"], before="compressed"),
    "convert-over-a-stranger": Job("convert", ["model"], before="half-converted-and-edited"),
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    # compress keeps smaller tensors than these as they are.
    tensors.save(folder / "file", {"x": gaussian(256, 256), "y": gaussian(32, 96)})
    shards = [{f"layers.{i}.mlp.down_proj.weight": gaussian(256, 256, seed=i)} for i in range(2)]
    model = models.save_sharded(folder / "model", shards)
    (model / "extras").mkdir()
    (model / "extras/tokenizer.json").write_text("{}")
    (folder / "empty").mkdir()
    CPU.run("quantize", folder / "file", folder / "quantized")
    CPU.run("quantize", model / "0.safetensors", folder / "operand")
    CPU.run("compress", folder / "file", folder / "compressed-file", "--lossy=.")
    CPU.run("compress", model, folder / "compressed", "--lossy=.")
    for step, name in enumerate(["earlier", "later"]):
        (run := folder / name).mkdir()
        state = training.state_at(step)
        tensors.save(run / "state.safetensors", state)
        (run / "state.bin").write_bytes(state["w"].tobytes())
        (run / "link.bin").symlink_to("state.bin")
        base = ["--base", folder / "earlier.mxq"] if step else []
        CPU.run("compress", run, folder / f"{name}.mxq", "--preset=compact", *base)
    CPU.run("convert", model, folder / "converted")
    CPU.run("convert", model, folder / "half-converted", "--part=1/2")
    edited = shutil.copytree(folder / "half-converted", folder / "half-converted-and-edited")
    (edited / models.INDEX).write_text("mine")
    return folder


def set_up(job: Job, inputs: Path) -> tuple[list, Path]:
    """Gives the job's arguments, and a fresh folder that holds its output alone."""
    outputs = inputs / "outputs"
    shutil.rmtree(outputs, ignore_errors=True)
    outputs.mkdir()
    if job.before:
        copy = shutil.copytree if (inputs / job.before).is_dir() else shutil.copy
        copy(inputs / job.before, outputs / "out")
    flags = [flag.format(inputs) for flag in job.flags]
    return [job.command, *map(inputs.joinpath, job.inputs), outputs / "out", *flags], outputs


def visible(files: dict[str, bytes]) -> dict[str, bytes]:
    return {name: content for name, content in files.items() if ".mxq-" not in name}


def sweeps():
    """Jobs much like another, and long walks of folders, are left to `scripts/test --full`."""
    for name, job in JOBS.items():
        is_folder = job.inputs[0] in ("model", "compressed", "converted", "later", "later.mxq")
        for call in [*FILE_CALLS, "allocate", *JOB_CALLS]:
            is_idle = call in JOB_CALLS and name == "decompress-change"  # It needs no device.
            if is_idle or (call == "list" and not is_folder):
                continue
            is_long = is_folder and call in ("open", "read", "stat")
            is_quick = name in QUICK_JOBS and not is_long
            marks = [] if is_quick else [pytest.mark.full]
            yield pytest.param(job, call, id=f"{name}-{call}", marks=marks)


@pytest.mark.parametrize(("job", "call"), list(sweeps()))
def test_each_call_fails(inputs, job, call):
    arguments, outputs = set_up(job, inputs)
    before, entries_before = models.contents(outputs), set(outputs.rglob("*"))
    CPU.run(*arguments)
    whole = models.contents(outputs)

    def attempt(fault):
        set_up(job, inputs)
        result = FAULTY.run(*arguments, status=None, env=fault.environment)
        left = models.contents(outputs)
        assert not list(outputs.rglob(".mxq-partial-*"))
        if result.returncode == 0:
            # Only looking around and tidying up can fail without harm.
            assert not fault.fired or call in ("stat", "list", "remove")
            assert visible(left) == whole
            return
        assert (result.returncode, result.stdout, fault.fired) == (1, "", True), result.stderr
        assert fault.message in result.stderr
        if job.before == "converted":
            assert visible(left) == before
        elif job.command == "convert":  # It keeps the files that it has finished.
            assert visible(before).items() <= visible(left).items() <= whole.items()
            assert "out/config.json" not in left
        else:
            assert (left, set(outputs.rglob("*"))) == (before, entries_before)
        CPU.run(*arguments)
        assert models.contents(outputs) == whole

    assert sweep(call, inputs, attempt) > 0


@pytest.mark.parametrize("call", ["write", "sync", "rename", "mkdir", "remove"])
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name in QUICK_JOBS else [pytest.mark.full]) for name in JOBS],
)
def test_a_kill_at_each_call_that_changes_anything(inputs, name, call):
    job = JOBS[name]
    arguments, outputs = set_up(job, inputs)
    before = visible(models.contents(outputs))
    CPU.run(*arguments)
    whole = models.contents(outputs)

    def attempt(fault):
        set_up(job, inputs)
        result = FAULTY.run(*arguments, status=None, env=fault.environment | {"MXQ_FAIL_KILLS": ""})
        assert result.returncode == (-signal.SIGKILL if fault.fired else 0), result.stderr
        left = visible(models.contents(outputs))
        assert left.items() <= before.items() | whole.items()
        if left != before and left != whole:  # Files go into a folder one by one.
            if job.command == "compress":
                CPU.error("decompress", outputs / "out", outputs / "other")
            else:
                assert "out/config.json" not in left
            if "--force" in arguments:  # A run that may replace nothing puts the old files back.
                CPU.error(*(word for word in arguments if word != "--force"))
                assert visible(models.contents(outputs)) == before
        if left != whole or "--force" in arguments:
            CPU.run(*arguments)
            assert visible(models.contents(outputs)) == whole
            assert not list(outputs.rglob(".mxq-partial-*/*/*"))

    assert sweep(call, inputs, attempt) > 0


@pytest.mark.parametrize(
    ("name", "edited", "cause"),
    [
        ("decompress-into", "0.safetensors", "is not empty"),
        ("compress-over", "0.safetensors.mxq", "move one of them away"),
    ],
)
def test_a_file_that_is_edited_after_a_kill_stays(inputs, name, edited, cause):
    errors = []

    def attempt(fault):
        arguments, outputs = set_up(JOBS[name], inputs)
        FAULTY.run(*arguments, status=None, env=fault.environment | {"MXQ_FAIL_KILLS": ""})
        file = outputs / "out" / edited
        if file.exists() and fault.fired and not (outputs / "out/mxq-compressed.json").exists():
            file.write_text("mine")
            errors.append(CPU.run(*arguments, status=None).stderr)
            if name == "decompress-into" or errors[-1]:  # --force may replace an old file.
                assert file.read_text() == "mine"

    sweep("rename", inputs, attempt)
    assert any(cause in error for error in errors)


@needs_real_memory
@pytest.mark.full
@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_memory_runs_out(inputs, job):
    arguments, outputs = set_up(job, inputs)
    before = models.contents(outputs)
    CPU.run(*arguments)
    whole = models.contents(outputs)
    caps = range(8, 1024)
    for mib in caps:
        set_up(job, inputs)
        result = CPU.run(*arguments, status=None, preexec_fn=partial(cap_memory, mib=mib))
        left = models.contents(outputs)
        assert not list(outputs.rglob(".mxq-partial-*"))
        if result.returncode == 0:
            break
        assert result.returncode == 1, (mib, result.stderr)
        assert "memory" in result.stderr
        is_resumable = job.command == "convert" and job.before != "converted"
        assert "out/config.json" not in left if is_resumable else visible(left) == before
    assert mib > caps[0]
    assert left == whole


@pytest.mark.parametrize(
    "job",
    [
        pytest.param(job, id=name, marks=[pytest.mark.full] if job.command == "convert" else [])
        for name, job in REFUSED_JOBS.items()
    ],
)
def test_no_fault_opens_a_guard(inputs, job):
    def attempt(fault):
        arguments, outputs = set_up(job, inputs)
        before = models.contents(outputs)
        FAULTY.error(*arguments, env=fault.environment)
        assert before.items() <= models.contents(outputs).items()

    assert sum(sweep(call, inputs, attempt) for call in ("open", "read", "stat", "list")) > 0
