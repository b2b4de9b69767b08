"""Division wider than a word: by libgcc up to two words, and by shifts and subtractions beyond."""

from __future__ import annotations

from dataclasses import replace

from isel.lower.context import Context, Writer, all_terms, expand_effects
from isel.lower.edges import add_entrances, redirected
from isel.lower.shape import Shape
from isel.strength import wide_division
from rewrite.errors import UnsupportedError
from rewrite.function import (
    Block,
    Branch,
    Edge,
    Effect,
    Function,
    Intrinsic,
    Jump,
    edges,
    map_edges,
    map_operands,
    map_own_operands,
)
from rewrite.term import Term, apply, compare, postorder, resize, select, transform

_ROUTINES = {"udiv": "__udiv", "urem": "__umod", "sdiv": "__div", "srem": "__mod"}
_QUOTIENT_OF = {"urem": "udiv", "srem": "sdiv"}


def lower_wide_division(function: Function, context: Context) -> Function:
    if not (divisions := _divisions(function, context)):
        return function
    done: dict[Term, Term] = {}

    def cheaper(term: Term) -> Term:
        if not _is_wide_division(term, context):
            return term
        if term.args[1].is_const and (replacement := wide_division(term, context.target, context.options)):
            return replacement
        if term.op in _QUOTIENT_OF and (quotient := apply(_QUOTIENT_OF[term.op], *term.args)) in divisions:
            return term.args[0] - quotient * term.args[1]
        return term

    function = map_operands(function, lambda operand: transform(operand, cheaper, done))
    if _divisions(function, context) and context.options.constant_time:
        raise UnsupportedError("--constant-time: division wider than a word needs a routine that branches")
    function = _Anchoring(add_entrances(function, context), context).run()
    return expand_effects(function, lambda effect, writer: _expand(effect, writer, context))


def _is_wide_division(term: Term, context: Context) -> bool:
    return term.op in _ROUTINES and term.width > context.xlen and not term.lanes


def _divisions(function: Function, context: Context) -> set[Term]:
    return {term for term in all_terms(function) if _is_wide_division(term, context)}


class _Anchoring:
    """Turns each division into an effect, just before the first step on each path that needs it."""

    def __init__(self, function: Function, context: Context) -> None:
        self.context = context
        self.divisions = _divisions(function, context)
        self.dependent: set[Term] = set()
        for term in all_terms(function):
            if term in self.divisions or not self.dependent.isdisjoint(term.args):
                self.dependent.add(term)
        blocks = dict(function.blocks)
        for label, block in function.blocks.items():
            ways = edges(block.terminator)
            for edge in ways if len(ways) > 1 else ():
                if not self.dependent.isdisjoint(edge.arguments):
                    blocks[detour := context.label()] = Block((), (), Jump(edge))
                    blocks[label] = redirected(blocks[label], {edge: Edge(detour)})
        self.function = replace(function, blocks=blocks)
        self.shape = Shape(self.function)
        self.earliest = self.shape.earliest(function, all_terms(function))
        self.effects: dict[int, list[Effect]] = {label: [] for label in blocks}
        self.made: dict[Term, tuple[int, Term]] = {}  # A term's new form, and the block from which it holds.
        self.label = function.entry

    def run(self) -> Function:
        blocks = dict(self.function.blocks)
        for label in self.shape.dominators.preorder:
            self.label = label
            block = blocks[self.label]
            for effect in block.effects:
                self.effects[self.label].append(map_own_operands(effect, self._rewritten))
            end = map_edges(
                map_own_operands(block.terminator, self._rewritten),
                lambda edge: Edge(edge.target, tuple(map(self._rewritten, edge.arguments))),
            )
            blocks[self.label] = replace(block, terminator=end)
        blocks = {
            label: replace(block, effects=tuple(self.effects[label])) for label, block in blocks.items()
        }
        return replace(self.function, blocks=blocks)

    def __contains__(self, term: object) -> bool:
        """Whether the term needs no more work in this block."""
        if not isinstance(term, Term) or term not in self.dependent:
            return True
        return term in self.made and self.shape.dominators.dominates(self.made[term][0], self.label)

    def _rewritten(self, operand: Term) -> Term:
        dominators = self.shape.dominators
        for term in postorder([operand], self):
            parts = [
                self.made.get(arg) or (self.earliest.get(arg, self.function.entry), arg) for arg in term.args
            ]
            home = max((block for block, _ in parts), key=dominators.depth.__getitem__)
            value = term.with_args([new for _, new in parts])
            if term in self.divisions:
                home = self.shape.hoisted(self.label, home)
                dividend, divisor = value.args
                if home != self.label:  # The loop might not have divided, and libgcc may trap on zero.
                    divisor |= compare("eq", divisor, 0, divisor.width)
                value = self.context.variable(term.width)
                self.effects[home].append(Intrinsic(term.op, (value,), (dividend, divisor)))
            self.made[term] = home, value
        return self.made[operand][1] if operand in self.dependent else operand


def _expand(effect: Effect, writer: Writer, context: Context) -> None:
    if not isinstance(effect, Intrinsic) or effect.name not in _ROUTINES:
        writer.add(effect)
        return
    (result,), signed = effect.results, effect.name[0] == "s"
    if result.width <= 2 * context.xlen:
        value = context.variable(2 * context.xlen)
        arguments = (resize(each, value.width, "sext" if signed else "zext") for each in effect.operands)
        routine = _ROUTINES[effect.name] + ("di3" if context.xlen == 32 else "ti3")
        call = context.library_call(routine, value, *arguments)
        if value.width == result.width:
            writer.add(replace(call, results=(replace(call.results[0], term=result),), tail="may"))
            return
        writer.add(call)
    else:
        x, y = effect.operands
        magnitudes = (apply("abs", each) if signed else each for each in (x, y))
        quotient, remainder = _long_division(*magnitudes, writer=writer, context=context)
        value, sign = (remainder, x) if effect.name in _QUOTIENT_OF else (quotient, x ^ y)
        if signed:
            sign = apply("ashr", sign, sign.width - 1)
            value = (value ^ sign) - sign
    rest = context.label()
    writer.end(Jump(Edge(rest, (resize(value, result.width),))))
    writer.start(rest, result)


def _long_division(dividend: Term, divisor: Term, *, writer: Writer, context: Context) -> tuple[Term, Term]:
    """A loop that moves the dividend's bits into the remainder, and the quotient's bits in behind them."""
    width, loop, done = dividend.width, context.label(), context.label()
    bits, remainder, rounds = context.variable(width), context.variable(width), context.variable()
    writer.end(Jump(Edge(loop, (dividend, dividend.like(0), context.word(width)))))
    writer.start(loop, bits, remainder, rounds)
    # The remainder has no more bits than there have been rounds, so none is shifted out.
    grown = remainder << 1 | apply("lshr", bits, width - 1)
    short = compare("ult", grown, divisor)
    after = bits << 1 | resize(short ^ 1, width), select(short, grown, grown - divisor)
    writer.end(Branch(compare("ne", rounds + -1, 0), Edge(loop, (*after, rounds + -1)), Edge(done)))
    writer.start(done)
    return after
