"""The figures of a run, as text and as JSON."""

from dataclasses import asdict, dataclass, field

from common.timing import overview

from .measure import Timing
from .native import FLOOR, SUBJECT
from .peers import COPY

PEERS = ("NumPy", "PyTorch", "ONNX Runtime", "Eigen")
COLUMNS = (SUBJECT, FLOOR, *PEERS)


@dataclass(frozen=True)
class CaseResult:
    name: str
    group: str
    description: str
    timings: dict[str, Timing]

    @property
    def best_peer(self) -> str:
        return min((peer for peer in PEERS if peer in self.timings), key=self.seconds)

    @property
    def vs_best_peer(self) -> float:
        return self.seconds(self.best_peer) / self.seconds(SUBJECT)

    @property
    def vs_floor(self) -> float:
        return self.seconds(FLOOR) / self.seconds(SUBJECT)

    @property
    def floor_vs_best_peer(self) -> float:
        return self.seconds(self.best_peer) / self.seconds(FLOOR)

    def seconds(self, contender: str) -> float:
        return self.timings[contender].seconds

    def table_row(self) -> str:
        cells = [
            milliseconds(self.seconds(column)) if column in self.timings else "-"
            for column in COLUMNS
        ]
        return table_row(self.name, [*cells, f"{self.vs_best_peer:.2f}"])


@dataclass
class Results:
    setup: dict[str, str]
    cases: list[CaseResult] = field(default_factory=list)
    summaries: dict[str, float] = field(default_factory=dict)
    planning_ns: float | None = None
    time_ratio_at_ten_times_the_size: dict[str, float] = field(default_factory=dict)

    def slices(self) -> list[CaseResult]:
        return [case for case in self.cases if case.group == "slices"]

    def headline(self) -> dict[str, float]:
        figures = dict(self.summaries)
        for group in dict.fromkeys(case.group for case in self.cases):
            ratios = [case.vs_best_peer for case in self.cases if case.group == group]
            figures |= {f"{group}_{name}": x for name, x in overview(ratios, "best_peer").items()}
        if floors := [case.vs_floor for case in self.cases]:
            figures |= overview(floors, "floor")
        for case in self.cases:
            if COPY in case.timings:
                figures[f"{case.name}_vs_plain_copy"] = case.seconds(COPY) / case.seconds(SUBJECT)
        return figures

    def to_json(self) -> dict[str, object]:
        cases = [
            {**asdict(case), "best_peer": case.best_peer, "vs_best_peer": case.vs_best_peer}
            for case in self.cases
        ]
        return {**self.headline(), **asdict(self), "cases": cases}


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:#.3g}".rstrip(".") if seconds < 0.1 else f"{seconds * 1e3:.0f}"


def table_row(name: str, cells: list[str]) -> str:
    return f"| {name:<16} | {' | '.join(f'{cell:>12}' for cell in cells)} |"


def table_head(group: str) -> str:
    titles = [*COLUMNS, "vs best peer"]
    rule = table_row("-" * 16, ["-" * 11 + ":"] * len(titles))
    return f"{table_row(f'{group}, ms', titles)}\n{rule}"
