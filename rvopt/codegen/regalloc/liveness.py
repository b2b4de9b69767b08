"""Where each value is live."""

from __future__ import annotations

from itertools import accumulate

from rvopt.codegen.regalloc.graph import Block, Graph, Span, Stay, reads, writes
from rvopt.isel.riscv.op import FIRST_VIRTUAL, Register


def live_out(graph: Graph) -> dict[Block, dict[Register, None]]:
    """The values at each block's end, its edges' arguments among them."""
    unheld = graph.unheld
    home: dict[Register, Block] = {}
    wanted: dict[Register, list[Block]] = {}  # The other blocks that read a value.
    leaving: dict[Block, dict[Register, None]] = {}
    for block in graph.blocks:
        arguments = [value for edge in block.successors for value in edge.copies.values()]
        leaving[block] = {
            value: None for value in arguments if value >= FIRST_VIRTUAL and value not in unheld
        }
        if len(graph.blocks) == 1:
            break
        used = [*leaving[block], *reads(block.exit)]
        for value in block.parameters:
            home[value] = block
        for step in block.steps:
            used += reads(step)
            for value in writes(step):
                home[value] = block
        for value in dict.fromkeys(used):
            if value >= FIRST_VIRTUAL and value not in unheld and home[value] is not block:
                wanted.setdefault(value, []).append(block)
    for value, pending in wanted.items():
        seen = {home[value], *pending}
        while pending:
            for edge in pending.pop().predecessors:
                block = edge.source
                leaving[block][value] = None
                if block not in seen:
                    seen.add(block)
                    pending.append(block)
    return leaving


def find_spans(graph: Graph, leaving: dict[Block, dict[Register, None]]) -> None:
    """Numbers the points, and starts every value off in a register throughout."""
    start, unheld = 0, graph.unheld
    for block in graph.blocks:
        point = start + 2 * len(block.steps) + 2
        block.start, block.end = start, point + 1
        spans = {value: Span(value, block, start, point + 1, []) for value in leaving[block]}
        for step in (block.exit, *block.steps[::-1]):
            if point < block.end - 1:
                for value in writes(step):  # type: ignore[arg-type]
                    if value in spans:
                        spans[value].start = point + 1
                    elif value >= FIRST_VIRTUAL:
                        spans[value] = Span(value, block, point + 1, point + 1, [])
            for value in reads(step):
                if value in spans:
                    uses = spans[value].uses
                    if not uses or uses[-1] != point:
                        uses.append(point)
                elif value >= FIRST_VIRTUAL and value not in unheld:
                    spans[value] = Span(value, block, start, point, [point])
            point -= 2
        for span in spans.values():
            span.uses.reverse()
            span.stays = [Stay(span, span.start, span.end)]
        block.spans = spans
        block.entering = [span for span in spans.values() if span.start == start]
        start = block.end + 1


def pressure(graph: Graph) -> list[int]:
    """How many values are in registers at each point."""
    change = [0] * (graph.blocks[-1].end + 2)
    for block in graph.blocks:
        for span in block.spans.values():
            for stay in span.stays:
                change[stay.start] += 1
                change[stay.end + 1] -= 1
    return list(accumulate(change))[:-1]
