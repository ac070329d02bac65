"""Who may read over HTTP, and what becomes of clients that misbehave."""

import re
import shutil
import signal
import socket
import ssl
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPSConnection, IncompleteRead
from random import Random

import numpy as np
import pytest
from certificates import Authority
from programs import SANITIZED, run
from watched import connect_socket, eventually
from web import FLAGS, Web

TOKEN = "r3ad-Secret"
DATA_PATHS = ["/slice/a", "/browse/", "/zarr/v2/a/0", "/zarr/v3/a/zarr.json"]


@pytest.fixture
def start(watch, tmp_path):
    """`huge` has 64 GiB."""
    (data := tmp_path / "data").mkdir()
    np.save(data / "a.npy", np.arange(5))
    np.lib.format.open_memmap(data / "huge.npy", "w+", "u1", (1 << 18, 1 << 18))

    def start(*flags, **options):
        server = watch("--data", data, *FLAGS, *flags, **options)
        return server, Web(server)

    return start


def request_for(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def all_from(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def test_all_but_the_page_needs_a_token(start, tmp_path):
    (tmp_path / "tokens").write_text(f"{TOKEN} read-only")
    server, web = start("--token-file", tmp_path / "tokens", "--log-level=debug", token=TOKEN)
    for path in DATA_PATHS:
        for headers in {}, {"Authorization": "Bearer wrong-Secret"}:
            assert web.get(path, headers).refusal.startswith("401 UNAUTHENTICATED")
        reply = web.get(path, {"Authorization": f"Bearer {TOKEN}", "X-Request-Id": "ours"})
        assert reply.status == 200
    assert web.get("/").status == 200
    calls = {"name": "tensorslice_calls_total", "method": "Zarr"}
    eventually(
        lambda: [server.metric(**calls, code=c) for c in ("OK", "UNAUTHENTICATED")] == [2, 4]
    )
    eventually(lambda: re.search("Slice.*http:127.0.0.1.*ours", server.log()))
    assert "Secret" not in server.log()


def test_mutual_tls_and_a_renewed_certificate(start, tmp_path):
    authority, later = Authority(tmp_path), Authority(tmp_path, "later")
    ours, user = authority.issue("server"), authority.issue("user")
    flags = ["--tls-cert", ours.certificate, "--tls-key", ours.key]
    server, web = start(*flags, "--tls-client-ca", authority.certificate)

    def is_served(trusted, pair):
        context = ssl.create_default_context(cafile=trusted.certificate)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if pair:
            context.load_cert_chain(pair.certificate, pair.key)
        with closing(HTTPSConnection(web.address, context=context, timeout=30)) as connection:
            with suppress(OSError):
                connection.request("GET", "/slice/huge?view=:9")
                return len(connection.getresponse().read()) == 128 + (9 << 18)
            return False

    assert is_served(authority, user)
    assert not is_served(authority, None) and not is_served(authority, later.issue("stranger"))
    with pytest.raises(OSError):
        web.get("/slice/a")
    renewed = later.issue("renewed")
    shutil.copy(renewed.certificate, ours.certificate)
    shutil.copy(renewed.key, ours.key)
    eventually(lambda: is_served(later, user))
    assert server.stop() == 0


def test_no_answer_to_an_unknown_host(start):
    _, web = start("--http-host", "Data.example.org")
    for host in "localhost:1", "127.0.0.1", "[::1]", "[::1]:80", "data.example.org:443":
        assert web.get("/slice/a", {"Host": host}).status == 200, host
    for host in "other.example", "localhost.other.example", "127.0.0.1.other.example:80", "":
        for path in "/", *DATA_PATHS:
            assert web.get(path, {"Host": host}).refusal.startswith("421 ACCESS_DENIED")


def test_other_sites_read_only_if_they_are_named(start):
    friend = {"Origin": "https://viewer.example", "Sec-Fetch-Site": "cross-site"}
    _, closed = start()
    _, web = start("--http-origin", "https://viewer.example/")
    strangers = [
        {"Origin": "https://viewer.example.other.example"},
        {"Origin": "null", "Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    ]
    for to, headers in (closed, friend), *((web, stranger) for stranger in strangers):
        reply = to.get("/slice/a", headers)
        assert reply.status == 403 and "Access-Control-Allow-Origin" not in reply.headers
    link = closed.get("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert link.status == 200 and "default-src 'self'" in link.headers["Content-Security-Policy"]
    assert closed.get("/slice/a").headers["Cross-Origin-Resource-Policy"] == "same-origin"
    for path in "/slice/a", "/zarr/v2/none/.zarray":
        assert web.get(path, friend).headers["Access-Control-Allow-Origin"] == friend["Origin"]
    assert "Range" in web.get("/slice/a", friend, "OPTIONS").headers["Access-Control-Allow-Headers"]


@pytest.mark.parametrize(
    "flag", ["--http-host=a:80", "--http-origin=a.org", "--http-origin=x://a/b"]
)
def test_a_rule_that_could_never_match_is_refused(flag):
    done = run("tensorslice-server", flag)
    assert done.returncode == 2 and "such as" in done.stderr


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01 nonsense\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nno colon\r\n\r\n", 400),
        (request_for("/" + "x" * 100_000), 431),
        (b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 100_000, 431),
        (b"PUT /slice/a HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n" + bytes(9999), 413),
        (b"GET / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n", 413),
        (b"DELETE /slice/a HTTP/1.0\r\nHost: localhost\r\n\r\n", 405),
        (b"GET /slice/a HTTP/1.1\r\nHos", 408),
    ],
    ids=range(8),
)
def test_a_faulty_request_is_refused_and_its_connection_closed(start, sent, status):
    _, web = start("--stall-timeout=1")
    with connect_socket(web.address) as connection:
        connection.sendall(sent)
        reply = all_from(connection)
    assert reply.startswith(b"HTTP/1.1 %d " % status) and b'"reason":' in reply


def test_requests_with_flipped_bytes(start):
    _, web = start()
    chance = Random(0)
    for _ in range(500):
        path = chance.choice([*DATA_PATHS, "/slice/a?view=[None].T&format=png&range=1,2"])
        sent = bytearray(request_for(path).replace(b"\r\n\r", b"\r\nRange: bytes=1-20\r\n\r"))
        sent[chance.randrange(len(sent))] = chance.choice([*b"%&=/.@-9 \0\xff"])
        with connect_socket(web.address) as connection:
            connection.sendall(sent)
            connection.shutdown(socket.SHUT_WR)
            with suppress(ConnectionResetError):  # One that has hung up may be dropped.
                assert re.match(rb"HTTP/1.1 [24]", all_from(connection)), sent


def test_one_connection_takes_many_requests_at_once(start):
    _, web = start()
    with connect_socket(web.address) as connection:
        sent = b"".join(request_for(f"/slice/a?view={i}&format=json") for i in range(6))
        connection.sendall(sent + b"HEAD / HTTP/1.0\r\nHost: localhost\r\n\r\n")
        reply = all_from(connection)
    assert re.findall(rb"HTTP/1.1 (\d+)", reply) == [b"200"] * 5 + [b"400", b"200"]
    assert re.findall(rb'"data":(\d)', reply) == [b"0", b"1", b"2", b"3", b"4"]


def test_silent_connections_give_way(start):
    server, web = start("--memory-limit=64MiB")
    with ExitStack() as stack:
        for _ in range(600):
            stack.enter_context(connect_socket(web.address)).sendall(b"GET /" + b"x" * 30_000)
        assert web.get("/slice/a").status == 200
        eventually(lambda: server.metric("process_open_fds") < 300)


@pytest.mark.parametrize("query", ["", "?format=csv", "?format=json"])
def test_readers_that_stall_are_ended_in_bounded_memory(start, query):
    server, web = start("--memory-limit=64MiB", "--stall-timeout=1")
    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(connect_socket(web.address)).sendall(
                request_for(f"/slice/huge{query}")
            )
        peak = 0
        while server.metric("tensorslice_calls_total", method="Slice") < 20:
            peak = max(peak, server.status("RssAnon"))
            time.sleep(0.05)
    assert SANITIZED or peak < 96 << 10
    stalled, refused = (server.metric(f"tensorslice_{n}_total") for n in ("stalled", "overloaded"))
    # TCP ends a connection first if an encoder is too slow to fill its buffers.
    cancelled = server.metric("tensorslice_calls_total", code="CANCELLED")
    assert (stalled > 0 or query) and refused < 20 and stalled + refused + cancelled == 20


@pytest.mark.parametrize("query", ["view=.sum()", "view=:9999&format=png", "format=csv"])
def test_hanging_up_cancels(start, query):
    server, web = start()
    with connect_socket(web.address) as connection:
        connection.sendall(request_for(f"/slice/huge?{query}"))
        eventually(lambda: server.metric("tensorslice_live_calls") == 1)
    eventually(lambda: server.metric("tensorslice_calls_total", code="CANCELLED") == 1)


@pytest.mark.parametrize("query", ["", "?format=csv"])
def test_a_failure_in_mid_body_cannot_be_taken_for_its_end(start, tmp_path, query):
    _, web = start()
    with closing(web.connect()) as connection:
        connection.request("GET", f"/slice/huge{query}")
        reply = connection.getresponse()
        (tmp_path / "data/huge.npy").write_bytes(b"")
        with pytest.raises((IncompleteRead, ConnectionResetError)):
            while reply.read(1 << 20):
                pass


def test_shutting_down_lets_a_reply_finish_and_ends_one_that_will_not(start):
    server, web = start("--shutdown-grace=3")
    with closing(web.connect()) as patient, connect_socket(web.address) as stuck:
        stuck.sendall(request_for("/slice/huge"))
        patient.request("GET", "/slice/huge?view=:200")
        reply = patient.getresponse()
        server.process.send_signal(signal.SIGTERM)
        assert len(reply.read()) == 128 + (200 << 18)
        assert server.process.wait(60) == 0
