"""The HDF5 helper and its workers: their confinement, their memory and their ends."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import h5py
import programs
import pytest
from served import assert_same, assert_says, counting
from waiting import eventually

import tensorslice

ARRAY = counting((20, 10), "f8")


def write_sample(path):
    """`x` has too many chunks for their places to come with its description."""
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=ARRAY, chunks=(1, 1))


def write_many_datasets(path, count):
    with h5py.File(path, "w") as file:
        for i in range(count):
            file[f"dataset{i}"] = [i]


def of_process(pid, name):
    """What /proc says, or nothing once the process has gone."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_text()
    return ""


def children(pid):
    tasks = [f"task/{task.name}/children" for task in Path(f"/proc/{pid}/task").iterdir()]
    return [int(child) for task in tasks for child in of_process(pid, task).split()]


def is_alive(pid):
    return of_process(pid, "stat").rpartition(")")[2].split()[:1] not in ([], ["Z"])


def processes(served):
    """The helper, and then its workers from the oldest on. The newest is a spare."""
    helpers = children(served.server.process.pid)
    return helpers + [int(worker) for h in helpers for worker in workers_of(h)]


def workers_of(helper):
    return of_process(helper, f"task/{helper}/children").split()


def freeze(served):
    """Stops the worker that has read the first file, and returns it."""
    worker = processes(served)[1]
    os.kill(worker, signal.SIGSTOP)
    eventually(lambda: ") T " in of_process(worker, "stat"))
    return worker


def ask_a_frozen_worker(served, threads):
    """Returns the worker, and the future of the refusal of a call that waits for it."""
    served["f/x"]
    worker = freeze(served)
    refusal = threads.submit(served.refusal, "f/x")
    eventually(lambda: refusal.done() or served.metric("tasks"))
    with pytest.raises(TimeoutError):
        refusal.result(0.2)
    return worker, refusal


@pytest.mark.parametrize(
    ("ending", "words"),
    [(signal.SIGSEGV, "crashed"), (signal.SIGPROF, "no progress"), (signal.SIGKILL, "was killed")],
)
def test_a_worker_that_dies_in_mid_call(serve, tmp_path, ending, words):
    write_sample(tmp_path / "f.h5")
    served = serve()
    with ThreadPoolExecutor() as threads:
        worker, refusal = ask_a_frozen_worker(served, threads)
        os.kill(worker, ending)
        if ending != signal.SIGKILL:
            os.kill(worker, signal.SIGCONT)
        assert_says(refusal.result(), "'f.h5'", words)
    assert_same(served["f/x"][...], ARRAY)


@pytest.mark.parametrize("ignored", [signal.SIGCHLD, signal.SIGPROF])
def test_a_worker_runs_out_of_time_whatever_the_servers_parent_ignores(serve, tmp_path, ignored):
    write_sample(tmp_path / "f.h5")
    before = signal.signal(ignored, signal.SIG_IGN)
    try:
        served = serve()
    finally:
        signal.signal(ignored, before)
    with ThreadPoolExecutor() as threads:
        worker, refusal = ask_a_frozen_worker(served, threads)
        os.kill(worker, signal.SIGPROF)
        os.kill(worker, signal.SIGCONT)
        assert_says(refusal.result(), "'f.h5'", "no progress")


def test_a_worker_is_confined(serve, tmp_path):
    write_sample(tmp_path / "f.h5")
    served = serve(env={"AWS_SECRET_ACCESS_KEY": "hidden"})
    served["f/x"]
    worker = processes(served)[1]
    assert os.listdir(f"/proc/{worker}/fd") == ["0"]
    assert b"hidden" not in Path(f"/proc/{worker}/environ").read_bytes()
    assert "Seccomp:\t2" in of_process(worker, "status")
    lines = of_process(worker, "limits").splitlines()
    limits = {line[:26].strip(): line[26:].split()[1] for line in lines}
    assert limits["Max open files"] == "0" and limits["Max address space"] != "unlimited"


def test_a_helper_that_was_killed_is_replaced(serve, tmp_path):
    write_sample(tmp_path / "f.h5")
    served = serve()
    served["f/x"]
    eventually(lambda: len(processes(served)) == 3)
    before = processes(served)
    os.kill(before[0], signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, before)))
    assert_same(served["f/x"][...], ARRAY)


def test_a_server_without_its_helper_says_so(tmp_path):
    write_sample(tmp_path / "f.h5")
    alone = shutil.copy(programs.BIN / "tensorslice-server", tmp_path)
    with programs.Server("--data", tmp_path, program=alone) as server:
        assert_says(server.command("info", "f/x").stderr, "tensorslice-hdf5", "cannot be started")
        shutil.copy(programs.BIN / "tensorslice-hdf5", tmp_path)
        assert server.command("info", "f/x").returncode == 0


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_no_process_outlives_the_server(serve, tmp_path, ending):
    """A frozen worker stands for one that is busy, and so does not look at its socket."""
    write_sample(tmp_path / "f.h5")
    served = serve()
    served["f/x"]
    freeze(served)
    before = processes(served)
    getattr(served.server, ending)()
    eventually(lambda: not any(map(is_alive, before)))


def test_a_cancelled_call_ends_its_worker(serve, tmp_path):
    write_sample(tmp_path / "f.h5")
    served = serve()
    served["f/x"]
    worker = freeze(served)
    with pytest.raises(tensorslice.Error, match=r"(?i)deadline|time"):
        served.client.read("f/x", timeout=0.3)
    eventually(lambda: not is_alive(worker) and served.metric("tasks") == 0)
    assert_same(served["f/x"][...], ARRAY)


def test_a_call_that_waits_for_a_worker_can_be_cancelled(serve, tmp_path):
    """This limit leaves room for three workers, and all hang."""
    for name in "abcd":
        write_sample(tmp_path / f"{name}.h5")
    served = serve("--memory-limit=64MiB")
    served["a/x"], served["b/x"], served["c/x"]
    frozen = processes(served)[1:4]
    for worker in frozen:
        os.kill(worker, signal.SIGSTOP)
    with ThreadPoolExecutor(4) as threads:
        reads = [threads.submit(served.client.read, f"{name}/x") for name in "abc"]
        try:
            eventually(lambda: served.metric("tasks") == 3)
            with pytest.raises(TimeoutError):
                reads[0].result(0.2)
            with pytest.raises(tensorslice.Error, match=r"(?i)deadline|time"):
                served.client.read("d/x", timeout=0.3)
            eventually(lambda: served.metric("tasks") == 3)
            reads.append(threads.submit(served.client.read, "d/x"))
        finally:
            for worker in frozen:
                os.kill(worker, signal.SIGCONT)
        for read in reads:
            assert_same(read.result(), ARRAY)


@pytest.mark.parametrize("transport", ["client", "local"])
def test_a_worker_takes_the_files_of_one_call_and_of_no_other(serve, tmp_path, transport):
    """The limit leaves room for three workers."""
    for i in range(13):
        write_sample(tmp_path / f"{i}.h5")
    served = serve("--memory-limit=64MiB")
    client = getattr(served, transport)
    client["0/x"]
    eventually(lambda: len(processes(served)) == 3)
    spare = processes(served)[-1]
    client.run([(f"{i}/x", (0, 0)) for i in range(1, 12)])
    assert is_alive(spare)  # With a worker for each file, this one would have been retired.
    eventually(lambda: 4 <= len(processes(served)) <= 5)
    for worker in processes(served)[1:-1]:
        os.kill(worker, signal.SIGSTOP)
    assert_same(client.read("12/x", timeout=30), ARRAY)


@pytest.mark.parametrize("mark", ["_NCProperties", "plain"])
def test_a_file_is_described_at_most_twice(serve, tmp_path, mark):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.attrs[mark] = "version=2"
        for i in range(5):
            file[str(i)] = i
    served = serve()
    served["f/0"], served["f/1"]
    freeze(served)
    assert [served.client.read(f"f/{i}", timeout=30) for i in range(5)] == list(range(5))
    assert len(served.names()) == 5


def anonymous_bytes(pid):
    """A page that processes share is divided among them."""
    lines = of_process(pid, "smaps_rollup").splitlines()
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss_Anon:"))


@pytest.mark.skipif(programs.SANITIZED, reason="a sanitizer takes memory of its own")
def test_workers_count_against_the_memory_limit(serve, tmp_path):
    write_many_datasets(tmp_path / "0.h5", 8000)
    for i in range(1, 8):
        shutil.copy(tmp_path / "0.h5", tmp_path / f"{i}.h5")
    served, peak = serve("--memory-limit=64MiB"), 0
    with ThreadPoolExecutor(8) as threads:
        reads = [threads.submit(served.client.read, f"{i}/dataset{i}") for i in range(8)]

        def are_done():
            nonlocal peak
            everyone = [served.server.process.pid, *processes(served)]
            peak = max(peak, sum(map(anonymous_bytes, everyone)))
            return all(read.done() for read in reads)

        eventually(are_done, seconds=300)
    assert [read.result().tolist() for read in reads] == [[i] for i in range(8)]
    assert 16 << 20 < peak < 80 << 20  # The server's own code and threads take the rest.


def test_a_lone_call_that_takes_all_that_it_may_still_gets_a_worker(serve, tmp_path):
    """A chunk of 25 MiB is held twice, and idle workers must give way."""
    for name in "ab":
        write_sample(tmp_path / f"{name}.h5")
    chunk = counting(25 << 18, "u1").astype("u4")
    with h5py.File(tmp_path / "large.h5", "w") as file:
        shape = (100 * chunk.size,)
        file.create_dataset("x", shape, "u4", chunks=chunk.shape, compression="lzf")
        file["x"][: chunk.size] = chunk
    served = serve("--memory-limit=64MiB")
    served["a/x"], served["b/x"]
    idle = processes(served)[1:3]
    assert served.metric("cached_memory_bytes") > 10 << 20
    assert served.client.read("large/x", 777) == chunk[777]
    eventually(lambda: not any(map(is_alive, idle)))


@pytest.mark.skipif(programs.SANITIZED, reason="a sanitizer's workers get 1 GiB more")
def test_metadata_beyond_the_limit_is_not_called_damaged(serve, tmp_path):
    with h5py.File(tmp_path / "f.h5", "w", libver=("v108", "v110")) as file:
        file["x"] = [1]
        for i in range(3):
            file.create_group(f"g{i}").attrs["numbers"] = counting(400_000, "u1")
    assert_says(serve("--memory-limit=64MiB").refusal("f/x"), "LIMIT_EXCEEDED", "--memory-limit")
    assert_same(serve("--memory-limit=512MiB")["f/x"][...], [1])
