"""LLVM's pure operations as terms. Where LLVM's result is poison, any term will do."""

from __future__ import annotations

from collections.abc import Container, Sequence

from rvopt.frontend.llvm.types import Type, power_of_two_above
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, apply, const, resize

SHIFTS = ("shl", "lshr", "ashr")
DIVISIONS = ("udiv", "sdiv", "urem", "srem")
BINARY = ("add", "sub", "mul", "and", "or", "xor", *SHIFTS, *DIVISIONS)
CASTS = ("trunc", "zext", "sext", "ptrtoint", "ptrtoaddr", "inttoptr", "bitcast")


def binary(op: str, flags: Container[str], left: Term, right: Term) -> Term:
    if op in SHIFTS:
        return shift(op, left, right)
    if op in ("udiv", "sdiv") and "exact" in flags and right.is_const and right.value:
        return _exact_quotient(op, left, right)
    return fold(apply(op, left, right))


def shift(op: str, value: Term, count: Term) -> Term:
    """An oversize count is poison, so shift at a width whose own wrapping of the count is free."""
    if count.is_const:
        return fold(apply(op, value, count)) if count.value < value.width else value.like(0)
    width = max(power_of_two_above(value.width), 8 if value.lanes else 32)
    wide = fold(resize(value, width, "sext" if op == "ashr" else "zext"))
    return resize(apply(op, wide, resize(count, width)), value.width)


def _exact_quotient(op: str, dividend: Term, divisor: Term) -> Term:
    """With no remainder, dividing by an odd number is multiplying by its inverse."""
    twos = (divisor.value & -divisor.value).bit_length() - 1
    odd = (divisor.signed_value if op == "sdiv" else divisor.value) >> twos
    if twos:
        dividend = shift("ashr" if op == "sdiv" else "lshr", dividend, dividend.like(twos))
    return dividend if odd == 1 else fold(dividend * pow(odd, -1, 1 << divisor.width))


def cast(op: str, flags: Container[str], value: Term, to: Type, xlen: int) -> Term:
    if op == "bitcast":
        return bitcast(value, to.width, to.lanes)
    # RV64 keeps 32-bit values sign-extended.
    prefers_sign = "nneg" in flags and (value.width, xlen, value.lanes) == (32, 64, 0)
    return fold(resize(value, to.width, "sext" if op == "sext" or prefers_sign else "zext"))


def bitcast(value: Term, width: int, lanes: int) -> Term:
    same = (value.width, value.lanes) == (width, lanes)
    return value if same else Term("bitcast", width, (value,), lanes=lanes)


def displace(address: Term, offset: int) -> Term:
    """The sum, with one constant, which is outermost."""
    if address.op == "add" and address.args[1].is_const:
        address, offset = address.args[0], offset + address.args[1].value
    return fold(address + offset) if address.like(offset).value else address


def element_address(element: Type, base: Term, indices: Sequence[Term]) -> Term:
    """What getelementptr computes."""
    lanes = max(term.lanes for term in (base, *indices))
    address, offset = splat(base, lanes), 0
    for position, index in enumerate(indices):
        if position and element.kind == "struct":
            start, element = element.member(index.value)
            offset += start
            continue
        if position:
            element = element.members[0]
        if index.is_const:
            offset += index.signed_value * element.size
        elif element.size:
            address += _scale(splat(resize(index, base.width, "sext"), lanes), element.size)
    return displace(address, offset) if offset else address


def _scale(index: Term, size: int) -> Term:
    if size & size - 1 or size >> index.width:
        return index * size
    return index << size.bit_length() - 1 if size > 1 else index


def splat(value: Term, lanes: int) -> Term:
    if value.lanes == lanes:
        return value
    return (
        const(value.value, value.width, lanes)
        if value.is_const
        else Term("splat", value.width, (value,), lanes=lanes)
    )


def vector(lanes: Sequence[Term | None]) -> Term | None:
    """A vector of scalars, of which None is any."""
    defined = list(dict.fromkeys(lane for lane in lanes if lane is not None))
    if len(defined) < 2:
        return splat(defined[0], len(lanes)) if defined else None
    return Term("lanes", defined[0].width, tuple(lane or defined[0] for lane in lanes), lanes=len(lanes))


def _lane_index(index: Term, xlen: int) -> Term:
    return fold(resize(index, xlen))


def extract_lane(value: Term, index: Term, xlen: int) -> Term:
    if value.is_const:
        return const(value.value, value.width)
    if value.op == "insert" and value.args[2] is _lane_index(index, xlen):
        return value.args[1]
    return Term("extract", value.width, (value, _lane_index(index, xlen)))


def insert_lane(value: Term, lane: Term, index: Term, xlen: int) -> Term:
    return Term("insert", value.width, (value, lane, _lane_index(index, xlen)), lanes=value.lanes)


def shuffle(first: Term, second: Term, indices: Sequence[int | None], xlen: int) -> Term:
    """An index of None is any: it repeats the only lane that is asked for, or else carries on a run."""
    defined = [(position, index) for position, index in enumerate(indices) if index is not None] or [(0, 0)]
    if len({index for _, index in defined}) == 1:
        which, index = divmod(defined[0][1], first.lanes)
        return splat(extract_lane((first, second)[which], const(index, xlen), xlen), len(indices))
    filled = [defined[0][1] - defined[0][0] - 1]
    for wanted in indices:
        filled.append((filled[-1] + 1) % (2 * first.lanes) if wanted is None else wanted)
    if filled[1:] == list(range(first.lanes)):
        return first
    mask = Term("lanes", 32, tuple(const(index, 32) for index in filled[1:]), lanes=len(indices))
    return Term("shuffle", first.width, (first, second, mask), lanes=len(indices))
