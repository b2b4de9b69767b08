"""The ways to compute each class of lanes, in vector registers or in a scalar one, and their costs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rvopt.isel.constants import price
from rvopt.isel.riscv.costs import UNIT, Costs
from rvopt.isel.riscv.pool import pool_symbol
from rvopt.isel.riscv.vector.table import Row, rows
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.isel.vector.rules import written_out
from rvopt.rewrite.extract import Choice, Node, cheapest_trees, extract, total_cost
from rvopt.rewrite.snapshot import ENode, Snapshot
from rvopt.rewrite.term import Term, const, resize, signed, symbol

_LARGE = 2000  # Nodes. In a larger graph, only the commonest element width is favoured.
# Where these have only scalars for operands, the scalar unit can do them.
_SCALAR_WORK = frozenset({"vadd", "vsub", "vand", "vor", "vxor", "vsll", "vsrl", "vsra", "vzext2", "vsext2"})


@dataclass(frozen=True)
class Leaf:
    """What a variable of the e-graph stands for."""

    term: Term  # A vector, or a scalar that is in every lane.
    time: int  # It is computed from nothing later.
    takes_mask: bool = False  # Its instruction can do a select's work too.


class Way(NamedTuple):
    """An extraction node's label."""

    build: Callable[..., Term]  # From its children's terms.
    sew: int = 0
    nodes: tuple[ENode, ...] = ()


_Place = tuple[int, int]  # A class, and its lanes; 0 for a scalar register.
_Option = tuple[int, list[_Place], Way]


def _instruction(key: str, width: int, lanes: int, *operands: Term) -> Term:
    return Term(f"rv.{key}", width, operands, lanes=lanes)


class LaneChoices:
    def __init__(
        self, snapshot: Snapshot, leaves: Mapping[Term, Leaf], shared: set[int], costs: Costs
    ) -> None:
        """`shared` has the classes that several operations read."""
        self.snapshot, self.shared, self.costs, self.unit = snapshot, shared, costs, Unit.of(costs.target)
        self.leaves = {owner: leaves[term] for owner, term in snapshot.leaves.items() if not term.is_const}
        self.widths = {owner: nodes[0].width for owner, nodes in enumerate(snapshot.nodes) if nodes}
        self.widths.update((owner, term.width) for owner, term in snapshot.leaves.items())
        self.times = self._times()

    def _times(self) -> list[float]:
        """When each class can first be computed. It may not wait for a later leaf, which may depend on it."""
        times = [float("inf")] * len(self.snapshot.nodes)
        for owner in self.snapshot.leaves:
            times[owner] = self.leaves[owner].time if owner in self.leaves else -1
        while True:
            before = times.copy()
            for owner, nodes in enumerate(self.snapshot.nodes):
                times[owner] = min(
                    [times[owner], *(max(times[each] for each in node.children) for node in nodes)]
                )
            if times == before:
                return times

    def cheapest(self, roots: Sequence[_Place], effort: int) -> tuple[list[Term], list[ENode]] | None:
        """A term of instructions for each root, and the nodes in them."""
        places = list(dict.fromkeys(roots))
        numbers = {place: index for index, place in enumerate(places)}
        graph: list[list[Node]] = []
        for place in places:
            graph.append([])
            for cost, children, way in self._options(*place):
                for child in children:
                    if numbers.setdefault(child, len(places)) == len(places):
                        places.append(child)
                graph[-1].append(Node(cost, tuple(numbers[child] for child in children), way))
        trees, wanted = cheapest_trees(graph, [1.0] * len(graph)), [numbers[root] for root in roots]
        if not all(trees[root] for root in wanted):
            return None
        graph = [[node for node in nodes if all(trees[each] for each in node.children)] for nodes in graph]
        counts = Counter(node.label.sew for nodes in graph for node in nodes if node.label.sew)
        widths = [sew for sew, _ in counts.most_common(1 if counts.total() > _LARGE else None)]
        choice = min(
            (self._favouring(sew, graph, wanted, effort) for sew in widths or [0]), key=self._with_vsetvlis
        )
        return _built(choice, wanted), [each for node in choice.values() for each in node.label.nodes]

    def _favouring(self, sew: int, graph: list[list[Node]], roots: list[int], effort: int) -> Choice:
        def biased(node: Node, sign: int) -> Node:
            return node._replace(
                cost=node.cost + sign * self.costs.of_other_element_width * (node.label.sew not in (0, sew))
            )

        choice = extract([[biased(node, 1) for node in nodes] for nodes in graph], roots, effort)
        return {owner: biased(node, -1) for owner, node in choice.items()}

    def _options(self, owner: int, lanes: int) -> Iterator[_Option]:
        width, leaf = self.widths[owner], self.snapshot.leaves.get(owner)
        if lanes and not self.unit.fits(width, lanes):
            return
        if (
            lanes
            and width > 1
            and (leaf is None or owner not in self.leaves or not self.leaves[owner].term.lanes)
        ):
            splat = Way(lambda scalar: _instruction("vmv_v", width, lanes, scalar), width)
            if leaf and rows()["vmv_v"].immediate(leaf) is not None:
                yield self._cost(1, lanes * width), [], splat._replace(build=lambda: splat.build(leaf))
            yield self._cost(1, lanes * width), [(owner, 0)], splat
        if leaf is None:
            nodes = self.snapshot.nodes[owner]
            for node in (
                each for each in nodes if max(self.times[c] for c in each.children) <= self.times[owner]
            ):
                yield from self._in_vector(node, lanes) if lanes else self._in_scalar(node)
        elif leaf.is_const:
            yield from self._constant(leaf, lanes)
        elif (given := self.leaves[owner].term).lanes == lanes:
            yield 0, [], Way(lambda: given)

    def _cost(self, latency: int, bits: int) -> int:
        return self.costs.of_vector(latency, bits // self.unit.vlen)

    def _with_vsetvlis(self, choice: Choice) -> int:
        widths = {node.label.sew for node in choice.values()} - {0}
        return total_cost(choice) + self.costs.of_vsetvli * len(widths)

    def _constant(self, constant: Term, lanes: int) -> Iterator[_Option]:
        value, width, xlen = constant.signed_value, constant.width, self.unit.xlen
        if width == 1:
            yield UNIT, [], Way(lambda: _instruction("vmset" if value else "vmclr", 1, lanes))
        elif value == signed(value, xlen):
            if not lanes:
                yield price(value, self.costs) if value else 0, [], Way(lambda: constant)
        elif lanes:
            operands = symbol(pool_symbol(value), xlen), const(0, xlen)
            yield self.costs.of_pooled_vector, [], Way(lambda: _instruction("vlse", width, lanes, *operands))

    def _in_scalar(self, node: ENode) -> Iterator[_Option]:
        """A register that is narrower than the lanes stands for its sign extension."""
        key, xlen = node.op[3:], self.unit.xlen
        children = [(child, 0) for child in node.children]
        if key in _SCALAR_WORK and node.width <= xlen:
            way = Way(lambda *operands: written_out(Term(node.op, node.width, operands)), nodes=(node,))
            yield UNIT * len(children) // 2, children, way
        elif key.startswith("vsext") or (key.startswith("vzext") and self.widths[node.children[0]] < xlen):
            width = min(node.width, xlen)
            yield UNIT // 2, children, Way(lambda operand: resize(operand, width, key[1:5]), nodes=(node,))

    def _in_vector(self, node: ENode, lanes: int) -> Iterator[_Option]:
        yield from self._forms(node, lanes)
        if node.op != "rv.vmerge":
            return
        # An instruction under a mask does the merge's work.
        old, new, mask = node.children
        outer = [(old, lanes), (mask, lanes)]

        def merged(inner: Way) -> Way:
            def build(first: Term, chosen: Term, *rest: Term) -> Term:
                return _instruction("vmerge", node.width, lanes, first, inner.build(*rest), chosen)

            return Way(build, inner.sew, (node, *inner.nodes))

        if new in self.leaves and self.leaves[new].takes_mask:
            yield self.costs.of_tied_operand, [*outer, (new, lanes)], merged(Way(lambda term: term))
        for inner in self.snapshot.nodes[new] if new not in self.snapshot.leaves else ():
            if (
                rows()[inner.op[3:]].can_be_masked
                and max(self.times[c] for c in inner.children) <= self.times[new]
            ):
                for cost, children, way in self._forms(inner, lanes):
                    yield cost + self.costs.of_tied_operand, outer + children, merged(way)

    def _forms(self, node: ENode, lanes: int) -> Iterator[_Option]:
        row = rows()[node.op[3:]]
        types = tuple(const(0, self.widths[child]) for child in node.children)
        cost = self._cost(row.latency, lanes * max(node.width, types[0].width))
        second = self.snapshot.leaves.get(node.children[1]) if "b" in row.operands else None
        cost += row.types[0] == "w"
        cost += self.costs.of_rounding_mode * (rounding_of(row, second) is not None)
        cost += self.costs.of_tied_operand * (row.reads_result and node.children[2] in self.shared)
        way = Way(
            lambda *operands: _instruction(row.key, node.width, lanes, *operands),
            row.sew(Term(node.op, node.width, types)),
            (node,),
        )
        children = [(child, lanes) for child in node.children]
        if row.suffix("v"):
            yield cost, children, way
        if second and row.immediate(second) is not None:
            immediate = way._replace(build=lambda first, *rest: way.build(first, second, *rest))
            yield cost, [children[0], *children[2:]], immediate
        elif row.suffix("x"):
            yield cost, [children[0], (node.children[1], 0), *children[2:]], way


def rounding_of(row: Row, second: Term | None) -> int | None:
    """A shift by nothing has nothing to round."""
    return (
        None if row.unsigned and second is not None and second.is_const and not second.value else row.rounding
    )


def _built(choice: Choice, roots: Sequence[int]) -> list[Term]:
    terms: dict[int, Term] = {}
    pending = list(roots)
    while pending:
        node = choice[pending[-1]]
        if missing := [child for child in node.children if child not in terms]:
            pending += missing
        else:
            terms[pending.pop()] = node.label.build(*(terms[child] for child in node.children))
    return [terms[root] for root in roots]
