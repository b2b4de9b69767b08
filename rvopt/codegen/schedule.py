"""The order of each block's instructions: few values live first, then few stalls."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from heapq import heappop, heappush

from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import Op, Register
from rvopt.mir.function import CallOp, Leave, MachineBlock, MachineFunction
from rvopt.mir.operands import LOADS, STORES, is_pure, live_out, moved, pressures, reads, writes

_ROOMY = 12  # So many values fit the registers that need no saving, with some to spare.
_LOOKAHEAD = 6  # The instructions tried in the place of one that would stall.


def schedule(function: MachineFunction, costs: Costs) -> MachineFunction:
    live = live_out(function)
    blocks = {
        label: _best_order(_Graph(block, live[label], costs)) if len(block.steps) > 1 else block
        for label, block in function.blocks.items()
    }
    return replace(function, blocks=blocks)


def _best_order(graph: _Graph) -> MachineBlock:
    roomy = _ROOMY // 2 if graph.costs.target.has("e") else _ROOMY

    def attempt(order: list[int], room: int = 0) -> tuple[int, MachineBlock, list[int], int]:
        steps = tuple(graph.steps[index] for index in _Run(graph, order, room).run())
        block = replace(graph.block, steps=steps)
        most, across = pressures(block, graph.after)
        return max(most, roomy) + across, block, order, most

    best = attempt(graph.on_demand())
    if best[0] > roomy and len(graph.steps) > 3:
        best = min(best, attempt(graph.promptly()), key=lambda each: each[0])
    if graph.costs.options.objective == "speed" and max(graph.latency) > 1 and len(graph.steps) > 2:
        best = min(attempt(best[2], max(best[3], roomy)), best, key=lambda each: each[0])
    return best[1]


class _Graph:
    """What must come before what. Steps go by their indices, and the exit follows the last."""

    def __init__(self, block: MachineBlock, after: set[Register], costs: Costs) -> None:
        self.block, self.steps, self.after, self.costs = block, block.steps, after, costs
        self.end = len(block.steps)
        self.reads = [reads(step) for step in (*block.steps, block.exit)]
        self.writes = [writes(step) for step in block.steps]
        self.latency = [costs.latency(step.name) if isinstance(step, Op) else 1 for step in block.steps]
        self.writer = {result: index for index, results in enumerate(self.writes) for result in results}
        self.readers: dict[Register, list[int]] = defaultdict(list)
        for index, sources in enumerate(self.reads):
            for source in sources:
                self.readers[source].append(index)
        self.before = [
            [self.writer[each] for each in sources if each in self.writer] for sources in self.reads
        ]
        self.barriers: list[int] = []  # Calls, and whatever else is no plain load or store.
        self._order_effects()
        self.following: list[list[int]] = [[] for _ in self.reads]
        for index, earlier in enumerate(self.before[: self.end]):
            for each in earlier:
                self.following[each].append(index)
        self.bound = self._bindings()

    def _order_effects(self) -> None:
        last: list[int] = []
        loads: list[int] = []
        for index, step in enumerate(self.steps):
            if is_pure(step, self.costs):
                continue
            name = step.name if isinstance(step, Op) and not step.volatile else ""
            if name in LOADS.values():
                self.before[index] += last
                loads.append(index)
                continue
            self.before[index] = [*last, *self.before[index], *loads]
            last, loads = [index], []
            if name not in STORES.values():
                self.barriers.append(index)

    def _bindings(self) -> dict[int, int]:
        """For each step whose result the ABI places, the call or the exit that takes it."""
        takers = [(index, step) for index, step in enumerate(self.steps) if isinstance(step, CallOp)]
        return {
            self.writer[value]: index
            for index, step in (*takers, (self.end, self.block.exit))
            if isinstance(step, CallOp | Leave)
            for value in moved(step)
            if value in self.writer
        }

    def _depth_first(self, roots: list[int]) -> list[int]:
        order: dict[int, None] = {}
        for root in roots:
            stack = [(root, iter(self.before[root]))]
            while stack:
                earlier = next((each for each in stack[-1][1] if each not in order), None)
                if earlier is None:
                    order[stack.pop()[0]] = None
                else:
                    stack.append((earlier, iter(self.before[earlier])))
        return list(order)

    def on_demand(self) -> list[int]:
        """Each value, loaded or computed, just before its first use."""
        return self._depth_first([index for index in range(self.end) if not self.following[index]])

    def promptly(self) -> list[int]:
        """Effects in the source's order, each followed by the work that it makes possible."""
        stage: dict[int, int] = {}
        for index, step in enumerate(self.steps):
            if not is_pure(step, self.costs):
                stage[index] = index
            elif stages := [stage[each] for each in self.before[index] if each in stage]:
                stage[index] = max(stages)
        return self._depth_first([*sorted(stage, key=stage.__getitem__), *range(self.end)])


class _Run:
    """List scheduling. A step that frees as many registers as it takes goes ahead of its turn in `order`.

    While fewer than `room` values are live, a step that would stall gives way to one that would not.
    """

    def __init__(self, graph: _Graph, order: list[int], room: int) -> None:
        self.graph, self.order, self.room = graph, order, room
        self.rank = [graph.end] * (graph.end + 1)
        for rank, index in enumerate(order):
            self.rank[index] = rank
        self.waiting = [len(earlier) for earlier in graph.before]
        self.unread = {
            value: len(readers) + (value in graph.after) for value, readers in graph.readers.items()
        }
        self.live = sum(value not in graph.writer for value in graph.after.union(graph.readers))
        self.done: dict[int, int] = {}  # The cycle in which each step's results are ready.
        self.clock = 0
        self.barriers = graph.barriers[::-1]
        # Heaps of ranks.
        self.ready: list[int] = []
        self.eager: list[int] = []

    def run(self) -> list[int]:
        for index in range(self.graph.end):
            self._offer(index)
        while len(self.done) < self.graph.end:
            self._take(self._choose())
        return list(self.done)

    def _growth(self, index: int) -> int:
        return len(self.graph.writes[index]) - sum(self.unread[each] == 1 for each in self.graph.reads[index])

    def _horizon(self) -> int:
        return self.rank[self.barriers[-1] if self.barriers else self.graph.end]

    def _offer(self, index: int) -> None:
        if index == self.graph.end or self.waiting[index] or index in self.done:
            return
        heappush(self.ready, self.rank[index])
        growth = self._growth(index)
        # Made before an earlier call, an argument or a result would have to be copied into place.
        too_soon = (
            self.rank[self.graph.bound.get(index, index)] > self._horizon() and index in self.graph.bound
        )
        if growth + too_soon <= 0 and self.barriers[-1:] != [index]:
            heappush(self.eager, self.rank[index])

    def _top(self, heap: list[int]) -> int | None:
        while heap and self.order[heap[0]] in self.done:
            heappop(heap)
        return self.order[heap[0]] if heap else None

    def _choose(self) -> int:
        best = self._top(self.eager)
        if best is None:
            best = self._top(self.ready)
        assert best is not None
        if self.live >= self.room or self._start(best) <= self.clock:
            return best
        tried: list[int] = []
        while (
            len(tried) < _LOOKAHEAD and self._top(self.ready) is not None and self.ready[0] < self._horizon()
        ):
            tried.append(heappop(self.ready))
        for rank in tried:
            heappush(self.ready, rank)
        return next((self.order[rank] for rank in tried if self._start(self.order[rank]) <= self.clock), best)

    def _start(self, index: int) -> int:
        writer = self.graph.writer
        return max((self.done[writer[each]] for each in self.graph.reads[index] if each in writer), default=0)

    def _take(self, index: int) -> None:
        graph = self.graph
        self.live += self._growth(index)
        if self.room:
            self.clock = max(self.clock, self._start(index)) + 1
        self.done[index] = self.clock + graph.latency[index] - 1
        if self.barriers[-1:] == [index]:
            self.barriers.pop()
        for source in graph.reads[index]:
            self.unread[source] -= 1
        for source in graph.reads[index]:
            if self.unread[source] == 1:
                for other in graph.readers[source]:
                    self._offer(other)
        for later in graph.following[index]:
            self.waiting[later] -= 1
            self._offer(later)
