"""Zarr arrays, beside TensorStore, zarrs and zarr-python in the caller's own process."""

import shutil
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorstore
import zarr
from common.timing import Figures, Ways, overview, race

import tensorslice

from .rig import Rig, volume

CHUNKS = (64, 64, 64)
CODECS = {
    "blosc": {
        "name": "blosc",
        "configuration": {"cname": "lz4", "clevel": 5, "shuffle": "shuffle"},
    },
    "zstd": {"name": "zstd", "configuration": {"level": 1}},
}
STORES = [f"{codec}{layout}" for codec in CODECS for layout in ("", "_sharded")]
PEERS = "best", "tensorstore", "zarrs", "zarr"
CORNERS = np.random.default_rng(0).integers(0, 512 - 48, (32, 3)).tolist()
PATTERNS: dict[str, list[Any]] = {
    "whole": [np.s_[...]],
    "plane": [np.s_[:, 200]],
    "series": [np.s_[:, 200, 300]],
    "patches": [tuple(slice(at, at + 48) for at in corner) for corner in CORNERS],
}


def open_in_tensorstore(path: Any, **options: Any) -> Any:
    spec = {"driver": "zarr3", "kvstore": f"file://{path}/", "recheck_cached_metadata": False}
    return tensorstore.open(spec | options.pop("spec", {}), **options).result()


def write(path: Any, store: str, data: Any, copies: int = 1) -> None:
    """The array holds `data` that many times, along its first axis."""
    if path.exists():
        return
    codecs, grid = ["bytes", CODECS[store.removesuffix("_sharded")]], CHUNKS
    if store.endswith("_sharded"):
        sharding = {"chunk_shape": CHUNKS, "codecs": codecs}
        codecs, grid = [{"name": "sharding_indexed", "configuration": sharding}], (256, 256, 256)
    chunk_grid = {"name": "regular", "configuration": {"chunk_shape": grid}}
    spec = {"metadata": {"codecs": codecs, "chunk_grid": chunk_grid}}
    shape = (copies * len(data), *data.shape[1:])
    array = open_in_tensorstore(path, spec=spec, create=True, dtype=data.dtype, shape=shape)
    for copy in range(copies):
        array[copy * len(data) : (copy + 1) * len(data)] = data


def through(tensor: tensorslice.RemoteTensor, indexes: list[Any]) -> Callable[[], list[Any]]:
    if len(indexes) == 1:
        return lambda: [tensor[indexes[0]]]
    return lambda: list(tensor.windows(CORNERS, (48, 48, 48)).read())


def with_tensorstore(array: Any, indexes: list[Any]) -> Ways:
    """It reads together, or into memory that it has used before, and the better counts."""
    views = [array[index].translate_to[0] for index in indexes]
    outs = [np.ones(view.shape, view.dtype.numpy_dtype) for view in views]
    targets = [tensorstore.array(out, copy=False, write=True) for out in outs]

    def batched() -> list[Any]:
        with tensorstore.Batch() as batch:
            reads = [view.read(batch=batch) for view in views]
        return [read.result() for read in reads]

    def reusing() -> list[Any]:
        with tensorstore.Batch() as batch:
            writes = [to.write(view, batch=batch) for to, view in zip(targets, views, strict=True)]
        for write in writes:
            write.result()
        return outs

    return {"batched": batched, "reusing": reusing}


def peers(path: Any, indexes: list[Any]) -> Ways:
    plain = zarr.open_array(path, mode="r")
    ways = with_tensorstore(open_in_tensorstore(path), indexes)
    with zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}):
        in_rust = zarr.open_array(path, mode="r")
    return ways | {
        "zarr": lambda: [plain[index] for index in indexes],
        "zarrs": lambda: [in_rust[index] for index in indexes],
    }


def uncached(rig: Rig, rounds: int) -> Figures:
    figures: Figures = {}
    for store in STORES:
        write(path := rig.data / f"{store}.zarr", store, volume())
        for pattern, indexes in PATTERNS.items():
            ways = {"tensorslice": through(rig.cold[store], indexes), **peers(path, indexes)}
            seconds = race(rounds // 2 + 1, ways)
            seconds["tensorstore"] = min(seconds["batched"], seconds["reusing"])
            seconds["best"] = min(seconds["tensorstore"], seconds["zarrs"])
            figures[f"{store}_{pattern}_ms"] = seconds["tensorslice"] * 1e3
            for peer in PEERS:
                figures[f"{store}_{pattern}_vs_{peer}"] = seconds[peer] / seconds["tensorslice"]
    for peer in PEERS:
        figures |= overview((v for k, v in figures.items() if k.endswith(f"_vs_{peer}")), peer)
    return figures


def cached(rig: Rig, rounds: int) -> Figures:
    figures = {}
    for store in ("zstd", "zstd_sharded"):
        write(rig.data / f"{store}.zarr", store, volume())
        for pattern, indexes in PATTERNS.items():
            for label, client in {"": rig.warm, "immutable_": rig.immutable}.items():
                ways = {name: through(client[name], indexes) for name in (store, "flat")}
                seconds = race(rounds, ways)
                figures[f"{label}{store}_{pattern}_vs_npy"] = seconds["flat"] / seconds[store]
    return figures


def streamed(rig: Rig, _rounds: int) -> Figures:
    """Over gRPC, at 5 and at 10 times --memory-limit. Each stream runs once."""
    address = rig.serve_tensors("127.0.0.1:0", "--memory-limit=64MiB")
    status, part, figures = f"/proc/{rig.last_started}/status", volume()[:64], {}
    with tensorslice.connect(address) as client:
        for times in (5, 10):
            write(path := rig.data / f"times{times}.zarr", "blosc", part, copies=2 * times)
            tensor = client[path.stem]
            for label, view in {"whole": tensor.lazy[...], "transposed": tensor.T}.items():
                start, total, anonymous = time.perf_counter(), 0, 0.0
                for chunk in view.stream():
                    total += int(chunk.values[::4096].sum())
                    anonymous = max(anonymous, anonymous_mib(status))
                figures[f"{label}_{times}x_seconds"] = time.perf_counter() - start
                figures[f"{label}_{times}x_anonymous_mib"] = anonymous
                whole = np.concatenate([part] * 2 * times)
                if total != (whole if label == "whole" else whole.T).flat[::4096].sum():
                    raise SystemExit("the stream has wrong values")
            shutil.rmtree(path)
    return figures


def anonymous_mib(status: str) -> float:
    with open(status) as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024
