"""A bucket on MinIO, whose every request takes 20 ms longer."""

import os
import socket
import sys
import time
from functools import cache
from pathlib import Path

import s3fs
from common.programs import read_line

from .rig import Rig

NAME = "bench"


class Bucket:
    """It sets this process's variables, so that every contender finds it and looks nowhere else."""

    def __init__(self, rig: Rig) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self._relay = rig.start(sys.executable, Path(__file__).with_name("relay.py"), str(port))
        self.endpoint = f"http://127.0.0.1:{read_line(self._relay)}"
        key, secret = "bench", os.urandom(16).hex()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(
            AWS_ACCESS_KEY_ID=key,
            AWS_SECRET_ACCESS_KEY=secret,
            AWS_REGION="us-east-1",
            AWS_ENDPOINT_URL=self.endpoint,
            AWS_EC2_METADATA_DISABLED="true",
            MINIO_ROOT_USER=key,
            MINIO_ROOT_PASSWORD=secret,
            MINIO_UPDATE="off",
            MINIO_BROWSER="off",
            no_proxy="*",
        )
        rig.start("minio", "server", "--quiet", f"--address=127.0.0.1:{port}", rig.data / ".minio")
        time.sleep(3)  # s3fs tries again, if that was too soon.
        self._direct = s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{port}")
        self._direct.mkdir(NAME)
        self.files = s3fs.S3FileSystem(
            endpoint_url=self.endpoint, config_kwargs={"max_pool_connections": 128}
        )
        self.client = rig.connect("remote", "--cache-size=0", f"--mount=b=s3://{NAME}")

    def put(self, path: Path) -> str:
        """Returns the name of the file or folder, with the bucket's in front."""
        if not self._direct.exists(key := f"{NAME}/{path.name}"):
            self._direct.put(str(path), key, recursive=True)
            time.sleep(5)  # A server remembers a folder for that long.
        return key

    def traffic(self) -> tuple[int, int]:
        """The requests and the bytes so far, as the relay counts them."""
        print(file=self._relay.stdin, flush=True)
        requests, size = read_line(self._relay).split()
        return int(requests), int(size)


bucket_of = cache(Bucket)
