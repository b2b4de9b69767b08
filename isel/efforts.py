"""How much work a region gets. Every limit is a count, so the result is the same on any machine."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rvopt.isel.region import Region
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.search import heat
from rvopt.rewrite.term import Term

SHALLOW = 3  # Operators in a root, up to which one round of rules finds nearly all that more would.


@dataclass(frozen=True)
class Effort:
    rounds: int = 0  # Of algebraic rules.
    fact_rounds: int = 0  # How far facts travel into new terms in each round.
    analysed_rounds: int | None = None  # If given, terms that later rounds make get no facts.
    nodes: int = 0  # For each graph, beyond `nodes_per_term` for each term put in.
    nodes_per_term: int = 0
    explore: int = 0  # Matches of the explosive rules.
    extraction: int = 0  # Rounds of local search.
    thorough: bool = False  # Whether the search looks at plain windows too.
    exact: bool = False  # Whether extraction ends with an ILP.


LOWERING = Effort()
LIGHT = Effort(rounds=1, nodes=100, nodes_per_term=4, explore=30, extraction=1)
QUICK = replace(LIGHT, rounds=2, fact_rounds=1, explore=50)
NORMAL = replace(QUICK, analysed_rounds=1, nodes_per_term=5, extraction=2)
FULL = replace(NORMAL, rounds=4, explore=100, extraction=3, thorough=True)
EXHAUSTIVE = Effort(
    rounds=9,
    fact_rounds=2,
    nodes=1500,
    nodes_per_term=10,
    explore=800,
    extraction=12,
    thorough=True,
    exact=True,
)
_BY_HEAT = {"cold": LIGHT, "warm": NORMAL, "hot": FULL}


def effort_for(region: Region, is_alone: bool, costs: Costs) -> Effort:
    """A region that `is_alone` is all of the work, as an expression's is."""
    level = costs.options.level
    if not level:
        return LOWERING
    if level == 3 or is_alone:
        return FULL if level > 1 else QUICK
    is_shallow = all(_is_within(root.term, SHALLOW) for root in region.roots)
    return LIGHT if level == 1 or is_shallow else _BY_HEAT[heat(region.frequency, costs)]


def _is_within(term: Term, operators: int) -> bool:
    """Whether the term, written out as a tree, has no more than so many operators."""
    pending = [term]
    while pending and operators >= 0:
        args = pending.pop().args
        operators -= bool(args)
        pending += args
    return operators >= 0
