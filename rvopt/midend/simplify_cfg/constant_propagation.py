"""Folds constants through terms, branches and the block parameters that can have only one value."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from rvopt.ir.cfg import predecessors, reverse_postorder, successors
from rvopt.ir.function import (
    Block,
    Branch,
    Edge,
    Function,
    Jump,
    Switch,
    Terminator,
    Unreachable,
    edges,
    map_block_operands,
    map_edges,
)
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, compare, resize


def invert(bit: Term) -> Term:
    return bit.args[0] if _is_inverted(bit) else fold(bit ^ 1)


def _is_inverted(term: Term) -> bool:
    return term.width == 1 and term.op == "xor" and term.args[1].is_const and term.args[1].value == 1


def _select(term: Term) -> Term:
    condition, then, otherwise = term.args
    if condition.is_const or then is otherwise:
        return then if condition.value else otherwise
    if _is_inverted(condition):
        condition, then, otherwise = condition.args[0], otherwise, then
    if then.op == "select" and then.args[0] is condition:
        then = then.args[1]
    if otherwise.op == "select" and otherwise.args[0] is condition:
        otherwise = otherwise.args[2]
    if condition.width == 1 and condition.lanes == term.lanes:
        if then.is_const and otherwise.is_const and then.value + otherwise.value == 1:
            return resize(condition if then.value else invert(condition), term.width)
        if term.width == 1 and then.is_const:
            return condition | otherwise if then.value else invert(condition) & otherwise
        if term.width == 1 and otherwise.is_const:
            return invert(condition) | then if otherwise.value else condition & then
    return term.with_args((condition, then, otherwise))


def simplify_step(term: Term) -> Term:
    """The few local steps that expose constant conditions. Algebra is the e-graph's.

    `claims.py` has a term for each case, which `rvopt verify-rules` proves.
    """
    if not term.args:
        return term
    first, last = term.args[0], term.args[-1]
    if term.op == "select":
        return _select(term)
    if term.op == "trunc" and first.op in ("zext", "sext"):
        return resize(first.args[0], term.width, first.op)
    if not last.is_const:
        return term
    if _is_inverted(term):
        return invert(first)
    if (
        term.op == "eq"
        and term.width == 1
        and not last.value
        and first.op == "zext"
        and first.args[0].width == 1
    ):
        return invert(first.args[0])
    return fold(term)


class _Rewriter:
    def __init__(self, bindings: Mapping[Term, Term]) -> None:
        self.bindings = dict(bindings)  # A bound term may mention other bound variables.
        self._done: dict[Term, Term] = {}

    def __call__(self, root: Term) -> Term:
        done, stack = self._done, [root]
        while stack:
            term = stack[-1]
            if term in done:
                stack.pop()
                continue
            bound = self.bindings.get(term)
            missing = [each for each in ((bound,) if bound else term.args) if each not in done]
            if missing:
                stack += missing
            else:
                done[term] = (
                    done[bound] if bound else simplify_step(term.with_args([done[arg] for arg in term.args]))
                )
        return done[root]


def _decide(terminator: Terminator, dead_ends: set[int]) -> Terminator:
    """The simplest terminator that goes the same way. Nothing goes to a dead end."""
    if isinstance(terminator, Switch):
        value, default = terminator.value, terminator.default
        if value.is_const:
            return Jump(dict(terminator.cases).get(value.value, default))
        cases: tuple[tuple[int, Edge], ...] = tuple(
            case for case in terminator.cases if case[1] != default and case[1].target not in dead_ends
        )
        if default.target in dead_ends and 0 < len(cases) <= 2:
            cases, default = cases[:-1], cases[-1][1]
        if len(cases) != 1:
            return Switch(value, cases, default, terminator.shares) if cases else Jump(default)
        terminator = Branch(compare("eq", value, cases[0][0]), cases[0][1], default)
    if isinstance(terminator, Branch):
        condition, then, otherwise = terminator.condition, terminator.then, terminator.otherwise
        if condition.is_const:
            return Jump(then if condition.value else otherwise)
        if then == otherwise or otherwise.target in dead_ends:
            return Jump(then)
        if then.target in dead_ends:
            return Jump(otherwise)
    return terminator


def propagate(function: Function, bindings: Mapping[Term, Term] | None = None) -> Function:
    """`bindings` gives the values of variables that are no longer defined."""
    sources = predecessors(successors(function))
    place = {label: index for index, label in enumerate(sources)}
    dead_ends = {
        label for label, b in function.blocks.items() if not b.effects and b.terminator == Unreachable()
    }
    rewrite = _Rewriter(bindings or {})
    incoming: dict[int, list[Edge]] = {label: [] for label in sources}
    for label in sources:
        for edge in edges(function.blocks[label].terminator):
            if place[edge.target] <= place[label]:
                incoming[edge.target].append(edge)
    retreating = {label: len(found) for label, found in incoming.items()}
    blocks: dict[int, Block] = {}
    for label in sources:
        if not incoming[label] and label != function.entry:
            continue
        block = function.blocks[label]
        for index, parameter in enumerate(
            block.parameters if len(incoming[label]) > retreating[label] else ()
        ):
            value = incoming[label][-1].arguments[index]
            if all(edge.arguments[index] in (value, parameter) for edge in incoming[label]):
                rewrite.bindings[parameter] = value
        block = map_block_operands(block, rewrite)
        blocks[label] = block = Block(block.parameters, block.effects, _decide(block.terminator, dead_ends))
        for edge in edges(block.terminator):
            incoming[edge.target].append(edge)

    def unbound(label: int, terms: tuple[Term, ...]) -> tuple[Term, ...]:
        pairs = zip(blocks[label].parameters, terms, strict=True)
        return tuple(term for parameter, term in pairs if parameter not in rewrite.bindings)

    reached = set(reverse_postorder(successors(replace(function, blocks=blocks))))
    kept = {
        label: Block(
            unbound(label, blocks[label].parameters),
            blocks[label].effects,
            map_edges(
                blocks[label].terminator, lambda edge: Edge(edge.target, unbound(edge.target, edge.arguments))
            ),
        )
        for label in function.blocks
        if label in reached
    }
    return replace(function, blocks=kept)
