"""Cuts and joins bit strings, in one form, so that bits which only move stay the same term."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, apply, concat, const, resize
from rvopt.validate.guards import TRUE

Bits = Sequence[Term]  # End to end, the lowest first.


def length(bits: Bits) -> int:
    return sum(part.width for part in bits)


def origin(term: Term) -> tuple[Term, int]:
    """The term of which this one is a field, and the field's lowest bit."""
    if term.op != "trunc":
        return term, 0
    whole = term.args[0]
    if whole.op == "lshr" and whole.args[1].is_const and whole.args[1].value + term.width <= whole.width:
        return whole.args[0], whole.args[1].value
    return whole, 0


def field(term: Term, low: int, width: int) -> Term:
    while width < term.width:
        if term.is_const:
            return const(term.value >> low, width)
        if term.op == "concat":
            high, rest = term.args
            if low < rest.width < low + width:
                return joined(cut(parts(term), [low, low + width])[0])
            term, low = (rest, low) if low < rest.width else (high, low - rest.width)
        elif term.op in ("trunc", "zext", "sext") and low + width <= term.args[0].width:
            term = term.args[0]
        elif term.op == "lshr" and term.args[1].is_const and term.args[1].value + low + width <= term.width:
            term, low = term.args[0], low + term.args[1].value
        else:
            return resize(apply("lshr", term, low) if low else term, width)
    return term


def parts(term: Term) -> list[Term]:
    found, pending = [], [term]
    while pending:
        if (term := pending.pop()).op == "concat":
            pending += term.args
        else:
            found.append(term)
    return found


def joined(bits: Iterable[Term]) -> Term:
    merged: list[Term] = []
    for part in (part for each in bits for part in parts(each)):
        if merged and part.is_const and merged[-1].is_const:
            merged[-1] = fold(concat(part, merged[-1]))
            continue
        whole, low = origin(part)
        if merged and low and origin(merged[-1]) == (whole, start := low - merged[-1].width):
            merged[-1] = field(whole, start, merged[-1].width + part.width)
        else:
            merged.append(part)
    result, *rest = merged
    for part in rest:
        result = concat(part, result)
    return result


def cut(bits: Bits, bounds: Iterable[int]) -> list[list[Term]]:
    """What lies between each bound and the next. They rise, and none is past the end."""
    pieces, index, start = [], 0, 0
    for low, high in pairwise(bounds):
        piece = []
        while low < high:
            end = start + bits[index].width
            if low < end:
                piece.append(field(bits[index], low - start, min(high, end) - low))
                low = min(high, end)
            else:
                index, start = index + 1, end
        pieces.append(piece)
    return pieces


def prefix(bits: Bits, most: int) -> Bits:
    return bits if length(bits) <= most else cut(bits, [0, most])[0]


def as_lanes(bits: Bits, width: int, count: int) -> list[Term]:
    pieces = cut(bits, range(0, width * count + 1, width))
    return [piece[0] if len(piece) == 1 else joined(piece) for piece in pieces]


def cut_alike(strings: Sequence[Bits]) -> list[list[Term]]:
    """Each at the bounds of all, as far as the shortest goes."""
    end = min(map(length, strings))
    bounds = {at for bits in strings for at in accumulate(part.width for part in bits) if at <= end}
    return [[piece[0] for piece in cut(bits, [0, *sorted(bounds)])] for bits in strings]


def simplified(term: Term) -> Term:
    """Of a term whose operands are simplified."""
    if term.op == "trunc":
        return field(term.args[0], 0, term.width)
    if term.op == "select" and term.args[1] is term.args[2]:
        return term.args[1]
    if term.op == "select" and (test := term.args[0]).op == "xor" and test.args[1] is TRUE:
        return term.with_args([test.args[0], term.args[2], term.args[1]])
    return joined([term]) if term.op == "concat" else fold(term)
