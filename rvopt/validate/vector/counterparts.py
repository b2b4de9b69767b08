"""Finds the code's terms for the source's reductions, and for the lanes that the source leaves open."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice

from rvopt.rewrite.lanes import Lanes
from rvopt.rewrite.operators import DEFINITIONS, define
from rvopt.rewrite.term import Term, apply, mask, postorder, transform, variables
from rvopt.validate.vector.bits import cut_alike, field, parts, simplified
from rvopt.validate.vector.shapes import Shapes
from rvopt.validate.vector.source import Choice, Reduction
from rvopt.verify.goal import Status
from rvopt.verify.samples import Column, Samples

_TRIALS = 96
_MOST_CANDIDATES = 3
_IDEMPOTENT = ("and", "or", "umin", "umax", "smin", "smax")


def _operands(op: str, term: Term) -> tuple[Term, ...]:
    """Empty unless the term is this operator, written out as primitives."""
    if op not in DEFINITIONS:
        return term.args if term.op == op else ()
    is_instance = term.op == "select" and define(apply(op, *term.args[1:])) is term
    return term.args[1:] if is_instance else ()


class Prover:
    """Takes claims with the source on the left. Samples only suggest counterparts, and prove nothing."""

    def __init__(self, shapes: Shapes, reductions: Sequence[Reduction], choices: Sequence[Choice]) -> None:
        self._shapes, self._samples = shapes, Samples(_TRIALS)
        self._reductions = reductions
        self._open = {each.free: each for each in choices}
        self._replaced: dict[Term, Term] = {}  # Each term with the choices so far, and simplified.
        self._chosen: dict[Term, Term] = {}

    def prove(self, left: Term, right: Term, conditions: Sequence[Term] = (), expands: bool = True) -> Status:
        if left is right:
            return "proved"
        if self._open:
            self._choose(left, right)
        left, right = self._settled(left), self._settled(right)
        if self._reductions:
            right = self._with_reductions(left, right)
        conditions = [self._settled(each) for each in conditions]
        are_joined = left.op == right.op == "concat"
        for one, other in (
            zip(*cut_alike([parts(left), parts(right)]), strict=True) if are_joined else [(left, right)]
        ):
            if (status := self._shapes.prove(one, other, conditions, expands)) != "proved":
                return status
        return "proved"

    def look_alike(self, left: Term, right: Term) -> bool:
        return self._values(left) == self._values(right)

    def _values(self, term: Term) -> Column:
        return self._samples.of(self._settled(term))

    def _settled(self, term: Term) -> Term:
        return transform(term, simplified, self._replaced)

    def _choose(self, left: Term, right: Term) -> None:
        """Any value will do for an open lane, provided that every claim takes the same one."""
        for free in variables(left):
            if choice := self._open.pop(free, None):
                self._chosen[free] = self._witness(choice, right) or self._settled(choice.value)
                self._replaced = dict(self._chosen)

    def _witness(self, choice: Choice, right: Term) -> Term | None:
        """The part of the code's term that seems to be this lane, if the index may be out of range."""
        rows = [row for row, holds in enumerate(self._values(choice.in_range)) if holds]
        wanted, width = self._values(choice.value), choice.free.width
        for term in reversed(postorder([self._settled(right)]) if len(rows) < _TRIALS else []):
            values = self._samples.of(term)
            if term.width >= width and all(values[row] & mask(width) == wanted[row] for row in rows):
                return field(term, 0, width)
        return None

    def _with_reductions(self, left: Term, right: Term) -> Term:
        used = set(postorder([left]))
        for reduction in self._reductions:
            result = self._settled(reduction.result)
            if result in used and result not in postorder([right]):
                lanes = list(map(self._settled, reduction.lanes))
                if tree := self._tree(reduction.op, result, lanes, right):
                    right = transform(right, simplified, {tree: result})
        return right

    def _tree(self, op: str, result: Term, lanes: Lanes, right: Term) -> Term | None:
        """The operator commutes and associates, so any tree of the same lanes has the same value."""
        trees = (
            term
            for term in reversed(postorder([right]))
            if term.width == result.width and _operands(op, term) and self.look_alike(result, term)
        )
        return next((x for x in islice(trees, _MOST_CANDIDATES) if self._has_lanes(op, x, lanes)), None)

    def _has_lanes(self, op: str, tree: Term, lanes: Lanes) -> bool:
        wanted, found, alike = Counter(lanes), Counter([tree]), self._by_values(lanes)
        for term in reversed(postorder([tree])):  # Each comes after all that use it.
            if term in found and term not in wanted:
                same = self._equal_lane(term, alike)
                if operands := (same,) if same else _operands(op, term):
                    count = found.pop(term)
                    for operand in operands:
                        found[operand] += count
        if op in ("add", "xor"):
            del found[tree.like(0)], wanted[tree.like(0)]
        return found.keys() == wanted.keys() if op in _IDEMPOTENT else found == wanted

    def _by_values(self, lanes: Lanes) -> dict[Column, Lanes]:
        alike: dict[Column, Lanes] = {}
        for lane in dict.fromkeys(lanes):
            alike.setdefault(self._samples.of(lane), []).append(lane)
        return alike

    def _equal_lane(self, term: Term, alike: Mapping[Column, Lanes]) -> Term | None:
        candidates = list(alike.get(self._samples.of(term), ()))
        if len(candidates) > 1:
            inputs = set(variables(term))
            candidates.sort(key=lambda lane: len(inputs ^ set(variables(lane))))
        return next(
            (x for x in candidates[:_MOST_CANDIDATES] if self._shapes.prove(x, term) == "proved"), None
        )
