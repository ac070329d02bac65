"""Assertions on a finished run of the `tensorslice` command."""

import subprocess

from programs import BIN, environment


def output_of(done):
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


def assert_fails(done, *words, status=1):
    """It printed nothing but one line on standard error, which holds all of `words`."""
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert done.stderr.startswith("tensorslice: ") and done.stderr.count("\n") == 1, done.stderr
    assert all(word in done.stderr for word in words), done.stderr


def start(server, *arguments, **options):
    """Starts the command, for a test that interferes while it runs."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    line = [BIN / "tensorslice", "--server", server.address, *map(str, arguments)]
    return subprocess.Popen(line, env=environment(), **options)


def finish(process):
    stdout, stderr = process.communicate(timeout=120)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
