"""Estimates how often each instruction of a function runs, from its machine code alone.

Each loop does the work of 16 trips of the source's, and is seldom skipped. Any other branch goes each way
half the time. A body in which everything is there n times is taken to be unrolled so often.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from math import gcd
from typing import NamedTuple

TRIPS = 16
_MOST_UNROLLED = 64
_ENTERED = 15 / 16  # How often a branch goes the way on which more loops lie.
_NEAR = 3  # Blocks from an unrolled loop to the one for its remainder.
_LEAK = 1e-7  # So that a loop with no exit ends.

_Graph = Mapping[int, list[int]]


class Step(NamedTuple):
    work: str  # Its name, unless it only steps, moves, spills or branches.
    is_access: bool
    target: int | None  # The offset to which it may go.
    goes_on: bool
    is_indirect: bool = False


def _blocks(steps: Mapping[int, Step]) -> dict[int, list[int]]:
    targets, blocks, is_open = {step.target for step in steps.values()}, dict[int, list[int]](), False
    for at, step in steps.items():
        if at in targets or not is_open:
            block = blocks[at] = []
        block.append(at)
        is_open = step.goes_on and step.target is None
    return blocks


def _graph(steps: Mapping[int, Step], blocks: Mapping[int, list[int]]) -> _Graph:
    """A jump through a table may go to any block that has no other way in."""
    starts, graph = list(blocks), {}
    for start, following in zip(starts, [*starts[1:], None], strict=True):
        end = steps[blocks[start][-1]]
        graph[start] = [
            to for to in (end.target, following if end.goes_on else None) if to is not None and to in blocks
        ]
    reached = {to for targets in graph.values() for to in targets}
    cases = [start for start in starts[1:] if start not in reached]
    return graph | {start: cases for start in starts if steps[blocks[start][-1]].is_indirect}


def _reach(graph: _Graph, start: int, within: set[int]) -> set[int]:
    found, pending = set[int](), [start]
    while pending:
        new = within.intersection(graph[pending.pop()]) - found
        found |= new
        pending += new
    return found


def _components(graph: _Graph, sources: _Graph, within: set[int]) -> Iterator[set[int]]:
    """The strongly connected ones: loops, which may have many entries."""
    rest = set(within)
    while rest:
        first = min(rest)
        cycle = _reach(graph, first, rest) & _reach(sources, first, rest)
        rest -= cycle | {first}
        if cycle:
            yield cycle


def _unrolling(body: list[Step]) -> tuple[int, frozenset[tuple[str, int]]]:
    """The number of copies, and what one does."""
    working = [step for step in body if step.work]
    counts = Counter(step.work for step in [each for each in working if each.is_access] or working)
    common = gcd(*counts.values()) or 1
    copies = max(each for each in range(1, _MOST_UNROLLED + 1) if not common % each)
    return copies, frozenset((name, count // copies) for name, count in counts.items())


def _probabilities(
    steps: Mapping[int, Step], blocks: Mapping[int, list[int]], graph: _Graph
) -> dict[int, list[float]]:
    sources: dict[int, list[int]] = {start: [] for start in graph}
    for start, targets in graph.items():
        for to in targets:
            sources[to].append(start)
    found = {start: [1 / len(targets) for _ in targets] for start, targets in graph.items()}
    pending = [(set(graph), set(graph), 0.0)]  # A loop's blocks, those less its entries, and its trips.
    for cycle, region, trips in pending:
        inner = list(_components(graph, sources, region))
        shapes = [_unrolling([steps[at] for start in each for at in blocks[start]]) for each in inner]

        def ahead(start: int, inner: list[set[int]] = inner, region: set[int] = region) -> set[int]:
            reached = _reach(graph, start, region) | {start} if start in region else set()
            return {number for number, each in enumerate(inner) if not each.isdisjoint(reached)}

        for number, (each, (copies, work)) in enumerate(zip(inner, shapes, strict=True)):
            rest = each - ({at for at in each if not each.issuperset(sources[at])} or {min(each)})
            covered = TRIPS
            for other, (more, same) in enumerate(shapes):
                if (
                    other != number
                    and same == work
                    and more > copies / 2
                    and _follows(graph, inner[other], each)
                ):
                    covered = min(covered, more // 2 or TRIPS)  # It does what an unrolled loop has left over.
            is_outer = any(_components(graph, sources, rest))
            pending.append((each, rest, TRIPS if is_outer else max(covered / copies, 1)))
        branches = [start for start in cycle.difference(*inner) if len(graph[start]) == 2]
        exits = [start for start in branches if not cycle.issuperset(graph[start])]
        for start in branches:
            if start in exits:
                staying = (1 - 1 / trips) ** (1 / len(exits))
                found[start] = [staying if to in cycle else 1 - staying for to in graph[start]]
            elif inner:
                first, second = map(ahead, graph[start])
                share = _ENTERED if first > second else 1 - _ENTERED if first < second else 0.5
                found[start] = [share, 1 - share]
    return found


def _follows(graph: _Graph, first: set[int], second: set[int]) -> bool:
    found = set(first)
    for _ in range(_NEAR):
        found |= {to for start in found for to in graph[start]}
    return not found.isdisjoint(second)


def estimate(steps: Mapping[int, Step]) -> tuple[dict[int, float], dict[int, float]]:
    """By offset: how often each runs, and how often it does not go on to the next."""
    import numpy as np

    blocks = _blocks(steps)
    graph, places = _graph(steps, blocks), {start: place for place, start in enumerate(blocks)}
    probabilities, flow = _probabilities(steps, blocks, graph), np.identity(len(blocks))
    for start, targets in graph.items():
        for to, probability in zip(targets, probabilities[start], strict=True):
            flow[places[to], places[start]] -= probability * (1 - _LEAK)
    counts = np.linalg.solve(flow, np.identity(len(blocks))[0])
    runs = {at: float(counts[places[start]]) for start, block in blocks.items() for at in block}
    taken = {
        block[-1]: runs[start]
        * (probabilities[start][0] if len(graph[start]) == 2 and end.goes_on else not end.goes_on)
        for start, block in blocks.items()
        for end in [steps[block[-1]]]
    }
    return runs, taken
