"""Runs the other programs of a deployment, which scripts/test-cluster puts on PATH."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager

from programs import ROOT
from replicas import fetch
from watched import eventually

DEPLOY = ROOT / "deploy"
COMPOSE = ["docker-compose", "--file", DEPLOY / "compose/compose.yaml"]


def attempt(*line, env=None, **options):
    env = os.environ | (env or {})
    line = list(map(str, line))
    return subprocess.run(line, capture_output=True, text=True, timeout=300, env=env, **options)


def output(*line, **options):
    """The output of a command that must succeed."""
    done = attempt(*line, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def service(line, port=None):
    """A program in the background. Enters once it listens on `port`, a host and a number."""
    with subprocess.Popen(list(map(str, line))) as process:

        def listening():
            assert process.poll() is None, f"{line} exited"
            with socket.socket() as probe:
                return probe.connect_ex(port) == 0

        try:
            if port:
                eventually(listening, seconds=120)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()


def answers(url):
    try:
        fetch(url)
    except OSError:
        return False
    return True


def compose(**variables):
    """The Compose file, as Docker Compose has validated and resolved it."""
    return json.loads(output(*COMPOSE, "config", "--format=json", env=variables))
