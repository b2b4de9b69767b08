"""The prover's trusted translations, held against the evaluator on random terms."""

from __future__ import annotations

import os
from itertools import product
from math import prod
from random import Random

import pytest

from rvopt.rewrite.evaluate import Program, evaluate
from rvopt.rewrite.operators import ARITY, COMPARISONS, to_primitives
from rvopt.rewrite.term import (
    Term,
    apply,
    compare,
    concat,
    const,
    mask,
    postorder,
    resize,
    select,
    var,
    variables,
)
from rvopt.verify.arithmetic import integer_query
from rvopt.verify.bits import bit_query
from rvopt.verify.cases import by_cases
from rvopt.verify.conditions import intervals, literals
from rvopt.verify.direct import Direct
from rvopt.verify.goal import PROVED, TRUE, Budget, Goal, Verdict
from rvopt.verify.integers import Integers
from rvopt.verify.positions import bit_at
from rvopt.verify.prove import prove
from rvopt.verify.separation import with_plain_operands, without_divisions
from rvopt.verify.solver import solve
from rvopt.verify.steps import Steps

SCALE = int(os.environ.get("RVOPT_TEST_SCALE", "1"))
SPECIAL = {"select", "zext", "sext", "trunc", "concat", "high", "address", "test", "bswap", "orcb", "signext"}
PLAIN = [op for op in ARITY if op not in SPECIAL and op not in COMPARISONS]
COMMON = ["add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr", "udiv", "urem", "sdiv", "srem"]


def number(random: Random, width: int) -> int:
    power = 1 << random.randrange(width)
    choices = (
        0,
        1,
        -1,
        power,
        power - 1,
        -power,
        1 << width - 1,
        random.randrange(12),
        random.getrandbits(width),
    )
    return random.choice((*choices, random.getrandbits(width))) & mask(width)


def random_terms(random: Random, widths: list[int], count: int, inputs: int = 3) -> list[Term]:
    """Each is built on those before it, so that they share parts."""
    terms = [var(f"x{index}", random.choice(widths)) for index in range(inputs)]

    def operand(width: int, constant: float = 0.0) -> Term:
        if random.random() < constant:
            return const(number(random, width), width)
        return resize(random.choice(terms + terms[-2:] * 3), width, random.choice(("zext", "sext")))

    for _ in range(count):
        width, kind = terms[-1].width if random.random() < 0.7 else random.choice(widths), random.random()
        if kind < 0.12:
            term = Term(
                random.choice(sorted(COMPARISONS)),
                random.choice(widths),
                (operand(width), operand(width, 0.5)),
            )
        elif kind < 0.2:
            term = select(random.choice(terms), operand(width, 0.2), operand(width, 0.3))
        elif kind < 0.25 and width > 1:
            low = random.randrange(1, width)
            term = concat(operand(width - low, 0.2), operand(low, 0.2))
        elif kind < 0.27 and not width % 8:
            term = apply("bswap", operand(width))
        else:
            op = random.choice(COMMON if kind < 0.85 else PLAIN)
            term = apply(op, operand(width, 0.05), *(operand(width, 0.55) for _ in range(ARITY[op] - 1)))
        terms.append(to_primitives(term))
    return terms


def atom_values(integers: Integers, values: dict[Term, int]) -> list[int]:
    """What each atom means, at these values of the inputs."""
    given = {}
    for term, value in values.items():
        parts = integers.value(term).terms
        for (atom,), weight in ((each, c) for each, c in parts.items() if each):
            if len(parts) > 1:
                given[atom] = value // weight & 1
            else:
                given[atom] = value - (1 << term.width) * (value > integers.algebra.atoms[atom].most)
    meanings = {
        "floor": lambda e, m: e // m,
        "natural": lambda e: int(e >= 0),
        "zero": lambda e: int(e == 0),
        "quotient": lambda x, y: x // y if y else 0,
        "and": lambda x, y: x & y,
        "named": lambda e: e,
        "power": lambda n: 1 << n,
        "clz": lambda x: -x.bit_length(),
        "ctz": lambda x: max((x & -x).bit_length() - 1, 0),
    }
    found: list[int] = []
    for index, atom in enumerate(integers.algebra.atoms):
        args = [value_of(arg, found) for arg in atom.args]
        found.append(given[index] if atom.kind == "input" else meanings[atom.kind](*args))
        assert atom.least <= found[-1] <= atom.most, atom
    return found


def value_of(polynomial, atoms: list[int]) -> int:
    value = sum(c * prod(atoms[atom] for atom in monomial) for monomial, c in polynomial.terms.items())
    assert polynomial.least <= value <= polynomial.most, polynomial
    return value


@pytest.mark.parametrize("widths", [[1, 2, 3, 4], [5, 8, 13, 16], [32, 64], [1, 8, 32, 64, 128]], ids=str)
def test_polynomials_are_congruent_to_their_terms_and_within_their_bounds(widths):
    for seed in range(150 * SCALE):
        random = Random(seed)
        terms = random_terms(random, widths, 8)
        inputs, everything = terms[:3], postorder(terms)
        signed = [each for each in inputs if random.random() < 0.5]
        integers = Integers(inputs, {}, signed, bitwise=seed % 5 == 0 and max(widths) <= 16)
        translated = [
            (integers.value(each), integers.unsigned(each), integers.ones(each)) for each in everything
        ]
        program = Program(everything, inputs)
        for _ in range(8):
            values = {each: number(random, each.width) for each in inputs}
            atoms = atom_values(integers, values)
            for term, (value, unsigned, ones), wanted in zip(
                everything, translated, program(*values.values()), strict=True
            ):
                assert value_of(value, atoms) & mask(term.width) == wanted, (seed, term)
                assert value_of(unsigned, atoms) == wanted, (seed, term)
                assert not wanted & ~ones, (seed, term)


@pytest.mark.parametrize("linear", [True, False])
def test_the_integer_query_admits_what_the_evaluator_computes(linear):
    for seed in range(100 * SCALE):
        random = Random(seed)
        terms = random_terms(random, [4, 8, 32], 5)
        values = {each: number(random, each.width) for each in terms[:3]}
        integers = Integers(terms[:3], {}, terms[:1], bitwise=False)
        pinned = [(integers.unsigned(each), (evaluate(each, values),) * 2) for each in terms]
        query, _ = integer_query(integers.algebra, pinned, [], linear)
        assert solve(query, 200_000).status != "unsat", seed


def test_bit_vectors_compute_what_the_evaluator_does():
    for seed in range(250 * SCALE):
        random = Random(seed)
        terms = random_terms(random, [1, 3, 8, 16, 24, 32, 64], 6)
        values = {each: number(random, each.width) for each in terms[:3]}
        given, holds = TRUE, TRUE
        for each, value in values.items():
            given &= compare("eq", each, value)
        for each in terms:
            holds &= compare("eq", each, evaluate(each, values))
        assert solve(bit_query(holds, TRUE, given, terms[:3]), 10**7).status == "unsat", seed
    assert solve(bit_query(holds, TRUE ^ 1, given, terms[:3]), 10**7).model == tuple(values.values())


def test_a_bit_at_a_position_is_that_bit():
    for seed in range(300 * SCALE):
        random = Random(seed)
        terms = random_terms(random, [1, 5, 8, 32], 6)
        term, position = terms[-1], var("position", 8)
        values = {each: number(random, each.width) for each in terms[:3]}
        program = Program([bit_at(term, position)], [*values, position])
        bits = [program(*values.values(), at)[0] << at for at in range(term.width)]
        assert sum(bits) == evaluate(term, values), seed


def random_condition(random: Random, terms: list[Term]) -> Term:
    given = TRUE
    for _ in range(random.randrange(3)):
        term = random.choice(terms)
        predicate = random.choice(("ult", "ugt", "ule", "slt", "sgt", "sge", "eq", "ne"))
        given &= compare(predicate, term, number(random, term.width))
    return given


def rows(goal: Goal) -> list[list[int]]:
    program = Program([goal.left, goal.right, goal.given], goal.inputs)
    return [program(*values) for values in product(*(range(1 << each.width) for each in goal.inputs))]


def is_true(goal: Goal) -> bool:
    return all(left == right or not given for left, right, given in rows(goal))


def nearly_true_goals(count: int):
    """Small enough to try every input, and wrong on few inputs if any."""
    for seed in range(count):
        random = Random(seed)
        terms = random_terms(random, [3, 4], 6, inputs=2)
        given, best = random_condition(random, terms), None
        for other in (*terms[:-1], terms[-1].like(0), terms[-1].like(1)):
            goal = Goal(terms[-1], resize(other, terms[-1].width), given)
            wrong = sum(left != right and bool(holds) for left, right, holds in rows(goal))
            best = min(best or (wrong, goal), (wrong, goal), key=lambda pair: pair[0])
        yield seed, best[1], not best[0]


def exhaustively(goal: Goal) -> Verdict:
    if sum(each.width for each in goal.inputs) > 12:
        return Verdict("undecided")
    return PROVED if is_true(goal) else Verdict("undecided")


def test_no_method_proves_what_is_false():
    truths = 0
    for seed, goal, truth in nearly_true_goals(120 * SCALE):
        truths += truth
        assert prove(goal.left, goal.right, goal.given).status == ("proved" if truth else "refuted"), seed
        if truth:
            continue
        direct = Direct(goal, Budget(10**9))
        stronger = [each(goal, exhaustively) for each in (with_plain_operands, without_divisions)]
        verdicts = [
            direct.by_normal_form(),
            direct.by_bitwise_normal_form(),
            direct.by_arithmetic(10**6),
            by_cases(goal, exhaustively),
            Steps(exhaustively, Budget(10**9), {}).decide(goal),
            *(exhaustively(each) for each in stronger if each),
        ]
        assert PROVED not in verdicts, seed
    assert 20 * SCALE < truths < 100 * SCALE


def test_a_condition_holds_exactly_where_its_literals_do_and_only_within_its_intervals():
    for seed in range(200 * SCALE):
        random = Random(seed)
        terms = random_terms(random, [1, 3], 4, inputs=2)
        given = random_condition(random, terms) if seed % 2 else terms[-1]
        parts = literals(given)
        inputs = variables(given)
        for numbers in product(*(range(1 << each.width) for each in inputs)):
            values = dict(zip(inputs, numbers, strict=True))
            holds = bool(evaluate(given, values))
            assert holds == all(bool(evaluate(term, values)) == sense for term, sense in parts), seed
            for term, (least, most) in intervals(parts).items() if holds else ():
                value = const(evaluate(term, values), term.width)
                assert least <= (value.signed_value if least < 0 else value.value) <= most, seed
