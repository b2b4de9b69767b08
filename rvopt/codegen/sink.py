"""Where a loop's test needs a variable's old value, computes the new one on the edge, in place of a move."""

from __future__ import annotations

from rvopt.codegen.context import CodegenContext
from rvopt.codegen.regalloc.rematerialize import find_remats
from rvopt.mir.function import MachineEdge, MachineFunction
from rvopt.mir.instruction import MachineInstr
from rvopt.mir.liveness import LiveSets, live_out


def sink_loop_updates(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    place = {block: index for index, block in enumerate(function.blocks)}
    ways = [sorted(b.successors, key=lambda edge: place[edge.target]) for b in function.blocks if b.branches]
    latches = [
        (back, out) for back, out in ways if place[back.target] <= place[back.source] < place[out.target]
    ]
    if not latches:
        return function
    leaving, predecessors, remats = (
        live_out(function),
        function.predecessors(),
        find_remats(function, context.costs),
    )
    plans = [
        (back, out, _updates(back, out, leaving, len(predecessors[out.target]) > 1)) for back, out in latches
    ]
    added = {}
    for back, out, found in plans:
        block = back.source
        updates = {
            instr: is_needed_after
            for instr, is_needed_after in found.items()
            if instr.defs[0] not in remats and not (is_needed_after and context.costs.for_size)
        }
        if updates:
            block.instrs = [instr for instr in block.instrs if instr not in updates]
            renamed = {instr.defs[0]: function.new_register_like(instr.defs[0]) for instr in updates}
            back.copies = {parameter: renamed.get(value, value) for parameter, value in back.copies.items()}
            copies = [instr.with_operands((renamed[instr.defs[0]],), instr.uses) for instr in updates]
            added[block] = [function.split_edge(back, copies)]
            if needed := [instr for instr, is_needed_after in updates.items() if is_needed_after]:
                added[block].append(function.split_edge(out, needed))
    function.blocks = [each for block in function.blocks for each in (block, *added.get(block, ()))]
    return function


def _updates(back: MachineEdge, out: MachineEdge, leaving: LiveSets, joins: bool) -> dict[MachineInstr, bool]:
    """The instructions to move, and whether each is needed after the loop too."""
    block, after = back.source, out.target
    wanted = {
        new for old, new in back.copies.items() if old in leaving[block] or old in block.terminator.uses
    }
    if not wanted:
        return {}
    wanted.difference_update(*(instr.uses for instr in block.code))
    beyond = leaving[after].union(*(instr.uses for instr in after.code))
    if joins:
        wanted -= beyond
    beyond.update(out.copies.values())
    return {
        each: each.defs[0] in beyond for each in block.instrs if each.is_simple and each.defs[0] in wanted
    }
