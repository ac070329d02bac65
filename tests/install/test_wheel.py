"""The wheels of scripts/wheel in a new environment, which sees none of the build's libraries."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import h5py
import numpy as np
import programs
import pytest

C_LIBRARY = ("ld-linux", "libc.", "libdl.", "libm.", "libpthread.", "libresolv.", "librt.")

USE = """
import json, os, sys, tensorslice
with tensorslice.open("data") as client:
    values = client["a"][1].tolist(), client["f/v"][1].tolist()
    children = open(f"/proc/self/task/{os.getpid()}/children").read().split()
    [server] = [pid for pid in children if os.readlink(f"/proc/{pid}/exe").endswith("-server")]
    mapped = {line.split()[-1] for line in open(f"/proc/{server}/maps") if ".so" in line}
print(json.dumps([values, sorted(mapped)]))
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    venv.create(folder / "env", with_pip=True, symlinks=True)
    [client] = (wheels := programs.ROOT / "build/wheels").glob("tensorslice-*.whl")
    [server] = wheels.glob("tensorslice_server-*-manylinux_*.whl")
    line = [folder / "env/bin/pip", "install", "-q", "--no-compile", f"{client}[server]", server]
    subprocess.run(line, check=True)
    (folder / "data").mkdir()
    np.save(folder / "data/a.npy", array := np.arange(6).reshape(2, 3))
    with h5py.File(folder / "data/f.h5", "w") as file:
        file.create_dataset("v", data=-array, compression="gzip")
    return folder


def run(home, *line):
    """The checkout and the build's environment are hidden, and there is no network."""
    hidden = [programs.ROOT, Path(sys.prefix).parent]
    walls = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--clearenv", "--chdir", home]
    walls += [word for folder in hidden for word in ("--tmpfs", folder)]
    walls += ["--setenv", "PATH", f"{home}/env/bin:/usr/bin"]
    done = subprocess.run([*walls, *line], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


def test_a_private_server_needs_only_the_c_library(home):
    values, libraries = json.loads(run(home, "python", "-c", USE))
    assert values == [[3, 4, 5], [-3, -4, -5]]
    outside = [Path(path).name for path in libraries if not path.startswith(str(home))]
    assert (
        len(libraries) > 20 and [name for name in outside if not name.startswith(C_LIBRARY)] == []
    )


def test_the_programs_are_on_the_path(home):
    script = "tensorslice-server --data data --shutdown-delay 0 --log-level error >/dev/null &"
    script += " sleep 2; tensorslice slice f/v 1; kill $!; wait $!"
    assert run(home, "sh", "-ec", script) == "[-3 -4 -5]\n"
