"""Regroups a loop's operations so that those on invariants are together, and can leave the loop.

An operation on a choice between invariants moves into the choices. Code motion does the rest.
"""

from __future__ import annotations

from functools import reduce

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.cfg import Loop
from rvopt.ir.function import Function, all_terms, map_operands
from rvopt.midend.addresses import fits_immediate
from rvopt.midend.context import Context
from rvopt.midend.split_edges import use_counts
from rvopt.rewrite.term import Term, apply

_ASSOCIATIVE = frozenset({"add", "mul", "and", "or", "xor", "umin", "umax", "smin", "smax"})
_TOTAL = _ASSOCIATIVE | {"sub", "shl", "lshr", "ashr", "signext"}  # These may run early, and for nothing.
_MOST_LEAVES, _MOST_CHOICES = 16, 4

_Leaf = tuple[Term, bool]  # With whether it is subtracted.


def reassociate_invariants(function: Function, context: Context) -> Function:
    options = context.options
    if len(function.blocks) == 1 or context.for_size or not options.level or options.constant_time:
        return function
    analyses = CfgAnalyses(function)
    if not analyses.loops.all:
        return function
    regrouper = _Regrouper(function, analyses, context.xlen)
    new: dict[Term, Term] = {}
    for term in regrouper.terms:
        new[term] = regrouper.visit(term, [new[arg] for arg in term.args])
    return map_operands(function, new.__getitem__) if regrouper.has_changed else function


class _Regrouper:
    def __init__(self, function: Function, analyses: CfgAnalyses, xlen: int) -> None:
        self.terms, self._analyses, self._xlen = all_terms(function), analyses, xlen
        self._earliest, self._uses = analyses.earliest(function, self.terms), use_counts(function)
        self.has_changed = False

    def _made(self, term: Term) -> Term:
        if term not in self._earliest and (
            blocks := [self._earliest[arg] for arg in term.args if arg in self._earliest]
        ):
            self._earliest[term] = max(blocks, key=self._analyses.dominators.depth.__getitem__)
        return term

    def _varies(self, term: Term, loop: Loop) -> bool:
        return self._earliest.get(term) in loop.blocks

    def visit(self, old: Term, args: list[Term]) -> Term:
        term = self._made(old.with_args(args)) if args else old
        loop = self._analyses.loops.innermost.get(self._earliest.get(term, -1))
        if loop and term.op in _TOTAL and term.width == self._xlen:
            better = self._regrouped(term, loop) or self._into_choices(term, loop)
            if better:
                term, self.has_changed = better, True
        self._uses[term] += self._uses[old] * (term is not old)
        return term

    def _leaves(self, root: Term, op: str, loop: Loop) -> list[_Leaf]:
        found, pending = list[_Leaf](), [(root, False)]
        while pending:
            term, negated = pending.pop()
            is_link = term.op == op or (op, term.op) == ("add", "sub")
            is_free = term is root or (self._uses[term] <= 1 and self._varies(term, loop))
            if is_link and is_free and len(found) + len(pending) < _MOST_LEAVES:
                pending += (term.args[1], negated != (term.op == "sub")), (term.args[0], negated)
            else:
                found.append((term, negated))
        return found

    def _joined(self, op: str, leaves: list[_Leaf]) -> _Leaf:
        def join(first: _Leaf, second: _Leaf) -> _Leaf:
            if first[1] == second[1]:
                return self._made(apply(op, first[0], second[0])), first[1]
            plus, minus = (second, first) if first[1] else (first, second)
            return self._made(apply("sub", plus[0], minus[0])), False

        return reduce(join, leaves)

    def _regrouped(self, term: Term, loop: Loop) -> Term | None:
        op = "add" if term.op == "sub" else term.op
        if op not in _ASSOCIATIVE:
            return None
        leaves = self._leaves(term, op, loop)
        varying = [leaf for leaf in leaves if self._varies(leaf[0], loop)]
        # An access adds a small constant at no cost.
        offsets = [
            leaf
            for leaf in leaves
            if op == "add" and leaf[0].is_const and fits_immediate(leaf[0].signed_value)
        ]
        fixed = [leaf for leaf in leaves if leaf not in varying and leaf not in offsets]
        choice = next((leaf for leaf in varying if self._choices(leaf[0], loop)), None)
        if not fixed or (len(fixed) < 2 and not choice) or len(leaves) < 3:
            return None
        depth = self._analyses.dominators.depth
        outermost_first = sorted(
            fixed, key=lambda leaf: depth[self._earliest[leaf[0]]] if leaf[0] in self._earliest else -1
        )
        invariant = self._joined(op, outermost_first)
        if choice:
            varying.remove(choice)
            whole, negated = self._joined(op, [invariant, choice])
            invariant = self._into_choices(whole, loop) or whole, negated
        result, negated = self._joined(op, [*varying, invariant, *offsets])
        return None if negated else result

    def _choices(self, term: Term, loop: Loop) -> list[Term]:
        """The invariants among which a select chooses. Constants alone are cheaper to get from its flag."""
        found, pending = [], [term]
        for each in pending:
            if not self._varies(each, loop):
                found.append(each)
            elif each.op == "select" and self._uses[each] <= 1 and len(pending) < 2 * _MOST_CHOICES - 1:
                pending += each.args[1:]
            else:
                return []
        return [] if len(found) < 2 or all(each.is_const for each in found) else found

    def _into_choices(self, term: Term, loop: Loop) -> Term | None:
        varying = [arg for arg in term.args if self._varies(arg, loop)]
        if len(varying) != 1 or not self._choices(varying[0], loop):
            return None
        if term.op == "add" and any(arg.is_const for arg in term.args):
            return None

        def into(choice: Term) -> Term:
            if self._varies(choice, loop):
                return self._made(choice.with_args([choice.args[0], *map(into, choice.args[1:])]))
            return self._made(term.with_args([choice if arg is varying[0] else arg for arg in term.args]))

        return into(varying[0])
