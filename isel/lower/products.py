"""Double-word products on a target with no multiplier: shifts and additions, or one call of libgcc.

Cut into words, such a product would take six calls.
"""

from __future__ import annotations

from isel.lower.context import Context, Writer, all_terms, expand_effects
from isel.lower.routines import anchor, call_routine
from isel.lower.shape import Shape
from isel.strength import wide_chain
from rewrite.function import Effect, Function, Intrinsic, map_operands, operands
from rewrite.term import Term, mask, postorder, transform


def lower_wide_products(function: Function, context: Context) -> Function:
    if context.target.has("zmmul") or not _products(function, context):
        return function
    done: dict[Term, Term] = {}

    def chained(term: Term) -> Term:
        if not _needs_high_word(term, context.xlen):
            return term
        x, factor = sorted(term.args, key=lambda arg: arg.is_const)
        return (wide_chain(x, factor, context.options) if factor.is_const else None) or x * factor

    function = map_operands(function, lambda operand: transform(operand, chained, done))
    if context.options.constant_time:
        return function
    calls = _products(function, context)
    if not context.for_size:  # The routine goes bit by bit, so in a loop even a long chain is faster.
        blocks = (function.blocks[label] for label in Shape(function).loops.innermost)
        in_loops = postorder(operand for block in blocks for operand in operands(block))
        calls -= {term for term in in_loops if term in calls and term.args[1].is_const}

    def expand(effect: Effect, writer: Writer) -> None:
        if isinstance(effect, Intrinsic) and effect.name == "mul":
            call_routine("__mul", effect, "zext", writer, context)
        else:
            writer.add(effect)

    return expand_effects(anchor(function, calls, context), expand)


def _products(function: Function, context: Context) -> set[Term]:
    """Those whose high word is both used and hard to get."""
    used = {operand for block in function.blocks.values() for operand in operands(block)}
    for term in all_terms(function):
        if term.op != "trunc" or term.width > context.xlen:
            used.update(term.args)
    return {term for term in used if _needs_high_word(term, context.xlen)}


def _needs_high_word(term: Term, xlen: int) -> bool:
    if term.op != "mul" or term.lanes or not xlen < term.width <= 2 * xlen:
        return False
    if any(arg.is_const and not arg.value & mask(xlen) for arg in term.args):
        return False
    return sum(map(_bits, term.args)) > xlen


def _bits(term: Term) -> int:
    if term.is_const:
        return term.value.bit_length()
    return term.args[0].width if term.op == "zext" else term.width
