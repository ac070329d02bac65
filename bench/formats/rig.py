"""Servers with and without a cache, and data that compresses as measurements do."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from common.programs import Programs
from kernels.cases import Array

import tensorslice


@cache
def volume() -> Array:
    """256 MiB of uint16: smooth shapes under shot noise, as a microscope gives."""
    z, y, x = (axis.astype(np.float32) for axis in np.ogrid[:512, :512, :512])
    chance, planes = np.random.default_rng(0), np.empty((512, 512, 512), np.uint16)
    for at, plane in enumerate(planes):
        light = 100 + 900 * np.maximum(np.sin(z[at] / 31 + y[0] / 47) * np.cos(x[0] / 23), 0) ** 2
        plane[...] = light + np.sqrt(light) / 4 * chance.standard_normal(light.shape, np.float32)
    return planes


class Rig(Programs):
    def connect(self, name: str, *flags: str) -> tensorslice.Client:
        """Starts another server on the same data, and connects over the local transport."""
        self.serve_tensors("127.0.0.1:0", "--local-listen", self.data / name, *flags)
        return self.stack.enter_context(tensorslice.connect(f"local:{self.data / name}"))

    @contextmanager
    def new_server(self, *flags: str) -> Iterator[tensorslice.Client]:
        """A server that has read nothing yet, and ends with the context."""
        outer = self.stack
        with ExitStack() as self.stack:
            try:
                yield self.connect("new", *flags)
            finally:
                self.stack = outer

    def prepare(self) -> None:
        np.save(self.data / "flat.npy", volume())
        self.cold = self.connect("cold", "--cache-size=0")
        self.warm = self.connect("warm", "--cache-size=2GiB")
        self.immutable = self.connect("immutable", "--cache-size=2GiB", "--immutable")
