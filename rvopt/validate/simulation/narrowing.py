"""Computes in 32 bits what a 64-bit machine computes only for its low word.

The form of a long chain of shifts and sums depends on the width at which it was built.
"""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.function import map_operands
from rvopt.rewrite.term import Term, apply, const, resize, transform
from rvopt.validate.simulation.located import Located

_WORD = 32
_FROM_LOW_BITS = frozenset(("add", "sub", "mul", "and", "or", "xor"))


def narrowed(located: Located) -> Located:
    done: dict[Term, Term] = {}
    lows: dict[Term, Term] = {}

    def low(term: Term) -> Term:
        if term not in lows:
            lows[term] = pushed_down(term)
        return lows[term]

    def pushed_down(term: Term) -> Term:
        args = term.args
        if term.is_const:
            return const(term.value, _WORD)
        if term.op in _FROM_LOW_BITS:
            return apply(term.op, low(args[0]), low(args[1]))
        if term.op == "shl" and args[1].is_const and args[1].value < _WORD:
            return low(args[0]) << args[1].value
        if term.op in ("zext", "sext") and args[0].width == _WORD:
            return args[0]
        number = args[-1].value if args and args[-1].is_const else -1
        if term.op == "signext" and number == _WORD:
            return low(args[0])
        if (
            term.op in ("ashr", "lshr")
            and number == _WORD
            and args[0].op == "shl"
            and args[0].args[1] is args[1]
        ):
            return low(args[0].args[0])
        return resize(term, _WORD)

    def rewritten(term: Term) -> Term:
        if not term.args or (x := term.args[0]).width != 2 * _WORD or term.lanes:
            return term
        number = term.args[-1].value if term.args[-1].is_const else -1
        if term.op == "trunc" and term.width <= _WORD:
            return resize(low(x), term.width)
        reads_low_word = (
            term.op in ("rotl32", "rotr32")
            or (term.op == "signext" and 0 < number <= _WORD)
            or (term.op == "shl" and _WORD <= number < 2 * _WORD)
            or (term.op == "and" and 0 <= number < 1 << _WORD)
        )
        return term.with_args((resize(low(x), x.width), *term.args[1:])) if reads_low_word else term

    return replace(
        located, function=map_operands(located.function, lambda term: transform(term, rewritten, done))
    )
