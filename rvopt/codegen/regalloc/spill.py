"""Chooses what leaves the registers where there are too few, so that what is left can be assigned."""

from __future__ import annotations

from functools import partial
from heapq import heappop, heappush
from itertools import accumulate, pairwise

from rvopt.codegen.regalloc.coalesce import Web, call_points
from rvopt.codegen.regalloc.graph import Block, Graph, Receive, Send, Span
from rvopt.codegen.regalloc.liveness import pressure
from rvopt.codegen.regalloc.prepare import recipe_cost
from rvopt.codegen.regalloc.spill_placement import Residence, bounds, step_at
from rvopt.ir.cfg import Dominators, Loop, Loops
from rvopt.isel.riscv.op import FrameAddress, Op

Gap = tuple[int, int, Span, int]  # Between two points, ends left out: the span, and which of its gaps.


def spill(graph: Graph, variables: list[Web]) -> None:
    for variable in variables:
        variable.recipe = _recipe(graph, variable)
    calls, held = call_points(graph), pressure(graph)
    machine, tenants = graph.machine, _saved_registers(graph, variables, calls)
    saved = len(tenants)
    free = len(machine.temporaries) + (len(machine.link) if calls else 0) + saved
    wanted = _pressure_without_constants(graph, variables, held) if max(held) > free else 0
    capacity = [min(max(free, wanted), len(machine.registers))] * len(held)
    for point in calls:
        capacity[point] = saved
    excess = [count > most for count, most in zip(held, capacity, strict=True)]
    if not any(excess):
        return
    # With saved registers to spare, the others were found to be cheaper in memory.
    favoured = set().union(*tenants) if saved < len(machine.saved) else set()
    evicted = _Eviction(graph, variables, capacity, excess).run(favoured)
    spilled = [variable for variable in variables if any(stay.span in evicted for stay in variable.stays)]
    residence = Residence(graph, evicted, capacity)
    spilled.sort(key=lambda variable: -_use_weight(variable) * _reload_cost(graph, variable))
    _give_slots(graph, [each for each in spilled if residence.settle(each)])


def _pressure_without_constants(graph: Graph, variables: list[Web], held: list[int]) -> int:
    """The most values at any point, less those that cost less to make again than a register does to save."""
    change = [0] * len(held)
    price = graph.saving_cost()
    for variable in variables:
        if variable.recipe and _use_weight(variable) * _reload_cost(graph, variable) <= price:
            for stay in variable.stays:
                for first, last in pairwise(bounds(stay.span)):
                    change[first + 1] += 1
                    if last < len(held):
                        change[last] -= 1
    return max(count - idle for count, idle in zip(held, accumulate(change), strict=True))


def _recipe(graph: Graph, variable: Web) -> tuple[Op, ...]:
    value = variable.stays[0].span.value
    if value not in graph.recipes or any(stay.span.value != value for stay in variable.stays):
        return ()
    recipe = graph.recipes[value]
    # A load is shorter than any two instructions.
    return () if graph.machine.for_size and len(recipe) > 1 and _use_count(variable) > 2 else recipe


def _reload_cost(graph: Graph, variable: Web) -> int:
    return recipe_cost(variable.recipe, graph.machine) or graph.machine.load_cost


def _use_count(variable: Web) -> int:
    return sum(len(stay.span.uses) for stay in variable.stays)


def _use_weight(variable: Web) -> int:
    return sum(stay.span.block.weight * len(stay.span.uses) for stay in variable.stays)


def _saved_registers(graph: Graph, variables: list[Web], calls: list[int]) -> list[list[Web]]:
    """The variables for each callee-saved register that costs less to save than they do to spill."""
    if not calls:
        return []
    points = set(calls)
    before = [0, *accumulate(point in points for point in range(graph.blocks[-1].end + 1))]
    mask = sum(1 << point for point in calls)
    gains = [(_gain(graph, each, before), each) for each in variables if each.points & mask]
    taken, worth = [0] * len(graph.machine.saved), [0] * len(graph.machine.saved)
    tenants: list[list[Web]] = [[] for _ in taken]
    for gain, variable in sorted(gains, key=lambda each: -each[0]):
        crossed = variable.points & mask
        for index, others in enumerate(taken):
            if not others & crossed:
                taken[index] |= crossed
                worth[index] += max(gain, 0)
                tenants[index].append(variable)
                break
    price = graph.saving_cost()
    return [group for group, gain in zip(tenants, worth, strict=True) if gain > price]


def _gain(graph: Graph, variable: Web, calls_before: list[int]) -> int:
    """An estimate of what a variable's reloads and stores would cost, less the moves that they replace."""
    inner = outer = heads = definitions = moves = 0
    for stay in variable.stays:
        span, block = stay.span, stay.span.block
        marks = bounds(span)
        for first, last in pairwise(marks):
            if calls_before[last] > calls_before[first + 1]:
                if last <= block.end:
                    inner += block.weight
                    moves += block.weight * isinstance(step_at(block, last), Send)
                else:
                    outer += block.weight
            elif first < block.start and last <= block.end:
                heads += block.weight
        if span.start > block.start:
            definitions += block.weight
            moves += block.weight * isinstance(step_at(block, span.start), Receive)
        elif span.value in block.parameters:
            definitions += min(edge.weight for edge in block.predecessors)
        if span.end == block.end:
            for edge in block.successors:
                heads += edge.weight * (span.value in edge.copies.values())
    stores = 0 if variable.recipe else min(definitions, inner + outer)
    return (inner + min(outer, heads)) * _reload_cost(graph, variable) + stores - moves


class _Eviction:
    """Hottest block first, evicts the gaps between uses that cost least for the excess that they relieve.

    Within a block that is Belady's rule. A gap that reaches other blocks is judged over its whole loop.
    """

    def __init__(self, graph: Graph, variables: list[Web], capacity: list[int], excess: list[bool]) -> None:
        self.graph, self.capacity, self.excess = graph, capacity, excess
        self.variable = {stay.span: variable for variable in variables for stay in variable.stays}
        self.evicted: dict[Span, set[int]] = {}
        weights = [block.weight for block in graph.blocks for _ in range(block.start, block.end + 1)]
        self.relief = [0, *accumulate(weight * over for weight, over in zip(weights, excess, strict=True))]
        self.loop: dict[Block, Loop | None] = dict.fromkeys(graph.blocks)
        self.entries: dict[Loop, int] = {}
        if not graph.machine.for_size:
            loops = Loops(Dominators(graph.successor_table()))
            self.loop.update((graph.blocks[index], loop) for index, loop in loops.innermost.items())
            for loop in loops.all:
                header = graph.blocks[loop.header]
                self.entries[loop] = sum(
                    e.weight for e in header.predecessors if e.source.start < header.start
                )
        self.costs: dict[Web, int] = {}  # Of a reload, with the store that it would bring.
        self.ranks: dict[Web, dict[Loop | None, float]] = {}

    def run(self, favoured: set[Web]) -> dict[Span, set[int]]:
        for block in sorted(self.graph.blocks, key=lambda block: -block.weight):
            if self.relief[block.end + 1] > self.relief[block.start]:
                self._sweep(block, favoured)
        return self.evicted

    def _sweep(self, block: Block, favoured: set[Web]) -> None:
        gaps: list[Gap] = []
        needed = [0] * (block.end + 3 - block.start)  # Operands and results, from the point before the block.
        for span in block.spans.values():
            marks = bounds(span)
            for index, mark in enumerate(marks):
                needed[mark + 1 - block.start] += 1
                if index and mark > marks[index - 1] + 1:
                    gaps.append((marks[index - 1], mark, span, index - 1))
        gaps.sort(key=lambda gap: -gap[0])
        active: list[Gap] = []
        for point in range(block.start, block.end + 1):
            if not self.excess[point]:
                continue
            while gaps and gaps[-1][0] < point:
                active.append(gaps.pop())
            room = self.capacity[point] - needed[point + 1 - block.start]
            if len(active) > room:
                active = [gap for gap in active if gap[1] > point]
            if len(active) > room:
                active.sort(key=partial(self._worth, point), reverse=True)
                if self.capacity[point] < self.capacity[block.start]:  # At a call.
                    active.sort(key=lambda gap: self.variable[gap[2]] not in favoured)
                for gap in active[room:]:
                    self._evict(gap)
                del active[room:]

    def _evict(self, gap: Gap) -> None:
        first, last, span, index = gap
        variable, block = self.variable[span], span.block
        self.evicted.setdefault(span, set()).add(index)
        self.costs[variable] = _reload_cost(self.graph, variable)
        if first < block.start or last > block.end:
            self._ranks(variable)[self.loop[block]] = 0

    def _worth(self, point: int, gap: Gap) -> tuple[float, int]:
        first, last, span, _ = gap
        variable, block = self.variable[span], span.block
        if last > block.end or (first < block.start and self.loop[block]):
            return self._ranks(variable)[self.loop[block]], -last
        return self._cost(variable) * block.weight / (self.relief[last] - self.relief[point]), -last

    def _cost(self, variable: Web) -> int:
        if variable not in self.costs:
            self.costs[variable] = _reload_cost(self.graph, variable) + (not variable.recipe)
        return self.costs[variable]

    def _ranks(self, variable: Web) -> dict[Loop | None, float]:
        """For each loop, the cost of leaving a variable in memory there, over the excess that it relieves."""
        if variable not in self.ranks:
            reload, store = _reload_cost(self.graph, variable), not variable.recipe
            costs: dict[Loop | None, int] = {}
            reliefs: dict[Loop | None, int] = {}
            for stay in variable.stays:
                span, block = stay.span, stay.span.block
                loop = self.loop[block]
                reliefs[loop] = reliefs.get(loop, 0) + self.relief[span.end + 1] - self.relief[span.start]
                defined = span.start > block.start
                cost = block.weight * (store if defined else reload * bool(span.uses))
                costs[loop] = costs.get(loop, 0) + cost
                while loop and cost:  # For an outer loop, it is enough to reload before this one.
                    cost = min(cost, self.entries[loop] * (store if defined else reload))
                    loop = loop.parent
                    costs[loop] = costs.get(loop, 0) + cost
            self.ranks[variable] = {
                loop: (costs[loop] + (self.entries[loop] * (reload + store) if loop else 1)) / max(relief, 1)
                for loop, relief in reliefs.items()
            }
        return self.ranks[variable]


def _give_slots(graph: Graph, variables: list[Web]) -> None:
    """A variable has its slot for as long as it is live. Those that never meet share one."""
    shared = "returns-twice" not in graph.function.attributes
    slots: list[tuple[int, int]] = []  # A heap of each slot's last point, and its index.
    for variable in sorted(variables, key=lambda variable: variable.low):
        reused = shared and slots and slots[0][0] < variable.low
        home = FrameAddress("slot", heappop(slots)[1]) if reused else graph.new_spill_slot()
        heappush(slots, (variable.low + variable.bits.bit_length() - 1, home.index))
        for stay in variable.stays:
            graph.homes[stay.span.value] = home
