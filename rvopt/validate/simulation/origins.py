"""Finds where a formula of one operand may start: the terms of which alone a term is a function."""

from __future__ import annotations

from collections.abc import Sequence

from rvopt.rewrite.term import Term

# How many operations away each is, and whether the one that marks the formula is among those.
Origins = dict[Term, tuple[int, bool]]


def origins_of(term: Term, operands: Sequence[Origins], marks: bool, nearest: int, deepest: int) -> Origins:
    """From those of its operands, the term itself first. An origin is dropped if no marking operation comes
    within `nearest` of it, and in any case beyond `deepest`."""
    found = {term: (0, False)}
    for origin in operands[0] if operands else ():
        if all(origin in each for each in operands):
            distance = 1 + max(each[origin][0] for each in operands)
            is_marked = marks or any(each[origin][1] for each in operands)
            if distance <= (deepest if is_marked else nearest):
                found[origin] = distance, is_marked
    return found
