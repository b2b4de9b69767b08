"""What vector operators mean: each as scalar terms, one a lane."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, apply, const, resize, select

Lanes = list[Term]  # A scalar is its own only lane.


def lane(vector: Term, index: int) -> Term:
    return Term("extract", vector.width, (vector, const(index, 32)))


def vector_of(lanes: Sequence[Term]) -> Term:
    return Term("lanes", lanes[0].width, tuple(lanes), lanes=len(lanes))


def bit_count(term: Term) -> int:
    return term.width * (term.lanes or 1)


def recut(lanes: Sequence[Term], width: int, count: int) -> Lanes:
    """The same bits in lanes of another width. Those past the end are zero."""
    size = lanes[0].width

    def part(index: int, start: int) -> Term:
        offset = index * size - start
        low = fold(apply("lshr", lanes[index], -offset)) if offset < 0 else lanes[index]
        fitted = fold(resize(low, width))
        return fold(fitted << offset) if offset > 0 else fitted

    def field(start: int) -> Term:
        parts = [part(at, start) for at in range(start // size, min(len(lanes), -(-(start + width) // size)))]
        return reduce(lambda x, y: fold(or_(x, y)), parts) if parts else const(0, width)

    return [field(index * width) for index in range(count)]


def combined(op: str, lanes: Sequence[Term]) -> Term:
    """All the lanes under one operator, as a balanced tree."""
    parts = list(lanes)
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        parts = [fold(apply(op, x, y)) for x, y in pairs] + parts[len(parts) & -2 :]
    return parts[0]


def indexed(lanes: Sequence[Term], index: Term) -> Term:
    """The lane at an index. Past the end it is some other lane."""
    parts, bit = list(lanes), 1
    if index.is_const:
        return parts[index.value % len(parts)]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        parts = [x if x is y else select(index & bit, y, x) for x, y in pairs] + parts[len(parts) & -2 :]
        bit *= 2
    return parts[0]


def by_lanes(term: Term, operands: Sequence[Lanes]) -> Lanes:
    """A term's lanes, given those of its operands. It is no variable."""
    count = term.lanes or 1
    match term.op:
        case "const":
            return [const(term.value, term.width)] * count
        case "splat":
            return operands[0] * count
        case "lanes":
            return [each[0] for each in operands]
        case "extract":
            return [indexed(operands[0], operands[1][0])]
        case "insert":
            old, (new,), (index,) = operands
            here = (fold(Term("eq", 1, (index, index.like(at)))) for at in range(count))
            return [fold(select(chosen, new, each)) for chosen, each in zip(here, old, strict=True)]
        case "shuffle":
            both = operands[0] + operands[1]
            return [both[index.value] for index in operands[2]]
        case "reduce":
            return [combined(term.name, operands[0])]
        case "bitcast":
            return recut(operands[0], term.width, count)
    return [
        fold(
            Term(term.op, term.width, tuple(each[at % len(each)] for each in operands), term.value, term.name)
        )
        for at in range(count)
    ]
