"""Folds the copies that replicating loops and duplicating tails have made, so that the code has the source's
loops again.

Two instructions are taken for one only if they are bisimilar: they do the same, and so do their successors.
The compiler says which branches are worth trying, since the source may have such pairs of its own.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from rvopt.isel.riscv.op import RA, Op
from rvopt.validate.image import Fixup
from rvopt.validate.simulation.nodes import Node, Point

_NOP = Op("addi", 0, (0,), 0)
_NEGATED = {"bne": "beq", "bge": "blt", "bgeu": "bltu"}
# What an instruction does wherever it stands, and where it goes on.
_Behaviour = tuple[Hashable, tuple[Point, ...]]


def folded(
    nodes: Mapping[Point, Node], origins: Sequence[int], fixups: Mapping[int, Fixup]
) -> Mapping[Point, Node]:
    """With edges led to the first of each set of copies. `origins` numbers the branches, by address."""
    branches = sorted(point for point, node in nodes.items() if node.kind == "branch" and not point.callers)
    if len(branches) != len(origins) or len(set(origins)) == len(origins):
        return nodes
    code = _Code(nodes, fixups)
    behaviours = {point: found for point in nodes if (found := code.behaviour(point))}
    first = _firsts(dict(zip(branches, origins, strict=True)), behaviours)

    def led(node: Node) -> Node:
        successors = (first.get(code.past_jumps(each), each) for each in node.successors)
        return node._replace(successors=tuple(successors))

    return {
        point: led(node) if node.kind in ("plain", "branch", "call") else node
        for point, node in nodes.items()
    }


class _Code:
    def __init__(self, nodes: Mapping[Point, Node], fixups: Mapping[int, Fixup]) -> None:
        self._nodes, self._fixups = nodes, fixups

    def _does_nothing(self, point: Point) -> bool:
        step, kind = self._nodes[point][:2]
        is_nop = kind == "plain" and step.op == _NOP and point.offset not in self._fixups
        return is_nop or kind == step.action == "goto"

    def past_jumps(self, point: Point) -> Point:
        seen = set()
        while point not in seen and self._does_nothing(point):
            seen.add(point)
            point = self._nodes[point].successors[0]
        return point

    def behaviour(self, point: Point) -> _Behaviour | None:
        """None where that may depend on its address."""
        node, fixup = self._nodes[point], self._fixups.get(point.offset)
        op, successors = node.step.op, tuple(map(self.past_jumps, node.successors))
        if point.callers or not node.step.instruction or self._does_nothing(point):
            return None
        if node.kind == "branch":
            return (_NEGATED.get(op.name, op.name), op.sources), successors[
                :: -1 if op.name in _NEGATED else 1
            ]
        if node.step.row.format == "pc-relative":
            call = self._nodes[node.successors[0]]
            is_pair = self._fixups.get(call.step.offset) == Fixup("pc_lo", "", point.offset)
            if (
                is_pair
                and op.result == RA
                and call.kind == "call"
                and call.step.op == Op("jalr", RA, (RA,), 0)
            ):
                return (op, fixup), tuple(map(self.past_jumps, call.successors))
            return None
        is_call = node.kind == "call" and op.result == RA and (op.name == "jalr" or fixup)
        if (node.kind == "plain" or is_call) and not (fixup and fixup.kind == "pc_lo"):
            return (op, fixup), successors
        return None


def _firsts(origins: Mapping[Point, int], behaviours: Mapping[Point, _Behaviour]) -> dict[Point, Point]:
    """For the branches that have copies, and for what runs straight into them alike."""
    before: dict[Point, list[Point]] = {}
    for point, (_, successors) in behaviours.items():
        if len(successors) == 1:
            before.setdefault(successors[0], []).append(point)
    sets = _alike({point: origin for point, origin in origins.items() if point in behaviours})
    candidates: dict[Point, int] = {}
    for number, members in enumerate(sets):
        candidates |= dict.fromkeys(members, number)
        sets += _alike({each: behaviours[each][0] for point in members for each in before.get(point, ())})
    classes = _bisimilar(candidates, behaviours)
    sets = _alike({point: classes[point] for point in origins if point in classes})
    found: dict[Point, Point] = {}
    for members in sets:
        found |= dict.fromkeys(members, min(members))
        earlier = {
            each: classes[each] for point in members for each in before.get(point, ()) if each in classes
        }
        sets += (its for its in _alike(earlier) if len({behaviours[each][1] for each in its}) > 1)
    return found


def _alike(keys: Mapping[Point, Hashable]) -> list[list[Point]]:
    """The sets of two or more with one key."""
    found: dict[Hashable, list[Point]] = {}
    for point, key in keys.items():
        found.setdefault(key, []).append(point)
    return [each for each in found.values() if len(each) > 1]


def _bisimilar(classes: Mapping[Point, int], behaviours: Mapping[Point, _Behaviour]) -> Mapping[Point, int]:
    """Moore's partition refinement. A point that has no class is like no other."""
    while True:
        numbers: dict[Hashable, int] = {}
        finer = {}
        for point, number in classes.items():
            action, successors = behaviours[point]
            key = number, action, *(classes.get(each, each) for each in successors)
            finer[point] = numbers.setdefault(key, len(numbers))
        if len(numbers) == len(set(classes.values())):
            return finer
        classes = finer
