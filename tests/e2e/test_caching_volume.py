"""Two replicas on a volume that caches look-ups for each of them, as NFS does: bindfs."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from command import assert_fails, output_of
from programs import Server
from watched import eventually

CACHING = "entry_timeout=600,negative_timeout=600,attr_timeout=600,hard_remove"


@contextmanager
def mounted(volume, place):
    place.mkdir()
    flags = ["-f", "--no-allow-other", "--multithreaded", "--enable-lock-forwarding", "-o", CACHING]
    with subprocess.Popen(["bindfs", *flags, volume, place]) as daemon:
        try:
            eventually(lambda: os.path.ismount(place) or daemon.poll() is not None)
            if daemon.poll() is not None:
                pytest.skip("mounting FUSE is not allowed here")
            yield place
        finally:
            daemon.terminate()


@pytest.fixture
def replicas(tmp_path):
    """For each, a function that runs the command."""
    if not shutil.which("bindfs"):
        pytest.skip("bindfs is not installed")
    (tmp_path / "volume").mkdir()
    for value in range(3):
        np.save(tmp_path / f"{value}.npy", value)
    with ExitStack() as stack:
        places = [stack.enter_context(mounted(tmp_path / "volume", tmp_path / n)) for n in "ab"]
        servers = [stack.enter_context(Server("--data", place, "--writable")) for place in places]
        yield [
            lambda *line, server=server: server.command(*line, cwd=tmp_path) for server in servers
        ]


def put(run, *arguments):
    return json.loads(output_of(run("put", "d/x", *arguments, "--json")))["version"]


@pytest.mark.parametrize("line", [("put", "d/x", "2.npy"), ("rm", "d/x")])
def test_a_stale_version_is_refused(replicas, line):
    first, second = replicas
    old = put(first, "0.npy")
    assert output_of(second("slice", "d/x", "...")) == "0\n"
    new = put(first, "1.npy", "--if-version", old)
    assert_fails(second(*line, "--if-version", old), old, new)
    assert output_of(first("slice", "d/x", "...")) == "1\n"
    assert second(*line, "--if-version", new).returncode == 0


def test_a_name_that_was_missing_is_not_taken_twice(replicas):
    first, second = replicas
    assert_fails(second("info", "d/x"), "no tensor")
    version = put(first, "0.npy")
    assert_fails(second("put", "d/x", "1.npy"), "exists")
    output_of(first("rm", "d/x"))
    assert_fails(second("put", "d/x", "1.npy", "--if-version", version), "does not exist")
