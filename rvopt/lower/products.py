"""Double-word products on a target with no multiplier: shifts and additions, or one call of libgcc.

Cut into words, such a product would take six calls. Libgcc branches on its operands, so constant-time code
has a loop of fixed length instead, at any width.
"""

from __future__ import annotations

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.builder import BlockBuilder, expand_effects
from rvopt.ir.effects import Effect, Intrinsic
from rvopt.ir.function import Branch, Edge, Function, Jump, all_terms, map_operands, operands
from rvopt.isel.strength import chain, wide_chain
from rvopt.lower.libcalls import call_routine, define, make_effects
from rvopt.midend.context import Context
from rvopt.rewrite import operators
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, apply, compare, mask, postorder, resize, select, transform

_BY_PRODUCTS = ("mulhu", "mulhs", "mulhsu", "umulo", "smulo")
# In constant-time code, the most shifts and additions that stand for each.
_STEPS_FOR_A_MULTIPLY, _STEPS_FOR_A_LOOP = 4, 16


def lower_wide_products(function: Function, context: Context) -> Function:
    if context.options.constant_time:
        return _in_constant_time(function, context)
    if context.target.has("zmmul") or not _products(function, context):
        return function
    done: dict[Term, Term] = {}

    def chained(term: Term) -> Term:
        if not _needs_high_word(term, context.xlen):
            return term
        x, factor = sorted(term.args, key=lambda arg: arg.is_const)
        return (wide_chain(x, factor, context.options) if factor.is_const else None) or x * factor

    function = map_operands(function, lambda operand: transform(operand, chained, done))
    calls = _products(function, context)
    if not context.for_size:  # The routine goes bit by bit, so in a loop even a long chain is faster.
        blocks = (function.blocks[label] for label in CfgAnalyses(function).loops.innermost)
        in_loops = postorder(operand for block in blocks for operand in operands(block))
        calls -= {term for term in in_loops if term in calls and term.args[1].is_const}

    def expand(effect: Effect, builder: BlockBuilder) -> None:
        if isinstance(effect, Intrinsic) and effect.name == "mul":
            call_routine("__mul", effect, "zext", builder, context)
        else:
            builder.add(effect)

    return expand_effects(make_effects(function, calls, context), expand)


def _in_constant_time(function: Function, context: Context) -> Function:
    done: dict[Term, Term] = {}
    can_multiply = context.target.has("zmmul")

    def step(term: Term) -> Term:
        if term.op in _BY_PRODUCTS and not can_multiply:
            done.update((arg, arg) for arg in term.args)
            return transform(operators.define(term), step, done)
        if term.op != "mul":
            return term
        x, y = sorted(map(fold, term.args), key=lambda arg: arg.is_const)
        if y.is_const and (shifts := chain(x, y, _longest_chain(y, context))):
            return shifts
        if not can_multiply:
            return x * y
        # The rest of a narrow operand's register may hold other data, which the multiplier must not see.
        width = max(context.xlen, 1 << (term.width - 1).bit_length())
        return resize(fold(resize(x, width, "sext")) * fold(resize(y, width, "sext")), term.width)

    def expand(effect: Effect, builder: BlockBuilder) -> None:
        if isinstance(effect, Intrinsic) and effect.name == "mul":
            product = _long_multiplication(*effect.operands, builder=builder, context=context)
            define(effect.results[0], product, builder, context)
        else:
            builder.add(effect)

    function = map_operands(function, lambda operand: transform(operand, step, done))
    if can_multiply or not (products := {term for term in all_terms(function) if term.op == "mul"}):
        return function
    return expand_effects(make_effects(function, products, context), expand)


def _longest_chain(factor: Term, context: Context) -> int | None:
    if factor.value == mask(factor.width) // 255:  # It fills a word for memset, and is not the source's.
        return None
    if context.target.has("zmmul"):
        return _STEPS_FOR_A_MULTIPLY if factor.width <= context.xlen else _STEPS_FOR_A_MULTIPLY // 2
    return None if abs(factor.signed_value) >> 32 == 0 else _STEPS_FOR_A_LOOP


def _long_multiplication(*operands: Term, builder: BlockBuilder, context: Context) -> Term:
    """A loop with one iteration for each bit of the shorter operand."""
    short, long = sorted(operands, key=_bits)
    count, loop, done = max(_bits(short), 1), context.label(), context.label()
    held = min(short.width, max(count, context.xlen))
    total, addend = context.variable(long.width), context.variable(long.width)
    bits, rounds = context.variable(held), context.variable()
    builder.end(Jump(Edge(loop, (long.like(0), long, resize(short, held), context.word(count)))))
    builder.start(loop, total, addend, bits, rounds)
    grown = total + select(resize(bits, 1), addend, 0)
    again = Edge(loop, (grown, addend + addend, apply("lshr", bits, 1), rounds + -1))
    builder.end(Branch(compare("ne", rounds + -1, 0), again, Edge(done)))
    builder.start(done)
    return grown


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
