"""What every client must do alike: retries, resuming, errors, addresses and tokens.

Each scenario runs with the blocking and the asyncio Python client, and with the C++ client, over
gRPC and over the local transport.
"""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import clients
import numpy as np
import pytest
from certificates import Authority
from clients import Failure
from grpc import StatusCode
from harness import LARGE, about_the_client_alone
from peers import MANIFEST, Relay, chunk, dead_address, message_field, refusal
from programs import Server

pytestmark = pytest.mark.usefixtures("large")

MIB = 1 << 20
DATA = LARGE.tobytes()
OK = b""  # An empty reply.
BROKEN = StatusCode.UNAVAILABLE
EXHAUSTED = StatusCode.RESOURCE_EXHAUSTED
UNKNOWN_FIELDS = b"\x48\x81\x01\x51" + bytes(8) + b"\x5d" + bytes(4) + message_field(12, b"new")


def overload(delay=None):
    return refusal(EXHAUSTED, "OVERLOADED", delay)


def listed(name, data_type):
    return message_field(1, message_field(1, name) + message_field(2, bytes([8, data_type])))


@pytest.fixture(params=clients.KINDS)
def connect(request, stack):
    kind = clients.KINDS[request.param]
    return lambda address, **options: stack.enter_context(
        kind(address, **{"timeout": 60} | options)
    )


def failure_of(call, *arguments, **options):
    with pytest.raises(Failure) as caught:
        call(*arguments, **options)
    return caught.value


@dataclass
class Script:
    """A server that has answered once gives `answers` to the attempts of one call."""

    verb: str
    answers: list
    attempts: int
    result: bytes | None = None
    code: str = "OK"
    reason: str | None = None
    text: str = ""
    options: dict = field(default_factory=dict)


def wrong_reply(replies, text):
    return Script("read", [replies], 1, code=None, reason="MALFORMED_MESSAGE", text=text)


SCRIPTS = {
    "a broken call is repeated": Script("server_info", [BROKEN, StatusCode.INTERNAL, OK], 3),
    "a broken deletion is not": Script("delete", [BROKEN], 1, code="UNAVAILABLE"),
    "nor is one server's health": Script("check_health", [BROKEN], 1, code="UNAVAILABLE"),
    "overload is waited out": Script("delete", [overload(0.05), overload(), OK], 3),
    "any refusal with a delay is": Script("delete", [refusal(EXHAUSTED, "NEW", 0.01), OK], 2),
    "a limit is final": Script(
        "server_info",
        [refusal(EXHAUSTED, "LIMIT_EXCEEDED")],
        1,
        None,
        EXHAUSTED.name,
        "LIMIT_EXCEEDED",
    ),
    "a failing disk is final": Script(
        "server_info", [refusal(StatusCode.INTERNAL, "IO_ERROR")], 1, None, "INTERNAL", "IO_ERROR"
    ),
    "an unknown reason is final": Script(
        "server_info", [refusal(StatusCode.INTERNAL, "OF_A_LATER_RELEASE")], 1, code="INTERNAL"
    ),
    "no window means one attempt": Script(
        "server_info",
        [overload()],
        1,
        None,
        EXHAUSTED.name,
        "OVERLOADED",
        options={"retry_window": 0},
    ),
    "a delay past the window": Script(
        "server_info", [overload(0.9)], 1, code=EXHAUSTED.name, options={"retry_window": 0.5}
    ),
    "a delay past the timeout": Script(
        "server_info",
        [overload(99)],
        1,
        code="DEADLINE_EXCEEDED",
        text="no time to try again",
        options={"retry_window": 999},
    ),
    "the window counts from the last progress": Script(
        "read",
        [*([MANIFEST, chunk(at, b"abcd"[at : at + 1]), BROKEN] for at in range(4)), [MANIFEST]],
        5,
        b"abcd",
        options={"retry_window": 1e-6},
    ),
    "unknown fields are passed over": Script(
        "read", [[MANIFEST + UNKNOWN_FIELDS, UNKNOWN_FIELDS + chunk(0, b"abcd")]], 1, b"abcd"
    ),
    "an unknown type hides no other tensor": Script(
        "names", [listed(b"a", 6) + listed(b"new", 99) + listed(b"z", 6)], 1, b"a z "
    ),
    "no reply": wrong_reply([], "ended early"),
    "too few bytes": wrong_reply([MANIFEST, chunk(0, b"abc")], "ended early"),
    "too many bytes": wrong_reply([MANIFEST, chunk(0, b"abcde")], "more bytes"),
    "no manifest": wrong_reply([chunk(0, b"abcd")], "out of order"),
    "a gap": wrong_reply([MANIFEST, chunk(2, b"cd")], "out of order"),
    "a reply cut short": wrong_reply([MANIFEST, chunk(0, b"abcd")[:-1]], "not parse"),
    "noise": wrong_reply([b"\xff"], "not parse"),
}


@pytest.mark.parametrize("title", SCRIPTS)
def test_against_a_scripted_server(connect, scripted, title):
    script = SCRIPTS[title]
    peer = scripted(OK, *script.answers)
    client = connect(peer.address, **script.options)
    client.server_info()
    call = getattr(client, script.verb)
    if script.code == "OK":
        assert (call("x") or None) == script.result
    else:
        failure = failure_of(call, "x")
        assert script.code in (None, failure.code) and script.reason in (None, failure.reason)
        assert script.text in failure.text
    assert len(peer.calls) == 1 + script.attempts


def test_retrying_backs_off_and_ends_with_the_window(connect, scripted):
    peer = scripted(OK, BROKEN)
    client = connect(peer.address, retry_window=0.2)
    client.server_info()
    started = time.monotonic()
    assert f"no answer from '{peer.address}'" in failure_of(client.server_info).text
    assert time.monotonic() - started >= 0.2 and 3 <= len(peer.calls) <= 8


def test_the_servers_delay_is_kept(connect, scripted):
    peer = scripted(overload(0.1), overload(0.1), OK)
    started = time.monotonic()
    connect(peer.address).delete("x")
    assert len(peer.calls) == 3 and time.monotonic() - started >= 0.2


def test_an_upload_keeps_its_id(connect, scripted):
    taken = refusal(StatusCode.ALREADY_EXISTS, "ALREADY_EXISTS")
    peer = scripted(OK, BROKEN, BROKEN, taken)
    client = connect(peer.address)
    client.server_info()
    assert failure_of(client.upload, "x", b"abcd").reason == "ALREADY_EXISTS"
    assert peer.calls[1:] == [peer.calls[1]] * 3


@pytest.mark.parametrize(
    ("verb", "name", "code", "reason"),
    [
        ("read", "missing", "NOT_FOUND", "NOT_FOUND"),
        ("read", "../large", "INVALID_ARGUMENT", "INVALID_NAME"),
        ("upload", "large", "ALREADY_EXISTS", "ALREADY_EXISTS"),
        ("delete", "missing", "NOT_FOUND", "NOT_FOUND"),
    ],
)
def test_a_refusal_keeps_its_code_reason_and_text(connect, server, verb, name, code, reason):
    failure = failure_of(getattr(connect(server.address, retry_window=0), verb), name, DATA)
    assert (failure.code, failure.reason) == (code, reason) and name in failure.text


# Resuming.


@pytest.fixture
def under_way():
    """A break discards what gRPC has buffered, so relays wait for this before they cut."""
    return threading.Event()


@pytest.fixture
def streaming(serve, data):
    """A server of the same data that sends even a local client its results."""
    return serve("--data", data, "--shared-memory-limit=0", "--chunk-size=256KiB")


def test_a_download_resumes_where_it_broke(connect, streaming, stack, under_way):
    cuts = [3 * MIB]
    relay = stack.enter_context(Relay(streaming.address, cuts, on_cut=lambda _: under_way.wait(60)))
    assert connect(relay.address).read("large", on_data=under_way.set) == DATA
    assert cuts == [] and relay.passed < len(DATA) + 2.9 * MIB


@pytest.mark.grpc_only
def test_a_download_resumes_on_another_replica(
    connect, server, data, start_server, stack, under_way
):
    def go_down(relay):
        under_way.wait(60)
        relay.refuse()

    cuts, replicas = [3 * MIB], (server, start_server("--data", data))
    relays = [stack.enter_context(Relay(each.address, cuts, on_cut=go_down)) for each in replicas]
    client = connect(",".join(relay.address for relay in relays))
    assert client.read("large", on_data=under_way.set) == DATA
    assert all(MIB < relay.passed < len(DATA) for relay in relays)


def test_resuming_never_mixes_versions(connect, streaming, blocking, stack, name, under_way):
    def replace(_):
        under_way.wait(60)
        blocking.upload(name, ~LARGE, replace=True)

    blocking.upload(name, LARGE)
    relay = stack.enter_context(Relay(streaming.address, [3 * MIB], on_cut=replace))
    failure = failure_of(connect(relay.address).read, name, on_data=under_way.set)
    assert failure.reason == "VERSION_MISMATCH"


@pytest.mark.parametrize("size", [MIB, 6_000_000], ids=["inline", "exchanged"])
def test_a_source_that_is_also_the_output_survives_a_retry(connect, serve, stack, under_way, size):
    server, cuts = serve("--chunk-size=64KiB", "--shared-memory-limit=0"), [size * 3 // 4]
    relay = stack.enter_context(Relay(server.address, cuts, on_cut=lambda _: under_way.wait(60)))
    result = connect(relay.address).reverse_in_place(data=DATA[:size], on_data=under_way.set)
    assert cuts == [] and result == DATA[:size][::-1]


def test_an_upload_is_repeated_even_as_a_first_call(connect, server, blocking, stack, name):
    cuts = [9 * MIB, 2 * MIB]
    relay = stack.enter_context(Relay(server.address, cuts, "server"))
    connect(relay.address).upload(name, 2 * DATA)
    assert cuts == [] and blocking.read(name).tobytes() == 2 * DATA


# Several servers.


@pytest.mark.grpc_only
def test_a_client_that_never_reached_a_server_fails_at_once(connect, stack):
    addresses = ",".join(stack.enter_context(dead_address()) for _ in range(2))
    client = connect(addresses, retry_window=1000)
    for call in client.server_info, client.upload:
        failure = failure_of(call, "x", DATA)
        assert failure.code == "UNAVAILABLE" and addresses in failure.text


def test_a_restarted_server_is_found(connect, start_server, data, tmp_path, transport):
    flags = "--data", data, "--local-listen", tmp_path / "local"
    first = start_server(*flags, listen=f"unix:{tmp_path}/s")
    address = first.address if transport == "grpc" else f"local:{tmp_path}/local"
    client = connect(address, retry_window=60)
    client.server_info()
    first.kill()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(start_server, *flags, listen=first.address)
        assert client.read("large") == DATA


def test_a_timeout_ends_a_call_to_a_frozen_server(connect, serve, stack):
    frozen = serve()
    stack.callback(frozen.process.send_signal, signal.SIGCONT)
    frozen.process.send_signal(signal.SIGSTOP)
    os.waitpid(frozen.process.pid, os.WUNTRACED)  # Until all of its threads have stopped.
    client = connect(frozen.address, timeout=0.2)
    for call in client.server_info, client.upload:
        assert failure_of(call, "x", DATA).code == "DEADLINE_EXCEEDED"


def test_tokens_are_checked(connect, serve, tmp_path):
    (tmp_path / "tokens").write_text("a-secret-of-some-length read-only")
    address = serve("--token-file", tmp_path / "tokens").address
    connect(address).check_health()
    assert failure_of(connect(address).server_info).reason == "UNAUTHENTICATED"
    client = connect(address, token="a-secret-of-some-length")
    assert failure_of(client.upload, "x", DATA).reason == "READ_ONLY_TOKEN"
    client.server_info()


@pytest.mark.grpc_only
def test_even_a_first_call_passes_over_dead_addresses(connect, server, stack):
    dead = stack.enter_context(dead_address())
    addresses = f"{dead}, {server.address},{dead},"
    for _ in range(4):
        connect(addresses).check_health()
        assert failure_of(connect(addresses).delete, "missing").reason == "NOT_FOUND"


@about_the_client_alone
@pytest.mark.grpc_only
def test_a_frozen_replica_is_passed_over(server, data, stack):
    """All kinds of client wait together. gRPC's own timeouts would pass the 15 s of each call."""

    def keep_calling(kind, knows_the_replica):
        with kind(f"{frozen.address},{server.address}", timeout=15) as client:
            for _ in range(20 if knows_the_replica else 0):
                client.read("large")
            all_ready.wait(60)
            for _ in range(4):
                assert client.read("large") == DATA

    frozen = Server("--data", data)
    stack.callback(frozen.kill)
    cases = [(kind, knows) for kind in clients.KINDS.values() for knows in (True, False)]
    all_ready = threading.Barrier(len(cases), lambda: frozen.process.send_signal(signal.SIGSTOP))
    with ThreadPoolExecutor(len(cases)) as pool:
        list(pool.map(keep_calling, *zip(*cases, strict=True)))


# Stripes.


@pytest.fixture(scope="module")
def huge(blocking):
    return blocking.upload("huge", np.tile(LARGE, (4, 1)))


@pytest.mark.grpc_only
@pytest.mark.usefixtures("huge")
def test_stripes_have_connections_of_their_own_and_each_resumes(connect, server, stack):
    cuts = [5 * MIB]
    relay = stack.enter_context(Relay(server.address, cuts))
    client = connect(relay.address, stripes=3)
    assert client.read("large") == DATA and client.read("huge") == 4 * DATA
    assert cuts == [] and relay.connections == 4 and relay.passed < 6 * len(DATA)


@pytest.mark.grpc_only
def test_stripes_never_mix_versions(connect, server, blocking, stack, name):
    def replace(_):
        blocking.upload(name, ~array, replace=True)

    array = np.tile(LARGE, (4, 1))
    blocking.upload(name, array)
    relay = stack.enter_context(Relay(server.address, [6 * MIB], on_cut=replace))
    failure = failure_of(connect(relay.address, stripes=2).read, name)
    assert failure.reason == "VERSION_MISMATCH"


@pytest.mark.grpc_only
def test_no_stripes_are_refused(connect, server):
    assert "stripes" in failure_of(connect(server.address, stripes=0).read, "x").text


# Addresses and tokens.


@pytest.mark.grpc_only
def test_what_is_wrong_with_a_local_address_is_named(connect, secure, start_server, tmp_path):
    missing = f"local:{tmp_path}/none"
    assert missing in failure_of(connect(missing).server_info).text
    assert "one of several" in failure_of(connect(f"127.0.0.1:1,{missing}").server_info).text
    assert "no TLS" in failure_of(connect(missing, ca=secure[1]).server_info).text
    start_server(listen=f"unix:{tmp_path}/grpc")
    assert "--local-listen" in failure_of(connect(f"local:{tmp_path}/grpc").server_info).text


@pytest.mark.parametrize("form", ["http://{}", "grpc://{}", "HTTP://{}/", " {} ", "dns:///{}"])
@pytest.mark.grpc_only
def test_an_address_may_be_a_url(connect, server, form):
    connect(form.format(server.address)).check_health()


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """A server with TLS, and its authority's certificate."""
    authority = Authority(tmp_path_factory.mktemp("certificates"))
    certificate, key = authority.issue("server")
    with Server("--tls-cert", certificate, "--tls-key", key) as running:
        yield running.address, authority.certificate


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
@pytest.mark.grpc_only
def test_a_secure_scheme_means_tls(connect, secure, server, scheme):
    address, ca = secure
    connect(f"{scheme}://{address}", ca=ca).check_health()
    for unproven in address, server.address:
        assert failure_of(connect(f"{scheme}://{unproven}").check_health).code == "UNAVAILABLE"


@pytest.mark.grpc_only
def test_a_plain_scheme_never_turns_tls_off(connect, secure, server):
    failure = failure_of(connect(f"http://{server.address}", ca=secure[1]).check_health)
    assert failure.code == "INVALID_ARGUMENT" and "https://" in failure.text


@pytest.mark.parametrize(
    "address", ["", ",", "http://", "http://127.0.0.1:1/a", "grpc://u@127.0.0.1"]
)
@pytest.mark.grpc_only
def test_a_malformed_address_is_named(connect, address):
    failure = failure_of(connect(address).check_health)
    assert failure.code == "INVALID_ARGUMENT" and f"the address '{address}'" in failure.text


@pytest.mark.parametrize(
    ("scheme", "port"), [("", 443), ("http://", 80), ("https://", 443), ("grpc://", 50051)]
)
@pytest.mark.grpc_only
def test_the_port_that_was_tried_is_named(connect, stack, scheme, port):
    try:  # Holding the port makes sure that the call reaches nobody else.
        stack.enter_context(dead_address("127.0.2.1", port))
    except OSError as error:
        pytest.skip(f"cannot hold port {port}: {error}")
    failure = failure_of(connect(f"{scheme}127.0.2.1").check_health)
    assert f"no port was given, so 127.0.2.1:{port} was tried" in failure.text


@pytest.mark.parametrize(
    "text",
    [
        "s3cret",
        "s3cret\n",
        "s3cret\r\n",
        "\ufeffs3cret\r\n",
        "# Rotated.\r\n\r\n  s3cret\tread-only\r\nother read-write\r\n",
        "# Rotated.\rs3cret\r",
        "# A page\fbreak\ns3cret\n",
    ],
)
def test_a_token_file_means_its_first_word(connect, scripted, tmp_path, text):
    (tmp_path / "token").write_bytes(text.encode())
    peer = scripted(OK)
    connect(peer.address, token_file=tmp_path / "token").server_info()
    assert peer.calls[0][1]["authorization"] == "Bearer s3cret"


@pytest.mark.parametrize(
    ("text", "cause"), [("# Nothing.\r\n", "holds no token"), ("s3cret\xa0\n", "printable ASCII")]
)
def test_a_bad_token_is_refused_and_not_shown(connect, server, tmp_path, text, cause):
    (tmp_path / "token").write_bytes(text.encode())
    failure = failure_of(connect(server.address, token_file=tmp_path / "token").server_info)
    assert failure.code == "INVALID_ARGUMENT" and cause in failure.text
    assert "s3cret" not in failure.text
