"""Remote tensors as dask arrays, on a cluster of real worker processes."""

import functools
import operator
import typing

import dask.array
import distributed
import numpy as np
import programs
import pytest

import tensorslice

X = np.random.default_rng(0).random((60, 50, 40))


@pytest.fixture(scope="module", autouse=True)
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    variables = {"PYTHONPATH": str(programs.ROOT / "client/python/src")}
    with (
        distributed.LocalCluster(host="127.0.0.1", env=variables, **options) as workers,
        distributed.Client(workers),
    ):
        yield


@pytest.fixture
def served(serve, tmp_path):
    """X as a Zarr array of 3 x 2 x 1 chunks."""
    (tmp_path / "x.zarr").mkdir()
    (tmp_path / "x.zarr/.zarray").write_text(
        '{"zarr_format": 2, "shape": [60, 50, 40], "chunks": [20, 25, 40], "dtype": "<f8",'
        ' "compressor": null, "filters": null, "fill_value": 0, "order": "C"}'
    )
    for z, y in np.ndindex(3, 2):
        X[20 * z : 20 * z + 20, 25 * y : 25 * y + 25].tofile(tmp_path / f"x.zarr/{z}.{y}.0")
    return serve("--writable")


def test_the_protocol_of_chunked_arrays_does_not_match_a_tensor(served):
    """xarray asks so. The answer has a code path of its own in this suite's newer Python."""

    @typing.runtime_checkable
    class Chunked(typing.Protocol):
        @property
        def chunks(self): ...

    tensor = served["x"]
    assert tensor.chunks == (20, 25, 40) and not hasattr(tensor, "chunk")
    assert isinstance(tensor.to_dask(), Chunked) and not isinstance(tensor, Chunked)


@pytest.mark.parametrize("transport", ["client", "local"])
def test_it_follows_the_chunks(served, transport):
    array = getattr(served, transport)["x"].to_dask()
    assert array.chunks == ((20, 20, 20), (25, 25), (40,))
    assert np.allclose((array + 1).sum(axis=0).compute(), (X + 1).sum(axis=0))
    assert served.metric("sent_bytes_total") < 1.01 * X.nbytes


@pytest.mark.parametrize(
    "cut",
    [
        lambda a: a[7, 3:30:2],
        lambda a: a[::-9, None, 4][1:, :, -1],
        lambda a: a[[41, 2, 2], :3],
        lambda a: a[..., 5:5],
    ],
    ids=["row", "chained", "list", "empty"],
)
def test_slices_are_done_by_the_server(served, cut):
    assert np.array_equal(cut(served["x"].to_dask()).compute(), cut(X))
    assert served.metric("sent_bytes_total") <= cut(X).nbytes + 1000


def test_an_assignment_is_not_lost_in_a_later_slice(served):
    array = served["x"].to_dask(chunks=30)
    array[0, 0, 0] = -1
    assert array[0, 0, :2].compute().tolist() == [-1, X[0, 0, 1]]


def test_a_workers_error_keeps_its_class(served):
    array = served.client.upload("y", X).to_dask()
    served.client.upload("y", X[::-1], replace=True)
    with pytest.raises(tensorslice.VersionError):
        array.compute()


WAYS = {
    "to_dask": lambda t: t.to_dask(),
    "slice": lambda t: t.to_dask()[:2],
    "from_array": dask.array.from_array,
    "view": lambda t: dask.array.from_array(t.lazy[:2].T),
    "delayed": lambda t: dask.array.from_delayed(
        dask.delayed(operator.getitem, pure=True)(t, 0), t.shape[1:], t.dtype
    ),
}


def test_a_rewritten_chunk_is_not_taken_for_the_old(served, tmp_path):
    def pickled(t):
        """dask knows a partial by its pickle."""
        row = dask.delayed(functools.partial(operator.getitem, t, 0), pure=True)()
        return dask.array.from_delayed(row, t.shape[1:], t.dtype)

    ways = WAYS.values()
    tensor = served["x"]
    olds = [way(tensor).persist() for way in (*ways, pickled)]
    distributed.wait(olds)
    (X[:20, :25] + 1).tofile(tmp_path / "x.zarr/0.0.0")
    again = served["x"]
    assert again.version == tensor.version
    for news in [way(tensor) for way in ways], [way(again) for way in (*ways, pickled)]:
        for new, old in zip(news, olds, strict=False):
            assert (new - old).max().compute() == pytest.approx(1)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_only_one_version_on_one_server_is_the_same_array(serve, tmp_path, way):
    arrays = []
    for value in range(2):
        (folder := tmp_path / str(value)).mkdir()
        client = serve("--writable", folder=folder).client
        arrays.append(way(client.upload("y", np.full((3, 3), value), upload_id="same")).persist())
    assert (arrays[1] - arrays[0]).min().compute() == 1
    assert way(client["y"]).name == arrays[1].name


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_each_chunk_is_reduced_by_one_of_two_replicas(serve, tmp_path, dtype):
    values = (np.random.default_rng(1).random((600, 30, 40)) * 255).astype(dtype)
    if dtype == "f4":
        values[:300, 0], values[:, 1, 1] = np.nan, np.nan
    np.save(tmp_path / "x.npy", values)
    replicas = serve(), serve()
    with tensorslice.connect(",".join(each.server.address for each in replicas)) as client:
        array = client["x"].to_dask(chunks=(150, 30, 20))
        for name in "sum", "mean", "min", "max", "std", "var":
            options = {"ddof": 1} if name in ("std", "var") else {}
            for reduced, function, axis, keepdims in [
                (getattr(array, name)(axis=0, **options), name, 0, False),
                (
                    getattr(np, "nan" + name)(array, (0, 2), keepdims=True, **options),
                    "nan" + name,
                    (0, 2),
                    True,
                ),
                (getattr(np, "nan" + name)(array[::-1], **options), "nan" + name, None, False),
            ]:
                expected = getattr(np, function)(
                    values.astype("f8"), axis, keepdims=keepdims, **options
                )
                actual = reduced.compute()
                assert actual.dtype == reduced.dtype == getattr(np, function)(values[:2]).dtype
                np.testing.assert_allclose(actual, expected, 1e-6)
    sent = [each.metric("sent_bytes_total") for each in replicas]
    assert min(sent) > sum(sent) / 10 and sum(sent) < values.size * 0.7
