"""A function's CFG analyses together: dominators, loops, and estimated block frequencies."""

from __future__ import annotations

from collections.abc import Iterable

from rvopt.ir import cfg as flow
from rvopt.ir.effects import Call
from rvopt.ir.function import Branch, Function, Switch, Unreachable, definitions, edges
from rvopt.rewrite.term import Term

_EQUAL = 0.375  # How often two values are equal.
_NEGATIVE = 0.375
_LEAVING = 1 / 15  # Against staying in the loop.
_COLD = 0.0005  # How often a path is taken that ends in a trap or in a call that never returns.


def _likelihood(condition: Term) -> float:
    if condition.op == "xor" and condition.args[1].is_const and condition.args[1].value == 1:
        return 1 - _likelihood(condition.args[0])
    if condition.op == "eq":
        return 0.5 if condition.args[0].op == "and" else _EQUAL
    if condition.op == "slt":
        left, right = condition.args
        if right.is_const and right.value <= 1:
            return _NEGATIVE
        if left.is_const and left.signed_value in (-1, 0):
            return 1 - _NEGATIVE
    return 0.5


def _weight(target: int, loop: flow.Loop | None, cold: set[int]) -> float:
    return _COLD if target in cold else _LEAVING if loop and target not in loop.blocks else 1


class CfgAnalyses:
    def __init__(self, function: Function) -> None:
        self.graph = flow.successors(function)
        self.dominators = flow.Dominators(self.graph)
        self.loops = flow.Loops(self.dominators)
        self.probabilities = flow.edge_probabilities(self.graph, self.loops, self._weights(function))
        self.frequency = flow.frequencies(self.graph, self.dominators, self.loops, self.probabilities)

    def _weights(self, function: Function) -> dict[int, list[float]]:
        weights: dict[int, list[float]] = {}
        cold: set[int] = set()
        for label in reversed(self.dominators.order):
            end, targets = function.blocks[label].terminator, self.graph[label]
            loop = self.loops.innermost.get(label)
            if isinstance(end, Unreachable) or (targets and cold.issuperset(targets)):
                cold.add(label)
            elif isinstance(end, Branch) and end.likelihood is not None:
                weights[label] = [end.likelihood, 1 - end.likelihood]
            elif isinstance(end, Switch):
                # The holes of a jump table all go one way, which is no likelier for that.
                first = {edge: index for index, edge in reversed(list(enumerate(edges(end))))}
                weights[label] = [
                    (first[edge] == index) * _weight(edge.target, loop, cold)
                    for index, edge in enumerate(edges(end))
                ]
            elif isinstance(end, Branch):
                first_way, second_way = (_weight(target, loop, cold) for target in targets)
                taken = _likelihood(end.condition)
                weights[label] = [taken, 1 - taken] if first_way == second_way else [first_way, second_way]
        return weights

    def earliest(self, function: Function, terms: Iterable[Term]) -> dict[Term, int]:
        """The first block in which each variable, and each of these terms that mentions one, has a value.

        The terms must come after their operands.
        """
        found, depth = definitions(function), self.dominators.depth.__getitem__
        for term in terms:
            if blocks := [found[arg] for arg in term.args if arg in found]:
                found[term] = max(blocks, key=depth)
        return found

    def hoisted(self, block: int, earliest: int) -> int:
        """The coldest of a block and the preheaders of the loops around it that do not hold `earliest`."""
        best, loop = block, self.loops.innermost.get(block)
        while loop and earliest not in loop.blocks:
            preheader = self.dominators.parent[loop.header]
            if self.frequency[preheader] < self.frequency[best]:
                best = preheader
            loop = loop.parent
        return best

    def anticipated(self, block: int, earliest: int) -> int:
        """As `hoisted`, but only past loops that cannot be left or repeated without running the block."""
        while (loop := self.loops.innermost.get(block)) and earliest not in loop.blocks:
            ends = (
                label
                for label in loop.blocks
                if any(target == loop.header or target not in loop.blocks for target in self.graph[label])
            )
            preheader = self.dominators.parent[loop.header]
            if len(self.graph[preheader]) > 1 or not all(
                self.dominators.dominates(block, end) for end in ends
            ):
                break
            block = preheader
        return block

    def obstacles(self, function: Function) -> dict[int, tuple[int, int]]:
        """How many calls and loops come before each block, and before its end, in reverse postorder."""
        counts, count = {}, 0
        for label in self.dominators.order:
            loop = self.loops.innermost.get(label)
            calls = any(isinstance(effect, Call) for effect in function.blocks[label].effects)
            counts[label] = count, (count := count + calls + bool(loop and loop.header == label))
        return counts
