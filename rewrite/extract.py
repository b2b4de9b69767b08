"""Chooses a node for each class so that the roots cost least, counting shared work once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from math import inf
from random import Random
from typing import Any, NamedTuple


class Node(NamedTuple):
    cost: int
    children: tuple[int, ...]
    label: Any = None  # What the caller needs to build it.


Graph = Sequence[Sequence[Node]]  # The nodes of each class. It may have cycles.
Choice = dict[int, Node]
VENTURE_SIZE = 6  # In nodes of the least cost.


def cheapest_trees(graph: Graph, shares: Sequence[float]) -> list[Node | None]:
    """For each class its cheapest node, where a user pays `shares[c]` of the cost of class c.

    The nodes form no cycle. A class that cannot be built has None.
    """
    users: list[list[list[Any]]] = [[] for _ in graph]
    heap: list[tuple[float, int, int]] = []
    for owner, nodes in enumerate(graph):
        for index, node in enumerate(nodes):
            if not node.children:
                heappush(heap, (node.cost, owner, index))
                continue
            children = set(node.children)
            entry: list[Any] = [len(children), node.cost, owner, index]
            for child in children:
                users[child].append(entry)
    best: list[Node | None] = [None] * len(graph)
    while heap:
        cost, owner, index = heappop(heap)
        if best[owner] is None:
            best[owner] = graph[owner][index]
            paid = min(cost * shares[owner], 1e15)
            for entry in users[owner]:
                entry[0] -= 1
                entry[1] += paid
                if not entry[0] and best[entry[2]] is None:
                    heappush(heap, (entry[1], entry[2], entry[3]))
    return best


def path_costs(classes: Iterable[tuple[int, Sequence[Node]]]) -> dict[int, int]:
    """For each class that can be built, the least cost of the dearest path down from it."""
    users: dict[int, list[list[int]]] = {}
    heap: list[tuple[int, int]] = []
    for owner, nodes in classes:
        for node in nodes:
            children = set(node.children)
            waiting = [len(children), node.cost, owner]
            for child in children:
                users.setdefault(child, []).append(waiting)
            if not children:
                heappush(heap, (node.cost, owner))
    heights: dict[int, int] = {}
    while heap:
        height, owner = heappop(heap)
        if owner not in heights:
            heights[owner] = height
            for waiting in users.get(owner, ()):
                waiting[0] -= 1
                if not waiting[0]:
                    heappush(heap, (height + waiting[1], waiting[2]))
    return heights


def lower_bound(graph: Graph, roots: Sequence[int]) -> int:
    """No choice costs less than its dearest path, or than the cheapest nodes of its roots."""
    paths = path_costs(enumerate(graph))
    own = sum(min(node.cost for node in graph[root]) for root in set(roots))
    return max([own, *(paths[root] for root in roots)])


def total_cost(choice: Choice) -> int:
    return sum(node.cost for node in choice.values())


class _Solution:
    """A choice with reference counts, so that a change is priced by what it brings in and what it frees."""

    def __init__(self, graph: Graph, roots: Sequence[int], start: Sequence[Node | None]) -> None:
        self.graph = graph
        self.chosen: list[Any] = list(start)
        self.uses = [0] * len(graph)
        self.cost = self._acquire(roots, start)

    def _acquire(self, classes: Sequence[int], defaults: Sequence[Any]) -> int:
        cost, stack, uses, chosen = 0, list(classes), self.uses, self.chosen
        while stack:
            each = stack.pop()
            uses[each] += 1
            if uses[each] == 1:
                node = chosen[each] = defaults[each]
                cost += node.cost
                stack += node.children
        return cost

    def _release(self, classes: Sequence[int]) -> int:
        cost, stack, uses, chosen = 0, list(classes), self.uses, self.chosen
        while stack:
            each = stack.pop()
            uses[each] -= 1
            if not uses[each]:
                cost += chosen[each].cost
                stack += chosen[each].children
        return cost

    def _reaches(self, starts: Sequence[int], goal: int) -> bool:
        stack, seen = list(starts), set(starts)
        while stack:
            each = stack.pop()
            if each == goal:
                return True
            for child in self.chosen[each].children:
                if child not in seen:
                    seen.add(child)
                    stack.append(child)
        return False

    def attempt(self, owner: int, node: Node, defaults: Sequence[Any], allowance: float) -> bool:
        """Switches a class to a node, if that adds less than `allowance` to the cost."""
        old = self.chosen[owner]
        added = node.cost + self._acquire(node.children, defaults)
        change = added - old.cost - self._release(old.children)
        if change < allowance and not self._reaches(node.children, owner):
            self.chosen[owner] = node
            self.cost += change
            return True
        self._acquire(old.children, self.chosen)
        self._release(node.children)
        return False

    def sweep(
        self, defaults: Sequence[Any], fixed: int = -1, random: Random | None = None, heat: int = 0
    ) -> None:
        """Tries the nodes of each class in use but `fixed`. With `random`, it takes some no better."""
        for owner, nodes in enumerate(self.graph):
            if self.uses[owner] and len(nodes) > 1 and owner != fixed:
                for node in nodes:
                    if node is not self.chosen[owner]:
                        allowance = (
                            0 if not random or random.random() < 0.5 else 2 + int(heat * random.random() ** 3)
                        )
                        self.attempt(owner, node, defaults, allowance)

    def sidestep(self, defaults: Sequence[Any]) -> None:
        """Switches classes to nodes over values already in use, at no cost. Their old operands may die."""
        for owner, old in self.choice().items():
            for node in self.graph[owner]:
                is_ready = node is not old and all(self.uses[each] for each in (owner, *node.children))
                if is_ready and self.attempt(owner, node, defaults, 1):
                    break

    def ventures(self, defaults: Sequence[Any], least: int) -> list[tuple[int, Node]]:
        """Nodes that would replace work worth `least` or more at no great loss, the largest first."""
        found = []
        for owner, old in self.choice().items():
            for node in self.graph[owner]:
                if not all(self.uses[child] for child in node.children):
                    added = node.cost + self._acquire(node.children, defaults)
                    freed = old.cost + self._release(old.children)
                    self._acquire(old.children, self.chosen)
                    self._release(node.children)
                    if least <= freed <= added <= freed * 3 // 2:
                        found.append((-freed, added, owner, node))
        return [(owner, node) for *_, owner, node in sorted(found, key=lambda each: each[:2])]

    def choice(self) -> Choice:
        return {owner: self.chosen[owner] for owner, uses in enumerate(self.uses) if uses}


def extract(graph: Graph, roots: Sequence[int], effort: int, start: Choice | None = None) -> Choice:
    """Local search for `effort` rounds, from the cheapest trees or `start`. Every node must be buildable."""
    trees = cheapest_trees(graph, [1.0] * len(graph))
    solution = _Solution(
        graph, roots, [start.get(owner, node) for owner, node in enumerate(trees)] if start else trees
    )
    best, lowest = solution.choice(), solution.cost
    bound = lower_bound(graph, roots) if effort else 0
    random = Random(0)
    heat = min((node.cost for node in best.values() if node.cost), default=0) * 2
    for step in range(effort):
        if lowest <= bound:
            return best
        # Work that is already paid for is free to whoever else can use it.
        marginal = cheapest_trees(graph, [0.0 if uses else 1.0 for uses in solution.uses])
        if step % 3 == 1:
            # Start afresh, with each class's cost spread over its likely users.
            shares = [1 / uses if uses else random.choice((1.0, 1.0, 0.5)) for uses in solution.uses]
            marginal = cheapest_trees(graph, shares)
            solution = _Solution(graph, roots, marginal)
        elif step:
            solution.sweep(marginal, random=random, heat=heat if step > 2 else 0)
        solution.sweep(marginal)
        if step:
            solution.sidestep(marginal)
        solution.sweep(trees)
        if solution.cost < lowest:
            best, lowest = solution.choice(), solution.cost
    return _ventured(graph, roots, best, trees, effort - 1, VENTURE_SIZE * heat // 2)


def _ventured(
    graph: Graph, roots: Sequence[int], best: Choice, trees: Sequence[Node | None], tries: int, least: int
) -> Choice:
    """Forces each large alternative in turn and improves it: it may look dear only for lack of sharing."""
    start = [best.get(owner, node) for owner, node in enumerate(trees)]
    ventures = _Solution(graph, roots, start).ventures(trees, least)[:tries] if tries > 0 else []
    for owner, node in ventures:
        solution = _Solution(graph, roots, [best.get(each, tree) for each, tree in enumerate(trees)])
        if solution.uses[owner] and solution.attempt(owner, node, trees, inf):
            solution.sweep(cheapest_trees(graph, [0.0 if uses else 1.0 for uses in solution.uses]), owner)
            if solution.cost < total_cost(best):
                best = solution.choice()
    return best
