"""The manual's examples that need a bucket run."""

import manual
import numpy as np
import pytest
from minio import aws_variables


@pytest.mark.parametrize("page", manual.pages_for("remote"))
def test_the_examples_run(page, minio, tmp_path, monkeypatch):
    for name, value in aws_variables(minio.endpoint).items():
        monkeypatch.setenv(name, value)
    minio.s3.create_bucket(Bucket="scans")
    np.save(tmp_path / "a.npy", np.arange(6))
    minio.put_folder(tmp_path, "scans", "2026/")
    manual.run(page, "remote", tmp_path, monkeypatch)
