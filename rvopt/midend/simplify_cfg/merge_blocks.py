"""Block merging and if-conversion: joins straight-line blocks, and turns pure arms into selects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

from rvopt.ir.cfg import Dominators, successors
from rvopt.ir.effects import Effect, Passed
from rvopt.ir.function import (
    Block,
    Branch,
    Edge,
    Function,
    Jump,
    Return,
    Switch,
    Terminator,
    map_edges,
    operands,
)
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.timing import VARIABLE_TIME
from rvopt.midend.simplify_cfg.constant_propagation import invert, propagate
from rvopt.rewrite.term import Term, compare, postorder, select, var

# The most work, in simple instructions, that two arms may hold and still become selects where that leaves one
# block, which is searched as a whole.
_FLATTENED_WORK = 8
_FLATTENED_CASES = 4
_PREDICTABLE = 0.1  # A branch that goes one way less often than this is kept.
_NEVER = 1000
_DIVISIONS = ("udiv", "sdiv", "urem", "srem")


def _work_by_block(function: Function, dominators: Dominators, costs: Costs) -> Counter[int]:
    """Terms float, so charge each to the block that dominates its uses."""
    home: dict[Term, int] = {}

    def use(term: Term, label: int) -> None:
        if term.args and home.setdefault(term, label) != label:
            home[term] = dominators.common(home[term], label)

    for label in dominators.order:
        for term in operands(function.blocks[label]):
            use(term, label)
    work: Counter[int] = Counter()
    for term in postorder(list(home))[::-1]:
        if term.args:
            work[home[term]] += costs.speculation_cycles(term)
            for arg in term.args:
                use(arg, home[term])
    return work


def _is_guarded(term: Term, function: Function) -> bool:
    """Whether it must stay off paths that do not need it: it may trap, or its time show its operands."""
    if "constant-time" in function.attributes:
        return term.op in VARIABLE_TIME or (term.op, term.name) == ("reduce", "mul")
    return term.width > 32 and term.op in _DIVISIONS and not (term.args[1].is_const and term.args[1].value)


def _first_to_need_guarded(function: Function, dominators: Dominators) -> Iterator[int]:
    """The blocks that need a guarded term which nothing above them does."""
    divisions: dict[Term, frozenset[Term]] = {}
    for term in postorder(each for block in function.blocks.values() for each in operands(block)):
        if _is_guarded(term, function):
            divisions[term] = frozenset([term]).union(*(divisions.get(arg, ()) for arg in term.args))
        elif inner := [divisions[arg] for arg in term.args if arg in divisions]:
            divisions[term] = inner[0].union(*inner[1:])
    done: dict[int | None, frozenset[Term]] = {None: frozenset()}
    for label in dominators.order if divisions else ():
        block, above = function.blocks[label], done[dominators.parent.get(label)]
        needed = above.union(*(divisions.get(term, ()) for term in operands(block)))
        done[label] = above if isinstance(block.terminator, Switch) else needed  # Only one edge is taken.
        if needed != above:
            yield label


def _split_edges(function: Function) -> Function:
    """Gives a block to each edge of a branch that carries arguments."""
    blocks, labels = dict(function.blocks), count(max(function.blocks) + 1)

    def split(edge: Edge) -> Edge:
        if not edge.arguments:
            return edge
        blocks[label := next(labels)] = Block((), (), Jump(edge))
        return Edge(label)

    for label, block in function.blocks.items():
        if isinstance(block.terminator, Branch):
            blocks[label] = replace(block, terminator=map_edges(block.terminator, split))
    return replace(function, blocks=blocks)


@dataclass
class _MergedBlock:
    parameters: tuple[Term, ...]
    effects: list[Effect]  # Last first, so that a chain of blocks joins in linear time.
    terminator: Terminator
    work: int
    sources: int


class _Merger:
    def __init__(self, function: Function, costs: Costs, flattening: bool) -> None:
        self.original, self.costs, self.flattening = function, costs, flattening
        split = _split_edges(function)
        dominators = Dominators(successors(split))
        work = _work_by_block(split, dominators, costs)
        work.update(dict.fromkeys(_first_to_need_guarded(split, dominators), _NEVER))
        self.order = dominators.order
        self.nodes = {
            label: _MergedBlock(
                b.parameters,
                [*b.effects[::-1]],
                b.terminator,
                work[label],
                len(dominators.predecessors[label]),
            )
            for label, b in split.blocks.items()
            if label in dominators.predecessors
        }
        self.bindings: dict[Term, Term] = {}

    def run(self) -> Function:
        for label in self.order[::-1]:
            while label in self.nodes and (
                self._absorb(label) or self._convert(label) or self._combine(label)
            ):
                pass
        forwards: dict[int, Edge] = {}
        for label in self.order[::-1]:
            if node := self.nodes.get(label):
                is_empty = not (
                    node.parameters or node.effects or (node.work and label in self.original.blocks)
                )
                if is_empty and isinstance(node.terminator, Jump):
                    forwards[label] = forwards.get(node.terminator.edge.target, node.terminator.edge)
        blocks = {
            label: Block(
                n.parameters,
                (*n.effects[::-1],),
                map_edges(n.terminator, lambda e: forwards.get(e.target, e)),
            )
            for label, n in self.nodes.items()
        }
        return propagate(replace(self.original, blocks=blocks), self.bindings)

    def _absorb(self, label: int) -> bool:
        """Takes in a successor that has no other predecessor."""
        node = self.nodes[label]
        if not isinstance(node.terminator, Jump) or self.nodes[node.terminator.edge.target].sources > 1:
            return False
        edge = node.terminator.edge
        if label not in self.original.blocks and edge.target in self.original.blocks:
            return False  # A split edge stays one. The next round finds its arguments trivial.
        following = self.nodes.pop(edge.target)
        self.bindings.update(zip(following.parameters, edge.arguments, strict=True))
        following.effects += node.effects
        node.effects, node.terminator = following.effects, following.terminator
        node.work += following.work
        return True

    def _arm(self, edge: Edge) -> _MergedBlock | None:
        """The block that an edge leads to, if it is pure and only that edge does."""
        node = self.nodes[edge.target]
        return None if node.sources > 1 or node.effects or node.parameters else node

    def _beyond(self, edge: Edge) -> tuple[Edge, list[int]]:
        """Where an edge leads after any pure arms, and those arms."""
        passed = []
        while (arm := self._arm(edge)) and isinstance(arm.terminator, Jump):
            passed.append(edge.target)
            edge = arm.terminator.edge
        return edge, passed

    def _speculate(self, node: _MergedBlock, arms: list[int], selects: int) -> bool:
        """Moves the arms' work into the node, if that is within the limit."""
        work = sum(self.nodes[arm].work for arm in arms) + max(selects - 1, 0)
        is_eager = self.flattening or "constant-time" in self.original.attributes
        if work > (_FLATTENED_WORK if is_eager else self.costs.most_speculated_cycles):
            return False
        node.work += work + bool(selects)
        for arm in arms:
            del self.nodes[arm]
        return True

    def _choose(self, condition: Term, then: Edge, otherwise: Edge) -> tuple[Edge, int]:
        """One edge for two that have the same target, and the selects in it."""
        pairs = list(zip(then.arguments, otherwise.arguments, strict=True))
        arguments = tuple(x if x is y else select(condition, x, y) for x, y in pairs)
        return Edge(then.target, arguments), sum(x is not y for x, y in pairs)

    def _convert(self, label: int) -> bool:
        """Turns a branch whose arms are pure, and meet, into selects."""
        node = self.nodes[label]
        branch = node.terminator
        if not isinstance(branch, Branch):
            return False
        if (
            not self.flattening
            and branch.likelihood is not None
            and abs(branch.likelihood - 0.5) > 0.5 - _PREDICTABLE
        ):
            return False
        (then, first), (otherwise, second) = self._beyond(branch.then), self._beyond(branch.otherwise)
        if then.target != otherwise.target:
            return False
        edge, selects = self._choose(branch.condition, then, otherwise)
        if not self._speculate(node, first + second, selects):
            return False
        self.nodes[edge.target].sources -= 1
        node.terminator = Jump(edge)
        return True

    def _combine(self, label: int) -> bool:
        """Makes one branch of two that share a target, as those of `a && b` do."""
        node = self.nodes[label]
        outer = node.terminator
        if not self.flattening or not isinstance(outer, Branch):
            return False
        for enters, way_in, way_out in _both_ways(outer):
            arm = self._arm(way_in)
            if not arm or not isinstance(arm.terminator, Branch):
                continue
            early, first = self._beyond(way_out)
            for stays, onward, leaving in _both_ways(arm.terminator):
                late, second = self._beyond(leaving)
                if late.target == early.target:
                    edge, selects = self._choose(enters, late, early)
                    if self._speculate(node, [way_in.target, *first, *second], selects):
                        self.nodes[edge.target].sources -= 1
                        node.terminator = Branch(enters & stays, onward, edge)
                        return True
        return False


def _both_ways(branch: Branch) -> list[tuple[Term, Edge, Edge]]:
    bit = branch.condition if branch.condition.width == 1 else compare("ne", branch.condition, 0)
    return [(bit, branch.then, branch.otherwise), (invert(bit), branch.otherwise, branch.then)]


def merge_blocks(function: Function, costs: Costs) -> Function:
    return _Merger(function, costs, flattening=False).run()


def flatten(function: Function, costs: Costs) -> Function:
    """Tries hard to make one block of a function that has no loops."""
    function = _one_exit(_without_switches(function))
    while True:
        before = len(function.blocks)
        function = _Merger(function, costs, flattening=True).run()
        if len(function.blocks) == 1 or len(function.blocks) > 0.9 * before:
            return function


def _without_switches(function: Function) -> Function:
    blocks, labels = dict(function.blocks), count(max(function.blocks) + 1)
    for label, block in function.blocks.items():
        switch = block.terminator
        if isinstance(switch, Switch) and len(switch.cases) <= _FLATTENED_CASES:
            rest = switch.default
            for value, edge in switch.cases[::-1]:
                test = Branch(compare("eq", switch.value, value), edge, rest)
                rest = Edge(next(labels))
                blocks[rest.target] = Block((), (), test)
            blocks[label] = replace(block, terminator=Jump(rest))
    return replace(function, blocks=blocks)


def _one_exit(function: Function) -> Function:
    returns = {
        label: b.terminator for label, b in function.blocks.items() if isinstance(b.terminator, Return)
    }
    if len(returns) < 2:
        return function
    blocks, last = dict(function.blocks), max(function.blocks) + 1
    for label, leaving in returns.items():
        blocks[label] = replace(
            blocks[label], terminator=Jump(Edge(last, tuple(each.term for each in leaving.values)))
        )
    values: list[Passed] = [
        replace(each, term=var(f"result.{last}.{index}", each.term.width, each.term.lanes))
        for index, each in enumerate(leaving.values)
    ]
    blocks[last] = Block(tuple(each.term for each in values), (), Return(tuple(values)))
    return replace(function, blocks=blocks)
