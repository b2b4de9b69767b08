"""From a machine function to a listing: registers, the frame, and the order of blocks."""

from __future__ import annotations

from rvopt.isel.allocate.cleanup import clean_up
from rvopt.isel.allocate.code import Node
from rvopt.isel.allocate.colour import Plan
from rvopt.isel.allocate.frame import Frame, may_be_large, reserved_registers
from rvopt.isel.allocate.graph import Graph
from rvopt.isel.allocate.improve import improve
from rvopt.isel.allocate.layout import lay_out
from rvopt.isel.allocate.listing import cost, write_listing
from rvopt.isel.allocate.liveness import find_spans, live_out
from rvopt.isel.allocate.park import park
from rvopt.isel.allocate.picks import STYLES, Style, expand_picks
from rvopt.isel.allocate.prepare import make_constants_in_place, prepare
from rvopt.isel.allocate.registers import Machine
from rvopt.isel.allocate.reorder import reorder
from rvopt.isel.allocate.sink import sink_updates
from rvopt.isel.allocate.spill import spill
from rvopt.isel.allocate.walk import walk
from rvopt.isel.allocate.webs import Web, find_variables
from rvopt.isel.allocate.wrap import shrink_wrap
from rvopt.isel.machine import FP, RA, Listing, MachineFunction, Pick
from rvopt.isel.target import Options, Target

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
