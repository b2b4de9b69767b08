"""The conditions under which a point of a loop-free function is reached."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, compare, const, select

Guard = tuple[Term, ...]  # Bits that are all 1, in the order of the branches that tested them.
TRUE, FALSE = const(1, 1), const(0, 1)


def truth(term: Term) -> Term:
    """One bit: the term is not zero."""
    if term.width == 1:
        return term
    if term.op in ("eq", "ult", "slt"):
        return Term(term.op, 1, term.args)
    if term.op == "xor" and term.args[0].op in ("eq", "ult", "slt") and term.args[1] is term.like(1):
        return negated(truth(term.args[0]))
    return negated(fold(compare("eq", term, 0)))


def negated(bit: Term) -> Term:
    return bit.args[0] if bit.op == "xor" and bit.args[1] is TRUE else fold(bit ^ 1)


def all_of(bits: Iterable[Term]) -> Term:
    open_ = [bit for bit in dict.fromkeys(bits) if bit is not TRUE]
    return FALSE if FALSE in open_ else reduce(Term.__and__, open_) if open_ else TRUE


def any_of(bits: Iterable[Term]) -> Term:
    return negated(all_of(map(negated, bits)))


def implies(guard: Guard, bit: Term) -> Term:
    return any_of([negated(all_of(guard)), bit])


def choose(bit: Term, then: Term, otherwise: Term) -> Term:
    if bit.is_const or then is otherwise:
        return then if bit.value else otherwise
    return select(bit, then, otherwise)


def _shared(first: Guard, second: Guard) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (x, y) in pairs if x is not y), min(len(first), len(second)))


def beyond(guard: Guard, known: Guard) -> Term:
    """Whether `guard` holds, where `known` does."""
    shared = _shared(guard, known)
    if guard[shared:] and known[shared:] and guard[shared] is negated(known[shared]):
        return FALSE
    return all_of(guard[shared:])


def merge(arrivals: Sequence[tuple[Guard, Sequence[Term]]]) -> tuple[Guard, list[Term]]:
    """The guard and the values at a join. At most one of the ways in is taken."""
    stack: list[tuple[Guard, list[Term]]] = []

    def join_last_two() -> None:
        (first, xs), (second, ys) = stack[-2:]
        at = _shared(first, second)
        one, other = all_of(first[at:]), all_of(second[at:])
        either = () if one is negated(other) else (any_of([one, other]),)
        are_opposite = first[at:] and second[at:] and first[at] is negated(second[at])
        test = first[at] if are_opposite else one
        stack[-2:] = [(first[:at] + either, [choose(test, x, y) for x, y in zip(xs, ys, strict=True)])]

    # The ways that parted last are joined first.
    numbers: dict[Term, int] = {}
    for guard, values in sorted(
        arrivals, key=lambda way: [numbers.setdefault(bit, len(numbers)) for bit in way[0]]
    ):
        while len(stack) > 1 and _shared(stack[-2][0], stack[-1][0]) >= _shared(stack[-1][0], guard):
            join_last_two()
        stack.append((guard, list(values)))
    while len(stack) > 1:
        join_last_two()
    return stack[0]
