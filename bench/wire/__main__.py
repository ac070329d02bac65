"""tensorslice on loopback, beside Arrow Flight, a bare socket and a do-nothing gRPC server."""

import os
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Any

import grpc
import numpy as np
from common.programs import Order
from common.report import parser_for, report
from common.timing import Figures, Measure, interleave, overview, timed
from kernels.cases import SLICES, Array, SliceCase

import tensorslice

from . import long_link, python_client, web
from .rig import BULK, Rig


def check(what: str, actual: Array, expected: Array) -> None:
    wanted = np.ascontiguousarray(expected).reshape(-1).view(np.uint8)
    if not np.array_equal(actual[: len(wanted)], wanted):
        raise SystemExit(f"{what} delivered wrong bytes")


def race(rig: Rig, rounds: int, expected: Array, **contenders: Measure) -> Figures:
    """Warms each contender up and checks what it delivers, then interleaves them."""
    for name, measure in contenders.items():
        rig.out[: expected.nbytes] = 0
        measure()
        check(name, rig.out, expected)
    return interleave(rounds, **contenders)


def flight(rig: Rig, case: SliceCase) -> Measure:
    return timed(lambda: rig.flight.read(case.name, case.index, rig.out))


def read(rig: Rig, rounds: int) -> Figures:
    """Flight's client is C++ too, but Python takes each of its batches."""
    seconds = race(
        rig,
        rounds,
        rig.bulk,
        tensorslice=lambda: rig.order("read", BULK.name, BULK.index)[0],
        flight=flight(rig, BULK),
        socket=timed(lambda: rig.socket.read(rig.out)),
    )
    return {f"{name}_gb_per_s": rig.bulk.nbytes / s / 1e9 for name, s in seconds.items()} | {
        "vs_flight": seconds["flight"] / seconds["tensorslice"],
        "vs_socket": seconds["socket"] / seconds["tensorslice"],
    }


def upload(rig: Rig, rounds: int) -> Figures:
    size = rig.bulk.nbytes
    rig.out[:] = rig.bulk.reshape(-1).view(np.uint8)

    def put() -> float:
        [seconds] = rig.order("upload", size)
        path = rig.data / "uploaded.tensor.safetensors"
        check("the upload", np.memmap(path, np.uint8, "r")[-size:], rig.bulk)
        path.unlink()
        return seconds

    def socket(to_file: bool) -> float:
        time.sleep(0.1)  # The peer is removing its last file.
        return timed(lambda: rig.socket.upload(rig.out, to_file))()

    seconds = interleave(
        rounds, tensorslice=put, socket=partial(socket, False), socket_to_file=partial(socket, True)
    )
    return {f"{name}_gb_per_s": size / s / 1e9 for name, s in seconds.items()} | {
        f"vs_{peer}": seconds[peer] / seconds["tensorslice"]
        for peer in ("socket", "socket_to_file")
    }


def choose_small_call(rig: Rig, order: Order) -> None:
    rig.out[:1024] = 0
    order("small", BULK.name, "77,100:356")
    check("the small call", rig.out, rig.bulk[77, 100:356])


def small(rig: Rig, rounds: int) -> Figures:
    choose_small_call(rig, rig.order)
    p50 = interleave(
        rounds * 2,
        tensorslice=lambda: median(rig.order("latencies", "tensorslice", 500)),
        idle=lambda: median(rig.order("latencies", "idle", 500)),
    )
    rate = interleave(
        rounds,
        tensorslice=lambda: rig.order("rate", "tensorslice", 16, 200)[0],
        idle=lambda: rig.order("rate", "idle", 16, 200)[0],
    )
    return (
        {f"{name}_p50_us": seconds * 1e6 for name, seconds in p50.items()}
        | {f"{name}_calls_per_s": calls for name, calls in rate.items()}
        | {"p50_vs_idle": p50["idle"] / p50["tensorslice"]}
        | {"rate_vs_idle": rate["tensorslice"] / rate["idle"]}
    )


def batch(rig: Rig, rounds: int) -> Figures:
    """1,000 windows of 4 by 128 floats."""
    corners = np.random.default_rng(1).integers([131068, 384], size=(1000, 2)).tolist()
    windows = [f"{row}:{row + 4},{column}:{column + 128}" for row, column in corners]
    expected = np.stack([rig.bulk[row : row + 4, column : column + 128] for row, column in corners])
    seconds = race(
        rig,
        rounds,
        expected,
        batched=lambda: rig.order("read", BULK.name, *windows)[0],
        singly=lambda: rig.order("read-singly", BULK.name, *windows)[0],
    )
    return {f"{name}_windows_per_s": 1000 / s for name, s in seconds.items()} | {
        "vs_singly": seconds["singly"] / seconds["batched"]
    }


def beside(rig: Rig, _rounds: int) -> Figures:
    """Small calls beside four streams of 1 GiB."""
    choose_small_call(rig, rig.order)
    stream, *latencies = rig.order("beside", BULK.name, *["..."] * 4)
    p99 = float(np.quantile(latencies, 0.99))
    return {"stream_s": stream, "small_p99_ms": p99 * 1e3, "stream_over_p99": stream / p99}


def cipher_bytes_per_second() -> float:
    """On one core, since a read encrypts on one and decrypts on another."""
    speed = "openssl speed -mr -seconds 1 -bytes 16384 -evp aes-256-gcm"
    done = subprocess.run(speed.split(), check=True, capture_output=True, text=True)
    return float(done.stdout.split(":")[-1])


def far(rig: Rig, rounds: int) -> Figures:
    """A read over 20 ms of round trip, on one connection and on several."""
    if os.geteuid() != 0:
        print("far: skipped, since it takes root to make network namespaces")
        return {}
    there, here = long_link.make(rig)
    server = rig.serve_tensors(f"{long_link.HOSTS[0]}:0", within=there)

    def reader(stripes: int) -> Measure:
        order = rig.drive(server, str(stripes), within=here)
        return lambda: order("read", BULK.name, "...")[0]

    seconds = race(rig, rounds // 3 + 1, rig.bulk, one=reader(1), four=reader(4), eight=reader(8))
    return {f"{name}_gb_per_s": rig.bulk.nbytes / s / 1e9 for name, s in seconds.items()} | {
        "eight_vs_one": seconds["one"] / seconds["eight"]
    }


def python_small(rig: Rig, rounds: int) -> Figures:
    """The empty call sends nothing, and parses nothing."""
    with tensorslice.connect(rig.address) as client, grpc.insecure_channel(rig.idle) as channel:
        tensor = client[BULK.name]
        empty: Any = channel.unary_unary("/tensorslice.v1.ComputeService/Run")
        check("the small call", tensor[77, 100:356].view(np.uint8), rig.bulk[77, 100:356])
        p50 = interleave(
            rounds * 2,
            tensorslice=timed(lambda: tensor[77, 100:356], 300),
            idle=timed(partial(empty, b""), 300),
        )
    return {f"{name}_p50_us": seconds * 1e6 for name, seconds in p50.items()} | {
        "p50_vs_idle": p50["idle"] / p50["tensorslice"]
    }


def tls(rig: Rig, rounds: int) -> Figures:
    """With TLS and a token, beside without."""
    secured, socket = rig.drive_secured(), rig.secured_socket()
    seconds = race(
        rig,
        rounds,
        rig.bulk,
        plain=lambda: rig.order("read", BULK.name, "...")[0],
        secured=lambda: secured("read", BULK.name, "...")[0],
        socket=timed(lambda: socket.read(rig.out)),
    )
    for order in (rig.order, secured):
        choose_small_call(rig, order)
    p50 = interleave(
        rounds * 2,
        plain=lambda: median(rig.order("latencies", "tensorslice", 500)),
        secured=lambda: median(secured("latencies", "tensorslice", 500)),
    )
    return {
        "read_vs_plain": seconds["plain"] / seconds["secured"],
        "read_vs_tls_socket": seconds["socket"] / seconds["secured"],
        "read_vs_cipher": rig.bulk.nbytes / seconds["secured"] / cipher_bytes_per_second(),
        "p50_vs_plain": p50["plain"] / p50["secured"],
    }


def python_read(rig: Rig, rounds: int) -> Figures:
    """The bare stream runs with each tuning, and the fastest counts."""
    out = np.asarray(rig.out)
    with ExitStack() as stack:
        python = python_client.reader(
            stack.enter_context(tensorslice.connect(rig.address)), BULK, out
        )
        bare = {
            name: timed(
                partial(python_client.BareStream(stack, rig.address, BULK.name, tuning).read, out)
            )
            for name, tuning in python_client.TUNINGS.items()
        }
        seconds = race(
            rig, rounds, rig.bulk, tensorslice=timed(python), flight=flight(rig, BULK), **bare
        )
    return {f"{name}_gb_per_s": rig.bulk.nbytes / s / 1e9 for name, s in seconds.items()} | {
        "vs_flight": seconds["flight"] / seconds["tensorslice"],
        "vs_bare": min(seconds[name] for name in bare) / seconds["tensorslice"],
    }


def python_slices(rig: Rig, rounds: int) -> Figures:
    ratios = {}
    with tensorslice.connect(rig.address) as client:
        for case in SLICES:
            expected = rig.store(case)[case.terms]
            ours = timed(python_client.reader(client, case, rig.out))
            seconds = race(rig, rounds // 2 + 1, expected, ours=ours, flight=flight(rig, case))
            rig.path_of(case).unlink()
            ratios[f"{case.name}_vs_flight"] = seconds["flight"] / seconds["ours"]
    return ratios | overview(ratios.values(), "flight")


PARTS: dict[str, Callable[[Rig, int], Figures]] = {
    part.__name__: part
    for part in (
        read,
        upload,
        small,
        batch,
        beside,
        tls,
        far,
        python_small,
        python_read,
        python_slices,
        web.http_chunks,
        web.http_zarr,
    )
}


def main() -> None:
    parser = parser_for("wire", __doc__, PARTS)
    parser.add_argument("--unix", action="store_true", help="tensorslice uses a Unix socket")
    options = parser.parse_args()
    with ExitStack() as stack:
        rig = Rig(stack, options.programs, options.unix)
        report(options, lambda name: PARTS[name](rig, options.rounds))


main()
