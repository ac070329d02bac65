"""Three servers on one directory, for a client that has the list of their addresses."""

import json
from contextlib import ExitStack

import numpy as np
import programs
import pytest
import replicas
from command import assert_fails
from replicas import Replica, addresses, download, run


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def three(data):
    with ExitStack() as stack:
        flags = ["--writable", "--chunk-size=64KiB"]
        yield [stack.enter_context(Replica(number, data, *flags)) for number in (1, 2, 3)]


def test_what_is_written_through_one_is_seen_through_the_others(three, tmp_path):
    for turn, writer in enumerate(three):
        np.save(tmp_path / "new.npy", np.arange(1000) + turn)
        run(writer.address, "put", "--replace", "shared", tmp_path / "new.npy")
        for reader in three:
            assert np.array_equal(download(reader.address, "shared"), np.arange(1000) + turn)
    run(three[0].address, "rm", "shared")
    gone = programs.run("tensorslice", "--server", three[1].address, "info", "shared")
    assert_fails(gone, "shared")


def test_restarts_and_a_kill_fail_no_call(three):
    replicas.check_restarts_and_a_kill_go_unnoticed(addresses(three), three, presets="patches")


def test_without_failover_the_load_tester_reports_a_kill(three):
    with replicas.under_load(addresses(three), three, "inline", failover=False) as report:
        replicas.kill_with_calls_under_way(three[0])
        three[1].await_calls()
    assert [part["errors"] > 0 for part in report["servers"]] == [True, False, False]


def test_a_download_resumes_on_another_replica(three, data):
    replicas.check_a_download_resumes_on_another(addresses(three), three, data)


def test_copies_agree_on_versions_if_they_are_immutable(start_server, tmp_path):
    def version_in(folder, array, *flags):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "a.npy", array)
        server = start_server("--data", tmp_path / folder, *flags)
        return server, json.loads(run(server.address, "info", "a", "--json"))["version"]

    array = np.arange(100_000)
    _, version = version_in("first", array, "--immutable")
    assert version_in("copy", array, "--immutable")[1] == version
    assert version_in("other", array + 1, "--immutable")[1] != version
    mutable, _ = version_in("mutable", array)
    assert_fails(mutable.command("slice", "a", "0", "--if-version", version), "has version")
