"""List scheduling within each block: for few live values first, and then for few stalls."""

from __future__ import annotations

from collections import defaultdict
from heapq import heappop, heappush

from rvopt.codegen.context import CodegenContext
from rvopt.codegen.overlap import may_overlap
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import Register
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.instruction import LOAD, PURE, STORE, MachineInstr
from rvopt.mir.liveness import live_out, max_pressure
from rvopt.mir.registers import FIRST_VIRTUAL

_SPARE = 3  # Temporaries that the schedule leaves free, if it can.
_LOOKAHEAD = 6  # The instructions tried in the place of one that would stall.
_MOST_PASSED = 4  # Stores, by one load.


def schedule(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    live, roomy = live_out(function), len(function.convention.temporaries) - _SPARE
    for block in function.blocks:
        fixed = int(block is function.blocks[0] and block.code[0].name == "entry")
        if len(block.instrs) > fixed + 1:
            graph = _DependenceGraph(block, fixed, live[block], context.costs)
            block.instrs[fixed:] = _best_order(graph, roomy)
    return function


def _best_order(graph: _DependenceGraph, roomy: int) -> list[MachineInstr]:
    def attempt(order: list[int], room: int = 0) -> tuple[int, list[MachineInstr], list[int], int]:
        instrs = [graph.instrs[index] for index in _ListScheduler(graph, order, room).run()]
        most, across = max_pressure([*instrs, graph.terminator], graph.after)
        return max(most, roomy) + across, instrs, order, most

    best = attempt(graph.on_demand())
    if best[0] > roomy and len(graph.instrs) > 3:
        best = min(best, attempt(graph.promptly()), key=lambda each: each[0])
    if not graph.costs.for_size and max(graph.latency) > 1 and len(graph.instrs) > 2:
        graph.let_loads_pass()
        best = min(attempt(best[2], max(best[3], roomy)), best, key=lambda each: each[0])
    return best[1]


class _DependenceGraph:
    """A block's dependences. Instructions are named by their indices, and the terminator follows the last."""

    def __init__(self, block: MachineBlock, first: int, after: set[Register], costs: Costs) -> None:
        self.instrs, self.terminator, self.after, self.costs = (
            block.instrs[first:],
            block.terminator,
            after,
            costs,
        )
        self.end, code = len(self.instrs), block.code[first:]
        self.reads = [[each for each in dict.fromkeys(instr.uses) if each >= FIRST_VIRTUAL] for instr in code]
        self.writes = [[each for each in instr.defs if each >= FIRST_VIRTUAL] for instr in self.instrs]
        self.latency = [1 + costs.result_delay(instr.name) for instr in self.instrs]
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
        for index, instr in enumerate(self.instrs):
            if instr.ordering is PURE:
                continue
            if instr.ordering is LOAD:
                self.before[index] += last
                loads.append(index)
                continue
            self.before[index] = [*last, *self.before[index], *loads]
            last, loads = [index], []
            if instr.ordering is not STORE:
                self.barriers.append(index)

    def let_loads_pass(self) -> None:
        """Frees each load from the stores just before it that write other bytes."""
        writes: list[int] = []  # With the barriers.
        for index, instr in enumerate(self.instrs):
            if instr.ordering >= STORE:
                writes.append(index)
            elif instr.ordering is LOAD and writes:
                self.before[index].remove(writes[-1])
                self.following[writes[-1]].remove(index)
                for passed, write in enumerate(reversed(writes)):
                    other = self.instrs[write]
                    if other.ordering is not STORE or passed == _MOST_PASSED or may_overlap(instr, other):
                        self.before[index].append(write)
                        self.following[write].append(index)
                        break

    def _bindings(self) -> dict[int, int]:
        """For each instruction whose result the ABI places, the call or the return that takes it."""
        return {
            self.writer[value]: index
            for index, instr in enumerate((*self.instrs, self.terminator))
            if instr.is_transfer
            for value in instr.copied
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
        for index, instr in enumerate(self.instrs):
            if instr.ordering is not PURE:
                stage[index] = index
            elif stages := [stage[each] for each in self.before[index] if each in stage]:
                stage[index] = max(stages)
        return self._depth_first([*sorted(stage, key=stage.__getitem__), *range(self.end)])


class _ListScheduler:
    """List scheduling. What frees as many registers as it takes goes ahead of its turn in `order`.

    While fewer than `room` values are live, an instruction that would stall gives way to one that would not.
    """

    def __init__(self, graph: _DependenceGraph, order: list[int], room: int) -> None:
        self.graph, self.order, self.room = graph, order, room
        self.rank = [graph.end] * (graph.end + 1)
        for rank, index in enumerate(order):
            self.rank[index] = rank
        self.waiting = [len(earlier) for earlier in graph.before]
        self.unread = {
            value: len(readers) + (value in graph.after) for value, readers in graph.readers.items()
        }
        self.live = sum(value not in graph.writer for value in graph.after.union(graph.readers))
        self.done: dict[int, int] = {}  # The cycle in which each instruction's results are ready.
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
