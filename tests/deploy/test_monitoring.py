"""The alerts and the dashboard, against a real Prometheus that scrapes a real server."""

import contextlib
import json
import re
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
import yaml

from support import models, tensors
from support.checkout import ALERTS, DASHBOARD
from support.programs import Mxq
from support.prometheus import Gateway, Prometheus
from support.relay import Relay
from support.server import Server, wait_until
from support.tools import tool
from support.wire import Stubs, messages, refusal, spec

ALERT_CASES = Path(__file__).with_name("alerts_test.yml")
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
BOARD = json.loads(DASHBOARD.read_text())
PANELS = {panel["title"]: panel["targets"] for panel in BOARD["panels"]}
INSTANCE = next(each for each in BOARD["templating"]["list"] if each["name"] == "instance")


def load(server):
    """A little of all that the dashboard shows. Eight streams overfill the server's staging."""
    stubs = Stubs(server)
    stubs.write(bytes(1 << 20))
    stubs.quantize(np.full((1, 32), np.nan, tensors.BF16))
    refusal(lambda: stubs.quantization.Dequantize(messages.DequantizeRequest()))
    Mxq("--server", server.address).run("bench", "--size=32MiB", "--concurrency=8", "--seconds=2")


def run_a_job(server, gateway, prometheus, folder):
    """Its link stands still halfway, until Prometheus has seen it at work."""
    shapes = {f"model.layers.{i}.mlp.down_proj.weight": [1024, 1024] for i in range(64)}
    model, seen = models.save(folder / "model", {}), threading.Event()
    half = tensors.save_zeros(model / "model.safetensors", shapes).stat().st_size // 2
    with Relay(int(server.address.rpartition(":")[2])) as link:
        link.drops = lambda passed: passed > half and not seen.wait(60)
        flags = "--format=mxfp4", f"--server=127.0.0.1:{link.port}", "--metrics-push", gateway.url
        with Mxq().start("convert", model, folder / "out", *flags) as job:
            wait_until(lambda: prometheus.history("rate(mxq_job_input_bytes_total[2s]) > 0"))
            seen.set()
            assert job.wait() == 0
    wait_until(lambda: prometheus.history("mxq_job_output_bytes > 0"))


@contextlib.contextmanager
def long_queue(server):
    """Streams that send nothing. Two fill the server's staging, and the rest wait."""
    silent = threading.Event()

    def requests():
        yield messages.StreamQuantizeRequest(spec=spec(1 << 30))
        silent.wait()

    stub = Stubs(server).quantization
    calls = [stub.StreamQuantize(requests()) for _ in range(100)]
    try:
        yield
    finally:
        for call in calls:
            call.cancel()
        silent.set()


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """It has watched a server work, and then die with a long queue."""
    server = Server(tmp_path_factory.mktemp("server") / "log", "--staging-mib=64")
    try:
        with (
            Gateway(tmp_path_factory.mktemp("gateway")) as gateway,
            Prometheus(tmp_path_factory.mktemp("prometheus"), server, gateway) as watching,
        ):
            run_a_job(server, gateway, watching, tmp_path_factory.mktemp("job"))
            load(server)
            with long_queue(server):
                well_past_the_alert = "avg_over_time(mxq_requests_queued[5m]) > 12"
                wait_until(lambda: watching.get("query", query=well_past_the_alert)["result"])
                server.kill()
            yield watching
    finally:
        server.kill()


def draw(prometheus, target):
    """What Grafana would get for a panel's query, with all servers chosen."""
    query = target["expr"].replace("$__rate_interval", "2s")
    return prometheus.history(query.replace("$instance", INSTANCE["allValue"]))


@pytest.mark.parametrize("title", PANELS)
def test_every_query_of_the_dashboard_shows_the_load(prometheus, title):
    for target in PANELS[title]:
        lines = draw(prometheus, target)
        assert any(0 < value < np.inf for _, values in lines for value in values), target["expr"]
        legend = re.findall(r"{{(\w+)}}", target["legendFormat"])
        assert len({tuple(labels.get(name) for name in legend) for labels, _ in lines}) == len(
            lines
        )


def test_the_dashboard_has_each_formats_ratio_to_bf16(prometheus):
    lines = draw(prometheus, *PANELS["Output for each byte of input"])
    ratios = {
        labels["format"]: np.median(values)
        for labels, values in lines
        if labels["operation"] == "quantize"
    }
    assert ratios == pytest.approx({"mxfp8": 8.25 / 16, "mxfp4": 4.25 / 16}, rel=0.1)


def test_the_dashboard_offers_the_server(prometheus):
    selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", INSTANCE["query"]).groups()
    (instance,) = prometheus.get(f"label/{label}/values", **{"match[]": selector})
    assert instance.startswith("127.0.0.1:")


def test_alerts_select_series_that_a_server_has(prometheus):
    for rule in RULES:
        selectors = re.findall(r"\w+{.*?}", rule["expr"])
        assert selectors
        for selector in selectors:
            assert prometheus.history(selector), selector


def test_alerts_follow_a_real_server(prometheus):
    expected = {
        "MxqNonFiniteBlocks": "firing",
        "MxqServerDown": "pending",
        "MxqNoServers": "pending",
        "MxqCallsQueued": "pending",
    }
    wait_until(lambda: prometheus.alerts() == expected, prometheus.alerts)


def test_promtool_fires_every_alert():
    subprocess.run([tool("promtool"), "test", "rules", ALERT_CASES], check=True)
    cases = yaml.safe_load(ALERT_CASES.read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    fired = {check["alertname"] for check in checks if "exp_alerts" in check}
    assert fired == {rule["alert"] for rule in RULES}
