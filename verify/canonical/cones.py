"""Makes goals for the solver from the top of a claim. What lies below becomes variables with the same facts.

Each goal implies the claim. Variables are numbered as they are met, so claims of one shape give one goal.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from functools import reduce
from heapq import heappop, heappush

from rvopt.rewrite.term import Term, resize, var
from rvopt.verify.canonical.terms import as_term
from rvopt.verify.canonical.value import Value, anything
from rvopt.verify.conditions import bits_for, within
from rvopt.verify.goal import TRUE, Goal

_NEAR = 300  # Values among which narrower copies of one are looked for.
_MOST_VALUES = 400
_MOST_OPENED = 40


def goals(
    left: Value, right: Value, given: Sequence[Value], is_opaque: Callable[[Value], bool]
) -> Iterator[Goal]:
    """The first stops at the highest values that two of the roots share. Each later one goes deeper."""
    roots = [left, right, *given]
    wider, opened = _wider_forms(roots), set[Value]()
    while True:
        inner, shared = _cone(roots, wider, opened, is_opaque)
        yield _Writer(inner, wider, [each for each in shared if each.op == "sum"]).goal(left, right, given)
        if not shared or len(opened) > _MOST_OPENED:
            return
        opened.update(shared[: 1 + len(opened) // 2])


def _wider_forms(roots: Sequence[Value]) -> dict[Value, Value]:
    """Values that are better seen as the low bits of another, which the claim has in some other form too."""
    near = list(dict.fromkeys(roots))
    seen = set(near)
    for value in near:
        if len(near) < _NEAR:
            near += (fresh := [arg for arg in value.args if arg not in seen])
            seen.update(fresh)
    chains = {value: list(_older_and_wider(value)) for value in near if value.wider and value.op != "fields"}
    uses = Counter(each for chain in chains.values() for each in chain)
    found = {
        value: next((each for each in chain if each in seen or uses[each] > 1), None)
        for value, chain in chains.items()
    }
    return {value: each for value, each in found.items() if each}


def _older_and_wider(value: Value) -> Iterator[Value]:
    while value.wider and value.wider.number < value.number:
        yield (value := value.wider)


def _cone(
    roots: Sequence[Value],
    wider: dict[Value, Value],
    opened: Container[Value],
    is_opaque: Callable[[Value], bool],
) -> tuple[set[Value], list[Value]]:
    """The values to write out, and the shared ones at which that stops, highest first."""
    owners: dict[Value, int] = {}
    heap: list[tuple[int, Value]] = []

    def reach(value: Value, owner: int) -> None:
        if value.args and value not in owners:
            heappush(heap, (-value.number, value))
        owners[value] = owners.get(value, 0) | owner

    for index, root in enumerate(roots):
        reach(root, 1 << index)
    inner, shared = set[Value](), []
    while heap and len(inner) < _MOST_VALUES:
        value = heappop(heap)[1]
        owner, is_view = owners[value], value.op == "fields" or value in wider
        if is_opaque(value):
            continue
        if owner & owner - 1 and not is_view and value not in opened:
            shared.append(value)
            continue
        inner.add(value)
        for arg in (wider[value],) if value in wider else value.args:
            reach(arg, owner)
    return inner, shared


class _Writer:
    def __init__(self, inner: Container[Value], wider: dict[Value, Value], sums: Sequence[Value]) -> None:
        """`sums` are cut, and may have been added into others."""
        self._inner, self._wider, self._sums = inner, wider, sums
        self._terms: dict[Value, Term] = {}
        self._bounds: list[Term] = []
        self._variables = 0

    def goal(self, left: Value, right: Value, given: Sequence[Value]) -> Goal:
        one, other, *facts = map(self._term, (left, right, *given))
        conditions = [*facts, *self._bounds]
        return Goal(one, other, reduce(Term.__and__, conditions) if conditions else TRUE)

    def _term(self, value: Value) -> Term:
        if value not in self._terms:
            if value not in self._inner and not value.is_const:
                self._terms[value] = self._variable(value)
            elif value in self._wider:
                self._terms[value] = resize(self._term(self._wider[value]), value.width)
            else:
                plain = self._regrouped(value) if value.op == "sum" else value
                self._terms[value] = as_term(plain, [self._term(arg) for arg in plain.args])
        return self._terms[value]

    def _regrouped(self, value: Value) -> Value:
        width, terms, number = value.width, dict(zip(value.args, value.data[0], strict=True)), value.data[1]
        for part in (each for each in self._sums if each.width == width and each.data[0][0] & 1):
            factor = terms.get(part.args[0], 0) * pow(part.data[0][0], -1, 1 << width) % (1 << width)
            pairs = zip(part.args, part.data[0], strict=True)
            if all(terms.get(atom) == own * factor % (1 << width) for atom, own in pairs):
                terms = {atom: each for atom, each in terms.items() if atom not in part.args} | {part: factor}
                number = (number - factor * part.data[1]) % (1 << width)
        return Value("sum", width, tuple(terms), (tuple(terms.values()), number), anything(width))

    def _variable(self, value: Value) -> Term:
        width, span = value.width, (value.least, value.most)
        self._variables += 1
        if width == 1:
            return var(f"x{self._variables}", 1)
        inner = var(f"x{self._variables}", min(bits_for(span), width))
        if value.most - value.least != (1 << inner.width) - 1:
            self._bounds.append(within(inner, span))
        term = resize(inner, width, "sext" if value.least < 0 else "zext")
        if value.may_be_one != (1 << (width if value.least < 0 else inner.width)) - 1:
            term &= value.may_be_one
        return term | value.ones if value.ones else term
