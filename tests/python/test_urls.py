"""Checkpoints at URLs: in SeaweedFS as S3, and in a store that is no object store."""

import json
import os
import stat
import subprocess
import sys
import uuid

import fsspec
import numpy as np
import pytest
import torch.distributed.checkpoint as dcp

import mxq
from support import models, tensors, training
from support.object_store import CREDENTIALS, seaweed
from support.pytorch import assert_same, sample
from support.relay import Relay
from support.tensors import assert_identical, gaussian

PART_BYTES = 5 << 20  # The least that S3 takes, so that small files have several.
SAVE_NOISE = """
import sys, mxq, numpy as np
noise = np.random.default_rng(0).bytes(32 << 20)
mxq.save({"noise": noise}, sys.argv[1], overwrite=True, background=True)
"""


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("seaweed")) as port:
        yield port


@pytest.fixture
def relay(store):
    with Relay(store) as running:
        yield running


@pytest.fixture
def s3(relay, monkeypatch):
    """The URL of a new folder. By a name, since resolving one needs threads, even during exit."""
    settings = CREDENTIALS | {"endpoint_url": f"http://localhost:{relay.port}"}
    settings |= {
        "default_block_size": PART_BYTES,
        "config_kwargs": {"retries": {"max_attempts": 0}},
    }
    settings["config_kwargs"]["connector_args"] = {
        "use_dns_cache": False,
        "force_close": True,
        "keepalive_timeout": None,
    }
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    monkeypatch.setenv("FSSPEC_S3", json.dumps(settings))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "localhost")
    return f"s3://bucket/{uuid.uuid4()}"


@pytest.fixture(params=["s3", "memory"])
def url(request):
    return request.getfixturevalue("s3") if request.param == "s3" else f"memory://{uuid.uuid4()}"


def names_at(url):
    files, path = fsspec.url_to_fs(url)
    files.invalidate_cache()
    return sorted(each.removeprefix(path + "/") for each in files.find(path))


def uploads_at(url):
    uploads = fsspec.filesystem("s3").list_multipart_uploads("bucket")
    return [each for each in uploads if each["Key"].startswith(url.removeprefix("s3://bucket/"))]


def test_save_and_load_with_a_base_that_moves_too(url, tmp_path):
    states = [training.state_at(step, (2100, 1024)) for step in range(2)]
    mxq.save(states[0], f"{url}/a/名 0.mxq")
    report = mxq.save(
        states[1], f"{url}/b/1.mxq", base=f"{url}/a/名 0.mxq", background=True
    ).result()
    assert (report.path, report.base) == (f"{url}/b/1.mxq", f"{url}/a/名 0.mxq")
    assert_identical(mxq.load(report.path), states[1])
    files, path = fsspec.url_to_fs(url)
    files.get(path, str(tmp_path / "here"), recursive=True)
    assert_identical(mxq.load(f"file://{tmp_path}/here/b/1.mxq"), states[1])

    with pytest.raises(FileExistsError):
        mxq.save({}, report.path)
    with pytest.raises(mxq.InvalidArgumentError, match="same file as the input"):
        mxq.save(states[0], report.base, base=report.path, overwrite=True)
    with pytest.raises(FileNotFoundError):
        mxq.load(f"{url}/absent")


def test_a_base_in_another_store_must_be_named(url, path):
    mxq.save(training.state_at(0), path)
    mxq.save(training.state_at(1), f"{url}/1.mxq", base=path)
    with pytest.raises(mxq.CheckpointError, match="is missing"):
        mxq.load(f"{url}/1.mxq")
    assert_identical(mxq.load(f"{url}/1.mxq", base=path), training.state_at(1))


def test_a_first_attempt_that_does_not_stand_leaves_nothing(url):
    late_nan = gaussian(9 << 20)
    late_nan[-1] = np.nan
    assert not mxq.save({"w": late_nan}, f"{url}/w.mxq", lossy="w", zstd=False).lossy
    assert_identical(mxq.load(f"{url}/w.mxq"), {"w": late_nan})
    assert names_at(url) == ["w.mxq"]
    assert not url.startswith("s3") or not uploads_at(url)


def test_a_run_of_checkpoints(url):
    with mxq.Checkpoints(url + "/", keep_last=2, preset="compact") as checkpoints:
        assert checkpoints.latest() is None
        for step in range(5):
            checkpoints.save(step, training.state_at(step))
    assert names_at(url) == ["step-3.mxq", "step-4.mxq"]
    resumed = mxq.Checkpoints(url, keep_last=1, preset="compact")
    assert resumed.save(5, training.state_at(5)).result().base == f"{url}/step-4.mxq"
    assert names_at(url) == ["step-3.mxq", "step-4.mxq", "step-5.mxq"]
    assert mxq.Checkpoints(url).latest() == 5
    assert training.update_error(checkpoints.load(), *map(training.state_at, (5, 4))) < 0.03


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_dcp(url):
    state = {"w": sample(300, 300)}
    dcp.save(state, storage_writer=mxq.dcp.Writer(f"{url}/1"))
    writer = mxq.dcp.Writer(f"{url}/2", base=f"{url}/1")
    dcp.save(state, storage_writer=writer)
    assert writer.report.output_bytes < 200
    dcp.load(got := {"w": sample(300, 300, seed=1)}, storage_reader=mxq.dcp.Reader(f"{url}/2"))
    assert_same(got["w"], state["w"])
    assert names_at(f"{url}/2") == ["index.mxq", "mxq-compressed.json", "rank-0.mxq"]
    assert mxq.inspect(f"{url}/2")["checksums"] == "verified"


def test_the_commands(url, tmp_path):
    for step in 0, 1:
        folder = models.save(tmp_path / str(step), training.state_at(step))
        result = mxq.compress(folder, f"{url}/{step}", base=f"{url}/0" if step else None)
    assert (result["output"], result["base"]) == (f"{url}/1", f"{url}/0")
    assert mxq.inspect(f"{url}/1")["checksums"] == "verified"
    mxq.decompress(f"{url}/1", f"{url}/restored")
    mxq.compress(f"{url}/restored", tmp_path / "again")
    mxq.decompress(tmp_path / "again", tmp_path / "back")
    assert models.contents(tmp_path / "back") == models.contents(folder)
    assert stat.S_IMODE((tmp_path / "back").stat().st_mode) == 0o700
    with pytest.raises(FileExistsError, match="replaces only a file"):
        mxq.compress(folder, f"{url}/0", force=True)


def test_no_command_replaces_its_base(url, tmp_path):
    mxq.save(training.state_at(0), base := f"{url}/0.mxq")
    mxq.save(training.state_at(1), later := f"{url}/1.mxq", base=base)
    source = tensors.save(tmp_path / "in", training.state_at(2))
    with pytest.raises(mxq.InvalidArgumentError, match="same file as the input"):
        mxq.compress(source, base, base=later, force=True)
    with pytest.raises(mxq.InvalidArgumentError, match="same file as the input"):
        mxq.decompress(later, base, force=True)
    assert_identical(mxq.load(later), training.state_at(1))


def test_a_kill_in_mid_upload_leaves_the_old_file(s3, relay, python):
    mxq.save({"noise": b"old"}, path := f"{s3}/state.mxq")
    with subprocess.Popen([sys.executable, "-c", SAVE_NOISE, path]) as process:

        def kill_after_two_parts(total):
            if total > 2.5 * PART_BYTES:
                process.kill()
            return False

        relay.drops = kill_after_two_parts
        assert process.wait(60) == -9
    assert uploads_at(s3)
    assert mxq.load(path) == {"noise": b"old"}
    python("-c", SAVE_NOISE, path)  # Its main thread ends while it uploads.
    assert mxq.load(path) == {"noise": np.random.default_rng(0).bytes(32 << 20)}


def test_a_dropped_connection_is_made_again(s3, relay):
    def drop_once(total):
        is_due = bool(marks) and total > marks[0]
        return is_due and marks.pop(0)

    state = {"noise": os.urandom(12 << 20)}
    for call in lambda path: mxq.save(state, path), mxq.load:
        marks = [relay.passed + (7 << 20)]
        relay.drops = drop_once
        result = call(f"{s3}/state.mxq")
        assert not marks
    assert result == state


def test_a_store_that_goes_away_is_an_error_and_is_not_taken_for_damage(s3, relay):
    checkpoints = mxq.Checkpoints(s3, keep_last=1)
    checkpoints.save(1, first := {"noise": os.urandom(12 << 20)}).result()
    for call in checkpoints.load, lambda: checkpoints.save(2, {"new": first["noise"]}).result():
        relay.drops = lambda total, end=relay.passed + (7 << 20): total > end
        with pytest.raises(OSError, match=r"cannot (read|write) .*step-"):
            call()
        relay.drops = lambda total: False
    assert names_at(s3) == ["step-1.mxq"]
    assert checkpoints.load() == first
