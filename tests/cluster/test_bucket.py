"""Replicas with the Compose file's settings, in front of MinIO."""

from contextlib import ExitStack

import numpy as np
import pytest
import replicas
import tools
import zarr
from minio import aws_variables


@pytest.fixture
def start_three(minio, publish):
    variables = aws_variables(minio.endpoint) | {"DATA": "s3://scans"}
    service = tools.compose("bucket.yaml", **variables)["services"]["tensorslice"]
    assert not service.get("volumes")
    settings = {name: value for name, value in service["environment"].items() if value}

    def start(*flags):
        where, options = settings["TENSORSLICE_DATA"], {"ports": (50051, 9090), "env": settings}
        three = [replicas.Replica(number, where, *flags, **options) for number in (1, 2, 3)]
        publish([stack.enter_context(replica) for replica in three])
        return three

    with ExitStack() as stack:
        yield start


def test_a_download_survives_its_replicas_death(start_three, minio, data):
    np.save(data / "long.npy", expected := replicas.long_array())
    minio.put_folder(data, "scans")
    replicas.check_long_survives_its_replica("tensorslice:50051", start_three(), expected)


def test_so_does_one_from_zarr_that_is_immutable(start_three, minio, data):
    zarr.create_array(
        data / "long.zarr", data=(expected := replicas.long_array()), chunks=(1 << 18,)
    )
    minio.put_folder(data, "scans")
    three = start_three("--immutable")
    replicas.check_long_survives_its_replica("tensorslice:50051", three, expected)
