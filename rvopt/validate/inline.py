"""Puts the bodies of a source's own functions in the place of calls to them, as a compiler may have."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import count

from rvopt.ir.effects import Call, Intrinsic
from rvopt.ir.function import Block, Edge, Function, Jump, Return, map_block_operands, map_edges
from rvopt.rewrite.term import Term, slot, transform, var

_MOST_CALLS = 200


def inline(function: Function, body_of: Callable[[str], Function | None]) -> Function:
    blocks, slots = dict(function.blocks), list(function.slots)
    labels, copies = count(max(blocks) + 1), count(1)
    pending = list(blocks)
    for label in pending:
        block = blocks[label]
        for index, call in enumerate(block.effects):
            callee = (
                body_of(call.callee.name) if isinstance(call, Call) and call.callee.op == "symbol" else None
            )
            if not isinstance(call, Call) or not callee or not _fits(call, callee):
                continue
            if (copy := next(copies)) > _MOST_CALLS:
                return function
            after = next(labels)
            renumbered = {old: next(labels) for old in callee.blocks}
            blocks |= _copy(callee, f" in copy {copy}", len(slots), renumbered, after)
            own = [slot(len(slots) + at, call.callee.width) for at in range(len(callee.slots))]
            born, dead = ([Intrinsic(name, operands=(each,)) for each in own] for name in ("born", "dead"))
            slots += callee.slots
            blocks[after] = Block(
                tuple(each.term for each in call.results),
                (*dead, *block.effects[index + 1 :]),
                block.terminator,
            )
            arguments = tuple(each.term for each in call.arguments)
            blocks[label] = Block(
                block.parameters,
                (*block.effects[:index], *born),
                Jump(Edge(renumbered[callee.entry], arguments)),
            )
            pending += [*renumbered.values(), after]
            break
    return replace(function, blocks=blocks, slots=tuple(slots))


def _fits(call: Call, callee: Function) -> bool:
    def widths(*values: Term) -> list[int]:
        return [value.width for value in values]

    passed = widths(*(each.term for each in call.arguments)) == widths(
        *(each.term for each in callee.parameters)
    )
    returned = widths(*(each.term for each in call.results)) == list(callee.result_widths)
    return passed and returned and not callee.variadic and not any(each.byval_size for each in call.arguments)


def _copy(
    callee: Function, suffix: str, first_slot: int, labels: dict[int, int], after: int
) -> dict[int, Block]:
    def leaf(term: Term) -> Term:
        if term.op == "slot":
            return slot(first_slot + term.value, term.width)
        return var(term.name + suffix, term.width, term.lanes) if term.op == "var" else term

    blocks, done = {}, dict[Term, Term]()
    for label, original in callee.blocks.items():
        block = map_block_operands(original, lambda term: transform(term, leaf, done))
        end = map_edges(block.terminator, lambda edge: Edge(labels[edge.target], edge.arguments))
        if isinstance(end, Return):
            end = Jump(Edge(after, tuple(each.term for each in end.values)))
        parameters = [each.term for each in callee.parameters] if label == callee.entry else block.parameters
        blocks[labels[label]] = Block(
            tuple(map(leaf, parameters)), tuple(effect.map_defs(leaf) for effect in block.effects), end
        )
    return blocks
