"""From a machine function to a listing: registers, the frame, and the order of blocks."""

from __future__ import annotations

from rvopt.codegen.regalloc.block_layout import lay_out
from rvopt.codegen.regalloc.cleanup import clean_up
from rvopt.codegen.regalloc.coalesce import Web, find_variables
from rvopt.codegen.regalloc.code import Node
from rvopt.codegen.regalloc.colour import Plan
from rvopt.codegen.regalloc.expand_selects import STYLES, Style, expand_picks
from rvopt.codegen.regalloc.frame import Frame, may_be_large, reserved_registers
from rvopt.codegen.regalloc.graph import Graph
from rvopt.codegen.regalloc.listing import cost, write_listing
from rvopt.codegen.regalloc.liveness import find_spans, live_out
from rvopt.codegen.regalloc.prepare import make_constants_in_place, prepare
from rvopt.codegen.regalloc.prespill import park
from rvopt.codegen.regalloc.recolour import improve
from rvopt.codegen.regalloc.registers import Machine
from rvopt.codegen.regalloc.reorder import reorder
from rvopt.codegen.regalloc.rewrite import walk
from rvopt.codegen.regalloc.shrink_wrap import shrink_wrap
from rvopt.codegen.regalloc.sink import sink_updates
from rvopt.codegen.regalloc.spill import spill
from rvopt.isel.riscv.op import FP, RA
from rvopt.isel.riscv.target import Options, Target
from rvopt.mir.function import Listing, MachineFunction, Pick

_SMALL = 80  # Steps.


def finish(function: MachineFunction, target: Target, options: Options, landmarks: bool = False) -> Listing:
    """Asking for landmarks adds labels, and changes no instruction."""
    machine = Machine.of(target, options)
    machine = machine.without(*reserved_registers(function, machine))
    if "frame-pointer-reserved" in function.attributes:
        machine = machine.without(FP)
    steps = [step for block in function.blocks.values() for step in block.steps]
    if options.level < 2 or len(steps) > _SMALL or not any(isinstance(step, Pick) for step in steps):
        return write_listing(*_allocate(function, machine, STYLES[0], landmarks), landmarks)
    attempts = (_allocate(function, machine, style, landmarks) for style in STYLES)
    return write_listing(*min(attempts, key=lambda attempt: cost(*attempt)), landmarks)


def _allocate(
    function: MachineFunction, machine: Machine, style: Style, landmarks: bool
) -> tuple[list[Node], Frame, Graph]:
    graph, variables = _spilled(function, machine, style)
    if graph.machine.link and may_be_large(graph):
        graph, variables = _spilled(function, machine.without(RA), style)
    plan = Plan(graph, variables)
    plan.colour()
    if machine.level:
        improve(plan)
    plan.commit()
    nodes = clean_up(walk(graph, plan.occupancy, landmarks), graph)
    frame = Frame(graph, nodes)
    return lay_out(nodes, machine, len(frame.saved) + 1), frame, graph


def _spilled(function: MachineFunction, machine: Machine, style: Style) -> tuple[Graph, list[Web]]:
    graph = prepare(function, machine)
    if may_be_large(graph):
        graph.machine = machine.without(RA)
    leaving = live_out(graph)
    if sink_updates(graph, leaving):
        leaving = live_out(graph)
    reorder(graph, leaving)
    make_constants_in_place(graph, expand_picks(graph, leaving, style))
    leaving = live_out(graph)
    find_spans(graph, live_out(graph) if park(graph, leaving) else leaving)
    shrink_wrap(graph)
    variables = find_variables(graph)
    spill(graph, variables)
    return graph, variables
