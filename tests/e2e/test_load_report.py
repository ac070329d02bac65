"""What a load report says of its circumstances, the mixes of real jobs, and comparing two runs."""

import json
import os
from datetime import UTC, datetime

import numpy as np
import programs
import pytest
from command import assert_fails, output_of

SECRET = "0123456789abcdef0123456789abcdef"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "scans").mkdir()
    for number, dtype in enumerate(["u1", "u8"]):
        np.save(folder / f"scans/{number}.npy", np.arange(600).astype(dtype).reshape(20, 30))
    return folder


@pytest.fixture(scope="module")
def store(data):
    with programs.Server("--data", data, "--metrics-listen", "127.0.0.1:0", local=True) as running:
        yield running


def load(address, *flags, mix=None, duration="300ms"):
    line = ["--server", address, "load", "--json", "--warm-up", 0, "--duration", duration, *flags]
    mix = json.dumps(mix or [{"preset": "ranges"}])
    return json.loads(output_of(programs.run("tensorslice", *line, "--mix", "-", input=mix)))


def test_it_states_its_circumstances(store):
    version = output_of(store.command("--version")).split()[-1]
    for address, transport in [(store.address, "gRPC over TCP"), (store.local_address, "local")]:
        report = load(address, "--max-p99", "20s")
        [server] = report["servers"]
        assert abs(datetime.now(UTC) - datetime.fromisoformat(report["date"])).seconds < 120
        assert report["command"].startswith(f"tensorslice --server {address} load --json")
        assert report["tester"]["version"] == server["version"] == version
        assert report["tester"]["cpu"].startswith(f"{os.cpu_count()} cores of ")
        assert (server["transport"], report["max_p99_ms"]) == (transport, 20_000)
        assert 0 < server["usage"]["cores"] < 2 * os.cpu_count()
        resident = server["usage"]["resident_bytes"]
        assert resident == pytest.approx(store.status("VmRSS") * 1024, rel=0.5)


def test_it_holds_no_secret_and_no_metric_that_is_not_offered(start_server, tmp_path):
    (tmp_path / "tokens").write_text(f"{SECRET} read-only\n")
    server = start_server("--token-file", tmp_path / "tokens")
    report = load(server.address, "--token-file", tmp_path / "tokens", "--html", tmp_path / "page")
    assert report["requests"] > 0 and "usage" not in report["servers"][0]
    assert SECRET not in json.dumps(report) + (tmp_path / "page").read_text()


@pytest.mark.parametrize(
    ("count", "given"),
    [(5, ["p50", "max"]), (50, ["p50", "p90", "max"]), (362, ["p50", "p90", "p99", "max"])],
)
def test_a_percentile_needs_its_samples(store, count, given):
    report = load(store.address, "--rate", count, "--max-p99", "60s", duration="1s")
    assert report["requests"] == count
    assert [name for name, value in report["latency_ms"].items() if value is not None] == given
    assert "p99" in given or report["result"] == "inconclusive"


@pytest.mark.parametrize(
    ("entry", "answer_bytes"),
    [
        ({"source": "scans/1", "rows": 7}, 7 * 30 * 8),
        ({"source": "scans/1", "window": [2, 3], "batch": 5}, 5 * 2 * 3 * 8),
        ({"source": "scans/0", "window": [2, 3], "view": ".pad(1).T.astype('f4')"}, 4 * 5 * 4),
        ({"prefix": "scans/", "rows": 2, "view": ".astype('f2')", "batch": 3}, 3 * 2 * 30 * 2),
    ],
    ids=str,
)
def test_a_mix_says_what_jobs_do(store, entry, answer_bytes):
    report = load(store.address, "--check", 1, "--await-checks", "--concurrency", 2, mix=[entry])
    assert report["checked"] == report["requests"] > 0 == report["wrong"]
    assert report["bytes"] == report["requests"] * answer_bytes


def test_a_prefix_picks_among_its_tensors(store):
    report = load(store.address, "--rate", 500, mix=[{"prefix": "scans/", "index": "0, 0"}])
    assert 3 < report["bytes"] / report["requests"] < 6  # Their elements take 1 and 8 bytes.
    nothing = json.dumps([{"prefix": "absent/", "rows": 1}])
    assert_fails(store.command("load", "--mix", "-", input=nothing), "'absent/'")


def test_two_runs_are_compared(store, tmp_path):
    paths = [tmp_path / "a.json", tmp_path / "b.json"]
    for path, rate in zip(paths, (100, 200), strict=True):
        path.write_text(
            json.dumps(load(store.address, "--rate", 50) | {"requests_per_second": rate})
        )
    text = output_of(store.command("compare", *paths, "--html", tmp_path / "both.html"))
    assert ["requests/s", "100", "200", "+100%"] in map(str.split, text.splitlines())
    assert "+100%" in (tmp_path / "both.html").read_text()

    paths[1].write_text("[1]")
    assert_fails(store.command("compare", *paths), "b.json", "load --json")
    paths[1].write_text(paths[0].read_text(), "utf-16")
    assert_fails(store.command("compare", *paths), "b.json", "UTF-8")
