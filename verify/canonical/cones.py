"""Makes goals for the solver from the top of a claim. What lies below becomes variables with the same facts.

Each goal implies the claim. Variables are numbered as they are met, so claims of one shape give one goal.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from functools import reduce
from itertools import count, islice
from operator import or_

from rvopt.rewrite.term import Term, resize, var
from rvopt.verify.canonical.linear import form_of, from_form, subtract
from rvopt.verify.canonical.terms import as_term
from rvopt.verify.canonical.value import Value, anything, by_number, constant
from rvopt.verify.conditions import bits_for, within
from rvopt.verify.goal import TRUE, Goal

_NEAR = 300  # Values among which narrower copies of one are looked for.
_MOST_VALUES = 400
_MOST_OPENED = 40
LAST_LEVEL = 1 << 30
_TOP_DEPTH = 3
_ROUNDS = (6, True), (9, False), (11, False)  # The facts after each, and whether they bring no variable.
_LARGEST_FACT = 48  # Values in its top.


def top_of(value: Value) -> dict[Value, bool]:
    """The values within a few operations of it, and for each whether its operands are too.

    Logic on single bits and the moving of fields count for nothing.
    """
    if value.top is None:
        value.top, layer = {}, [value]
        for depth in range(_TOP_DEPTH + 1):
            following: list[Value] = []
            for each in layer:
                if each not in value.top and not each.is_const:
                    is_free = each.width == 1 or each.op == "fields"
                    value.top[each] = is_free or depth < _TOP_DEPTH
                    (layer if is_free else following).extend(each.args)
            layer = following
    return value.top


def bearing_on(claim: Sequence[Value], facts: Sequence[Value]) -> list[Value]:
    """The latest facts whose tops share a value with the claim's, above all those with no other variable;
    and then a few that bear on those."""
    near, found = {each for root in claim for each in top_of(root)}, dict[Value, None]()
    for most, is_alone in _ROUNDS:
        support = reduce(or_, (each.support for each in near), 0)
        for fact in reversed(facts):
            if len(found) == most:
                break
            if fact.support & support and not (is_alone and fact.support & ~support):
                top = top_of(fact)
                if len(top) <= _LARGEST_FACT and top.keys() & near:
                    found[fact] = None
        if not is_alone:
            near.update(each for fact in found for each in top_of(fact))
    return [each for each in facts if each in found]


def shallow_goal(claim: Value, given: Sequence[Value], is_opaque: Callable[[Value], bool]) -> Goal:
    """That the bit is set, where only the tops of all are seen, and what is made of those."""
    tops = [top_of(root) for root in (claim, *given)]
    seen = {each for top in tops for each in top}
    inner = {each for top in tops for each, is_inner in top.items() if is_inner}

    def is_seen(value: Value) -> bool:
        return value.is_const or value in seen or (value.op == "fields" and all(map(is_seen, value.args)))

    def is_cut(value: Value) -> bool:
        return is_opaque(value) or not (value in inner or all(map(is_seen, value.args)))

    return next(goals(constant(1, 1), claim, given, is_cut, LAST_LEVEL))


def goals(
    left: Value, right: Value, given: Sequence[Value], is_opaque: Callable[[Value], bool], first: int = 0
) -> Iterator[Goal]:
    """From the `first` level on. Level 0 stops at the highest values that two of the roots share, level 1
    passes those that are only bits or only add a constant, and each later one goes deeper."""
    roots = [left, right, *given]
    wider = _wider_forms(_near(roots, _NEAR, lambda value: () if is_opaque(value) else value.args))

    def parts(value: Value) -> Sequence[Value]:
        return (wider[value],) if value in wider else () if is_opaque(value) else value.args

    users = Counter(value for root in roots for value in _near([root], _MOST_VALUES, parts))
    opened: set[Value] = set()

    def is_cut(value: Value) -> bool:
        is_plain = value.op == "fields" or (
            level and (value.width == 1 or (value.op == "sum" and not value.args[1:]))
        )
        return users[value] > 1 and not is_plain and value not in wider and value not in opened

    for level in count():
        reached = _near(roots, _MOST_VALUES, lambda value: () if is_cut(value) else parts(value))
        shared = sorted(
            (each for each in reached if is_cut(each) and parts(each)), key=by_number, reverse=True
        )
        inner = {each for each in list(reached)[:_MOST_VALUES] if parts(each) and not is_cut(each)}
        is_last = not shared or len(opened) > _MOST_OPENED
        if level >= first or is_last:
            yield _Writer(inner, wider, [each for each in shared if each.op == "sum"]).goal(
                left, right, given
            )
        if is_last:
            return
        opened.update(shared[: 1 + len(opened)] if level else ())


def _near(roots: Sequence[Value], most: int, parts: Callable[[Value], Sequence[Value]]) -> dict[Value, None]:
    """Breadth first. No more than so many have their parts listed."""
    found, pending = dict.fromkeys(roots), list(roots)
    for value in islice(pending, most):
        for part in parts(value):
            if part not in found:
                found[part] = None
                pending.append(part)
    return found


def _wider_forms(near: Collection[Value]) -> dict[Value, Value]:
    """Values that are better seen as the low bits of another, which the claim has in some other form too."""
    found: dict[Value, Value] = {}
    for whole in sorted(near, key=lambda each: each.width):
        for part in (whole.narrowed or {}).values() if whole.op != "fields" else ():
            if part in near and part.args and part.op != "fields" and not _is_part_of(part, whole):
                found[part] = whole
    lost = [each for each in near if each.wider and each.op != "fields" and each not in found]
    shared = Counter(each.wider for each in lost)
    return found | {
        each: each.wider
        for each in lost
        if each.wider and shared[each.wider] > 1 and not _is_part_of(each, each.wider)
    }


def _is_part_of(part: Value, whole: Value) -> bool:
    return part in _near([whole], _NEAR, lambda value: value.args if value.number > part.number else ())


class _Writer:
    def __init__(self, inner: Container[Value], wider: dict[Value, Value], sums: Sequence[Value]) -> None:
        """`sums` are cut, and may have been added into others."""
        self._inner, self._wider, self._sums = inner, wider, sums
        self._terms: dict[Value, Term] = {}
        self._bounds: list[Term] = []
        self._variables = 0
        self._open: set[Value] = set()

    def goal(self, left: Value, right: Value, given: Sequence[Value]) -> Goal:
        one, other, *facts = map(self._term, (left, right, *given))
        conditions = [*facts, *self._bounds]
        return Goal(one, other, reduce(Term.__and__, conditions) if conditions else TRUE)

    def _term(self, value: Value) -> Term:
        if value not in self._terms:
            if value not in self._inner and not value.is_const:
                self._terms[value] = self._variable(value)
            elif value in self._wider and value not in self._open:
                self._open.add(value)  # The wider one may yet be made of this one.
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


def is_float(value: Value) -> bool:
    return "." in value.op


def without_common_addends(left: Value, right: Value) -> tuple[Value, Value]:
    if "sum" not in (left.op, right.op):
        return left, right
    (ones, first), (others, second) = form_of(left), form_of(right)
    common = {atom: each for atom, each in ones.items() if others.get(atom) == each}
    shared = from_form(common, first * (first == second), left.width)
    return (subtract(left, shared), subtract(right, shared)) if common else (left, right)
