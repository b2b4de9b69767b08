"""The intrinsics that are pure functions of their operands, as terms."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from rvopt.frontend.llvm.operations import shift, shuffle, vector
from rvopt.frontend.llvm.types import Type
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, apply, compare, const, mask, resize, select

_OPERATORS = {
    "umin": "umin", "umax": "umax", "smin": "smin", "smax": "smax", "uadd.sat": "uaddsat",
    "usub.sat": "usubsat", "sadd.sat": "saddsat", "ssub.sat": "ssubsat",
}  # fmt: skip
# Any second operand only says that some input gives poison.
_UNARY = {
    "abs": "abs", "ctlz": "clz", "cttz": "ctz", "ctpop": "popcount", "bswap": "bswap",
    "bitreverse": "bitreverse", "riscv.orc.b": "orcb",
}  # fmt: skip
_IDENTITIES = {
    "expect", "expect.with.probability", "launder.invariant.group", "strip.invariant.group", "annotation",
    "ptr.annotation", "ssa.copy", "threadlocal.address", "arithmetic.fence",
}  # fmt: skip
_REDUCTIONS = {
    f"vector.reduce.{op}" for op in ("add", "mul", "and", "or", "xor", "umin", "umax", "smin", "smax")
}
_OVERFLOWS = {f"{sign}{op}.with.overflow" for sign in "us" for op in ("add", "sub", "mul")}
_TYPE_SUFFIXES = re.compile(r"(\.(v\d+)?([ipf]|bf)\d+)*$")


def intrinsic_name(token: str) -> str:
    """`@llvm.uadd.sat.i32` is `uadd.sat`."""
    return _TYPE_SUFFIXES.sub("", token.removeprefix("@llvm."), count=1)


def overflows(sign: str, op: str, left: Term, right: Term) -> Term:
    """Whether an add, sub, mul or shl, signed (s) or unsigned (u), loses bits."""
    if op == "shl":
        return compare("ne", shift("ashr" if sign == "s" else "lshr", shift(op, left, right), right), left)
    return compare("ult" if (sign, op) == ("u", "sub") else f"{sign}{op}o", left, right)


def _funnel(op: str, high: Term, low: Term, count: Term) -> Term:
    width = high.width
    if (
        width & width - 1 and not count.is_const
    ):  # The count wraps by a real division, which lowering must see.
        count = apply("urem", count, width)
        rest = count.like(width - 1) - count
        if op == "fshl":
            return shift("shl", high, count) | shift("lshr", apply("lshr", low, 1), rest)
        return shift("lshr", low, count) | shift("shl", high << 1, rest)
    return apply("rot" + op[-1], high, count) if high is low else apply(op, high, low, count)


def _three_way(sign: str, width: int, left: Term, right: Term) -> Term:
    return resize(compare(f"{sign}gt", left, right), width) - resize(compare(f"{sign}lt", left, right), width)


def _saturating_shift(sign: str, value: Term, count: Term) -> Term:
    limit = apply("ashr", value, value.width - 1) ^ mask(value.width - 1) if sign == "s" else value.like(-1)
    return select(overflows(sign, "shl", value, count), limit, shift("shl", value, count))


def _insert_vector(xlen: int, whole: Term, part: Term, start: Term) -> Term:
    places = range(start.value, start.value + part.lanes)
    spread = shuffle(part, part, [i - start.value if i in places else None for i in range(whole.lanes)], xlen)
    return shuffle(whole, spread, [i + whole.lanes * (i in places) for i in range(whole.lanes)], xlen)


# Each takes the result's type, XLEN and the operands.
_OTHERS: dict[str, Callable[..., Term]] = {
    "fshl": lambda kind, xlen, *operands: _funnel("fshl", *operands),
    "fshr": lambda kind, xlen, *operands: _funnel("fshr", *operands),
    "scmp": lambda kind, xlen, x, y: _three_way("s", kind.width, x, y),
    "ucmp": lambda kind, xlen, x, y: _three_way("u", kind.width, x, y),
    "sshl.sat": lambda kind, xlen, x, n: _saturating_shift("s", x, n),
    "ushl.sat": lambda kind, xlen, x, n: _saturating_shift("u", x, n),
    "riscv.brev8": lambda kind, xlen, x: apply("bswap", apply("bitreverse", x)),
    "ptrmask": lambda kind, xlen, x, kept: x & fold(resize(kept, xlen, "sext")),
    "is.constant": lambda kind, xlen, x: const(x.is_const, 1),
    "objectsize": lambda kind, xlen, x, least, *rest: const(least.value - 1, kind.width),  # Unknown.
    "invariant.start": lambda kind, xlen, *operands: const(0, xlen),
    "allow.ubsan.check": lambda kind, xlen, check: const(1, 1),
    "stepvector": lambda kind, xlen: vector([const(i, kind.width) for i in range(kind.lanes)]) or const(0, 1),
    "vector.reverse": lambda kind, xlen, v: shuffle(v, v, range(v.lanes)[::-1], xlen),
    "vector.extract": lambda kind, xlen, v, i: shuffle(v, v, range(i.value, i.value + kind.lanes), xlen),
    "vector.insert": lambda kind, xlen, *operands: _insert_vector(xlen, *operands),
    "vector.interleave2": lambda kind, xlen, x, y: shuffle(
        x, y, [i // 2 + i % 2 * x.lanes for i in range(kind.lanes)], xlen
    ),
}


def pure_intrinsic(name: str, kind: Type, operands: Sequence[Term], xlen: int) -> tuple[Term, ...] | None:
    """The result's terms, or None for an intrinsic that is not one of these."""
    if name in _OPERATORS:
        return (apply(_OPERATORS[name], *operands),)
    if name in _UNARY:
        return (apply(_UNARY[name], operands[0]),)
    if name in _IDENTITIES:
        return (operands[0],)
    if name in _OVERFLOWS:
        return apply(name[1:4], *operands), overflows(name[0], name[1:4], *operands)
    if name in _REDUCTIONS:
        return (Term("reduce", kind.width, (operands[0],), name=name.rpartition(".")[2]),)
    if name == "vector.deinterleave2":
        return tuple(shuffle(operands[0], operands[0], range(i, operands[0].lanes, 2), xlen) for i in (0, 1))
    return (_OTHERS[name](kind, xlen, *operands),) if name in _OTHERS else None
