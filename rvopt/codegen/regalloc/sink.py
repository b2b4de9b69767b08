"""Where a loop's test needs a variable's old value, computes the new one on the edge, in place of a move."""

from __future__ import annotations

from dataclasses import replace

from rvopt.codegen.regalloc.graph import Block, Edge, Graph, Step, reads
from rvopt.isel.riscv.op import Op, Register
from rvopt.mir.function import Condition

Leaving = dict[Block, dict[Register, None]]


def sink_updates(graph: Graph, leaving: Leaving) -> bool:
    """Whether anything changed."""
    place = {block: index for index, block in enumerate(graph.blocks)}
    plans = {}
    for block in graph.blocks:
        if isinstance(block.exit, Condition):
            back, out = sorted(block.successors, key=lambda edge: place[edge.target])
            if place[back.target] <= place[block] < place[out.target]:
                plans[block] = back, out, _updates(graph, back, out, leaving)
    blocks = []
    for block in graph.blocks:
        blocks.append(block)
        if block in plans and plans[block][2]:
            back, out, updates = plans[block]
            block.steps = [step for step in block.steps if step not in updates]
            copies = [replace(op, result=graph.fresh()) for op in updates]
            renamed = {op.result: copy.result or 0 for op, copy in zip(updates, copies, strict=True)}
            back.copies = {parameter: renamed.get(value, value) for parameter, value in back.copies.items()}
            blocks.append(_split(graph, back, [*copies]))
            if needed := [op for op, after in updates.items() if after]:
                blocks.append(_split(graph, out, [*needed]))
    changed, graph.blocks = len(blocks) > len(graph.blocks), blocks
    return changed


def _updates(graph: Graph, back: Edge, out: Edge, leaving: Leaving) -> dict[Op, bool]:
    """The instructions to move, and whether each is needed after the loop too."""
    block, after = back.source, out.target
    wanted = {new for old, new in back.copies.items() if old in leaving[block] or old in reads(block.exit)}
    if not wanted:
        return {}
    wanted.difference_update(*map(reads, (*block.steps, block.exit)))
    beyond = set(leaving[after]).union(*map(reads, (*after.steps, after.exit)))
    if len(after.predecessors) > 1:
        wanted -= beyond
    beyond.update(out.copies.values())
    return {
        op: op.result in beyond
        for op in block.steps
        if isinstance(op, Op) and op.result in wanted and op.result not in graph.recipes
        if graph.machine.is_pure(op) and not (op.result in beyond and graph.machine.for_size)
    }


def _split(graph: Graph, edge: Edge, steps: list[Step]) -> Block:
    target, arguments = edge.target, list(edge.copies.values())
    block = graph.new_block([], steps, edge.frequency)
    target.predecessors.remove(edge)
    graph.connect(block, target, arguments, edge.frequency)
    edge.target, edge.copies, block.predecessors = block, {}, [edge]
    return block
