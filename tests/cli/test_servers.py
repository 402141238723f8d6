"""The command line against several servers, protected ones and `mxq bench`."""

import signal
import time
from pathlib import Path

import numpy as np
import pytest

from support import reference, tensors
from support.certificates import Authority
from support.programs import Mxq
from support.server import wait_until
from support.tools import unavailable
from support.wire import Metrics, wait_until_idle

REPEATS = 100


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A file with one tensor of 400 MB and many small ones, and what it should become."""
    period = tensors.gaussian(487, 4096)
    small = {f"small{seed}": tensors.gaussian(8, 96, seed=seed) for seed in range(40)}
    path = tmp_path_factory.mktemp("job") / "in"
    tensors.save(path, small | {"large": np.tile(period, (REPEATS, 1))})
    expected = {}
    for name, values in (small | {"large": period}).items():
        for part, array in zip(("data", "scales"), reference.quantize(values), strict=True):
            expected[f"{name}.rowwise_{part}"] = np.tile(
                array, (REPEATS if name == "large" else 1, 1)
            )
    yield path, expected
    path.unlink()


def assert_right(out, expected):
    got = tensors.load(out)
    out.unlink()
    assert got.keys() == expected.keys()
    assert all(got[name].tobytes() == array.tobytes() for name, array in expected.items())


def names_from(hosts):
    """The environment of a process that looks names up in this file."""
    resolver = next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None)
    if resolver is None:
        unavailable("libnss-wrapper is not installed")
    no_dns = {"RES_OPTIONS": "attempts:0"}
    for_sanitizers = {"NSS_WRAPPER_DISABLE_DEEPBIND": "1"}
    return {"LD_PRELOAD": str(resolver), "NSS_WRAPPER_HOSTS": str(hosts)} | no_dns | for_sanitizers


def taken_by(server):
    return Metrics(server)("mxq_input_bytes_total")


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGTERM], ids=lambda fate: fate.name)
def test_a_server_that_dies_midway_costs_no_output(start_server, job, tmp_path, fate):
    doomed, survivor = start_server(), start_server()
    mxq = Mxq("--server", f"{doomed.address},{survivor.address}")
    with mxq.start("quantize", job[0], tmp_path / "out", "--connections=1") as process:
        wait_until(lambda: taken_by(doomed) > 5e6)
        doomed.process.send_signal(fate)
        _, stderr = process.communicate(timeout=120)

    assert process.returncode == 0, stderr
    assert f'warning: server "{doomed.address}"' in stderr
    assert taken_by(survivor) > 200e6
    assert_right(tmp_path / "out", job[1])


def test_a_server_that_is_down_from_the_start_is_named_and_left_out(server, start_server):
    gone = start_server()
    gone.kill()
    result = Mxq("--server", f"{gone.address},{server.address}").run("info")
    assert f'warning: server "{gone.address}": cannot reach it' in result.stderr


def test_spaces_may_follow_the_commas(server, start_server):
    assert (
        len(Mxq("--server", f"{server.address}, {start_server().address}").json("info")["devices"])
        == 2
    )


def test_two_addresses_of_one_server_are_one_server(server):
    alias = server.address.replace("127.0.0.1", "localhost")
    assert len(Mxq("--server", f"{server.address},{alias}").json("info")["devices"]) == 1


def test_a_name_with_two_addresses_is_two_servers_under_one_certificate(
    start_server, authority, job, tmp_path
):
    cert, key = authority.issue("fleet", hosts="DNS:fleet.test")
    tls = (f"--tls-cert={cert}", f"--tls-key={key}")
    first = start_server(*tls)
    port = first.address.split(":")[1]
    second = start_server(*tls, f"--listen=127.0.0.2:{port}")
    (tmp_path / "hosts").write_text("127.0.0.1 fleet.test\n127.0.0.2 fleet.test\n")
    dns = names_from(tmp_path / "hosts")

    mxq = Mxq("--server", f"fleet.test:{port}", "--tls-ca", str(authority.cert))
    mxq.run("quantize", job[0], tmp_path / "out", env=dns)

    assert min(taken_by(first), taken_by(second)) > 50e6
    assert_right(tmp_path / "out", job[1])


def test_a_name_is_followed_as_it_grows_and_kept_when_it_cannot_be_looked_up(
    start_server, tmp_path
):
    servers = [start_server()]
    port = servers[0].address.split(":")[1]
    servers += [start_server(f"--listen=127.0.0.{last}:{port}") for last in (2, 3)]
    hosts = tmp_path / "hosts"
    lines = [f"127.0.0.{last} fleet.test\n" for last in (1, 2, 3)]
    hosts.write_text("".join(lines[:2]))
    mxq = Mxq("--server", f"fleet.test:{port}", "--retry-seconds=0")
    bench = ("bench", "--size=4KiB", "--concurrency=1", "--seconds=600")
    with mxq.start(*bench, env=names_from(hosts)) as process:
        try:
            wait_until(lambda: taken_by(servers[1]) > 0)
            time.sleep(1)  # The file is read again only if its second has changed.
            hosts.write_text("".join(lines))
            wait_until(lambda: taken_by(servers[2]) > 0)
            hosts.write_text("127.0.0.1 other.test\n")
            time.sleep(6)
            then = taken_by(servers[2])
            wait_until(lambda: taken_by(servers[2]) > then)
        finally:
            process.kill()


def test_a_frozen_server_is_given_no_more_work(start_server):
    frozen, healthy = start_server(), start_server()
    mxq = Mxq("--server", f"{frozen.address},{healthy.address}", "--retry-seconds=0")
    with mxq.start("bench", "--size=4KiB", "--concurrency=1", "--seconds=600") as process:
        try:
            wait_until(lambda: taken_by(frozen) > 0)
            frozen.process.send_signal(signal.SIGSTOP)
            assert frozen.address in process.stderr.readline()
            # With its turns, the one caller would get no further than a few calls.
            then = taken_by(healthy)
            wait_until(lambda: taken_by(healthy) > then + 5000 * 4096)

            frozen.process.send_signal(signal.SIGCONT)
            then = taken_by(frozen)
            wait_until(lambda: taken_by(frozen) > then + 100 * 4096)
        finally:
            frozen.kill()
            process.kill()


def test_a_frozen_server_meets_the_timeout(start_server):
    server = start_server()
    mxq = Mxq("--server", server.address, "--timeout-seconds=2")
    with mxq.start("bench", "--size=40MB", "--concurrency=1", "--seconds=600") as process:
        try:
            wait_until(lambda: taken_by(server) > 100e6)
            server.process.send_signal(signal.SIGSTOP)
            _, stderr = process.communicate(timeout=60)
        finally:
            server.kill()
            process.kill()
    assert process.returncode == 1
    assert "the deadline passed" in stderr


def test_credentials_come_from_flags_or_variables(start_server, authority, tmp_path):
    token = tmp_path / "token"
    token.write_text("open-sesame\n")
    (tmp_path / "wrong").write_text("open-barley\n")
    cert, key = authority.issue("guarded")
    server = start_server(
        f"--tls-cert={cert}",
        f"--tls-key={key}",
        f"--tls-client-ca={authority.cert}",
        f"--token-file={token}",
    )
    cert, key = authority.issue("visitor")
    right = {"tls-ca": authority.cert, "tls-cert": cert, "tls-key": key, "token-file": token}
    mxq = Mxq("--server", server.address)

    def flags(**changes):
        chosen = right | {name.replace("_", "-"): path for name, path in changes.items()}
        return [f"--{name}={path}" for name, path in chosen.items() if path]

    variables = {f"MXQ_{name.upper().replace('-', '_')}": str(path) for name, path in right.items()}
    assert mxq.json("info", *flags()) == mxq.json("info", env=variables)
    assert mxq.json("bench", "--size=20MB", "--seconds=0", *flags())["calls"] == 4

    assert "needs a token" in mxq.error("info", *flags(token_file=None))
    assert "the token is wrong" in mxq.error("info", *flags(token_file=tmp_path / "wrong"))
    assert "cannot reach" in mxq.error("info", *flags(tls_cert=None, tls_key=None))
    assert "cannot reach" in mxq.error("info", *flags(tls_ca=Authority(tmp_path).cert))
    assert "TLS" in mxq.error("info")
    assert "expected 0 or 1" in mxq.error("info", env={"MXQ_TLS": "true"}, status=2)
    assert "given together" in mxq.error("info", *flags(tls_key=None), status=2)
    assert "No such file" in mxq.error("info", *flags(token_file=tmp_path / "absent"))


def test_a_unix_socket(start_server, tmp_path):
    server = start_server(f"--listen=unix:{tmp_path}/socket")
    assert Mxq("--server", server.address).json("bench", "--size=20MB", "--seconds=0")["calls"] == 4


@pytest.mark.parametrize(
    ("mode", "input_bytes"),
    [("quantize", 12 << 20), ("dequantize", 99 << 16), ("resident", 12 << 20), ("health", 0)],
)
def test_bench_reports_what_the_server_saw(start_server, mode, input_bytes):
    server = start_server()
    flags = (f"--mode={mode}", "--size=12MiB", "--concurrency=2", "--seconds=0.3")
    result = Mxq("--server", server.address).json("bench", *flags)

    assert result["input_bytes"] == input_bytes
    assert result["input_bytes_per_second"] == pytest.approx(
        result["calls"] * input_bytes / result["seconds"]
    )
    assert 0 < result["p50_seconds"] <= result["p99_seconds"] <= result["seconds"]
    assert taken_by(server) >= result["calls"] * input_bytes
    wait_until_idle(server)
    assert Metrics(server)("mxq_resident_tensors") == 0


def test_bench_notices_wrong_results(start_server):
    server = start_server(name="tests/faulty_server")
    server.process.send_signal(signal.SIGHUP)
    assert "rowwise_data is wrong" in Mxq("--server", server.address).error(
        "bench", "--size=1MB", "--seconds=0"
    )


def test_bench_runs_embedded_and_refuses_what_cannot_run(embedded):
    assert "latency     p50" in embedded.run("bench", "--size=1MB", "--seconds=0").stdout
    assert "needs --server" in embedded.error("bench", "--mode=resident", status=2)
    assert "--seconds" in embedded.error("bench", "--seconds=nan", status=2)
    assert "of memory" in embedded.error("bench", "--size=1TiB", "--concurrency=1000")


def test_a_port_without_the_service_is_named_as_such(start_server):
    server = start_server("--health-listen=127.0.0.1:0")
    error = Mxq("--server", server.health_address).error("info")
    assert "it does not serve /mxq.v1.QuantizationService/GetServerInfo" in error
