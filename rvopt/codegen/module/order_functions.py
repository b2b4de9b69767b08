"""Orders the functions so that the most calls are within reach of c.jal and c.j.

It starts from chains of the heaviest calls (Pettis and Hansen), and then moves one function at a time.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rvopt.codegen.module.program import NEAR, MachineModule, direct_callee, in_memory_order

if TYPE_CHECKING:
    from rvopt.mir.function import MachineFunction

_SWEEPS = 4
_PLACES = 10  # Tried for one function.
_BUDGET = 30_000_000  # Calls that are looked at, in all.

Site = tuple[int, int, int]  # The caller, the call's offset in it, and the callee.


def order_functions(module: MachineModule) -> None:
    movable = [function for function in module.functions if module.is_ordinary(function)]
    sizes, sites = measure(movable, module)
    if sites and sum(sizes) > NEAR:
        moved, places = set(movable), iter(_improve(_chains(sizes, sites), sizes, sites))
        module.functions = [movable[next(places)] if each in moved else each for each in module.functions]


def measure(functions: Sequence[MachineFunction], module: MachineModule) -> tuple[list[int], list[Site]]:
    """Each function's bytes, and the calls among them that may be short."""
    numbers, sizes, sites = {function.name: number for number, function in enumerate(functions)}, [], []
    for number, function in enumerate(functions):
        offset = 0
        for instr in in_memory_order(function):
            callee = numbers.get(direct_callee(instr) or "")
            if callee is not None and module.may_be_short(instr):
                sites += [(number, offset, callee)] * (callee != number)
                offset -= 1  # As likely short as not.
            offset += module.bytes_of(instr)
        sizes.append(offset)
    return sizes, sites


def _chains(sizes: list[int], sites: list[Site]) -> list[int]:
    weights = Counter((min(caller, callee), max(caller, callee)) for caller, _, callee in sites)
    chains = {number: [number] for number in range(len(sizes))}
    for first, second in sorted(
        weights, key=lambda pair: -weights[pair] / (sizes[pair[0]] + sizes[pair[1]] + 1)
    ):
        left, right = chains[first], chains[second]
        if left is not right:
            # Each is turned so that the two are nearest.
            if 2 * left.index(first) < len(left) - 1:
                left.reverse()
            left += right[::-1] if 2 * right.index(second) > len(right) - 1 else right
            chains.update(dict.fromkeys(right, left))
    return [number for chain in {id(chain): chain for chain in chains.values()}.values() for number in chain]


def _improve(order: list[int], sizes: list[int], sites: list[Site]) -> list[int]:
    import numpy as np

    callers, offsets, callees = np.array(sites).T
    lengths, starts = np.array(sizes), np.zeros(len(sizes), int)
    partners: dict[int, Counter[int]] = defaultdict(Counter)
    for caller, _, callee in sites:
        partners[caller][callee] += 1
        partners[callee][caller] += 1

    def score(trial: list[int]) -> float:
        """Calls that just miss count a little, which draws them in."""
        placed = np.array(trial)
        starts[placed] = np.cumsum(lengths[placed]) - lengths[placed]
        distances = np.abs(starts[callers] + offsets - starts[callees])
        return int(np.count_nonzero(distances < NEAR)) - int(np.minimum(distances, 3 * NEAR).sum()) / (
            30 * NEAR
        )

    best, budget = score(order), _BUDGET
    for _ in range(_SWEEPS):
        before = best
        for number in sorted(partners, key=lambda each: -partners[each].total()):
            rest = [each for each in order if each != number]
            nearby = (
                rest.index(other) + side
                for other, _ in partners[number].most_common(_PLACES)
                for side in (0, 1)
            )
            for place in list(dict.fromkeys(nearby))[:_PLACES]:
                trial, budget = [*rest[:place], number, *rest[place:]], budget - len(sites) - 8 * len(order)
                if (found := score(trial)) > best:
                    order, best = trial, found
            if budget < 0:
                return order
        if best < before + 1:
            break
    return order
