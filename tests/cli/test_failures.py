"""Whatever goes wrong, the message names the cause and no partial output is left."""

import json
import os
import re
import resource
import signal
import struct
import time
from pathlib import Path

import pytest

from support import models
from support.programs import Mxq
from support.tensors import gaussian

LARGE = (2 << 30) + (1 << 20)  # Bytes.


def write_zeros(path):
    """One bf16 weight in a sparse file, which takes no time to write and a while to quantize."""
    entry = {"dtype": "BF16", "shape": [LARGE // 8192, 4096], "data_offsets": [0, LARGE]}
    header = json.dumps({"fc.weight": entry}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header)
    os.truncate(path, path.stat().st_size + LARGE)
    return path


@pytest.fixture(params=["quantize", "convert"])
def long_call(request, tmp_path, out):
    model = models.save(tmp_path / "model", {})
    weights = write_zeros(model / "model.safetensors")
    return request.param, model if request.param == "convert" else weights, out


def wait_for_partial_output(process, out):
    while not any(name for _, _, name in os.walk(out.parent)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)


@pytest.mark.parametrize("command", ["quantize", "dequantize"])
def test_a_broken_file(refuse, save, command):
    source = save({"x": gaussian(64, 64)})
    os.truncate(source, 1000)
    assert f'"{source}": the file is truncated' in refuse(command, source)
    assert "is a folder" in refuse(command, source.parent)
    source.unlink()
    assert "No such file" in refuse(command, source)


def test_the_output_is_an_input(embedded, save):
    source, other = save({"x": gaussian(32)}), save({"x": gaussian(32)}, name="a")
    before = source.read_bytes()
    for output in (source, other):
        message = embedded.error("quantize", source, output, "--dact=relu", "--act-input", other)
        assert "the same file as the input" in message
        assert output.read_bytes() == before


def test_the_folder_of_the_output_is_absent(embedded, save, out):
    message = embedded.error("quantize", save({"x": gaussian(32)}), out / "x")
    assert f'cannot write in "{out}": No such file' in message


def test_there_is_no_room_for_the_output(refuse, long_call):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    command, source, _ = long_call
    assert "File too large" in refuse(command, source, preexec_fn=limit_file_size)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_signal_arrives(mxq, long_call, out, number):
    # A shell starts background jobs with SIGINT ignored, and mxq would inherit that.
    with mxq.start(*long_call, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as process:
        wait_for_partial_output(process, out)
        process.send_signal(number)
        assert process.wait(timeout=60) == -number
    assert list(out.parent.iterdir()) == []


def test_the_server_dies(start_server, long_call, out):
    server = start_server()
    with Mxq("--server", server.address, "--retry-seconds=1").start(*long_call) as process:
        wait_for_partial_output(process, out)
        server.kill()
        assert process.wait(timeout=60) == 1
        assert server.address in process.stderr.read()
    assert list(out.parent.iterdir()) == []


def test_a_tensor_above_2_gib_takes_little_memory(mxq, tmp_path, out):
    peaks_kib = []
    with mxq.start("quantize", write_zeros(tmp_path / "in"), out) as process:
        while process.poll() is None:  # Not getrusage, whose peak starts at this process's own.
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks_kib += map(int, re.findall(r"VmHWM:\s*(\d+)", status))
            time.sleep(0.05)
        assert process.returncode == 0, process.stderr.read()
    size = out.stat().st_size
    out.unlink()
    assert size > LARGE * 33 // 64
    assert max(peaks_kib) < 1 << 20
