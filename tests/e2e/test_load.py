"""`tensorslice load` against real servers, some behind a relay that spoils their answers."""

import json
import os
import pty
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from html.parser import HTMLParser

import grpc
import numpy as np
import programs
import pytest
import stock
from watched import eventually

ANSWER_BYTES = {
    "patches": 64**3 * 2,
    "shards": 512 * 4096 * 2,
    "embeddings": 256 * 128 * 4,
    "windows": 1000 * 1024 * 2,
    "inline": 16 * 16 * 4,
    "ranges": 1024 * 8,
}
BRIEFLY = ["--duration", "200ms", "--warm-up", "0"]
MARKUP = "<img src=x onerror=\"alert('&amp;')\">\x1b[31m\u009b é"


@pytest.fixture(scope="module")
def read_only(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    rng = np.random.default_rng(1)
    np.save(folder / "cube.npy", stock.random_array(rng, "float32", (20, 30, 40)))
    np.save(folder / "large.npy", stock.random_array(rng, "complex128", (1100, 1000)))
    np.save(folder / "own_ids.npy", np.arange(100, dtype=np.uint8))
    np.save(folder / f"{MARKUP}.npy", np.arange(10))
    with programs.Server("--data", folder) as running:
        yield running


@pytest.fixture(scope="module")
def writable():
    with programs.Server() as running:
        yield running
        assert uploads(running) == []


def uploads(server):
    listing = stock.Client(server.address).store.ListTensors(stock.store_pb.ListTensorsRequest())
    return [tensor.name for tensor in listing.tensors]


def load(address, *flags, status=0):
    done = programs.run("tensorslice", "--server", address, "load", "--json", *flags)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def start_load(address, *flags, **options):
    command = [programs.BIN / "tensorslice", "--server", address, "load", *flags]
    options = {"stdout": subprocess.PIPE, "text": True, "env": programs.environment()} | options
    return subprocess.Popen(command, **options)


@contextmanager
def relay(server, spoil):
    """Passes calls on. Each reply of Run and Stream goes through `spoil(reply, context)`."""
    reply_types = {"Run": stock.compute_pb.RunResponse, "Stream": stock.compute_pb.StreamResponse}
    channel = grpc.insecure_channel(server.address)

    class Handler(grpc.GenericRpcHandler):
        def service(self, details):
            reply_type = reply_types.get(details.method.rpartition("/")[2])

            def forward(requests, context):
                for raw in channel.stream_stream(details.method)(requests):
                    if reply_type:
                        reply = reply_type.FromString(raw)
                        spoil(reply, context)
                        raw = reply.SerializeToString()
                    yield raw

            return grpc.stream_stream_rpc_method_handler(forward)

    with ThreadPoolExecutor(8) as threads, channel:
        front = grpc.server(threads, [Handler()])
        port = front.add_insecure_port("127.0.0.1:0")
        front.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            front.stop(0).wait()


def flip_byte(position):
    def spoil(reply, _):
        streamed = isinstance(reply, stock.compute_pb.StreamResponse)
        holder = reply.chunk if streamed else reply.results[0]
        at = position - (holder.offset if streamed else 0)
        if 0 <= at < len(holder.data):
            data = bytearray(holder.data)
            data[at] ^= 1
            holder.data = bytes(data)

    return spoil


def test_by_default_it_runs_every_preset_and_leaves_nothing(writable):
    report = load(writable.address, *BRIEFLY)
    assert [part["name"] for part in report["workloads"]] == list(ANSWER_BYTES)
    assert (report["result"], report["errors"], report["wrong"]) == ("passed", 0, 0)
    assert report["checked"] > 0
    assert report["requests"] == sum(part["requests"] for part in report["workloads"])
    assert report["requests_per_second"] == pytest.approx(report["requests"] / report["seconds"])
    assert report["bytes_per_second"] == pytest.approx(report["bytes"] / report["seconds"])
    latency = report["latency_ms"]
    assert list(latency) == ["p50", "p90", "p99", "p99.9", "p99.99", "max"]
    known = [value for value in latency.values() if value is not None]
    assert known == sorted(known)
    assert 0 < report["first_chunk_ms"]["max"] <= latency["max"]
    assert uploads(writable) == []


def test_by_default_it_reads_what_a_read_only_server_has(read_only):
    report = load(read_only.address, *BRIEFLY)
    names = [part["name"] for part in report["workloads"]]
    assert names == ["inline", "ranges", "large, window 68x125"]


@pytest.mark.parametrize(("preset", "size"), ANSWER_BYTES.items())
def test_one_wrong_byte_fails_a_preset(writable, preset, size):
    flags = ["--preset", preset, "--rate", 10, "--check", 1, *BRIEFLY]
    with relay(writable, flip_byte(size - 1)) as spoiled:
        report = load(f"{writable.address},{spoiled}", *flags, status=1)
    assert (report["bytes"], report["errors"]) == (2 * size, 0)
    assert (report["checked"], report["wrong"]) == (2, 1)
    assert f"'{preset}' from '{spoiled}': byte {size - 1} is" in report["failures"][0]
    assert uploads(writable) == []


@pytest.mark.parametrize(
    "flags",
    [
        ["--rows", 3, "--skew", 1],
        ["--window", "4,5"],
        ["--index", "[3, 1], 2:9:3"],
        ["--index", "[0].pad(2).T.astype('f8')"],
    ],
)
def test_one_wrong_byte_fails_a_stored_source(read_only, flags):
    with relay(read_only, flip_byte(5)) as spoiled:
        report = load(spoiled, "--source", "cube", *flags, "--rate", 10, *BRIEFLY, status=1)
    assert report["wrong"] == report["checked"] > 0
    assert "byte 5 is" in report["failures"][0]


def ids_asked_for(server, *flags):
    """The ids of each request of a load on a tensor whose rows are their own ids."""
    answers = []
    with relay(server, lambda reply, _: answers.append(list(reply.chunk.data))) as address:
        load(address, "--check", 0, "--max-in-flight", 1, *flags)
    return [ids for ids in answers if ids]


@pytest.mark.parametrize("skew", [0, 0.5, 1, 2.5])
def test_random_rows_follow_zipfs_law(read_only, skew):
    flags = ["--source", "own_ids", "--rows", 200_000, "--skew", skew, "--rate", 5, *BRIEFLY]
    ids = np.concatenate(ids_asked_for(read_only, *flags))
    counts = np.bincount(ids, minlength=100)
    weights = np.arange(1.0, 101) ** -skew
    expected = 200_000 * weights / weights.sum()
    assert np.all(abs(np.sort(counts)[::-1] - expected) < 4 * np.sqrt(expected))
    assert np.ptp(np.argsort(counts)[-5:]) > 20, "the popular rows are neighbours"


def test_a_mix_takes_a_skew(read_only, tmp_path):
    (tmp_path / "mix.json").write_text('[{"source": "own_ids", "rows": 20, "skew": 10}]')
    [ids] = ids_asked_for(read_only, "--mix", tmp_path / "mix.json", "--rate", 5, *BRIEFLY)
    assert len(ids) == 20 and len(set(ids)) <= 2


def test_ids_are_replayed_in_order_across_the_warm_up(read_only, tmp_path):
    (tmp_path / "ids.csv").write_text("id\r\n5\r\n-1\r\n7\r\n\r\n7\r\n0\r\n")
    flags = ["--source", "own_ids", "--rows", 3, "--ids", tmp_path / "ids.csv", "--rate", 20]
    asked = ids_asked_for(read_only, *flags, "--warm-up", "100ms", "--duration", "100ms")
    assert asked == [[5, 99, 7], [7, 0, 5], [99, 7, 7], [0, 5, 99]]

    report = load(read_only.address, *flags, "--check", 1, *BRIEFLY)
    assert report["workloads"][0]["name"] == "own_ids, 3 rows of 5 ids"
    assert (report["checked"], report["wrong"]) == (4, 0)
    with relay(read_only, flip_byte(0)) as spoiled:
        assert "byte 0 is" in load(spoiled, *flags, *BRIEFLY, status=1)["failures"][0]


@pytest.mark.parametrize(
    ("ids", "flags", "status", "message"),
    [
        ("1\n2\n20\n", "--rows 1", 1, "do not fit 'cube': list entry 2: index 20 is out of range"),
        ("", "--rows 1", 2, "has no ids"),
        ("1", "", 2, "need --rows"),
        ("1", "--rows 1 --skew 1", 2, "--skew does not go with --ids"),
    ],
)
def test_bad_ids_are_refused(read_only, ids, flags, status, message):
    done = read_only.command("load", "--source", "cube", "--ids", "-", *flags.split(), input=ids)
    assert done.returncode == status and message in done.stderr


def test_a_wrong_shape_fails_the_run(read_only):
    def transpose(reply, _):
        for result in reply.manifest.results:
            result.shape.reverse()

    with relay(read_only, transpose) as spoiled:
        flags = ["--source", "cube", "--index", "0", "--rate", 5, *BRIEFLY]
        report = load(spoiled, *flags, status=1)
    assert "float32 (40, 30) instead of float32 (30, 40)" in report["failures"][0]


def test_right_answers_pass_for_every_kind_of_index(read_only, tmp_path):
    rng = np.random.default_rng(2)
    terms = ["3", "-1", ":", "::-1", "2:17:5", "9:0:-4", "::-19", "5:5", "None", "...", "[4, 0, 4]"]
    mix = []
    while len(mix) < 30:
        chosen = list(rng.choice(terms, rng.integers(1, 4)))
        if chosen.count("...") < 2 and chosen.count(terms[-1]) < 2:
            mix.append({"source": "cube", "index": ", ".join(chosen) + ","})
    indexes = ["3, :, [4, 0, 1]", ":, 3, ..., [4, 0, 1]", ":, 3, None, [4, 0, 1]", "1, 2, 3"]
    mix += [{"source": "cube", "index": index} for index in indexes]
    (tmp_path / "mix.json").write_text(json.dumps(mix))
    flags = ["--mix", tmp_path / "mix.json", "--rate", 1000, "--max-in-flight", 4, "--check", 1]
    report = load(read_only.address, *flags, *BRIEFLY, "--max-errors", 1)
    assert report["checked"] >= 32 and report["wrong"] == 0
    assert set(report["errors_by_code"]) <= {"NOT_SENT"}
    assert "could not be checked" not in str(report["warnings"])


def test_a_failed_second_fetch_is_a_warning(read_only):
    answered = []

    def answer_once(reply, context):
        if answered:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "only once")
        if reply.HasField("chunk"):
            answered.append(reply)

    with relay(read_only, answer_once) as address:
        report = load(address, "--source", "cube", "--index", "0", "--rate", 5, *BRIEFLY)
    assert (report["requests"], report["checked"]) == (1, 0)
    assert "could not be checked, the first because: only once" in report["warnings"][-1]


def test_skipped_checks_are_counted_in_a_warning(read_only):
    flags = ["--source", "cube", "--index", "0", "--concurrency", 200, "--check", 1, *BRIEFLY]
    report = load(read_only.address, *flags)
    skipped = report["requests"] - report["checked"]
    assert report["warnings"][-1].startswith(f"{skipped} checks were skipped")


def test_awaited_checks_are_never_skipped(read_only):
    flags = ["--source", "cube", "--index", "0", "--concurrency", 32, "--check", 1, *BRIEFLY]
    report = load(read_only.address, *flags, "--await-checks")
    assert report["checked"] == report["requests"] > 32


def test_a_large_answer_is_checked_in_stretches(read_only):
    flags = ["--source", "large", "--index", "...", "--rate", 25, "--check", 1, *BRIEFLY]
    report = load(read_only.address, *flags)
    assert (report["checked"], report["wrong"], report["bytes"]) == (5, 0, 5 * 17_600_000)


def test_a_mix_follows_its_weights_and_its_seed(read_only, tmp_path):
    mix = [{"preset": "ranges", "weight": 4}, {"source": "cube", "window": [2, 2]}]
    (tmp_path / "mix.json").write_text(json.dumps(mix))

    def counts(seed):
        flags = ["--mix", tmp_path / "mix.json", "--seed", seed, "--rate", 1000, *BRIEFLY]
        return [part["requests"] for part in load(read_only.address, *flags)["workloads"]]

    first = counts(1)
    assert sum(first) == 200 and 140 < first[0] < 180
    assert first == counts(1) != counts(2)


@pytest.mark.parametrize("form", ["{},{}", " {}, {},"])
def test_servers_share_the_load(writable, start_server, form):
    other = start_server()
    flags = ["--preset", "embeddings", "--connections", 3, "--rate", 100, *BRIEFLY]
    report = load(form.format(writable.address, other.address), *flags)
    assert [part["requests"] for part in report["servers"]] == [10, 10]
    assert uploads(writable) == uploads(other) == []


def test_a_list_in_grpcs_own_form_is_one_server(writable):
    report = load(f"ipv4:{writable.address},{writable.address}", "--preset", "ranges", *BRIEFLY)
    assert len(report["servers"]) == 1


@pytest.mark.parametrize(
    ("flags", "failure"),
    [(["--max-p99", "1us"], "above the limit of 0.001 ms"), (["--min-rate", 101], "below the")],
)
def test_a_missed_threshold_fails_the_run(writable, flags, failure):
    report = load(writable.address, "--preset", "ranges", "--rate", 100, *flags, *BRIEFLY, status=1)
    assert report["result"] == "failed" and failure in report["failures"][0]


def test_timeouts_are_errors_that_spare_the_uploads(writable):
    flags = ["--preset", "embeddings", "--rate", 10, "--timeout", "1us", *BRIEFLY]
    report = load(writable.address, *flags, status=1)
    assert report["errors_by_code"]["DEADLINE_EXCEEDED"]["count"] == 2
    assert report["failures"] == ["2 of 2 requests failed"] and report["latency_ms"]["max"] > 0
    assert uploads(writable) == []


def test_a_search_reports_its_best_trial(writable):
    allowance = iter(range(10 + 20))

    def tire(_, context):
        if next(allowance, None) is None:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "tired")

    flags = ["--preset", "ranges", "--search", "--rate", 50, "--max-p99", "60s", *BRIEFLY]
    with relay(writable, tire) as tiring:
        report = load(tiring, *flags)
    trials = [(trial["rate"], trial["held"]) for trial in report["search"]["trials"]]
    assert trials[:3] == [(50, True), (100, True), (200, False)] and trials[-1][0] <= 105
    assert (report["search"]["highest_rate"], report["requests"], report["errors"]) == (100, 20, 0)
    assert report["search"]["conclusion"].endswith("in a trial that was too short for a p99.")


def test_a_search_fails_if_no_rate_holds(writable):
    flags = ["--preset", "ranges", "--search", "--rate", 1000, "--max-p99", "1us", *BRIEFLY]
    report = load(writable.address, *flags, status=1)
    assert report["search"]["highest_rate"] is None and "no rate held" in report["failures"]


def test_it_warns_when_requests_wait_for_room(writable):
    flags = ["--preset", "ranges", "--rate", "1e6", "--duration", "500us", "--warm-up", 0]
    done = writable.command("load", *flags, "--max-in-flight", 2, "--max-errors", 1)
    assert "waited for room under --max-in-flight" in done.stdout


def test_it_warns_when_it_falls_behind(writable):
    seen = []
    with relay(writable, lambda *_: seen.append(1)) as watched:
        flags = ["--preset", "ranges", "--rate", "20", "--duration", "1.5", "--warm-up", "0"]
        tester = start_load(watched, *flags)
        eventually(lambda: seen)
        tester.send_signal(signal.SIGSTOP)
        time.sleep(0.5)
        tester.send_signal(signal.SIGCONT)
        report = tester.communicate(timeout=60)[0]
    assert "the tester fell behind its schedule" in report
    assert "inconclusive" in report and "passed" not in report


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_a_report_and_no_uploads(writable, tmp_path, number):
    seen = []
    flags = ["--preset", "embeddings", "--duration", "60", "--warm-up", "0", "--concurrency", "1"]
    with relay(writable, lambda reply, _: seen.append(reply.HasField("chunk"))) as watched:
        tester = start_load(watched, *flags, "--json", "--html", tmp_path / "load.html")
        eventually(lambda: sum(seen) >= 3)
        assert len(uploads(writable)) == 1
        tester.send_signal(number)
        report = json.loads(tester.communicate(timeout=30)[0])
    assert tester.returncode == -number
    assert (report["result"], report["errors"]) == ("interrupted", 0) and report["requests"] > 0
    assert uploads(writable) == []
    assert os.listdir(tmp_path) == ["load.html"]


def test_a_failed_upload_removes_the_earlier_ones(start_server):
    server = start_server("--quota", "20MiB")
    done = server.command("load", "--preset", "embeddings,windows")
    assert done.returncode == 1 and "cannot upload" in done.stderr and "quota" in done.stderr
    assert uploads(server) == []


def test_it_names_the_uploads_that_a_dead_server_keeps(start_server, tmp_path):
    server = start_server("--data", tmp_path, "--writable")
    tester = start_load(server.address, "--preset", "embeddings", stderr=subprocess.PIPE)
    eventually(lambda: uploads(server))
    (name,) = uploads(server)
    server.kill()
    tester.send_signal(signal.SIGINT)
    assert f"cannot remove {name}" in tester.communicate(timeout=60)[1]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_names_and_errors_stay_text(read_only, tmp_path):
    def refuse(_, context):
        context.abort(grpc.StatusCode.PERMISSION_DENIED, MARKUP)

    flags = ["--source", MARKUP, "--index", "1:\n", "--rate", 10, *BRIEFLY]
    with relay(read_only, refuse) as address:
        report = load(address, *flags, status=1)
        flags += ["--html", tmp_path / "load.html"]
        done = programs.run("tensorslice", "--server", address, "load", *flags)
    assert report["workloads"][0]["name"] == f"{MARKUP}[1:\n]"
    assert report["errors_by_code"] == {"PERMISSION_DENIED": {"count": 2, "first": MARKUP}}
    assert report["latency_ms"]["p99"] is None

    html = (tmp_path / "load.html").read_text()
    page = Page(html)
    assert page.tags.count("svg") == 4 and not {"img", "script", "link"} & set(page.tags)
    assert not re.search(r"\b(nan|inf)", html)
    for text in (page.text, done.stdout):
        assert text.count(MARKUP.partition("\x1b")[0] + "\\x1b[31m") == 2
        assert "\x1b" not in text and "\u009b" not in text


def test_progress_goes_only_to_a_terminal(writable):
    flags = ["--preset", "ranges", "--rate", "20", "--duration", "1.2", "--warm-up", "0"]
    screen, terminal = pty.openpty()
    start_load(writable.address, *flags, stderr=terminal).communicate(timeout=60)
    os.close(terminal)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    assert re.search(r"\rmeasuring .* p99 .* in flight\x1b\[K", shown)
    assert writable.command("load", *flags).stderr == ""


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--rate 5 --concurrency 5", 2, "--concurrency does not go with --rate"),
        ("--rate nan", 2, "--rate: 'nan' is not a number from"),
        ("--concurrency 0", 2, "'0' is not an integer from 1 to"),
        ("--poisson", 2, "need --rate"),
        ("--search", 2, "--search needs --max-p99"),
        ("--max-p99 5", 2, "such as 5ms"),
        ("--preset patch", 2, "'patch' is not one of patches"),
        ("--preset ranges --source cube", 2, "only one of"),
        ("--source cube", 2, "either --index or --window"),
        ("--window 1", 2, "need --source"),
        ("--rows 1", 2, "need --source"),
        ("--source cube --rows 1 --window 1", 2, "either --index or --window or --rows"),
        ("--source cube --rows 1 --skew 11", 2, "'11' is not a number from 0 to 10"),
        ("--source cube --window 21", 1, "(21,) does not fit 'cube' of shape (20, 30, 40)"),
        ("--source cube --window 1,1,1,1", 1, "does not fit"),
        ("--source cube --index 20", 1, "'cube[20]': "),
        ("--source absent --index 0", 1, "'absent'"),
        ("--preset patches", 1, "cannot upload a preset's data"),
        ("--html /absent/load.html", 1, "'/absent/load.html'"),
    ],
)
def test_bad_arguments_are_refused(read_only, flags, status, message):
    done = read_only.command("load", *flags.split())
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        ("[", "parse error at line 1"),
        ("[]", "one or more workloads"),
        ("[" * 100_000 + "]" * 100_000, "entry 1: it must be an object"),
        ('[{"preset": "inline"}, {"preset": 1}]', "entry 2: 'preset' must be a string"),
        ('[{"preset": "inline", "wait": 1}]', "unknown key 'wait'"),
        ('[{"preset": "inline", "weight": 0}]', "'weight' must be"),
        ('[{"source": "a"}]', "one of 'index' and 'window'"),
        ('[{"source": "a", "window": [1.5]}]', "'window' must be"),
        ('[{"source": "a", "rows": 1, "skew": "1"}]', "'skew' must be a number from 0 to 10"),
        ('[{"skew": 1, "source": "a", "window": [1]}]', "'skew' needs 'rows'"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_mixes_are_refused(read_only, mix, message):
    done = read_only.command("load", "--mix", "-", input=mix)
    assert done.returncode == 2 and message in done.stderr
