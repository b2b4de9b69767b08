"""Turns pure operations into effects, so that they can become library calls or loops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.builder import BlockBuilder
from rvopt.ir.effects import Effect, Intrinsic, located
from rvopt.ir.function import Block, Edge, Function, Jump, all_terms, edges, map_edges
from rvopt.lower.code_motion import CodeMotion
from rvopt.midend.context import Context
from rvopt.midend.split_edges import insert_preheaders, redirected
from rvopt.rewrite.term import Term, compare, postorder, resize

Maker = Callable[[Term, Term], Effect]  # The effect that computes a term into a variable.


def make_effects(
    function: Function, chosen: set[Term], context: Context, make: Maker | None = None
) -> Function:
    """Turns each chosen term into an intrinsic, just before the first step on each path that needs it.

    Terms that cannot trap come with `make`. They go where code motion would put them.
    """
    return _EffectMaker(insert_preheaders(function, context), chosen, context, make).run()


def call_routine(
    stem: str, effect: Intrinsic, extension: str, builder: BlockBuilder, context: Context
) -> None:
    """Computes the intrinsic by one of libgcc's routines on double words."""
    (result,), value = effect.results, context.variable(2 * context.xlen)
    arguments = (resize(each, value.width, extension) for each in effect.operands)
    call = context.library_call(stem + ("di3" if context.xlen == 32 else "ti3"), value, *arguments)
    if value.width == result.width:
        builder.add(replace(call, results=(replace(call.results[0], term=result),), tail="may"))
    else:
        builder.add(call)
        define(result, value, builder, context)


def define(variable: Term, value: Term, builder: BlockBuilder, context: Context) -> None:
    rest = context.label()
    builder.end(Jump(Edge(rest, (resize(value, variable.width),))))
    builder.start(rest, variable)


class _EffectMaker:
    def __init__(self, function: Function, chosen: set[Term], context: Context, make: Maker | None) -> None:
        self.context, self.chosen, self.make = context, chosen, make
        self.dependent: set[Term] = set()
        for term in all_terms(function):
            if term in self.chosen or not self.dependent.isdisjoint(term.args):
                self.dependent.add(term)
        blocks = dict(function.blocks)
        for label, block in function.blocks.items():
            ways = edges(block.terminator)
            for edge in ways if len(ways) > 1 else ():
                if not self.dependent.isdisjoint(edge.arguments):
                    blocks[detour := context.label()] = Block((), (), Jump(edge))
                    blocks[label] = redirected(blocks[label], {edge: Edge(detour)})
        self.function = replace(function, blocks=blocks)
        self.analyses = CfgAnalyses(self.function)
        self.earliest = self.analyses.earliest(function, all_terms(function))
        self.effects: dict[int, list[Effect]] = {label: [] for label in blocks}
        self.made: dict[Term, tuple[int, Term]] = {}  # A term's new form, and the block from which it holds.
        self.label = function.entry
        self.location: int | None = None
        self.homed: dict[int, list[Term]] = {label: [] for label in blocks}
        motion = CodeMotion(self.function, self.analyses, context.for_size) if make else None
        for term in motion.terms if motion else ():
            for label in motion.homes[term] if motion and term in chosen else ():
                self.homed[label].append(term)

    def run(self) -> Function:
        blocks = dict(self.function.blocks)
        for label in self.analyses.dominators.preorder:
            self.label = label
            block = blocks[self.label]
            for effect in block.effects:
                self.location = effect.location
                self.effects[self.label].append(effect.map_uses(self._rewritten))
            self.location = block.terminator.location
            for term in self.homed[label]:
                self._rewritten(term)
            end = map_edges(
                block.terminator.map_uses(self._rewritten),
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
        return term in self.made and self.analyses.dominators.dominates(self.made[term][0], self.label)

    def _rewritten(self, operand: Term) -> Term:
        dominators = self.analyses.dominators
        for term in postorder([operand], self):
            parts = [
                self.made.get(arg) or (self.earliest.get(arg, self.function.entry), arg) for arg in term.args
            ]
            home = max((block for block, _ in parts), key=dominators.depth.__getitem__)
            value = term.with_args([new for _, new in parts])
            if term in self.chosen and self.make:
                home, computed, value = self.label, value, self.context.variable(term.width)
                self.effects[home].append(located(self.make(computed, value), self.location))
            elif term in self.chosen:
                is_exact = self.context.options.constant_time
                home = (self.analyses.anticipated if is_exact else self.analyses.hoisted)(self.label, home)
                left, right = value.args
                if home != self.label and term.op != "mul" and not is_exact:
                    # The loop might not have divided, and libgcc may trap on zero.
                    right |= compare("eq", right, 0, right.width)
                value = self.context.variable(term.width)
                self.effects[home].append(Intrinsic(term.op, (value,), (left, right), location=self.location))
            self.made[term] = home, value
        return self.made[operand][1] if operand in self.dependent else operand
