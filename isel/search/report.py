"""What the search did, for `--explain` and `--verify`."""

from __future__ import annotations

from dataclasses import dataclass, field

from rvopt.isel.search.window import assumptions
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term


@dataclass(frozen=True)
class Replacement:
    """Machine terms that are equal on the demanded bits, given the facts of some of their parts."""

    before: Term
    after: Term
    demanded: int
    facts: dict[Term, Facts]
    saving: int

    @property
    def given(self) -> Term:
        return assumptions(self.facts.items())


@dataclass
class SearchReport:
    """It reads the same whether the answers came from the cache or not."""

    windows: int = 0
    skipped: int = 0  # For want of budget.
    widest: int = 0  # The most instructions in a window.
    longest: int = 0  # The most new instructions in a sequence.
    rewrites: list[Replacement] = field(default_factory=list)

    def summary(self) -> str:
        if not self.windows:
            return "no window was worth searching"
        found = f"{len(self.rewrites)} made cheaper" if self.rewrites else "nothing cheaper found"
        rest = f"; the budget left out {self.skipped} more" if self.skipped else ""
        return (
            f"searched {self.windows} window{'s' * (self.windows > 1)} of up to {self.widest} instructions, "
            f"for likely sequences of up to {self.longest}: {found}{rest}"
        )
