"""Constant folding in the e-graph: each operator as a formula over egglog's unbounded integers.

A formula is a term so wide that it never overflows. The prover reads that term, and `BigIntText` prints it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rvopt.rewrite.claim import Claim
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.operators import PRIMITIVES, to_primitives
from rvopt.rewrite.term import Term, apply, const, mask, postorder, resize, transform, var

UNBOUNDED = 1024


def _is_zero(w: int, x: Term) -> Term:
    return _is_negative(w, x - 1)


def _is_negative(w: int, x: Term) -> Term:
    return apply("ashr", x, w) & 1


def biased(w: int, x: Term) -> Term:
    """The signed value plus half the range, which orders as the signed value does."""
    half = x.like(1 << w - 1)
    if x.is_const:
        return x.like(x.value ^ half.value)
    return x.args[0] if x.op == "xor" and x.args[1] is half else x ^ half


def _signed(w: int, x: Term) -> Term:
    return biased(w, x) - (1 << w - 1)


def _count(w: int, n: Term) -> Term:
    return n.like(n.value % w) if n.is_const else apply("srem", n, w) if w & w - 1 else n & w - 1


def _bit_length(x: Term) -> Term:
    return x.like(x.width) - apply("clz", x)


def _fields(w: int, size: int) -> int:
    """A mask of every other field of `size` bits."""
    return sum(mask(size) << start for start in range(0, w, 2 * size))


def _popcount(w: int, x: Term) -> Term:
    for size in (1 << step for step in range((w - 1).bit_length())):
        x = (x & _fields(w, size)) + (apply("ashr", x, size) & _fields(w, size))
    return x


def _reverse(w: int, x: Term, smallest: int) -> Term:
    whole = 1 << (w - 1).bit_length()
    for size in (1 << step for step in range(smallest.bit_length() - 1, whole.bit_length() - 1)):
        x = (x & _fields(whole, size)) << size | apply("ashr", x, size) & _fields(whole, size)
    return apply("ashr", x, whole - w)


def _arithmetic_shift(w: int, x: Term, n: Term) -> Term:
    return apply("lshr", biased(w, x), n) - apply("lshr", x.like(1 << w - 1), n)


# Each takes the width of the last operand (of a select, the first) and the unsigned operands.
# True says that the result needs masking.
FORMULAS: dict[str, tuple[Callable[..., Term], bool]] = {
    "add": (lambda w, x, y: x + y, True),
    "sub": (lambda w, x, y: x - y, True),
    "mul": (lambda w, x, y: x * y, True),
    "and": (lambda w, x, y: x & y, False),
    "or": (lambda w, x, y: x | y, False),
    "xor": (lambda w, x, y: x ^ y, False),
    "shl": (lambda w, x, n: x << _count(w, n), True),
    "lshr": (lambda w, x, n: apply("lshr", x, _count(w, n)), False),
    "ashr": (lambda w, x, n: _arithmetic_shift(w, x, _count(w, n)), True),
    "udiv": (lambda w, x, y: apply("sdiv", x, y + _is_zero(w, y)) | -_is_zero(w, y), True),
    "urem": (lambda w, x, y: apply("srem", x, y + (_is_zero(w, y) << w)), False),
    "sdiv": (
        lambda w, x, y: apply("sdiv", _signed(w, x), _signed(w, y) + _is_zero(w, y)) | -_is_zero(w, y),
        True,
    ),
    "srem": (lambda w, x, y: apply("srem", _signed(w, x), _signed(w, y) + (_is_zero(w, y) << w)), True),
    "eq": (lambda w, x, y: _is_zero(w, x if y is y.like(0) else x ^ y), False),
    "ult": (lambda w, x, y: _is_negative(w, x - y), False),
    "slt": (lambda w, x, y: _is_negative(w, biased(w, x) - biased(w, y)), False),
    "select": (lambda w, c, x, y: x ^ (x ^ y) & -_is_zero(w, c), False),
    "zext": (lambda w, x: x, False),
    "sext": (_signed, True),
    "trunc": (lambda w, x: x, True),
    "concat": (lambda w, high, low: high << w | low, False),
    "clz": (lambda w, x: x.like(w) - _bit_length(x), False),
    "ctz": (lambda w, x: _bit_length(x - 1 & (x ^ mask(w))), False),
    "popcount": (_popcount, False),
    "bswap": (lambda w, x: _reverse(w, x, 8), False),
    "bitreverse": (lambda w, x: _reverse(w, x, 1), False),
}


def _formula(term: Term, operands: Sequence[Term]) -> Term:
    formula, overflows = FORMULAS[term.op]
    result = formula(term.args[0 if term.op == "select" else -1].width, *operands)
    return result & mask(term.width) if overflows else result


def folding_claim(op: str, width: int) -> Claim:
    """That an operator's formula gives what the operator does."""
    operands = tuple(var(name, width) for name in "xyz"[: PRIMITIVES[op].__code__.co_argcount - 1])
    result_width = {"zext": 2 * width, "sext": 2 * width, "concat": 2 * width, "trunc": width // 2}.get(
        op, width
    )
    term, room = Term(op, result_width, operands), 2 * width + 2
    formula = _formula(term, [resize(operand, room) for operand in operands])
    return Claim(resize(term, room), formula, const(1, 1), f"{width} bits")


_SIGNS = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^", "sdiv": "/", "srem": "%"}


def literal(value: int) -> str:
    return f"(bigint {value})" if abs(value) < 1 << 62 else f'(from-string "{value}")'


def integer(name: str) -> Term:
    return var(name, UNBOUNDED)


class BigIntText:
    """Prints one rule's formulas. `inputs` has a formula for each constant that the rule is told."""

    def __init__(self, inputs: dict[Term, Term], prefix: str) -> None:
        self._prefix = prefix
        self._formulas = dict(inputs)
        self._written_out = {term: term for term in inputs}
        self._folded = dict(self._written_out)
        self._names: dict[Term, str] = {}

    def formula(self, term: Term) -> Term:
        term = transform(to_primitives(term, self._written_out), fold, self._folded)
        for each in postorder([term], self._formulas):
            operands = [self._formulas[arg] for arg in each.args]
            self._formulas[each] = _formula(each, operands) if operands else const(each.value, UNBOUNDED)
        return self._formulas[term]

    def text(self, formula: Term, bind: Callable[[str, str], None]) -> str:
        """An egglog expression. `bind` is told of each part that is used twice, with a name for it."""
        parts = postorder([formula], self._names)
        uses: dict[Term, int] = {}
        for part in parts:
            for arg in part.args:
                uses[arg] = uses.get(arg, 0) + 1
        texts = dict(self._names)
        for part in parts:
            texts[part] = _print(part, [texts[arg] for arg in part.args])
            if part.args and uses.get(part, 0) > 1 and part.op != "clz":
                name = self._names[part] = f"{self._prefix}{len(self._names)}"
                bind(name, texts[part])
                texts[part] = name
        return texts[formula]


def _print(term: Term, operands: list[str]) -> str:
    if not operands:
        return literal(term.signed_value) if term.is_const else term.name
    if term.op == "clz":
        return f"(- {literal(UNBOUNDED)} (bits {operands[0]}))"
    if term.op == "sub" and term.args[0] is term.like(UNBOUNDED) and term.args[1].op == "clz":
        return operands[1][len(f"(- {literal(UNBOUNDED)} ") : -1]
    if term.op in _SIGNS:
        return f"({_SIGNS[term.op]} {operands[0]} {operands[1]})"
    if term.args[1].is_const:
        return f"({'<<' if term.op == 'shl' else '>>'} {operands[0]} {term.args[1].value})"
    # egglog shifts only by a machine integer. What is shifted right by a variable is never negative.
    power = f"(numer (pow (bigrat (bigint 2) (bigint 1)) (bigrat {operands[1]} (bigint 1))))"
    return f"({'*' if term.op == 'shl' else '/'} {operands[0]} {power})"
