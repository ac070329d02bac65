"""Arrays in a bucket, beside TensorStore, safetensors and h5py on the same bucket."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import h5py
import numpy as np
import safetensors.numpy
from common.timing import Figures, Ways, overview, race

import tensorslice

from .bucket import NAME, bucket_of
from .chunked import PATTERNS, STORES, open_in_tensorstore, through, with_tensorstore, write
from .hdf5 import with_h5py, write_deflated
from .rig import Rig, volume


def zarr(rig: Rig, rounds: int) -> Figures:
    """TensorStore may have as many requests in flight as we have."""
    bucket, figures = bucket_of(rig), {}
    kvstore = {"driver": "s3", "bucket": NAME, "endpoint": bucket.endpoint}
    access = {"aws_region": "us-east-1", "aws_credentials": {"type": "environment"}}
    context = {"s3_request_concurrency": {"limit": 128}}
    for store in STORES:
        write(path := rig.data / f"{store}.zarr", store, volume())
        bucket.put(path)
        spec = {"kvstore": kvstore | access | {"path": f"{path.name}/"}, "context": context}
        array, tensor = open_in_tensorstore(path, spec=spec), bucket.client[f"b/{store}"]
        for pattern, indexes in PATTERNS.items():
            ways = {"ours": through(tensor, indexes), **with_tensorstore(array, indexes)}
            seconds = race(rounds // 2, ways)
            figures[f"{store}_{pattern}_ms"] = seconds["ours"] * 1e3
            ratio = min(seconds["batched"], seconds["reusing"]) / seconds["ours"]
            figures[f"{store}_{pattern}_vs_tensorstore"] = ratio
    ratios = [value for label, value in figures.items() if "_vs_" in label]
    return figures | overview(ratios, "tensorstore")


def write_checkpoint(rig: Rig) -> list[str]:
    """Twelve layers of GPT-2's shapes in four shards, of 324 MiB in all. Returns their names."""
    shapes = {"qkv": (2304, 768), "out": (768, 768), "up": (3072, 768), "down": (768, 3072)}
    shapes |= {f"{key}.bias": shape[:1] for key, shape in shapes.items()}  # type: ignore[misc]
    (folder := rig.data / "gpt").mkdir()
    chance = np.random.default_rng(0)
    places: dict[str, str] = {}
    for shard in range(4):
        name = f"model-{shard + 1:05}-of-00004.safetensors"
        tensors = {
            f"h.{layer}.{key}": chance.random(shape, np.float32)
            for layer in range(3 * shard, 3 * shard + 3)
            for key, shape in shapes.items()
        }
        safetensors.numpy.save_file(tensors, folder / name)
        places |= dict.fromkeys(tensors, name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return sorted(set(places.values()))


def rank(rig: Rig, rounds: int) -> Figures:
    """The second of four ranks. The peer downloads to memory, in ranges of 8 MiB, all at once."""
    bucket, shards = bucket_of(rig), write_checkpoint(rig)
    folder = bucket.put(rig.data / "gpt")

    def rows_of(shape: Any) -> slice:
        return slice(shape[0] // 4, shape[0] // 2)

    def ours() -> list[Any]:
        tensors = bucket.client.list("b/gpt/model/")
        return bucket.client.run((tensor, rows_of(tensor.shape)) for tensor in tensors)

    def download(shard: str) -> dict[str, Any]:
        key, copy = f"{folder}/{shard}", rig.data / f"{shard}.copy"
        starts = list(range(0, bucket.files.size(key), 8 << 20))
        with copy.open("wb") as file:
            ends = [start + (8 << 20) for start in starts]
            file.writelines(bucket.files.cat_ranges([key] * len(starts), starts, ends))
        with safetensors.safe_open(copy, "np") as opened:
            slices = {name: opened.get_slice(name) for name in opened.keys()}  # noqa: SIM118
            return {name: part[rows_of(part.get_shape())] for name, part in slices.items()}

    def theirs() -> list[Any]:
        with ThreadPoolExecutor() as threads:
            parts = {k: v for shard in threads.map(download, shards) for k, v in shard.items()}
        return [parts[name] for name in sorted(parts)]

    before, needed = bucket.traffic(), sum(part.nbytes for part in ours())
    requests, fetched = np.subtract(bucket.traffic(), before).tolist()
    seconds = race(rounds // 2, {"ours": ours, "theirs": theirs})
    return {
        "ms": seconds["ours"] * 1e3,
        "first_requests": requests,
        "first_fetched_over_needed": fetched / needed,
        "vs_download": seconds["theirs"] / seconds["ours"],
    }


def hdf5(rig: Rig, rounds: int) -> Figures:
    """s3fs reads ahead or does not, and the better counts."""
    bucket, patches = bucket_of(rig), PATTERNS["patches"]
    key = bucket.put(write_deflated(rig))
    ways: Ways = {"ours": through(bucket.client["b/deflated/v"], patches)}
    for kind in ("none", "readahead"):
        file = bucket.files.open(key, cache_type=kind, block_size=512 << 10)
        opened = rig.stack.enter_context(h5py.File(file, rdcc_nbytes=0))
        ways[kind] = with_h5py(opened["v"], patches)
    seconds = race(rounds // 3, ways)
    ratio = min(seconds["none"], seconds["readahead"]) / seconds["ours"]
    return {"ms": seconds["ours"] * 1e3, "vs_h5py_over_s3fs": ratio}


def replicas(rig: Rig, _rounds: int) -> Figures:
    """16 callers read 2,000 random patches of the zstd store from new replicas, twice over."""
    bucket, figures = bucket_of(rig), {}
    write(path := rig.data / "zstd.zarr", "zstd", volume())
    bucket.put(path)
    corners = np.random.default_rng(1).integers(0, 512 - 48, (2, 2000, 3))

    def read(tensor: tensorslice.RemoteTensor, corner: Any) -> None:
        box = tuple(slice(at, at + 48) for at in corner)
        if not np.array_equal(tensor[box], volume()[box]):
            raise SystemExit("a patch is wrong")

    for count, cache in [(1, "0"), (1, "128MiB"), (1, "1GiB"), (2, "1GiB"), (4, "1GiB")]:
        flags = [f"--mount=b=s3://{NAME}", f"--cache-size={cache}", "--immutable"]
        address = ",".join(rig.serve_tensors("127.0.0.1:0", *flags) for _ in range(count))
        with tensorslice.connect(address) as client, ThreadPoolExecutor(16) as callers:
            for turn, places in zip(("first", "second"), corners, strict=True):
                before, start = bucket.traffic()[0], time.perf_counter()
                list(callers.map(read, [client["b/zstd"]] * len(places), places))
                label = f"{count}x{cache}_{turn}"
                figures[f"{label}_per_second"] = len(places) / (time.perf_counter() - start)
                figures[f"{label}_requests"] = bucket.traffic()[0] - before
    return figures
