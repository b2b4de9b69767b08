"""Removes what allocation left redundant: moves and loads of what is there already, dead code, and jumps."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import count

from rvopt.codegen.regalloc.code import EPILOGUE, Mark, Node, predecessors, reachable
from rvopt.codegen.regalloc.graph import Graph, reads
from rvopt.codegen.regalloc.registers import Machine
from rvopt.isel.riscv.op import RA, SP, ZERO, FrameAddress, Op, Register
from rvopt.mir.function import Condition

_LONGEST_HOISTED = 4
_MOST_REMEMBERED = 64


def clean_up(nodes: list[Node], graph: Graph) -> list[Node]:
    _drop_repeats(nodes, graph)
    live = _drop_dead_code(nodes, graph.machine)
    nodes = _merge_twins(straighten(nodes))
    _hoist_moves(nodes, live, graph.machine)
    return straighten(nodes)


def _drop_repeats(nodes: list[Node], graph: Graph) -> None:
    """Numbers the values in registers and spill slots, down each tree of blocks without joins."""
    machine, sources, numbers = graph.machine, predecessors(nodes), count(64)
    inherited: dict[Node, dict[Register | FrameAddress, Hashable]] = {}
    for node in nodes:
        held = inherited.pop(node, {})
        lines: list[Op | Mark] = []
        for line in node.lines:
            if isinstance(line, Mark):
                held = {}
            elif line is EPILOGUE:
                held = {place: value for place, value in held.items() if place in machine.temporaries}
            elif line.name == "call":
                held = {place: value for place, value in held.items() if place in machine.saved}
            else:
                address = line.immediate
                spill = isinstance(address, FrameAddress) and graph.is_spill_slot(address)
                place = address if spill and line.result is None else line.result
                if isinstance(place, Register | FrameAddress):
                    value: Hashable = next(numbers)
                    if spill or line.name == "mv":
                        source = address if spill and line.result else line.sources[-1]
                        assert isinstance(source, Register | FrameAddress)
                        value = held.setdefault(source, value)
                    elif line.sources in ((), (ZERO,), (SP,)) and machine.is_pure(line):
                        value = line.name, line.sources, address
                    if held.get(place) == value:
                        continue
                    if spill and line.result:
                        copy = next((r for r in machine.registers if held.get(r) == value), None)
                        line = line if copy is None else Op("mv", line.result, (copy,))
                    held[place] = value
            lines.append(line)
        node.lines = lines
        if len(held) > _MOST_REMEMBERED:
            held = {place: value for place, value in held.items() if isinstance(place, Register)}
        for target in node.targets:
            if len(sources[target]) == 1:
                inherited[target] = dict(held)


def _mask(registers: tuple[Register, ...] | list[Register]) -> int:
    bits = 0
    for register in registers:
        bits |= 1 << register
    return bits


def _drop_dead_code(nodes: list[Node], machine: Machine) -> dict[Node, int]:
    """Returns the registers that are live into each node."""
    clobbered, sources = _mask((*machine.temporaries, RA)), predecessors(nodes)
    live = dict.fromkeys(nodes, 0)
    kept: dict[Node, list[Op | Mark]] = {}
    marks: dict[Mark, int] = {}
    pending = dict.fromkeys(nodes)
    while pending:
        node = pending.popitem()[0]
        bits = _mask(list(reads(node.exit)))
        for target in node.targets:
            bits |= live[target]
        kept[node] = lines = []
        for line in reversed(node.lines):
            if isinstance(line, Mark):
                marks[line] = bits
            else:
                if line.result:
                    if not bits >> line.result & 1 and machine.is_removable(line):
                        continue
                    bits &= ~(clobbered if line.name == "call" else 1 << line.result)
                for source in line.sources:
                    bits |= 1 << source
            lines.append(line)
        if bits != live[node]:
            live[node] = bits
            pending.update(dict.fromkeys(sources[node]))
    for node, lines in kept.items():
        node.lines = lines[::-1]
    for mark, bits in marks.items():
        for places in mark.places.values():
            places[:] = [place for place in places if isinstance(place, FrameAddress) or bits >> place & 1]
    return live


def _merge_twins(nodes: list[Node]) -> list[Node]:
    """Edges with the same moves to the same place share them."""
    first: dict[Hashable, Node] = {}
    twin = {}
    for node in nodes[1:]:
        if node.jumps and len(node.lines) <= _LONGEST_HOISTED:
            twin[node] = first.setdefault((node.targets[0], *node.lines), node)
            twin[node].frequency += node.frequency * (twin[node] is not node)
    for node in nodes:
        node.targets = [twin.get(target, target) for target in node.targets]
    return reachable(nodes)


def _hoist_moves(nodes: list[Node], live: dict[Node, int], machine: Machine) -> None:
    """Moves one side's few instructions above a branch, where that saves the jump after them."""
    sources = predecessors(nodes)
    for node in nodes:
        if not isinstance(node.exit, Condition):
            continue
        for place in sorted((0, 1), key=lambda place: (-node.shares[place], len(node.targets[place].lines))):
            side, other = node.targets[place], node.targets[1 - place]
            ops, needed = side.ops, live[other] | _mask(list(reads(node.exit)))
            if not side.jumps or len(sources[side]) > 1 or not 0 < len(side.lines) <= _LONGEST_HOISTED:
                continue
            if any(not machine.is_pure(op) or needed >> (op.result or 0) & 1 for op in ops):
                continue
            join = side.targets[0]
            if other is join or (join.only_returns and not machine.for_size):
                continue
            cheap = all(op.name in ("mv", "addi", "lui") for op in ops)
            diamond = other.jumps and other.targets[0] is join and bool(other.lines) and len(ops) <= 2
            often = len(ops) * node.shares[1 - place] <= node.shares[place]
            if len(ops) == len(side.lines) and (machine.for_size or (cheap and (diamond or often))):
                node.lines += ops
                side.lines = []
                live[side] = live[join]
                break


def straighten(nodes: list[Node]) -> list[Node]:
    """Threads jumps through empty nodes, and joins a node to its only predecessor."""
    onward: dict[Node, Node] = {}

    def through(node: Node) -> Node:
        path: dict[Node, None] = {}
        while node not in onward and node not in path and node.jumps and _is_empty(node):
            path[node] = None
            node = node.targets[0]
        node = onward.get(node, node)
        onward.update(dict.fromkeys(path, node))
        return node

    for node in reversed(nodes):
        node.targets = [through(target) for target in node.targets]
        if isinstance(node.exit, Condition) and node.targets[0] is node.targets[1]:
            node.go_to(node.targets[0])
    nodes = reachable(nodes)
    sources = predecessors(nodes)
    for node in nodes:
        while node.jumps and len(sources[node.targets[0]]) == 1 and node.targets[0] is not node:
            target = node.targets[0]
            node.lines += target.lines
            node.leave_as(target)
            target.targets = []
    return reachable(nodes)


def _is_empty(node: Node) -> bool:
    return all(isinstance(line, Mark) and not line.in_cycle for line in node.lines)
