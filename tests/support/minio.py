"""A real S3 server on loopback, and the variables that lead a client to it and nowhere else."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

KEY, SECRET = "testkey", "testsecret123"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def aws_variables(endpoint, **changes):
    """Those whose value is empty count as unset."""
    unset = dict.fromkeys((name for name in os.environ if name.startswith("AWS_")), "")
    return unset | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "*",
        **changes,
    }


class Minio:
    def __init__(self, port):
        self.port, self.endpoint = port, f"http://127.0.0.1:{port}"
        self.s3 = self.client("s3")

    def client(self, service):
        return boto3.client(
            service,
            endpoint_url=self.endpoint,
            region_name="us-east-1",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=Config(proxies={}, max_pool_connections=16, retries={"max_attempts": 0}),
        )

    def put_folder(self, folder, bucket, prefix=""):
        for path in sorted(folder.rglob("*")):
            if path.is_file():
                with path.open("rb") as file:
                    key = f"{prefix}{path.relative_to(folder)}"
                    self.s3.put_object(Bucket=bucket, Key=key, Body=file)


@contextmanager
def running_minio(folder, port=None):
    minio = Minio(port or free_port())
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off"}
    settings["CALLHOME_ENABLE"] = "off"
    env = os.environ | {f"MINIO_{name}": value for name, value in settings.items()}
    line = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{minio.port}", str(folder)]
    with subprocess.Popen(line, env=env | {"HOME": str(folder.parent)}) as process:
        try:
            for attempts_left in reversed(range(600)):
                try:
                    minio.s3.list_buckets()
                    break
                except (BotoCoreError, ClientError):
                    if not attempts_left or process.poll() is not None:
                        raise
                    time.sleep(0.1)
            yield minio
        finally:
            process.kill()
