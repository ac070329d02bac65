"""The local transport from Python, beside reading the same files in the caller's own process."""

from contextlib import ExitStack
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from common.programs import Programs
from common.report import parser_for, report
from common.timing import Figures, Ways, interleave, race
from kernels.cases import SLICES, SliceCase, Source
from kernels.workload import allocate

import tensorslice

from . import first_load
from .jobs import JOBS, mapped
from .loaders import LOADERS


class Rig(Programs):
    def connect(self) -> None:
        self.local = f"local:{self.data}/socket"
        self.address = self.serve_tensors("127.0.0.1:0", "--local-listen", self.data / "socket")
        self.client = self.stack.enter_context(tensorslice.connect(self.local))

    def slice_ways(self, case: SliceCase) -> Ways:
        """NumPy has its view ready, and copies into huge pages that it has touched."""
        view, tensor = mapped(self, case)[case.terms], self.client[case.name]
        out = allocate(view.nbytes).view(view.dtype).reshape(view.shape)

        def copy() -> list[Any]:
            np.copyto(out, view)
            return [out]

        return {"tensorslice": lambda: [tensor[case.terms]], "numpy": copy}

    def slices(self, rounds: int) -> Figures:
        ratios = {}
        for case in SLICES:
            seconds = race(rounds // 2 + 1, self.slice_ways(case))
            self.path_of(case).unlink()
            ratios[f"{case.name}_vs_numpy"] = seconds["numpy"] / seconds["tensorslice"]
        return ratios | {"geomean_vs_numpy": geometric_mean(ratios.values())}

    def job(self, name: str, rounds: int) -> Figures:
        if name in LOADERS:
            return LOADERS[name](self, rounds)
        seconds = race(rounds, JOBS[name](self, self.client))
        ours = seconds["tensorslice"]
        ratios = {f"vs_{peer}": s / ours for peer, s in seconds.items() if peer != "tensorslice"}
        return {f"{way}_us": s * 1e6 for way, s in seconds.items()} | ratios

    def first_load(self, rounds: int) -> Figures:
        return first_load.measure(self, self.local, rounds)

    def small(self, rounds: int) -> Figures:
        """A stored 1 KiB slice."""
        array = self.store(Source("small", "float32", (1024, 512)))
        local = self.client["small"]
        remote = self.stack.enter_context(tensorslice.connect(self.address))["small"]
        python = race(
            2 * rounds,
            {"local": lambda: [local[77, 100:356]], "grpc": lambda: [remote[77, 100:356]]},
        )
        order = self.drive(self.local)
        order("small", "small", "77,100:356")
        if self.out[:1024].tobytes() != array[77, 100:356].tobytes():
            raise SystemExit("the C++ client delivered wrong bytes")
        cpp = interleave(
            2 * rounds,
            local=lambda: median(order("latencies", "tensorslice", 5000)),
            bare=lambda: median(order("round-trips", 5000)),
        )
        return {
            **{f"python_{name}_us": s * 1e6 for name, s in python.items()},
            **{f"cpp_{name}_us": s * 1e6 for name, s in cpp.items()},
            "python_vs_grpc": python["grpc"] / python["local"],
            "cpp_vs_bare_round_trip": cpp["bare"] / cpp["local"],
        }


def main() -> None:
    options = parser_for(
        "local", __doc__, ["slices", "first_load", *JOBS, *LOADERS, "small"]
    ).parse_args()
    with ExitStack() as stack:
        rig = Rig(stack, options.programs, out_bytes=1 << 20)
        rig.connect()
        parts = {"slices": rig.slices, "small": rig.small, "first_load": rig.first_load}
        report(
            options,
            lambda name: (
                parts[name](options.rounds) if name in parts else rig.job(name, options.rounds)
            ),
        )


main()
