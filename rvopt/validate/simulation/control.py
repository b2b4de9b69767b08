"""The control-flow graph of a function's machine code, with the routines that it calls as parts of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field

from rvopt.isel.riscv import zcmp
from rvopt.isel.riscv.op import RA, T0, Op
from rvopt.validate.image import CODE
from rvopt.validate.machine import Machine, Step
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.copies import folded
from rvopt.validate.simulation.nodes import Node, Point

_MOST_INSTRUCTIONS = 400_000
_DEEPEST = 8
MILLICODE = re.compile(r"__riscv_(save|restore)_(\d+)")  # Of -msave-restore.


@dataclass(frozen=True)
class Layout:
    """Guesses, each of which the lifter or the proof checks."""

    no_return: Container[str] = ()
    inlined: Collection[str] = ()  # The source's functions that are to be followed as routines are.
    statements: Mapping[int, int] = field(default_factory=dict)  # Where each piece of assembly text ends.
    origins: Sequence[int] = ()  # A number for each branch, by address. Copies share theirs.


def _reached(first: Point, node_at: Callable[[Point], Node]) -> dict[Point, Node]:
    nodes, seen, pending = {}, {first}, [first]
    while pending:
        nodes[point] = node = node_at(point := pending.pop())
        pending += (each for each in dict.fromkeys(node.successors) if each not in seen)
        seen.update(node.successors)
        if len(nodes) > _MOST_INSTRUCTIONS:
            raise UnprovedError(f"the code has more than {_MOST_INSTRUCTIONS} instructions")
    return nodes


class Control:
    def __init__(self, machine: Machine, layout: Layout, tables: Mapping[int, Sequence[int]]) -> None:
        """`tables` has the destinations of the indirect jumps that are known to stay in the function."""
        self._machine, self._image, self._layout, self._tables = machine, machine.image, layout, tables
        self._ends = {extent.start: extent.stop for extent in machine.image.functions.values()}
        first = Point(machine.image.entry, machine.image.end)
        nodes = _reached(first, self._node)
        nodes = _reached(first, folded(nodes, layout.origins, self._image.fixups).__getitem__)
        arrivals = {first: 2}
        for node in nodes.values():
            for each in node.successors:
                arrivals[each] = arrivals.get(each, 0) + len(node.successors)
        self.labels = {
            point: label for label, point in enumerate((p for p in arrivals if arrivals[p] > 1), 1)
        }
        self.blocks: dict[int, list[Node]] = {0: []}  # No edge leads to the entry.
        self.graph: dict[int, list[int]] = {0: [1]}
        for point, label in self.labels.items():
            block = self.blocks[label] = [nodes[point]]
            while len(successors := block[-1].successors) == 1 and successors[0] not in self.labels:
                block.append(nodes[successors[0]])
            self.graph[label] = [self.labels[each] for each in dict.fromkeys(successors)]

    def _node(self, point: Point) -> Node:
        if point.offset in self._layout.statements and point.callers[-1:] != ((0, point.offset, 0),):
            return self._statement(point)
        point = point._replace(callers=tuple(each for each in point.callers if each[0]))
        if point.offset >= point.end:
            return Node(Step(point.offset, "trap"), "stop", point, ())
        step = self._step(point.offset)
        following = point._replace(offset=step.following)
        if step.op.name.startswith("lr.") and (loop := self._compare_exchange(step)):
            return Node(loop, "plain", point, (point._replace(offset=loop.following),))
        if step.action == "branch":
            return Node(step, "branch", point, (point._replace(offset=step.destination), following))
        if step.op.name in ("cm.popret", "cm.popretz"):
            return self._returning(step, point)
        if step.op.name in ("mret", "sret", "unimp") or not step.op.name:
            return Node(step, "return" if step.op.name.endswith("ret") else "stop", point, ())
        if step.instruction and step.row.kind == "jump":
            return self._jump(step, point, following)
        return Node(step, "plain", point, (following,))

    def _statement(self, point: Point) -> Node:
        end = self._layout.statements[point.offset]
        # One that has no bytes must not be met again.
        callers = (*point.callers, (0, end, 0)) if end == point.offset else point.callers
        return Node(
            Step(point.offset, "unknown", end, op=Op("asm")),
            "plain",
            point,
            (Point(end, point.end, callers),),
        )

    def _compare_exchange(self, load: Step) -> Step | None:
        """The loop of lr, bne, sc and bnez, as one step. Its last register is the one that sc writes."""
        steps = [load]
        while len(steps) < 4 and steps[-1].instruction:
            steps.append(self._machine.at(steps[-1].following))
        size = load.op.name[-1]
        if [each.op.name for each in steps[1:]] != ["bne", f"sc.{size}", "bne"]:
            return None
        _, test, store, again = steps
        old, failed, (address, new), expected = (
            load.op.result,
            store.op.result,
            store.op.sources,
            test.op.sources[1],
        )
        is_loop = (
            (test.action, test.op.sources[0], test.destination) == ("branch", old, again.following)
            and (again.action, again.op.sources, again.destination) == ("branch", (failed, 0), load.offset)
            and load.op.sources == (address,)
            and {old, failed}.isdisjoint((address, expected, new))
        )
        if not is_loop or not old or not failed or old == failed:
            return None
        assert isinstance(load.op.immediate, int) and isinstance(store.op.immediate, int)
        bits = load.op.immediate << 2 | store.op.immediate
        op = Op(f"cmpxchg.{size}", old, (address, expected, new, failed), bits)
        return Step(load.offset, "unknown", again.following, op=op)

    def _step(self, offset: int) -> Step:
        step, target = self._machine.at(offset), self._machine.target
        if not step.instruction and target.has("zcmp") and offset not in self._image.fixups:
            op = zcmp.decode(
                int.from_bytes(self._image.data[offset : offset + 2], "little"), target.word_bytes
            )
            return Step(offset, "unknown", offset + 2, op=op) if op else step
        return step

    def _returning(self, step: Step, point: Point, callee: str = "") -> Node:
        if not point.callers:
            return Node(step, "return", point, (), callee)
        return Node(step, "resume", point, (Point(*point.callers[-1][1:], point.callers[:-1]),), callee)

    def _destination(self, step: Step) -> tuple[str, int]:
        fixup = self._image.fixups.get(step.offset)
        if fixup and fixup.kind == "pc_lo":
            fixup = self._image.fixups.get(fixup.addend)
        elif step.row.format == "jump" and not fixup:
            return CODE, step.destination
        if not fixup:
            return "", 0
        if fixup.symbol in self._layout.inlined and fixup.symbol in self._image.functions:
            return CODE, self._image.functions[fixup.symbol].start + fixup.addend
        return fixup.symbol, fixup.addend

    def _jump(self, step: Step, point: Point, following: Point) -> Node:
        (name, offset), link = self._destination(step), step.op.result or 0
        if name == CODE and not link:
            return Node(
                step, "goto", point, (Point(offset, self._ends.get(offset, point.end), point.callers),)
            )
        if name == CODE:
            if len(point.callers) >= _DEEPEST:
                raise UnprovedError("the code calls routines too deeply")
            callers = (*point.callers, (link, step.following, point.end))
            return Node(step, "enter", point, (Point(offset, self._ends.get(offset, point.end), callers),))
        millicode = None if name in self._image.defined else MILLICODE.fullmatch(name)
        if millicode and millicode[1] == "restore" and not link:
            return self._returning(step, point, name)
        if link == (T0 if millicode else RA):
            return Node(step, "call", point, () if name in self._layout.no_return else (following,), name)
        if link:
            return Node(Step(step.offset, "unknown"), "stop", point, ())
        if not name and step.op.sources[0] == (point.callers[-1][0] if point.callers else RA):
            return self._returning(step, point)
        if step.offset in self._tables:
            ways = tuple(point._replace(offset=each) for each in self._tables[step.offset])
            return Node(step, "table", point, ways)
        resumed = self._returning(step, point).successors
        return Node(step, "leave", point, () if name in self._layout.no_return else resumed, name)
