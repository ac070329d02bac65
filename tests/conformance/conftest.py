import os
import sys

import programs
import pytest
import stock
from harness import Comparison

# Some frameworks report their use to their makers unless told not to.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

SUMMARIES = []


@pytest.fixture(scope="session")
def server():
    with programs.Server() as running:
        yield running


@pytest.fixture(scope="session")
def compare(server):
    return Comparison(stock.Client(server.address), SUMMARIES)


def pytest_terminal_summary(terminalreporter):
    for summary in SUMMARIES:
        terminalreporter.write_line(summary)
