"""Spilling: evicts values until the register pressure at each point is within the registers there are."""

from __future__ import annotations

from functools import partial
from heapq import heappop, heappush
from itertools import accumulate, pairwise

from rvopt.codegen.regalloc.coalesce import Web
from rvopt.codegen.regalloc.live_ranges import Allocation, LiveBlock, LiveRange
from rvopt.codegen.regalloc.rematerialize import Remat, remat_cost
from rvopt.codegen.regalloc.spill_placement import SpillPlacer, bounds
from rvopt.ir.cfg import Loop
from rvopt.mir.immediates import FrameAddress
from rvopt.mir.registers import RegisterClass

Gap = tuple[int, int, LiveRange, int]  # Between two points, ends left out: the range, and which of its gaps.


def spill(state: Allocation, variables: list[Web]) -> None:
    for variable in variables:
        variable.remat = _remat(state, variable)
    bank, calls, held = state.bank, state.calls, state.pressure()
    kept = {
        lost: [sum(r not in lost for r in part) for part in (bank.temporaries, bank.saved)]
        for lost in calls.values()
    }
    occupants = _saved_registers(
        state, variables, [at for at, lost in calls.items() if held[at] > kept[lost][0]]
    )
    saved = len(occupants)
    free = len(bank.temporaries) + (len(bank.link) if calls else 0) + saved
    wanted = _pressure_without_constants(state, variables, held) if max(held) > free else 0
    capacity = [min(max(free, wanted), len(bank.registers))] * len(held)
    for point, lost in calls.items():
        capacity[point] = min(capacity[point], kept[lost][0] + min(saved, kept[lost][1]))
    excess = [count > most for count, most in zip(held, capacity, strict=True)]
    if not any(excess):
        return
    # With saved registers to spare, the others were found to be cheaper in memory.
    favoured = set().union(*occupants) if saved < len(bank.saved) else set()
    evicted = _Eviction(state, variables, capacity, excess).run(favoured)
    spilled = [
        variable for variable in variables if any(segment.range in evicted for segment in variable.segments)
    ]
    placer = SpillPlacer(state, evicted, capacity)
    spilled.sort(key=lambda variable: -_use_weight(variable) * _reload_cost(state, variable))
    _give_slots(state, [each for each in spilled if placer.settle(each)])


def _pressure_without_constants(state: Allocation, variables: list[Web], held: list[int]) -> int:
    """The peak pressure, without the values that cost less to rematerialize than a register does to save."""
    change = [0] * len(held)
    price = state.saving_cost()
    for variable in variables:
        if variable.remat and _use_weight(variable) * _reload_cost(state, variable) <= price:
            for segment in variable.segments:
                for first, last in pairwise(bounds(segment.range)):
                    change[first + 1] += variable.size
                    if last < len(held):
                        change[last] -= variable.size
    return max(count - idle for count, idle in zip(held, accumulate(change), strict=True))


def _remat(state: Allocation, variable: Web) -> Remat:
    value = variable.segments[0].range.value
    if value not in state.remats or any(segment.range.value != value for segment in variable.segments):
        return ()
    remat = state.remats[value]
    # A load is shorter than any two instructions.
    return () if state.costs.for_size and len(remat) > 1 and _use_count(variable) > 2 else remat


def _reload_cost(state: Allocation, variable: Web) -> int:
    return remat_cost(variable.remat, state.costs) or state.costs.reload_cost


def _store_cost(state: Allocation, variable: Web) -> int:
    return 0 if variable.remat else state.costs.spill_cost


def _use_count(variable: Web) -> int:
    return sum(len(segment.range.uses) for segment in variable.segments)


def _use_weight(variable: Web) -> int:
    return sum(segment.range.block.weight * len(segment.range.uses) for segment in variable.segments)


def _saved_registers(state: Allocation, variables: list[Web], calls: list[int]) -> list[list[Web]]:
    """The variables for each callee-saved register that costs less to save than they do to spill."""
    if not calls or not state.bank.saved:
        return []
    points = set(calls)
    before = [0, *accumulate(point in points for point in range(state.blocks[-1].end + 1))]
    mask = sum(1 << point for point in calls)
    gains = [(_gain(state, each, before), each) for each in variables if each.points & mask]
    taken, worth = [0] * len(state.bank.saved), [0] * len(state.bank.saved)
    occupants: list[list[Web]] = [[] for _ in taken]
    for gain, variable in sorted(gains, key=lambda each: -each[0]):
        crossed = variable.points & mask
        for index, others in enumerate(taken):
            if not others & crossed:
                taken[index] |= crossed
                worth[index] += max(gain, 0)
                occupants[index].append(variable)
                break
    price, function = state.saving_cost(), state.function
    if state.costs.for_size and not (function.slots or function.spill_slots or function.outgoing_bytes):
        # With no spill at all, what saves the registers is all that moves SP.
        used = [gain for group, gain in zip(occupants, worth, strict=True) if group]
        if (
            len(used) < len(worth)
            and sum(max(price - gain, 0) for gain in used) <= 2 * state.blocks[0].weight
        ):
            price = -1
    return [group for group, gain in zip(occupants, worth, strict=True) if group and gain > price]


def _gain(state: Allocation, variable: Web, calls_before: list[int]) -> int:
    """An estimate of what a variable's reloads and stores would cost, less the moves that they replace."""
    inner = outer = heads = definitions = moves = 0
    for segment in variable.segments:
        live, block = segment.range, segment.range.block
        marks = bounds(live)
        for first, last in pairwise(marks):
            if calls_before[last] > calls_before[first + 1]:
                if last <= block.end:
                    inner += block.weight
                    moves += block.weight * (last in block.bindings)
                else:
                    outer += block.weight
            elif first < block.start and last <= block.end:
                heads += block.weight
        if live.start > block.start:
            definitions += block.weight
            moves += block.weight * (live.start in block.bindings)
        elif live.value in block.block.parameters:
            definitions += min(edge.weight for edge in block.predecessors)
        if live.end == block.end:
            for edge in block.successors:
                heads += edge.weight * (live.value in edge.copies.values())
    stores = _store_cost(state, variable) * min(definitions, inner + outer)
    return (inner + min(outer, heads)) * _reload_cost(state, variable) + stores - moves


class _Eviction:
    """Hottest block first, evicts the gaps between uses that cost least for the excess that they relieve.

    Within a block that is Belady's rule. A gap that reaches other blocks is judged over its whole loop.
    """

    def __init__(
        self, state: Allocation, variables: list[Web], capacity: list[int], excess: list[bool]
    ) -> None:
        self.state, self.capacity, self.excess = state, capacity, excess
        self.variable = {segment.range: variable for variable in variables for segment in variable.segments}
        self.evicted: dict[LiveRange, set[int]] = {}
        weights = [block.weight for block in state.blocks for _ in range(block.start, block.end + 1)]
        self.relief = [0, *accumulate(weight * over for weight, over in zip(weights, excess, strict=True))]
        self.loop: dict[LiveBlock, Loop | None] = dict.fromkeys(state.blocks)
        self.entries: dict[Loop, int] = {}
        if not state.costs.for_size:
            loops, by_label = (
                state.function.control_flow()[1],
                {each.block.label: each for each in state.blocks},
            )
            self.loop.update((by_label[label], loop) for label, loop in loops.innermost.items())
            for loop in loops.all:
                header = by_label[loop.header]
                self.entries[loop] = sum(
                    e.weight for e in header.predecessors if e.source.start < header.start
                )
        self.costs: dict[Web, int] = {}  # Of a reload, with the store that it would bring.
        self.ranks: dict[Web, dict[Loop | None, float]] = {}

    def run(self, favoured: set[Web]) -> dict[LiveRange, set[int]]:
        for block in sorted(self.state.blocks, key=lambda block: -block.weight):
            if self.relief[block.end + 1] > self.relief[block.start]:
                self._sweep(block, favoured)
        return self.evicted

    def _sweep(self, block: LiveBlock, favoured: set[Web]) -> None:
        gaps: list[Gap] = []
        needed = [0] * (block.end + 3 - block.start)  # Operands and results, from the point before the block.
        for live in block.ranges.values():
            marks = bounds(live)
            for index, mark in enumerate(marks):
                needed[mark + 1 - block.start] += live.size
                if index and mark > marks[index - 1] + 1:
                    gaps.append((marks[index - 1], mark, live, index - 1))
        gaps.sort(key=lambda gap: -gap[0])
        active: list[Gap] = []
        for point in range(block.start, block.end + 1):
            if not self.excess[point]:
                continue
            while gaps and gaps[-1][0] < point:
                active.append(gaps.pop())
            room = self.capacity[point] - needed[point + 1 - block.start]
            active = [gap for gap in active if gap[1] > point]
            if sum(gap[2].size for gap in active) > room:
                active.sort(key=partial(self._worth, point), reverse=True)
                if self.capacity[point] < self.capacity[block.start]:  # At a call.
                    active.sort(key=lambda gap: self.variable[gap[2]] not in favoured)
                staying = []
                for gap in active:
                    if gap[2].size > room:
                        self._evict(gap)
                    else:
                        staying.append(gap)
                        room -= gap[2].size
                active = staying

    def _evict(self, gap: Gap) -> None:
        first, last, live, index = gap
        variable, block = self.variable[live], live.block
        self.evicted.setdefault(live, set()).add(index)
        self.costs[variable] = _reload_cost(self.state, variable)
        if first < block.start or last > block.end:
            self._ranks(variable)[self.loop[block]] = 0

    def _worth(self, point: int, gap: Gap) -> tuple[float, int]:
        first, last, live, _ = gap
        variable, block = self.variable[live], live.block
        if last > block.end or (first < block.start and self.loop[block]):
            return self._ranks(variable)[self.loop[block]] / live.size, -last
        return self._cost(variable) * block.weight / live.size / (
            self.relief[last] - self.relief[point]
        ), -last

    def _cost(self, variable: Web) -> int:
        if variable not in self.costs:
            self.costs[variable] = _reload_cost(self.state, variable) + _store_cost(self.state, variable)
        return self.costs[variable]

    def _ranks(self, variable: Web) -> dict[Loop | None, float]:
        """For each loop, the cost of leaving a variable in memory there, over the excess that it relieves."""
        if variable not in self.ranks:
            reload, store = _reload_cost(self.state, variable), _store_cost(self.state, variable)
            costs: dict[Loop | None, int] = {}
            reliefs: dict[Loop | None, int] = {}
            for segment in variable.segments:
                live, block = segment.range, segment.range.block
                loop = self.loop[block]
                reliefs[loop] = reliefs.get(loop, 0) + self.relief[live.end + 1] - self.relief[live.start]
                defined = live.start > block.start
                cost = block.weight * (store if defined else reload * bool(live.uses))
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


def _give_slots(state: Allocation, variables: list[Web]) -> None:
    """A variable has its slot for as long as it is live. Those that never meet share one."""
    shared = "returns-twice" not in state.function.attributes
    heaps: dict[RegisterClass, list[tuple[int, int, FrameAddress]]] = {}  # Of each slot's last point.
    for variable in sorted(variables, key=lambda variable: variable.low):
        values = [segment.range.value for segment in variable.segments]
        kind = state.bank.slot_kind(values)
        heap = heaps.setdefault(kind, [])
        slot = (
            heappop(heap)[2] if shared and heap and heap[0][0] < variable.low else state.bank.new_slot(kind)
        )
        heappush(heap, (variable.low + variable.bits.bit_length() - 1, slot.index, slot))
        state.slots.update(dict.fromkeys(values, slot))
