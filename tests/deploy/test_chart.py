"""What Helm renders. slow/test_kubernetes.py gives it to a real control plane."""

import json
import shutil
import subprocess

import pytest
import yaml

from support import chart
from support.chart import CONVERT, EVERYTHING, MINIMAL
from support.checkout import CHART, DASHBOARD, HEALTH_CHECK
from support.programs import Mxq, program
from support.tools import tool

SERVERS = {"Deployment", "Service", "PodDisruptionBudget"}
EXTRAS = {"HorizontalPodAutoscaler", "ServiceMonitor", "PrometheusRule", "ConfigMap", "Job"}


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def container_of(workload):
    return pod_of(workload)["containers"][0]


def test_lint_finds_nothing(namespace):
    chart.helm(namespace, "lint", "--strict", values=EVERYTHING)


def test_the_chart_has_the_version_of_the_programs():
    versions = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert Mxq().run("--version").stdout.split()[1] == versions["appVersion"] == versions["version"]


@pytest.mark.parametrize(
    ("values", "kinds"),
    [
        (MINIMAL, SERVERS),
        (EVERYTHING, SERVERS | EXTRAS),
        (EVERYTHING | {"server": {"enabled": False}}, {"Job"}),
    ],
)
def test_values_choose_the_objects(namespace, values, kinds):
    assert set(chart.render(namespace, values)) == kinds


def test_selectors_take_the_servers_and_not_the_job(namespace):
    objects = chart.render(namespace, EVERYTHING)
    server, job = (objects[kind]["spec"]["template"]["metadata"] for kind in ("Deployment", "Job"))
    service, monitor = objects["Service"], objects["ServiceMonitor"]["spec"]
    budget = objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]
    for selector in (service["spec"]["selector"], budget):
        assert selector.items() <= server["labels"].items()
        assert not selector.items() <= job["labels"].items()
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["metadata"]["labels"][monitor["jobLabel"]] == "mxq"


def test_the_server_pod_passes_its_probes_with_every_protection_on(namespace, authority, tmp_path):
    objects = chart.render(namespace, EVERYTHING | {"server": {"gpus": 0}})
    container = container_of(objects["Deployment"])
    cert, key = authority.issue("pod")
    for name, source in {"tls.crt": cert, "tls.key": key, "ca.crt": authority.cert}.items():
        shutil.copy(source, tmp_path / name)
    (tmp_path / "token").write_text("secret")
    namespace.start(*chart.command_of(container, {"secrets": tmp_path}))

    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        address = f"127.0.0.1:{container[probe]['grpc']['port']}"
        namespace.wait_for(HEALTH_CHECK, address)

    ports = {port["name"]: port["port"] for port in objects["Service"]["spec"]["ports"]}
    info = [
        program("mxq"),
        "info",
        f"--server=127.0.0.1:{ports['grpc']}",
        f"--tls-ca={authority.cert}",
    ]
    identity, token = [f"--tls-cert={cert}", f"--tls-key={key}"], f"--token-file={tmp_path}/token"
    namespace.run(*info, *identity, token)
    namespace.run(*info, *identity, status=1)
    namespace.run(*info, token, status=1)

    (endpoint,) = objects["ServiceMonitor"]["spec"]["endpoints"]
    (scaled_by,) = objects["HorizontalPodAutoscaler"]["spec"]["metrics"]
    metrics = namespace.run("curl", f"127.0.0.1:{ports[endpoint['port']]}/metrics").stdout
    assert f"# TYPE {scaled_by['pods']['metric']['name']} gauge" in metrics


def test_gpus_and_the_users_own_settings_are_merged(namespace):
    server = {
        "gpus": 2,
        "resources": {"limits": {"memory": "8Gi"}},
        "pod": {"nodeSelector": {"pool": "a"}, "securityContext": {"supplementalGroups": [110]}},
    }
    values = EVERYTHING | {"gpuResource": "amd.com/gpu", "server": server}
    objects = chart.render(namespace, values)
    deployment = objects["Deployment"]
    assert container_of(deployment)["resources"]["limits"] == {"amd.com/gpu": 2, "memory": "8Gi"}
    assert "--device=all" in container_of(deployment)["args"]
    assert pod_of(deployment)["nodeSelector"] == {"pool": "a"}
    assert set(pod_of(deployment)["securityContext"]) >= {"supplementalGroups", "runAsNonRoot"}
    assert "replicas" not in deployment["spec"]  # An upgrade would undo the autoscaler's work.
    assert "limits" not in container_of(objects["Job"])["resources"]


def test_null_removes_a_default(namespace):
    nothing = {"resources": None, "pod": None, "flags": None}
    values = {
        "server": nothing,
        "convert": CONVERT | nothing,
        "monitoring": {"enabled": True, "labels": None},
    }
    objects = chart.render(namespace, MINIMAL | values)
    assert container_of(objects["Deployment"])["resources"] == {"limits": {"nvidia.com/gpu": 1}}
    assert container_of(objects["Job"])["resources"] == {}
    assert pod_of(objects["Job"])["securityContext"]["runAsNonRoot"]


def test_alerts_are_confined_to_the_release(namespace, tmp_path):
    objects = chart.render(namespace, EVERYTHING)
    rules = objects["PrometheusRule"]["spec"]
    (group,) = rules["groups"]
    for rule in group["rules"]:
        confined = rule["expr"].count('namespace="ml", service="fleet-mxq"')
        assert rule["expr"].count("{") == confined > 0
    (tmp_path / "rules.yml").write_text(yaml.dump(rules))
    subprocess.run([tool("promtool"), "check", "rules", tmp_path / "rules.yml"], check=True)
    assert json.loads(objects["ConfigMap"]["data"]["mxq.json"]) == json.loads(DASHBOARD.read_text())


def test_a_release_may_alert_on_jobs(namespace):
    values = MINIMAL | {"monitoring": {"enabled": True, "jobAlerts": True}}
    _, jobs = chart.render(namespace, values)["PrometheusRule"]["spec"]["groups"]
    assert [rule["alert"] for rule in jobs["rules"]] == ["MxqJobStalled", "MxqJobFailed"]


@pytest.mark.parametrize("image", ["host:5000/mxq:1.0", "mxq@sha256:abc"])
def test_an_image_may_have_its_own_tag_or_digest(namespace, image):
    objects = chart.render(namespace, {"image": {"repository": image}})
    assert container_of(objects["Deployment"])["image"] == image


def test_an_outage_is_labelled_with_its_release(namespace, tmp_path):
    """Alertmanager routes by namespace, and the alert must not start anew as the pods vanish."""
    rules = chart.render(namespace, EVERYTHING)["PrometheusRule"]["spec"]
    (tmp_path / "rules.yml").write_text(yaml.dump(rules))
    labels = {"job": "mxq", "namespace": "ml", "service": "fleet-mxq"}
    series = 'up{job="mxq", namespace="ml", service="fleet-mxq", pod="a"}'
    alert = {
        "exp_labels": labels | {"severity": "critical"},
        "exp_annotations": {"summary": "No mxq server is up."},
    }
    case = {
        "interval": "1m",
        "input_series": [{"series": series, "values": "0x3 stale"}],
        "alert_rule_test": [
            {"alertname": "MxqNoServers", "eval_time": time, "exp_alerts": [alert]}
            for time in ("3m", "5m")
        ],
    }
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": [case]}))
    subprocess.run([tool("promtool"), "test", "rules", tmp_path / "test.yml"], check=True)


def test_text_stays_text(namespace):
    text = "a: \"b\" 'c' {{ fail 1 }} $(HOME) $$ \\d+$ # é\n- --more"
    values = MINIMAL | {"convert": CONVERT | {"model": text, "flags": ["--skip", text]}}
    container = container_of(chart.render(namespace, values)["Job"])
    variables = {"HOME": "/", "JOB_COMPLETION_INDEX": "2"}
    command = chart.command_of(container, {"data": "/v"}, variables)
    assert command[1:] == ["convert", "--part=2/4", f"/v/{text}", "/v/out", "--skip", text]


def test_long_names_fit_and_stay_apart(namespace):
    jobs = [chart.render(namespace, EVERYTHING, "x" * 52 + last)["Job"] for last in "ab"]
    first, second = (job["metadata"]["name"] for job in jobs)
    assert first != second
    assert len(f"{first}-99999") <= 63  # A pod's host name.


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {"repository": ""}}, "image.repository must name an image"),
        ({"tls": {"mutual": True}}, "tls.mutual needs tls.secretName"),
        ({"tls": {"secret": "misspelt"}}, "'secret' not allowed"),
        ({"server": {"pod": {"volumes": []}}}, "/server/pod/volumes"),
        ({"server": {"replicas": 9}, "autoscaling": {"enabled": True}}, "maxReplicas is less"),
        ({"convert": CONVERT | {"parts": 0}}, "/convert/parts"),
        ({"convert": CONVERT | {"volume": {}}}, "convert.volume must hold the model"),
        (
            {"convert": CONVERT | {"volume": {"hostPath": {"path": "/m"}}}},
            "would succeed and leave no",
        ),
        ({"convert": CONVERT | {"output": ""}}, "convert.output must name a folder within"),
        ({"convert": CONVERT | {"model": "a/../../etc"}}, "convert.model must name a folder"),
        ({"convert": CONVERT | {"output": "model/"}}, "convert.output is convert.model"),
        ({"server": {"flags": ["--device=cuda:0"]}}, "the chart sets --device"),
        ({"server": {"resources": {"limits": {"nvidia.com/gpu": 2}}}}, "set gpus"),
        ({"server": {"resources": {"limit": {"cpu": 2}}}}, "limit"),
    ],
)
def test_wrong_values_are_named(namespace, values, message):
    assert message in chart.helm(namespace, "template", values=MINIMAL | values, status=1).stderr
