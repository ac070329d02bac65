"""Runs the examples of the README and of docs/ as they are typed.

An example is a fenced `sh`, `console` or `python` block. A page's examples run in order, in a
folder that looks like a clone after scripts/demo, with the server that docs/README.md starts. Only
their fixed ports and their socket are exchanged, for free ones. A `console` block must also print
what it shows. A word of EXEMPTIONS after the language says why no test runs a block.
"""

import gzip
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import programs

PAGES = [path.name for path in sorted(programs.ROOT.glob("*.md"))]
PAGES += [f"docs/{path.name}" for path in sorted(programs.ROOT.glob("docs/*.md"))]

EXAMPLES = {"sh", "console", "python"}

# What every command of a block with that mark starts with.
EXEMPTIONS = {
    "docker": r"(DATA=\S+ )?docker ",
    "cluster": r"(docker|kubectl|helm) ",
    "build": r"scripts/|(python3 -m venv|pip install|cmake|cpack|sudo apt-get install) ",
}

FENCE = re.compile(r"^ *```(\w*) *([^\n]*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_ADDRESS = re.compile(r"\b(localhost|127\.0\.0\.1):(\d+)")
_IN_BACKGROUND = re.compile(r"^(tensorslice-server .*) &(?: +#.*)?$", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    language: str
    mark: str
    code: str
    suite: str | None  # The folder of tests/ that has what it needs, and runs it.


def text_of(page):
    return (programs.ROOT / page).read_text()


def blocks_of(page):
    found = FENCE.findall(text_of(page))
    uses_torch = any("import torch" in code for _, _, code in found)

    def suite_for(language, mark, code):
        if mark or language not in EXAMPLES:
            return None
        if language == "python":
            return "pytorch" if uses_torch else "formats"
        return "remote" if "s3://" in code else "examples" if "grpcurl" in code else "formats"

    return [Block(*parts, suite_for(*parts)) for parts in found]


def pages_for(suite):
    return [page for page in PAGES if any(block.suite == suite for block in blocks_of(page))]


def run(page, suite, folder, monkeypatch):
    """Runs the page's examples that belong to the suite."""
    _write_samples(folder / "build/data")
    (folder / "build/bin").symlink_to(programs.BIN)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", f"{programs.BIN}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    (usual_server,) = blocks_of("docs/README.md")
    with _Reader() as reader:
        for block in [usual_server, *(block for block in blocks_of(page) if block.suite == suite)]:
            reader.follow(block)


def _write_samples(data):
    """The names, types, shapes and labels that scripts/demo leaves."""
    for name in "scans", "days", "pond.zarr":
        (data / name).mkdir(parents=True)
    np.save(data / "scans/a.npy", np.arange(256**3, dtype=np.int32).reshape(256, 256, 256))
    for day in range(1, 13):
        np.save(data / f"days/d{day}.npy", np.arange(6, dtype=np.int32).reshape(2, 3) + 10 * day)
    array = {"zarr_format": 2, "shape": [240, 480], "chunks": [120, 480], "dtype": "|u1"}
    array |= {"order": "C", "compressor": {"id": "gzip"}, "filters": None, "fill_value": 0}
    (data / "pond.zarr/.zarray").write_text(json.dumps(array))
    (data / "pond.zarr/.zattrs").write_text('{"_ARRAY_DIMENSIONS": ["y", "x"], "units": "mm"}')
    for chunk in "0.0", "1.0":
        (data / "pond.zarr" / chunk).write_bytes(gzip.compress(bytes(range(8, 248)) * 240))


class _Reader(ExitStack):
    """Follows a page as its reader would, with one server at a time and one Python session."""

    def __init__(self):
        super().__init__()
        self._ports, self._names = {}, {}
        self._socket = f"{self.enter_context(tempfile.TemporaryDirectory())}/s"
        self._address = self._localize("127.0.0.1:50051")
        self._server = self.enter_context(ExitStack())
        self.callback(lambda: "client" in self._names and self._names["client"].close())

    def follow(self, block):
        code = self._localize(block.code)
        if block.language == "python":
            exec(code, self._names)
        elif block.language == "console":
            for step in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]:
                command, _, shown = step.partition("\n")
                assert self._shell(command) == shown, command
        else:
            for position, part in enumerate(_IN_BACKGROUND.split(code)):
                (self._serve if position % 2 else self._shell)(part)

    def _localize(self, code):
        code = code.replace("/tmp/tensorslice.sock", self._socket)
        return _ADDRESS.sub(lambda found: f"{found[1]}:{self._port_for(found[2])}", code)

    def _port_for(self, typed):
        """A socket that is bound but does not listen keeps the port from other tests' servers."""
        if typed not in self._ports:
            holder = self.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            self._ports[typed] = holder.getsockname()[1]
        return self._ports[typed]

    def _serve(self, command):
        self._server.close()
        env = {"TENSORSLICE_LISTEN": self._address}
        server = programs.Server("-c", f"exec {command}", program="/bin/bash", listen=None, env=env)
        self._server.enter_context(server)

    def _shell(self, code):
        env = programs.FOR_CLIENTS | {"TENSORSLICE_SERVER": self._address, "no_proxy": "*"}
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", code],
            env=programs.environment(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"
        return done.stdout
