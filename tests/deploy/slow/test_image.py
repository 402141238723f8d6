"""The Dockerfile's cpu target, and the chart's pods, in Podman."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
import yaml

from support import chart, models
from support.checkout import DEPLOY
from support.podman import Podman
from support.programs import REPOSITORY
from support.roots import Root
from support.server import wait_until
from support.tools import tool

IMAGE = "localhost/mxq:cpu"
CHART_IMAGE = {"repository": "localhost/mxq", "tag": "cpu"}
# The namespace's, which has only loopback.
NETWORK = "--network=host"


@pytest.fixture(scope="module")
def podman():
    """It has built the image. Debian's own base is as debootstrap makes it, less some files."""
    # Podman takes no long paths.
    with tempfile.TemporaryDirectory() as folder, Podman(Path(folder)) as engine:
        base = Root.bootstrap(Path(folder, "base"), "debian", "bookworm")
        engine.import_root(base, "docker.io/library/debian:12-slim")
        how = "--isolation=chroot", "--pull-never", "--format=docker"
        engine.run("build", *how, "--target=cpu", f"--tag={IMAGE}", REPOSITORY)
        yield engine


@pytest.fixture
def volume(model, tmp_path):
    """Any user may read the model in it, and write beside it."""
    shutil.copytree(model, tmp_path / "model").chmod(0o755)
    (tmp_path / "token").write_text("secret")
    tmp_path.chmod(0o777)
    return tmp_path


@pytest.fixture
def inside(podman, namespace):
    """inside(*arguments) runs Podman in the namespace, and gives what it printed."""

    def run(*arguments, **options):
        return namespace.run(*podman.command(*arguments), **options).stdout

    yield run
    run("pod", "rm", "--all", "--force")
    run("rm", "--all", "--force")


def test_a_container_serves_converts_and_stops(podman, inside, namespace, volume, converted):
    run, token = ("run", NETWORK, f"--volume={volume}:/data"), "--token-file=/data/token"
    inside(*run, "--detach", "--name=server", "--read-only", "--cap-drop=ALL", IMAGE, token)
    namespace.wait_for(*podman.command("healthcheck", "run", "server"))
    assert inside("exec", "server", "sh", "-c", "id -u; ! command -v c++") == "65534\n"

    convert = "convert", "/data/model", "/data/out", "--server=127.0.0.1:50051", token
    inside(*run, "--rm", "--no-healthcheck", "--entrypoint=mxq", IMAGE, *convert)
    assert models.contents(volume / "out") == converted(volume / "model")

    inside("stop", "server")
    assert inside("inspect", "--format={{.State.ExitCode}}", "server") == "0\n"
    inside("run", "--rm", NETWORK, "--entrypoint=mxq-healthcheck", IMAGE, status=1)


def test_prometheus_watches_the_charts_server(inside, namespace, volume, converted):
    values = {
        "image": CHART_IMAGE,
        "server": {"replicas": 1, "gpus": 0, "pod": {"hostNetwork": True}},
        "token": {"secretName": "token"},
    }
    deployment = chart.render(namespace, values)["Deployment"]
    # Podman has no projected volumes, and takes no ports on the host's network.
    pod = deployment["spec"]["template"]["spec"]
    pod["volumes"] = [{"name": "secrets", "hostPath": {"path": str(volume)}}]
    del pod["containers"][0]["ports"]
    inside("kube", "play", "-", input=yaml.dump(deployment))
    settings = f"--config.file={DEPLOY}/prometheus.yml", "--web.listen-address=127.0.0.1:9090"
    namespace.start(tool("prometheus"), *settings)

    convert = "convert", "/data/model", "/data/out", "--server=127.0.0.1:50051"
    client = "run", "--rm", NETWORK, f"--volume={volume}:/data", "--entrypoint=mxq", IMAGE
    inside(*client, *convert, "--token-file=/data/token")
    assert models.contents(volume / "out") == converted(volume / "model")

    def has_seen_the_bytes():
        query = "--data-urlencode", 'query=mxq_input_bytes_total{format="mxfp8"} > 0'
        reply = namespace.run("curl", "--fail", *query, "127.0.0.1:9090/api/v1/query", status=None)
        return reply.returncode == 0 and json.loads(reply.stdout)["data"]["result"]

    wait_until(has_seen_the_bytes, namespace.logs)


def test_the_charts_job_converts_in_parts(inside, namespace, volume, converted):
    pod = {"hostNetwork": True, "nodeSelector": {"kubernetes.io/hostname": "here"}}
    convert = {"parts": 2, "volume": {"hostPath": {"path": str(volume)}}, "pod": pod}
    values = {"image": CHART_IMAGE, "convert": chart.CONVERT | convert}
    spec = chart.render(namespace, values)["Job"]["spec"]["template"]["spec"]
    # Podman has no Jobs, so this plays their controller, and the kubelet that expands arguments.
    for index in range(2):
        named = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"part{index}"}}
        text = json.dumps(named | {"spec": spec}).replace("$(JOB_COMPLETION_INDEX)", str(index))
        inside("kube", "play", "-", input=text)
    assert inside("wait", "part0-convert", "part1-convert").split() == ["0", "0"]
    assert models.contents(volume / "out") == converted(volume / "model")
