"""Finds the terms that are a function of one operand alone, and which of its bits they read."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from rewrite.term import Term, mask, postorder

DEPTH = 10  # Operands further down are not looked for.

# For each term, the terms that every path from it to a variable passes through, the nearest first.
_dominators: WeakKeyDictionary[Term, tuple[Term, ...]] = WeakKeyDictionary()


def sole_operands(term: Term) -> tuple[Term, ...]:
    """The terms, nearest first, of which this one is a function with no other input."""
    for each in postorder([term], _dominators):
        paths = [(arg, *_dominators[arg]) for arg in each.args if not arg.is_const]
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
