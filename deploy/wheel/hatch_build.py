"""Compiles the programs into the wheel, unless scripts/wheel has put them in the package."""

import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_BUILD = "build/pip"
_PROGRAMS = "tensorslice_server/bin"
_NEEDS = (
    "Building tensorslice-server needs a C++20 compiler, CMake 3.25, Ninja and the libraries that "
    "docs/installing.md lists. On Debian, scripts/build in a clone installs them."
)


class ProgramsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-linux_{platform.machine()}"
        project = Path(self.root)
        if not (project / _PROGRAMS).exists():
            build_data["force_include"][str(_compile(project.parents[1]))] = _PROGRAMS


def _compile(source: Path) -> Path:
    """Returns the folder of the programs."""
    if not shutil.which("cmake"):
        raise SystemExit(f"cmake is not on PATH. {_NEEDS}")

    def cmake(arguments: list[str], failure: str) -> None:
        if subprocess.run(["cmake", *arguments], cwd=source, check=False).returncode != 0:
            raise SystemExit(failure)

    options = shlex.split(os.environ.get("CMAKE_ARGS", ""))
    cmake(
        ["--preset=release", "-B", _BUILD, "--log-level=WARNING", *options],
        failure=f"CMake's error above names what is missing. {_NEEDS}",
    )
    cmake(["--build", _BUILD], failure="The server did not compile.")
    prefix = source / _BUILD / "installed"
    cmake(
        ["--install", _BUILD, "--component", "programs", "--strip", "--prefix", str(prefix)],
        failure=f"The programs could not be copied to {prefix}.",
    )
    return prefix / "bin"
