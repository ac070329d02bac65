"""A server of this process's own."""

import importlib.util
import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from ._client import Client
from ._errors import UnavailableError
from ._options import ClientOptions, FilePath

# These would open the server to others, or shut its owner out.
_FOREIGN_VARIABLES = ("TENSORSLICE_METRICS_LISTEN", "TENSORSLICE_TLS_", "TENSORSLICE_TOKEN_FILE")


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
        folder = Path(tempfile.mkdtemp(prefix="tensorslice-"))
        started: list[subprocess.Popen[bytes]] = []
        self._stop = weakref.finalize(self, _stop, os.getpid(), started, folder)
        try:
            super().__init__(f"local:{folder}/local", **options)
            _start(flags, folder, started)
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


def _start(flags: Sequence[str], folder: Path, started: list[subprocess.Popen[bytes]]) -> None:
    program, variables = _find_server()
    line = [program, f"--listen=unix:{folder}/grpc", f"--local-listen={folder}/local"]
    variables = {k: v for k, v in variables.items() if not k.startswith(_FOREIGN_VARIABLES)}
    defaults = {"LOG_LEVEL": "error", "SHUTDOWN_DELAY": "0", "SHUTDOWN_GRACE": "0"}
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(
            [*line, f"--parent={os.getpid()}", *flags],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            env={f"TENSORSLICE_{name}": value for name, value in defaults.items()} | variables,
            start_new_session=True,  # Ctrl-C is for its owner.
        )
        started.append(server)
        assert server.stdout is not None
        with server.stdout:
            if any(line.startswith(b"listening on local:") for line in server.stdout):
                return
        status = server.wait()
        log.seek(0)
        words = log.read().decode(errors="replace").strip()
    raise UnavailableError(words or f"tensorslice-server ended with the status {status}")


def _stop(owner: int, started: list[subprocess.Popen[bytes]], folder: Path) -> None:
    if os.getpid() != owner:  # A forked child only borrows the server.
        return
    for server in started:
        server.terminate()
        server.wait()
    shutil.rmtree(folder, ignore_errors=True)
