"""A real Prometheus with the shipped configuration, scraping real servers."""

import json
import math
import re
import urllib.parse
from functools import partial
from pathlib import Path

import programs
import tools
import waiting
from replicas import fetch, running, under_load
from watched import eventually

MONITORING = tools.DEPLOY / "monitoring"
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
PROMETHEUS = ("127.0.0.1", 9090)


def ask(path, **parameters):
    url = "http://{}:{}/api/v1/".format(*PROMETHEUS) + path
    return json.loads(fetch(f"{url}?{urllib.parse.urlencode(parameters)}"))["data"]


def values(query):
    """The numbers that a query gives now, with Grafana's variables filled in."""
    query = query.replace("$instance", ".*").replace("$__rate_interval", "1m")
    numbers = (float(series["value"][1]) for series in ask("query", query=query)["result"])
    return [number for number in numbers if math.isfinite(number)]


def rules():
    return {rule["name"]: rule for group in ask("rules")["groups"] for rule in group["rules"]}


def check_dashboard():
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            eventually(partial(values, target["expr"]))
    (variable,) = (one for one in DASHBOARD["templating"]["list"] if one["type"] == "query")
    series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
    assert len(ask(f"label/{label}/values", **{"match[]": series})) == 3


def check_rules():
    eventually(lambda: all(rule["health"] == "ok" for rule in rules().values()))
    eventually(lambda: all(rule["state"] == "inactive" for rule in rules().values()))
    for rule in rules().values():
        # A rule on a misspelt series would be healthy, and never fire.
        names = re.findall(r"(\w+)\{", rule["query"])
        assert names and all(values(f'{name}{{job="tensorslice"}}') for name in names), rule


def test_every_query_has_data_and_a_dead_replica_is_noticed(three, tmp_path):
    line = ["prometheus", f"--config.file={MONITORING}/prometheus.yml"]
    line += [
        f"--storage.tsdb.path={tmp_path}/tsdb",
        "--web.listen-address={}:{}".format(*PROMETHEUS),
    ]
    assert programs.run("tensorslice", "--server", three[0].address, "info", "x").returncode == 1
    with waiting.service(line, port=PROMETHEUS):
        eventually(lambda: tools.answers("http://{}:{}/-/ready".format(*PROMETHEUS)))
        eventually(lambda: values('up{job="tensorslice"}') == [1, 1, 1])
        with running("tensorslice:50051", "load", "--failover", "--rate=20", "--duration=10m"):
            check_dashboard()
        check_rules()
        three[0].server.kill()
        (alert,) = eventually(lambda: rules()["TensorsliceReplicaDown"]["alerts"])
        assert alert["labels"]["instance"] == f"{three[0].host}:9090"


def test_each_alert_fires_when_it_should_and_not_before():
    cases = Path(__file__).with_name("alerts_test.yml")
    tools.output("promtool", "test", "rules", cases)
    declared = re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text())
    assert set(declared) == set(re.findall(r"alertname: (\w+)", cases.read_text()))


def test_the_metrics_follow_the_conventions(three):
    with under_load("tensorslice:50051", three, "inline"):
        metrics = fetch(f"http://{three[0].host}:9090/metrics")
    tools.output("promtool", "check", "metrics", input=metrics)
