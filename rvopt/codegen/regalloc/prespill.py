"""Where very many values are live through very many blocks, keeps the least used in memory throughout.

Later passes work on each value in each block, so this keeps their time in step with the function's size.
"""

from __future__ import annotations

from collections import Counter

from rvopt.codegen.regalloc.graph import Block, Graph, Step, reads, with_reads, writes
from rvopt.isel.riscv.op import Register

_MOST_LIVE = 48  # On average, at the end of a block.
_FREE = 20_000  # Pairs of a value and a block.


def park(graph: Graph, leaving: dict[Block, dict[Register, None]]) -> bool:
    """Whether any value was parked."""
    excess = sum(map(len, leaving.values())) - _MOST_LIVE * len(graph.blocks)
    if excess < _FREE:
        return False
    lengths: Counter[Register] = Counter()
    weights: Counter[Register] = Counter()
    for block in graph.blocks:
        if len(leaving[block]) > _MOST_LIVE:
            lengths.update(leaving[block].keys())
        for value in _used(block):
            weights[value] += block.weight
    for value in sorted(lengths, key=lambda value: weights[value] / lengths[value]):
        if excess <= 0:
            break
        graph.parked[value] = graph.new_spill_slot()
        excess -= lengths[value]
    for block in graph.blocks:
        if len(block.predecessors) > 1:
            first, *rest = (leaving[edge.source] for edge in block.predecessors)
            block.parked = [v for v in first if v in graph.parked and all(v in others for others in rest)]
        _rewrite(graph, block)
    return True


def _used(block: Block) -> list[Register]:
    arguments = [value for edge in block.successors for value in edge.copies.values()]
    return [*(value for step in (*block.steps, block.exit) for value in reads(step)), *arguments]


def _rewrite(graph: Graph, block: Block) -> None:
    machine, homes = graph.machine, graph.parked
    steps: list[Step] = [machine.store(value, homes[value]) for value in block.parameters if value in homes]
    here = {value: value for value in block.parameters}

    def fetched(value: Register) -> Register:
        if value in homes and value not in here:
            here[value] = graph.fresh()
            steps.append(machine.load(here[value], homes[value]))
        return here.get(value, value)

    for step in block.steps:
        steps.append(with_reads(step, fetched))
        here.update((value, value) for value in writes(step))
        steps += (machine.store(value, homes[value]) for value in writes(step) if value in homes)
    block.exit = with_reads(block.exit, fetched)
    for edge in block.successors:
        edge.copies = {parameter: fetched(value) for parameter, value in edge.copies.items()}
    block.steps = steps
