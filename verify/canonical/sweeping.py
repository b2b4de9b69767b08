"""Proves values equal where their forms differ, by sweeping: from the leaves up, each part of the second
that agrees with a part of the first on the samples is proved equal to it, and replaced by it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import count, islice, product
from operator import or_

from rvopt.rewrite.term import signed
from rvopt.verify.canonical.columns import ROWS, Column, column
from rvopt.verify.canonical.cones import bearing_on, goals, shallow_goal, top_of
from rvopt.verify.canonical.linear import (
    form_of,
    from_form,
    is_inverted,
    subtract,
    with_bits,
)
from rvopt.verify.canonical.logic import invert, truth
from rvopt.verify.canonical.products import COUNTS, DIVISIONS
from rvopt.verify.canonical.thresholds import not_negative
from rvopt.verify.canonical.value import Value, by_number, constant, operands_first, rebuilt, substituted
from rvopt.verify.direct import Direct
from rvopt.verify.goal import PROVED, UNDECIDED, Budget, Goal, Status
from rvopt.verify.local_search import LocalSearch
from rvopt.verify.prove import EFFORT, go_on_quickly, thoroughly
from rvopt.verify.samples import by_samples

_HARD = ("mul", "mulhu", "mulhs", *DIVISIONS, *COUNTS)
_EASY_LIMIT, _STEP_LIMIT = 60_000, 400_000
_FLOAT_LIMIT = 2_000_000
_TERM_COST = 100
_FIRST_MOVES, _LATER_MOVES = 50, 150
_MOST_CANDIDATES = 3
_MOST_MISSES = 4
_MOST_LEVELS = 5
_COSTLY = 300_000  # Of a guess that fails. None is made of values that differ only as its two do.
_MOST_SPLITS = 4
_MOST_FACTS = 12
_MOST_EVALUATIONS = 4000  # Of terms, in trying every input.
_MOST_REMEMBERED = 50_000
# Goals recur from function to function. Each is charged anew, so no outcome depends on earlier ones.
_decided: dict[tuple[Goal, bool], tuple[Status, int]] = {}


def _decide(goal: Goal, is_thorough: bool) -> tuple[Status, int]:
    cost = _TERM_COST * len(goal.terms)
    if floating := [each.op for each in goal.terms if "." in each.op]:
        budget = Budget(_FLOAT_LIMIT)
        is_hard = any(each.endswith(("add", "sub", "mul", "div", "fma", "sqrt")) for each in floating)
        verdict = by_samples(goal, 24)
        if verdict.status == "undecided":
            verdict = Direct(goal, budget).by_bits(_STEP_LIMIT if is_hard else _FLOAT_LIMIT)
        return verdict.status, cost + _FLOAT_LIMIT - budget.left
    if by_samples(goal, 24, thorough=True).status == "refuted":
        return "refuted", cost
    if len(goal.terms) << sum(each.width for each in goal.inputs) <= _MOST_EVALUATIONS:
        every = product(*(range(1 << each.width) for each in goal.inputs))
        return "refuted" if any(goal.tested(row).status == "refuted" for row in every) else "proved", cost
    search, cost = LocalSearch(goal), 2 * cost
    if search.run(_FIRST_MOVES).status == "refuted":
        return "refuted", cost
    budget = Budget(allowed := 2 * EFFORT if is_thorough else 3 * _STEP_LIMIT)
    direct, verdict = Direct(goal, budget), UNDECIDED
    if any(each.op == "popcount" for each in goal.terms):
        verdict = direct.by_bitwise_normal_form()
    elif direct.is_linear:
        verdict = direct.by_normal_form()
        verdict = direct.by_arithmetic(2 * _EASY_LIMIT) if verdict.status == "undecided" else verdict
    elif not direct.is_hard and not is_thorough:
        verdict = direct.by_bits(_EASY_LIMIT)
    if verdict.status == "undecided":
        verdict = search.run(_LATER_MOVES)
    if verdict.status == "undecided":
        verdict = thoroughly(goal, budget) if is_thorough else go_on_quickly(direct, _STEP_LIMIT)
    return verdict.status, cost + allowed - budget.left


class Prover:
    """Facts are one-bit values that are known to be 1."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._merged: dict[Value, Value] = {}
        self._offers: dict[tuple[int, Column], list[Value]] = {}
        self._misses: Counter[tuple[Column, int]] = Counter()  # Where the samples have misled, by support.
        # For each value, a mask of the conditions in it that go one way on every sample.
        self._untested: dict[Value, int] = {}
        self._untested_bits = count()
        self._rivals: dict[Value, list[Value]] = {}
        self._equations: dict[Value, tuple[Value, Value] | None] = {}
        self._outcomes: dict[tuple[object, ...], bool] = {}

    def equal(
        self, wanted: Value, found: Value, facts: Sequence[Value] = (), is_needed: bool = False
    ) -> bool:
        """More is spent on what `is_needed`."""
        if wanted is found:
            return True
        relevant = _relevant(facts, wanted.support | found.support)
        if relevant:
            plain = self.simplified(wanted, relevant), self.simplified(found, relevant)
            if plain[0] is plain[1] or any(
                len(set(step(plain, relevant))) == 1 for step in (_settled, _without_signs)
            ):
                return True
        rows = list(zip(column(wanted), column(found), *map(column, relevant), strict=True))
        if any(row[0] != row[1] and all(row[2:]) for row in rows):
            return is_needed and self._by_floats(wanted, found)
        settled = _settled((wanted, found), relevant)
        if self._by_cases(*settled, _MOST_SPLITS) or self._by_cases(*settled, 2, oldest=True):
            return True
        wanted, found = self.merged(wanted), self.merged(found)
        agree = all(row[0] == row[1] for row in rows)
        is_claim = wanted.is_const and wanted.width == 1
        if wanted is found or (agree and not (is_claim and relevant) and self._joined(wanted, found)):
            return True
        relevant = [each for each in map(self.merged, relevant) if each is not truth(True)]
        if relevant and (found in relevant if is_claim else False) and wanted.data:
            return True
        near = bearing_on([wanted, found], relevant)
        if near and near != relevant and self._joined(wanted, found, near):
            return True
        if relevant and self._joined(wanted, found, relevant):
            return True
        if is_needed and self._by_shared_cases(*_settled((wanted, found), relevant), relevant, _MOST_SPLITS):
            return True
        if relevant and is_needed and self._joined(wanted, found, relevant, True):
            return True
        return is_needed and (
            (agree and self._joined(wanted, found, (), True)) or self._by_floats(wanted, found)
        )

    def seem_equal(self, one: Value, other: Value, facts: Sequence[Value]) -> bool:
        """Proves it, if that needs only the facts' signs and equations."""
        if one is other or self.equal(one, other):
            return True
        plain, second = (self.simplified(each, facts) for each in _without_signs((one, other), facts))
        return (plain, second) != (one, other) and not plain.is_const and self.equal(plain, second)

    def _by_cases(self, left: Value, right: Value, depth: int, oldest: bool = False) -> bool:
        """Whether the forms are the same for each way that the highest selects may go, or those of them with
        the oldest conditions."""
        if left is right or not depth or not (choices := _near_choices(left, right)):
            return left is right
        bit = (
            min((each.args[0] for each in choices), key=by_number)
            if oldest
            else max(choices, key=by_number).args[0]
        )
        for way in True, False:
            done = {bit: truth(way)}
            if not self._by_cases(
                substituted(left, done, bit.support), substituted(right, done, bit.support), depth - 1, oldest
            ):
                return False
        return True

    def _by_shared_cases(self, left: Value, right: Value, facts: Sequence[Value], depth: int) -> bool:
        """One side may have chosen its operands where the other chose among results."""
        if not depth or not (bit := _commonest_choice(left, right)):
            return False
        for holds in bit, invert(bit):
            given, (one, other) = [*facts, holds], _settled((left, right), [holds])
            if not (self.equal(one, other, given) or self._by_shared_cases(one, other, given, depth - 1)):
                return False
        return True

    def _by_floats(self, wanted: Value, found: Value) -> bool:
        """Samples do not know what floating point means."""
        if not any("." in each.op for each in operands_first([wanted, found])):
            return False
        tries = islice(goals(self.merged(wanted), self.merged(found), (), _is_unknown), _MOST_LEVELS)
        return any(self._status(goal, False) == "proved" for goal in tries)

    def holds(self, bit: Value, facts: Sequence[Value], is_needed: bool = False) -> bool:
        return bit in facts or self.equal(truth(True), bit, facts, is_needed)

    def follows(self, bit: Value, facts: Sequence[Value]) -> bool:
        """In one goal with all of them, for a small claim."""
        *_, whole = goals(truth(True), bit, facts, _is_float)
        return self._status(whole, True) == "proved"

    def seems(self, bit: Value, facts: Sequence[Value], is_deep: bool = False) -> bool:
        """Proves it, if that is easy. This is for claims that are more often false.

        Unless `is_deep`, the solver sees only the tops of the claim and of the facts that bear on that.
        """
        relevant = (
            _relevant(facts, bit.support)[-_MOST_FACTS // 2 - 2 :] if is_deep else bearing_on([bit], facts)
        )
        if any(not row[0] and all(row[1:]) for row in zip(column(bit), *map(column, relevant), strict=True)):
            return False
        if bit in relevant or self.simplified(bit, relevant) is truth(True):
            return True
        bit, *relevant = self.settled([bit, *relevant], facts)
        if bit.is_const or bit in relevant or invert(bit) in relevant:
            return bit is truth(True) or bit in relevant
        relevant = _constraining(relevant, bit)
        is_free = bit.support & ~reduce(or_, (each.support for each in relevant), 0)
        if is_free and _is_comparison(bit) and not all(column(bit)):
            return False
        pins = [each for each in relevant if (found := self._equation(each)) and found[0].op == "var"]
        plain = [self.simplified(each, pins) for each in (bit, *relevant)]
        if any(not row[0] and all(row[1:]) for row in zip(*map(column, plain), strict=True)):
            return False
        key = "seems", is_deep, bit, *relevant
        if key not in self._outcomes:
            if not all(is_inner or not part.args for part, is_inner in top_of(bit).items()):
                *relevant, bit = map(self.merged, (*relevant, bit))
            goal = (
                next(goals(truth(True), bit, relevant, _is_hard, _MOST_LEVELS - 1))
                if is_deep
                else shallow_goal(bit, relevant, _is_hard)
            )
            self._outcomes[key] = bit in relevant or self._status(goal, False) == "proved"
        return self._outcomes[key]

    @staticmethod
    def settled(bits: Sequence[Value], facts: Sequence[Value]) -> list[Value]:
        """The comparisons without the choices in their operands that the facts make."""
        done, support = _truths(facts)

        def inside(bit: Value) -> Value:
            if is_inverted(bit):
                return invert(inside(bit.args[0]))
            if not _is_comparison(bit) and not _is_float(bit):
                return bit
            return rebuilt(bit, [substituted(each, done, support) for each in bit.args])

        return list(map(inside, bits))

    @staticmethod
    def with_choices_made(values: Sequence[Value], facts: Sequence[Value]) -> list[Value]:
        """Without the choices that the facts make."""
        done, support = _truths(facts)
        # A condition may be one of the facts only once the choices inside it are made.
        return [substituted(substituted(each, done, support), done, support) for each in values]

    def are_impossible(self, facts: Sequence[Value], suspects: Sequence[Value]) -> bool:
        """Each suspect is one of the facts, and is tried against the rest."""
        claims = [(invert(each), [x for x in facts if x is not each]) for each in suspects]
        return any(self.seems(*each, is_deep=True) for each in claims) or any(
            self.holds(*each) for each in claims[:2]
        )

    def simplified(self, value: Value, facts: Sequence[Value]) -> Value:
        """With what the equations among the facts say of its parts."""
        for _ in range(2):  # One equation may bring in what another speaks of.
            before = value
            for fact in reversed(facts):
                if fact.op == "zero" and fact.support & value.support and (equation := self._equation(fact)):
                    value = substituted(value, dict([equation]), equation[0].support)
            if value is before or value.is_const:
                break
        return value

    def _equation(self, fact: Value) -> tuple[Value, Value] | None:
        if fact not in self._equations:
            self._equations[fact] = _solved(fact.args[0]) if fact.op == "zero" else None
        return self._equations[fact]

    def merged(self, root: Value, depth: int = 0) -> Value:
        """An equal value, made of parts that have been seen before as far as that can be proved."""
        for value in operands_first([root], self._merged):
            if value not in self._merged:
                self._merged[value] = value
                fresh = rebuilt(value, [self._merged[arg] for arg in value.args])
                if fresh is value:
                    self._merged[value] = self._match(value)
                else:  # A new form has new parts, and merging those may make newer ones without end.
                    self._merged[value] = self.merged(fresh, depth + 1) if depth < 3 else fresh
        return self._merged[root]

    def _match(self, value: Value) -> Value:
        if value.is_const:
            return value
        samples, width = column(value), value.width
        candidates = self._offers.get((width, samples), [])
        if width == 1:
            opposite = self._offers.get((1, tuple([1 - each for each in samples])), [])
            candidates = [each for each in candidates if each.support == value.support]
            candidates += (invert(each) for each in opposite if each.support == value.support)
        elif samples.count(samples[0]) > ROWS - 3:
            candidates = [each for each in candidates if each.support == value.support]
        untested = reduce(or_, (self._untested.get(each, 0) for each in value.args), 0)
        likely = [each for each in candidates if width > 1 and self._untested[each] == untested]
        key = samples, value.support
        for candidate in islice(
            dict.fromkeys(likely[::-1] + candidates[::-1]), _MOST_CANDIDATES * bool(value.args)
        ):
            if candidate not in likely and self._misses[key] >= _MOST_MISSES:
                continue
            if width == 1 and self._are_told_apart(candidate, value):
                continue
            left, is_hopeless = self.budget.left, self._rest_on_rivals(candidate, value)
            if not is_hopeless and self._may_join(candidate, value):
                return candidate
            self._misses[key] += 1
            if width > 1 and (is_hopeless or left - self.budget.left > _COSTLY):
                self._rivals.setdefault(value, []).append(candidate)
        if width == 1 and len(set(samples)) == 1:
            untested |= 1 << next(self._untested_bits)
        self._untested[value] = untested
        self._offers.setdefault((width, samples), []).append(value)
        return value

    def _rest_on_rivals(self, one: Value, other: Value) -> bool:
        """Whether they are made of two values that seemed equal and could not be joined."""
        ours, theirs = top_of(one), top_of(other)
        rivals = (each for part in theirs if part not in ours for each in self._rivals.get(part, ()))
        return any(each in ours and each not in theirs for each in rivals)

    def _are_told_apart(self, one: Value, other: Value) -> bool:
        """Samples seldom meet an equation, so they take any two for the same."""
        for x, y in (one, other), (other, one), (invert(one), invert(other)), (invert(other), invert(one)):
            if self.simplified(y, x.args if x.op == "and" else (x,)) is truth(False):
                return True
        return False

    def _may_join(self, left: Value, right: Value) -> bool:
        """For a pair that may only seem equal."""
        if self._by_cases(left, right, 3):
            return True
        for goal in islice(
            goals(*_without_common_addends(left, right), (), _is_float), _MOST_LEVELS if left.width > 1 else 3
        ):
            if (status := self._status(goal, False)) != "refuted":
                return status == "proved"
        return False

    def _joined(
        self, left: Value, right: Value, given: Sequence[Value] = (), is_thorough: bool = False
    ) -> bool:
        key = left, right, is_thorough, *given
        if key not in self._outcomes:
            self._outcomes[key] = self._search(left, right, given, is_thorough)
        return self._outcomes[key]

    def _search(self, left: Value, right: Value, given: Sequence[Value], is_thorough: bool) -> bool:
        undecided: list[Goal] = []
        left, right = _without_common_addends(left, right)
        for goal in goals(left, right, given, _is_float):
            if (status := self._status(goal, False)) == "proved":
                return True
            if status == "undecided":
                undecided.append(goal)
                if len(undecided) > is_thorough:
                    break
        return is_thorough and any(self._status(goal, True) == "proved" for goal in undecided)

    def _status(self, goal: Goal, is_thorough: bool) -> Status:
        if goal.left is goal.right:
            return PROVED.status
        if self.budget.left <= 0:
            return "undecided"
        if (goal, is_thorough) not in _decided:
            if len(_decided) > _MOST_REMEMBERED:
                _decided.clear()
            _decided[Goal(goal.left, goal.right, goal.given), is_thorough] = _decide(goal, is_thorough)
        status, cost = _decided[goal, is_thorough]
        self.budget.left -= cost
        return status


def _truths(facts: Sequence[Value]) -> tuple[dict[Value, Value], int]:
    """As replacements, with their variables. A false conjunction whose other parts hold settles the last."""
    holding = dict.fromkeys(facts)
    for fact in facts:
        if is_inverted(fact) and fact.args[0].op == "and":
            rest = [each for each in fact.args[0].args if each not in holding]
            if len(rest) == 1:
                holding[invert(rest[0])] = None
    done = {each.args[0] if is_inverted(each) else each: truth(not is_inverted(each)) for each in holding}
    return done, reduce(or_, (each.support for each in facts), 0)


def _settled(pair: tuple[Value, Value], facts: Sequence[Value]) -> tuple[Value, Value]:
    """Without the choices that the facts make."""
    done, support = _truths(facts)
    return substituted(pair[0], done, support), substituted(pair[1], done, support)


def _without_signs(values: Sequence[Value], facts: Sequence[Value]) -> Sequence[Value]:
    """A compiler may extend in either way what a branch has shown not to be negative."""
    support = reduce(or_, (each.support for each in values))
    for found in filter(None, (not_negative(each) for each in facts if each.support & support)):
        done = {found: with_bits(found, (1 << found.signed_bits - 1) - 1, 0) or found}
        values = [substituted(each, done, found.support) for each in values]
    return values


def _is_comparison(bit: Value) -> bool:
    return (bit.args[0] if is_inverted(bit) else bit).op in ("zero", "ult", "slt")


def _constraining(facts: list[Value], bit: Value) -> list[Value]:
    """A comparison with a variable of its own can nearly always be met, and so says little of the others."""
    once, twice = bit.support, 0
    for fact in facts:
        once, twice = once | fact.support, twice | once & fact.support
    kept = [each for each in facts if not (each.support & ~twice and _is_comparison(each))]
    return facts if len(kept) == len(facts) else _constraining(kept, bit)


def _is_unknown(value: Value) -> bool:
    return value.op[0] == "?"


def _is_float(value: Value) -> bool:
    return "." in value.op


def _is_hard(value: Value) -> bool:
    return "." in value.op or value.op in _HARD


def _near_choices(left: Value, right: Value) -> list[Value]:
    """The selects that are near the top of one, and not in the other."""
    near = []
    for root in left, right:
        found = {root: None}
        for _ in range(4):
            found |= dict.fromkeys(arg for each in found for arg in each.args) if len(found) < 60 else {}
        near.append(found)
    return [
        each for one, other in (near, near[::-1]) for each in one if each.op == "select" and each not in other
    ]


def _commonest_choice(left: Value, right: Value) -> Value | None:
    """The condition of the most selects that are in only one of the two."""
    unshared = set(operands_first([left])).symmetric_difference(operands_first([right]))
    conditions = Counter(each.args[0] for each in sorted(unshared, key=by_number) if each.op == "select")
    return max(conditions, key=conditions.__getitem__, default=None)


def _without_common_addends(left: Value, right: Value) -> tuple[Value, Value]:
    if "sum" not in (left.op, right.op):
        return left, right
    (ones, first), (others, second) = form_of(left), form_of(right)
    common = {atom: each for atom, each in ones.items() if others.get(atom) == each}
    shared = from_form(common, first * (first == second), left.width)
    return (subtract(left, shared), subtract(right, shared)) if common else (left, right)


def _relevant(facts: Sequence[Value], support: int) -> list[Value]:
    """The latest facts about these variables, above all about these alone; then about others in those."""
    about = [fact for fact in reversed(facts) if fact.support & support]
    found = list(
        dict.fromkeys([*about[:3], *[each for each in about[3:] if not each.support & ~support][:5], *about])
    )
    del found[_MOST_FACTS:]
    for fact in found:
        support |= fact.support
    more = [fact for fact in reversed(facts) if fact.support & support and fact not in found]
    return (found + more[: min(_MOST_FACTS - len(found), 4)])[::-1]


def _solved(zero: Value) -> tuple[Value, Value] | None:
    """A value and what it equals, given that this one is zero."""
    (terms, number), width = form_of(zero), zero.width
    units = [atom for atom, factor in terms.items() if abs(signed(factor, width)) == 1]
    if not units or len(terms) > 2:
        return None
    atom = max(units, key=by_number)
    sign = -signed(terms[atom], width)
    rest = from_form({each: sign * terms[each] for each in terms if each is not atom}, sign * number, width)
    base, low, size = atom.data[0] if atom.op == "fields" else (None, 0, 0)
    if not base or low < 0 or not rest.is_const or len(atom.data) > 2:
        return atom, rest
    if not low and base.signed_bits <= size:
        return base, constant(signed(rest.data & (1 << size) - 1, size), base.width)
    bits = (1 << size) - 1 << low
    settled = with_bits(base, (1 << base.width) - 1 ^ bits, rest.data << low & bits)
    return base, settled or base
