"""Fails the Nth read of a cold call, for every N, in every format of samples.py.

The call must give the right bytes or say that a read failed, and must leave nothing behind: no
gauge above zero, and nothing in a cache that spoils the next call.
"""

import asyncio
import errno
import itertools
import re
import shutil
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
from minio import aws_variables
from proxy import Proxy, Reply, Request
from samples import ARRAY, FORMATS, RAW_FLAG, backdate, write_apart
from served import Served, assert_same
from slow_disk import SlowDisk
from waiting import eventually

import tensorslice

BUCKET = "sweep"
MOUNT_COUNT = 40  # Each call has a mount of its own, and so finds nothing in a cache.

every_format = pytest.mark.parametrize("label", FORMATS)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("sweep") / "files"


@pytest.fixture(scope="module")
def samples(root):
    samples = write_apart(root, "small", ARRAY[:2])
    backdate(root, 60)
    return samples


def mount_flags(places):
    return [RAW_FLAG, *(f"--mount=m{i}={place}" for i, place in enumerate(places))]


def read(address, client, name):
    return client.read(name)


def sweep(served, failing, sample, call=read):
    """Returns how many reads a cold call makes, and the errors that failing them gave.

    `failing(nth)` is a context in which that read fails. It yields a function that counts reads.
    """
    name, values = sample
    transports = [
        (served.server.address, served.client),
        (served.server.local_address, served.local),
    ]
    errors = []
    for nth in range(1, MOUNT_COUNT):
        (address, client), cold = transports[nth % 2], f"m{nth}/{name}"
        with failing(nth) as count_reads:
            try:
                assert_same(call(address, client, cold), values)
            except tensorslice.Error as error:
                errors.append(f"{error.reason} {error}")
            except asyncio.CancelledError:
                errors.append("cancelled")
            served.assert_at_rest()
            reads = count_reads()
        assert_same(client.read(cold), values)
        if reads < nth:
            assert reads >= 2
            return reads, errors
    raise AssertionError("the call makes more reads than there are mounts")


def assert_all_match(errors, pattern):
    assert errors and all(re.match(pattern, error) for error in errors), errors


@contextmanager
def spoiling(proxy, spoil, nth):
    numbers = itertools.count(1)
    proxy.answer = lambda request: spoil(request) if next(numbers) == nth else request.forward()
    proxy.log.clear()
    yield lambda: len(proxy.log)
    proxy.answer = Request.forward
    eventually(lambda: not proxy.stalled)


def refuse(_):
    """No request is repeated after this status."""
    return Reply(501)


@pytest.fixture(scope="module")
def proxy(root, samples, minio):
    minio.s3.create_bucket(Bucket=BUCKET)
    minio.put_folder(root, BUCKET)
    with Proxy(minio.port) as proxy:
        yield proxy


@pytest.fixture(scope="class")
def bucket_server(proxy, tmp_path_factory):
    flags = mount_flags([f"s3://{BUCKET}"] * MOUNT_COUNT)
    with ExitStack() as stack:
        yield Served(stack, tmp_path_factory.mktemp("empty"), flags, aws_variables(proxy.endpoint))


class TestRefusedRequests:
    @every_format
    def test_in_a_bucket(self, bucket_server, proxy, samples, label):
        _, errors = sweep(bucket_server, partial(spoiling, proxy, refuse), samples[label])
        assert_all_match(errors, "IO_ERROR .*501")

    @pytest.mark.parametrize(
        ("label", "entry"),
        [("safetensors-index", "model.safetensors.index.json"), ("zarr-sharded", "g.zarr/")],
    )
    def test_at_a_url(self, serve, nginx, root, samples, label, entry):
        """A URL differs from a bucket in how it finds a file, and makes sure of its state."""
        name, values = samples[label]
        folder, _, name = name.partition("/")
        with Proxy(nginx(root / folder)) as proxy:
            flags = mount_flags([f"{proxy.endpoint}/{entry}"] * MOUNT_COUNT)
            served = serve(*flags, env={"no_proxy": "*"})
            _, errors = sweep(served, partial(spoiling, proxy, refuse), (name, values))
        assert_all_match(errors, "IO_ERROR .*501")


class TestTruncatedBodies:
    @every_format
    def test_each_is_fetched_again(self, bucket_server, proxy, samples, label):
        retries = bucket_server.metric("remote_retries_total")
        failing = partial(spoiling, proxy, Request.cut_short)
        reads, errors = sweep(bucket_server, failing, samples[label])
        assert errors == [] and bucket_server.metric("remote_retries_total") - retries >= reads / 2


class TestStalledRequests:
    @every_format
    def test_the_caller_cancels(self, bucket_server, proxy, samples, label):
        async def read_until_stalled(address, name):
            async with tensorslice.connect_async(address) as client:
                reading = asyncio.create_task(client.read(name))
                while not reading.done() and not proxy.stalled:
                    await asyncio.sleep(0.002)
                reading.cancel()
                return await reading

        _, errors = sweep(
            bucket_server,
            partial(spoiling, proxy, Request.stall),
            samples[label],
            lambda address, _, name: asyncio.run(read_until_stalled(address, name)),
        )
        assert_all_match(errors, "cancelled")


@pytest.fixture(scope="module")
def copies(root, samples):
    """A server knows a local file by its inode."""
    return [shutil.copytree(root, f"{root}{i}") for i in range(MOUNT_COUNT)]


@pytest.fixture(
    scope="module",
    params=[("pread", errno.EIO), ("pread", 0), ("map", errno.EIO)],
    ids=["pread-error", "pread-end", "map-error"],
)
def failing_folder(request, copies, tmp_path_factory):
    mode, error = request.param
    disk = SlowDisk(tmp_path_factory.mktemp("orders"))
    flags = [f"--read-mode={mode}", *mount_flags(copies)]
    with ExitStack() as stack:
        served = Served(stack, tmp_path_factory.mktemp("empty"), flags, disk.env)
        yield served, lambda nth: disk.failing_read(nth, error), error


@every_format
def test_failed_reads_of_a_folder(failing_folder, samples, label):
    """A look-up that meets an early end starts again, and that may be all that a call reads."""
    served, failing, error = failing_folder
    _, errors = sweep(served, failing, samples[label])
    if errors or error:
        assert_all_match(errors, "IO_ERROR .*Input/output error|SOURCE_CHANGED .*truncated")
