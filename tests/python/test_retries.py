"""What only the Python clients do on failures. test_scenarios.py has what all clients do."""

import os
import threading
from collections import Counter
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


@pytest.mark.parametrize("side", ["client", "server"])
def test_an_exchange_starts_over_but_delivers_once(connect, server, stack, side):
    cuts = [3 * MIB]
    client = connect(stack.enter_context(Relay(server.address, cuts, side)).address)
    client.check_health()
    chunks = client.stream([(LARGE, np.s_[::-1])])
    assert_same(np.concatenate([chunk.values for chunk in chunks]), LARGE[::-1].reshape(-1))
    assert cuts == []


def test_an_early_refusal_of_an_upload_is_not_taken_for_a_break(connect, server):
    client = connect(server.address, retry_window=0)
    for _ in range(30):
        with pytest.raises(FileExistsError):
            client.upload("cube", LARGE)


def test_a_call_keeps_its_request_id(connect, stack):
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
def test_the_class_of_an_error_that_is_not_retried(connect, stack, status, options, kind):
    peer = stack.enter_context(Scripted(status))
    with pytest.raises(tensorslice.Error) as error:
        connect(peer.address, **options).server_info()
    assert error.type is kind and len(peer.calls) == 1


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
@pytest.mark.grpc_only
def test_loopback_passes_a_proxy_by(server, stack):
    script = "import sys, tensorslice; print(tensorslice.connect(sys.argv[1])['cube'].shape)"
    env = {"http_proxy": f"http://{stack.enter_context(dead_address())}", "no_proxy": ""}
    assert output_of(start_python(script, server.address, env=env)) == "(4, 5, 6)"
