"""`python -m mxq.ray` on a cluster of two nodes."""

import json
import os
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from support import models, tensors
from support.namespace import Namespace
from support.programs import BUILD_DIR
from support.server import wait_until

HEAD = "127.0.0.1:6379"
ENV = {
    "PATH": f"{BUILD_DIR}:{os.environ['PATH']}",
    "RAY_ADDRESS": HEAD,
    "RAY_USAGE_STATS_ENABLED": "0",
}
RAY_START = [Path(sys.executable).with_name("ray"), "start", "--disable-usage-stats"]
RAY_START += ["--node-ip-address=127.0.0.1", "--num-cpus=1", "--object-store-memory=80000000"]
CONVERT = [sys.executable, "-m", "mxq.ray"]


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """A folder that the second node does not share with the first."""
    return tmp_path_factory.mktemp("private")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, private):
    # The path is short, since Ray keeps sockets there.
    with tempfile.TemporaryDirectory() as temp, Namespace(tmp_path_factory.mktemp("ray")) as inside:
        inside.run(*RAY_START, "--head", "--include-dashboard=false", f"--temp-dir={temp}", env=ENV)
        hide = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs none "$0"; exec "$@"', private]
        inside.run(*hide, *RAY_START, f"--address={HEAD}", '--resources={"second": 1}', env=ENV)
        yield inside


def call_convert(cluster, model, out, status=0, **keywords):
    code = "import json, sys, mxq.ray; *folders, keywords = sys.argv[1:]; "
    code += "print(json.dumps(mxq.ray.convert(*folders, **json.loads(keywords))))"
    command = [sys.executable, "-c", code, model, out, json.dumps(keywords)]
    return cluster.run(*command, env=ENV, status=status)


def parent(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def writers(folder: Path) -> set[int]:
    """The processes that are in the middle of a shard in `folder`."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "comm").read_text() == "mxq\n":
                files = [link.readlink() for link in (process / "fd").iterdir()]
                if any(file.is_relative_to(folder) and file.suffix == ".partial" for file in files):
                    found.add(int(process.name))
    return found


def test_a_conversion_that_loses_a_worker_equals_a_single_run(cluster, converted, scratch):
    shards = [
        {f"layers.{i}.mlp.down_proj.weight": tensors.gaussian(64, 64, seed=i)} for i in range(6)
    ]
    model, out = models.save_sharded(scratch / "model", shards), scratch / "out"
    for i in range(2):  # One for each part, slow enough to be caught.
        tensors.save_zeros(
            model / f"{i}.safetensors", {f"layers.{i}.mlp.down_proj.weight": [1 << 16, 4096]}
        )
    driver = cluster.start(*CONVERT, model, out, "--parts=2", "--dialect=modelopt", env=ENV)

    frozen = set()

    def freeze_both():
        for pid in writers(out) - frozen:
            os.kill(pid, signal.SIGSTOP)
            frozen.add(pid)
        return len(frozen) == 2

    wait_until(freeze_both, cluster.logs)
    victim, survivor = frozen
    assert parent(parent(victim)) != parent(parent(survivor)), "they should be on two nodes"
    os.kill(parent(victim), signal.SIGKILL)
    with suppress(ProcessLookupError):  # Ray may have ended it with its worker.
        os.kill(victim, signal.SIGKILL)
    os.kill(survivor, signal.SIGCONT)

    assert driver.wait(120) == 0, cluster.logs()
    assert models.contents(out) == converted(model, "--dialect=modelopt")


def test_the_function_replaces_an_earlier_run_and_reports_on_the_whole(
    cluster, embedded, model, converted, tmp_path
):
    out = tmp_path / "out"
    embedded.run("convert", model, out, "--part=2/3", "--rule=floor")
    report = json.loads(call_convert(cluster, model, out, parts=9).stdout)
    assert models.contents(out) == converted(model)
    assert report["tensors"].keys() == models.load_weights(model).keys()


def test_shards_in_folders_that_are_not_shared_are_an_error(cluster, model, private, tmp_path):
    # Each node has one core, so two parts that wait for each other run on both.
    program = tmp_path / "mxq-in-step"
    program.write_text(
        '#!/bin/sh\necho >>"$0.started"\n'
        'until [ "$(wc -l <"$0.started")" -ge 2 ]; do sleep 0.1; done\nexec mxq "$@"\n'
    )
    program.chmod(0o755)
    result = call_convert(cluster, model, private / "two", status=1, parts=2, program=str(program))
    assert "no part saw the shards of all the others" in result.stderr
    assert "do the nodes share the output folder?" in result.stderr


def test_a_model_that_only_another_node_can_see_is_an_error(cluster, embedded, model, private):
    out = private / "one"
    embedded.run(
        "convert", model, out, "--rule=floor"
    )  # On this node, an earlier one stands there.
    result = call_convert(cluster, model, out, status=1, parts=2, resources={"second": 1})
    assert f"it is not in {out} on this machine" in result.stderr
    assert "do the nodes share the output folder?" in result.stderr


def test_a_failing_part_gives_its_cause(cluster, tmp_path):
    weights = {"layers.0.mlp.down_proj.weight": np.full((8, 32), np.nan, tensors.BF16)}
    model = models.save(tmp_path / "model", weights)
    result = cluster.run(*CONVERT, model, tmp_path / "out", "--parts=2", env=ENV, status=1)
    assert "1 of 2 parts failed; part 0: " in result.stderr
    assert "layers.0.mlp.down_proj.weight" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--parts=0"], "parts is 0"),
        (["--parts=2", "--rule", "none"], "--rule: expected"),
        (["--parts=2", "--dry-run"], "a dry run needs no cluster"),
    ],
)
def test_a_wrong_call_is_named(cluster, model, tmp_path, flags, message):
    assert message in cluster.run(*CONVERT, model, tmp_path, *flags, env=ENV, status=2).stderr
