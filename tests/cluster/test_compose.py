"""The Compose file, and real nginx with its command line and configuration."""

import filecmp
import shutil
import time
from pathlib import Path

import numpy as np
import programs
import pytest
import replicas
import stock
import tools
import waiting
from command import assert_fails
from replicas import Replica, assert_unharmed, download, run, running, under_load
from watched import eventually


def test_the_file_is_valid_and_publishes_only_on_loopback(data):
    services = tools.compose(DATA=str(data))["services"]
    assert services["tensorslice"]["deploy"]["replicas"] == 2
    assert Path(services["tensorslice"]["build"]["context"]) == programs.ROOT
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        binds = [volume for volume in service["volumes"] if volume["type"] == "bind"]
        assert all(Path(volume["source"]).exists() for volume in binds)


def test_it_asks_for_the_directory():
    done = tools.attempt(*tools.COMPOSE, "config", env={"DATA": ""})
    assert done.returncode != 0 and "set DATA" in done.stderr


def test_by_default_the_replicas_take_no_uploads(data, tmp_path):
    settings = tools.compose(DATA=str(data))["services"]["tensorslice"]["environment"]
    np.save(tmp_path / "a.npy", np.arange(3))
    with Replica(1, data, env=settings) as replica:
        assert_fails(replica.server.command("put", "a", tmp_path / "a.npy"), "--writable")


def test_the_job_reaches_the_sidecar_through_their_volume(data, tmp_path):
    services = tools.compose(DATA=str(data), COMPOSE_PROFILES="sidecar")["services"]
    np.save(data / "a.npy", np.arange(3))
    [shared] = services["job"]["volumes"]
    assert shared in services["sidecar"]["volumes"]

    def mounted(text):
        return text.replace(shared["target"], str(tmp_path))

    settings = {name: mounted(value) for name, value in services["sidecar"]["environment"].items()}
    with programs.Server("--data", data, env=settings) as server:
        done = programs.run(*map(mounted, services["job"]["entrypoint"]))
        assert done.returncode == 0 and done.stdout == server.command("ls").stdout != ""


@pytest.fixture
def nginx(three, data, tmp_path):
    """Its address. It runs as the Compose file's user, with the mounts' paths filled in."""
    service = tools.compose(DATA=str(data))["services"]["nginx"]
    paths = {volume["target"]: volume["source"] for volume in service["volumes"]}
    paths |= dict.fromkeys(service["tmpfs"], tmp_path)
    user, group = service["user"].split(":")
    line = ["unshare", f"--map-user={user}", f"--map-group={group}"]
    line += [paths.get(word, word) for word in service["entrypoint"]]
    port = service["ports"][0]["target"]
    with waiting.service(line, port=("127.0.0.1", port)):
        address = f"127.0.0.1:{port}"
        health = ["tensorslice", "--server", address, "health"]
        eventually(lambda: programs.run(*health).returncode == 0)
        yield address


def test_http_is_off_until_it_is_asked_for(nginx, three, data):
    services = tools.compose(DATA=str(data), HTTP="1")["services"]
    port = services["nginx"]["ports"][1]
    url = f"http://127.0.0.1:{port['target']}/slice/a?format=csv"
    np.save(data / "a.npy", np.arange(3))
    assert port["published"] == "8080" and not tools.answers(url)
    address = services["tensorslice"]["environment"]["TENSORSLICE_HTTP_LISTEN"]
    with programs.Server("--data", data, "--http-listen", address):
        eventually(lambda: tools.answers(url))
        assert tools.fetch(url) == "0\n1\n2\n"


def test_restarts_and_a_kill_fail_no_call(nginx, three):
    replicas.check_restarts_and_a_kill_go_unnoticed(nginx, three)


def test_restarts_and_a_kill_spoil_no_byte(nginx, three):
    replicas.check_every_byte_through_restarts_and_a_kill(nginx, three)


def test_a_frozen_replica_is_passed_over(nginx, three):
    replicas.check_a_frozen_replica_delays_no_call_for_long(nginx, three)


def test_a_slow_call_is_not_taken_for_a_frozen_replica(nginx):
    def messages():
        yield stock.store_pb.UploadRequest(header={"name": "a", "spec": stock.spec("u1", [1])})
        time.sleep(10)
        yield stock.store_pb.UploadRequest(data=b"a")

    assert stock.Client(nginx).store.Upload(messages(), timeout=60).tensor.name == "a"


def test_a_download_resumes_on_another_replica(nginx, three, data):
    replicas.check_a_download_resumes_on_another(nginx, three, data)


def test_nginx_finds_a_new_replica(nginx, three, start_replica, publish):
    with under_load(nginx, three) as report:
        new = start_replica(4)
        publish([*three, new])
        new.await_calls()
    assert_unharmed(report)


def test_refusals_keep_their_text(nginx, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(64 << 20, np.uint8))
    run(nginx, "put", "a", tmp_path / "a.npy")
    command = ["tensorslice", "--server", nginx]
    assert_fails(programs.run(*command, "slice", "a", "99999999"), "99999999")
    # This one comes while the client is still sending.
    assert_fails(programs.run(*command, "put", "a", tmp_path / "a.npy"), "exists")


def test_a_large_input_is_exchanged(nginx, tmp_path):
    array = np.arange(10 << 20, dtype=np.uint32)
    np.save(tmp_path / "a.npy", array)
    assert np.array_equal(download(nginx, f"@{tmp_path}/a.npy"), array)


@pytest.fixture(scope="module")
def gibibyte(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gibibyte")
    np.save(folder / "a.npy", np.arange(1 << 27, dtype=np.uint64))
    yield folder / "a.npy"
    shutil.rmtree(folder)


def assert_stored(address, name, file, tmp_path):
    run(address, "slice", name, "...", "-o", tmp_path / "copy.npy")
    assert filecmp.cmp(file, tmp_path / "copy.npy", shallow=False)


def test_a_gibibyte_goes_in_through_one_replica_and_out_through_another(
    nginx, three, gibibyte, tmp_path
):
    run(nginx, "put", "large", gibibyte)
    (writer,) = (one for one in three if one.metric("tensorslice_received_bytes_total") >= 1 << 30)
    assert writer.server.stop() == 0
    assert_stored(nginx, "large", gibibyte, tmp_path)


def test_an_upload_whose_replica_is_killed_starts_again_on_another(
    nginx, three, gibibyte, tmp_path
):
    def received(replica):
        return replica.metric("tensorslice_received_bytes_total")

    with running(nginx, "put", "large", gibibyte) as put:
        (writer,) = eventually(lambda: [one for one in three if received(one) > 1 << 20])
        writer.server.kill()
        assert put.wait(120) == 0, put.stderr.read()
    assert max(received(one) for one in three if one is not writer) >= 1 << 30
    assert_stored(nginx, "large", gibibyte, tmp_path)
