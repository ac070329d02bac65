"""Reductions and coarsening, beside NumPy."""

import itertools
import math
import random
import threading
import time

import h5py
import ml_dtypes
import numpy as np
import pytest
import zarr
from archive import days, write_days
from chains import random_chain
from served import assert_same, assert_says
from summing import REDUCTIONS, assert_close, coarsened, reduced
from waiting import eventually

import tensorslice

TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", ">f4", ">i2"]
METHODS = ["mean", "min", "max", "mode", "nanmean", "nanmin", "nanmax"]


def random_values(seed, shape, dtype, gaps=0.0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype.newbyteorder("="), True).astype(
            dtype
        )
    values = np.where(rng.random(shape) < gaps, np.nan, rng.normal(size=shape))
    return values > 0 if dtype.kind == "b" else values.astype(dtype)


def store(folder, name, values, layout, chunks):
    if layout == "zarr":
        zarr.create_array(folder / f"{name}.zarr", data=values, chunks=chunks, zarr_format=2)
    elif layout == "hdf5":
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file.create_dataset("v", data=values, chunks=tuple(map(min, chunks, values.shape)))
        return name + "/v"
    elif layout == "npz":
        np.savez_compressed(folder / f"{name}.npz", v=values)
        return name + "/v"
    else:
        np.save(
            folder / f"{name}.npy", np.asarray(values, order="F" if layout == "fortran" else "C")
        )
    return name


def scale_of(values, name):
    largest = float(np.nanmax(np.abs(values.astype("f8")), initial=1, where=np.isfinite(values)))
    return largest ** (2 if name.endswith("var") else 1)


def random_summary(rng, view, values):
    """The view and the oracle's values, after one summary."""
    if rng.random() < 0.3:
        factors, method = [rng.randint(1, 5) for _ in values.shape], rng.choice(METHODS)
        return view.coarsen(factors, method), coarsened(values, factors, method), method
    name = rng.choice(REDUCTIONS if values.size else ["sum", "nanmean", "var", "count"])
    some = tuple(rng.sample(range(values.ndim), rng.randint(0, values.ndim)))
    axis = rng.choice([None, some, *range(-values.ndim, 0)])
    options = {"keepdims": rng.random() < 0.3}
    options |= {"ddof": rng.choice([0, 1, 2])} if name.endswith(("std", "var")) else {}
    return getattr(view, name)(axis, **options), reduced(values, name, axis, **options), name


@pytest.mark.parametrize("layout", ["npy", "fortran", "zarr", "hdf5", "npz"])
def test_random_chains_around_a_summary(serve, tmp_path, layout):
    rng, stored = random.Random(layout), {}
    for seed, dtype in enumerate(TYPES):
        shape = [rng.randint(1, rng.choice([6, 40])) for _ in range(rng.randint(1, 3))]
        values = random_values(seed, shape, dtype, gaps=rng.choice([0, 0.05, 0.9]))
        chunks = [rng.randint(1 + n // 5, n) for n in shape]
        stored[store(tmp_path, f"t{seed}", values, layout, chunks)] = values
    served = serve()
    for name, source in stored.items():
        tensor = served.local[name]
        for _ in range(40):
            view, values = tensor, source.astype(tensor.dtype)
            if rng.random() < 0.5:
                view, values = random_chain(rng, view, values)[::2]
            if values.dtype.kind not in "biuf" or values.size > 20_000:
                continue
            view, expected, function = random_summary(rng, view, values)
            whole = view.read()
            assert_close(whole, expected, scale_of(values, function))
            after, part = random_chain(rng, view, whole)[::2]
            assert after.read().tobytes() == part.tobytes() or np.array_equal(after, part, True)


SHAPES = [(3, 700, 530), (150_001, 3), (3, 200_000), (70, 9, 61, 33)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["u1", "i4", "f4", "f8"])
def test_arrays_of_many_blocks_on_any_threads_transport_and_cache(serve, tmp_path, shape, dtype):
    values = random_values(1, shape, dtype, gaps=0.01)
    chunks = [max(n // 4 + 1, 2) for n in shape]
    names = [
        store(tmp_path, layout, values, layout, chunks) for layout in ("npy", "fortran", "zarr")
    ]
    one = serve("--threads", 1, "--chunk-size", "64KiB", "--cache-size", 0).client
    many = serve("--threads", 5).local
    rng = random.Random(str(shape))
    for count in range(1, len(shape) + 1):
        for axis in itertools.combinations(range(len(shape)), count):
            function = rng.choice(["nansum", "nanmean", "nanmax", "nanvar"])
            expected = reduced(values, function, axis)
            for name in names:
                first, *others = (
                    getattr(c[name], function)(axis).read() for c in (one, many, many)
                )
                assert_close(first, expected, scale_of(values, function))
                for other in others:
                    assert_same(other, first)
    for name in names:
        for factors in 2, [rng.choice([1, 3, 50, 400]) for _ in shape]:
            expected = values
            for axis, factor in enumerate(np.broadcast_to(factors, len(shape))):
                expected = np.fmax.reduceat(expected, range(0, shape[axis], factor), axis)
            assert_same(many[name].coarsen(factors, "nanmax").read(), expected)
            assert_same(*(c[name].coarsen(factors, "nanmean").read() for c in (one, many)))


def test_every_cut_across_the_edges_of_chunks(serve, tmp_path):
    values = random_values(2, (11, 7), "i2")
    tensor = serve().local[store(tmp_path, "t", values, "zarr", (4, 3))]
    for start, stop in itertools.combinations(range(12), 2):
        cuts = [np.s_[start:stop], np.s_[start:stop, ::-2], np.s_[stop - 1 : start : -3, 1:]]
        for cut, axis in itertools.product(cuts, (0, 1, None)):
            assert_same(tensor.lazy[cut].sum(axis).read(), np.asarray(values[cut].sum(axis)))
        assert_same(
            tensor.lazy[start:stop].coarsen((3, 2)).read(),
            coarsened(values[start:stop], (3, 2), "mean"),
        )


def test_what_others_get_wrong(serve, tmp_path):
    arrays = {
        "ones": np.ones((20_000_000, 2), "f4"),
        "near": 1e9 + np.arange(1_000_000) % 2,
        "bright": np.full((5, 7), 255, "u1"),
        "ties": np.array([0, 1, 1, 2, -1, 0, -2, -1], "i1"),
        "large": np.full(4, 2**63 - 2, "i8"),
        "gaps": np.full(3_000_000, 2**32 - 1, "u4"),
    }
    for name, values in arrays.items():
        np.save(tmp_path / f"{name}.npy", values)
    client = serve().client
    assert_same(client["ones"].mean(axis=0).read(), np.ones(2, "f4"))
    assert client["near"].var().read() == 0.25
    assert client["near"].reshape(-1, 125).var(0).read().tolist() == [0.25] * 125
    assert_same(client["bright"].coarsen(2).read(), np.full((3, 4), 255, "u1"))
    assert client["ties"].coarsen(2).read().tolist() == [0, 2, 0, -2]
    assert client["large"].coarsen(2).read().tolist() == [2**63 - 2] * 2
    assert client["large"].sum().read() == arrays["large"].sum() == -8
    assert client["gaps"].sum().read() == 3_000_000 * (2**32 - 1)


SPECIAL = np.array([[np.nan] * 3, [1, np.inf, 2], [-np.inf, np.inf, 0], [np.nan, 3, 5], [0, 0, 0]])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_nan_infinities_and_empty_slices(serve, dtype):
    client = serve("--writable").local
    for i, values in enumerate([SPECIAL, np.tile(SPECIAL, (9, 23)), np.empty((0, 3))]):
        tensor = client.upload(f"t{i}", values.astype(dtype))
        for name, axis in itertools.product(REDUCTIONS, (0, 1, None)):
            if not values.size and axis != 1 and name.endswith(("min", "max")):
                with pytest.raises(tensorslice.InvalidArgumentError, match="axis 0 is empty"):
                    client.read(tensor.name, f".{name}(axis={axis})")
                continue
            options = {"ddof": 2} if name.endswith("var") else {}
            expected = reduced(values.astype(dtype), name, axis, **options)
            assert_close(getattr(tensor, name)(axis, **options).read(), expected)


@pytest.mark.parametrize(
    ("values", "known"),
    [
        (np.array([[1 + 2j, 3], [complex(1, np.nan), -1j]], "c8"), ["sum", "mean", "count"]),
        (np.array([["2001", "NaT", "1960"], ["NaT"] * 3] * 20, "M8[D]"), ["min", "max", "count"]),
        (np.array([[5, -2], [3, "NaT"]], "m8[s]"), ["min", "max", "count"]),
        (np.array([["a", "bc"]]), []),
    ],
    ids=["complex", "dates", "durations", "text"],
)
def test_other_types_follow_numpy_or_are_refused_by_name(serve, tmp_path, values, known):
    np.save(tmp_path / "t.npy", values)
    served = serve()
    for name, axis in itertools.product(REDUCTIONS, (0, 1)):
        if name.removeprefix("nan") in known:
            assert_close(getattr(served["t"], name)(axis).read(), reduced(values, name, axis))
            continue
        assert_says(served.refusal("t", f".{name}({axis})"), "UNSUPPORTED_TYPE", f"has no {name}")
        with pytest.raises(tensorslice.InvalidArgumentError, match=f"has no {name}"):
            getattr(served["t"], name)(axis)


@pytest.fixture
def archive(serve, tmp_path):
    """A join of files that are packed in different ways, and its true values."""
    parts = []
    for i, (scale, offset) in enumerate([(0.5, 260), (0.25, 300), (-2, 0)]):
        packing = {"scale_factor": np.float32(scale), "add_offset": np.float32(offset)}
        write_days(
            tmp_path / f"d{i}.nc",
            days(2 + i),
            times=np.arange(2 + i) + 9 * i,
            _FillValue=7,
            **packing,
        )
        parts.append(np.where(days(2 + i) == 7, np.nan, days(2 + i) * scale + offset).astype("f4"))
    return serve(), np.concatenate(parts)


def test_a_join_and_a_decoded_file(archive):
    served, values = archive
    joined = served.client.concat("d*/tas", axis="time")
    assert_close(joined.nanmean("time").read(), reduced(values, "nanmean", 0))
    assert_close(
        joined.coarsen({"time": 2}, "nanmax").read(), coarsened(values, (2, 1, 1), "nanmax")
    )
    assert_close(served["d0/tas"].decode().nanstd().read(), reduced(values[:2], "nanstd"))
    assert_says(served.refusal("d0/tas", ".sum().decode()"), "decode must come before any summary")


@pytest.mark.parametrize(
    ("chain", "axis"),
    [
        (".sum('lat')", ".sum(1)"),
        (".T.sum(('time', -2), keepdims=True)", ".T.sum((2, 1), keepdims=True)"),
        (".lazy[0, None, ..., :1].max(axis='lon')", ".lazy[0, None, ..., :1].max(2)"),
        (".lazy[:, [2, 0]].pad(1).var('lat', ddof=1)", ".lazy[:, [2, 0]].pad(1).var(1, ddof=1)"),
        (
            ".lazy.oindex[0, [1], [2, 0]].mean('lon', 'f4')",
            ".lazy.oindex[0, [1], [2, 0]].mean(1, 'f4')",
        ),
        (".windows([0, 1], 1).sum('time')", ".windows([0, 1], 1).sum(1)"),
    ],
)
def test_names_follow_their_axes_in_text_and_in_python(archive, chain, axis):
    served = archive[0]
    expected = eval("t" + axis, {"t": served["d1/tas"]}).read()
    assert_same(eval("t" + chain, {"t": served["d1/tas"]}).read(), expected)
    assert_same(served.client.read("d1/tas", chain), expected)


@pytest.mark.parametrize(
    ("chain", "words"),
    [
        (".sum('depth')", "no axis is named 'depth'; the names are 'time', 'lat', 'lon'"),
        (".lazy[0].sum('time')", "the names are 'lat', 'lon'"),
        (".reshape(3, 3, 4).sum('time')", "give the axis's position"),
        (".lazy[0, :, [1, 2]].sum('lat')", "give the axis's position"),
        (".sum(3)", "axis 3 is out of range for rank 3"),
        (".sum((0, 'time'))", "twice"),
        (".sum(0).max()", "only one summary"),
        (".coarsen((1, 2))", "factor"),
        (".coarsen(0)", "at least 1"),
        (".coarsen(2, 'std')", "mean, min, max"),
    ],
)
def test_mistakes_are_named_in_text_and_in_python(archive, chain, words):
    served = archive[0]
    assert_says(served.refusal("d1/tas", chain), words)
    with pytest.raises(tensorslice.Error) as caught:
        eval("t" + chain, {"t": served["d1/tas"]})
    assert_says(str(caught.value), words)


def test_numpys_functions_move_only_their_answer(serve, tmp_path):
    np.save(tmp_path / "t.npy", values := random_values(3, (500, 400), "f8", gaps=0.001))
    served = serve()
    tensor = served["t"]
    for name in [*REDUCTIONS[:-1], "amax"]:
        assert_close(getattr(np, name)(tensor, 0), reduced(values, name, 0))
    assert isinstance(np.nanmean(tensor.T), np.float64)
    assert_close(
        np.nanvar(tensor, 1, "f4", None, 1, True),
        np.nanvar(values, 1, ddof=1, keepdims=True).astype("f4"),
    )
    assert served.metric("sent_bytes_total") < values.nbytes / 20

    out = np.empty(400)
    assert np.nansum(tensor, 0, out=out) is out and np.array_equal(out, np.nansum(values, 0))
    assert np.max(tensor, where=values < 1, initial=0) == np.max(
        values, where=values < 1, initial=0
    )
    assert np.nanmax(tensor.nanmin(0)) == np.nanmax(np.nanmin(values, 0))
    assert np.var(tensor.lazy[:1, :9], dtype="c8") == np.var(values[:1, :9], dtype="c8")
    assert np.nanmean(a=tensor) == np.nanmean(values)


def test_an_index_after_a_summary_reads_only_what_it_needs(serve, tmp_path):
    values = random_values(4, (8, 400, 2048), "u1")
    store(tmp_path, "t", values, "zarr", (4, 20, 1024))
    served = serve("--cache-size", 0)
    means, halved = served["t"].mean(0), served["t"].coarsen((1, 2, 2), "max")
    for view, chunks in [
        (means.lazy[25, 7], 2),
        (means.lazy[::100], 16),
        (means.T.lazy[5, [399, 0, 1]], 6),
        (halved.lazy[0, 10:20], 2),
        (means, 80),
        (means.pad(2, "edge").lazy[1:], 80),
    ]:
        before = served.metric("chunks_decoded_total")
        view.read()
        assert served.metric("chunks_decoded_total") - before == chunks


def test_rows_in_any_order_of_a_large_summary_share_their_chunks(serve, tmp_path):
    values = random_values(5, (2, 1200, 3000), "u1")
    store(tmp_path, "t", values, "zarr", (2, 100, 3000))
    served, rows = serve("--cache-size", 0), np.random.default_rng(0).integers(0, 1190, 200)
    assert_same(served.local["t"].sum(0)[rows], values.sum(0)[rows])
    assert served.metric("chunks_decoded_total") < len(rows) / 2
    boxes = served["t"].sum(0).windows(np.stack([rows, 2 * rows], 1), (9, 5)).read()
    assert_same(boxes, np.stack([values[:, r : r + 9, 2 * r : 2 * r + 5].sum(0) for r in rows]))


@pytest.fixture
def endless(serve, tmp_path):
    """Serves an array of 4 TB with no chunk in it, and a small one."""
    zarr.create_array(
        tmp_path / "vast.zarr", shape=(10**6, 1000, 1000), chunks=(1, 1000, 1000), dtype="f4"
    )
    np.save(tmp_path / "small.npy", np.arange(10**6))
    return serve("--memory-limit", "512MiB")


@pytest.mark.parametrize("transport", ["client", "local"])
def test_a_long_summary_reports_progress_and_can_be_cancelled(endless, transport):
    reports = []

    def stop_at_the_third(progress):
        reports.append(progress)
        if len(reports) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        getattr(endless, transport)["vast"].mean(0).read(on_progress=stop_at_the_third)
    assert {report.to_summarize for report in reports} == {10**12}
    assert 0 < reports[0].summarized < reports[1].summarized < reports[2].summarized
    endless.assert_at_rest()
    with pytest.raises(tensorslice.DeadlineError):
        getattr(endless, transport)["vast"].max().read(timeout=0.3)
    endless.assert_at_rest()


@pytest.mark.parametrize("transport", ["client", "local"])
def test_reports_do_not_disturb_the_result(endless, transport):
    tensor, reports = getattr(endless, transport)["vast"], []
    for power in itertools.count(6):
        view = tensor.lazy[: 2**power].pad(((0, 1), (0, 0), (0, 0)), constant_values=3).sum(0)
        assert_same(view.read(on_progress=reports.append), np.full((1000, 1000), 3, "f4"))
        if any(report.summarized for report in reports):
            break
    assert_same(view[:, :500], np.full((1000, 500), 3, "f4"))


def test_small_calls_pass_many_long_summaries(endless):
    done = threading.Event()

    def summarize():
        def stop_when_done(_):
            if done.is_set():
                raise InterruptedError

        with pytest.raises(InterruptedError):
            endless["vast"].max().read(on_progress=stop_when_done)

    threads = [threading.Thread(target=summarize) for _ in range(12)]
    for thread in threads:
        thread.start()
    try:
        eventually(lambda: endless.metric("live_calls") == len(threads))
        time.sleep(0.3)
        for _ in range(5):
            assert endless["small"][::3].sum() == sum(range(0, 10**6, 3))
            assert endless["small"].sum().read() == math.comb(10**6, 2)
        assert endless.metric("live_calls") >= len(threads)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    endless.assert_at_rest()
