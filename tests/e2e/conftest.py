import signal
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("command", "programs", "replicas", "stock", "watched")

import programs  # noqa: E402
import stock  # noqa: E402
import watched  # noqa: E402
from slow_disk import SlowDisk  # noqa: E402

# A background job ignores SIGINT, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server():
    """A server with default flags, shared by all tests."""
    with programs.Server() as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    return stock.Client(server.address)


@pytest.fixture
def start_server():
    """Starts servers for one test; takes programs.Server's arguments."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(programs.Server(*flags, **options))


@pytest.fixture
def watch():
    """Like start_server, for servers that must have recovered when the test ends."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            watched.WatchedServer(*flags, **options)
        )


@pytest.fixture
def disk(tmp_path_factory):
    """Servers that are started with its `env` use it."""
    return SlowDisk(tmp_path_factory.mktemp("orders"))
