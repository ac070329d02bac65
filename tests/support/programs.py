"""Runs the real programs, from TENSORSLICE_TEST_BIN or else build/test/bin."""

import os
import select
import signal
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("TENSORSLICE_TEST_BIN", ROOT / "build/test/bin")).resolve()

# Sanitizers hold freed memory back, so resident sizes mean nothing under them.
SANITIZED = b"__asan_init" in (BIN / "tensorslice-server").read_bytes()

_LEAKS = ROOT / "tests/support/client_leaks.txt"
FOR_CLIENTS = {"LSAN_OPTIONS": f"suppressions='{_LEAKS}':print_suppressions=0"}


def environment(extra=None):
    """This process's environment, less what would configure the programs."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("TENSORSLICE_")}
    return kept | (extra or {})


def command_line(program, arguments, limit):
    """`limit` is an option of prlimit. A preexec_fn would fork, which grpcio may not survive."""
    return [*(["prlimit", limit] if limit else []), BIN / program, *map(str, arguments)]


def run(program, *arguments, env=None, limit=None, **options):
    """Runs a program to its end. Output is captured, as text unless text=False."""
    options = {"text": True, "timeout": 120, "capture_output": True} | options
    env = environment(FOR_CLIENTS | (env or {}))
    return subprocess.run(command_line(program, arguments, limit), env=env, **options)


class Server:
    """A server on a free loopback port, and if `local`, at `local_address` too.

    Leaving the context checks that it exits cleanly.
    """

    def __init__(
        self,
        *flags,
        listen="127.0.0.1:0",
        env=None,
        limit=None,
        program="tensorslice-server",
        local=False,
        **options,
    ):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._killed = False
        listen_flags = ["--listen", listen] if listen else []
        if local:
            self._sockets = tempfile.TemporaryDirectory()
            listen_flags += ["--local-listen", f"{self._sockets.name}/s"]
            self.local_address = f"local:{self._sockets.name}/s"
        self.process = subprocess.Popen(
            command_line(program, [*listen_flags, *flags], limit),
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=environment({"TENSORSLICE_SHUTDOWN_DELAY": "0"} | (env or {})),
            **options,
        )
        ready, _, _ = select.select([self.process.stdout], [], [], 60)
        line = self.process.stdout.readline() if ready else ""
        if not line.startswith("listening on "):
            self.kill()
            raise RuntimeError(f"the server did not start: {line}{self.log()}")
        self.address = line.removeprefix("listening on ").strip()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if not self._killed:
            assert self.stop() == 0, self.log()

    def stop(self):
        """Sends SIGTERM, and returns the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        self._killed = True
        self.process.kill()
        self.process.wait()

    def log(self):
        """What it has written to standard error."""
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    def command(self, *arguments, **options):
        """Runs `tensorslice` against this server."""
        return run("tensorslice", "--server", self.address, *arguments, **options)

    def status(self, field):
        """A number from /proc/PID/status. Sizes, such as VmHWM, are in KiB."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return int(next(line for line in lines if line.startswith(field + ":")).split()[1])

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
