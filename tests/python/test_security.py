"""TLS, tokens, and what a call tells the server about itself."""

import pickle

import pytest
from certificates import Authority
from harness import CUBE, LARGE, assert_same
from peers import Scripted
from programs import Server

import tensorslice
from tensorslice import Tls

READER, WRITER = "reader-0123456789abcdef", "writer-0123456789abcdef"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def identity(authority):
    """The flags of a server on loopback."""
    pair = authority.issue("server", "DNS:tensors.test,IP:127.0.0.1")
    return "--tls-cert", pair.certificate, "--tls-key", pair.key


@pytest.fixture(scope="module")
def guarded(data, cube, identity, tmp_path_factory):
    """Has TLS, and needs a token."""
    tokens = tmp_path_factory.mktemp("tokens") / "tokens"
    tokens.write_text(f"{READER} read-only\n{WRITER} read-write\n")
    with Server("--data", data, "--writable", "--token-file", tokens, *identity) as running:
        yield running


@pytest.fixture(scope="module")
def mutual(data, cube, identity, authority):
    with Server("--data", data, "--tls-client-ca", authority.certificate, *identity) as running:
        yield running


def test_every_style_of_call_passes_tls_and_a_token(connect, guarded, authority, name):
    client = connect(guarded.address, tls=Tls(authority.certificate), token=WRITER)
    remote = client.upload(name, LARGE)
    assert_same(remote[3], LARGE[3])
    assert_same(remote[...], LARGE)


def test_the_server_must_prove_who_it_is(connect, guarded, authority, tmp_path):
    named = Tls(authority.certificate, server_name="tensors.test")
    assert_same(connect(guarded.address, tls=named, token=READER).read("cube"), CUBE)
    misnamed = Tls(authority.certificate, server_name="other.test")
    for tls in False, True, misnamed, Tls(Authority(tmp_path, "stranger").certificate):
        with pytest.raises(ConnectionError):
            connect(guarded.address, tls=tls, token=READER).read("cube")


def test_mutual_tls(connect, mutual, authority, tmp_path):
    known = Tls(authority.certificate, *authority.issue("client"))
    assert_same(connect(mutual.address, tls=known).read("cube"), CUBE)
    unknown = Tls(authority.certificate, *Authority(tmp_path, "stranger").issue("client"))
    for tls in Tls(authority.certificate), unknown:
        with pytest.raises(ConnectionError):
            connect(mutual.address, tls=tls).read("cube")


@pytest.mark.parametrize(
    ("token", "reason"),
    [(None, "UNAUTHENTICATED"), ("wrong-token", "UNAUTHENTICATED"), (READER, "READ_ONLY_TOKEN")],
)
def test_refused_tokens(connect, guarded, authority, token, reason):
    client = connect(guarded.address, tls=Tls(authority.certificate), token=token)
    with pytest.raises(PermissionError) as error:
        client.upload("refused", LARGE)
    assert error.value.reason == reason and str(token) not in str(error.value) + repr(client)


def test_a_token_file_is_followed_and_stays_out_of_pickles(
    guarded, authority, tmp_path, monkeypatch
):
    file = tmp_path / "token"
    file.write_text("expired\n")
    monkeypatch.chdir(tmp_path)
    client = tensorslice.connect(
        guarded.address, tls=Tls(authority.certificate), token_file="token"
    )
    monkeypatch.undo()
    with client:
        with pytest.raises(PermissionError):
            client["cube"]
        file.write_text(f"# Rotated.\n\n{READER} read-only\n")
        pickled = pickle.dumps(client["cube"])
    assert READER.encode() not in pickled
    assert_same(pickle.loads(pickled)[1], CUBE[1])


def test_a_request_id_reaches_the_log(connect, start_server):
    server = start_server("--log-level", "debug")
    with pytest.raises(KeyError) as error:
        connect(server.address).open("missing")
    server.stop()
    assert error.value.request_id and error.value.request_id in server.log()


def test_the_headers_that_are_sent(connect, stack):
    peer = stack.enter_context(Scripted(b""))
    trace = f"00-{'1' * 32}-{'2' * 16}-01"
    connect(peer.address, token="t").server_info(request_id="mine", traceparent=trace)
    [(_, headers, _)] = peer.calls
    expected = {"authorization": "Bearer t", "x-request-id": "mine", "traceparent": trace}
    assert expected.items() <= headers.items()


def test_bad_options_are_reported_at_once(tmp_path):
    (empty := tmp_path / "empty").write_text("# Nothing.\n")
    for options, kind, cause in [
        ({"address": "a:1,,b:1"}, ValueError, "HOST:PORT"),
        ({"address": "http://localhost:1/path"}, ValueError, "nothing else"),
        ({"address": ["localhost:1"]}, TypeError, "not list"),
        (
            {"token": "secret\n"},
            ValueError,
            "^a token must be 1 to 4096 printable ASCII characters$",
        ),
        ({"token": "t", "token_file": empty}, ValueError, "not both"),
        ({"token_file": empty}, ValueError, "holds no token"),
        ({"token_file": tmp_path / "absent"}, FileNotFoundError, "absent"),
        ({"tls": "ca.pem"}, TypeError, "not str"),
        ({"tls": Tls(empty)}, ValueError, "holds no certificate"),
        ({"tls": Tls(cert=empty)}, ValueError, "together"),
        ({"retry_window": -1}, ValueError, "-1"),
    ]:
        with pytest.raises(kind, match=cause):
            tensorslice.connect(**options)
