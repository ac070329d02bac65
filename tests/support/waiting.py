"""Waits for conditions, and for programs in the background."""

import socket
import subprocess
import time
from contextlib import contextmanager


def eventually(condition, seconds=60):
    """Waits for `condition` to return something true, and returns that."""
    deadline, pause = time.monotonic() + seconds, 0.001
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(pause := min(2 * pause, 0.02))
    return result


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
