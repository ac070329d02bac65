"""Stand-ins for what Amazon, Azure, Google and a model hub do, and MinIO and nginx do not."""

import gzip
import itertools
import time
from dataclasses import replace

import numpy as np
import pytest
import zarr
from proxy import Proxy, Reply
from samples import ARRAY, RAW_FLAG, backdate, write_zarr
from served import assert_same, assert_says, counting

DIRECT = {"no_proxy": "*"}
TABLE = counting((4000, 2500), "f4")
ROWS = np.arange(0, 4000, 40)


@pytest.mark.parametrize("status", [301, 307, 400])
def test_two_regions_side_by_side(bucket, status):
    """Only the stand-in checks the region, since both buckets are open to anyone."""
    np.save(bucket.folder / "a.npy", ARRAY)
    bucket.minio.s3.create_bucket(Bucket=(other := f"{bucket.name}-west"))
    bucket.allow_anyone("s3:GetObject", "s3:ListBucket")

    def check_region(request):
        region = "us-west-2" if other in request.path else "eu-north-1"
        if f"/{region}/s3/" not in request.headers["Authorization"]:
            return Reply(status, headers={"x-amz-bucket-region": region, "Location": "/elsewhere"})
        request.path = request.path.replace(other, bucket.name)
        return request.forward(without="Authorization")

    bucket.proxy.answer = check_region
    served = bucket.serve("--mount", f"west=s3://{other}/pre fix")
    for name in "a", "west/a", "a":
        assert_same(served[name][...], ARRAY)
    assert sum("/us-east-1/" in r.headers["Authorization"] for r in bucket.proxy.log) == 2


@pytest.mark.parametrize("end", ["", "/", "/a%2Bb.npy"])
def test_the_operators_path_is_sent_as_it_was_given(serve, nginx, tmp_path, end):
    (folder := tmp_path / "files/resolve/refs/pr/7,x").mkdir(parents=True)
    np.save(folder / "a+b.npy", ARRAY)
    with Proxy(nginx(tmp_path / "files")) as hub:
        served = serve(folder=f"{hub.endpoint}/resolve/refs%2Fpr%2f7,x{end}", env=DIRECT)
        assert_same(served["a+b"][...], ARRAY)
    assert all(request.path.startswith("/resolve/refs%2Fpr%2f7,x/a%2Bb") for request in hub.log)


@pytest.mark.parametrize("refusal", [None, 400, 416])
@pytest.mark.parametrize("place", ["nginx"], indirect=True)
def test_a_server_without_suffix_ranges(place, refusal):
    values = counting((2, 9 << 10, 1 << 12), "u2")
    options = {"chunks": (1, 64, 64), "shards": (1, *values.shape[1:]), "compressors": None}
    zarr.create_array(place.folder / "a.zarr", data=values, **options)
    backdate(place.folder, 60)

    def answer(request):
        if not request.headers["Range"].startswith("bytes=-"):
            return request.forward()
        return Reply(refusal) if refusal else request.forward(without="Range")

    place.proxy.answer = answer
    served = place.serve()
    assert [served["a"][shard, -1, 5] for shard in range(2)] == values[:, -1, 5].tolist()
    assert served.metric("remote_bytes_total") < 1 << 20
    assert sum(request.headers["Range"].startswith("bytes=-") for request in place.proxy.log) == 1


def transcode(request):
    """As Google does, unless the caller takes gzip."""
    reply = request.forward(without="Range")
    if (
        reply.status != 200
        or request.is_listing
        or "gzip" in request.headers.get("Accept-Encoding", "")
    ):
        return reply
    headers = {name: value for name, value in reply.headers.items() if name != "Content-Encoding"}
    return replace(reply, body=gzip.decompress(reply.body), headers=headers)


@pytest.mark.parametrize("transcodes", [False, True])
@pytest.mark.parametrize("first", ["look up", "list", "join"])
def test_objects_that_are_stored_with_an_encoding(bucket, tmp_path, transcodes, first):
    (plain := tmp_path / "plain").mkdir()
    large = counting((300, 10, 11), "f4")
    for name in "a1", "a2":
        np.save(plain / f"{name}.npy", large)
    np.savez(plain / "z.npz", k=large)
    large.tofile(plain / "r.raw")
    write_zarr(plain / "c.zarr", ARRAY, shards=(4, 10, 8))
    for path in filter(lambda path: path.is_file(), plain.rglob("*")):
        body = {"Body": gzip.compress(path.read_bytes()), "ContentEncoding": "gzip"}
        bucket.minio.s3.put_object(
            Bucket=bucket.name, Key=f"pre fix/{path.relative_to(plain)}", **body
        )
    if transcodes:
        bucket.proxy.answer = transcode
    served = bucket.serve(RAW_FLAG)
    if first == "list":
        assert served.names() == ["a1", "a2", "c", "r", "z/k"]
    if first == "join":
        assert_same(served.client.concat("a*")[299:301], large[[299, 0]])
    for name, values in {"a1": large, "z/k": large, "r": large, "c": ARRAY}.items():
        assert_same(served[name][::-1], values[::-1])


@pytest.mark.parametrize("denies_all_misses", [True, False])
def test_zarr_2_without_attributes(serve, nginx, tmp_path, denies_all_misses):
    """Attributes that alone are denied may hold a scale, so they cannot be taken for none."""
    zarr.create_group(root := tmp_path / "files/g.zarr", zarr_format=2)
    write_zarr(root / "t", ARRAY, zarr_format=2)
    for path in root.rglob(".zattrs"):
        path.unlink()
    with Proxy(nginx(root.parent)) as site:

        def deny(request):
            reply = request.forward()
            is_denied = reply.status == 404 and (denies_all_misses or ".zattrs" in request.path)
            return Reply(403) if is_denied else reply

        site.answer = deny
        served = serve(folder=f"{site.endpoint}/g.zarr", env=DIRECT)
        if denies_all_misses:
            assert_same(served["g/t"][...], ARRAY)
            assert served.client.folder("g").attrs == {}
        else:
            assert_says(served.refusal("g/t"), "ACCESS_DENIED", ".zattrs")


class Hub(Proxy):
    """Redirects to the present `revision` in `storage`, with a signature that holds until `epoch`
    changes."""

    def __init__(self, storage):
        super().__init__(None)
        self.revision, self.epoch, self.headers, self.storage = "one", 0, {}, storage
        self.answer = self.redirect
        storage.answer = lambda r: r.forward() if r.path.endswith(f"={self.epoch}") else Reply(403)

    def redirect(self, request):
        target = f"{self.storage.endpoint}/{self.revision}{request.path}?signature={self.epoch}"
        return Reply(302, headers={"Location": target} | self.headers)


@pytest.fixture
def hub(nginx, tmp_path):
    for revision, values in {"one": TABLE, "two": -TABLE}.items():
        (tmp_path / "files" / revision).mkdir(parents=True)
        np.save(tmp_path / "files" / revision / "table.npy", values)
    backdate(tmp_path / "files", 60)
    with Proxy(nginx(tmp_path / "files")) as storage, Hub(storage) as hub:
        yield hub


def table_at(hub, serve, *flags):
    served = serve(
        "--cache-size=0", "--lookup-ttl=600", *flags, folder=f"{hub.endpoint}/table.npy", env=DIRECT
    )
    return served, served["table"]


def test_a_hub_is_asked_once_a_call_and_its_token_goes_nowhere_else(hub, serve, tmp_path):
    (tmp_path / "token").write_text("hf_secret")
    served, table = table_at(hub, serve, "--url-token-file", tmp_path / "token")
    assert len(hub.log) == 1
    assert_same(table[ROWS], TABLE[ROWS])
    assert len(hub.log) == 2
    hub.epoch += 1
    assert_same(table[ROWS], TABLE[ROWS])
    assert len(hub.log) == 3
    assert not any("Authorization" in request.headers for request in hub.storage.log)
    hub.revision = "two"
    assert "SOURCE_CHANGED" in served.refusal("table", ROWS)
    assert_same(served["table"][ROWS], -TABLE[ROWS])


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (302, {"RateLimit": '"resolvers";r=0;t=2'}),
        (302, {"RateLimit-Remaining": "0", "RateLimit-Reset": "2"}),
        (429, {"RateLimit": "limit=9, remaining=0, reset=2"}),
        (429, {"Retry-After": "2"}),
    ],
    ids=str,
)
def test_a_hub_that_asks_for_a_pause_gets_it(hub, serve, status, headers):
    _, table = table_at(hub, serve)
    times = []

    def answer(request):
        times.append(time.monotonic())
        reply = hub.redirect(request)
        return (
            replace(reply, status=status, headers=reply.headers | headers)
            if len(times) == 1
            else reply
        )

    hub.answer = answer
    for _ in range(2):
        assert_same(table[7], TABLE[7])
    assert times[1] - times[0] > 1.99


def test_a_reset_may_be_a_moment(hub, serve):
    _, table = table_at(hub, serve)
    moment = int(time.time()) + 2
    spent = Reply(429, headers={"RateLimit-Remaining": "0", "RateLimit-Reset": str(moment)})
    hub.answer = lambda request: spent if time.time() < moment else hub.redirect(request)
    assert_same(table[7], TABLE[7])
    assert len(hub.log) <= 3


def test_targets_that_work_only_once_are_not_kept(hub, serve):
    serial, unused = itertools.count(), set()

    def redirect(request):
        unused.add(path := f"/one{request.path}?{next(serial)}")
        return Reply(302, headers={"Location": hub.storage.endpoint + path})

    def use(request):
        reply = request.forward() if request.path in unused else Reply(403)
        unused.discard(request.path)
        return reply

    hub.answer, hub.storage.answer = redirect, use
    _, table = table_at(hub, serve)
    for _ in range(2):
        hub.storage.log.clear()
        assert_same(table[ROWS[:9]], TABLE[ROWS[:9]])
    assert len(hub.storage.log) <= 9, "none is refused"


def test_a_target_that_is_down_is_left_for_the_hubs_next(hub, serve):
    with Proxy(hub.storage.upstream) as first:
        hub.storage, second = first, hub.storage
        _, table = table_at(hub, serve, "--remote-timeout=600")
    hub.storage = second
    assert_same(table[7], TABLE[7])


def test_a_pause_of_hours_is_an_error(hub, serve):
    served, _ = table_at(hub, serve)
    hub.answer = lambda _: Reply(429, headers={"Retry-After": "7200"})
    assert_says(served.refusal("table", 0), "HTTP 429")


def test_hot_rows_of_a_flat_object_come_from_the_cache(bucket):
    np.save(bucket.folder / "a.npy", TABLE)
    served = bucket.serve("--lookup-ttl=600", "--cache-size=16MiB")

    def requests_for(index, values=TABLE):
        tensor = served["a"]
        bucket.proxy.log.clear()
        assert_same(tensor[index], values[index])
        return len(bucket.proxy.log)

    assert requests_for(ROWS) == 100
    assert requests_for(ROWS + 20) == 100
    assert requests_for(...) > 1, "a scan leaves the cache as it is"
    for index in ROWS, (ROWS[::-3] + 20, slice(5, 99)), (40, 7):
        assert requests_for(index) == 1, "that one shows that the object is the same"
    np.save(bucket.folder / "a.npy", -TABLE)
    bucket.upload()
    assert "SOURCE_CHANGED" in served.refusal("a", ROWS)
    assert requests_for(ROWS, -TABLE) == 100
