"""TLS, client certificates and tokens, and changing them while the server runs."""

import json
import re
import shutil

import command
import grpc
import numpy as np
import pytest
from certificates import Authority
from command import assert_fails, output_of
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from programs import run
from stock import arange, compute_pb, refusal, store_pb
from watched import LONG, eventually, health_of

READER, WRITER = "r3ad-Secret", "wr1te-Secret"
SMALL = [arange(0, 3, 1, np.int8)]


@pytest.fixture
def tokens(tmp_path):
    path = tmp_path / "tokens"
    path.write_bytes(f"\ufeff# ours\r\n{READER} read-only\r\n\r\n {WRITER}\tread-write".encode())
    return path


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def trusting(authority, pair=None):
    identity = [pair.key.read_bytes(), pair.certificate.read_bytes()] if pair else []
    return grpc.ssl_channel_credentials(authority.certificate.read_bytes(), *identity)


def tls_flags(pair):
    return ["--tls-cert", pair.certificate, "--tls-key", pair.key]


def is_served(server, **access):
    try:
        return bool(server.client(**access).run([], SMALL))
    except grpc.RpcError:
        return False


def every_call(client):
    """Each with an empty request, so that it fails for another reason if it is let in."""
    calls = {}
    for stub, module in ((client.compute, compute_pb), (client.store, store_pb)):
        [service] = module.DESCRIPTOR.services_by_name.values()
        for method in service.methods:

            def call(stub=stub, module=module, method=method):
                request = getattr(module, method.input_type.name)()
                argument = iter([request]) if method.client_streaming else request
                reply = getattr(stub, method.name)(argument)
                return list(reply) if method.server_streaming else reply

            calls[method.name] = call
    return calls


def outcome_of(call):
    try:
        call()
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def test_every_call_but_health_needs_a_token(watch, tokens):
    server = watch("--token-file", tokens, "--log-level", "debug", token=READER)
    for token in (None, "wrong-Secret", READER[:-1], READER + "x", "read-only", "#"):
        client = server.client(token=token)
        assert health_of(client.channel) == "SERVING"
        calls = every_call(client)
        assert len(calls) == 9
        assert {refusal(call).reason for call in calls.values()} == {"UNAUTHENTICATED"}

    for token, denied in ((READER, {"Upload", "DeleteTensor"}), (WRITER, set())):
        outcomes = {n: outcome_of(c) for n, c in every_call(server.client(token=token)).items()}
        assert {name for name, code in outcomes.items() if code == "PERMISSION_DENIED"} == denied
        assert "UNAUTHENTICATED" not in outcomes.values()
    eventually(lambda: "READ_ONLY_TOKEN" in server.log())
    assert "Secret" not in server.log() + server.get("/metrics")[1]


def test_reflection_needs_a_token_too(watch, tokens):
    server = watch("--token-file", tokens, token=READER)
    stub = reflection_pb2_grpc.ServerReflectionStub(server.client().channel)
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    [allowed] = stub.ServerReflectionInfo(iter([request]), metadata=bearer(READER))
    assert "tensorslice" in str(allowed)
    replies = stub.ServerReflectionInfo(iter([request]), metadata=bearer("wrong"))
    refused = next(replies)
    assert refused.error_response.error_code == 16 and "tensorslice" not in str(refused)
    assert refusal(list, replies).code == "UNAUTHENTICATED"


def bearer(token):
    return [("authorization", f"Bearer {token}")]


def test_the_command_over_mutual_tls_with_a_token(watch, authority, tokens, tmp_path):
    ours, user = authority.issue("server"), authority.issue("user")
    stranger = Authority(tmp_path, "elsewhere").issue("stranger")
    flags = [*tls_flags(ours), "--tls-client-ca", authority.certificate, "--token-file", tokens]
    server = watch(*flags, credentials=trusting(authority, user), token=READER)
    trust = ["--tls-ca", authority.certificate]
    connect = [*trust, *tls_flags(user)]

    assert output_of(server.command(*connect, "--token-file", tokens, "range", 0, 3)) == "[0 1 2]\n"
    assert_fails(server.command(*connect, "range", 0, 3), "needs a token")
    assert_fails(server.command(*connect, "--token-file", tokens, "rm", "a"), "read-only")
    for wrong in ([], ["--tls"], trust, [*trust, *tls_flags(stranger)]):
        assert_fails(server.command(*wrong, "health"), "no answer")
    assert_fails(server.command(*connect, "--tls-server-name", "other", "health"), "no answer")
    assert_fails(server.command("--tls-ca", tokens, "health"), "PEM", status=2)
    assert_fails(server.command("--tls-key", user.key, "health"), "need each other", status=2)

    assert server.get("/readyz")[0] == 200
    probe = run("tensorslice-server", "--probe", "--metrics-listen", server.metrics_address)
    assert probe.returncode == 0


def test_rotation_under_load(watch, authority, tokens, tmp_path):
    pair, successor = authority.issue("server"), Authority(tmp_path, "successor")
    renewed = successor.issue("renewed")
    flags = [*tls_flags(pair), "--token-file", tokens]
    server = watch(*flags, credentials=trusting(successor), token=READER)
    access = ["--tls-ca", authority.certificate, "--token-file", tokens]
    load = command.start(
        server, *access, "load", "--preset", "ranges", "--rate", 200 if LONG else 10,
        "--duration", 600, "--warm-up", 0, "--json",
    )  # fmt: skip
    eventually(lambda: server.metric("tensorslice_calls_total", method="Validate"))
    old = {"credentials": trusting(authority)}

    # Half of a rotation, and a token file with a mistake: both are ignored.
    shutil.copy(renewed.certificate, pair.certificate)
    tokens.write_text("new-Secret\n")
    for file in ("tls", "tokens"):
        eventually(lambda f=file: server.metric("tensorslice_reload_failures_total", file=f) >= 2)
    assert is_served(server, **old) and not is_served(server)
    assert server.log().count("cannot reload") == 2 and "Secret" not in server.log()

    shutil.copy(renewed.key, pair.key)
    tokens.write_text(f"{READER} read-only\nnew-Secret read-write\n")
    eventually(lambda: is_served(server, token="new-Secret"))
    assert not is_served(server, **old) and not is_served(server, token=WRITER)

    load.terminate()
    report = json.loads(command.finish(load).stdout)
    assert report["requests_per_second"] > 0 and not report["errors"]


def test_unusable_files_stop_it_with_one_line(authority, tmp_path):
    pair, other = authority.issue("server"), authority.issue("other")
    empty, bare = tmp_path / "empty", tmp_path / "bare"
    empty.write_text("# none\n")
    bare.write_text("\nmy-Secret\n")
    for flags, text in [
        (["--tls-cert", pair.certificate], "need each other"),
        (["--tls-client-ca", authority.certificate], "needs --tls-cert"),
        (["--tls-cert", pair.certificate, "--tls-key", other.key], "other.key"),
        (["--tls-cert", empty, "--tls-key", pair.key], "PEM certificate"),
        ([*tls_flags(pair), "--tls-client-ca", empty], "PEM certificates"),
        (["--token-file", tmp_path / "missing"], "No such file"),
        (["--token-file", ""], "empty"),
        (["--token-file", empty], "no token"),
        (["--token-file", bare], "line 2"),
    ]:
        done = run("tensorslice-server", "--listen", "127.0.0.1:0", *flags, timeout=20)
        assert done.returncode != 0 and done.stderr.count("\n") == 1, done.stderr
        assert text in done.stderr and "Secret" not in done.stderr


@pytest.mark.parametrize(
    ("key", "warning"),
    [
        ("ed25519", "ED25519"),
        ("ec -pkeyopt ec_paramgen_curve:P-521", "P-521"),
        ("ec -pkeyopt ec_paramgen_curve:P-384", None),
        ("rsa:2048", None),
    ],
)
def test_a_key_that_locks_grpcio_out_gets_a_warning(start_server, authority, key, warning):
    pair = authority.issue("server", key=key)
    server = start_server("--tls-cert", pair.certificate, "--tls-key", pair.key)
    credentials = grpc.ssl_channel_credentials(authority.certificate.read_bytes())
    with grpc.secure_channel(server.address, credentials) as channel:
        if warning:
            assert refusal(health_of, channel).code == "UNAVAILABLE"
        else:
            assert health_of(channel) == "SERVING"
    server.stop()
    assert re.findall(r'cannot connect.* key="(.*)"', server.log()) == [warning] * bool(warning)
