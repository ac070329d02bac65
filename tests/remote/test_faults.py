"""A bucket that misbehaves gives the right bytes, or an error that names the cause."""

import itertools
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import quote

import numpy as np
import pytest
from minio import aws_variables, free_port
from proxy import Proxy, Reply
from samples import ARRAY, GAPPY, RAW_FLAG, write_every_format, write_zarr
from served import assert_same, assert_says
from waiting import eventually


def send_half_the_range(request):
    reply = request.forward()
    return replace(reply, body=reply.body[: len(reply.body) // 2]) if reply.status == 206 else reply


FAULTS = {
    "HTTP 500": lambda _: Reply(500),
    "HTTP 503 SlowDown": lambda _: Reply(503, b"<Error><Code>SlowDown</Code></Error>"),
    "HTTP 429": lambda _: Reply(429),
    "reset": lambda request: request.reset(),
    "Empty reply": lambda _: None,
    "bytes": lambda request: request.cut_short(),
    "fewer bytes": send_half_the_range,
}


def test_faults_that_pass_are_retried(bucket):
    write_zarr(bucket.folder / "a.zarr", ARRAY)
    served, seen, faults = bucket.serve(), Counter(), itertools.cycle(FAULTS.values())

    def fail_every_other(request):
        seen[key := (request.path, request.headers["Range"])] += 1
        return next(faults)(request) if seen[key] % 2 else request.forward()

    bucket.proxy.answer = fail_every_other
    assert_same(served["a"][...], ARRAY)
    assert served.metric("remote_retries_total") > 30


def test_faults_that_last_are_errors_and_never_the_fill_value(bucket):
    faults = FAULTS | {
        "too slow": lambda request: request.stall(),
        "ListBucket": lambda _: Reply(403, b"<Error><Code>AccessDenied</Code></Error>"),
        "NoSuchBucket": lambda _: Reply(404, b"<Error><Code>NoSuchBucket</Code></Error>"),
        "HTTP 404": lambda _: Reply(404, b"a gateway's page"),
        "HTTP 301": lambda _: Reply(
            301, headers={"x-amz-bucket-region": "eu-west-1", "Location": "/elsewhere"}
        ),
        "not asked for": lambda _: Reply(206, b"x", {"Content-Range": "bytes 5-5/99"}),
    }
    for i in range(len(faults)):
        write_zarr(bucket.folder / f"a{i}.zarr")
    served = bucket.serve("--remote-timeout=1")

    def spoil_one_chunk(request):
        found = re.search(r"/a(\d+)\.zarr/c/1/1/1", request.path)
        return list(faults.values())[int(found[1])](request) if found else request.forward()

    bucket.proxy.answer = spoil_one_chunk
    with ThreadPoolExecutor(len(faults)) as threads:
        refusals = threads.map(served.refusal, [f"a{i}" for i in range(len(faults))])
        for cause, refusal in zip(faults, refusals, strict=True):
            assert_says(refusal, f"{bucket.url}/a", ".zarr/c/1/1/1", cause)
    assert not [request for request in bucket.proxy.log if "elsewhere" in request.path]


def test_a_stall_that_passes(bucket):
    np.save(bucket.folder / "a.npy", ARRAY)
    served, first = bucket.serve("--remote-timeout=1"), iter([True])
    bucket.proxy.answer = lambda request: request.stall() if next(first, 0) else request.forward()
    assert_same(served["a"][...], ARRAY)
    assert served.metric("remote_retries_total") == 1


def test_a_server_that_ignores_range(bucket):
    arrays = write_every_format(bucket.folder)
    np.save(bucket.folder / "large.npy", np.arange(9 << 20))
    served = bucket.serve(RAW_FLAG)
    bucket.proxy.answer = lambda request: request.forward(without="Range")
    for name, array in arrays.items():
        assert_same(served[name][3::2], array[3::2])
    assert served["large"][1 << 20] == 1 << 20
    assert_says(served.refusal("large", -1), "large.npy", "ignores Range")


def test_an_empty_page_in_a_listing(bucket):
    np.save(bucket.folder / "a.npy", ARRAY)
    served, token = bucket.serve(AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY=""), "a+b/c="
    bucket.allow_anyone("s3:GetObject", "s3:ListBucket")
    empty = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>"

    def start_with_an_empty_page(request):
        if request.is_listing and "continuation-token" not in request.path:
            return Reply(200, f"<ListBucketResult>{empty}</ListBucketResult>".encode())
        request.path = request.path.replace(f"continuation-token={quote(token, safe='')}&", "")
        return request.forward()

    bucket.proxy.answer = start_with_an_empty_page
    assert_same(served["a"][...], ARRAY)
    assert served.names() == ["a"]
    bucket.proxy.answer = lambda _: Reply(200, b"<html>a portal</html>")
    with pytest.raises(Exception, match="no listing"):
        served.names()


def test_a_bucket_that_is_down_at_the_start(bucket, serve, tmp_path):
    np.save(bucket.folder / "a.npy", ARRAY)
    bucket.upload()
    port = free_port()
    env = aws_variables(f"http://127.0.0.1:{port}")
    served = serve("--mount", f"b={bucket.url}", folder=bucket.folder, env=env)
    assert_says(served.refusal("b/a"), "IO_ERROR", bucket.url, "connect")
    assert served.names() == ["a"] and "connect" in served.reasons()["b/"]
    with Proxy(bucket.minio.port, port):
        assert_same(served["b/a"][...], ARRAY)


def test_a_restart_of_the_store_is_ridden_out(bucket, serve):
    np.save(bucket.folder / "a.npy", ARRAY)
    bucket.upload()
    env = aws_variables(f"http://127.0.0.1:{(port := free_port())}")
    with Proxy(bucket.minio.port, port):
        patient = serve("--cache-size=0", folder=bucket.url, env=env)
        hasty = serve("--cache-size=0", "--remote-timeout=1", folder=bucket.url, env=env)
        tensor, _ = patient["a"], hasty["a"]
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(tensor.read)
        with pytest.raises(TimeoutError):
            tensor.read(timeout=1)
        assert_says(hasty.refusal("a"), "IO_ERROR", "connect")
        with Proxy(bucket.minio.port, port):
            assert_same(reading.result(), ARRAY)


def test_a_stalled_bucket_holds_up_no_local_caller(bucket, tmp_path):
    """More callers wait for the bucket than any kind of the server's threads can grow to."""
    write_zarr(bucket.folder / "a.zarr")
    served = bucket.serve(
        "--mount", f"far={bucket.url}", "--remote-timeout=600", where=bucket.folder
    )
    bucket.proxy.answer = lambda r: r.stall() if "/c/" in r.path else r.forward()
    with ThreadPoolExecutor(80) as threads:
        waiting = [threads.submit(served.local.read, "far/a", (0, 0, 0)) for _ in range(80)]
        eventually(lambda: len(bucket.proxy.stalled) == 80)
        assert_same(served["a"][...], GAPPY)
        assert served.names("a") == ["a"] and not any(call.done() for call in waiting)
        bucket.proxy.answer = lambda request: request.forward()
        for request in list(bucket.proxy.stalled):
            request.connection.shutdown(2)
        assert [call.result() for call in waiting] == [0] * 80
