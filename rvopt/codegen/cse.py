"""Machine CSE: what a dominating block has computed is reused, unless a call or a loop intervenes."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import count

from rvopt.codegen.context import CodegenContext
from rvopt.ir.cfg import Dominators, Loops
from rvopt.isel.riscv.op import Register
from rvopt.mir.function import MachineFunction

_FARTHEST = 24  # Blocks between a join and its dominator.


def eliminate_common_subexpressions(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    (dominators, loops), blocks = function.control_flow(), function.by_label()
    only_copied = {source for block in function.blocks for source in block.arguments}
    only_copied.update(source for instr in function.instructions() for source in instr.copied)
    only_copied.difference_update(source for instr in function.instructions() for source in instr.operated)
    calling = {block.label for block in function.blocks if block.calls}
    names: dict[Register, Register] = {}
    # A region is a part of the function that no call or loop divides.
    regions, last_region = count(), dict[int, int]()
    available: dict[Hashable, tuple[Register, int]] = {}

    def rename(source: Register) -> Register:
        return names.get(source, source)

    for label in dominators.preorder:
        is_near = _is_near(label, dominators, loops, calling)
        region, instrs = last_region[dominators.parent[label]] if is_near else next(regions), []
        for instr in blocks[label].instrs:
            instr = instr.with_uses(rename)
            if instr.clobbers:
                region = next(regions)
            elif instr.is_simple:
                key, result = (region, instr.name, instr.uses, instr.immediate), instr.defs[0]
                earlier = available.get(key)
                if not earlier or not dominators.dominates(earlier[1], label):
                    available[key] = result, label
                elif result not in only_copied or instr.name not in ("addi", "lui"):  # As cheap as the copy.
                    names[result] = earlier[0]
                    continue
            instrs.append(instr)
        last_region[label], blocks[label].instrs = region, instrs
        blocks[label].rename_exit(rename)
    return function


def _is_near(label: int, dominators: Dominators, loops: Loops, calling: set[int]) -> bool:
    """Whether no call or loop lies on the paths to this block from its dominator."""
    if label not in dominators.parent:
        return False
    between = [label]
    for block in between:
        loop = loops.innermost.get(block)
        if (
            (loop and loop.header == block)
            or (block != label and block in calling)
            or len(between) > _FARTHEST
        ):
            return False
        sources = dict.fromkeys(dominators.predecessors[block])
        between += [each for each in sources if each != dominators.parent[label] and each not in between]
    return True
