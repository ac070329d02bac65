"""Broken connections, overload, and several servers."""

import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import grpc
import numpy as np
import pytest
from harness import CUBE, LARGE, about_the_client_alone, assert_same, output_of, start_python
from peers import Relay, Scripted, dead_address, name_server, refusal

import tensorslice

pytestmark = pytest.mark.usefixtures("cube", "large")

MIB = 1 << 20
EXHAUSTED = grpc.StatusCode.RESOURCE_EXHAUSTED
EMPTY_REPLY = [b""]


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


# Of one source, and one result that is uint8 (4,).
MANIFEST = field(1, field(1, b"v") + field(2, b"\x08\x06" + field(2, b"\x04")))


def chunk(offset, data):
    return field(2, bytes([8, offset]) + field(2, data))


@pytest.fixture
def under_way():
    """A break discards what gRPC has buffered, so relays wait for this before they cut."""
    return threading.Event()


def test_a_download_resumes_where_it_broke(connect, server, stack, under_way):
    cuts = [3 * MIB]
    relay = stack.enter_context(Relay(server.address, cuts, on_cut=lambda _: under_way.wait(60)))
    first, second = connect(relay.address).run(
        [("large", ...), ("cube", ...)], on_progress=lambda _: under_way.set()
    )
    assert_same(first, LARGE)
    assert_same(second, CUBE)
    assert cuts == [] and relay.passed < LARGE.nbytes + 2.9 * MIB


def test_a_download_resumes_on_another_replica(
    connect, server, data, start_server, stack, under_way
):
    def go_down(relay):
        under_way.wait(60)
        relay.refuse()

    cuts, chunks = [3 * MIB], []
    replicas = server, start_server("--data", data)
    relays = [stack.enter_context(Relay(each.address, cuts, on_cut=go_down)) for each in replicas]
    for each in connect(",".join(relay.address for relay in relays)).stream([("large", ...)]):
        under_way.set()
        chunks.append(each.values)
    assert_same(np.concatenate(chunks), LARGE.reshape(-1))
    assert all(MIB < relay.passed < LARGE.nbytes for relay in relays)


def test_resuming_never_mixes_versions(connect, server, blocking, stack, name, under_way):
    def replace(_):
        under_way.wait(60)
        blocking.upload(name, ~LARGE, replace=True)

    blocking.upload(name, LARGE)
    relay = stack.enter_context(Relay(server.address, [3 * MIB], on_cut=replace))
    with pytest.raises(tensorslice.VersionError):
        connect(relay.address).run([(name, ...)], on_manifest=lambda _: under_way.set())


@pytest.mark.parametrize("side", ["client", "server"])
def test_an_exchange_starts_over_but_delivers_once(connect, server, stack, side):
    cuts = [3 * MIB]
    client = connect(stack.enter_context(Relay(server.address, cuts, side)).address)
    client.check_health()
    chunks = client.stream([(LARGE, np.s_[::-1])])
    assert_same(np.concatenate([chunk.values for chunk in chunks]), LARGE[::-1].reshape(-1))
    assert cuts == []


def test_a_source_that_is_also_out_survives_starting_over(connect, server, stack, under_way):
    relay = stack.enter_context(
        Relay(server.address, [3 * MIB], on_cut=lambda _: under_way.wait(60))
    )
    array = LARGE.copy()
    connect(relay.address).read(
        array, np.s_[::-1], out=array, on_progress=lambda now: now.received and under_way.set()
    )
    assert_same(array, LARGE[::-1])


def test_an_early_refusal_of_an_upload_is_not_taken_for_a_break(connect, server):
    client = connect(server.address, retry_window=0)
    for _ in range(30):
        with pytest.raises(FileExistsError):
            client.upload("cube", LARGE)


def test_an_upload_is_repeated_even_as_a_first_call(connect, server, blocking, stack, name):
    cuts, array = [9 * MIB, 2 * MIB], np.stack([LARGE, ~LARGE])
    connect(stack.enter_context(Relay(server.address, cuts, "server")).address).upload(name, array)
    assert_same(blocking.read(name), array)
    assert cuts == []


def test_an_upload_keeps_its_id_and_a_call_its_request_id(connect, stack):
    broken = grpc.StatusCode.UNAVAILABLE
    refused = refusal(grpc.StatusCode.ALREADY_EXISTS, "ALREADY_EXISTS")
    peer = stack.enter_context(Scripted(EMPTY_REPLY, broken, broken, refused))
    client = connect(peer.address)
    client.server_info()
    with pytest.raises(FileExistsError) as error:
        client.upload("x", CUBE)
    earlier, *attempts = peer.calls
    assert attempts == [attempts[0]] * 3
    assert attempts[0][1]["x-request-id"] == error.value.request_id != earlier[1]["x-request-id"]


def test_deleting_and_health_are_not_repeated(connect, stack):
    peer = stack.enter_context(Scripted(EMPTY_REPLY, grpc.StatusCode.UNAVAILABLE))
    client = connect(peer.address)
    client.server_info()
    for call in lambda: client.delete("x"), client.check_health:
        with pytest.raises(ConnectionError):
            call()
    assert [method for method, *_ in peer.calls[1:]] == ["DeleteTensor", "Check"]


def test_overload_is_waited_out(connect, stack):
    overloaded = refusal(EXHAUSTED, "OVERLOADED", delay=0.1)
    peer = stack.enter_context(Scripted(overloaded, overloaded, EMPTY_REPLY))
    started = time.monotonic()
    connect(peer.address).delete("x")
    assert len(peer.calls) == 3 and time.monotonic() - started >= 0.2


def test_a_real_overload_is_waited_out(connect, start_server, stack):
    server = start_server("--memory-limit", "64MiB")
    hog = stack.enter_context(tensorslice.connect(server.address, retry_window=0))
    impatient, held = connect(server.address, retry_window=0), []
    with pytest.raises(tensorslice.UnavailableError) as error:
        for _ in range(100):  # Each stream that is not read holds on to its buffers.
            held.append(hog.stream([tensorslice.Range(0, 2**50)], timeout=60))
            impatient.upload("x", CUBE, replace=True)
            next(held[-1])
    assert error.value.reason == "OVERLOADED"

    patient = connect(server.address, retry_window=60)
    threading.Timer(0.2, hog.close).start()
    assert_same(patient.upload("y", LARGE)[...], LARGE)


@pytest.mark.parametrize(
    ("status", "options", "kind"),
    [
        (refusal(EXHAUSTED, "LIMIT_EXCEEDED"), {}, tensorslice.Error),
        (refusal(grpc.StatusCode.INTERNAL, "IO_ERROR"), {}, tensorslice.Error),
        (refusal(grpc.StatusCode.INTERNAL, "OF_A_LATER_RELEASE"), {}, tensorslice.Error),
        (refusal(EXHAUSTED, "OVERLOADED"), {"retry_window": 0}, tensorslice.UnavailableError),
        (
            refusal(EXHAUSTED, "OVERLOADED", 0.9),
            {"retry_window": 0.5},
            tensorslice.UnavailableError,
        ),
        (refusal(EXHAUSTED, "OVERLOADED", 99), {"retry_window": 999}, tensorslice.DeadlineError),
    ],
)
def test_what_is_not_retried(connect, stack, status, options, kind):
    peer = stack.enter_context(Scripted(status))
    with pytest.raises(tensorslice.Error) as error:
        connect(peer.address, **options).server_info()
    assert error.type is kind and len(peer.calls) == 1


def test_retrying_backs_off_and_ends_with_the_window(connect, stack):
    peer = stack.enter_context(Scripted(EMPTY_REPLY, grpc.StatusCode.UNAVAILABLE))
    client = connect(peer.address, retry_window=0.2)
    client.server_info()
    started = time.monotonic()
    with pytest.raises(ConnectionError, match="no answer from"):
        client.server_info()
    assert time.monotonic() - started >= 0.2 and 3 <= len(peer.calls) <= 8


def test_the_window_counts_from_the_last_progress(connect, stack):
    broken = grpc.StatusCode.UNAVAILABLE
    parts = [[MANIFEST, chunk(at, b"abcd"[at : at + 1]), broken] for at in range(4)]
    peer = stack.enter_context(Scripted(*parts, [MANIFEST]))
    assert connect(peer.address, retry_window=1e-9).read("x").tobytes() == b"abcd"


def test_a_client_that_never_reached_a_server_fails_at_once(connect, stack):
    addresses = ",".join(stack.enter_context(dead_address()) for _ in range(2))
    client = connect(addresses, retry_window=1000)
    for call in client.server_info, lambda: client.upload("x", LARGE):
        with pytest.raises(tensorslice.UnavailableError, match=addresses):
            call()


def test_a_restarted_server_is_found(connect, start_server, data, tmp_path):
    address = f"unix:{tmp_path}/s"
    first = start_server("--data", data, listen=address)
    remote = connect(address, retry_window=60).open("cube")
    first.kill()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(start_server, "--data", data, listen=address)
        assert_same(remote[1], CUBE[1])


def test_calls_take_turns_and_pass_over_dead_addresses(connect, stack):
    peers = [stack.enter_context(Scripted(EMPTY_REPLY)) for _ in range(2)]
    live = ", ".join(peer.address for peer in peers)
    client = connect(live)
    for _ in range(6):
        client.server_info()
    assert [len(peer.calls) for peer in peers] == [3, 3]
    client = connect(f"{stack.enter_context(dead_address())},{live}")
    for _ in range(6):
        client.server_info()
    assert sum(len(peer.calls) for peer in peers) == 12
    for _ in range(3):
        client.delete("x")


def test_calls_take_turns_over_the_addresses_of_a_name(connect, start_server, stack):
    """The servers are told apart by their numbers of threads."""
    first = start_server("--threads", 1, listen="127.0.0.2:0")
    port = first.address.rpartition(":")[2]
    start_server("--threads", 2, listen=f"127.0.0.3:{port}")
    resolver = stack.enter_context(name_server(["127.0.0.2", "127.0.0.3"]))
    stack.enter_context(mock.patch.dict(os.environ, no_grpc_proxy="replicas.test"))
    client = connect(f"dns://{resolver}/replicas.test:{port}")

    def served_by(calls):
        return Counter(client.server_info().threads for _ in range(calls))

    assert any(len(served_by(2)) == 2 for _ in range(5000))  # Once both are connected.
    assert served_by(10) == {1: 5, 2: 5}
    first.kill()
    assert served_by(4) == {2: 4}


@about_the_client_alone
def test_loopback_passes_a_proxy_by(server, stack):
    script = "import sys, tensorslice; print(tensorslice.connect(sys.argv[1])['cube'].shape)"
    env = {"http_proxy": f"http://{stack.enter_context(dead_address())}", "no_proxy": ""}
    assert output_of(start_python(script, server.address, env=env)) == "(4, 5, 6)"


def test_fields_of_a_later_release_are_passed_over(connect, stack):
    unknown = b"\x48\x81\x01" + b"\x51" + bytes(8) + b"\x5d" + bytes(4) + field(12, b"new")
    peer = stack.enter_context(Scripted([MANIFEST + unknown, unknown + chunk(0, b"abcd")]))
    assert connect(peer.address).read("x").tobytes() == b"abcd"


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([], "ended early"),
        ([MANIFEST, chunk(0, b"abc")], "ended early"),
        ([chunk(0, b"abcd")], "out of order"),
        ([MANIFEST, chunk(2, b"cd")], "out of order"),
        ([MANIFEST, chunk(0, b"abcde")], "more bytes"),
        ([MANIFEST, chunk(0, b"abcd")[:-1]], "does not parse"),
        ([b"\xff"], "does not parse"),
    ],
)
def test_a_wrong_reply_is_never_taken_for_a_result(connect, stack, replies, cause):
    with pytest.raises(tensorslice.Error, match=cause):
        connect(stack.enter_context(Scripted(replies)).address).read("x")
