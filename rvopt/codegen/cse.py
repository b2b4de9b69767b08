"""What a dominating block has computed is not computed again, unless a call or a loop intervenes."""

from __future__ import annotations

from dataclasses import replace
from itertools import count

from rvopt.ir.analyses import Shape
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import Op, Register
from rvopt.mir.function import CallOp, MachineFunction, Step
from rvopt.mir.operands import is_pure, moved, operated, renamed_exit, renamed_step

_FARTHEST = 24  # Blocks between a join and its dominator.


def share(function: MachineFunction, shape: Shape, costs: Costs) -> MachineFunction:
    dominators = shape.dominators
    everything = [step for block in function.blocks.values() for step in (*block.steps, block.exit)]
    only_copied = {source for step in everything for source in moved(step)}
    only_copied -= {source for step in everything for source in operated(step)}
    calling = {
        label
        for label, block in function.blocks.items()
        if any(isinstance(step, CallOp) for step in block.steps)
    }
    names: dict[Register, Register] = {}
    # A stretch is a part of the function that no call or loop divides.
    stretches, last_stretch = count(), dict[int, int]()
    available: dict[tuple[int, Op], tuple[Register, int]] = {}

    def rename(source: Register) -> Register:
        return names.get(source, source)

    blocks = dict(function.blocks)
    for label in dominators.preorder:
        stretch = (
            last_stretch[dominators.parent[label]] if _is_near(label, shape, calling) else next(stretches)
        )
        steps: list[Step] = []
        for step in blocks[label].steps:
            step = renamed_step(step, rename)
            if isinstance(step, CallOp):
                stretch = next(stretches)
            elif isinstance(step, Op) and step.result is not None and is_pure(step, costs):
                key = stretch, replace(step, result=None)
                earlier = available.get(key)
                if not earlier or not dominators.dominates(earlier[1], label):
                    available[key] = step.result, label
                elif step.result not in only_copied or not _is_like_a_copy(step):
                    names[step.result] = earlier[0]
                    continue
            steps.append(step)
        last_stretch[label] = stretch
        blocks[label] = replace(
            blocks[label], steps=tuple(steps), exit=renamed_exit(blocks[label].exit, rename)
        )
    return replace(function, blocks=blocks)


def _is_like_a_copy(op: Op) -> bool:
    return op.name in ("addi", "lui")


def _is_near(label: int, shape: Shape, calling: set[int]) -> bool:
    """Whether no call or loop lies on the ways to this block from its dominator."""
    if label not in shape.dominators.parent:
        return False
    between = [label]
    for block in between:
        loop = shape.loops.innermost.get(block)
        if (
            (loop and loop.header == block)
            or (block != label and block in calling)
            or len(between) > _FARTHEST
        ):
            return False
        sources = dict.fromkeys(shape.dominators.predecessors[block])
        between += [
            each for each in sources if each != shape.dominators.parent[label] and each not in between
        ]
    return True
