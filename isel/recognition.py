"""Finds instructions by what a term computes, where no rule leads from its spelling to theirs: a user's
instructions, and those whose meaning is too large to be a pattern.

Each term is cut off at up to three operands in several ways. A cut that gives an instruction's values
on a few samples is a candidate, and the prover decides.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import permutations, product

from rvopt.isel.memo import is_proved
from rvopt.isel.riscv.instruction import Instruction
from rvopt.isel.riscv.table import instructions
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.egglog_text import USES
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.operators import ARITY, PRIMITIVES
from rvopt.rewrite.term import Term, const, mask, postorder, substitute, var

MOST_PATTERN_OPERATORS = 24  # Matching a larger pattern can take time exponential in its size.
MOST_OPERANDS = 3
CUTS_PER_TERM = 8
CONE_SIZES = range(2, 129)  # Rules cover a single operator.
SAMPLES = 8
IMMEDIATE_SAMPLES = 3  # Fewer, since every immediate is tried.
MOST_IMMEDIATE_BITS = 12
MOST_CANDIDATES = 4  # Samples that fit more instructions than this do not tell them apart.
PROOF_EFFORT = 0.25

Cut = tuple[Term, ...]
Values = tuple[int, ...]


def recognized(terms: Sequence[Term], target: Target) -> list[tuple[Term, Term]]:
    """Proved pairs of a term and an instruction. The terms are in postorder."""
    rows = _rows_by_registers(target)
    found = []
    for term, cut, cone in _cones(terms, target.xlen) if rows else ():
        if len(cut) not in rows:
            continue
        values = _values(cone, cut, target.xlen)
        variables = _variables(target.xlen)[: len(cut)]
        for row, operands in _candidates(values, rows[len(cut)]):
            general = substitute(term, dict(zip(cut, variables, strict=True)))
            if is_proved(general, row.meaning(*operands), effort=PROOF_EFFORT):
                actual = dict(zip(variables, cut, strict=True))
                found.append(
                    (term, Term(f"rv.{row.name}", term.width, tuple(actual.get(x, x) for x in operands)))
                )
    return found


def is_too_large(pattern: Term) -> bool:
    return sum(bool(part.args) for part in postorder([pattern])) > MOST_PATTERN_OPERATORS


@cache
def _rows_by_registers(target: Target) -> dict[int, list[Instruction]]:
    found: dict[int, list[Instruction]] = {}
    for row in instructions(target).values():
        operands = _variables(row.xlen)[: len(row.operands)]
        if row.custom or (row.kind == "compute" and is_too_large(row.meaning(*operands))):
            found.setdefault(len(row.operands) - bool(row.immediate), []).append(row)
    return found


def _cones(terms: Sequence[Term], xlen: int) -> Iterator[tuple[Term, Cut, list[Term]]]:
    """Each term with each of its cuts, and the terms between. The cuts that leave most between are kept."""
    place = {term: index for index, term in enumerate(terms)}
    cuts: dict[Term, dict[Cut, frozenset[Term]]] = {}
    for term in terms:
        inner: dict[Cut, frozenset[Term]] = {}
        if term.op in ARITY and term.op not in USES and not term.lanes:
            for parts in product(*(cuts[arg].items() for arg in term.args)):
                leaves = {leaf for cut, _ in parts for leaf in cut}
                if len(leaves) <= MOST_OPERANDS:
                    cone = frozenset([term]).union(*(between for _, between in parts))
                    if len(cone) < CONE_SIZES.stop and leaves.isdisjoint(cone):
                        inner[tuple(sorted(leaves, key=place.__getitem__))] = cone
        kept = sorted(inner.items(), key=lambda pair: -len(pair[1]))[:CUTS_PER_TERM]
        is_word = term.width == xlen and not term.lanes
        cuts[term] = {(): frozenset()} if term.is_const else dict([((term,), frozenset())] * is_word + kept)
        for cut, cone in kept:
            if is_word and cut and len(cone) in CONE_SIZES:
                yield term, cut, sorted(cone, key=place.__getitem__)


@cache
def _variables(xlen: int) -> tuple[Term, ...]:
    return tuple(var(f"operand{index}", xlen) for index in range(MOST_OPERANDS))


@cache
def _samples(xlen: int) -> tuple[Values, ...]:
    """For each operand: a large positive value, a large negative one, a small one, and then any."""
    generator = random.Random(xlen)

    def column() -> Values:
        first = generator.getrandbits(xlen - 1), ~generator.getrandbits(xlen - 1), -generator.getrandbits(11)
        rest = (generator.getrandbits(xlen) for _ in range(SAMPLES - len(first)))
        return tuple(value & mask(xlen) for value in (*first, *rest))

    return tuple(column() for _ in range(MOST_OPERANDS))


@cache
def _operator(op: str, width: int, operand_widths: tuple[int, ...]) -> Callable[..., int]:
    if op in PRIMITIVES:
        meaning, last, kept = PRIMITIVES[op], operand_widths[-1], mask(width)
        return lambda *operands: meaning(last, *operands) & kept
    operands = tuple(var(f"operand{index}", each) for index, each in enumerate(operand_widths))
    program = Program([Term(op, width, operands)], operands)
    return lambda *operands: program(*operands)[0]


def _values(cone: list[Term], cut: Cut, xlen: int) -> Values:
    values = dict(zip(cut, _samples(xlen), strict=False))
    for term in cone:
        operands = [(arg.value,) * SAMPLES if arg.is_const else values[arg] for arg in term.args]
        values[term] = tuple(
            map(_operator(term.op, term.width, tuple(arg.width for arg in term.args)), *operands)
        )
    return values[cone[-1]]


def _candidates(values: Values, rows: list[Instruction]) -> Iterator[tuple[Instruction, Cut]]:
    for row in rows:
        alike = _by_values(row).get(values[:IMMEDIATE_SAMPLES] if row.immediate else values, [])
        if row.immediate is None or len(alike) <= MOST_CANDIDATES:
            yield from ((row, operands) for operands in alike)


@cache
def _by_values(row: Instruction) -> dict[Values, list[Cut]]:
    """Each way to give the instruction its operands, by the values that it then has on the samples."""
    variables = _variables(row.xlen)[: len(row.operands)]
    program = Program([row.meaning(*variables)], variables)
    samples = dict(zip(variables, _samples(row.xlen), strict=False))
    choices: Iterator[Cut] = permutations(variables)
    if field := row.immediate:
        numbers = range(-(1 << MOST_IMMEDIATE_BITS), 1 << MOST_IMMEDIATE_BITS)
        choices = ((variables[0], const(number, row.xlen)) for number in numbers if field.holds(number))
    found: dict[Values, list[Cut]] = {}
    for operands in choices:
        count = IMMEDIATE_SAMPLES if row.immediate else SAMPLES
        columns = [(each.value,) * count if each.is_const else samples[each] for each in operands]
        found.setdefault(tuple(program(*inputs)[0] for inputs in zip(*columns, strict=False)), []).append(
            operands
        )
    return found
