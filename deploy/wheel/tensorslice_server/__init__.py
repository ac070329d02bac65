"""The programs tensorslice-server and tensorslice, on bundled libraries or on the system's."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

import certifi


def path_of(program: str) -> str:
    return str(Path(__file__).with_name("bin") / program)


def environment() -> dict[str, str]:
    """This process's, with defaults for the places that bundled libraries knew at their build."""
    if not Path(__file__).with_name("lib").exists():
        return dict(os.environ)
    defaults = {
        "OCL_ICD_VENDORS": "/etc/OpenCL/vendors",
        "OPENSSL_CONF": os.devnull,
        "SSL_CERT_FILE": certifi.where(),
    }
    return defaults | dict(os.environ)


def run_server() -> NoReturn:
    _become("tensorslice-server")


def run_command() -> NoReturn:
    _become("tensorslice")


def _become(program: str) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(path_of(program), [program, *sys.argv[1:]], environment())
