"""Edge splitting: loop preheaders, and blocks for work that only one edge needs."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from rvopt.ir import cfg as flow
from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.function import Block, Branch, Edge, Function, Jump, edges, map_edges, operands
from rvopt.midend.context import Context
from rvopt.rewrite.term import Term, postorder


def insert_preheaders(function: Function, context: Context) -> Function:
    """Afterwards, one jump is the only way into each loop."""
    dominators = flow.Dominators(flow.successors(function))
    blocks = {label: block for label, block in function.blocks.items() if label in dominators.depth}
    for loop in flow.Loops(dominators).all:
        outside = [source for source in dominators.predecessors[loop.header] if source not in loop.blocks]
        if len(outside) == 1 and isinstance(blocks[outside[0]].terminator, Jump):
            continue
        label, header = context.label(), loop.header
        ways_in = [
            edge for source in outside for edge in edges(blocks[source].terminator) if edge.target == header
        ]
        columns = list(zip(*(edge.arguments for edge in ways_in), strict=True))
        varied = [index for index, column in enumerate(columns) if len(set(column)) > 1]
        parameters = {
            index: context.variable(columns[index][0].width, lanes=columns[index][0].lanes)
            for index in varied
        }
        for index, parameter in parameters.items():
            if facts := context.known.get(blocks[header].parameters[index]):
                context.known[parameter] = facts
        arguments = tuple(parameters.get(index, column[0]) for index, column in enumerate(columns))
        blocks[label] = Block(tuple(parameters.values()), (), Jump(Edge(header, arguments)))
        detours = {edge: Edge(label, tuple(edge.arguments[index] for index in varied)) for edge in ways_in}
        for source in dict.fromkeys(outside):
            blocks[source] = redirected(blocks[source], detours)
    return replace(function, blocks=blocks)


def redirected(block: Block, detours: dict[Edge, Edge]) -> Block:
    return replace(block, terminator=map_edges(block.terminator, lambda edge: detours.get(edge, edge)))


def use_counts(function: Function) -> Counter[Term]:
    counts = Counter(operand for block in function.blocks.values() for operand in operands(block))
    counts.update([arg for term in postorder(counts) for arg in term.args])
    return counts


def split_costly_edges(function: Function, context: Context) -> Function:
    """A branch's edge gets a block where the work saved on the other way outweighs the jump."""
    if context.for_size:
        return function
    analyses, counts = CfgAnalyses(function), use_counts(function)
    blocks = dict(function.blocks)
    for label, block in function.blocks.items():
        if isinstance(block.terminator, Branch):
            detours = {}
            for edge, taken in zip(edges(block.terminator), analyses.probabilities[label], strict=True):
                if _own_work(edge, counts) * (1 - taken) > 1.1 * taken:
                    detours[edge] = Edge(context.label())
                    blocks[detours[edge].target] = Block((), (), Jump(edge))
            blocks[label] = redirected(block, detours)
    return replace(function, blocks=blocks)


def _own_work(edge: Edge, counts: Counter[Term]) -> int:
    """Roughly, the instructions that only this edge needs."""
    work = sum(not argument.args and argument.op != "var" for argument in edge.arguments)
    pending = list(edge.arguments)
    for term in pending:
        if term.args and counts[term] == 1:
            work += 1
            pending += term.args
    return work
