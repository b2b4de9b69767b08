"""In constant-time code, the source's multiplications and divisions become effects.

No algebra then changes their operands, and no pass moves them to a path that did not have them.
The selector gets no multiplier or divider, so it cannot add one.
"""

from __future__ import annotations

from collections.abc import Callable

from rvopt.ir.function import Function, all_terms, map_operands
from rvopt.isel import strength
from rvopt.isel.riscv.costs import MNEMONICS, Costs
from rvopt.isel.riscv.target import Options
from rvopt.lower.libcalls import make_effects
from rvopt.midend.context import Context
from rvopt.rewrite.facts import Analysis
from rvopt.rewrite.term import Term, postorder, transform

_DIVISIONS = ("udiv", "sdiv", "urem", "srem")


def pin_arithmetic(function: Function, context: Context) -> Function:
    """For a function of words. A division by a constant becomes a multiplication first, at every level."""
    if not context.options.constant_time:
        return function
    costs, analysis = Costs(context.target, Options("speed", level=1)), Analysis({})

    def reduced(term: Term) -> Term:
        forms = strength.alternatives(term, analysis, costs) if term.op in _DIVISIONS else []
        return next((form for form in forms if not _divides(form, term.args[0])), term)

    function = _rewritten(function, reduced)
    chosen = {term for term in all_terms(function) if term.op in MNEMONICS}
    return make_effects(function, chosen, context) if chosen else function


def expand_products(function: Function, context: Context) -> Function:
    """The products with constants that the loop passes made become shifts and additions."""
    if not context.options.constant_time:
        return function

    def chained(term: Term) -> Term:
        is_scaling = term.op == "mul" and term.args[1].is_const
        return (strength.chain(term.args[0], term.args[1], None) if is_scaling else None) or term

    return _rewritten(function, chained)


def _divides(form: Term, operand: Term) -> bool:
    return any(term.op in _DIVISIONS for term in postorder([form], (operand, *operand.args)))


def _rewritten(function: Function, step: Callable[[Term], Term]) -> Function:
    done: dict[Term, Term] = {}
    return map_operands(function, lambda operand: transform(operand, step, done))
