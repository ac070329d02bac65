"""The local transport from Python, beside reading the same files in the caller's own process."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from common.programs import Programs
from common.report import parser_for, report
from common.timing import Figures, Ways, interleave, overview, race
from kernels.cases import SLICES, SliceCase, Source
from kernels.peers import ALLOCATING, torch_methods
from kernels.workload import Workload, allocate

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
        """The peers have their views ready, and copy into huge pages that they have touched.
        PyTorch has all cores."""
        source, tensor = mapped(self, case), self.client[case.name]
        view = source[case.terms]
        out = allocate(view.nbytes).view(view.dtype).reshape(view.shape)

        def way(method: Callable[[], Any], returns_result: bool = False) -> Callable[[], list[Any]]:
            def run() -> list[Any]:
                result = method()
                return [result if returns_result else out]

            return run

        methods = torch_methods(Workload(case, source, view, out))
        return {
            "tensorslice": lambda: [tensor[case.terms]],
            "numpy": way(partial(np.copyto, out, view)),
            **{name: way(method, name in ALLOCATING) for name, method in methods},
        }

    def slices(self, rounds: int) -> Figures:
        figures, ratios, large = {}, [], []
        for case in SLICES:
            seconds = race(rounds // 2 + 1, ways := self.slice_ways(case))
            ours = figures[f"{case.name}_ms"] = seconds.pop("tensorslice") * 1e3
            ratios.append(min(seconds.values()) * 1e3 / ours)
            figures[f"{case.name}_vs_best"] = ratios[-1]
            large += ratios[-1:] if ways["numpy"]()[0].nbytes > 1 << 20 else []
            self.path_of(case).unlink()
        return figures | overview(ratios, "best") | {"worst_above_1_mib_vs_best": min(large)}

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
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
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
