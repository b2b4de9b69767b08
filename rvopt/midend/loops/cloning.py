"""Copies of the body of a loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rvopt.ir.effects import Call, Effect, is_plain_access
from rvopt.ir.function import Block, Branch, Edge, Jump, Terminator, edges, map_edges
from rvopt.midend.context import Context
from rvopt.midend.loops.induction import LoopView
from rvopt.rewrite.term import Term, transform


def is_simple(block: Block) -> bool:
    """Whether the block ends in a branch, and its effects are plain loads and stores."""
    return all(map(is_plain_access, block.effects)) and isinstance(block.terminator, Branch)


def may_copy(view: LoopView) -> bool:
    """Beside a call on every iteration, there is nothing to save."""

    def is_plain(effect: Effect, label: int) -> bool:
        return not view.always_runs(label) if isinstance(effect, Call) else is_plain_access(effect)

    blocks = {label: view.blocks[label] for label in view.loop.blocks}
    return (
        view.exit_count() == 1
        and all(isinstance(block.terminator, Jump | Branch) for block in blocks.values())
        and all(is_plain(each, label) for label, block in blocks.items() for each in block.effects)
    )


def clone_variable(variable: Term, context: Context) -> Term:
    """A new variable of which the same is known."""
    fresh = context.variable(variable.width, variable.name, variable.lanes)
    for facts in (context.promised, context.known):
        if variable in facts:
            facts[fresh] = facts[variable]
    return fresh


class Iteration:
    """One run from a header, with these values of its parameters and new variables for what it makes."""

    def __init__(self, header: Block, arguments: Sequence[Term], context: Context) -> None:
        self._context = context
        self._values: dict[Term, Term] = {}
        self.effects = self.enter(header, arguments)

    def enter(self, block: Block, arguments: Sequence[Term]) -> list[Effect]:
        """Goes on to a block whose dominators it has entered, and gives that block's effects."""
        self._values.update(zip(block.parameters, arguments, strict=True))
        return [self._renewed(effect.map_uses(self.value)) for effect in block.effects]

    def _renewed(self, effect: Effect) -> Effect:
        self._values.update((result, clone_variable(result, self._context)) for result in effect.defs)
        return effect.map_defs(self._values.__getitem__)

    def value(self, term: Term) -> Term:
        return transform(term, lambda same: same, self._values)

    def arguments(self, edge: Edge) -> tuple[Term, ...]:
        return tuple(map(self.value, edge.arguments))

    def terminator(self, end: Terminator, labels: Mapping[int, int]) -> Terminator:
        end = end.map_uses(self.value)
        return map_edges(end, lambda edge: Edge(labels[edge.target], self.arguments(edge)))


def duplicate_loop(view: LoopView, bindings: dict[Term, Term], goes_round: bool) -> int:
    """Copies a loop that has one exit, and gives the copy's header. Unless the copy goes round by itself, it
    leads into the loop.

    Both leave by a new block. Its parameters are added to `bindings`, as the values of the loop's terms.
    """
    context, header, dominators = view.context, view.loop.header, view.space.analyses.dominators
    blocks = {label: view.blocks[label] for label in view.loop.blocks}
    ((last, way_out),) = (
        (label, edge)
        for label, b in blocks.items()
        for edge in edges(b.terminator)
        if edge.target not in blocks
    )
    passed = [label for label in blocks if dominators.dominates(label, last)]
    defined = [
        each
        for label in passed
        for each in (*blocks[label].parameters, *(x for effect in blocks[label].effects for x in effect.defs))
    ]
    varying = list(dict.fromkeys([*defined, *filter(view.varies, view.terms(passed))]))
    after, new = context.label(), {label: context.label() for label in blocks}

    def write(labels: Mapping[int, int], back: int) -> None:
        def way(edge: Edge) -> Edge:
            if edge.target not in blocks:
                return Edge(after, tuple(map(iteration.value, varying)))
            return Edge(back if edge.target == header else labels[edge.target], iteration.arguments(edge))

        for label, block in blocks.items():
            parameters = tuple(clone_variable(each, context) for each in block.parameters)
            if label == header:
                iteration = Iteration(block, parameters, context)
            effects = iteration.effects if label == header else iteration.enter(block, parameters)
            end = map_edges(block.terminator.map_uses(iteration.value), way)
            view.blocks[labels[label]] = Block(parameters, tuple(effects), end)

    write({label: label for label in blocks}, header)
    write(new, new[header] if goes_round else header)
    bindings.update((term, context.variable(term.width, lanes=term.lanes)) for term in varying)
    view.blocks[after] = Block(tuple(bindings[term] for term in varying), (), Jump(way_out))
    return new[header]
