"""Finding a tensor with the command: ls, suggestions, and the shells' completion."""

import json
import os
import pty
import select
import shutil
import subprocess

import numpy as np
import programs
import pytest
import safetensors.numpy
from command import assert_fails, output_of

FILES = ["sci/a", "sci/deep/b", "sci/deep/er/c", "science", "two words", "x[1]", "y=2/z"]
KEYS = ["model/h.0.bias", "model/h.0.weight", "model/h.1.weight"]
NAMES = KEYS + FILES


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{name}.npy", np.zeros(128))
    tensors = {key.removeprefix("model/"): np.zeros(4, "u1") for key in KEYS}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    with programs.Server("--data", folder) as running:
        yield running


def listed(server, *arguments):
    return output_of(server.command("ls", "--names", *arguments)).splitlines()


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        (".", NAMES),
        ("./", NAMES),
        ("sci", FILES[:4]),
        ("./sci", FILES[:4]),
        ("./sci/", FILES[:3]),
        ("*.weight", KEYS[1:]),
        ("model/h.?.bias", KEYS[:1]),
        ("model/h.[1-9].*", KEYS[2:]),
        ("s*/deep", FILES[1:3]),
        ("*/er/", FILES[2:3]),
        ("x[1]", ["x[1]"]),
    ],
)
def test_a_pattern_picks_names(store, pattern, names):
    assert listed(store, pattern) == names
    described = json.loads(output_of(store.command("ls", "--json", pattern)))["tensors"]
    assert [tensor["name"] for tensor in described] == names


def test_a_depth_sums_up_folders(store):
    rows = [line.split() for line in output_of(store.command("ls", "--depth", 1)).splitlines()]
    assert rows[:3] == [
        ["folder", "3", "tensors", "12", "bytes", "model/"],
        ["folder", "3", "tensors", "3.0", "KiB", "sci/"],
        ["float64", "(128,)", "1.0", "KiB", "science"],
    ]
    assert listed(store, "sci/", "--depth", 1) == ["sci/a", "sci/deep/"]
    assert listed(store, "sci", "--depth", 2) == ["sci/a", "sci/deep/b", "sci/deep/er/", "science"]


def test_a_folder_that_spans_pages_is_one_row(start_server, tmp_path):
    tensors = {f"{i:05}": np.zeros(2, "u1") for i in range(12_345)}
    safetensors.numpy.save_file(tensors, tmp_path / "m.safetensors")
    server = start_server("--data", tmp_path)
    report = json.loads(output_of(server.command("ls", "--depth", 1, "--json")))
    assert report["folders"] == [{"name": "m/", "tensors": 12_345, "bytes": 24_690}]
    assert listed(server) == [f"m/{key}" for key in tensors]


@pytest.mark.parametrize("pattern", ["absent", "*.absent", "sci/z"])
def test_no_match_is_said(store, pattern):
    done = store.command("ls", pattern)
    assert (done.returncode, done.stdout) == (0, "")
    assert done.stderr.startswith(f"tensorslice: nothing matches '{pattern}'")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("sci/deep/B", "sci/deep/b"),
        ("cience", "science"),
        ("model/h.0.wieght", "model/h.0.weight"),
        ("h.0.bias", "model/h.0.bias"),
        ("sci/a.npz", "sci/a"),
        ("sci/deep", "sci/deep/"),
        ("./sci/a", "sci/a"),
        ("sci/", "ls"),
    ],
)
@pytest.mark.parametrize("command", ["info", "show", "slice"])
def test_a_wrong_name_suggests_the_nearest(store, command, typed, meant):
    assert_fails(store.command(command, typed), f"'{meant}'")


@pytest.mark.parametrize("glob", ["sci/*.npy", "*.zarr"])
def test_a_glob_with_an_extension_gets_a_hint(store, tmp_path, glob):
    for line in (["ls", glob], ["slice", glob, "-o", tmp_path / "x.npz"]):
        assert "without the file's extension" in store.command(*line).stderr


def test_nothing_far_is_suggested(store):
    done = store.command("info", "temperature")
    assert done.returncode == 1 and "did you mean" not in done.stderr


COMPLETIONS = {
    "strided-sl": "strided-slice ",
    "slice sci/a --colorm": "slice sci/a --colormap ",
    "show mo": "show model/",
    "show model/h.1": "show model/h.1.weight ",
    "-v info sci/deep/e": "-v info sci/deep/er/",
    "slice two": r"slice two\ words ",
    "rm y=2": "rm y=2/",
    "slice @CMakeL": "slice @CMakeLists.txt ",
}
SHELLS = {
    "bash": (
        ["bash", "--norc"],
        "source <(tensorslice completion bash); "
        """bind -x '"\\C-t": echo "<$READLINE_LINE>$((6 * 7))"; READLINE_LINE='""",
    ),
    "zsh": (
        ["zsh", "-f"],
        "autoload compinit; compinit -uD; source <(tensorslice completion zsh); "
        """say() { print -r "<$BUFFER>$((6 * 7))"; BUFFER=; }; zle -N say; bindkey '^T' say""",
    ),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_completes_commands_options_and_names(store, shell):
    """Keys are typed into the real shell, and Ctrl-T makes it print its line."""
    line, set_up = SHELLS[shell]
    assert shutil.which(shell), f"this test needs {shell}"
    screen, terminal = pty.openpty()
    variables = {"PATH": f"{programs.BIN}:{os.environ['PATH']}", "HISTFILE": "", "TERM": "xterm"}
    options = {"stdin": terminal, "stdout": terminal, "stderr": terminal, "cwd": programs.ROOT}

    def type_until_answered(keys):
        os.write(screen, keys.encode())
        shown = b""
        while b">42" not in shown:
            assert select.select([screen], [], [], 60)[0], shown
            shown += os.read(screen, 1 << 16)
        return shown.decode().partition(">42")[0].rpartition("<")[2]

    env = programs.environment(variables)
    with subprocess.Popen(["setsid", "-c", *line], env=env, **options) as process:
        try:
            type_until_answered(set_up + '; echo ">$((6 * 7))"\n')
            start = f"tensorslice --server {store.address} "
            for typed, completed in COMPLETIONS.items():
                assert (
                    type_until_answered(f"{start}{typed}\t\x14").replace("\\=", "=")
                    == start + completed
                )
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)
