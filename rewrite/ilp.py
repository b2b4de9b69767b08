"""Exact extraction, as an integer linear program.

Each node is a 0-1 variable and each class is the sum of its nodes. A class in use needs the children of its
node. Cycles are forbidden as they turn up in solutions, since most of those in an e-graph never do.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from heapq import heappop, heappush
from typing import Any, NamedTuple

from rvopt.rewrite.extract import Choice, Graph, Node, path_costs, total_cost

MOST_NODES = 600  # After pruning. The solver's work at its root has no count that limits it.
BRANCHES = 100  # In one solve.
ROUNDS = 8


class IlpResult(NamedTuple):
    choice: Choice
    optimal: bool  # Nothing in the graph costs less.


def extract_exactly(
    graph: Graph, roots: Sequence[int], start: Choice, most_nodes: int = MOST_NODES
) -> IlpResult:
    """Something cheaper than `start`, or `start` itself. Costs must not be negative."""
    bound = total_cost(start)
    classes = _pruned(graph, roots, bound)
    if not all(root in classes for root in roots) or not bound:
        return IlpResult(start, True)
    if sum(map(len, classes.values())) > most_nodes:
        return IlpResult(start, False)
    program = _Program(classes, roots, bound)
    for _ in range(ROUNDS):
        chosen, finished = program.solve()
        if chosen is None:
            return IlpResult(start, finished)
        choice, cycles = _in_use(chosen, roots)
        if not cycles:
            return IlpResult(choice, finished) if total_cost(choice) < bound else IlpResult(start, finished)
        if not finished:
            break
        for cycle in cycles:
            program.forbid(cycle)
    return IlpResult(start, False)


def _pruned(graph: Graph, roots: Sequence[int], bound: int) -> dict[int, list[Node]]:
    """The nodes that could be part of a choice that costs less than `bound`."""
    classes = {owner: _undominated(owner, nodes) for owner, nodes in enumerate(graph)}
    while True:
        below, above = path_costs(classes.items()), _depths(classes, roots)
        kept = {}
        for owner, depth in above.items():
            # The way down from a root and the longest way on share no class, so their costs add.
            room = bound - depth
            nodes = [
                n
                for n in classes[owner]
                if n.cost + max([below.get(c, bound) for c in n.children], default=0) < room
            ]
            if nodes:
                kept[owner] = nodes
        if kept == classes:
            return dict(sorted(kept.items()))
        classes = kept


def _undominated(owner: int, nodes: Sequence[Node]) -> list[Node]:
    """Without nodes that need their own class, or that cost and need no less than another."""
    kept: list[tuple[Node, frozenset[int]]] = []
    for node in sorted(nodes, key=lambda node: (node.cost, len(set(node.children)))):
        children = frozenset(node.children)
        if owner not in children and not any(needs <= children for _, needs in kept):
            kept.append((node, children))
    return [node for node, _ in kept]


def _depths(classes: dict[int, list[Node]], roots: Sequence[int]) -> dict[int, int]:
    """For each class that can be reached, the least cost of a path to it from a root."""
    heap, depths = sorted((0, root) for root in roots), {}
    while heap:
        depth, owner = heappop(heap)
        if owner not in depths and owner in classes:
            depths[owner] = depth
            for node in classes[owner]:
                for child in node.children:
                    heappush(heap, (depth + node.cost, child))
    return depths


def _in_use(chosen: Choice, roots: Sequence[int]) -> tuple[Choice, list[list[int]]]:
    """The part of a solution that the roots reach, and cycles in it."""
    finished: Choice = {}
    cycles = []
    path = {-1: iter(roots)}
    while path:
        owner = next(reversed(path))
        child = next(path[owner], None)
        if child is None:
            del path[owner]
            if path:
                finished[owner] = chosen[owner]
        elif child in path:
            cycles.append([*path][[*path].index(child) :])
        elif child not in finished:
            path[child] = iter(chosen[child].children)
    return dict(sorted(finished.items())), cycles


class _Program:
    def __init__(self, classes: dict[int, list[Node]], roots: Sequence[int], bound: int) -> None:
        import highspy

        self._highspy = highspy
        self._solver: Any = highspy.Highs()
        options = {
            "output_flag": False, "threads": 1, "random_seed": 0, "mip_max_nodes": BRANCHES,
            "mip_rel_gap": 0.0, "mip_abs_gap": 0.5, "objective_bound": bound - 0.5,
            # The start is mostly the answer, so the effort goes into the bound and not into heuristics.
            "mip_heuristic_effort": 0.0, "mip_heuristic_run_rins": False, "mip_heuristic_run_rens": False,
            "mip_heuristic_run_root_reduced_cost": False, "mip_heuristic_run_feasibility_jump": False,
            "mip_pscost_minreliable": 0, "mip_allow_restart": False, "mip_detect_symmetry": False,
        }  # fmt: skip
        for name, value in options.items():
            self._solver.setOptionValue(name, value)
        self._nodes = [(owner, node) for owner, nodes in classes.items() for node in nodes]
        self._columns: dict[int, list[int]] = {owner: [] for owner in classes}
        for column, (owner, _) in enumerate(self._nodes):
            self._columns[owner].append(column)
        count = len(self._nodes)
        self._solver.addVars(count, [0.0] * count, [1.0] * count)
        self._solver.changeColsCost(count, range(count), [node.cost for _, node in self._nodes])
        self._solver.changeColsIntegrality(count, range(count), [highspy.HighsVarType.kInteger] * count)
        needs = {
            owner: dict.fromkeys(c for node in nodes for c in node.children)
            for owner, nodes in classes.items()
        }
        for owner, columns in self._columns.items():
            self._solver.addRow(float(owner in roots), 1.0, len(columns), columns, [1.0] * len(columns))
            for child in needs[owner]:
                self._implies(
                    [c for c in columns if child in self._nodes[c][1].children], self._columns[child]
                )
                if child > owner and owner in needs[child]:
                    self.forbid([owner, child])

    def _implies(self, any_of: Iterable[int], one_of: Iterable[int]) -> None:
        """The first are nodes of one class, so at most one of them is chosen."""
        weights = dict.fromkeys(any_of, 1.0)
        for column in one_of:
            weights[column] = weights.get(column, 0.0) - 1.0
        weights = {column: weight for column, weight in weights.items() if weight}
        self._solver.addRow(
            -self._highspy.kHighsInf, 0.0, len(weights), list(weights), list(weights.values())
        )

    def forbid(self, cycle: list[int]) -> None:
        """If any of these classes is in use, one of them must be built from other classes alone."""
        inside = set(cycle)
        exits = [
            c
            for owner in cycle
            for c in self._columns[owner]
            if inside.isdisjoint(self._nodes[c][1].children)
        ]
        for owner in cycle:
            self._implies(self._columns[owner], exits)

    def solve(self) -> tuple[Choice | None, bool]:
        """The best solution found, and whether the search came to its end."""
        # HiGHS fixes a number of threads for each thread that calls it, and the host may want another.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._solver.run).result()
        status, statuses = self._solver.getModelStatus(), self._highspy.HighsModelStatus
        finished = status in (statuses.kOptimal, statuses.kInfeasible, statuses.kObjectiveBound)
        solution = self._solver.getSolution()
        if not solution.value_valid or status in (statuses.kInfeasible, statuses.kObjectiveBound):
            return None, finished
        values = zip(self._nodes, solution.col_value, strict=True)
        return {owner: node for (owner, node), value in values if value > 0.5}, finished
