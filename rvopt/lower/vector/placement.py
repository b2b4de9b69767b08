"""The block in which each vector operation is done, and the instructions that selection gives it there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import reduce

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.effects import Load
from rvopt.ir.function import Function, all_terms, operands
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.vector.table import row_of
from rvopt.isel.vector.choices import Leaf
from rvopt.isel.vector.selector import LaneTrace, select_lanes
from rvopt.midend.split_edges import use_counts
from rvopt.rewrite.term import Term, postorder, transform


def is_planned(term: Term) -> bool:
    """Whether it is an instruction already, or another view of registers."""
    return term.op.startswith("rv.") or term.op == "view"


def _is_lane_wise(term: Term) -> bool:
    return bool(term.lanes) and term.op != "var" and not is_planned(term)


class VectorPlacement:
    """An operation goes in the lowest block above all its uses, and out of loops that do not change it.

    Scalars, constants and splats have no home: they are made where they are needed.
    """

    def __init__(self, function: Function, analyses: CfgAnalyses, costs: Costs) -> None:
        self.function, self.costs, self.counts = function, costs, use_counts(function)
        self.traces: dict[int, LaneTrace] = {}
        terms = all_terms(function)
        self.with_vectors: set[Term] = set()
        for term in terms:
            if term.lanes or not self.with_vectors.isdisjoint(term.args):
                self.with_vectors.add(term)
        earliest = analyses.earliest(function, terms)
        self.users: dict[Term, dict[int, None]] = defaultdict(dict)
        for label, block in function.blocks.items():
            for term in operands(block):
                self.users[term][label] = None
        self.homes: dict[Term, int] = {}
        self.exports: dict[int, list[Term]] = defaultdict(list)  # What other blocks read, users first.
        for term in filter(self.with_vectors.__contains__, reversed(terms)):
            blocks = self.users[term]
            if is_planned(term) or (_is_lane_wise(term) and term.op not in ("const", "splat")):
                above = reduce(analyses.dominators.common, blocks)
                home = self.homes[term] = analyses.hoisted(above, earliest.get(term, function.entry))
                self.exports[home] += [term] * (list(blocks) != [home])
                blocks = {home: None}
            for arg in term.args:
                self.users[arg].update(blocks)

    def select(self, label: int, elsewhere: Mapping[Term, Term]) -> dict[Term, Term]:
        """A block's operands and exports over instructions. `elsewhere` names other blocks' work."""
        block = self.function.blocks[label]
        wanted = [
            term for term in (*operands(block), *self.exports[label][::-1]) if term in self.with_vectors
        ]
        terms = postorder(wanted, _Outside(self.with_vectors, elsewhere))
        read = [*wanted, *(arg for term in terms if not _is_lane_wise(term) for arg in term.args)]
        roots = [term for term in dict.fromkeys(read) if _is_lane_wise(term) and term not in elsewhere]
        loads = {each.result for each in block.effects if isinstance(each, Load) and not each.volatile}
        leaves = {arg: Leaf(arg, 0) for term in terms for arg in term.args if arg in elsewhere and arg.lanes}
        for time, term in enumerate(terms):
            if term.op == "splat":
                leaves[term] = Leaf(term.args[0], time)
            elif term.lanes and not _is_lane_wise(term):
                takes_mask = term in loads or bool((row := row_of(term)) and row.can_be_masked and term.args)
                leaves[term] = Leaf(term, time, takes_mask and self.counts[term] == 1)
        chosen: dict[Term, Term] = {}
        if roots:
            selected, self.traces[label] = select_lanes(roots, leaves, self.costs)
            chosen = dict(zip(roots, selected, strict=True))
        made = {
            arg: elsewhere[arg] for arg in (*wanted, *(a for t in terms for a in t.args)) if arg in elsewhere
        }
        for term in terms:
            if term in chosen:
                made[term] = transform(chosen[term], lambda same: same, made)
            elif not _is_lane_wise(term):
                made[term] = term.with_args([made.get(arg, arg) for arg in term.args])
        return made


class _Outside:
    def __init__(self, with_vectors: set[Term], elsewhere: Mapping[Term, Term]) -> None:
        self._with_vectors, self._elsewhere = with_vectors, elsewhere

    def __contains__(self, term: object) -> bool:
        return term not in self._with_vectors or term in self._elsewhere
