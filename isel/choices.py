"""The instructions that an e-graph offers for a region, as a graph to extract from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from heapq import heapify, heappop, heappush
from itertools import combinations, compress
from math import inf

from rvopt.isel import constants
from rvopt.isel.meaning import OFFSET, in_field
from rvopt.isel.region import Region
from rvopt.isel.riscv.costs import UNIT, Costs
from rvopt.rewrite.extract import Choice, Node
from rvopt.rewrite.snapshot import ENode, Snapshot
from rvopt.rewrite.term import Term, postorder

HOISTED_SHARE = 12  # Work that leaves a loop costs this many times less: it still takes a register.
STEPS = frozenset({"rv.add", "rv.addw", "rv.or", "rv.xor"})
SHIFTS = frozenset({"rv.sll", "rv.srl", "rv.sra", "rv.slliw", "rv.srliw"})
HOLE = Term("operand", 0)


class PricedSnapshot:
    """A snapshot's instructions with their costs. A node's label is its term, with a HOLE for each child."""

    def __init__(self, snapshot: Snapshot, costs: Costs) -> None:
        self.snapshot, self.costs = snapshot, costs
        self._nodes: dict[int, list[Node]] = {}
        self._leaves = {owner: leaf if leaf.is_const else HOLE for owner, leaf in snapshot.leaves.items()}
        # Picks for selects that a mask does nearly as well. They are used only beside a branch that is there.
        self.shared_picks: dict[int, list[Node]] = {}

    def _is_step(self, node: ENode, start: int) -> bool:
        """Whether the node shifts `start`, or combines it with a constant."""
        last = self.snapshot.leaves.get(node.children[-1])
        return node.children[0] == start and (
            node.op in SHIFTS or (node.op in STEPS and last is not None and last.is_const)
        )

    def _is_maskable(self, arms: Sequence[int]) -> bool:
        """Whether an arm is all zeros or all ones, or is one step from the other arm."""
        if self.costs.for_size:
            return False
        leaves = [self.snapshot.leaves.get(arm) for arm in arms]
        return any(leaf and leaf.is_const and leaf.signed_value in (0, -1) for leaf in leaves) or any(
            self._is_step(node, other)
            for arm, other in (arms, arms[::-1])
            for node in self.snapshot.nodes[arm]
        )

    def nodes(self, owner: int) -> list[Node]:
        if owner not in self._nodes:
            cheapest: dict[tuple[int, ...], Node] = {}
            leaf_of = self._leaves.get
            for op, width, children in self.snapshot.nodes[owner]:
                priced = _priced(self.costs, op, width, *map(leaf_of, children))
                if priced and owner not in children:
                    cost, label, is_register = priced
                    registers = tuple(compress(children, is_register))
                    key = tuple(sorted(registers))
                    if op == "rv.pick" and self._is_maskable(children[1:]):
                        self.shared_picks.setdefault(owner, []).append(Node(cost, registers, label))
                    elif key not in cheapest or cost < cheapest[key].cost:
                        cheapest[key] = Node(cost, registers, label)
            self._nodes[owner] = [node for key, node in cheapest.items() if not _is_dominated(key, cheapest)]
        return self._nodes[owner]


def _is_dominated(operands: tuple[int, ...], cheapest: Mapping[tuple[int, ...], Node]) -> bool:
    """Whether another node costs no more and needs all of these operands but one."""
    for fewer in combinations(operands, len(operands) - 1) if operands else ():
        if fewer in cheapest and cheapest[fewer].cost <= cheapest[operands].cost:
            return True
    return False


@lru_cache(maxsize=1 << 14)
def _priced(costs: Costs, op: str, width: int, *leaves: Term | None) -> tuple[int, Term, list[bool]] | None:
    """An instruction's cost, its label, and which operands are registers. None if it may not be used.

    For each operand, `leaves` has its constant, HOLE for any other leaf, or None.
    """
    name = op[3:]
    if costs.options.constant_time and (name == "pick" or name.startswith("__")):  # These branch.
        return None
    place, row = costs.immediate_place(name), costs.rows.get(name)
    operands = []
    for index, leaf in enumerate(leaves):
        if leaf and index == place:
            operands.append(in_field(leaf, row.immediate if row and row.immediate else OFFSET))
        else:
            operands.append(leaf if leaf and leaf.is_const and not leaf.value else HOLE)
    label = Term(op, width, tuple(operands))
    cost = (
        costs.of_pick(any(leaf is not HOLE for leaf in leaves[1:]))
        if name == "pick"
        else costs.of_term(label)
    )
    return cost, label, [operand is HOLE for operand in operands]


class ExtractionGraph:
    """The part of a snapshot that a region's roots can reach, with every way to build its constants."""

    def __init__(self, priced: PricedSnapshot, region: Region, roots: Sequence[Term]) -> None:
        self._priced, self._costs, self._region = priced, priced.costs, region
        self.graph: list[list[Node]] = []
        self.classes: dict[int, int] = {}  # The snapshot's class for each of those that came from it.
        self._by_term: dict[Term, int] = {}
        self._constants: dict[int, int] = {}
        self._first_use: dict[Term, int] = {}
        seen: set[Term] = set()
        for place, root in enumerate(roots):
            for term in postorder([root], seen):
                seen.add(term)
                if not term.args and not term.is_const:
                    self._first_use[term] = place
        self.roots = self._copy([priced.snapshot.class_of[root] for root in roots])
        self._wanted = [
            term.value for term in seen if term.is_const and term.width == self._costs.target.xlen
        ]

    def _new_class(self, nodes: list[Node]) -> int:
        self.graph.append(nodes)
        return len(self.graph) - 1

    def _copy(self, roots: list[int]) -> list[int]:
        snapshot = self._priced.snapshot
        local: dict[int, int] = {}
        pending: list[int] = []
        leaves = {snapshot.class_of[leaf]: leaf for leaf in reversed(self._first_use)}

        def place(owner: int) -> int:
            if owner not in local:
                leaf = snapshot.leaves.get(owner)
                if leaf and leaf.is_const:
                    local[owner] = self._constant(leaf)
                elif owner in leaves:
                    local[owner] = self.add(leaves[owner])
                else:
                    local[owner] = self._new_class([])
                    pending.append(owner)
                self.classes[local[owner]] = owner
            return local[owner]

        placed = [place(root) for root in roots]
        while pending:
            owner = pending.pop()
            self.graph[local[owner]] += [
                Node(cost, tuple([place(child) for child in children]), label)
                for cost, children, label in self._priced.nodes(owner)
            ]
        return placed

    def _constant(self, term: Term) -> int:
        if term.width > self._costs.target.xlen:  # A double on RV32.
            if term not in self._by_term:
                way = Term("rv.pooled", 64, (term,)) if term.value else term
                self._by_term[term] = self._new_class([Node(self._costs.of_term(way), (), way)])
            return self._by_term[term]
        if term.value not in self._constants:
            owner = self._constants[term.value] = self._new_class([] if term.value else [Node(0, (), term)])
            if term.value:
                ways = constants.build(term.value, self._costs)
                self.graph[owner] += [self._node(way) for way in ways]
                if term.width == 64:
                    self.graph[owner].append(self._node(Term("rv.pooled", 64, (term,))))
        return self._constants[term.value]

    def _node(self, term: Term) -> Node:
        place = self._costs.immediate_place(term.op[3:])
        fixed = [index == place or (arg.is_const and not arg.value) for index, arg in enumerate(term.args)]
        children = tuple(
            self.add(arg) for arg, is_fixed in zip(term.args, fixed, strict=True) if not is_fixed
        )
        label = term.with_args(
            [arg if is_fixed else HOLE for arg, is_fixed in zip(term.args, fixed, strict=True)]
        )
        return Node(self._costs.of_term(term), children, label)

    def add(self, term: Term) -> int:
        """The class of a machine term, which is added if it is new."""
        if term.is_const:
            return self._constant(term)
        if term not in self._by_term:
            for each in postorder([term], self._by_term):
                if not each.is_const:
                    self._by_term[each] = self._new_class(
                        [self._node(each) if each.args else Node(0, (), each)]
                    )
        return self._by_term[term]

    def share_constants(self, choice: Choice) -> bool:
        """Adds ways to make one constant from another. Says whether there were any."""
        used = [value for value, owner in self._constants.items() if value and owner in choice]
        unit = self._costs.of("addi", 2047)
        others = [v for v in self._wanted if v in self._constants and constants.price(v, self._costs) > unit]
        derived = constants.derive([*used, *others], self._costs) if used else {}
        for value, ways in sorted(derived.items()):
            self.graph[self._constants[value]] += [self._node(way) for way in ways]
        return bool(derived)

    def share_branches(self, choice: Choice) -> bool:
        """Lets more selects use the branches that were chosen. Says whether any can.

        They pay a little more, since one that needs another's result needs the branch again.
        """
        local = {owner: place for place, owner in self.classes.items()}
        branches = {node.children[0] for node in choice.values() if node.label.op == "rv.pick"}
        shared_picks = [
            (place, Node(node.cost + UNIT // 2, tuple(local[child] for child in node.children), node.label))
            for place, owner in self.classes.items()
            for node in self._priced.shared_picks.get(owner, ())
            if local.get(node.children[0]) in branches and all(child in local for child in node.children)
        ]
        for place, node in shared_picks:
            self.graph[place].append(node)
        return bool(shared_picks)

    def merge(self, before: Choice, built: dict[int, Term], terms: Sequence[Term]) -> None:
        """Offers each root another machine term, which agrees with it on the bits that matter."""
        self._by_term |= {built[owner]: owner for owner in before if built[owner].args}
        self.roots = [
            self._new_class([Node(0, (root,), HOLE), Node(0, (self.add(term),), HOLE)])
            for root, term in zip(self.roots, terms, strict=True)
        ]

    def usable(self) -> list[list[Node]]:
        """The graph less the nodes that would read a leaf before it exists, with hoisted work discounted."""
        invariant = self._region.invariant if self._costs.options.objective == "speed" else None
        graph = self._earliest_only({leaf: place + 1 for leaf, place in self._first_use.items()})[0]
        if invariant is None:
            return graph
        varying = {leaf: leaf.op == "var" and leaf not in invariant for leaf in self._first_use}
        varies = self._earliest_only(varying)[1]
        return [
            [
                node
                if any(varies[child] for child in node.children) or _stays(node)
                else node._replace(cost=node.cost // HOISTED_SHARE)
                for node in nodes
            ]
            for nodes in graph
        ]

    def _earliest_only(self, ready: Mapping[Term, int]) -> tuple[list[list[Node]], list[float]]:
        """The nodes that give each class as early as the leaves allow, and when that is."""
        users: list[list[list[int]]] = [[] for _ in self.graph]
        heap: list[tuple[int, int]] = []
        for owner, nodes in enumerate(self.graph):
            for node in nodes:
                entry = [len(node.children), owner]
                for child in node.children:
                    users[child].append(entry)
                if not node.children:
                    heap.append((ready.get(node.label, 0), owner))
        heapify(heap)
        times = [inf] * len(self.graph)
        while heap:
            time, owner = heappop(heap)
            if times[owner] == inf:
                times[owner] = time
                for entry in users[owner]:
                    entry[0] -= 1
                    if not entry[0] and times[entry[1]] == inf:
                        heappush(heap, (time, entry[1]))
        kept = [
            [node for node in nodes if all(times[child] <= time for child in node.children)]
            if time < inf
            else []
            for nodes, time in zip(self.graph, times, strict=True)
        ]
        return kept, times


def _stays(node: Node) -> bool:
    """A branch stays in its loop even where its operands do not."""
    return bool(node.label.op[3:] in ("beq", "bne", "blt", "bge", "bltu", "bgeu"))


def machine_terms(choice: Choice, roots: Sequence[int]) -> dict[int, Term]:
    """The term of each class that the roots use."""
    built: dict[int, Term] = {}
    stack = list(roots)
    while stack:
        node = choice[stack[-1]]
        if missing := [child for child in node.children if child not in built]:
            stack += missing
            continue
        operands = iter([built[child] for child in node.children])
        label: Term = node.label
        filled = [next(operands) if arg is HOLE else arg for arg in label.args]
        built[stack.pop()] = next(operands) if label is HOLE else label.with_args(filled)
    return built
