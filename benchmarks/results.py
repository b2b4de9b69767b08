"""What a run measures, and the file that keeps the latest result of each suite."""

from __future__ import annotations

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.kernels import Row

MOST_MEGABYTES = 1024
HELD_OUT_FIRMWARE = "held-out firmware"


@dataclass
class Quality:
    """The cost of rvopt's code over its peers'. Wrong code counts as a fault, and has no cost."""

    name: str
    target: str
    objective: str
    level: str
    count: int
    faults: list[str]
    ratio: float | None = None  # Over the better peer on each function; for programs, over LLVM.
    peers: dict[str, float] = field(default_factory=dict)
    better: int = 0
    losses: list[tuple[str, int, int]] = field(default_factory=list)  # The largest first.
    goal: float | None = None
    goal_worse: float | None = None  # The share of functions that may lose.
    tuned_on: str = "yes"  # Whether rules or heuristics were chosen while looking at these inputs.
    programs: dict[str, float] = field(default_factory=dict)  # Each whole program's ratio.
    goal_worst: float | None = None  # For the greatest of those.

    @property
    def met(self) -> bool:
        cheap = self.goal is None or (self.ratio is not None and self.ratio <= self.goal)
        cheap &= self.goal_worst is None or max(self.programs.values(), default=0) <= self.goal_worst
        return not self.faults and cheap and len(self.losses) <= (self.goal_worse or 1) * self.count

    def price(self, rows: Sequence[Row], whole_programs: bool, same_ir: bool = False) -> None:
        def ratio(pairs: list[tuple[int, int]]) -> float:
            if whole_programs:
                return statistics.geometric_mean(ours / theirs for ours, theirs in pairs)
            return sum(ours for ours, _ in pairs) / max(1, sum(theirs for _, theirs in pairs))

        right = [row for row in rows if not row.fault]
        # Only LLVM's back end starts from the same IR, which matters once inlining has had its say.
        best = [row.peers["llvm"] if same_ir else min(row.peers.values()) for row in right]
        pairs = [(row.ours, theirs) for row, theirs in zip(right, best, strict=True)]
        self.ratio = ratio(pairs) if pairs else None
        if whole_programs:
            self.programs = {row.name: ratio([pair]) for row, pair in zip(right, pairs, strict=True)}
        for peer in ("llvm", "gcc"):
            if shared := [(row.ours, row.peers[peer]) for row in right if peer in row.peers]:
                self.peers[peer] = ratio(shared)
        self.better = sum(ours < theirs for ours, theirs in pairs)
        losses = [(row.name, *pair) for row, pair in zip(right, pairs, strict=True) if pair[0] > pair[1]]
        self.losses = sorted(losses, key=lambda loss: -loss[1] / max(1, loss[2]))


@dataclass
class Time:
    name: str
    seconds: float
    cpu_seconds: float
    megabytes: float
    beside: str
    beside_seconds: float
    goal: float | None = None  # For the ratio of the two times.

    @property
    def ratio(self) -> float:
        return self.seconds / self.beside_seconds

    @property
    def met(self) -> bool:
        return self.megabytes < MOST_MEGABYTES and (self.goal is None or self.ratio <= self.goal)


Result = Quality | Time


@dataclass
class Run:
    machine: str
    results: list[Result]


def load(path: Path) -> dict[str, Run]:
    def result(fields: dict[str, Any]) -> Result:
        return Time(**fields) if "seconds" in fields else Quality(**fields)

    stored = json.loads(path.read_text()) if path.exists() else {}
    return {name: Run(run["machine"], list(map(result, run["results"]))) for name, run in stored.items()}


def save(path: Path, runs: dict[str, Run]) -> None:
    lines = []
    for name, run in runs.items():
        results = ",\n".join(f"  {json.dumps(asdict(result))}" for result in run.results)
        lines.append(f'"{name}": {{"machine": {json.dumps(run.machine)}, "results": [\n{results}\n]}}')
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
