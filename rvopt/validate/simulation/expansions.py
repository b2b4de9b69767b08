"""Lemmas for the operators that a compiler expands into long formulas, whose form the solver cannot undo.

Where the code lacks such an operator, the source's is written out the same way. Each formula is proved first.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache

from rvopt.isel.memo import is_proved
from rvopt.isel.rulebook import machine_rules
from rvopt.isel.strength.counting import populations
from rvopt.isel.strength.wide import proved_form
from rvopt.rewrite.term import Term, apply, mask, resize, substitute, var, variables
from rvopt.verify.canonical.products import COUNTS, DIVISIONS
from rvopt.verify.canonical.value import Value

_QUOTIENTS = {"urem": "udiv", "srem": "sdiv"}
_ROUNDINGS = frozenset(
    f"{kind}.{action}"
    for kind in ("f32", "f64")
    for action in ("trunc", "floor", "ceil", "round", "roundeven", "rint")
)
_EFFORT = 10  # For a rounding rule, as a multiple of the prover's usual budget.
EXPANDED = frozenset((*COUNTS, *DIVISIONS, *_ROUNDINGS))


class Expansions:
    def __init__(self, code: Iterable[Term], word: int) -> None:
        self._word, self._kept, self._constants = word, set[tuple[str, bool]](), set[int]()
        for term in code:
            if term.op in EXPANDED and not (term.op in DIVISIONS and variables(term.args[1])):
                self._kept.add((term.op, term.op in DIVISIONS and term.width > word))
            elif term.is_const:
                self._constants.add(term.value & mask(32))

    def of(self, term: Term, args: Sequence[Value]) -> Term | None:
        """Over the variable `operand(term)`."""
        op, x, is_wide = term.op, operand(term), term.width > self._word
        if (op, op in DIVISIONS and is_wide) in self._kept or args[0].is_const:
            return None
        if op in _ROUNDINGS:
            return _by_rule(term.with_args([x]))
        if op in COUNTS:
            multiplies = 0x01010101 in self._constants
            return (
                _count(op, term.width, args[0].unsigned_bits, multiplies)
                if term.width == self._word
                else None
            )
        if not args[1].is_const or not args[1].data:
            return None
        if is_wide:
            return (
                proved_form(apply(op, x, args[1].data), self._word) if term.width <= 2 * self._word else None
            )
        return x - apply(_QUOTIENTS[op], x, args[1].data) * args[1].data if op in _QUOTIENTS else None


def operand(term: Term) -> Term:
    return var("x", term.args[0].width)


@cache
def _by_rule(term: Term) -> Term | None:
    rules = (each for each in machine_rules() if each.kind == "expand" and each.root_operator == term.op)
    instances = (each for rule in rules for _, each in rule.instances([term.width]))
    return next(
        (x.right for x in instances if x.left is term and is_proved(term, x.right, effort=_EFFORT)), None
    )


@cache
def _count(op: str, width: int, bits: int, multiplies: bool) -> Term | None:
    """For an operand of so many bits."""
    x = var("x", width)
    narrow = resize(resize(x, bits), width)
    if op == "popcount":
        forms = list(populations(x, bits))
        form = forms[-2 if multiplies and bits > 16 else 0 if bits <= 4 else -1]
    elif op == "ctz":
        form = apply("popcount", ~x & x + -1)
    else:
        size, smeared = max(8, 1 << (bits - 1).bit_length()), x
        for level in range(size.bit_length() - 1):
            smeared |= apply("lshr", smeared, 1 << level)
        form = apply("popcount", ~smeared & mask(size)) + (width - size)
    return form if is_proved(apply(op, narrow), substitute(form, {x: narrow})) else None
