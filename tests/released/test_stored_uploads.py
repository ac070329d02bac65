"""Uploads of every stored format keep opening.

The server of commit 6734000 wrote the files in uploads/1, that of commit 2853bc3 those in
uploads/2, and release 0.2.0 those in uploads/3. Never make them anew.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import programs
import pytest
import stock
from command import output_of


def pattern(dtype, shape):
    """The bytes 1, 2, 3, ... as an array. Booleans alternate."""
    dtype = np.dtype(dtype)
    counts = np.arange(1, int(np.prod(shape)) * dtype.itemsize + 1)
    return (counts % (2 if dtype.kind == "b" else 251)).astype("u1").view(dtype).reshape(shape)


FIRST_TYPES = stock.DTYPES[: stock.tensor_pb.DATA_TYPE_FLOAT8_E5M2]
ARRAYS = {f"1/{dtype.name}": pattern(dtype, (2, 3)) for dtype in FIRST_TYPES} | {
    "1/scalar": pattern("f4", ()),
    "1/empty": pattern("f8", (0, 2)),
    "1/rank-32": pattern("c16", (2,) + (1,) * 31),
    "2/dates": pattern("M8[s]", (3,)),
    "2/durations": pattern("m8[ns]", (2, 2)),
    "2/labelled": pattern("i2", (2, 3)),
    "2/labelled-complex": pattern("c16", (2,)),
    "3/members/a/b": pattern("f4", (2, 2)),
    "3/members/odd": pattern("u1", (3,)),
}
TIMES = {
    "datetime64[s]": stock.tensor_pb.DATA_TYPE_DATETIME64_SECONDS,
    "timedelta64[ns]": stock.tensor_pb.DATA_TYPE_TIMEDELTA64_NS,
}
LABELS = {
    "2/dates": (["time"], {}),
    "2/labelled": (["y", 'x "é"'], {"units": "K", "range": [0, 1.5], "made": {"by": None}}),
    "2/labelled-complex": ([], {"phase": True}),
    "3/members/a/b": ([], {"by": "é"}),
    "3/members/odd": ([], {"by": "é"}),
}


def version_of(name):
    return "id-" + "-".join(name.split("/")[:2])


@pytest.fixture
def server(tmp_path):
    shutil.copytree(Path(__file__).parent / "uploads", tmp_path, dirs_exist_ok=True)
    with programs.Server("--data", tmp_path, "--writable") as running:
        yield running


def test_each_has_its_elements_version_and_labels(server):
    client = stock.Client(server.address)
    listing = client.store.ListTensors(stock.store_pb.ListTensorsRequest())
    assert [info.name for info in listing.tensors] == sorted(ARRAYS) and not listing.problems
    for info in listing.tensors:
        expected = ARRAYS[info.name]
        data_type = TIMES.get(expected.dtype.name) or stock.data_type_of(expected.dtype)
        batch = stock.batch([stock.stored(info.name, version_of(info.name))], [stock.index("...")])
        [result] = client.compute.Run(stock.compute_pb.RunRequest(batch=batch)).results
        assert (result.data_type, tuple(result.shape)) == (data_type, expected.shape)
        assert result.data == expected.tobytes()
        labels = list(info.dimension_names), json.loads(info.attributes or "{}")
        assert labels == LABELS.get(info.name, ([], {}))


@pytest.mark.parametrize("name", ["1/int8", "2/labelled", "3/members"])
def test_they_still_count_as_uploads(server, tmp_path, name):
    output_of(server.command("rm", name, "--if-version", version_of(name)))
    assert not (tmp_path / f"{name}.tensor.safetensors").exists()
