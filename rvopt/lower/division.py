"""Division wider than a word: by libgcc up to two words, and by shifts and subtractions beyond.

Libgcc branches on its operands, so in constant-time code the loop does all that no instruction can.
"""

from __future__ import annotations

from rvopt.ir.builder import BlockBuilder, expand_effects
from rvopt.ir.effects import Effect, Intrinsic
from rvopt.ir.function import Branch, Edge, Function, Jump, all_terms, map_operands
from rvopt.isel.strength import wide_division
from rvopt.lower.libcalls import call_routine, define, make_effects
from rvopt.midend.context import Context
from rvopt.rewrite.term import Term, apply, compare, resize, select, transform

_ROUTINES = {"udiv": "__udiv", "urem": "__umod", "sdiv": "__div", "srem": "__mod"}
_QUOTIENT_OF = {"urem": "udiv", "srem": "sdiv"}


def lower_wide_division(function: Function, context: Context) -> Function:
    if not (divisions := _divisions(function, context)):
        return function
    done: dict[Term, Term] = {}

    def cheaper(term: Term) -> Term:
        if not _needs_routine(term, context) or (context.options.constant_time and _is_count(term)):
            return term
        if term.args[1].is_const and (replacement := wide_division(term, context.target, context.options)):
            return replacement
        if term.op in _QUOTIENT_OF and (quotient := apply(_QUOTIENT_OF[term.op], *term.args)) in divisions:
            return term.args[0] - quotient * term.args[1]
        return term

    function = map_operands(function, lambda operand: transform(operand, cheaper, done))
    function = make_effects(function, _divisions(function, context), context)
    return expand_effects(function, lambda effect, builder: _expand(effect, builder, context))


def _needs_routine(term: Term, context: Context) -> bool:
    if term.op not in _ROUTINES or term.lanes:
        return False
    if term.width > context.xlen or not context.options.constant_time:
        return term.width > context.xlen
    divisor = term.args[1]
    return _is_count(term) or not context.target.has("zmmul" if divisor.is_const and divisor.value else "m")


def _is_count(term: Term) -> bool:
    """Whether it may be the count of a rotation at an odd width, where the source has no division."""
    divisor, width = term.args[1], term.width
    return term.op == "urem" and divisor.is_const and divisor.value == width and width & width - 1 != 0


def _divisions(function: Function, context: Context) -> set[Term]:
    return {term for term in all_terms(function) if _needs_routine(term, context)}


def _expand(effect: Effect, builder: BlockBuilder, context: Context) -> None:
    if not isinstance(effect, Intrinsic) or effect.name not in _ROUTINES:
        builder.add(effect)
        return
    (result,), signed = effect.results, effect.name[0] == "s"
    if result.width <= 2 * context.xlen and not context.options.constant_time:
        call_routine(_ROUTINES[effect.name], effect, "sext" if signed else "zext", builder, context)
        return
    x, y = effect.operands
    magnitudes = (apply("abs", each) if signed else each for each in (x, y))
    quotient, remainder = _long_division(*magnitudes, builder=builder, context=context)
    value, sign = (remainder, x) if effect.name in _QUOTIENT_OF else (quotient, x ^ y)
    if signed:
        sign = apply("ashr", sign, sign.width - 1)
        value = (value ^ sign) - sign
    define(result, value, builder, context)


def _long_division(
    dividend: Term, divisor: Term, *, builder: BlockBuilder, context: Context
) -> tuple[Term, Term]:
    """A loop that moves the dividend's bits into the remainder, and the quotient's bits in behind them."""
    width, loop, done = dividend.width, context.label(), context.label()
    bits, remainder, rounds = context.variable(width), context.variable(width), context.variable()
    builder.end(Jump(Edge(loop, (dividend, dividend.like(0), context.word(width)))))
    builder.start(loop, bits, remainder, rounds)
    # The remainder has no more bits than there have been rounds, so none is shifted out.
    grown = remainder << 1 | apply("lshr", bits, width - 1)
    short = compare("ult", grown, divisor)
    after = bits << 1 | resize(short ^ 1, width), select(short, grown, grown - divisor)
    builder.end(Branch(compare("ne", rounds + -1, 0), Edge(loop, (*after, rounds + -1)), Edge(done)))
    builder.start(done)
    return after
