import subprocess

import grpc
import pytest

from support.programs import DEVICE, program
from support.server import parse_log
from support.wire import Stubs, refusal

HOSTILE = 'a" level=error\n\x1b[2J{}\u202e'


@pytest.mark.parametrize("log_format", ["logfmt", "json"])
def test_each_call_is_one_line_whatever_a_client_says(start_server, values, log_format):
    server = start_server(f"--log-format={log_format}", "--log-level=debug")
    stubs = Stubs(server)
    stubs.quantize(values)
    message = refusal(lambda: stubs.get(HOSTILE), grpc.StatusCode.NOT_FOUND)
    assert server.stop() == 0

    succeeded, failed = server.events("call ended")
    assert (succeeded["level"], succeeded["code"], succeeded["device"]) == ("debug", "OK", DEVICE)
    assert int(succeeded["input_bytes"]) == values.nbytes
    assert (failed["level"], failed["method"], failed["error"]) == ("info", "GetTensor", message)
    assert server.log().replace("\n", "").isprintable()
    assert all(event.keys() >= {"time", "level", "msg"} for event in server.events())


def test_a_log_that_nobody_reads_stops_no_call():
    flags = ("--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", "--device=cpu")
    with subprocess.Popen(
        [program("mxq-server"), *flags], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            ready = next(line for line in server.stderr if "msg=listening" in line)
            channel = grpc.insecure_channel(parse_log(ready)[0]["address"])
            get = channel.unary_unary("/mxq.v1.TensorService/GetTensor")
            for _ in range(6000):  # More than the pipe and the queue hold.
                refusal(lambda: get(b"", timeout=30), grpc.StatusCode.NOT_FOUND)
            server.terminate()
            assert server.wait(60) == 0
            assert 0 < server.stderr.read().count("call ended") < 6000, "the log never filled"
        finally:
            server.kill()
