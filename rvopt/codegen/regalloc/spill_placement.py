"""Places a spilled variable's reloads and stores where they run least, in the room that the others leave."""

from __future__ import annotations

from rvopt.codegen.regalloc.coalesce import Web
from rvopt.codegen.regalloc.graph import Block, Edge, Exit, Graph, Send, Span, Stay, Step
from rvopt.codegen.regalloc.liveness import pressure
from rvopt.codegen.regalloc.min_cut import NEVER, SINK, SOURCE, Link, source_side

_ONE_LESS = bytes([0, *range(255)])
_ONE_MORE = bytes([*range(1, 256), 255])


def bounds(span: Span) -> list[int]:
    """The points between which a span's gaps lie. An end that goes on is just outside the block."""
    block = span.block
    marks = [span.start - (span.start == block.start), *span.uses]
    return [*marks, span.end + 1] if span.end == block.end else marks


def step_at(block: Block, point: int) -> Step | Exit:
    index = (point - block.start) // 2 - 1
    return block.steps[index] if index < len(block.steps) else block.exit


def _divide(span: Span, gaps: set[int], reloaded_last: bool = False) -> None:
    """Leaves the value out of its register in these gaps, and perhaps reloads it for the block's exit."""
    marks, stays, start = bounds(span), [], span.start
    for index in sorted(gaps):
        if start <= marks[index]:
            stays.append(Stay(span, start, marks[index]))
        start = marks[index + 1]
    if reloaded_last:
        start = span.end - 1
    span.stays = [*stays, Stay(span, start, span.end)] if start <= span.end else stays


def _edge_cost(edge: Edge) -> int:
    """More than the same work in a block, and more again where it needs a block of its own."""
    critical = len(edge.source.successors) > 1 and len(edge.target.predecessors) > 1
    return edge.weight * (24 if critical else 18) + 2


def _block_cost(block: Block) -> int:
    return block.weight * 16


class Residence:
    def __init__(self, graph: Graph, evicted: dict[Span, set[int]], capacity: list[int]) -> None:
        self.evicted = evicted
        for span, gaps in evicted.items():
            _divide(span, gaps)
        self.room = bytearray(most - held for most, held in zip(capacity, pressure(graph), strict=True))

    def settle(self, variable: Web) -> bool:
        """Whether the variable needs a slot."""
        spans, remade = [stay.span for stay in variable.stays], bool(variable.recipe)
        self._count(spans, _ONE_MORE)
        placement = _Placement(spans, {span: self._full_gaps(span) for span in spans})
        spilled = any(placement.out.values())
        if spilled:
            placement.place_reloads(self.room)
            if not remade:
                placement.place_stores()
            placement.drop_idle_stays()
        for span in spans:
            _divide(span, placement.out[span], span in placement.reloaded_last)
            if spilled:
                span.stays = [stay for stay in span.stays if not _is_needless(stay, remade)]
        self._count(spans, _ONE_LESS)
        return spilled and not remade

    def _count(self, spans: list[Span], change: bytes) -> None:
        room = self.room
        for span in spans:
            for stay in span.stays:
                room[stay.start : stay.end + 1] = room[stay.start : stay.end + 1].translate(change)

    def _full_gaps(self, span: Span) -> set[int]:
        if span not in self.evicted:
            return set()
        marks = bounds(span)
        return {gap for gap in self.evicted[span] if self.room.find(0, marks[gap] + 1, marks[gap + 1]) >= 0}


def _is_needless(stay: Stay, remade: bool) -> bool:
    """An argument is loaded straight into its register, and what is made again later need not be made now."""
    if stay.start != stay.end:
        return False
    span = stay.span
    return remade if stay.start == span.start else isinstance(step_at(span.block, stay.start), Send)


class _Placement:
    """Span number i is node 2i + 2 at its start, and node 2i + 3 at its end."""

    def __init__(self, spans: list[Span], out: dict[Span, set[int]]) -> None:
        self.out = out
        self.reloaded_last: set[Span] = set()
        self.spans = [span for span in spans if _enters(span) or _leaves(span)]
        self.inner = [span for span in spans if not _enters(span) and out[span]]
        self.node = {span: 2 * index + 2 for index, span in enumerate(self.spans)}
        self.count = 2 * len(self.spans) + 2
        self.dirty = [False] * self.count  # Where the slot does not hold the value yet.
        # What each edge brings: the variable itself, or None for something else.
        self.flows: list[tuple[Span | None, Edge, Span]] = []
        self.copied: list[tuple[Span, Edge]] = []  # Where it is the argument for another variable.
        for span in self.spans:
            for edge in span.block.predecessors if _enters(span) else ():
                source = edge.source.spans.get(edge.copies.get(span.value, span.value))
                self.flows.append((source if source in self.node else None, edge, span))
            for edge in span.block.successors if _leaves(span) else ():
                for parameter, argument in edge.copies.items():
                    if argument == span.value and edge.target.spans.get(parameter) not in self.node:
                        self.copied.append((span, edge))

    def place_reloads(self, room: bytearray) -> None:
        """The source's side of the cut is memory."""
        links = [
            (self.node[old] + 1, self.node[new], _edge_cost(edge)) for old, edge, new in self.flows if old
        ]
        links += [(self.node[span] + 1, SINK, edge.weight * 12) for span, edge in self.copied]
        for span, head in self.node.items():
            block, tail, out = span.block, head + 1, self.out[span]
            if not block.framed:
                links += [(head, SINK, NEVER), (tail, SINK, NEVER)]
                continue
            late = _block_cost(block) + block.weight + 1 if room[block.end - 1] and room[block.end] else NEVER
            if span.uses and span.uses[-1] == block.end - 1:
                late = NEVER
            if _enters(span):
                if 0 in out:
                    links.append((SOURCE, head, NEVER))
                links.append((head, SINK, _block_cost(block)) if span.uses else (head, tail, late))
            if _leaves(span) and len(span.uses) in out and not _passes(span):
                links.append((SOURCE, tail, late))
        in_memory = source_side(self.count, links)
        for span, head in self.node.items():
            out, last = self.out[span], len(span.uses)
            if _enters(span) and in_memory[head]:
                out.add(0)
            if _leaves(span) and in_memory[head + 1]:
                out.add(last)
            elif _leaves(span) and last in out:
                self.reloaded_last.add(span)

    def place_stores(self) -> None:
        """The source's side of the cut is where the register is ahead of the slot."""
        links: list[Link] = []
        for old, edge, new in self.flows:
            cost = _edge_cost(edge) if edge.source.framed or edge.target.framed else NEVER
            links.append((self.node[old] + 1 if old else SOURCE, self.node[new], cost))
        for span, head in self.node.items():
            cost = _block_cost(span.block) if span.block.framed else NEVER
            if not _enters(span):
                if not self.out[span]:
                    links.append((SOURCE, head + 1, cost))
            elif self.out[span]:
                links.append((head, SINK, NEVER if 0 in self.out[span] else cost + 1))
            elif _leaves(span):
                links.append((head, head + 1, cost + 1))
        dirty = self.dirty = source_side(self.count, links)
        for old, edge, new in self.flows:
            if (not old or dirty[self.node[old] + 1]) and not dirty[self.node[new]]:
                edge.stores.append(new.value)
        for span, head in self.node.items():
            span.clean = _enters(span) and not dirty[head]
            if not span.clean:
                span.stored = bool(self.out[span]) or (_leaves(span) and not dirty[head + 1])
        for span in self.inner:
            span.stored = True

    def drop_idle_stays(self) -> None:
        """Frees the register wherever neither a use nor a store will read it."""
        sources: dict[Span, list[Span]] = {}
        for old, _, new in self.flows:
            if old:
                sources.setdefault(new, []).append(old)
        wanted = {span for span, _ in self.copied}
        wanted.update(s for s, head in self.node.items() if self.dirty[head + 1] or not s.block.framed)
        pending = [
            span
            for span, head in self.node.items()
            if _enters(span) and 0 not in self.out[span] and (span.uses or span in wanted or self.dirty[head])
        ]
        entering = set(pending)
        while pending:
            for span in sources.get(pending.pop(), ()):
                wanted.add(span)
                if _passes(span) and not self.out[span] and span not in entering:
                    entering.add(span)
                    pending.append(span)
        for span in self.spans:
            if _leaves(span) and span not in wanted and not (_passes(span) and span in entering):
                self.out[span].add(len(span.uses))
                self.reloaded_last.discard(span)


def _enters(span: Span) -> bool:
    return span.start == span.block.start


def _leaves(span: Span) -> bool:
    return span.end == span.block.end


def _passes(span: Span) -> bool:
    return _enters(span) and not span.uses
