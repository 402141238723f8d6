"""What `convert` and `compress` tell Prometheus."""

import http.server
import os
import re
import socket
import subprocess
import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import models
from support.programs import REPOSITORY, Mxq
from support.prometheus import Gateway
from support.tools import tool

CPU = Mxq("--device=cpu")


def jobs_in(text):
    jobs = {}
    for family in text_string_to_metric_families(text):
        for name, labels, value, *_ in family.samples:
            if name.startswith("mxq_job_"):
                key = labels["command"], labels["output"], labels.get("part", "")
                jobs.setdefault(key, {})[name.removeprefix("mxq_job_")] = value
    return jobs


@pytest.fixture
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("gateway")) as started:
        yield started


def test_a_file_and_a_gateway_get_the_same(model, gateway, tmp_path):
    out, file = tmp_path / os.fsdecode(b'a"} 1\nb\\..\xff?#'), tmp_path / "job.prom"
    result = CPU.json("compress", model, out, "--metrics-file", file, "--metrics-push", gateway.url)
    subprocess.run([tool("promtool"), "check", "metrics"], input=file.read_bytes(), check=True)
    ((key, job),) = jobs_in(file.read_text()).items()
    assert key == ("compress", os.fsencode(out).decode(errors="replace"), "")
    assert jobs_in(gateway.text()) == {key: job}
    manual = (REPOSITORY / "docs/operations.md").read_text()
    assert set(re.findall(r"`mxq_job_(\w+)`", manual)) == set(job)
    assert (job["running"], job["failed"], job["output_bytes"]) == (
        0,
        0,
        result["output_file_bytes"],
    )
    assert job["input_bytes_total"] == job["planned_bytes"] >= result["input_bytes"]
    assert job["last_progress_time_seconds"] > job["start_time_seconds"] > 1e9
    assert sorted(tmp_path.iterdir()) == sorted([out, file])


def test_parts_are_told_apart_and_a_failure_shows(model, gateway, tmp_path):
    flags = tmp_path / "out", "--metrics-push", gateway.url + "/"
    CPU.run("convert", model, *flags, "--part=0/2")
    CPU.error("convert", tmp_path / "absent", *flags, "--part=1/2")
    jobs = jobs_in(gateway.text())
    assert {part: each["failed"] for (*_, part), each in jobs.items()} == {"0/2": 0, "1/2": 1}


def test_a_gateway_that_never_answers_costs_a_warning_and_no_secret(model, converted, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://user:secret@127.0.0.1:{deaf.getsockname()[1]}"
        ran = CPU.run("convert", model, tmp_path / "out", "--metrics-push", url)
    assert ran.stderr.count("--metrics-push") == 1
    assert "secret" not in ran.stderr
    assert models.contents(tmp_path / "out") == converted(model)


def test_a_second_run_gives_the_same_sizes(model, tmp_path):
    for _ in range(2):
        result = CPU.json("convert", model, tmp_path / "out", "--metrics-file", tmp_path / "a.prom")
        (job,) = jobs_in((tmp_path / "a.prom").read_text()).values()
        assert job["original_bytes"] == result["input_file_bytes"] > job["output_bytes"] > 0


def test_a_slash_makes_no_other_job(model, gateway, tmp_path):
    for name in ("out", "out/"):
        CPU.run("convert", model, f"{tmp_path}/{name}", "--metrics-push", gateway.url)
    assert list(jobs_in(gateway.text())) == [("convert", f"{tmp_path}/out", "")]


def test_a_redirect_is_no_success(model, tmp_path):
    class Redirect(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(308)

    with http.server.HTTPServer(("127.0.0.1", 0), Redirect) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_port}"
        ran = CPU.run("convert", model, tmp_path / "out", "--metrics-push", url)
        proxy.shutdown()
    assert "HTTP 308" in ran.stderr


def test_a_wrong_place_is_refused_before_any_work(model, tmp_path):
    for flag, value, status in [
        ("--metrics-file", model / "config.json", 2),
        ("--metrics-file", tmp_path / "absent/job.prom", 1),
        ("--metrics-push", "file:///tmp/x", 2),
    ]:
        assert flag in CPU.error("convert", model, tmp_path / "out", flag, value, status=status)
    assert list(tmp_path.iterdir()) == []
