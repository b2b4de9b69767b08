"""Proof by cases, on a term that takes few values: a shift count, or a restricted constant."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce

from rvopt.rewrite.evaluate import Program, evaluate
from rvopt.rewrite.term import Term, compare, concat, const, mask, postorder
from rvopt.verify.conditions import literals
from rvopt.verify.goal import PROVED, TRUE, UNDECIDED, Goal, Verdict, is_input

# What an input is in each case, or for the last, the same input with a condition.
Case = tuple[Term, Term]


def _inputs(term: Term) -> list[Term]:
    return [each for each in postorder([term]) if is_input(each)]


def _listed_values(goal: Goal, variable: Term) -> list[int] | None:
    """The values that the condition seems to allow, if they are few. That there are no others is a case."""
    parts = [(term, holds) for term, holds in literals(goal.given) if _inputs(term) == [variable]]
    if not parts:
        return None
    width = variable.width
    program = Program([term for term, _ in parts], [variable])

    def allowed(value: int) -> bool:
        return all(bool(got) == holds for got, (_, holds) in zip(program(value), parts, strict=True))

    near_powers = [sign * (1 << at) + step for at in range(width) for sign in (1, -1) for step in (0, 1, -1)]
    values = [
        v for v in dict.fromkeys(v & mask(width) for v in [*range(2 * width + 2), *near_powers]) if allowed(v)
    ]
    unlikely = [mask(width) // divisor >> shift for divisor in (3, 7, 11) for shift in (0, width // 2)]
    if len(values) > 2 * width + 1 or any(allowed(v) and v not in values for v in unlikely):
        return None
    return values


def _splits(goal: Goal) -> Iterator[tuple[Term, list[Case]]]:
    for variable in goal.inputs:
        if (values := _listed_values(goal, variable)) is not None:
            other = reduce(Term.__and__, [compare("ne", variable, value) for value in values], TRUE)
            yield variable, [(variable, other), *((const(value, variable.width), TRUE) for value in values)]
    for term in goal.terms:
        if term.op in ("clz", "ctz") and len(inputs := _inputs(term)) == 1 and inputs[0].width > 1:
            yield inputs[0], [(each, TRUE) for each in _by_first_one(goal, inputs[0].width, term.op == "clz")]
    counted: dict[Term, int] = {}
    for term in goal.terms:
        if term.op in ("shl", "lshr", "ashr") and len(inputs := _inputs(term.args[1])) == 1:
            counted[inputs[0]] = max(counted.get(inputs[0], 0), (term.width - 1).bit_length())
    for variable in goal.inputs:
        bits = counted.get(variable, variable.width if variable.width <= 8 else 0)
        if bits >= variable.width:
            yield variable, [(const(value, variable.width), TRUE) for value in range(1 << variable.width)]
        elif bits:
            rest = goal.fresh(0, variable.width - bits)
            yield variable, [(concat(rest, const(value, bits)), TRUE) for value in range(1 << bits)]


def _by_first_one(goal: Goal, width: int, from_the_top: bool) -> list[Term]:
    """Every number, by where its highest or its lowest one is."""
    ends = [const(0, width), const(1 if from_the_top else 1 << width - 1, width)]
    rests = [goal.fresh(0, bits) for bits in range(1, width)]
    if from_the_top:
        return ends + [concat(const(1, width - rest.width), rest) for rest in rests]
    return ends + [concat(rest, const(1 << width - rest.width - 1, width - rest.width)) for rest in rests]


def by_cases(goal: Goal, decide: Callable[[Goal], Verdict]) -> Verdict:
    for variable, cases in _splits(goal):
        for value, condition in cases:
            case = goal.substituted({variable: value})
            if condition is not TRUE:
                case = Goal(const(0, 1), TRUE, compare("ne", case.given, 0) & condition)
            if case.given.is_const and not case.given.value:
                continue
            verdict = decide(case)
            if verdict.status == "refuted":
                values = dict.fromkeys([*goal.inputs, *_inputs(value)], 0) | verdict.values
                values[variable] = evaluate(value, values)
                if (lifted := goal.tested([values[term] for term in goal.inputs])).status == "refuted":
                    return lifted
            if verdict.status != "proved":
                break
        else:
            return PROVED
    return UNDECIDED
