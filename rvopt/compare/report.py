"""What a comparison finds. The table, the JSON and the page all show this."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

LOOP_NOTE = "* It has loops: each block is weighed by an estimate of how often it runs, at 16 trips a loop."


@dataclass(frozen=True)
class Priced:
    """One compiler's code for one function."""

    instructions: tuple[str, ...]
    cost: int
    bytes: int
    branches: int

    @property
    def listing(self) -> str:
        lines = []
        for text in self.instructions:
            label, _, instruction = text.partition(": ") if text.startswith(".L") else ("", "", text)
            name, _, operands = instruction.partition(" ")
            lines += [f"{label}:"] * bool(label) + [f"  {name:<7} {operands}".rstrip()]
        return "\n".join(lines)

    def as_json(self) -> dict[str, Any]:
        return {"instructions": list(self.instructions), "cost": self.cost, "bytes": self.bytes}


@dataclass(frozen=True)
class Row:
    file: str
    name: str
    ours: Priced
    peers: dict[str, Priced]
    ir: str
    c_source: str = ""
    proof: str = "not run"
    rules: tuple[str, ...] = ()
    has_loops: bool = False

    @property
    def best_peer(self) -> str:
        return min(self.peers, key=lambda peer: self.peers[peer].cost)

    @property
    def theirs(self) -> Priced:
        return self.peers[self.best_peer]

    @property
    def saving(self) -> int:
        return self.theirs.cost - self.ours.cost

    def as_json(self) -> dict[str, Any]:
        return {
            "file": self.file,
            "name": self.name,
            "saving": self.saving,
            "has_loops": self.has_loops,
            "proof": self.proof,
            "rules": list(self.rules),
            "rvopt": self.ours.as_json(),
            "peers": {peer: priced.as_json() for peer, priced in self.peers.items()},
        }


@dataclass(frozen=True)
class Cutout:
    """An expression from inside `function`, as a function of its own."""

    function: str
    row: Row  # Its file is the one that holds the cut-out.
    text: str


@dataclass(frozen=True)
class Usage:
    """A declared instruction's worth: how much more the code costs when it alone is left out."""

    name: str
    uses: int
    functions: int
    saving: int

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.name, self.uses + other.uses, self.functions + other.functions, self.saving + other.saving
        )


@dataclass(frozen=True)
class Skipped:
    file: str
    name: str
    reason: str


@dataclass
class Report:
    march: str
    objective: str
    level: int
    peers: dict[str, str]  # Each one's name and version, as it gives them.
    rows: list[Row] = field(default_factory=list)  # The largest saving first.
    skipped: list[Skipped] = field(default_factory=list)
    cutouts: list[Cutout] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    custom_saving: int = 0  # Of all the declared instructions together.

    @property
    def unit(self) -> str:
        return "bytes" if self.objective == "size" else "cycles"

    @property
    def notes(self) -> list[str]:
        return [LOOP_NOTE] * any(self.is_doubtful(row) for row in self.rows)

    def is_doubtful(self, row: Row) -> bool:
        return row.has_loops and self.objective == "speed"

    def title(self, row: Row) -> str:
        return row.name + " *" * self.is_doubtful(row)

    @property
    def peer_title(self) -> str:
        return (
            next(iter(self.peers.values()))
            if len(self.peers) == 1
            else "the best of " + " and ".join(self.peers.values())
        )

    @property
    def totals(self) -> dict[str, int]:
        return {
            "rvopt": sum(row.ours.cost for row in self.rows),
            "peers": sum(row.theirs.cost for row in self.rows),
            "wins": sum(row.saving > 0 for row in self.rows),
            "ties": sum(row.saving == 0 for row in self.rows),
            "losses": sum(row.saving < 0 for row in self.rows),
        }

    @property
    def headline(self) -> str:
        totals = self.totals
        ratio = f" ({totals['rvopt'] / totals['peers']:.3f} of it)" if totals["peers"] else ""
        return (
            f"In {self.unit}, rvopt costs {totals['rvopt']} against {totals['peers']} for {self.peer_title}"
            f"{ratio}. Functions: {totals['wins']} won, {totals['ties']} tied, {totals['losses']} lost."
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "march": self.march,
            "objective": self.objective,
            "peers": self.peers,
            "totals": self.totals,
            "functions": [row.as_json() for row in self.rows],
            "skipped": [vars(each) for each in self.skipped],
            "cutouts": [each.row.as_json() | {"function": each.function} for each in self.cutouts],
            "custom": {"saving": self.custom_saving, "instructions": [vars(each) for each in self.usage]},
        }


def visible(text: str) -> str:
    """The text with control characters, which could act on a terminal or reorder a page, spelled out."""
    return "".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text)
