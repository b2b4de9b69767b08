"""Finds the population counts that the code makes by adding fields side by side.

Each formula is proved where it stands, and becomes the operator. The solver cannot tell it in a larger sum.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from random import Random

from rvopt.ir.function import all_terms, map_operands
from rvopt.isel.memo import is_proved
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.term import Term, apply, mask, signed, substitute, transform, var
from rvopt.validate.simulation.located import Located
from rvopt.validate.simulation.origins import Origins, origins_of

_NEAREST, _DEEPEST = 6, 60  # Operations from the operand to the first mask, and to the count.
_TRIALS = 8
_LOW_BITS = (63, 127)  # That hold the count of a word.


def with_populations(located: Located) -> Located:
    terms = all_terms(located.function)
    if not any(map(_takes_every_other_bit, terms)):
        return located
    found: dict[Term, tuple[Term, Term]] = {}  # An operand, and a count in terms of `x`.
    origins: dict[Term, Origins] = {}
    for term in (each for each in terms if not each.is_const):
        ways = [] if "." in term.op else [origins[arg] for arg in term.args if not arg.is_const]
        own = origins[term] = origins_of(term, ways, _takes_every_other_bit(term), _NEAREST, _DEEPEST)
        operand = next((each for each in own if own[each][1] and each.width == term.width), None)
        if operand and own[operand][0] > _NEAREST:
            x = var("x", term.width)
            if count := _as_count(formula := substitute(term, {operand: x}), x):
                found[term], origins[term] = (operand, count), {term: (0, False)}
            for low in _LOW_BITS if term.op == "add" and not count else ():  # It may be masked only later.
                if count := _as_count(formula & low, x):
                    found[term] = operand, formula & ~low | count
    done: dict[Term, Term] = {}
    for term, (operand, count) in found.items():
        done[term] = substitute(count, {var("x", term.width): transform(operand, lambda same: same, done)})
    return replace(
        located,
        function=map_operands(located.function, lambda term: transform(term, lambda same: same, done)),
    )


def _takes_every_other_bit(term: Term) -> bool:
    return term.op == "and" and any(each.is_const and each.value & 0xFF in (0x55, 0xAA) for each in term.args)


@cache
def _as_count(formula: Term, x: Term) -> Term | None:
    """A multiple of the count of the low bits of `x`, plus a constant."""
    program, random, width = Program([formula], [x]), Random(0), x.width
    (start,), (one,), (full,) = program(0), program(1), program(mask(width))
    factor = signed((one - start) % (1 << width), width)
    bits = factor and signed((full - start) % (1 << width), width) // factor
    if bits not in (16, 32, width):
        return None
    count = apply("popcount", x & mask(bits)) * factor + start
    trials, wanted = [random.getrandbits(width) for _ in range(_TRIALS)], Program([count], [x])
    is_likely = all(program(each) == wanted(each) for each in trials)
    return count if is_likely and is_proved(count, formula) else None
