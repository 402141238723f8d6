"""The images and the compose files, without a container engine."""

import json
import os
import queue
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from support import dockerfile, models, tensors
from support.checkout import DEPLOY, HEALTH_CHECK
from support.programs import program
from support.server import wait_until
from support.tools import tool
from support.wire import Stubs, messages, spec

STAGES = dockerfile.stages()


@pytest.mark.parametrize("target", ["cuda", "rocm"])
def test_gpu_images_run_as_the_cpu_image_does(target):
    for instruction in ("RUN", "USER", "EXPOSE", "HEALTHCHECK", "ENTRYPOINT"):
        assert STAGES[target][instruction] == STAGES["cpu"][instruction]
    assert STAGES[target]["COPY"].startswith(f"--from=build-{target} ")


def check_health(address):
    result = subprocess.run([HEALTH_CHECK, address], capture_output=True, text=True)
    return result.returncode, result.stderr


def test_the_health_check_needs_no_credentials(start_server, authority, tmp_path):
    cert, key = authority.issue("health")
    (tmp_path / "token").write_text("secret")
    security = (f"--tls-cert={cert}", f"--tls-key={key}", f"--token-file={tmp_path}/token")
    server = start_server("--health-listen=127.0.0.1:0", *security)

    assert check_health(server.health_address) == (0, "")
    assert check_health(server.address)[0] == 1


def test_the_health_check_fails_a_server_that_answers_not_serving(start_server):
    server = start_server("--health-listen=127.0.0.1:0")
    stubs, requests = Stubs(server), queue.SimpleQueue()
    requests.put(messages.StreamQuantizeRequest(spec=spec(32)))
    unfinished = stubs.quantization.StreamQuantize(iter(requests.get, None))
    next(unfinished)
    server.process.terminate()
    wait_until(lambda: check_health(server.health_address) == (1, ""))
    requests.put(None)


def test_a_conversion_stops_as_the_first_process_of_a_container(namespace, scratch):
    model, out = models.save(scratch / "model", {}), scratch / "out"
    tensors.save_zeros(
        model / "model.safetensors", {"layers.0.mlp.down_proj.weight": [1 << 18, 4096]}
    )
    container = namespace.start("unshare", "--pid", "--fork", program("mxq"), "convert", model, out)
    wait_until(lambda: list(out.glob(".mxq-resume/*/*.partial")), namespace.logs)
    pid = container.pid
    while Path(f"/proc/{pid}/comm").read_text() != "mxq\n":
        pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
    os.kill(pid, signal.SIGTERM)
    assert container.wait(20) == 128 + signal.SIGTERM


@pytest.fixture
def compose(namespace):
    """compose(*overrides) gives the project as Docker Compose understands it."""

    def read(*overrides):
        files = [f"--file={DEPLOY / name}" for name in ("compose.yaml", *overrides)]
        command = (tool("docker-compose"), *files, "config", "--format=json")
        return json.loads(namespace.run(*command, env={"MXQ_GPU_GROUP": "110"}).stdout)

    return read


@pytest.mark.parametrize(
    ("target", "overrides"),
    [("cpu", []), ("cuda", ["compose.cuda.yaml"]), ("rocm", ["compose.rocm.yaml"])],
)
def test_compose_builds_each_target_and_publishes_on_loopback(compose, target, overrides):
    services = compose(*overrides)["services"]
    build = services["mxq"]["build"]
    assert (Path(build["context"]), build["target"]) == (DEPLOY.parent, target)
    hosts = {port["host_ip"] for service in services.values() for port in service["ports"]}
    assert hosts == {"127.0.0.1"}


def test_compose_provisions_prometheus_and_grafana(compose, tmp_path):
    project = compose()
    for service in ("prometheus", "grafana"):
        for mount in project["services"][service]["configs"]:
            config = project["configs"][mount["source"]]
            path = tmp_path / mount["target"].lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(config.get("content") or Path(config["file"]).read_text())

    check = [tool("promtool"), "check", "config", tmp_path / "etc/prometheus/prometheus.yml"]
    assert "1 rule files found" in subprocess.check_output(check, text=True)

    (provisioning,) = tmp_path.glob("etc/grafana/provisioning/dashboards/*")
    (provider,) = yaml.safe_load(provisioning.read_text())["providers"]
    home = project["services"]["grafana"]["environment"][
        "GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"
    ]
    assert Path(home).parent == Path(provider["options"]["path"])
    assert json.loads((tmp_path / home.lstrip("/")).read_text())["title"] == "mxq"
