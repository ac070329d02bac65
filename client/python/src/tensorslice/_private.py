"""A server of this process's own."""

import importlib.util
import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, Unpack

from ._client import Client
from ._errors import UnavailableError
from ._options import ClientOptions, FilePath

# These would open the server to others, or shut its owner out.
_FOREIGN_VARIABLES = ("TENSORSLICE_METRICS_LISTEN", "TENSORSLICE_TLS_", "TENSORSLICE_TOKEN_FILE")

# Removes the folder $1 once its input ends. It ignores signals that are sent to a whole job.
_CLEANER = 'trap "" HUP INT TERM; read -r _; command -p rm -rf -- "$1"'


def open(
    where: FilePath,
    *,
    writable: bool = False,
    flags: Sequence[str] = (),
    **options: Unpack[ClientOptions],
) -> Client:
    """Starts a private server for a folder, a file, a bucket or a URL, and returns its client.

    The server listens on no network, and only this user can reach it. It ends when the client is
    closed or dropped, or this process ends in any way. `flags` are more of tensorslice-server's.
    """
    if isinstance(flags, str):
        raise TypeError("flags is a list of words, not one str")
    if not os.fspath(where):
        raise ValueError("name what to serve, such as '.'")
    own = [f"--data={os.path.expanduser(where)}", *(["--writable"] if writable else [])]
    return _OwningClient([*own, *flags], options)


class _OwningClient(Client):
    def __init__(self, flags: Sequence[str], options: ClientOptions) -> None:
        cleanup = ExitStack()
        self._stop = weakref.finalize(self, _stop, os.getpid(), cleanup)
        try:
            folder = Path(tempfile.mkdtemp(prefix="tensorslice-"))
            with _cleaner_of(folder, cleanup) as lifeline:
                cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
                super().__init__(f"local:{folder}/local", **options)
                _start_server(flags, folder, lifeline, cleanup)
        except BaseException:
            self._stop()
            raise

    def close(self) -> None:
        super().close()
        self._stop()

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (Client,), {"_route": self._route, "_transport": self._transport}


def _find_server() -> tuple[str, dict[str, str]]:
    """The program, and the variables that it needs."""
    if importlib.util.find_spec("tensorslice_server"):
        wheel = importlib.import_module("tensorslice_server")
        return wheel.path_of("tensorslice-server"), wheel.environment()
    if program := shutil.which("tensorslice-server"):
        return program, dict(os.environ)
    raise UnavailableError("tensorslice-server is not on PATH: pip install 'tensorslice[server]'")


def _cleaner_of(folder: Path, cleanup: ExitStack) -> BinaryIO:
    """Returns a pipe. Once its holders have ended, in whatever way, a shell removes the folder."""
    reading, writing = os.pipe()
    with os.fdopen(reading) as source, suppress(FileNotFoundError):  # An image may lack a shell.
        line, null = ["/bin/sh", "-c", _CLEANER, "sh", str(folder)], subprocess.DEVNULL
        cleaner = subprocess.Popen(
            line, stdin=source, stdout=null, stderr=null, start_new_session=True
        )
        cleanup.enter_context(cleaner)
        cleanup.callback(cleaner.kill)
    return os.fdopen(writing, "wb")


def _start_server(
    flags: Sequence[str], folder: Path, lifeline: BinaryIO, cleanup: ExitStack
) -> None:
    program, variables = _find_server()
    line = [program, f"--listen=unix:{folder}/grpc", f"--local-listen={folder}/local"]
    variables = {k: v for k, v in variables.items() if not k.startswith(_FOREIGN_VARIABLES)}
    defaults = {"LOG_LEVEL": "error", "SHUTDOWN_DELAY": "0", "SHUTDOWN_GRACE": "0"}
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(
            [*line, f"--parent={os.getpid()}", *flags],
            stdin=lifeline,  # The server never reads its input, and only holds it open.
            stdout=subprocess.PIPE,
            stderr=log,
            env={f"TENSORSLICE_{name}": value for name, value in defaults.items()} | variables,
            start_new_session=True,  # Ctrl-C is for the owner alone.
        )
        cleanup.enter_context(server)
        cleanup.callback(server.terminate)
        assert server.stdout is not None
        with server.stdout:
            if any(line.startswith(b"listening on local:") for line in server.stdout):
                return
        status = server.wait()
        log.seek(0)
        words = log.read().decode(errors="replace").strip()
    raise UnavailableError(words or f"tensorslice-server ended with the status {status}")


def _stop(owner: int, cleanup: ExitStack) -> None:
    if os.getpid() == owner:  # A forked child only borrows the server.
        cleanup.close()
