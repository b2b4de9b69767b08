"""Finds the terms that are a function of one operand alone, and the operand's values that matter."""

from __future__ import annotations

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from rvopt.rewrite import floats
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term, mask, postorder, signed

DEPTH = 10  # Operands further down are not looked for.
SIZE = 48  # The most operators and constants between a term and its operand.
TABLE = 256  # The most values of an operand for which a term is tabulated.
_DEAR = frozenset({"mul", "udiv", "urem", "sdiv", "srem", "popcount", "clz", "ctz"})

# For each term, the terms that every path from it to a variable passes through, the nearest first.
_dominators: WeakKeyDictionary[Term, tuple[Term, ...]] = WeakKeyDictionary()


def sole_operands(term: Term) -> tuple[Term, ...]:
    """The terms, nearest first, of which this one is a function with no other input."""
    for each in postorder([term], _dominators):
        operands = () if each.op in floats.OPERATORS or each.op == floats.SELECT else each.args
        paths = [(arg, *_dominators[arg]) for arg in operands if not arg.is_const]
        common = [step for step in paths[0] if all(step in path for path in paths[1:])] if paths else []
        _dominators[each] = tuple(common[:DEPTH])
    return _dominators[term]


def bits_read(cone: list[Term], operand: Term) -> int:
    """The operand's bits that may reach the last of the terms, which are in postorder."""
    ones = mask(operand.width)
    wanted = {cone[-1]: ones}
    for term in reversed(cone):
        bits, last = wanted.get(term, 0), term.args[-1] if term.args else term
        if term.op == "and" and last.is_const:
            bits &= last.value
        elif term.op == "shl" and last.is_const:
            bits >>= last.value % term.width
        elif term.op == "lshr" and last.is_const:
            bits = bits << last.value % term.width & ones
        elif term.op in ("add", "sub", "mul"):
            bits = mask(bits.bit_length())
        elif term.op not in ("and", "or", "xor"):
            bits = ones
        for arg in term.args:
            wanted[arg] = wanted.get(arg, 0) | bits
    return wanted[operand]


def between(term: Term, operand: Term) -> list[Term] | None:
    """The terms above the operand, unless they are too many, or a run of cheap steps that rules handle."""
    seen, pending, uses = {term}, [term], 0
    while pending and len(seen) <= SIZE:
        for arg in pending.pop().args:
            uses += not arg.is_const
            if arg not in seen and arg is not operand:
                seen.add(arg)
                pending.append(arg)
    steps = [each.op for each in seen if each.args]
    worth = uses > len(steps) > 2 or (len(steps) > 1 and not _DEAR.isdisjoint(steps))
    return postorder([term], (operand,)) if worth and len(seen) <= SIZE else None


def domain(cone: list[Term], x: Term, facts: Facts, read: int) -> tuple[Term, Iterable[int]] | None:
    """The operand or the part of it that is read, with its signed values, if few need trying."""
    free = mask(x.width) & ~(facts.zeros | facts.ones)
    if facts.least == facts.most or not free & read:
        return None
    if facts.most - facts.least < TABLE:
        values = [n for n in range(facts.least, facts.most + 1) if not (n & facts.zeros or ~n & facts.ones)]
        return (x, values) if len(values) > 1 else None
    if 1 << (free & read).bit_count() <= TABLE:
        index, values = (x & read, [facts.ones & read]) if free & ~read else (x, [facts.ones])
        for bit in range(x.width):
            values += [n | 1 << bit for n in values] if (free & read) >> bit & 1 else []
        return index, [signed(n, x.width) for n in values]
    # Far from the constants that it is compared with, nothing is expected to change. The proof settles that.
    marks = [_mark(each) for each in cone if each.op in ("eq", "ult")]
    if len(marks) > 1 and max(marks) - min(marks) < x.width:
        return x, range(min(marks) - x.width - 2, max(marks) + 2 * x.width)
    return None


def _mark(comparison: Term) -> int:
    """A value of the operand near which the comparison probably changes."""
    first, second = comparison.args
    if first.op == "add" and first.args[1].is_const:
        return -first.args[1].signed_value
    return (first if first.is_const else second).signed_value
