"""Stops at the lower bound: most roots are one operator on leaves, and one cheap instruction computes them.

No algebra can do better, so these go through the e-graph's lowering rules alone, each distinct one once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace

from rvopt.isel import constants
from rvopt.isel.choices import HOLE, PricedSnapshot
from rvopt.isel.region import Region, Root, is_leaf
from rvopt.isel.riscv.costs import UNIT, Costs
from rvopt.rewrite.egraph import EGraph, Problem
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.term import Term, mask, postorder, substitute, var

MOST_REMEMBERED = 1 << 15
_SHORT = 3 * UNIT // 2  # For size: an instruction that costs less is likely to compress.


class SingleInstructions:
    def __init__(self, egraph: EGraph, costs: Costs) -> None:
        self._egraph, self._costs = egraph, costs
        # By a root's shape: its cheapest instruction if it has one, that one's cost, and its leaves.
        self._lowered: dict[Hashable, tuple[Term | None, int, list[Term]]] = {}

    def select(self, roots: Iterable[Root], analysis: Analysis) -> dict[Root, Term]:
        """The machine terms of those roots that are at the lower bound."""
        if len(self._lowered) > MOST_REMEMBERED:
            self._lowered.clear()
        shapes = {root: _shape(root) for root in roots if not any(arg.args for arg in root.term.args)}
        self._lower(
            {key: (root, leaves) for root, (key, leaves) in shapes.items() if key not in self._lowered}
        )
        found = {}
        for root, (key, leaves) in shapes.items():
            term, cost, names = self._lowered[key]
            if term and self._is_at_bound(root, leaves, cost, analysis):
                actual = dict(zip(names, leaves, strict=True))
                found[root] = actual.get(term) or term.with_args([actual.get(x, x) for x in term.args])
        return found

    def _is_at_bound(self, root: Root, leaves: list[Term], cost: int, analysis: Analysis) -> bool:
        """Two instructions cost more. Facts or undemanded bits might yet turn a long one into a short one."""
        if not self._costs.for_size:
            return cost <= UNIT
        if cost < _SHORT or not self._costs.options.level:
            return True
        is_plain = not ~root.demanded & mask(root.term.width) and all(
            analysis.of(leaf) == Facts.unknown(leaf.width) for leaf in leaves
        )
        return cost <= 2 * UNIT and (is_plain or not leaves)

    def _lower(self, new: dict[Hashable, tuple[Root, list[Term]]]) -> None:
        """Each root gets variables of its own, so that its answer does not depend on the others."""
        renamed: dict[Hashable, tuple[Term, list[Term]]] = {}
        for number, (key, (root, leaves)) in enumerate(new.items()):
            names = [var(f"{number} {place}", leaf.width) for place, leaf in enumerate(leaves)]
            renamed[key] = substitute(root.as_used, dict(zip(leaves, names, strict=True))), names
        terms = [term for term, _ in renamed.values() if term.args]
        priced = (
            PricedSnapshot(self._egraph.saturate(Problem(terms, Analysis({})), None), self._costs)
            if terms
            else None
        )
        for key, (term, names) in renamed.items():
            best = _cheapest(term, priced) if priced and term.args else self._leaf(term)
            self._lowered[key] = best, self._costs.of_term(best) if best else 0, names

    def _leaf(self, term: Term) -> Term | None:
        if not term.is_const or not term.value:
            return term
        if term.width > self._costs.target.xlen:
            return None
        ways = [way for way in constants.build(term.value, self._costs) if not any(x.args for x in way.args)]
        return min(ways, key=self._costs.of_term, default=None)


def _shape(root: Root) -> tuple[Hashable, list[Term]]:
    """A key that is equal for roots which differ only in the names of their leaves, and those leaves."""
    term = root.term
    operands = term.args or (term,)
    leaves = [each for each in dict.fromkeys(operands) if not each.is_const]
    kinds = [each if each.is_const else (leaves.index(each), each.width) for each in operands]
    return (root.use, term.op if term.args else "", term.width, *kinds), leaves


def _cheapest(term: Term, priced: PricedSnapshot) -> Term | None:
    """Of the instructions for a term that read only its leaves."""
    owner, leaves = priced.snapshot.class_of.get(term), priced.snapshot.leaves
    if owner is None or owner in leaves:
        return None
    nodes = [
        node
        for node in priced.nodes(owner)
        if all(child in leaves and not leaves[child].is_const for child in node.children)
    ]
    if not nodes:
        return None
    _, children, label = min(nodes, key=lambda node: node.cost)
    registers = (leaves[child] for child in children)
    return Term(label.op, label.width, tuple(next(registers) if arg is HOLE else arg for arg in label.args))


def remainder(region: Region, single: dict[Root, Term], costs: Costs) -> Region:
    """The roots that are not single instructions, and those that might give or get a value in common."""
    values = {
        root: frozenset(filter(is_leaf, root.term.args))
        for root in region.roots
        if root.use == "value" and root in single and single[root].args
    }
    counts = Counter(values.values())
    # `x + y` is also `y + x`, and a long `x + 48` can be a short step from `x + 60`.
    shared = {
        leaves
        for root, leaves in values.items()
        if counts[leaves] > 1
        and (len(leaves) > 1 or (costs.for_size and costs.of_term(single[root]) >= _SHORT))
    }
    others = set(postorder(root.term for root in region.roots if root not in single))

    def stays(root: Root) -> bool:
        if root not in values:
            return root not in single
        leaves = values[root]
        return leaves in shared or (not others.isdisjoint(leaves) if leaves else bool(others))

    return replace(region, roots=tuple(filter(stays, region.roots)))
