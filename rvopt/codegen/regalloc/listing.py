"""Writes ordered nodes out as a listing, with the frame's code, labels, branches and call-frame notes."""

from __future__ import annotations

from itertools import count

from rvopt.codegen.regalloc.code import EPILOGUE, PROLOGUE, Mark, Node
from rvopt.codegen.regalloc.frame import Frame
from rvopt.codegen.regalloc.graph import Graph, TableJump
from rvopt.isel.riscv.compressed import size
from rvopt.isel.riscv.op import RA, ZERO, FrameAddress, Op, Register
from rvopt.isel.riscv.target import Target
from rvopt.mir.function import BranchTo, Condition, Label, Landmark, Line, Listing, Stacked

_OPPOSITE = {"beq": "bne", "bne": "beq", "blt": "bge", "bge": "blt", "bltu": "bgeu", "bgeu": "bltu"}


def write_listing(order: list[Node], frame: Frame, graph: Graph, with_landmarks: bool) -> Listing:
    label = {node: index for index, node in enumerate(order)}
    endings = [_ending(node, after, label) for node, after in zip(order, [*order[1:], None], strict=True)]
    tables = {
        node.exit.table: tuple(label[node.targets[entry]] for entry in node.exit.entries)
        for node in order
        if isinstance(node.exit, TableJump)
    }
    wanted = {line.label for ending in endings for line in ending if isinstance(line, BranchTo)}
    wanted.update(*tables.values())
    lines: list[Line] = []
    landmarks: dict[int, Landmark] = {}
    spare_labels, starts_framed, framed = count(len(order)), _framed_nodes(order), False
    for node, ending in zip(order, endings, strict=True):
        if framed != starts_framed[node]:
            framed = not framed
            lines += frame.notes(framed)
        if label[node] in wanted:
            lines.append(Label(label[node]))
        for line in node.lines:
            if isinstance(line, Mark):
                if with_landmarks:
                    lines.append(Label(number := next(spare_labels)))
                    landmarks[number] = _landmark(line, frame, framed)
            elif line is PROLOGUE or line is EPILOGUE:
                framed = line is PROLOGUE
                lines += frame.prologue() if framed else frame.epilogue()
            elif line.name in ("call", "tail", "ret"):
                lines.append(_transfer(line))
            else:
                lines += frame.resolve(line, framed)
        lines += ending
    offsets = frame.map() if with_landmarks else None
    return Listing(graph.function.name, tuple(lines), tables, landmarks, offsets, frame.usage)


def cost(order: list[Node], frame: Frame, graph: Graph) -> float:
    """For comparing allocations: bytes, or instructions as they stand plus instructions as they run."""
    machine = graph.machine
    if machine.for_size:
        return sum(_size(line, machine.target) for line in write_listing(order, frame, graph, False).lines)
    total, label = 0.0, dict.fromkeys(order, 0)
    for node, following in zip(order, [*order[1:], None], strict=True):
        lengths = (
            len(frame.saved) + bool(frame.size) if op in (PROLOGUE, EPILOGUE) else op.name != "ret"
            for op in node.ops
        )
        total += (sum(lengths) + len(_ending(node, following, label))) * (1 + node.frequency / 2)
    return total


def _size(line: Line, target: Target) -> int:
    """With every branch taken to be near."""
    if isinstance(line, BranchTo):
        test = line.condition
        return size(
            Op(test.name, None, (test.left, test.right), 0) if test else Op("jal", ZERO, (), 0), target
        )
    return size(line, target) if isinstance(line, Op) else 0


def _framed_nodes(order: list[Node]) -> dict[Node, bool]:
    """Whether each node starts with the frame made."""
    starts, pending = {order[0]: False}, [order[0]]
    while pending:
        node = pending.pop()
        changes = [line is PROLOGUE for line in node.lines if line is PROLOGUE or line is EPILOGUE]
        for target in node.targets:
            if target not in starts:
                starts[target] = changes[-1] if changes else starts[node]
                pending.append(target)
    return starts


def _ending(node: Node, following: Node | None, label: dict[Node, int]) -> list[Line]:
    exit, targets = node.exit, node.targets
    if isinstance(exit, TableJump):
        return [Op("jalr", ZERO, (exit.address,), 0)]
    lines: list[Line] = []
    if exit:
        if targets[0] is following or (targets[1] is not following and node.shares[1] > node.shares[0]):
            exit, targets = Condition(_OPPOSITE[exit.name], exit.left, exit.right), targets[::-1]
        lines.append(BranchTo(exit, label[targets[0]]))
    return [*lines, BranchTo(None, label[targets[-1]])] if targets and targets[-1] is not following else lines


def _transfer(op: Op) -> Op:
    if op.immediate is not None:
        return Op(op.name, None, (), op.immediate)
    return Op("jalr", RA if op.name == "call" else ZERO, (RA,) if op.name == "ret" else op.sources[-1:], 0)


def _landmark(mark: Mark, frame: Frame, framed: bool) -> Landmark:
    places: dict[Register, tuple[Register | Stacked, ...]] = {
        value: tuple(
            frame.address(each, framed) if isinstance(each, FrameAddress) else each for each in found
        )
        for value, found in mark.places.items()
    }
    return Landmark(mark.block, places, frame.size * framed, frame.saved if framed else {})
