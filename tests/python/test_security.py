"""TLS and tokens."""

import pytest

import mxq
from support.certificates import Authority
from support.tensors import gaussian


def works(client):
    with client, client.upload(gaussian(64)) as resident:
        return client.download(resident).shape == (64,) and client.quantize(gaussian(1 << 23))


@pytest.fixture
def tls_flags(authority):
    cert, key = authority.issue("server")
    return ["--tls-cert", cert, "--tls-key", key]


def test_tls(start_server, authority, tls_flags, tmp_path, monkeypatch):
    address = start_server(*tls_flags).address
    assert works(mxq.Client(address, tls_ca=authority.cert))
    with pytest.raises(mxq.UnavailableError, match="does it want TLS"):
        mxq.Client(address).info()
    for distrustful in {"tls": True}, {"tls_ca": Authority(tmp_path).cert}:
        with pytest.raises(mxq.UnavailableError, match=r"(?i)handshake"):
            mxq.Client(address, **distrustful).info()
    from_windows = tmp_path / "ca.crt"
    from_windows.write_text(authority.cert.read_text(), encoding="utf-8-sig", newline="\r\n")
    monkeypatch.setenv("MXQ_TLS_CA", str(from_windows))
    assert works(mxq.Client(address))


def test_tls_false_overrides_the_variables(server, monkeypatch):
    monkeypatch.setenv("MXQ_TLS", "1")
    assert works(mxq.Client(server.address, tls=False))
    with pytest.raises(mxq.UnavailableError):
        mxq.Client(server.address).info()


def test_mutual_tls(start_server, authority, tls_flags):
    address = start_server(*tls_flags, "--tls-client-ca", authority.cert).address
    cert, key = authority.issue("client")
    assert works(mxq.Client(address, tls_ca=authority.cert, tls_cert=cert, tls_key=key))
    with pytest.raises(mxq.UnavailableError):
        mxq.Client(address, tls_ca=authority.cert).info()


def test_a_token(start_server, tmp_path, monkeypatch):
    file = tmp_path / "token"
    file.write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    address = start_server("--token-file", file).address
    assert works(mxq.Client(address, token="s3cret"))
    assert works(mxq.Client(address, token_file=file))
    for wrong in None, "guess":
        with pytest.raises(mxq.UnauthenticatedError, match="token"):
            mxq.Client(address, token=wrong).info()
    monkeypatch.setenv("MXQ_TOKEN_FILE", str(file))
    assert works(mxq.Client(address))


def test_a_unix_socket(start_server, tmp_path):
    assert works(mxq.Client(start_server(f"--listen=unix:{tmp_path}/s").address))


def test_credentials_that_cannot_work(authority, tmp_path):
    (cert, key), (_, other_key) = authority.issue("one"), authority.issue("other")
    for arguments, cause in [
        ({"tls_ca": key}, "holds no PEM certificate"),
        ({"tls_cert": cert}, "must be given together"),
        ({"tls_cert": cert, "tls_key": other_key}, "is not the key of its certificate"),
        ({"tls": False, "tls_ca": cert}, "TLS is turned off"),
        ({"token": "two s3crets"}, "expected one word"),
        ({"token": "a", "token_file": key}, "exclude each other"),
    ]:
        with pytest.raises(mxq.InvalidArgumentError, match=cause) as caught:
            mxq.Client("unix:a", **arguments)
        assert "s3cret" not in str(caught.value)
    with pytest.raises(FileNotFoundError):
        mxq.Client("unix:a", token_file=tmp_path / "absent")
