"""From a machine function to a listing: registers, the frame, and the order of blocks."""

from __future__ import annotations

from isel.allocate.cleanup import clean_up
from isel.allocate.colour import Plan
from isel.allocate.frame import Frame, may_be_large, reserved_registers
from isel.allocate.graph import Graph
from isel.allocate.improve import improve
from isel.allocate.layout import lay_out
from isel.allocate.listing import write_listing
from isel.allocate.liveness import find_spans, live_out
from isel.allocate.park import park
from isel.allocate.picks import expand_picks
from isel.allocate.prepare import make_constants_in_place, prepare
from isel.allocate.registers import Machine
from isel.allocate.reorder import reorder
from isel.allocate.spill import spill
from isel.allocate.walk import walk
from isel.allocate.webs import Web, find_variables
from isel.allocate.wrap import shrink_wrap
from isel.machine import RA, Listing, MachineFunction
from isel.target import Options, Target


def finish(function: MachineFunction, target: Target, options: Options, landmarks: bool = False) -> Listing:
    """Asking for landmarks adds labels, and changes no instruction."""
    machine = Machine.of(target, options)
    graph, variables = _spilled(function, machine.without(*reserved_registers(function, machine)))
    if graph.machine.link and may_be_large(graph):
        graph, variables = _spilled(function, graph.machine.without(RA))
    plan = Plan(graph, variables)
    plan.colour()
    if machine.level:
        improve(plan)
    plan.commit()
    nodes = clean_up(walk(graph, plan.occupancy, landmarks), graph)
    frame = Frame(graph, nodes)
    return write_listing(lay_out(nodes, machine, len(frame.saved) + 1), frame, graph, landmarks)


def _spilled(function: MachineFunction, machine: Machine) -> tuple[Graph, list[Web]]:
    graph = prepare(function, machine)
    if may_be_large(graph):
        graph.machine = machine.without(RA)
    leaving = live_out(graph)
    reorder(graph, leaving)
    make_constants_in_place(graph, expand_picks(graph, leaving))
    leaving = live_out(graph)
    find_spans(graph, live_out(graph) if park(graph, leaving) else leaving)
    shrink_wrap(graph)
    variables = find_variables(graph)
    spill(graph, variables)
    return graph, variables
