"""Starting, and finding a name, as the number of files grows."""

import io
import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import grpc
import numpy as np

from .harness import medians, seconds, serve

COUNTS = [1, 10_000, 100_000]


def fill(directory: Path, count: int) -> Path:
    directory.mkdir()
    content = io.BytesIO()
    np.save(content, np.arange(4))
    for number in range(count):
        (directory / f"t{number}.npy").write_bytes(content.getvalue())
    return directory


def time_to_ready(programs: Path, data: Path) -> float:
    start = time.perf_counter()
    with serve(programs, data):
        return time.perf_counter() - start


def time_look_up(get_info: Callable[[bytes], bytes], count: int, exists: bool) -> float:
    name = f"t{random.randrange(count)}{'' if exists else 'x'}".encode()
    request = b"\n" + bytes([len(name)]) + name  # A GetTensorInfoRequest.

    def look_up() -> None:
        try:
            assert name in get_info(request) and exists
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.NOT_FOUND and not exists

    return seconds(look_up)


def names(programs: Path, scratch: Path) -> None:
    folders = {count: fill(scratch / str(count), count) for count in COUNTS}
    ready = medians({str(n): partial(time_to_ready, programs, folders[n]) for n in COUNTS}, 5)
    with ExitStack() as stack:
        look_ups = {}
        for count, folder in folders.items():
            server = stack.enter_context(serve(programs, folder))
            channel = stack.enter_context(grpc.insecure_channel(server.address))
            get_info: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(
                "/tensorslice.v1.StoreService/GetTensorInfo"
            )
            look_ups[f"hit {count}"] = partial(time_look_up, get_info, count, True)
            look_ups[f"miss {count}"] = partial(time_look_up, get_info, count, False)
        times = medians(look_ups, 1000)

    print("| files | ready | look-up | look-up of a missing name |\n|--:|--:|--:|--:|")
    for count in COUNTS:
        hit, miss = times[f"hit {count}"] * 1e6, times[f"miss {count}"] * 1e6
        print(f"| {count:,} | {ready[str(count)] * 1e3:.0f} ms | {hit:.0f} us | {miss:.0f} us |")
