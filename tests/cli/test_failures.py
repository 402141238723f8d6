"""Whatever goes wrong, the message names the cause and no partial output is left."""

import os
import re
import resource
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import models
from support.programs import Mxq
from support.tensors import gaussian, save_zeros

LARGE = (2 << 30) + (1 << 20)  # Bytes.


def write_zeros(path):
    return save_zeros(path, {"fc.weight": [LARGE // 8192, 4096]})


@pytest.fixture(params=["quantize", "convert", "compress"])
def long_call(request, tmp_path, out):
    model = models.save(tmp_path / "model", {})
    weights = write_zeros(model / "model.safetensors")
    return request.param, model if request.param == "convert" else weights, out


def wait_for_partial_output(process, out):
    while not any(".mxq-partial" in folder and files for folder, _, files in os.walk(out.parent)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)


@pytest.mark.parametrize("command", ["quantize", "dequantize", "compress", "decompress"])
def test_a_broken_file(refuse, save, command):
    source = save({"x": gaussian(64, 64)})
    os.truncate(source, 1000)
    assert f'"{source}": the file is truncated' in refuse(command, source)
    assert ("holds no" if "compress" in command else "is a folder") in refuse(
        command, source.parent
    )
    source.unlink()
    assert "No such file" in refuse(command, source)


def test_the_output_is_an_input(embedded, save):
    source, other = save({"x": gaussian(32)}), save({"x": gaussian(32)}, name="a")
    before = source.read_bytes()
    for output in (source, other):
        message = embedded.error("quantize", source, output, "--dact=relu", "--act-input", other)
        assert "the same file as the input" in message
        assert output.read_bytes() == before


@pytest.mark.parametrize("command", ["quantize", "dequantize", "compress", "decompress", "matmul"])
def test_only_an_empty_file_or_one_of_the_same_kind_is_replaced(embedded, save, tmp_path, command):
    plain = save({"product": gaussian(32, 32)})  # The name alone makes it no output of matmul.
    quantized, compressed = tmp_path / "quantize", tmp_path / "compress"
    inputs = {"quantize": [plain], "dequantize": [quantized], "matmul": [quantized, quantized]}
    inputs |= {"compress": [plain], "decompress": [compressed]}
    contents = {"empty": b"", "pickle": b"\x80\x04 a pickle", "original": plain.read_bytes()}
    for maker, sources in inputs.items():
        embedded.run(maker, *sources, tmp_path / maker)
        contents[maker] = (tmp_path / maker).read_bytes()

    out = tmp_path / "output"
    for kind, content in contents.items():
        out.write_bytes(content)
        if kind == "empty" or (kind == command and not command.startswith("de")):
            embedded.run(command, *inputs[command], out)
            assert out.read_bytes() == contents[command]
        else:
            assert "already exists" in embedded.error(command, *inputs[command], out)
            assert out.read_bytes() == content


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
    with mxq.start(*long_call) as process:
        wait_for_partial_output(process, out)
        process.send_signal(number)
        assert process.wait(timeout=60) == -number
    left = ["out/.mxq-resume/lock"] if long_call[0] == "convert" else []
    assert models.list_files(out.parent) == left


@contextmanager
def paused_at(mxq, name, source, out, cause):
    """Stops a compression once it has begun the file `name`. It must then fail of `cause`."""
    with mxq.start("compress", source, out, "--zstd") as process:
        while not any(name in files for _, _, files in os.walk(out.parent)):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.001)
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)
        assert process.wait(timeout=60) == 1
        assert cause in process.stderr.read()


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.pt"])
def test_a_file_changes_while_it_is_compressed(embedded, make, out, name):
    model = make({})
    changing = save_zeros(model / name, {"fc.weight": [1 << 16, 2048]})
    with paused_at(embedded, name, model, out, f'{name}" changed while it was read'):
        os.truncate(changing, changing.stat().st_size + 1)
    assert list(out.parent.iterdir()) == []


def test_a_file_appears_in_the_output_folder(embedded, make, out):
    model = make({})
    save_zeros(model / "model.safetensors", {"fc.weight": [1 << 16, 2048]})
    out.mkdir()
    with paused_at(embedded, "model.safetensors", model, out, 'config.json" appeared'):
        (out / "config.json").write_text("mine")
    assert models.contents(out) == {"config.json": b"mine"}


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
