"""What each operator means. Every one is total: shift counts wrap, and division is RISC-V's.

A primitive has its meaning as a Python function, and again in the prover and the e-graph's folder;
tests hold the three together. Every other operator is defined here, once, over simpler ones.

`rewrite.floats` lists the floating-point operators, which are primitives too.

On vectors, operators work lane by lane. Those that cross lanes are `splat(x)`, `lanes(x0, x1, ...)`,
`extract(v, i)`, `insert(v, x, i)` (any value for an index past the end), `shuffle(a, b, lanes(indices))`,
`reduce(v)` (its `name` is the operator) and `bitcast(x)` (lane 0 is lowest). `rewrite.lanes` defines them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from rvopt.rewrite import floats
from rvopt.rewrite.term import Term, apply, compare, mask, resize, select, signed, transform


def _signed_quotient(width: int, x: int, y: int) -> int:
    x, y = signed(x, width), signed(y, width)
    return -1 if not y else abs(x) // abs(y) * (-1 if (x < 0) != (y < 0) else 1)


# Each takes the last operand's width, then the unsigned operands. The caller masks the result.
PRIMITIVES: dict[str, Callable[..., int]] = {
    "add": lambda w, x, y: x + y,
    "sub": lambda w, x, y: x - y,
    "mul": lambda w, x, y: x * y,
    "and": lambda w, x, y: x & y,
    "or": lambda w, x, y: x | y,
    "xor": lambda w, x, y: x ^ y,
    "shl": lambda w, x, n: x << n % w,
    "lshr": lambda w, x, n: x >> n % w,
    "ashr": lambda w, x, n: signed(x, w) >> n % w,
    "udiv": lambda w, x, y: x // y if y else -1,
    "urem": lambda w, x, y: x % y if y else x,
    "sdiv": _signed_quotient,
    "srem": lambda w, x, y: x - _signed_quotient(w, x, y) * y,
    "eq": lambda w, x, y: x == y,
    "ult": lambda w, x, y: x < y,
    "slt": lambda w, x, y: signed(x, w) < signed(y, w),
    "select": lambda w, c, x, y: x if c else y,
    "zext": lambda w, x: x,
    "sext": lambda w, x: signed(x, w),
    "trunc": lambda w, x: x,
    "concat": lambda w, high, low: high << w | low,
    "clz": lambda w, x: w - x.bit_length(),
    "ctz": lambda w, x: (x & -x).bit_length() - 1 if x else w,
    "popcount": lambda w, x: x.bit_count(),
    "bswap": lambda w, x: int.from_bytes(x.to_bytes(w // 8, "little"), "big"),
    "bitreverse": lambda w, x: int(f"{x:0{w}b}"[::-1], 2),
}


def _multiply_high(x: Term, y: Term, first: str, second: str) -> Term:
    product = resize(x, 2 * x.width, first) * resize(y, 2 * x.width, second)
    return resize(apply("lshr", product, x.width), x.width)


def _count(n: Term) -> Term:
    """A shift count, reduced as a shift reduces it."""
    return apply("urem", n, n.width) if n.width & n.width - 1 else n & n.width - 1


def _rest(n: Term) -> Term:
    """The shift count `width - 1 - n`."""
    return n.like(n.width - 1) - _count(n) if n.width & n.width - 1 else ~n


def _sign(x: Term) -> Term:
    return apply("ashr", x, x.width - 1)


def _saturated(overflow: str, x: Term, y: Term, result: Term) -> Term:
    return select(compare(overflow, x, y), _sign(result) ^ 1 << x.width - 1, result)


def _nonzero_bytes(x: Term) -> Term:
    sevens = mask(x.width) // 255 * 0x7F
    tops = ((x & sevens) + sevens | x) & ~sevens
    return tops | tops - apply("lshr", tops, 7)


def _shift_pair(high: Term, low: Term, n: Term, left: bool) -> Term:
    if n.width == 1:
        return high if left else low
    if left:
        return high << n | apply("lshr", apply("lshr", low, 1), _rest(n))
    return apply("lshr", low, n) | high << 1 << _rest(n)


def _compute_float(operator: floats.Operator, width: int, *operands: int) -> int:
    from rvopt.rewrite.ieee import compute  # Few compiles need it, and fractions are slow to import.

    return compute(operator, width, *operands)


# Each takes the result's width, then the operands.
DEFINITIONS: dict[str, Callable[..., Term]] = {
    "mulhu": lambda w, x, y: _multiply_high(x, y, "zext", "zext"),
    "mulhs": lambda w, x, y: _multiply_high(x, y, "sext", "sext"),
    "mulhsu": lambda w, x, y: _multiply_high(x, y, "sext", "zext"),
    "umin": lambda w, x, y: select(compare("ult", x, y), x, y),
    "umax": lambda w, x, y: select(compare("ult", y, x), x, y),
    "smin": lambda w, x, y: select(compare("slt", x, y), x, y),
    "smax": lambda w, x, y: select(compare("slt", y, x), x, y),
    "abs": lambda w, x: (x ^ _sign(x)) - _sign(x),
    "rotl": lambda w, x, n: x << n | apply("lshr", x, n.like(w) - _count(n)),
    "rotr": lambda w, x, n: apply("lshr", x, n) | x << n.like(w) - _count(n),
    # The low 32 bits rotated, and then sign-extended.
    "rotl32": lambda w, x, n: apply("signext", x << (n & 31) | apply("lshr", x & mask(32), -n & 31), 32),
    "rotr32": lambda w, x, n: apply("signext", apply("lshr", x & mask(32), n & 31) | x << (-n & 31), 32),
    "fshl": lambda w, high, low, n: _shift_pair(high, low, n, left=True),
    "fshr": lambda w, high, low, n: _shift_pair(high, low, n, left=False),
    "signext": lambda w, x, bits: apply("ashr", x << x.like(w) - bits, x.like(w) - bits),
    "orcb": lambda w, x: _nonzero_bytes(x),
    "uaddsat": lambda w, x, y: select(compare("uaddo", x, y), x.like(-1), x + y),
    "usubsat": lambda w, x, y: select(compare("ult", x, x - y), x.like(0), x - y),
    "saddsat": lambda w, x, y: _saturated("saddo", x, y, x + y),
    "ssubsat": lambda w, x, y: _saturated("ssubo", x, y, x - y),
    "uaddo": lambda w, x, y: compare("ult", x + y, x, w),
    "saddo": lambda w, x, y: compare("slt", x + y, x, w) ^ compare("slt", y, 0, w),
    "ssubo": lambda w, x, y: compare("slt", x - y, 0, w) ^ compare("slt", x, y, w),
    "umulo": lambda w, x, y: compare("ne", apply("mulhu", x, y), 0, w),
    "smulo": lambda w, x, y: compare("ne", apply("mulhs", x, y), _sign(x * y), w),
    "high": lambda w, x: resize(apply("lshr", x, w), w),
    # How a root is used. These keep their own e-classes, where address modes and branches are chosen.
    "address": lambda w, x: x,
    "test": lambda w, x: compare("ne", x, 0, w),
}

# Of the operators on integers.
ARITY = {op: meaning.__code__.co_argcount - 1 for op, meaning in (PRIMITIVES | DEFINITIONS).items()}
PRIMITIVES |= {op: partial(_compute_float, operator) for op, operator in floats.OPERATORS.items()}
DEFINITIONS[floats.SELECT] = lambda w, c, x, y: select(c, x, y)
# Their result is 1 or 0, in any width.
COMPARISONS = frozenset({"eq", "ult", "slt", "uaddo", "saddo", "ssubo", "umulo", "smulo"})
COMMUTATIVE = frozenset(
    {"add", "mul", "and", "or", "xor", "eq", "mulhu", "mulhs", "umin", "umax", "smin", "smax"}
)
CROSS_LANE = frozenset({"splat", "lanes", "extract", "insert", "shuffle", "reduce", "bitcast"})


def define(term: Term) -> Term:
    """One step: a defined operator as simpler ones."""
    return DEFINITIONS[term.op](term.width, *term.args)


def to_primitives(term: Term, done: dict[Term, Term] | None = None) -> Term:
    """The term with every defined operator written out. `done` is a memo to share between calls."""
    memo = {} if done is None else done

    def step(each: Term) -> Term:
        if each.op not in DEFINITIONS:
            return each
        memo.update((arg, arg) for arg in each.args)
        return transform(define(each), step, memo)

    return transform(term, step, memo)
