"""Times tensorslice's kernels beside NumPy, PyTorch, ONNX Runtime, Eigen and the memory floor."""

import argparse
import json
import platform
import re
import statistics
from dataclasses import replace
from pathlib import Path

from . import chart, measure, peers, summaries
from .cases import GROUPS, PLANNING, SCALING, Case, SliceCase
from .native import CORES, Library
from .results import CaseResult, Results, table_head
from .workload import Workload


def parse_arguments() -> argparse.Namespace:
    groups = [*GROUPS, "summaries", "planning", "scaling"]
    parser = argparse.ArgumentParser("scripts/bench kernels", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"a case, or one of {', '.join(groups)}"
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender (5)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the slices, .svg or .png")
    parser.add_argument("--library", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    known = {*groups, *(case.name for cases in GROUPS.values() for case in cases)}
    known |= {case.name for case in summaries.CASES}
    if unknown := set(arguments.names) - known:
        parser.error(f"no case or group is called {', '.join(sorted(unknown))}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    arguments.names = arguments.names or groups
    if arguments.chart and "slices" not in arguments.names:
        parser.error("--chart needs the group slices")
    return arguments


def describe_setup(library: Library) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return {"cpu": f"{processor}, {CORES} cores", "back end": library.backend(), **peers.versions()}


def compare(library: Library, case: Case, rounds: int) -> dict[str, measure.Timing]:
    workload = Workload.of(case)
    ways = [
        library.subject(workload),
        *library.floors(workload),
        *peers.numpy_ways(workload),
        *peers.torch_ways(workload),
        *peers.onnx_ways(workload),
        *library.eigen(workload),
        *(peers.plain_copies(workload) if case.name == "transposed" else ()),
    ]
    return measure.race(ways, workload, rounds)


def time_ratio_at_ten_times(library: Library, case: SliceCase, rounds: int) -> float:
    larger = replace(case, shape=(10 * case.shape[0], *case.shape[1:]))
    workloads = [Workload.of(case), Workload.of(larger)]
    ways = [library.subject(workload) for workload in workloads]
    for way, workload in zip(ways, workloads, strict=True):
        measure.check(way, workload)
    small, large = measure.interleave(ways, rounds)
    return large / small


def main() -> None:
    arguments = parse_arguments()
    names, rounds = arguments.names, arguments.rounds
    library = Library(arguments.library)
    results = Results(describe_setup(library))
    print("; ".join(f"{key}: {value}" for key, value in results.setup.items()))

    for group, cases in GROUPS.items():
        if chosen := [case for case in cases if group in names or case.name in names]:
            print(f"\n{table_head(group)}")
        for case in chosen:
            result = CaseResult(case.name, group, str(case), compare(library, case, rounds))
            results.cases.append(result)
            print(result.table_row(), flush=True)
    if sums := [case for case in summaries.CASES if "summaries" in names or case.name in names]:
        results.summaries = summaries.run(library, sums, rounds)
    print()
    if "planning" in names:
        seconds = statistics.median(library.planning_seconds(PLANNING) for _ in range(rounds))
        results.planning_ns = seconds * 1e9
        print(f"planning a rank-4 slice: {results.planning_ns:.0f} ns")
    for small in SCALING if "scaling" in names else []:
        ratio = time_ratio_at_ten_times(library, small, rounds)
        results.time_ratio_at_ten_times_the_size[small.name] = ratio
        print(f"ten times the size, {small.name}: {ratio:.1f} times the time", flush=True)
    for name, value in results.headline().items():
        print(f"{name}: {value:.2f}")

    if arguments.json:
        arguments.json.write_text(json.dumps(results.to_json(), indent=2) + "\n")
    if arguments.chart:
        chart.draw(results, arguments.chart)


if __name__ == "__main__":
    main()
