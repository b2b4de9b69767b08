"""Builds SSA form for places that blocks read and write: registers, or words of a frame."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import replace

from rvopt.ir.effects import Call, Effect, Intrinsic
from rvopt.ir.function import Block, Edge, map_block_operands, map_edges, operands
from rvopt.rewrite.term import Term, postorder, transform, var
from rvopt.validate.machine import normalized
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.order import Order

Places = dict[Hashable, Term]  # One that is absent may hold anything.
_MOST_CHANGES = 5  # Of mind about one parameter, after which it stays.
UNSPECIFIED = "unspecified"  # An intrinsic whose result is any value.


class SsaBuilder:
    """Every loop's header first gets a parameter for each place that it may change. `finish` drops most."""

    def __init__(self, order: Order, first: Places) -> None:
        self._order, self._first = order, first
        self._blocks: dict[int, Block] = {}
        self._starts: dict[int, Places] = {}
        self._ends: dict[int, Places] = {}
        self._phis: dict[Term, tuple[int, Hashable]] = {}
        self._incoming: dict[Term, list[Term]] = {}
        self._resolved: dict[Term, Term] = {}
        self._count = 0

    def variable(self, name: str, width: int) -> Term:
        self._count += 1
        return var(f"{name} {self._count}", width)

    def unspecified(self, width: int) -> Intrinsic:
        return Intrinsic(UNSPECIFIED, (self.variable("any", width),))

    def start(self, label: int, is_steady: Callable[[Hashable], bool]) -> Places:
        """Blocks must come in order. At a header, `is_steady` says which places the loop does not change."""
        ends = [self._ends[each] for each in self._order.sources[label] if each in self._ends]
        is_header = label in self._order.last
        places = dict(ends[0] if ends else self._first)
        for other in ends[1:]:
            places.update((place, term) for place, term in other.items() if place not in places)
        if is_header or len(ends) > 1:
            for place, term in places.items():
                if (is_header and not is_steady(place)) or any(
                    end.get(place) is not term for end in ends[1:] + ends[:1]
                ):
                    places[place] = phi = self.variable(str(place), term.width)
                    self._phis[phi] = label, place
        if is_header:
            self._starts[label] = {place: term for place, term in places.items() if is_steady(place)}
        return places

    def end(self, label: int, block: Block, places: Places) -> None:
        self._blocks[label], self._ends[label] = block, places
        for successor in self._order.graph[label]:
            for place, term in self._starts.get(successor, {}).items():
                if places.get(place) is not term and self._phis.get(term, (-1,))[0] != successor:
                    raise UnprovedError("a loop moves the stack pointer")

    def resolved(self, term: Term) -> Term:
        """Without the parameters that `finish` has found needless."""
        return transform(term, normalized, self._resolved)

    def finish(
        self, others: Iterable[Term], read: Callable[[Places, Hashable], Term | None]
    ) -> dict[int, Block]:
        """`others` are the terms that will be given to `resolved`. `read` gives what a place holds."""
        roots = [term for block in self._blocks.values() for term in operands(block)]
        self._find_copies(self._needed([*roots, *others], read, lambda term: term))
        blocks = {label: map_block_operands(block, self.resolved) for label, block in self._blocks.items()}
        needed = self._needed(
            [term for block in blocks.values() for term in operands(block)], read, self.resolved
        )
        added: dict[int, list[Term]] = {label: [] for label in blocks}
        for phi in filter(self._phis.__contains__, needed):
            added[self._phis[phi][0]].append(phi)

        def extended(edge: Edge, source: int) -> Edge:
            index = self._order.sources[edge.target].index(source)
            more = (self.resolved(self._incoming[phi][index]) for phi in added[edge.target])
            return Edge(edge.target, (*edge.arguments, *more))

        return {
            label: Block(
                (*block.parameters, *added[label]),
                tuple(
                    _pruned(blocks[label].effects + self._blocks[label].effects[len(block.effects) :], needed)
                ),
                map_edges(block.terminator, lambda edge, source=label: extended(edge, source)),  # type: ignore[misc]
            )
            for label, block in blocks.items()
        }

    def _needed(
        self,
        roots: list[Term],
        read: Callable[[Places, Hashable], Term | None],
        resolve: Callable[[Term], Term],
    ) -> dict[Term, None]:
        found: dict[Term, None] = {}
        while roots:
            fresh, roots = postorder(roots, found), []
            found.update(dict.fromkeys(fresh))
            for phi in filter(self._phis.__contains__, fresh):
                if phi not in self._incoming:
                    label, place = self._phis[phi]
                    self._incoming[phi] = [
                        read(self._ends[source], place) or self._anything(source, phi.width)
                        for source in self._order.sources[label]
                    ]
                roots += map(resolve, self._incoming[phi])
        return found

    def _anything(self, label: int, width: int) -> Term:
        block, effect = self._blocks[label], self.unspecified(width)
        self._blocks[label] = replace(block, effects=(*block.effects, effect))
        return effect.results[0]

    def _find_copies(self, needed: Iterable[Term]) -> None:
        """Optimistic value numbering (Simpson): a parameter is a copy until two values reach it."""
        phis = sorted(
            filter(self._phis.__contains__, needed), key=lambda phi: self._order.rank[self._phis[phi][0]]
        )
        same: dict[Term, Term] = {}
        changes = dict.fromkeys(phis, 0)
        while True:
            before, done = dict(same), dict[Term, Term]()
            for phi in phis:
                label, found = self._phis[phi][0], set[Term]()
                for source, term in zip(self._order.sources[label], self._incoming[phi], strict=True):
                    if self._order.rank[source] < self._order.rank[label]:
                        found.add(transform(term, normalized, done))
                    elif before:
                        found.add(transform(term, normalized, self._resolved))
                found.discard(phi)
                same[phi] = done[phi] = (
                    found.pop() if len(found) == 1 and changes[phi] < _MOST_CHANGES else phi
                )
                changes[phi] += same[phi] is phi and before.get(phi, phi) is not phi
            self._resolved = done
            if same == before:
                return


def _pruned(effects: Iterable[Effect], needed: Container[Term]) -> Iterable[Effect]:
    for effect in effects:
        if isinstance(effect, Call) and not all(
            each.term in needed or each.register is None for each in effect.results
        ):
            effect = replace(effect, results=tuple(each for each in effect.results if each.term in needed))
        if not isinstance(effect, Intrinsic) or effect.name != UNSPECIFIED or effect.results[0] in needed:
            yield effect
