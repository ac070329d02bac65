import itertools
import json
from contextlib import ExitStack
from functools import partial

import pytest

pytest.register_assert_rewrite("command", "programs", "served")

from minio import aws_variables, running_minio  # noqa: E402
from nginx import running_nginx  # noqa: E402
from proxy import Proxy  # noqa: E402
from served import serve  # noqa: E402, F401

_NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio") / "data") as running:
        yield running


class Bucket:
    """A new bucket, behind a proxy. `folder` is for the files that `serve` puts into it."""

    def __init__(self, minio, proxy, folder, start):
        self.minio, self.proxy, self.folder, self._serve = minio, proxy, folder, start
        self.name = f"bucket{next(_NUMBERS)}"
        self.url = f"s3://{self.name}/pre fix"
        minio.s3.create_bucket(Bucket=self.name)
        folder.mkdir()

    def upload(self):
        self.minio.put_folder(self.folder, self.name, "pre fix/")

    def mirror(self):
        """Also removes the objects whose files have gone."""
        self.upload()
        for found in self.minio.s3.list_objects_v2(Bucket=self.name).get("Contents", []):
            if not (self.folder / found["Key"].removeprefix("pre fix/")).exists():
                self.minio.s3.delete_object(Bucket=self.name, Key=found["Key"])

    def serve(self, *flags, where=None, direct=False, **variables):
        self.upload()
        endpoint = (self.minio if direct else self.proxy).endpoint
        return self._serve(
            *flags, folder=where or self.url, env=aws_variables(endpoint, **variables)
        )

    def allow_anyone(self, *actions):
        resources = [f"arn:aws:s3:::{self.name}", f"arn:aws:s3:::{self.name}/*"]
        rule = {"Effect": "Allow", "Principal": "*", "Action": actions, "Resource": resources}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        self.minio.s3.put_bucket_policy(Bucket=self.name, Policy=policy)


@pytest.fixture
def bucket(minio, tmp_path, serve):  # noqa: F811
    with Proxy(minio.port) as proxy:
        yield Bucket(minio, proxy, tmp_path / "files", serve)


@pytest.fixture
def nginx(tmp_path):
    """Starts nginx on a folder, with more directives for its server. Returns its port."""
    with ExitStack() as stack:
        yield lambda *settings: stack.enter_context(running_nginx(tmp_path, *settings))


class Place:
    """A folder, a bucket or a web server. `publish` makes it hold just what `folder` does."""

    def __init__(self, folder, start, publish=lambda: None, proxy=None):
        self.folder, self.serve, self.publish, self.proxy = folder, start, publish, proxy
        folder.mkdir(exist_ok=True)


@pytest.fixture(params=["folder", "bucket", "nginx"])
def place(request, tmp_path, serve):  # noqa: F811
    """Tests may also ask for nginx `without` some of its headers."""
    folder = tmp_path / "files"
    kind, _, hidden = request.param.partition(" without ")
    if kind == "folder":
        yield Place(folder, partial(serve, folder=folder))
    elif kind == "bucket":
        bucket = request.getfixturevalue("bucket")
        yield Place(folder, bucket.serve, bucket.mirror, bucket.proxy)
    else:
        with Proxy(request.getfixturevalue("nginx")(folder)) as proxy:
            proxy.hidden_headers = hidden.split()
            start = partial(serve, folder=proxy.endpoint, env={"no_proxy": "*"})
            yield Place(folder, start, proxy=proxy)
