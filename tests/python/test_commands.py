"""`convert`, `compress`, `decompress` and `inspect`, beside the commands of those names."""

import inspect
import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import mxq
from support import models, tensors
from support.programs import DEVICE, REPOSITORY, Mxq
from support.server import wait_until
from support.tensors import gaussian
from support.wire import Metrics


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return models.generate(
        tmp_path_factory.mktemp("models") / "llama", "--layers=2", "--shard-mib=1"
    )


def timeless(report):
    return {key: value for key, value in report.items() if key not in ("seconds", "output")}


@pytest.mark.parametrize("command", ["convert", "compress", "decompress", "inspect"])
def test_every_flag_is_an_option(command):
    promised = (REPOSITORY / "tests" / "fixtures" / "program-names.txt").read_text()
    flags = set(re.findall(rf"^mxq {command} --(.*)", promised, re.MULTILINE))
    options = inspect.signature(getattr(mxq, command)).parameters
    (engine,) = options["engine"].annotation.__args__
    names = {name.rstrip("_").replace("_", "-") for name in [*options, *engine.__annotations__]}
    assert "device" in flags
    assert flags - names <= {"help", "json", "no-zstd"}


@pytest.mark.parametrize("command", ["calibrate", "evaluate"])
def test_so_is_every_flag_of_the_commands_in_python(command):
    promised = (REPOSITORY / "tests" / "fixtures" / "program-names.txt").read_text()
    flags = set(re.findall(rf"^mxq {command} --(.*)", promised, re.MULTILINE))
    assert flags == set(re.findall(r"\[--([a-z-]+)", Mxq().run(command, "--help").stdout))
    options = {
        name.replace("_", "-") for name in inspect.signature(getattr(mxq, command)).parameters
    }
    assert flags - options == {"json"}


def test_convert(model, embedded, tmp_path):
    options = {"for_": ["vllm"], "skip": "layers[.]0[.]mlp", "rule": "floor", "weights_only": True}
    flags = ["--for=vllm", "--skip=layers[.]0[.]mlp", "--rule=floor", "--weights-only"]
    report = mxq.convert(model, tmp_path / "ours", device=DEVICE, **options)
    assert timeless(report) == timeless(
        embedded.json("convert", model, tmp_path / "theirs", *flags)
    )
    assert models.contents(tmp_path / "ours") == models.contents(tmp_path / "theirs")
    assert mxq.convert(model, dry_run=True)["tensors"].keys() == report["tensors"].keys()
    assert mxq.inspect(tmp_path / "ours", original=model)["kind"] == "MXFP8 model"


def test_through_a_server(model, start_server, converted, tmp_path):
    server = start_server()
    mxq.convert(model, tmp_path / "out", server=[server.address], connections=2, retry_seconds=1.5)
    assert models.contents(tmp_path / "out") == converted(model)
    assert Metrics(server)("mxq_input_bytes_total") > 0


def test_compress_and_back(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = "--force \udc80"
    report = mxq.compress(model, odd)
    assert report["output_file_bytes"] < report["input_file_bytes"]
    assert mxq.inspect(odd)["kind"] == "compressed folder"
    mxq.decompress(odd, "inspect")
    assert models.contents(tmp_path / "inspect") == models.contents(model)
    with pytest.raises(FileExistsError):
        mxq.compress(model, odd)
    lossy = mxq.compress(model, odd, lossy=["embed", "-|head"], keep="head", zstd=False, force=True)
    assert [name for name, t in lossy["tensors"].items() if t["action"] == "lossy"] == [
        name for name in lossy["tensors"] if "embed" in name
    ]


def test_warnings_go_to_the_log(model, tmp_path, caplog):
    (warning,) = mxq.convert(model, tmp_path / "out", skip="typo", device="cpu")["warnings"]
    assert [record.message for record in caplog.records] == [warning]


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"rule": "best"}, mxq.InvalidArgumentError, "--rule"),
        ({"skip": "("}, mxq.InvalidArgumentError, "not a regular expression"),
        ({"skip": ""}, mxq.InvalidArgumentError, "the pattern is empty"),
        ({"skip": [3]}, mxq.InvalidArgumentError, "skip is 3"),
        ({"skip": "a\0b"}, mxq.InvalidArgumentError, "expected text"),
        ({"only": []}, mxq.InvalidArgumentError, "only is empty"),
        ({"colour": 1}, mxq.InvalidArgumentError, "no option 'colour'"),
        ({"device": "tpu"}, mxq.InvalidArgumentError, "unknown device"),
        ({"device": "cuda:99"}, mxq.NotFoundError, "cuda:99 is not available"),
        ({"server": []}, mxq.InvalidArgumentError, "server is empty"),
        ({"server": "unix:absent"}, mxq.UnavailableError, "cannot reach"),
        ({"table": "absent"}, FileNotFoundError, "absent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_options(model, tmp_path, monkeypatch, options, error, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=cause):
        mxq.convert(model, "out", **options)
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_is_damaged_or_of_another_kind(path):
    mxq.save(gaussian(1000), path)
    tensors.flip_bit(path, 500)
    plain = tensors.save(path.with_name("plain"), {"x": gaussian(8)})
    for call in (
        lambda: mxq.inspect(path),
        lambda: mxq.decompress(path, path.with_name("out")),
        lambda: mxq.decompress(plain, path.with_name("out")),
    ):
        with pytest.raises(mxq.CheckpointError):
            call()


def test_ctrl_c_stops_it_and_leaves_nothing(path, tmp_path):
    size = 1 << 37  # Of a sparse file, which is a minute's work.
    header = {"x": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}
    source = tensors.save_raw(tmp_path / "in", json.dumps(header))
    os.truncate(source, source.stat().st_size + size)

    def interrupt():
        wait_until(lambda: len(list(tmp_path.iterdir())) > 1)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        mxq.compress(source, path)
    assert list(tmp_path.iterdir()) == [source]
    source.unlink()


def test_ctrl_c_does_not_wait_for_a_frozen_server(start_server, freeze):
    server, x = start_server(), np.ones(1 << 26, np.float32)
    with mxq.Client(server.address, retry_seconds=0) as client:
        client.quantize(x)  # The window grows, and so the next call fills the socket.
        with freeze(server):
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            with pytest.raises(KeyboardInterrupt):
                client.upload(x)
        assert client.quantize(x).shape == x.shape, "the connection has not timed out meanwhile"


SLOW_SAVE = """if True:
    import sys, time, mxq, numpy as np
    read = mxq._source.Source.read
    mxq._source.Source.read = lambda *arguments: time.sleep(0.3) or read(*arguments)
    {prelude}
    mxq.save(np.ones((8, 8)).T, sys.argv[1], overwrite=True)
"""
NOTEBOOK = """sys.stderr = type("OutStream", (), {
        "__module__": "ipykernel.iostream", "write": sys.stdout.write, "flush": sys.stdout.flush
    })()"""


def test_progress_is_shown_on_a_terminal_and_in_a_notebook_alone(python, path):
    command = [sys.executable, "-c", SLOW_SAVE.format(prelude=""), path]
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as terminal, os.fdopen(theirs, "wb") as stderr:
        subprocess.run(command, stderr=stderr, check=True)
        assert re.fullmatch(rb"(\r\[[# ]+\] +\d+% of 512 B.*)+\r +\r", terminal.read(1 << 16))
    assert "% of 512 B" in python("-c", SLOW_SAVE.format(prelude=NOTEBOOK), path)
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""


def test_tls_can_be_turned_off(model, server, monkeypatch):
    monkeypatch.setenv("MXQ_TLS", "1")
    assert mxq.inspect(model, server=server.address, tls=False)["tensors"]
    with pytest.raises(mxq.UnavailableError):
        mxq.inspect(model, server=server.address)
