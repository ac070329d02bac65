"""Draws the slices' speed-ups."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from .results import Results


def draw(results: Results, path: Path) -> None:
    cases = sorted(results.slices(), key=lambda case: case.vs_best_peer)
    names = [f"{case.name} ({case.best_peer})" for case in cases]
    speed_ups = [case.vs_best_peer for case in cases]
    floors = [case.floor_vs_best_peer for case in cases]

    figure = Figure(figsize=(8, 1.4 + 0.28 * len(cases)), layout="constrained")
    axes = figure.subplots()
    axes.barh(names, [x - 1 for x in speed_ups], left=1, color="#2b6cb0", label="tensorslice")
    axes.scatter(floors, names, marker="|", s=130, color="#dd6b20", label="floor", zorder=3)
    for name, speed_up, floor in zip(names, speed_ups, floors, strict=True):
        axes.text(max(speed_up, floor, 1) * 1.04, name, f"{speed_up:.2f}", va="center", size=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(*speed_ups, 1) * 0.9, max(*speed_ups, *floors) * 1.35)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("times as fast as the best peer (in brackets)")
    axes.set_title(f"Median: {results.headline()['slices_median_vs_best_peer']:.2f} times")
    axes.margins(y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "kernels"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
