"""Shrink-wrapping: chooses the blocks that run with a frame."""

from __future__ import annotations

from collections.abc import Iterable

from rvopt.codegen.regalloc.frame import needs_whole_frame
from rvopt.codegen.regalloc.graph import Block, Graph, Send, reads
from rvopt.codegen.regalloc.liveness import pressure
from rvopt.ir.cfg import Dominators
from rvopt.isel.riscv.op import FrameAddress, Op

_MOST_PROLOGUES, _MOST_EPILOGUES = 4, 6
_WORTHWHILE = 0.9  # The share of calls that may still make the frame.
_NEAR = 1024  # A stack argument within this many bytes is reached without a spare register.


def shrink_wrap(graph: Graph) -> None:
    """On any path, the framed blocks come one after another, and outside them only temporaries are in use."""
    if needs_whole_frame(graph):
        return
    needs = _needs(graph)
    if needs and graph.machine.for_size:
        return
    framed = _region(graph, needs)
    if len(_crossings(graph, framed, True)) > _MOST_PROLOGUES:
        dominators = Dominators(graph.successor_table())
        top, *rest = (index for index, block in enumerate(graph.blocks) if block in framed)
        for index in rest:
            top = dominators.common(top, index)
        framed = _region(graph, [*needs, graph.blocks[top]])
    entries, entry = _crossings(graph, framed, True), graph.blocks[0]
    if (
        entry not in framed
        and len(entries) <= _MOST_PROLOGUES
        and len(_crossings(graph, framed, False)) <= _MOST_EPILOGUES
        and sum(entries) <= _WORTHWHILE * entry.frequency
    ):
        for block in graph.blocks:
            block.framed = block in framed


def _needs(graph: Graph) -> list[Block]:
    held, most = pressure(graph), len(graph.machine.temporaries)
    remade = {value for value in graph.unheld if _touches_frame(graph.recipes[value][0])}
    needs = [
        block
        for block in graph.blocks
        if max(held[block.start : block.end + 1]) > most
        or any(isinstance(s, Send) or (isinstance(s, Op) and _touches_frame(s)) for s in block.steps)
        or not remade.isdisjoint(reads(block.exit))
        or any(
            not remade.isdisjoint(edge.copies.values()) for edge in (*block.successors, *block.predecessors)
        )
    ]
    if graph.function.slots:  # Any later access may be to a slot, through a pointer.
        after, is_pure = _reach(needs, True), graph.machine.is_pure
        needs += [
            block
            for block in graph.blocks
            if block in after and any(isinstance(step, Op) and not is_pure(step) for step in block.steps)
        ]
    return needs


def _touches_frame(op: Op) -> bool:
    address = op.immediate
    return isinstance(address, FrameAddress) and (address.area != "incoming" or address.offset > _NEAR)


def _reach(blocks: Iterable[Block], forward: bool) -> set[Block]:
    pending = list(blocks)
    seen = set(pending)
    while pending:
        block = pending.pop()
        for edge in block.successors if forward else block.predecessors:
            other = edge.target if forward else edge.source
            if other not in seen:
                seen.add(other)
                pending.append(other)
    return seen


def _region(graph: Graph, needs: list[Block]) -> set[Block]:
    """The blocks between needs, and those that no path gets to but through a need."""
    between = _reach(needs, True) & _reach(needs, False)
    pending = [] if graph.blocks[0] in between else [graph.blocks[0]]
    avoiding = set(pending)
    while pending:
        for edge in pending.pop().successors:
            if edge.target not in avoiding and edge.target not in between:
                avoiding.add(edge.target)
                pending.append(edge.target)
    return set(graph.blocks) - avoiding


def _crossings(graph: Graph, framed: set[Block], inward: bool) -> list[float]:
    """The frequencies of the edges into the region, or out of it."""
    return [
        edge.frequency
        for block in graph.blocks
        if (block in framed) != inward
        for edge in block.successors
        if (edge.target in framed) == inward
    ]
