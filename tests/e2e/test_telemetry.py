"""Metrics, probes and logs."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from programs import BIN, ROOT, environment, run
from stock import arange, index, refusal, stored
from watched import ENDLESS, MIB, code_of, connect_socket, eventually

TRACEPARENT = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"


def test_calls_are_counted_with_bounded_labels(watch):
    server = watch("--memory-limit", "100MiB", "--threads", 3)
    client = server.client()
    client.stream([], [arange(0, MIB, 1, np.int64)])
    for name in ("private-a", "private-b"):
        refusal(client.run, [stored(name)], [index("0")])
    assert code_of(client.open_stream([], ENDLESS, timeout=0.5)) == "DEADLINE_EXCEEDED"
    cancelled = client.open_stream([], ENDLESS)
    next(cancelled)
    cancelled.cancel()

    eventually(lambda: server.metric("tensorslice_call_duration_seconds_count") == 5)
    calls = [s for s in server.samples() if s.name == "tensorslice_calls_total"]
    assert {(s.labels["method"], s.labels["code"]): s.value for s in calls} == {
        ("Stream", "OK"): 1,
        ("Run", "NOT_FOUND"): 2,
        ("Stream", "DEADLINE_EXCEEDED"): 1,
        ("Stream", "CANCELLED"): 1,
    }
    assert server.metric("tensorslice_sent_bytes_total") > 8 * MIB
    assert 0 < server.metric("tensorslice_received_bytes_total") < 1000
    assert server.metric("tensorslice_memory_limit_bytes") == 100 * MIB
    assert server.metric("tensorslice_threads") == 3
    assert "private" not in server.get("/metrics")[1]


def test_every_metric_and_flag_is_documented(watch):
    manual = (ROOT / "docs/running.md").read_text()
    server = watch()
    server.client().run([], [arange(0, 1, 1, np.int8)])
    eventually(lambda: server.metric("tensorslice_calls_total"))
    metrics = re.findall(r"^# TYPE (\w+)", server.get("/metrics")[1], re.MULTILINE)
    flags = re.findall(r"^ +(--[\w-]+)", run("tensorslice-server", "--help").stdout, re.MULTILINE)
    assert len(metrics) > 20 and len(flags) > 20
    assert [name for name in metrics + flags if f"`{name}" not in manual] == []


def test_probes_are_answered_beside_silent_and_senseless_visitors(watch):
    server = watch()
    visitors = [connect_socket(server.metrics_address) for _ in range(40)]
    visitors[-1].sendall(b"GET /met")
    visitors[-2].sendall(b"POST /metrics HTTP/1.1\r\n\r\n")
    assert visitors[-2].recv(12) == b"HTTP/1.1 405"
    visitors[-3].sendall(bytes(9000))
    assert [server.get(path)[0] for path in ("/livez", "/readyz?a=b", "/")] == [200, 200, 404]
    for visitor in visitors:
        visitor.close()


def test_the_probe_fails_once_the_server_is_unready(watch):
    server = watch("--shutdown-delay", 600)
    server.process.terminate()
    eventually(lambda: server.metric("tensorslice_ready") == 0)
    for cause in ("503", "refused"):
        probe = run("tensorslice-server", "--probe", "--metrics-listen", server.metrics_address)
        assert probe.returncode == 1 and cause in probe.stderr
        server.stop()


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_failed_call_is_one_line_with_its_ids(watch, form):
    server = watch("--log-format", form)
    client = server.client()
    client.run([], [arange(0, 1, 1, np.int8)])
    request_id = 'a" level=error \\ {}'
    ids = [("x-request-id", request_id), ("traceparent", TRACEPARENT)]
    code_of(client.open_stream([stored('x"\n\x1b[2J%s')], [index("0")], metadata=ids))
    eventually(lambda: "call ended" in server.log())

    def parse(line):
        if form == "json":
            return json.loads(line)
        pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*"|\S+)', line)
        return {key: json.loads(value) if value[0] == '"' else value for key, value in pairs}

    [event] = [e for e in map(parse, server.log().splitlines()) if e["message"] == "call ended"]
    assert (event["level"], event["method"], event["reason"]) == ("info", "Stream", "NOT_FOUND")
    assert (event["request_id"], event["traceparent"]) == (request_id, TRACEPARENT)
    assert "127.0.0.1" in event["peer"] and "\x1b" not in event["error"]


def test_it_warns_only_beyond_loopback(watch, tmp_path):
    quiet = watch("--log-level", "warning")
    quiet.stop()
    assert quiet.log() == ""

    isolate = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*isolate, "true"]).returncode != 0:
        pytest.skip("listening on every address takes a network namespace")
    line = [*isolate, BIN / "tensorslice-server", "--listen", "0.0.0.0:0", "--data", tmp_path]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, env=environment(), **pipes) as exposed:
        assert exposed.stdout.readline().startswith("listening on 0.0.0.0:")
        exposed.send_signal(2)
        log = exposed.stderr.read()
    assert "without TLS" in log and "without tokens" in log
    version = next(s for s in watch().samples() if s.name == "tensorslice_info").labels["grpc"]
    assert ("known remote faults" in log) == version.startswith("1.51.")
