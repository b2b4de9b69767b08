"""Words as sums of multiples of other terms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from rvopt.rewrite.facts import Analysis
from rvopt.rewrite.term import Term, const, mask, postorder, signed

_MOST_PARTS = 8


@dataclass(frozen=True)
class Linear:
    width: int
    parts: dict[Term, int]  # Each with a signed factor that is not zero.
    constant: int = 0

    def plus(self, other: Linear, factor: int = 1) -> Linear:
        parts = dict(self.parts)
        for atom, multiple in other.parts.items():
            parts[atom] = signed(parts.get(atom, 0) + factor * multiple, self.width)
        kept = {atom: multiple for atom, multiple in parts.items() if multiple}
        return Linear(self.width, kept, signed(self.constant + factor * other.constant, self.width))

    def times(self, factor: int) -> Linear:
        return Linear(self.width, {}).plus(self, factor)

    def only(self, keep: Callable[[Term], bool]) -> Linear:
        """Some of the parts, and no constant."""
        return Linear(self.width, {atom: factor for atom, factor in self.parts.items() if keep(atom)})

    def key(self) -> frozenset[tuple[Term, int]]:
        """Equal for forms that differ by a constant."""
        return frozenset(self.parts.items())

    def term(self) -> Term:
        total = None
        for atom, factor in sorted(self.parts.items(), key=lambda part: part[1] < 0):
            size = abs(factor)
            part = atom if size == 1 else atom * size if size & size - 1 else atom << size.bit_length() - 1
            total = (
                (part if factor > 0 else -part)
                if total is None
                else total + part
                if factor > 0
                else total - part
            )
        if total is None:
            return const(self.constant, self.width)
        return total + self.constant if self.constant else total


class LinearForms:
    """`is_opaque` says which terms to take whole, apart from a constant added to them."""

    def __init__(self, analysis: Analysis, is_opaque: Callable[[Term], bool] = lambda term: False) -> None:
        self._analysis, self._is_opaque = analysis, is_opaque
        self._forms: dict[Term, Linear] = {}

    def __contains__(self, term: object) -> bool:
        """Whether the term's operands are of no more interest."""
        assert isinstance(term, Term)
        if term not in self._forms and not self._is_linear(term):
            self._forms[term] = Linear(term.width, {}, term.signed_value) if term.is_const else _atom(term)
        return term in self._forms

    def of(self, term: Term) -> Linear:
        for each in postorder([term], self):
            form = self._combine(each, *(self._forms[arg] for arg in each.args))
            self._forms[each] = form if len(form.parts) <= _MOST_PARTS else _atom(each)
        return self._forms[term]

    def _is_linear(self, term: Term) -> bool:
        if len(term.args) != 2:
            return False
        left, right = term.args
        if self._is_opaque(term) and not (term.op == "add" and right.is_const):
            return False
        if term.op == "or":
            return self._analysis.of(left).zeros | self._analysis.of(right).zeros == mask(term.width)
        if term.op == "xor":
            return right.is_const and right.signed_value == -1
        return term.op in ("add", "sub") or (term.op in ("mul", "shl") and right.is_const)

    def _combine(self, term: Term, left: Linear, right: Linear) -> Linear:
        match term.op:
            case "mul":
                return left.times(right.constant)
            case "shl":
                return left.times(1 << right.constant % term.width)
            case "xor":
                return right.plus(left, -1)
        return left.plus(right, -1 if term.op == "sub" else 1)


def _atom(term: Term) -> Linear:
    return Linear(term.width, {term: 1})
