"""Runs the other programs of a deployment, which scripts/test-cluster puts on PATH."""

import json
import os
import subprocess

from programs import ROOT
from replicas import fetch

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


def answers(url):
    try:
        fetch(url)
    except OSError:
        return False
    return True


def compose(*more_files, **variables):
    """The Compose file, as Docker Compose has validated and resolved it."""
    files = [f"--file={DEPLOY}/compose/{name}" for name in more_files]
    return json.loads(output(*COMPOSE, *files, "config", "--format=json", env=variables))
