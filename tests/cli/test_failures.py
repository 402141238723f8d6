"""Whatever goes wrong, the message names the cause and no partial output is left."""

import os
import re
import resource
import signal
import time
from pathlib import Path

import pytest

from support import models
from support.programs import Mxq
from support.tensors import gaussian, save_zeros

LARGE = (2 << 30) + (1 << 20)  # Bytes.


def write_zeros(path):
    return save_zeros(path, {"layers.0.mlp.down_proj.weight": [LARGE // 8192, 4096]})


@pytest.fixture(params=["quantize", "convert", "compress"])
def long_call(request, tmp_path, out):
    model = models.save(tmp_path / "model", {})
    weights = write_zeros(model / "model.safetensors")
    flags = ["--lossy=.", "--no-zstd"] if request.param == "compress" else []
    return request.param, model if request.param == "convert" else weights, out, *flags


def wait_for_partial_output(process, out):
    while not any(".mxq-partial" in folder and files for folder, _, files in os.walk(out.parent)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)


@pytest.mark.parametrize("command", ["quantize", "dequantize", "compress", "decompress"])
def test_a_broken_file(refuse, save, command):
    source = save({"x": gaussian(64, 64)})
    os.truncate(source, 1000)
    assert f'"{source}": the file is truncated' in refuse(command, source)
    source.unlink()
    assert "No such file" in refuse(command, source)
    cause = {"quantize": "is a folder", "dequantize": "has neither"}.get(command, "holds no")
    assert cause in refuse(command, source.parent)


def test_the_folder_of_the_output_is_absent(embedded, save, out):
    message = embedded.error("quantize", save({"x": gaussian(32)}), out / "x")
    assert f'cannot write in "{out}": No such file' in message


def test_there_is_no_room_for_the_output(refuse, long_call):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    command, source, _, *flags = long_call
    assert "File too large" in refuse(command, source, *flags, preexec_fn=limit_file_size)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_signal_arrives(mxq, long_call, out, number):
    with mxq.start(*long_call) as process:
        wait_for_partial_output(process, out)
        process.send_signal(number)
        assert process.wait(timeout=60) == -number
    left = ["out/.mxq-resume/lock"] if long_call[0] == "convert" else []
    assert models.list_files(out.parent) == left


def test_the_server_dies(start_server, long_call, out):
    server = start_server()
    with Mxq("--server", server.address, "--retry-seconds=1").start(*long_call) as process:
        wait_for_partial_output(process, out)
        server.kill()
        assert process.wait(timeout=60) == 1
        assert server.address in process.stderr.read()
    assert list(out.parent.iterdir()) == []


def test_a_tensor_above_2_gib_takes_little_memory(mxq, long_call, out):
    peaks_kib = []
    with mxq.start(*long_call) as process:
        while process.poll() is None:  # Not getrusage, whose peak starts at this process's own.
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks_kib += map(int, re.findall(r"VmHWM:\s*(\d+)", status))
            time.sleep(0.05)
        assert process.returncode == 0, process.stderr.read()
    written = out / "model.safetensors" if out.is_dir() else out
    size = written.stat().st_size
    written.unlink()
    assert size > LARGE * 33 // 64
    assert max(peaks_kib) < 1 << 20
