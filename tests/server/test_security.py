"""TLS, client certificates, the token, and the port for probes."""

import grpc
import pytest

from support.certificates import Authority
from support.server import failed_start
from support.wire import Metrics, Stubs, messages, refusal, tensor_messages

Code = grpc.StatusCode
TOKEN = "correct-horse"
HEALTH_CHECK = "/grpc.health.v1.Health/Check"
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
OWN_METHODS = [
    f"/{service.full_name}/{method.name}"
    for module in (messages, tensor_messages)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]
EVERY_METHOD = [*OWN_METHODS, HEALTH_CHECK, "/grpc.health.v1.Health/Watch", REFLECTION]


def code_of(channel, method, authorization=None):
    """How a call with one empty message starts: with a response, or with an error."""
    metadata = [("authorization", authorization)] if authorization else []
    call = channel.stream_stream(method)(iter([b""]), metadata=metadata, timeout=30)
    try:
        next(call)
    except grpc.RpcError as error:
        return error.code()
    call.cancel()
    return Code.OK


def assert_lets_in(channel, authorization=None):
    codes = {method: code_of(channel, method, authorization) for method in EVERY_METHOD}
    assert set(codes.values()) == {Code.OK, Code.INVALID_ARGUMENT, Code.NOT_FOUND}, codes


def tls_channel(server, roots, identity=()):
    cert, key = (path.read_bytes() for path in identity) if identity else (None, None)
    return grpc.secure_channel(
        server.address, grpc.ssl_channel_credentials(roots.read_bytes(), key, cert)
    )


@pytest.fixture
def token_flag(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n")
    return f"--token-file={tmp_path / 'token'}"


@pytest.fixture(scope="module")
def tls_flags(authority):
    cert, key = authority.issue("server")
    return f"--tls-cert={cert}", f"--tls-key={key}"


@pytest.mark.parametrize("transport", ["tcp", "tls", "unix"])
def test_every_rpc_needs_the_token(
    start_server, token_flag, tls_flags, authority, tmp_path, transport
):
    flags = {"tcp": [], "tls": tls_flags, "unix": [f"--listen=unix:{tmp_path}/socket"]}[transport]
    server = start_server(token_flag, "--log-level=debug", *flags)
    channel = tls_channel(server, authority.cert) if transport == "tls" else Stubs(server).channel
    wrong = [None, TOKEN, "Bearer ", f"Basic {TOKEN}", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}"]

    for method in EVERY_METHOD:
        assert {code_of(channel, method, each) for each in wrong} == {Code.UNAUTHENTICATED}, method

    metric = Metrics(server)
    assert metric("mxq_requests_total") == len(OWN_METHODS) * len(wrong)
    assert metric("mxq_requests_total", code="UNAUTHENTICATED", method="ReadTensor") == len(wrong)
    assert metric("mxq_request_duration_seconds_count") == 0
    assert_lets_in(channel, f"Bearer {TOKEN}")
    assert_lets_in(channel, f"bearer {TOKEN}")
    assert server.stop() == 0
    assert TOKEN[:-1] not in server.log()


def test_tls_carries_tensors_and_refuses_plain_text(
    start_server, tls_flags, authority, values, expected
):
    server = start_server(*tls_flags)
    assert Stubs(server, tls_channel(server, authority.cert)).quantize(values) == expected
    refusal(lambda: Stubs(server).quantize(values), Code.UNAVAILABLE)


def test_every_rpc_needs_a_certificate_from_the_right_authority(
    start_server, tls_flags, authority, tmp_path
):
    server = start_server(*tls_flags, f"--tls-client-ca={authority.cert}")
    for identity in [(), Authority(tmp_path).issue("stranger")]:
        channel = tls_channel(server, authority.cert, identity)
        assert {code_of(channel, method) for method in EVERY_METHOD} == {Code.UNAVAILABLE}
    assert Metrics(server)("mxq_requests_total") == 0
    assert_lets_in(tls_channel(server, authority.cert, authority.issue("client")))


def test_the_port_for_probes_serves_health_alone(start_server, tls_flags, token_flag):
    server = start_server(*tls_flags, token_flag, "--health-listen=127.0.0.1:0")
    channel = grpc.insecure_channel(server.health_address)
    assert channel.unary_unary(HEALTH_CHECK)(b"") == b"\x08\x01"  # SERVING.
    assert {code_of(channel, method) for method in [*OWN_METHODS, REFLECTION]} == {
        Code.UNIMPLEMENTED
    }


def test_a_compressed_message_is_not_inflated(start_server):
    server = start_server("--health-listen=127.0.0.1:0")
    before = server.peak_memory()
    for address in (server.address, server.health_address):
        check = grpc.insecure_channel(address).unary_unary(HEALTH_CHECK)
        call = check.future(bytes(200 << 20), compression=grpc.Compression.Gzip, timeout=60)
        assert call.code() == Code.UNIMPLEMENTED, call.details()
    assert server.peak_memory() - before < 100 << 20


def test_a_protection_that_cannot_work_stops_the_start(authority, tmp_path):
    cert, key = authority.issue("server-2")
    _, other_key = authority.issue("other")
    (tmp_path / "blank").write_text("\n")
    for flags, status, cause in [
        (["--token-file", tmp_path / "absent"], 1, "No such file"),
        (["--token-file", tmp_path], 1, "Is a directory"),
        (["--token-file", tmp_path / "blank"], 1, "holds no token"),
        (["--token-file", key], 1, "holds no token"),
        (["--token-file", ""], 2, "the path is empty"),
        (["--tls-cert", cert], 2, "--tls-key"),
        (["--tls-client-ca", cert], 2, "--tls-cert"),
        (["--tls-cert", key, "--tls-key", key], 1, "holds no PEM certificate"),
        (["--tls-cert", cert, "--tls-key", cert], 1, "holds no unencrypted PEM private key"),
        (["--tls-cert", cert, "--tls-key", other_key], 1, "is not the key of its certificate"),
        (["--tls-cert", cert, "--tls-key", key, "--tls-client-ca", key], 1, "no PEM certificate"),
    ]:
        assert cause in failed_start(*flags, status=status)


def test_listening_beyond_loopback_warns_unless_it_is_protected(
    start_server, tls_flags, token_flag
):
    def warnings(*flags):
        server = start_server(*flags)
        assert server.stop() == 0
        return [
            event["msg"].split(":")[0] for event in server.events() if event["level"] == "warning"
        ]

    everywhere = "--listen=0.0.0.0:0"
    assert warnings() == []
    assert warnings(everywhere) == warnings(everywhere, *tls_flags) == ["no authentication"]
    assert warnings(everywhere, token_flag) == ["no TLS"]
    assert warnings(everywhere, token_flag, *tls_flags) == []
