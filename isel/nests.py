"""One e-graph for the pure computation of a loop nest, extracted by how often each part runs.

A value is computed in the innermost loop that changes it, and takes a register through the loops inside that
one. An induction variable costs its step and its register, and only if something uses it. So what leaves a
loop, which induction variables there are, and how addresses and exit tests use them are one choice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from rvopt.isel import memo, store
from rvopt.isel.choices import HOLE, machine_terms
from rvopt.isel.region import UseKind
from rvopt.isel.riscv.costs import UNIT, Costs
from rvopt.rewrite import library
from rvopt.rewrite.egraph import EGraph, Problem, SaturationLimits
from rvopt.rewrite.extract import Choice, Node, cheapest_trees, extract, path_costs, total_cost
from rvopt.rewrite.facts import Analysis
from rvopt.rewrite.implications import COMPARISONS
from rvopt.rewrite.rule import Instance
from rvopt.rewrite.snapshot import ENode, Snapshot
from rvopt.rewrite.term import Term, postorder, var

OPERATORS = frozenset(
    {"add", "sub", "mul", "shl", "and", "or", "xor", "smin", "smax", "umin", "umax", *COMPARISONS}
)
_ARITHMETIC = ("add-negated", "add-then-sub", "sub-then-add", "sub-own-sum", "constant-out-of", "factor-s")
_ROUNDS, _NODES_FOR_A_TERM, _EXPLORED_FOR_A_TERM = 3, 6, 3
_MOST_RETRIES = 3  # Below -O3.
_LEAST_GAIN = 0.02  # Of the cycles.
_NOVELTY = 1.02  # What was not in the source costs this much more, so that little changes for nothing.
_NEVER = 1 << 60


@dataclass(eq=False)
class NestLoop:
    parent: NestLoop | None
    runs: float  # Of its header.
    entries: float
    register_cycles: float  # What one more value that lives through it costs, over all its runs.
    changing: set[Term] = field(default_factory=set)  # The variables that it or an inner loop defines.


class Use(NamedTuple):
    forms: tuple[Term, ...]  # Any of these will do. The first is the source's.
    kind: UseKind
    loop: NestLoop | None
    runs: float


class Counter(NamedTuple):
    """An induction variable."""

    loop: NestLoop
    start: Term
    step: Term


@dataclass
class Nest:
    outermost: NestLoop
    uses: list[Use] = field(default_factory=list)
    counters: dict[Term, Counter] = field(default_factory=dict)
    equalities: list[tuple[Term, Term]] = field(default_factory=list)


class Regrouped(NamedTuple):
    terms: list[Term]  # For each use.
    starts: dict[Term, Term]  # For each induction variable that they need.


def _rules(op: str, width: int) -> Iterator[Instance]:
    arithmetic = (rule for rule in library.builtin("arithmetic") if rule.name.startswith(_ARITHMETIC))
    others = (rule for name in ("identities", "axioms", "nests") for rule in library.builtin(name))
    for rule in (*others, *arithmetic):
        found = rule.at(width) if rule.root_operator == op else None
        if found and found.can_apply and all(x.op in OPERATORS for x in postorder([found.left]) if x.args):
            yield found


@cache
def _egraph() -> EGraph:
    def stored(question: str, compute: Callable[[], str]) -> str:
        return memo.stored(f"nest rules {question}", compute)

    return EGraph(_rules, stored=stored if store.location() else None, selects=False)


def regroup(nest: Nest, costs: Costs) -> Regrouped | None:
    """None unless it has found forms that take fewer cycles."""
    counted = [
        term for name, each in nest.counters.items() for term in (name + each.step, each.start, each.step)
    ]
    given = postorder([*(use.forms[0] for use in nest.uses), *counted])
    terms = [*given, *(form for use in nest.uses for form in use.forms[1:])]
    limits = SaturationLimits(_ROUNDS, _NODES_FOR_A_TERM * len(given), _EXPLORED_FOR_A_TERM * len(given), 0)
    snapshot = _egraph().saturate(Problem(terms, Analysis({}), nest.equalities), limits)
    plain = _Graph(nest, _as_they_are(given), given, costs)
    graph = _Graph(nest, snapshot, given, costs)
    before, choice = total_cost(extract(plain.nodes, plain.roots, 0)), graph.cheapest()
    if total_cost(choice) > before * (1 - _LEAST_GAIN):
        return None
    starts = {name: start for name, (owner, start) in graph.counters.items() if owner in choice}
    built = machine_terms(graph.without_counting(choice), [*graph.roots, *starts.values()])
    return Regrouped([built[root] for root in graph.roots], {name: built[at] for name, at in starts.items()})


def _as_they_are(terms: Sequence[Term]) -> Snapshot:
    class_of = {term: place for place, term in enumerate(terms)}
    nodes = [[ENode(x.op, x.width, tuple(map(class_of.__getitem__, x.args)))] * bool(x.args) for x in terms]
    return Snapshot(nodes, {place: term for term, place in class_of.items() if not term.args}, class_of)


class _Graph:
    """What to extract from. It has a class for each of the e-graph's in each loop that needs its value."""

    def __init__(self, nest: Nest, snapshot: Snapshot, given: Sequence[Term], costs: Costs) -> None:
        self._nest, self._snapshot, self._costs = nest, snapshot, costs
        class_of = snapshot.class_of
        self._leaves: dict[int, list[Term]] = {}
        for term in (term for term in class_of if not term.args and not term.is_const):
            self._leaves.setdefault(class_of[term], []).append(term)
        self._given = {(x.op, tuple([class_of[arg] for arg in x.args])) for x in given if x.args}
        self._stepped = {class_of[name + each.step]: name for name, each in nest.counters.items()}
        self._fixed = cache(self._fixed_in)
        self.nodes: list[list[Node]] = []
        self._places: dict[tuple[int, NestLoop | None], int] = {}
        self._pending: list[tuple[int, NestLoop | None, float]] = []
        # For each induction variable: the class that pays for it, and that of its start.
        self.counters: dict[Term, tuple[int, int]] = {}
        self._paying: set[int] = set()
        # A class weighs as much as its most frequent use.
        roots = {at: self._root(use) for at, use in sorted(enumerate(nest.uses), key=lambda x: -x[1].runs)}
        self.roots = [roots[at] for at in range(len(roots))]
        buildable = path_costs(enumerate(self.nodes))
        self.nodes = [[x for x in nodes if all(c in buildable for c in x.children)] for nodes in self.nodes]

    def _fixed_in(self, loop: NestLoop) -> Mapping[int, int]:
        """The classes that have a form which the loop does not change."""
        nodes = [[Node(0, each.children) for each in found] for found in self._snapshot.nodes]
        for owner, leaf in self._snapshot.leaves.items():
            if leaf.is_const or not loop.changing.issuperset(self._leaves[owner]):
                nodes[owner].append(Node(0, ()))
        return path_costs(enumerate(nodes))

    def _constant(self, owner: int) -> Term | None:
        leaf = self._snapshot.leaves.get(owner)
        return leaf if leaf and leaf.is_const else None

    def _new(self, nodes: list[Node]) -> int:
        self.nodes.append(nodes)
        return len(self.nodes) - 1

    def _place(self, owner: int, loop: NestLoop | None, runs: float) -> int:
        if (owner, loop) not in self._places:
            self._places[owner, loop] = self._new([])
            self._pending.append((owner, loop, runs))
        return self._places[owner, loop]

    def _root(self, use: Use) -> int:
        nodes, class_of = list[Node](), self._snapshot.class_of
        for owner in (class_of[form] for form in use.forms if form in class_of):
            nodes.append(Node(1, (self._place(owner, use.loop, use.runs),), HOLE))
            for each in self._snapshot.nodes[owner]:
                is_test = use.kind == "test" and each.op in COMPARISONS
                offset = self._constant(each.children[-1]) if use.kind == "address" else None
                if is_test or (each.op == "add" and offset and -2048 <= offset.signed_value < 2048):
                    node = self._operation(each, use.loop, use.runs, takes_immediate=not is_test)
                    nodes.append(node._replace(cost=int((each.op, each.children) not in self._given)))
        while self._pending:
            owner, loop, runs = self._pending.pop()
            self.nodes[self._places[owner, loop]] += self._ways(owner, loop, runs)
        return self._new(nodes)

    def _ways(self, owner: int, loop: NestLoop | None, runs: float) -> Iterator[Node]:
        if constant := self._constant(owner):
            yield Node(
                int(UNIT * min(loop.register_cycles, runs)) if loop and constant.value else 0, (), constant
            )
        elif loop and owner in self._fixed(loop):
            outside = self._place(owner, loop.parent, min(loop.entries, runs))
            yield Node(int(UNIT * loop.register_cycles), (outside,), HOLE)
        else:
            # Before the nest, none of its variables has a value.
            leaves = self._leaves.get(owner, ())
            yield from (
                Node(0, self._paid(x), x) for x in leaves if loop or x not in self._nest.outermost.changing
            )
            if (name := self._stepped.get(owner)) and (counter := self._nest.counters[name]).loop is loop:
                yield Node(0, self._paid(name), name + counter.step)
            for each in self._snapshot.nodes[owner]:
                if owner not in each.children:
                    yield self._operation(each, loop, runs)

    def _paid(self, leaf: Term) -> tuple[int, ...]:
        if not (counter := self._nest.counters.get(leaf)):
            return ()
        if leaf not in self.counters:
            loop, class_of = counter.loop, self._snapshot.class_of
            start = self._place(class_of[counter.start], loop.parent, loop.entries)
            step = [self._place(class_of[counter.step], loop, loop.runs)] * (not counter.step.is_const)
            node = Node(int(UNIT * (loop.runs + loop.register_cycles)), (start, *step))
            self.counters[leaf] = self._new([node]), start
            self._paying.add(self.counters[leaf][0])
        return self.counters[leaf][:1]

    def _operation(
        self, node: ENode, loop: NestLoop | None, runs: float, takes_immediate: bool = True
    ) -> Node:
        constants = list(map(self._constant, node.children))
        probe = Term(
            node.op, node.width, tuple(x or var(str(at), node.width) for at, x in enumerate(constants))
        )
        cost, registers = self._cost(probe)
        in_place = [x if x and takes_immediate and x not in registers else HOLE for x in constants]
        children = (child for child, operand in zip(node.children, in_place, strict=True) if operand is HOLE)
        weight = runs * (1 if (node.op, node.children) in self._given else _NOVELTY)
        places = tuple([self._place(child, loop, runs) for child in children])
        return Node(int(cost * weight) + 1, places, Term(node.op, node.width, tuple(in_place)))

    def _cost(self, term: Term) -> tuple[int, tuple[Term, ...]]:
        costs, last = self._costs, term.args[-1]
        if (
            term.op == "shl"
            and last.is_const
            and last.value < 4
            and not costs.scaling_cycles(1 << last.value)
        ):
            return UNIT // 4, term.args[:1]  # It mostly joins an addition.
        return costs.of_operator(term, costs.available.__contains__)

    def cheapest(self) -> Choice:
        """All its users pay for an induction variable, so each is also tried as free, or as absent."""
        best = extract(self.nodes, self.roots, 2)
        most = _MOST_RETRIES if self._costs.options.level < 3 else None
        for owner, _ in list(self.counters.values())[:most]:  # The hottest come first.
            nodes = self.nodes.copy()
            nodes[owner] = [each._replace(cost=_NEVER if owner in best else 0) for each in nodes[owner]]
            shares = [
                0.0 if at in best and at != owner and at in self._paying else 1.0 for at in range(len(nodes))
            ]
            trees = cheapest_trees(nodes, shares)
            start = {at: tree for at, tree in enumerate(trees) if tree and at != owner}
            best = min(best, extract(self.nodes, self.roots, 1, start), key=total_cost)
        return best

    def without_counting(self, choice: Choice) -> Choice:
        """With only the children that are operands."""
        return {
            owner: node._replace(children=tuple(x for x in node.children if x not in self._paying))
            for owner, node in choice.items()
        }
