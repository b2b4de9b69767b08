"""Delays an instruction until the value whose register it wants is dead, which saves a move."""

from __future__ import annotations

from rvopt.codegen.regalloc.compressible import terms_for
from rvopt.codegen.regalloc.graph import Block, Graph, Receive, Send, Step, reads, writes
from rvopt.codegen.regalloc.registers import Machine
from rvopt.isel.riscv.op import FIRST_VIRTUAL, Op, Register
from rvopt.mir.function import Pick

_FURTHEST = 200  # Steps by which an instruction may be delayed.

Succession = tuple[Register, Register]  # A value, and the one that would take over its register.


def reorder(graph: Graph, leaving: dict[Block, dict[Register, None]]) -> None:
    parameters = graph.blocks[0].steps[0]
    assert isinstance(parameters, Receive)
    for block in graph.blocks:
        late = reads(block.exit)
        wishes = [
            (old, new)
            for old, new in (*_successions(block, parameters), *_ties(block, graph.machine))
            if old != new and min(old, new) >= FIRST_VIRTUAL and old not in leaving[block] and old not in late
        ]
        if wishes:
            _Order(block.steps, graph.machine).grant(wishes)


def _successions(block: Block, parameters: Receive) -> list[Succession]:
    wishes = [pair for edge in block.successors for pair in edge.copies.items()]
    arrived = dict(parameters.bindings)
    for step in (*block.steps, block.exit):
        if isinstance(step, Receive):
            arrived = dict(step.bindings)
        elif isinstance(step, Send):
            wishes += [(arrived[register], new) for register, new in step.bindings if register in arrived]
    picks = [step for step in block.steps if isinstance(step, Pick)]
    return wishes + [(arm, result) for pick in picks for result, *arms in pick.choices for arm in arms]


def _ties(block: Block, machine: Machine) -> list[Succession]:
    """Instructions that compress if their result takes an operand's register; one for each operand."""
    if not machine.for_size or not machine.compresses:
        return []
    last = {value: step for step in block.steps for value in reads(step)}
    pairs = []
    for step in reversed(block.steps):
        if isinstance(step, Op) and step.result and (terms := terms_for(step, machine)).tied > terms.apart:
            pairs += [(source, step.result, step) for source in step.sources[: 1 + terms.commutes]]
    chosen: dict[Register, Register] = {}
    served = set()
    for old, new, _ in sorted(pairs, key=lambda pair: last[pair[0]] is not pair[2]):
        if old not in chosen and new not in served:
            chosen[old] = new
            served.add(new)
    return list(chosen.items())


class _Order:
    def __init__(self, steps: list[Step], machine: Machine) -> None:
        self.steps, self.machine = steps, machine
        self.place = {id(step): index for index, step in enumerate(steps)}
        self.writer = {value: step for step in steps for value in writes(step)}
        self.readers: dict[Register, list[Step]] = {}
        for step in steps:
            for value in reads(step):
                self.readers.setdefault(value, []).append(step)
        self.follows: dict[Register, list[Register]] = {}  # The wishes that are granted, by new value.

    def grant(self, wishes: list[Succession]) -> None:
        for old, new in wishes:
            if new not in self.writer or not 0 < len(self.readers.get(old, ())) <= _FURTHEST:
                continue
            first = self.place[id(self.writer[new])]
            last = max(self.place[id(step)] for step in self.readers[old])
            if last <= first or (last - first <= _FURTHEST and self._delay(first, last, old)):
                self.follows.setdefault(new, []).append(old)

    def _delay(self, first: int, last: int, old: Register) -> bool:
        """Moves the first step, and all that must follow it, behind the last."""
        ahead: list[Step] = []
        behind: list[Step] = []
        written: set[Register] = set()
        read: set[Register] = set()
        strongest = _PURE
        for step in self.steps[first : last + 1]:
            if isinstance(step, Send | Receive):
                return False
            effect = self._effect(step)
            if (
                behind
                and written.isdisjoint(reads(step))
                and effect + strongest <= _ORDERED
                and all(read.isdisjoint(self.follows.get(value, ())) for value in writes(step))
            ):
                ahead.append(step)
                continue
            if behind and old in reads(step):
                return False
            behind.append(step)
            written.update(writes(step))
            read.update(reads(step))
            strongest = max(strongest, effect)
        self.steps[first : last + 1] = ahead + behind
        self.place.update((id(step), index) for index, step in enumerate(ahead + behind, first))
        return True

    def _effect(self, step: Op | Pick) -> int:
        if isinstance(step, Pick) or self.machine.is_pure(step):
            return _PURE
        return _LOAD if self.machine.is_plain_load(step) else _ORDERED


# Two steps may change places if these add up to no more than the last.
_PURE, _LOAD, _ORDERED = range(3)
