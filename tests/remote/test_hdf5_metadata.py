"""How many round trips in a row the metadata of a remote HDF5 file takes."""

import threading
import time

import h5py
import netCDF4
import numpy as np
import pytest
from served import assert_same

COUNT = 600
FILLER = np.zeros(20_000, "u1")  # So no two datasets' headers share a block of the server's.


class RoundTrips:
    """Holds requests until no more arrive, and then answers them all, which is one round trip.

    A slow machine can only split a round, so the count is never too low.
    """

    def __init__(self):
        self.count, self._arrivals, self._lock = 0, 0, threading.Lock()
        self._gate = None

    def __call__(self, request):
        with self._lock:
            self._arrivals += 1
            is_first = self._gate is None
            gate = self._gate = self._gate or threading.Event()
        if is_first:
            seen = None
            while seen != (seen := self._arrivals):
                time.sleep(0.02)
            with self._lock:
                self.count, self._gate = self.count + 1, None
            gate.set()
        gate.wait()
        return request.forward()


def write_by_h5py(path, groups=1, **options):
    with h5py.File(path, "w", **options) as file:
        for i in range(COUNT):
            file[f"g{i % groups}/v{i}"] = FILLER


def write_by_netcdf4(path):
    with netCDF4.Dataset(path, "w") as file:
        group = file.createGroup("g0")
        group.createDimension("x", FILLER.size)
        for i in range(COUNT):
            group.createVariable(f"v{i}", "u1", "x")[:] = FILLER


WRITERS = {
    "old groups": write_by_h5py,
    "many old groups": lambda path: write_by_h5py(path, groups=50),
    "new groups": lambda path: write_by_h5py(path, libver=("v110", "v110")),
    "user block": lambda path: write_by_h5py(path, userblock_size=1 << 15),
    "netcdf": write_by_netcdf4,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_metadata_comes_in_few_round_trips(bucket, kind):
    WRITERS[kind](bucket.folder / "f.h5")
    for ask in "listing", "look-up":
        served = bucket.serve()
        bucket.proxy.answer, bucket.proxy.log = (trips := RoundTrips()), []
        if ask == "listing":
            assert len(served.names()) == COUNT
        else:
            assert_same(served.client.read("f/g0/v550"), FILLER)
        print(kind, ask, trips.count, "round trips,", len(bucket.proxy.log), "requests")
        assert trips.count < COUNT / 10 and len(bucket.proxy.log) < 1.5 * COUNT
