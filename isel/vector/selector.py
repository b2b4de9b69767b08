"""Selection for lane-wise terms: each goes into the e-graph as one of its lanes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.isel.vector.choices import LaneChoices, Leaf
from rvopt.isel.vector.division import quotient_equalities
from rvopt.isel.vector.rules import LaneAnalysis, LaneRulebook
from rvopt.rewrite.egraph import EGraph, Problem, SaturationLimits
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.snapshot import ENode, Snapshot
from rvopt.rewrite.term import Term, postorder, transform, var

# For each level: rounds, nodes beyond those for each term, explosive matches, and rounds of extraction.
_EFFORTS = ((0, 0, 0, 0), (3, 200, 50, 1), (7, 600, 200, 3), (10, 2500, 800, 9))
_NODES_PER_TERM = 8


@dataclass(frozen=True)
class LaneTrace:
    """How one block's lane-wise terms came to their instructions."""

    roots: list[Term]
    snapshot: Snapshot
    equalities: list[tuple[Term, Term]]
    chosen: list[ENode]


@lru_cache(maxsize=4)
def _egraph(unit: Unit, record: bool) -> EGraph:
    return EGraph(LaneRulebook(unit), record)


def select_lanes(
    roots: Sequence[Term], leaves: Mapping[Term, Leaf], costs: Costs
) -> tuple[list[Term], LaneTrace]:
    """A term of instructions for each root. `leaves` has the parts that are not this graph's work."""
    names = {
        term: var(term.name if term.op == "var" else f"{term.op}{index}", term.width)
        for index, term in enumerate(leaves)
    }
    done = dict(names)
    lanes = [
        transform(root, lambda each: Term(each.op, each.width, each.args, each.value), done) for root in roots
    ]
    level, analysis, terms = costs.options.level, LaneAnalysis(), postorder(lanes)
    rounds, nodes, explore, extraction = _EFFORTS[level]
    equalities = list(quotient_equalities(lanes, analysis)) if level else []
    budget = SaturationLimits(rounds, nodes + _NODES_PER_TERM * len(terms), explore)
    egraph = _egraph(Unit.of(costs.target), costs.options.explain)
    snapshot = egraph.saturate(Problem(lanes, analysis, equalities), budget)
    class_of = snapshot.class_of
    uses = Counter(class_of.get(arg) for arg in (*lanes, *(arg for term in terms for arg in term.args)))
    shared = {owner for owner, count in uses.items() if count > 1 and owner is not None}
    choices = LaneChoices(snapshot, {names[term]: leaf for term, leaf in leaves.items()}, shared, costs)
    places = [
        (class_of[each], root.lanes) for each, root in zip(lanes, roots, strict=True) if each in class_of
    ]
    found = choices.cheapest(places, extraction) if len(places) == len(roots) else None
    if found is None:
        raise UnsupportedError(f"no vector instructions compute {', '.join(map(str, roots[:3]))}")
    return found[0], LaneTrace(lanes, snapshot, equalities, found[1])
