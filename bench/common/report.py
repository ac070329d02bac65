"""Runs the parts of a benchmark that its command line chooses, and reports their figures."""

import argparse
import json
from collections.abc import Callable, Iterable
from pathlib import Path

from .timing import Figures


def parser_for(name: str, description: str | None, parts: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"scripts/bench {name}", description=description)
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--rounds", type=int, default=11, help="turns of each contender")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios, .svg or .png")
    return parser


def report(
    options: argparse.Namespace, run: Callable[[str], Figures], plots_details: bool = True
) -> None:
    """A figure whose label has "vs_" says how many times as fast as a peer tensorslice is."""
    figures = {}
    for name in options.only:
        figures[name] = run(name)
        for label, value in figures[name].items():
            print(f"{name:14}{label:40}{value:12,.2f}", flush=True)
    if options.json:
        options.json.write_text(json.dumps(figures, indent=2) + "\n")
    if options.chart:
        ratios = {
            f"{name}: {label}".replace("_", " "): value
            for name, part in figures.items()
            for label, value in part.items()
            if label.startswith(("vs_", "median_vs_", "worst_vs_"))
            or (plots_details and "_vs_" in label and len(part) < 12)
        }
        draw(ratios, options.chart)


def draw(ratios: Figures, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.9 + 0.28 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2b6cb0" if ratio >= 1 else "#dd6b20" for ratio in ratios.values()]
    axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    for name, ratio in ratios.items():
        axes.text(max(ratio, 1) * 1.04, name, f"{ratio:.2f}", va="center", size=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(*ratios.values(), 1) * 0.9, max(*ratios.values(), 1) * 1.5)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("times as fast as the peer")
    axes.invert_yaxis()
    axes.margins(y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "ratios"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
