"""tensorslice.open, which starts a server of the caller's own."""

import gc
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import programs
import pytest
from harness import about_the_client_alone, output_of, start_python
from waiting import eventually

import tensorslice

X = np.arange(12).reshape(3, 4)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{programs.BIN}:{os.environ['PATH']}")
    np.save(tmp_path / "x.npy", X)
    return tmp_path


def servers_of(folder):
    found = subprocess.run(["pgrep", "-f", "--", f"--data={folder}"], capture_output=True)
    return list(map(int, found.stdout.split()))


def test_it_serves_a_folder_or_a_file_until_it_is_closed(folder):
    for where in (folder, str(folder / "x.npy")):
        with tensorslice.open(where) as client:
            assert list(client) == ["x"] and np.array_equal(client["x"][1:], X[1:])
            with pytest.raises(tensorslice.PermissionDeniedError):
                client.upload("y", X)
            assert len(servers_of(folder)) == 1
        assert servers_of(folder) == []


def test_closing_it_leaves_no_process(folder):
    def children():
        return Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()

    before = children()
    with tensorslice.open(folder):
        assert children() != before
    assert children() == before


def test_a_tensor_keeps_its_server_alive(folder):
    tensor = tensorslice.open(folder, writable=True).upload("y", X)
    gc.collect()
    assert np.array_equal(tensor[...], X)
    del tensor
    gc.collect()
    assert servers_of(folder) == []


def test_it_listens_on_no_network(folder, monkeypatch):
    monkeypatch.setenv("TENSORSLICE_LISTEN", "127.0.0.1:0")
    monkeypatch.setenv("TENSORSLICE_METRICS_LISTEN", "127.0.0.1:0")
    with tensorslice.open(folder) as client:
        [server] = servers_of(folder)
        held = {os.readlink(link) for link in Path(f"/proc/{server}/fd").iterdir()}
        table = Path("/proc/net/unix").read_text().splitlines()
        unix = {f"socket:[{line.split()[6]}]" for line in table}
        assert set() < {target for target in held if target.startswith("socket:")} <= unix
        home = Path(client._route.settings.address.removeprefix("local:")).parent
        assert home.stat().st_mode & 0o077 == 0
    assert not home.exists()


def test_a_failed_start_is_in_the_servers_words(folder, monkeypatch):
    words = programs.run("tensorslice-server", "--data", folder / "absent").stderr.strip()
    with pytest.raises(tensorslice.UnavailableError) as caught:
        tensorslice.open(folder / "absent")
    assert "absent" in words and str(caught.value) == words
    monkeypatch.setenv("PATH", str(folder))
    with pytest.raises(tensorslice.UnavailableError, match=r"tensorslice\[server\]"):
        tensorslice.open(folder)


@about_the_client_alone
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_borrow_it(folder, method):
    script = """
        import multiprocessing, operator, sys, tensorslice
        with tensorslice.open(sys.argv[1]) as client:
            with multiprocessing.get_context(sys.argv[2]).Pool(2) as workers:
                [x] = workers.map(operator.itemgetter("x"), [client])
                print(*workers.map(operator.itemgetter((2, 3)), [x] * 3))
            print(client["x"][0, 1])
    """
    assert output_of(start_python(script, folder, method)) == "11 11 11\n1"
    assert servers_of(folder) == []


@pytest.mark.parametrize("victims", ["owner", "server and owner"])
def test_it_outlives_its_thread_and_leaves_nothing_of_a_killed_owner(folder, victims):
    script = """
        import concurrent.futures, sys, time, tensorslice
        with concurrent.futures.ThreadPoolExecutor() as threads:
            client = threads.submit(tensorslice.open, sys.argv[1]).result()
        time.sleep(0.3)
        print(client["x"][1, 1], flush=True)
        time.sleep(120)
    """
    (temporary := folder / "tmp").mkdir()
    with start_python(script, folder, env={"TMPDIR": str(temporary)}) as owner:
        assert owner.stdout.readline() == "5\n" and len(list(temporary.iterdir())) == 1
        [server] = servers_of(folder)
        if "server" in victims:
            os.kill(server, signal.SIGKILL)
        owner.send_signal(signal.SIGKILL)
    eventually(lambda: servers_of(folder) == [] and not any(temporary.iterdir()))
