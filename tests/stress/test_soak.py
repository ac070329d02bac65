"""Mixed load and faults for many minutes: nothing grows, and afterwards the server is still."""

import json
import os
import signal
import time
from pathlib import Path
from statistics import median

import command
import numpy as np
from stock import index, refusal, spec, store_pb, stored
from watched import ENDLESS, FIXED_WINDOW, MIB, WatchedServer, code_of

SECONDS = 60 * float(os.environ.get("TENSORSLICE_TEST_MINUTES", 20))


def misbehave(server, folder, turn):
    """New connections, files and names every time, so that a leak of any of them shows."""
    client = server.client(FIXED_WINDOW)
    stalled = client.open_stream([], ENDLESS)
    code_of(client.open_stream([], ENDLESS, timeout=0.02))
    refusal(client.run, [stored(f"missing-{turn}")], [index("0")])

    path = folder / f"passing-{turn}.npy"
    np.save(path, np.asfortranarray(np.full((1024, 1024), turn)))
    assert (client.stream([stored(path.stem)], [index("::-1")])[0] == turn).all()
    path.unlink()
    header = store_pb.UploadRequest(header={"name": "u", "spec": spec("u1", [2]), "replace": True})
    client.store.Upload(iter([header, store_pb.UploadRequest(data=b"ab")]))
    refusal(client.store.Upload, iter([header]))

    with command.start(server, "range", 0, 2**55, "-o", "/dev/null") as victim:
        time.sleep(0.1)
        victim.send_signal(signal.SIGSTOP)
        time.sleep(3)
        victim.kill()
    stalled.cancel()
    client.channel.close()


def measure(server):
    maps = Path(f"/proc/{server.process.pid}/maps").read_text().count("\n")
    return server.status("RssAnon") * 1024 / MIB, server.status("Threads"), maps


def test_soak(tmp_path):
    flags = ["--data", tmp_path, "--writable", "--memory-limit", "256MiB", "--stall-timeout", 2]
    with WatchedServer(*flags) as server:
        pace = ["--rate", 50, "--poisson", "--connections", 4, "--duration", SECONDS]
        load = command.start(server, "load", "--failover", "--json", *pace)
        history = []
        while load.poll() is None:
            misbehave(server, tmp_path, len(history))
            history.append(measure(server))
        done = command.finish(load)
        assert done.returncode == 0, done.stderr
        assert not json.loads(done.stdout)["errors"]

        server.assert_recovered()
        before = server.cpu_seconds()
        time.sleep(20)
        idle_share = (server.cpu_seconds() - before) / 20

        quarter = len(history) // 4
        early, late = (
            [median(column) for column in zip(*part, strict=True)]
            for part in (history[quarter : 2 * quarter], history[-quarter:])
        )
        print(f"{server.metric('tensorslice_calls_total'):.0f} calls; idle CPU {idle_share:.2%}")
        print(f"MiB, threads, mappings: second quarter {early}, last quarter {late}")
        assert all(b <= 1.15 * a + 2 for a, b in zip(early, late, strict=True))
        assert idle_share < 0.01
