"""Writes each block out on physical registers. It follows the plan where it can, and is right regardless.

Spilling left no more values than registers at any point, so one is always free.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from rvopt.codegen.regalloc.coalesce import Occupancy
from rvopt.codegen.regalloc.code import EPILOGUE, PROLOGUE, Mark, Node
from rvopt.codegen.regalloc.graph import Block, Edge, Graph, Receive, Send, Stay, TableJump
from rvopt.codegen.regalloc.parallel_moves import Mover, Place, Source, fetch
from rvopt.isel.riscv.op import FIRST_VIRTUAL, RA, FrameAddress, Op, Register, SymbolPart
from rvopt.mir.function import Condition

Holding = dict[Register, Register]  # Each value's register.


def walk(graph: Graph, occupancy: Occupancy, with_places: bool) -> list[Node]:
    walker = _Walker(graph, occupancy, with_places)
    node_of = {block: walker.block(block) for block in graph.blocks}
    nodes = []
    for block, node in node_of.items():
        nodes.append(node)
        for edge in block.successors:
            target = node_of[edge.target]
            if lines := walker.edge(edge):
                nodes.append(Node([*lines], edge.frequency))
                nodes[-1].go_to(target)
            node.targets.append(nodes[-1] if lines else target)
            node.shares.append(edge.frequency / block.frequency if block.frequency else 0.5)
    return nodes


class _Walker:
    def __init__(self, graph: Graph, occupancy: Occupancy, with_places: bool) -> None:
        self.graph, self.machine, self.with_places = graph, graph.machine, with_places
        self.planned = occupancy.taken
        self.mover = Mover(graph)
        self.entering: dict[Block, Holding] = {}
        self.leaving: dict[Block, Holding] = {}
        self.holding: Holding = {}
        self.holder: dict[Register, Stay] = {}
        self.lines: list[Op | Mark] = []

    def block(self, block: Block) -> Node:
        self.holding, self.holder, self.lines = {}, {}, []
        reloads: dict[int, list[Stay]] = {}
        endings: dict[int, list[Register]] = {}
        for value, span in block.spans.items():
            for stay in span.stays:
                endings.setdefault(stay.end, []).append(value)
                if stay.start != span.start:
                    reloads.setdefault(stay.start, []).append(stay)
        self._enter(block)
        node = Node(self.lines, block.frequency)
        point = block.start
        for step in (*block.steps, block.exit):
            point += 2
            for stay in reloads.get(point, ()):
                self.lines += fetch(self._take(stay), self._in_memory(stay.span.value), self.graph)
            if isinstance(step, Op):
                self._op(block, step, point, endings.get(point, ()))
            elif isinstance(step, Send):
                self._send(block, step, endings.get(point, ()))
            elif isinstance(step, Receive):
                self._receive(block, step, point + 1)
            elif isinstance(step, Condition):
                node.exit = Condition(step.name, *(self.holding.get(v, v) for v in (step.left, step.right)))
            elif isinstance(step, TableJump):
                node.exit = replace(step, address=self.holding[step.address])
            if point + 1 < block.end:
                self._release(endings.get(point + 1, ()))
        self.leaving[block] = self.holding
        return node

    def _enter(self, block: Block) -> None:
        stays = [span.stays[0] for span in block.entering if span.at(block.start)]
        for stay in stays:
            if stay.register is not None:
                self._hold(stay, stay.register)
        for stay in stays:
            if stay.register is None:
                value = stay.span.value
                edges = sorted(
                    (e for e in block.predecessors if e.source in self.leaving), key=lambda e: -e.weight
                )
                before = (self.leaving[edge.source].get(edge.copies.get(value, value)) for edge in edges)
                free = [r for r in before if r in self._allowed(block) and r not in self.holder]
                self._hold(stay, free[0] or 0 if free else self._choose(stay, stay.start))
        self.entering[block] = dict(self.holding)
        if not block.predecessors and block.framed:
            self.lines.append(PROLOGUE)
        if block.origin is not None and len(block.predecessors) > 1:
            in_cycle = any(edge.source.start >= block.start for edge in block.predecessors)
            self.lines.append(Mark(block.origin, self._places(block) if self.with_places else {}, in_cycle))
        for span in block.entering:
            if span.stored:
                self._store(span.value)

    def _places(self, block: Block) -> dict[Register, list[Register | FrameAddress]]:
        places: dict[Register, list[Register | FrameAddress]] = {
            v: [self.graph.parked[v]] for v in block.parked
        }
        for span in block.entering:
            places[span.value] = [self.holding[span.value]] if span.value in self.holding else []
            if span.clean:
                places[span.value].append(self.graph.homes[span.value])
        return places

    def _op(self, block: Block, op: Op, point: int, dying: Iterable[Register]) -> None:
        holding = self.holding
        result, span = op.result, block.spans.get(op.result or 0)
        stay = span.at(point + 1) if span else None
        if stay and stay.register in self.holder and self.holder[stay.register].end > point:
            self._make_way(stay.register, block, point)
        sources = tuple([holding.get(source, source) for source in op.sources])
        self._release(dying)
        if stay:
            result = self._choose(stay, point + 1)
            self._hold(stay, result)
        elif span:  # It is made again where it is needed.
            return
        if op.name != "mv" or sources != (result,):
            self.lines.append(Op(op.name, result, sources, op.immediate, op.volatile))
        if span and span.stored:
            self._store(span.value)

    def _send(self, block: Block, send: Send, dying: Iterable[Register]) -> None:
        bindings, through = send.bindings, send.symbol is None and send.name != "ret"
        if through:  # The callee may stay where it is, unless that is overwritten or a link register.
            register = self.holding.get(bindings[-1][1])
            usable = self.machine.temporaries[:-1] + (self.machine.saved if send.name == "call" else ())
            if register in usable and register not in dict(bindings):
                bindings = (*bindings[:-1], (register or 0, bindings[-1][1]))
        moves: dict[Place, Source] = {register: self._source(v, self.holding) for register, v in bindings}
        self._release(dying)
        for register, stay in list(self.holder.items()):
            if register not in self.machine.saved:
                free = [r for r in self.machine.saved if r not in self.holder and r not in moves]
                if not free:  # The callee is in the last one.
                    taken = bindings[-1][0]
                    bindings, free = send.bindings, [taken]
                    moves[bindings[-1][0]] = moves.pop(taken)
                self._release([stay.span.value])
                self._hold(stay, stay.register if stay.register in free else self._roomiest(free, stay.start))
            moves[self.holding[stay.span.value]] = register
        self.lines += self.mover.sequence(moves)
        if send.name != "call" and block.framed:
            self.lines.append(EPILOGUE)
        callee = SymbolPart("whole", send.symbol) if send.symbol is not None else None
        self.lines.append(Op(send.name, RA if send.name == "call" else None, tuple(dict(bindings)), callee))

    def _receive(self, block: Block, receive: Receive, point: int) -> None:
        moves: dict[Place, Source] = {register: register for register in self.holder}
        for register, value in receive.bindings:
            span = block.spans[value]
            if span.stored:
                moves[self.graph.homes[value]] = register
            stay = span.stays[0]
            if stay.end > point:
                self._hold(stay, self._choose(stay, point))
                moves[self.holding[value]] = register
        self.lines += self.mover.sequence(moves)

    def edge(self, edge: Edge) -> list[Op]:
        before, after = self.leaving[edge.source], self.entering[edge.target]
        copies = edge.copies
        moves: dict[Place, Source] = {r: self._source(copies.get(v, v), before) for v, r in after.items()}
        for value in edge.stores:
            moves[self.graph.homes[value]] = self._source(copies.get(value, value), before)
        ops = self.mover.sequence(moves)
        if edge.source.framed == edge.target.framed:
            return ops
        return [PROLOGUE, *ops] if edge.target.framed else [*ops, EPILOGUE]

    def _source(self, value: Register, holding: Holding) -> Source:
        if value < FIRST_VIRTUAL:
            return value
        return holding[value] if value in holding else self._in_memory(value)

    def _in_memory(self, value: Register) -> Source:
        return self.graph.homes.get(value) or self.graph.recipes[value]

    def _store(self, value: Register) -> None:
        self.lines.append(self.machine.store(self.holding[value], self.graph.homes[value]))

    def _allowed(self, block: Block) -> tuple[Register, ...]:
        return self.machine.registers if block.framed else self.machine.temporaries

    def _take(self, stay: Stay) -> Register:
        if stay.register in self.holder:
            self._make_way(stay.register, stay.span.block, stay.start)
        register = self._choose(stay, stay.start)
        self._hold(stay, register)
        return register

    def _choose(self, stay: Stay, point: int) -> Register:
        if stay.register is not None and stay.register not in self.holder:
            return stay.register
        return self._roomiest([r for r in self._allowed(stay.span.block) if r not in self.holder], point)

    def _roomiest(self, free: list[Register], point: int) -> Register:
        """The register for which the plan has no use for longest."""

        def room(register: Register) -> int:
            ahead = self.planned[register] >> point & (1 << 1000) - 1 | 1 << 1000
            return ahead & -ahead

        return max(free, key=room)

    def _make_way(self, register: Register, block: Block, point: int) -> None:
        """Moves a value that is off the plan out of a register, if there is anywhere to go."""
        free = [each for each in self._allowed(block) if each not in self.holder]
        if free:
            stay = self.holder[register]
            self._release([stay.span.value])
            self._hold(stay, stay.register if stay.register in free else self._roomiest(free, point))
            self.lines.append(Op("mv", self.holding[stay.span.value], (register,)))

    def _hold(self, stay: Stay, register: Register) -> None:
        self.holding[stay.span.value] = register
        self.holder[register] = stay

    def _release(self, values: Iterable[Register]) -> None:
        for value in values:
            if value in self.holding:
                del self.holder[self.holding.pop(value)]
