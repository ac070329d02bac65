"""Each layout that torch.save writes."""

import io
import zipfile

import pytest
import torch


@pytest.fixture(params=["zip", "legacy", "protocol 1", "protocol 5", "deflated"])
def save(request):
    def saver(value, path):
        protocol = int(request.param[-1]) if "protocol" in request.param else 2
        is_zip = request.param not in ("legacy", "protocol 1")
        torch.save(value, path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
        if request.param == "deflated":
            rezip(path, lambda _, data: data, zipfile.ZIP_DEFLATED)

    return saver


def rezip(path, change, method=zipfile.ZIP_STORED):
    with (
        zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old,
        zipfile.ZipFile(path, "w", method) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
