"""The network that scripts/test-cluster gives these tests: loopback, and a DNS server on it."""

import os
import signal
import socket
import tempfile
from contextlib import ExitStack

import pytest
import waiting

pytest.register_assert_rewrite("command", "replicas", "tools")

import tools  # noqa: E402
from minio import running_minio  # noqa: E402
from replicas import Replica  # noqa: E402
from watched import eventually  # noqa: E402

DOCKER_DNS = "127.0.0.11"

# A background job ignores SIGINT, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_network():
    shares_mounts = os.readlink("/proc/self/ns/mnt") == mount_namespace_of(os.getppid())
    if shares_mounts or tools.output("ip", "link", "show", "up"):
        pytest.exit("run these tests with scripts/test-cluster, which gives them namespaces", 2)
    tools.output("ip", "link", "set", "lo", "up")
    with tempfile.NamedTemporaryFile("w") as file, pytest.MonkeyPatch.context() as patch:
        print("nameserver", DOCKER_DNS, file=file, flush=True)
        tools.output("mount", "--bind", file.name, "/etc/resolv.conf")
        for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(variable)
        yield


def mount_namespace_of(process):
    try:
        return os.readlink(f"/proc/{process}/ns/mnt")
    except PermissionError:  # It is outside our user namespace.
        return None


@pytest.fixture
def publish(tmp_path):
    """A function that makes the name `tensorslice` stand for the given replicas."""
    hosts = tmp_path / "hosts"
    hosts.touch()
    flags = ["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/#/"]
    flags += ["--bind-interfaces", f"--listen-address={DOCKER_DNS}", f"--addn-hosts={hosts}"]
    with waiting.service(["dnsmasq", *flags], port=(DOCKER_DNS, 53)) as dns:

        def resolved():
            try:
                return set(socket.gethostbyname_ex("tensorslice")[2])
            except socket.gaierror:
                return set()

        def publish(replicas):
            hosts.write_text("".join(f"{replica.host} tensorslice\n" for replica in replicas))
            dns.send_signal(signal.SIGHUP)
            eventually(lambda: resolved() == {replica.host for replica in replicas})

        yield publish


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def start_replica(data):
    """Starts writable replicas on the usual ports, with the Compose file's settings."""
    settings = tools.compose(DATA=str(data), WRITABLE="1")["services"]["tensorslice"]["environment"]
    with ExitStack() as stack:
        yield lambda number, *flags: stack.enter_context(
            Replica(number, data, *flags, ports=(50051, 9090), env=settings)
        )


@pytest.fixture
def three(start_replica, publish):
    replicas = [start_replica(number) for number in (1, 2, 3)]
    publish(replicas)
    return replicas


@pytest.fixture
def minio(tmp_path_factory):
    """It has the bucket `scans`."""
    with running_minio(tmp_path_factory.mktemp("minio") / "data", port=9000) as running:
        running.s3.create_bucket(Bucket="scans")
        yield running
