import signal
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("harness", "programs")

import harness  # noqa: E402
import peers  # noqa: E402
import programs  # noqa: E402

import tensorslice  # noqa: E402

# A background job ignores SIGINT, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# `pytest tests/python --hypothesis-profile thorough` tries many more cases, and new ones.
settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40 if programs.SANITIZED else 150,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough", settings.get_profile("repeatable"), derandomize=False, max_examples=1500
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session", params=["grpc", "local"])
def transport(request):
    """Runs a test over each transport."""
    return request.param


def pytest_collection_modifyitems(items):
    """Leaves out the local twin of a test that is about gRPC."""
    items[:] = [
        item
        for item in items
        if not item.get_closest_marker("grpc_only")
        or getattr(item, "callspec", None) is None
        or item.callspec.params.get("transport") != "local"
    ]


@pytest.fixture(scope="session")
def data(tmp_path_factory, transport):
    return tmp_path_factory.mktemp(transport)


@pytest.fixture(scope="session")
def server(data, transport):
    with harness.server_on(transport, "--data", data, "--writable") as running:
        yield running


@pytest.fixture(scope="session")
def blocking(server):
    with tensorslice.connect(server.address, timeout=60) as client:
        yield client


@pytest.fixture(scope="session")
def cube(blocking):
    """harness.CUBE, stored as "cube"."""
    return blocking.upload("cube", harness.CUBE)


@pytest.fixture(scope="session")
def large(blocking):
    """harness.LARGE, stored as "large"."""
    return blocking.upload("large", harness.LARGE)


@pytest.fixture
def stack():
    with ExitStack() as exits:
        yield exits


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request, stack):
    """Runs a test with each kind of client."""
    kind = tensorslice.connect if request.param == "blocking" else harness.connect_and_await
    return lambda address, **options: stack.enter_context(
        kind(address, **{"timeout": 60} | options)
    )


@pytest.fixture
def client(connect, server):
    return connect(server.address)


@pytest.fixture
def start_server(stack):
    """Starts servers for one test; takes programs.Server's arguments."""
    return lambda *flags, **options: stack.enter_context(programs.Server(*flags, **options))


@pytest.fixture
def serve(stack, transport):
    """Like start_server, with the address of each transport in turn."""
    return lambda *flags: stack.enter_context(harness.server_on(transport, *flags))


@pytest.fixture
def scripted(stack, transport):
    """Starts a peers.Scripted, or its like on the local transport."""
    kind = peers.Scripted if transport == "grpc" else peers.ScriptedLocally
    return lambda *answers: stack.enter_context(kind(*answers))


@pytest.fixture
def name(request):
    """A name that no other test stores anything under."""
    return "".join(c if c.isalnum() else "-" for c in request.node.nodeid)
