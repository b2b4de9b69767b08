"""Control-flow analyses. A graph maps each block to its successors, and its first key is the entry.

Blocks that the entry does not reach are left out of every answer.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rvopt.ir.function import Function, edges

Graph = Mapping[int, Sequence[int]]

_STAY_WEIGHT = 15  # Of an edge that stays in its loop, against 1 for an edge that leaves it.
_MOST_TRIPS = 1024
_MOST_FREQUENT = 1e30


def successors(function: Function) -> dict[int, list[int]]:
    """One entry an edge, in the order of `edges`."""
    return {label: [edge.target for edge in edges(b.terminator)] for label, b in function.blocks.items()}


def _search(graph: Graph) -> tuple[dict[int, int], list[int]]:
    """Depth first: each block's parent, in preorder, and the postorder."""
    entry = next(iter(graph))
    parents, finished = {entry: entry}, []
    stack = [(entry, reversed(graph[entry]))]
    while stack:
        block, rest = stack[-1]
        for target in rest:
            if target not in parents:
                parents[target] = block
                stack.append((target, reversed(graph[target])))
                break
        else:
            finished.append(block)
            stack.pop()
    return parents, finished


def reverse_postorder(graph: Graph) -> list[int]:
    """Each block comes after its dominators, and a first successor before a second where it can."""
    return _search(graph)[1][::-1]


def predecessors(graph: Graph) -> dict[int, list[int]]:
    """One entry an edge. Keys and entries are in reverse postorder."""
    sources: dict[int, list[int]] = {block: [] for block in reverse_postorder(graph)}
    for block in sources:
        for target in graph[block]:
            sources[target].append(block)
    return sources


def _immediate_dominators(graph: Graph, sources: Graph) -> dict[int, int]:
    """The semi-NCA algorithm, over preorder numbers."""
    parents = _search(graph)[0]
    blocks = list(parents)
    number = {block: index for index, block in enumerate(blocks)}
    dominator = [number[parents[block]] for block in blocks]
    ancestor = dominator.copy()
    semi = list(range(len(blocks)))
    least = semi.copy()  # The least semidominator between a block and its `ancestor`.
    for index in range(len(blocks) - 1, 0, -1):
        for source in sources[blocks[index]]:
            path = [number[source]]
            while ancestor[path[-1]] > index:
                path.append(ancestor[path[-1]])
            for each in path[-2::-1]:
                least[each] = min(least[each], least[ancestor[each]])
                ancestor[each] = ancestor[ancestor[each]]
            semi[index] = min(semi[index], least[path[0]])
        least[index] = semi[index]
    for index in range(1, len(blocks)):
        while dominator[index] > semi[index]:
            dominator[index] = dominator[dominator[index]]
    return {block: blocks[dominator[number[block]]] for block in sources if number[block]}


class Dominators:
    def __init__(self, graph: Graph) -> None:
        self.predecessors = predecessors(graph)
        self.order = list(self.predecessors)  # Reverse postorder.
        self.parent = _immediate_dominators(graph, self.predecessors)  # The entry has none.
        self.children: dict[int, list[int]] = {block: [] for block in self.order}
        self.depth = {self.order[0]: 0}
        self._size = dict.fromkeys(self.order, 1)
        for block in self.order[:0:-1]:
            self._size[self.parent[block]] += self._size[block]
        # A subtree is a range of preorder numbers.
        self._first = {self.order[0]: 0}
        for block, parent in self.parent.items():
            siblings = self.children[parent]
            after = self._first[siblings[-1]] + self._size[siblings[-1]] if siblings else None
            self._first[block] = after or self._first[parent] + 1
            self.depth[block] = self.depth[parent] + 1
            siblings.append(block)
        self.preorder = sorted(self.order, key=self._first.__getitem__)

    def dominates(self, above: int, below: int) -> bool:
        """Every block dominates itself."""
        return 0 <= self._first[below] - self._first[above] < self._size[above]

    def common(self, first: int, second: int) -> int:
        """The nearest block that dominates both."""
        if self.depth[first] > self.depth[second]:
            first, second = second, first
        while not self.dominates(first, second):
            first = self.parent[first]
        return first

    def frontiers(self) -> dict[int, list[int]]:
        """For each block, the joins at which its dominance ends."""
        frontier: dict[int, list[int]] = {block: [] for block in self.order}
        for join, parent in self.parent.items():
            for block in self.predecessors[join]:
                while block != parent and frontier[block][-1:] != [join]:
                    frontier[block].append(join)
                    block = self.parent[block]
        return frontier


@dataclass(eq=False)
class Loop:
    header: int
    latches: list[int]
    parent: Loop | None = None
    depth: int = 1
    blocks: dict[int, None] = field(default_factory=dict)  # In reverse postorder, with inner loops' blocks.


class Loops:
    """The natural loops. A cycle with several entries is not one."""

    def __init__(self, dominators: Dominators) -> None:
        self.all: list[Loop] = []  # Inner loops first.
        self.innermost: dict[int, Loop] = {}  # For the blocks that are in a loop.
        for header in dominators.order[::-1]:
            sources = dominators.predecessors[header]
            latches = [block for block in dict.fromkeys(sources) if dominators.dominates(header, block)]
            if latches:
                self._gather(Loop(header, latches), dominators.predecessors)
        for each in self.all[::-1]:
            each.depth = each.parent.depth + 1 if each.parent else 1
        for block in dominators.order:
            loop = self.innermost.get(block)
            while loop:
                loop.blocks[block] = None
                loop = loop.parent

    def _gather(self, loop: Loop, sources: Graph) -> None:
        self.all.append(loop)
        self.innermost[loop.header] = loop
        pending = loop.latches.copy()
        while pending:
            block = pending.pop()
            if block not in self.innermost:
                self.innermost[block] = loop
                pending += sources[block]
                continue
            inner = self.innermost[block]
            while inner.parent:
                inner = inner.parent
            if inner is not loop:
                inner.parent = loop
                pending += sources[inner.header]

    def depth(self, block: int) -> int:
        return self.innermost[block].depth if block in self.innermost else 0


def edge_probabilities(
    graph: Graph, loops: Loops, given: Mapping[int, Sequence[float]]
) -> dict[int, list[float]]:
    """One an edge: from the `given` weights or, for other blocks, from the guess that loops go on."""
    probabilities = {}
    for block, targets in graph.items():
        loop = loops.innermost.get(block)
        weights = given.get(block) or [_STAY_WEIGHT if loop and to in loop.blocks else 1 for to in targets]
        total = sum(weights)
        probabilities[block] = [weight / total if total else 1 / len(weights) for weight in weights]
    return probabilities


def frequencies(
    graph: Graph, dominators: Dominators, loops: Loops, probabilities: Mapping[int, Sequence[float]]
) -> dict[int, float]:
    """How often each block runs for one run of the entry. A cycle with several entries runs once."""
    place = {block: index for index, block in enumerate(dominators.order)}
    trips: dict[int, float] = {}

    def spread(blocks: Sequence[int]) -> tuple[dict[int, float], float]:
        """From one run of the first block: the runs of each, and how many return to the first."""
        runs, returning = dict.fromkeys(blocks, 0.0), 0.0
        runs[blocks[0]] = 1.0
        for block in blocks:
            runs[block] = min(runs[block] * trips.get(block, 1.0), _MOST_FREQUENT)
            ways = [
                (to, probability)
                for to, probability in zip(graph[block], probabilities[block], strict=True)
                if place[to] > place[block] or dominators.dominates(to, block)
            ]
            total = sum(probability for _, probability in ways) or 1.0
            for to, probability in ways:
                if to == blocks[0]:
                    returning += runs[block] * probability / total
                elif to in runs and place[to] > place[block]:
                    runs[to] += runs[block] * probability / total
        return runs, returning

    for loop in loops.all:
        trips[loop.header] = 1 / max(1 - spread(list(loop.blocks))[1], 1 / _MOST_TRIPS)
    return spread(dominators.order)[0]
