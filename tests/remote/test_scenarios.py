"""One suite of scenarios, for every format of samples.py, on every mount and transport."""

import shutil
from contextlib import ExitStack
from random import Random

import numpy as np
import pytest
import web
import zarr
from chains import random_chain
from minio import aws_variables
from nginx import running_nginx
from raw_stream import StreamError, stream_messages
from samples import ARRAY, FILL, FORMATS, RAW_FLAG, backdate, write_apart
from served import Served, assert_same, counting

import tensorslice

BUCKET = "scenarios"
MOUNTS = ["mapped", "pread", "bucket", "url"]
FRUGAL = ["--immutable", "--cache-size=0", "--memory-limit=64MiB", "--chunk-size=256"]

SMALL = ARRAY.copy()
SMALL[2:6, :, :8] = FILL  # Whole chunks and shards are absent.
LARGE = counting((53, 100, 110), "f4")  # A flat array of this size is read in three blocks.
LARGE[20:40, 50:] = FILL

every_format = pytest.mark.parametrize("label", FORMATS)


class World:
    """One folder, which is also a bucket and a web site, and two servers for each mount."""

    def __init__(self, stack, scratch, minio):
        self.scratch, self.root, self.minio = scratch, scratch / "files", minio
        self.small = write_apart(self.root, "small", SMALL)
        self.large = write_apart(self.root, "large", LARGE)
        self.older = write_apart(scratch / "older", "any", ARRAY[:2])
        self.newer = write_apart(scratch / "newer", "any", ARRAY[:3] + 1)
        for folder, age in (self.root, 60), (scratch / "older", 60), (scratch / "newer", 30):
            backdate(folder, age)
        minio.s3.create_bucket(Bucket=BUCKET)
        minio.put_folder(self.root, BUCKET)
        port = stack.enter_context(running_nginx(scratch, self.root))
        places = {"bucket": f"s3://{BUCKET}", "url": f"http://127.0.0.1:{port}"}

        def start(mount, *flags):
            flags = [RAW_FLAG, f"--read-mode={'pread' if mount == 'pread' else 'map'}", *flags]
            flags += web.FLAGS
            return Served(stack, places.get(mount, self.root), flags, aws_variables(minio.endpoint))

        self.usual = {mount: start(mount) for mount in MOUNTS}
        self.frugal = {mount: start(mount, *FRUGAL) for mount in MOUNTS}

    def publish(self, mount, generation, label):
        """Renames a copy of each of the format's files into the folder MOUNT-LABEL."""
        folder, prefix = self.scratch / generation / f"any-{label}", f"{mount}-{label}/"
        if mount == "bucket":
            return self.minio.put_folder(folder, BUCKET, prefix)
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            target = self.root / prefix / path.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, self.scratch / "copy").replace(target)


@pytest.fixture(scope="module")
def world(tmp_path_factory, minio):
    with ExitStack() as stack:
        world = World(stack, tmp_path_factory.mktemp("scenarios"), minio)
        yield world
        for served in *world.usual.values(), *world.frugal.values():
            served.assert_at_rest()


@pytest.fixture(params=MOUNTS)
def mount(request):
    return request.param


@pytest.fixture(params=["grpc", "local"])
def transport(request):
    return request.param


@pytest.fixture
def chance(request):
    return Random(request.node.name)


def client_of(served, transport):
    return served.local if transport == "local" else served.client


def sample_of(client, sample, shape):
    """A view and its values. Some formats cannot store a shape, so it is given here."""
    name, values = sample
    return client[name].reshape(shape), values.reshape(shape)


def messages_of(served, transport, name, chain, *bounds):
    address = served.server.local_address if transport == "local" else served.server.address
    return stream_messages(address, name, served[name].version, chain, *bounds)


@every_format
def test_random_chains(world, label, mount, transport, chance):
    for servers in world.usual, world.frugal:
        client = client_of(servers[mount], transport)
        tensor, array = sample_of(client, world.small[label], SMALL.shape)
        for view, text, expected in [random_chain(chance, tensor, array) for _ in range(4)]:
            result = np.asarray(view.read())
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape), text
            assert result.tobytes() == expected.tobytes(), text


def large_cuts(rng, view, x):
    """Each crosses blocks and chunks. Returns views, each with a function for its values."""
    rows, columns = rng.integers(0, 53, 30), rng.integers(-110, 110, 70)
    points = tuple(rng.integers(0, length, 2000) for length in x.shape)
    mask = rng.random(x.shape[:2]) < 0.1
    starts = np.stack([rng.integers(0, length - 24, 9) for length in x.shape], axis=1)
    width = int(rng.choice([7, 106, 583, 1000]))
    count = x.size // width * width
    columns_of, dtype = view.lazy[:, ::9, columns], x.dtype if x.dtype.kind == "U" else "f8"
    return [
        (view, lambda: x),
        (view.T, lambda: x.T),
        (view.lazy[::-1, 3::7, ::-3], lambda: x[::-1, 3::7, ::-3]),
        (view.lazy[rows], lambda: x[rows]),
        (
            columns_of if dtype != "f8" else columns_of.astype(dtype),
            lambda: x[:, ::9, columns].astype(dtype),
        ),
        (view.lazy[points], lambda: x[points]),
        (view.lazy[mask], lambda: x[mask]),
        (view.lazy[:, 40:].pad(25, "reflect"), lambda: np.pad(x[:, 40:], 25, "reflect")),
        (
            view.windows(starts, (24, 24, 24)),
            lambda: np.stack([x[a : a + 24, b : b + 24, c : c + 24] for a, b, c in starts]),
        ),
        (
            view.reshape(-1).lazy[:count].reshape(-1, width).T,
            lambda: x.reshape(-1)[:count].reshape(-1, width).T,
        ),
    ]


@every_format
def test_cuts_of_a_large_array(world, label, mount, chance):
    """Each cut takes one of the transports, and is either read whole or streamed."""
    rng = np.random.default_rng(chance.getrandbits(32))
    served = world.usual[mount]
    for view, expected in large_cuts(rng, *sample_of(served, world.large[label], LARGE.shape)):
        client = chance.choice([served.client, served.local])
        if chance.random() < 0.5:
            assert_same(client.run([view])[0], expected())
        else:
            chunks = [chunk.values for chunk in client.stream([view])]
            assert_same(np.concatenate(chunks), expected().reshape(-1))


@pytest.mark.parametrize("kind", ["usual", "frugal"])
def test_a_batch_across_all_formats(world, mount, transport, kind, chance):
    client = client_of(getattr(world, kind)[mount], transport)
    samples = [sample_of(client, sample, SMALL.shape) for sample in world.small.values()]
    chains = [
        random_chain(chance, *sample) for sample in chance.sample(samples * 2, 2 * len(samples))
    ]
    for result, (_, text, expected) in zip(
        client.run([view for view, _, _ in chains]), chains, strict=True
    ):
        assert result.tobytes() == expected.tobytes(), text


@every_format
def test_a_stream_in_many_messages(world, label, mount, transport):
    name, values = world.small[label]
    chain = ".reshape(9, 10, 11)[[8, 0, 5, 1, 7], ::-1].T"
    expected = values.reshape(9, 10, 11)[[8, 0, 5, 1, 7], ::-1].T
    if values.dtype.kind != "U":
        chain, expected = chain + ".astype('float64')", expected.astype("float64")
    messages = messages_of(world.frugal[mount], transport, name, chain)
    assert len(messages) > 16
    assert b"".join(messages) == expected.tobytes()


@every_format
def test_resuming_at_an_offset(world, label, mount, transport, chance):
    """An offset may lie within an element. Only a weak version cannot be resumed."""
    name, values = world.small[label]
    expected = values[::-1].tobytes()

    def resume(served, *bounds):
        return b"".join(messages_of(served, transport, name, "::-1", *bounds))

    offset, end = sorted(chance.sample(range(1, len(expected)), 2))
    assert resume(world.frugal[mount], offset, end) == expected[offset:end]
    assert resume(world.frugal[mount], len(expected)) == b""
    if world.usual[mount][name].weak_version:
        with pytest.raises(StreamError, match="--immutable"):
            resume(world.usual[mount], offset)
    else:
        assert resume(world.usual[mount], offset) == expected[offset:]


@pytest.mark.parametrize("label", [label for label in FORMATS if not label.startswith("text")])
def test_summaries(world, label, mount):
    name, values = world.large[label]
    for served in world.usual[mount], world.frugal[mount]:
        assert_same(served[name].max(0).read(), values.max(0))
    cut = world.usual[mount][name].lazy[..., ::-3].sum(-1, "f8").read()
    assert_same(cut, values[..., ::-3].sum(-1, "f8"))


@every_format
def test_a_file_that_is_replaced(world, label, mount):
    """A handle never gives the new values, and a name never gives the old ones."""
    served = world.usual[mount]
    (name, old), (_, new) = world.older[label], world.newer[label]
    name = name.replace("any", mount, 1)
    world.publish(mount, "older", label)
    handles = [served.client[name], served.local[name]]
    for handle in handles:
        assert_same(handle[...], old)
    world.publish(mount, "newer", label)
    for handle in handles:
        with pytest.raises(tensorslice.VersionError):
            handle[...]
    for client in served.client, served.local:
        assert_same(client.read(name), new)


@every_format
def test_a_stream_that_is_cancelled(world, label, mount, transport):
    """The stream is far longer than what the server computes ahead and the connection buffers."""
    served = world.frugal[mount]
    client = client_of(served, transport)
    tensor, array = sample_of(client, world.small[label], SMALL.shape)
    stream = client.stream([tensor.pad(((0, 10**6), (0, 0), (0, 0)))])
    first = next(stream).values
    assert_same(first, array.reshape(-1)[: len(first)])
    assert served.held()["live_calls"] == 1
    stream.close()
    served.assert_at_rest()
    assert_same(tensor[-1], array[-1])


@every_format
def test_as_a_store_of_zarr(world, mount, label, chance, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    name, values = world.small[label]
    url = f"{world.usual[mount].web.url}/zarr/v{(version := chance.choice([2, 3]))}/{name}"
    assert_same(zarr.open_array(url, mode="r", zarr_format=version)[...], values)
