"""Runs the container image as docs/deployment.md tells users to. scripts/test-image starts this."""

import io
import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest
from certificates import Authority
from safetensors.numpy import load_file

ENGINE = os.environ["TENSORSLICE_TEST_ENGINE"]
IMAGE = os.environ["TENSORSLICE_TEST_IMAGE"]
PODMAN = ENGINE == "podman"

# podman is set up to work inside a sandbox, and to mean by --read-only what Docker does.
COMMAND = ["podman", "--runtime=runc"] if PODMAN else ["docker"]
PODMAN_RUN = ["--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096", "--read-only-tmpfs=false"]
RUN = ["run", *(PODMAN_RUN if PODMAN else [])]
LOCKED_DOWN = ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]

# Too large for one message, and for the server to keep in memory when it is an input.
VOLUME = np.random.default_rng(0).random((96, 256, 256), dtype=np.float32)


def attempt(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, timeout=120)


def engine(*arguments):
    """The output of an engine command that must succeed."""
    done = attempt(*arguments)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def inspect(kind, name):
    return json.loads(engine(kind, "inspect", name))[0]


@dataclass
class Container:
    id: str
    address: str = ""  # Where the host reaches it.

    def log(self):
        done = attempt("logs", self.id)
        return (done.stdout + done.stderr).decode()

    def state(self):
        return inspect("container", self.id)["State"]

    def wait_until_listening(self):
        deadline = time.monotonic() + 60
        while "listening on" not in self.log():
            assert self.state()["Running"] and time.monotonic() < deadline, self.log()
            time.sleep(0.1)

    def is_healthy(self, *options):
        """Runs the image's health check now, as the engine would in time."""
        form, line = inspect("container", self.id)["Config"]["Healthcheck"]["Test"]
        assert form == "CMD-SHELL"
        return attempt("exec", *options, self.id, "/bin/sh", "-c", line).returncode == 0

    def command(self, *arguments, options=()):
        """Runs `tensorslice` against it from the host's network, and returns the output."""
        client = ["--rm", "--network=host", *options, "--entrypoint=tensorslice", IMAGE]
        return engine(*RUN, *client, "--server", self.address, *arguments)

    def slice(self, source, index, options=()):
        return np.load(io.BytesIO(self.command("slice", source, index, "-o", "-", options=options)))


@contextmanager
def started(*options, flags=()):
    container = Container(
        engine(*RUN, "--detach", *LOCKED_DOWN, *options, IMAGE, *flags).decode().strip()
    )
    try:
        container.wait_until_listening()
        yield container
    finally:
        engine("rm", "--force", "--volumes", container.id)


@contextmanager
def closed_port():
    """A loopback address that refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@contextmanager
def serving(*options, flags=()):
    """A server that the host reaches on loopback only."""
    with closed_port() as address:
        pass
    if PODMAN:  # Publishing a port needs a bridge, which a sandbox may not allow.
        network = ["--network=host", f"--env=TENSORSLICE_LISTEN={address}"]
    else:
        network = [f"--publish={address}:50051"]
    with started(*network, *options, flags=flags) as container:
        container.address = address
        yield container


def refusal(*options, flags=()):
    """What a server that must not start says."""
    done = attempt(*RUN, "--rm", "--network=none", *LOCKED_DOWN, *options, IMAGE, *flags)
    assert done.returncode == 1, done.stderr.decode()
    return done.stderr.decode()


@pytest.fixture
def data(tmp_path):
    np.save(tmp_path / "volume.npy", VOLUME)
    (tmp_path / "volume.npy").chmod(0o644)
    tmp_path.chmod(0o755)
    return tmp_path


@pytest.fixture
def mount(data):
    return f"--volume={data}:/data:ro"


def test_it_is_small():
    assert inspect("image", IMAGE)["Size"] <= 200_000_000


def test_it_serves_a_mounted_folder(mount):
    with serving(mount) as server:
        result = server.slice("volume", "::-2, 3:, ::3")
    np.testing.assert_array_equal(result, VOLUME[::-2, 3:, ::3], strict=True)


def test_it_reads_hdf5_while_locked_down(data, mount):
    with h5py.File(data / "f.h5", "w", libver="latest") as file:
        file.create_dataset("v", data=VOLUME[:4], compression="gzip", shuffle=True)
    (data / "f.h5").chmod(0o644)
    with serving(mount) as server:
        np.testing.assert_array_equal(server.slice("f/v", "1:, 7"), VOLUME[1:4, 7], strict=True)


def test_it_spools_a_large_input_on_a_read_only_root(mount):
    with serving(mount) as server:
        result = server.slice("@/data/volume.npy", "::-1", options=[mount])
    np.testing.assert_array_equal(result, VOLUME[::-1], strict=True)


def test_it_keeps_uploads_in_a_temporary_store_when_given_no_folder(mount):
    with serving("--env=TENSORSLICE_DATA=") as server:
        server.command("put", "copy", "/data/volume.npy", options=[mount])
        np.testing.assert_array_equal(server.slice("copy", "7"), VOLUME[7], strict=True)


def test_it_writes_uploads_as_the_folders_owner(data, mount):
    data.chmod(0o700)
    owner = f"--user={os.getuid()}:{os.getgid()}"
    with serving(f"--volume={data}:/data", owner, flags=["--writable"]) as server:
        server.command("put", "copy", "/data/volume.npy", options=[mount, owner])
    [copy] = load_file(data / "copy.tensor.safetensors").values()
    np.testing.assert_array_equal(copy, VOLUME, strict=True)


def test_by_default_it_is_unprivileged_healthy_and_on_every_interface(mount):
    # Without a network, every interface is just the container's own loopback.
    with started("--network=none", mount) as server:
        assert "listening on 0.0.0.0:50051" in server.log()
        assert server.is_healthy()
        script = 'while read -r line; do echo "$line"; done </proc/1/status'
        status = engine("exec", server.id, "/bin/sh", "-c", script).decode()
    assert "Uid:\t65532\t65532\t65532\t65532" in status


@pytest.mark.parametrize("listen", ["0.0.0.0:6000", "localhost:6000", "unix:/var/tmp/socket"])
def test_the_health_check_follows_the_address(mount, listen):
    with started("--network=none", mount, f"--env=TENSORSLICE_LISTEN={listen}") as server:
        assert server.is_healthy()
        assert server.is_healthy("--env=http_proxy=http://127.0.0.1:6001")
        assert not server.is_healthy("--env=TENSORSLICE_LISTEN=0.0.0.0:6001")


def test_the_health_check_works_with_mutual_tls(data, mount):
    Authority(data).issue("server").key.chmod(0o644)
    files = {"CERT": "server.crt", "KEY": "server.key", "CLIENT_CA": "authority.crt"}
    tls = [f"--env=TENSORSLICE_TLS_{name}=/data/{file}" for name, file in files.items()]
    probes = "--env=TENSORSLICE_METRICS_LISTEN=0.0.0.0:9464"
    with started("--network=none", mount, probes, *tls) as server:
        assert server.is_healthy()
        assert not server.is_healthy("--env=TENSORSLICE_METRICS_LISTEN=0.0.0.0:6001")


def test_it_follows_its_quota_and_outlives_an_overload(data, mount):
    limits = ["--cpus=0.7", "--memory=256m", "--memory-swap=256m"]
    with serving(mount, *limits, "--env=TENSORSLICE_LOG_FORMAT=json") as server:
        events = [json.loads(line) for line in server.log().splitlines() if line.startswith("{")]
        [start] = [event for event in events if event["message"] == "serving"]
        assert (start["threads"], start["memory_limit"]) == ("1", "128.0 MiB")

        # 2,000 callers would hold 6 GiB of chunks if they were all let in.
        flood = ["--source=volume", "--index=::-1", "--concurrency=2000", "--connections=16"]
        flood += ["--duration=8", "--warm-up=0", "--check=0", "--max-errors=1", "--json"]
        report = json.loads(server.command("load", *flood))
        assert report["requests_per_second"] > 0 and "RESOURCE_EXHAUSTED" in str(report)
        assert server.state()["Running"] and not server.state()["OOMKilled"]
        np.testing.assert_array_equal(server.slice("volume", "7"), VOLUME[7], strict=True)


def test_it_stops_cleanly_on_sigterm(mount):
    with started("--network=none", mount) as server:
        engine("stop", "-t", 10, server.id)  # Killing it after that would give 137.
        assert server.state()["ExitCode"] == 0, server.log()


def driver_mounts(name):
    """Mounts Oclgrind as the library `name`, with what it loads beyond the C++ runtime."""
    driver = "/usr/lib/oclgrind/liboclgrind-rt-icd.so"
    lines = subprocess.check_output(["ldd", driver], text=True).splitlines()
    needed = [Path(line.split()[2]) for line in lines if "=>" in line]
    runtime = ("libc.", "libm.", "libgcc_s.", "libstdc++.")
    files = {path.name: path.resolve() for path in needed if not path.name.startswith(runtime)}
    folder = needed[0].parent.resolve()
    return [f"--volume={path}:{folder}/{to}:ro" for to, path in (files | {name: driver}).items()]


@pytest.mark.parametrize("announced", [True, False], ids=["with its .icd file", "as NVIDIA's"])
def test_it_finds_a_mounted_opencl_driver(data, mount, announced):
    options = driver_mounts("libdriver.so" if announced else "libnvidia-opencl.so.1")
    if announced:
        (data / "driver.icd").write_text("libdriver.so\n")
        (data / "driver.icd").chmod(0o644)
        options.append(f"--volume={data}/driver.icd:/etc/OpenCL/vendors/driver.icd:ro")
    assert b"Oclgrind" in engine(*RUN, "--rm", "--network=none", *options, IMAGE, "--list-devices")
    with serving(mount, *options, flags=["--device=opencl"]) as server:
        result = server.slice("volume", "3, ::-9, 5::7")
    np.testing.assert_array_equal(result, VOLUME[3, ::-9, 5::7], strict=True)


def test_a_missing_opencl_driver_is_named(mount):
    assert "no OpenCL device was found" in refusal(mount, flags=["--device=opencl"])


def test_a_forgotten_mount_is_named():
    assert "data directory '/data': No such file or directory" in refusal()


def test_an_unreadable_mount_is_named(data, mount):
    data.chmod(0o700)
    assert "data directory '/data': Permission denied" in refusal(mount)


def test_uploads_to_a_read_only_mount_are_refused_at_the_start(mount):
    assert "needs a data directory that it can write to" in refusal(mount, flags=["--writable"])
