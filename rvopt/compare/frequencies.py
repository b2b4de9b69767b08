"""Estimates how often each instruction of a function runs, from its machine code alone.

Each loop does the work of 16 trips of the source's, and any other branch goes each way half the time. A body
in which everything is there n times is taken to be unrolled so often.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from math import gcd
from typing import NamedTuple

from rvopt.ir import cfg

TRIPS = 16
_MOST_UNROLLED = 8


class Step(NamedTuple):
    work: str  # Its name, unless it only steps, moves, spills or branches.
    is_access: bool
    target: int | None  # The offset to which it may go.
    goes_on: bool
    is_indirect: bool = False


def _graph(steps: Mapping[int, Step]) -> dict[int, list[int]]:
    """Of single instructions. -1 is the entry."""
    offsets = list(steps)
    graph = {-1: offsets[:1]} | {
        at: [
            to for to in (step.target, following if step.goes_on else None) if to is not None and to in steps
        ]
        for (at, step), following in zip(steps.items(), [*offsets[1:], None], strict=True)
    }
    reached = {each for targets in graph.values() for each in targets}
    cases = [at for at in offsets if at not in reached]
    return graph | {at: cases for at, step in steps.items() if step.is_indirect}


def _unrolling(loop: cfg.Loop, steps: Mapping[int, Step]) -> tuple[int, frozenset[tuple[str, int]]]:
    """The number of copies, and what one does."""
    body = [steps[at] for at in loop.blocks if steps[at].work]
    counts = Counter(step.work for step in [each for each in body if each.is_access] or body)
    common = gcd(*counts.values()) or 1
    copies = max(each for each in range(1, _MOST_UNROLLED + 1) if not common % each)
    return copies, frozenset((name, count // copies) for name, count in counts.items())


def estimate(steps: Mapping[int, Step]) -> tuple[dict[int, float], dict[int, float]]:
    """By offset: how often each runs, and how often it does not go on to the next."""
    graph = _graph(steps)
    dominators = cfg.Dominators(graph)
    loops = cfg.Loops(dominators)
    shapes = {loop: _unrolling(loop, steps) for loop in loops.all}
    outer, weights = {loop.parent for loop in loops.all}, dict[int, list[float]]()
    for loop, (copies, work) in shapes.items():
        trips = TRIPS / (1 if loop in outer else copies)
        for other, (more, same) in shapes.items():
            # It does what an unrolled loop that comes before it has left over.
            leads_here = any(to == loop.header for at in other.blocks for to in _onward(graph, at, other))
            if same == work and more > copies and other is not loop and leads_here:
                trips = min(trips, max(more / copies / 2, 1))
        exits = [
            at
            for at in loop.blocks
            if loops.innermost[at] is loop and not loop.blocks.keys() >= set(graph[at])
        ]
        staying = (1 - 1 / trips) ** (1 / max(len(exits), 1))
        weights |= {at: [staying if to in loop.blocks else 1 - staying for to in graph[at]] for at in exits}
    probabilities = cfg.edge_probabilities(graph, loops, weights)
    runs = cfg.frequencies(graph, dominators, loops, probabilities)
    taken = {
        at: runs.get(at, 0) * (probabilities[at][0] if step.target in steps else not step.goes_on)
        for at, step in steps.items()
    }
    return runs, taken


def _onward(graph: Mapping[int, list[int]], start: int, loop: cfg.Loop) -> list[int]:
    """The first few instructions outside a loop after one of its own."""
    found = [to for to in graph[start] if to not in loop.blocks]
    for at in found:
        found += [to for to in graph[at] if to not in found and len(found) < 24]
    return found
