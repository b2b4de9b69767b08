"""Blocks of instructions on physical registers, before the frame and the layout are settled.

Besides real instructions there are `prologue`, `epilogue`, and `call`, `tail` and `ret`, whose sources are
the registers that they read. Where a callee is in a register, that is the last.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from rvopt.codegen.regalloc.graph import TableJump
from rvopt.isel.riscv.op import FrameAddress, Op, Register
from rvopt.mir.function import Condition

PROLOGUE, EPILOGUE = Op("prologue"), Op("epilogue")


@dataclass(eq=False)
class Mark:
    """The start of a machine block that is a join. Nothing after it relies on more than `places`."""

    block: int
    places: dict[Register, list[Register | FrameAddress]]
    in_cycle: bool  # It may be the only mark of a cycle.


@dataclass(eq=False, slots=True)
class Node:
    lines: list[Op | Mark]
    frequency: float
    exit: Condition | TableJump | None = None
    targets: list[Node] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)  # Of its runs, for each target.

    def go_to(self, target: Node) -> None:
        self.exit, self.targets, self.shares = None, [target], [1.0]

    def leave_as(self, other: Node) -> None:
        self.exit, self.targets, self.shares = other.exit, other.targets.copy(), other.shares.copy()

    @property
    def ops(self) -> list[Op]:
        return [line for line in self.lines if isinstance(line, Op)]

    @property
    def only_returns(self) -> bool:
        return not self.targets and len(self.lines) <= 4 and [op.name for op in self.ops] == ["ret"]

    @property
    def jumps(self) -> bool:
        return self.exit is None and bool(self.targets)


def predecessors(nodes: list[Node]) -> dict[Node, list[Node]]:
    """One entry an edge."""
    sources: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for target in node.targets:
            sources[target].append(node)
    return sources


def reachable(nodes: list[Node]) -> list[Node]:
    seen, pending = {nodes[0]}, [nodes[0]]
    while pending:
        for target in pending.pop().targets:
            if target not in seen:
                seen.add(target)
                pending.append(target)
    return [node for node in nodes if node in seen]
