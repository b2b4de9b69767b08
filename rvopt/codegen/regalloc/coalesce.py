"""Webs: stays that share one register. Coalescing joins those that a move would otherwise connect."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from rvopt.codegen.regalloc.graph import Block, Graph, Receive, Send, Stay
from rvopt.isel.riscv.op import Op, Register


@dataclass(eq=False, slots=True)
class Web:
    stays: list[Stay]
    low: int
    bits: int  # Its points, counted from `low`.
    register: Register | None = None
    recipe: tuple[Op, ...] = ()  # Of a variable that is made again, and never stored.
    wishes: list[tuple[int, Stay | Register]] = field(default_factory=list)  # The moves that are left.

    @staticmethod
    def of(stays: list[Stay]) -> Web:
        low, bits = min(stay.start for stay in stays), 0
        for stay in stays:
            bits |= (2 << stay.end - stay.start) - 1 << stay.start - low
        return Web(stays, low, bits)

    @property
    def points(self) -> int:
        return self.bits << self.low

    def overlaps(self, other: Web) -> bool:
        first, second = (self, other) if self.low <= other.low else (other, self)
        return bool(first.bits >> second.low - first.low & second.bits)


Affinity = tuple[int, Stay, Stay | Register]  # What a move costs, if the two differ in their registers.


def call_points(graph: Graph) -> list[int]:
    """The points at which calls clobber registers."""
    return [
        block.start + 2 * index + 3
        for block in graph.blocks
        for index, step in enumerate(block.steps)
        if isinstance(step, Send)
    ]


def stay_at(block: Block, value: Register, point: int) -> Stay | None:
    span = block.spans.get(value)
    return span.at(point) if span else None


def affinities(graph: Graph, across_frames: bool) -> Iterator[Affinity]:
    for block in graph.blocks:
        point = block.start
        for step in (*block.steps, block.exit):
            point += 2
            if isinstance(step, Send | Receive):
                for register, value in step.bindings:
                    if stay := stay_at(block, value, point + isinstance(step, Receive)):
                        yield block.weight, stay, register
            elif isinstance(step, Op) and step.name == "mv" and step.result is not None:
                old, new = stay_at(block, step.sources[0], point), stay_at(block, step.result, point + 1)
                if old and new:
                    yield block.weight, old, new
        for edge in block.predecessors:
            # A move on a critical edge may need a jump as well.
            critical = len(block.predecessors) > 1 and len(edge.source.successors) > 1
            weight = edge.weight * 5 // 4 if critical and not graph.machine.for_size else edge.weight
            cut = across_frames and edge.source.framed != block.framed
            for value in [span.value for span in block.entering] if cut else edge.copies:
                old = stay_at(edge.source, edge.copies.get(value, value), edge.source.end)
                new = stay_at(block, value, block.start)
                if old and new:
                    yield weight, old, new


class Occupancy:
    """The points at which each register is taken."""

    def __init__(self, graph: Graph, across_frames: bool) -> None:
        machine = graph.machine
        self.calls = sum(1 << point for point in call_points(graph))
        self.frameless = 0
        for block in graph.blocks:
            if across_frames and not block.framed:
                self.frameless |= (2 << block.end - block.start) - 1 << block.start
        self.taken = (
            dict.fromkeys(machine.temporaries, self.calls)
            | dict.fromkeys(machine.link, self.calls | self.frameless)
            | dict.fromkeys(machine.saved, self.frameless)
        )

    def is_free(self, register: Register, points: int) -> bool:
        return register in self.taken and not self.taken[register] & points

    def assign(self, web: Web, register: Register) -> None:
        web.register = register
        self.taken[register] |= web.points

    def release(self, web: Web) -> None:
        assert web.register is not None
        self.taken[web.register] ^= web.points
        web.register = None


def coalesce(groups: list[list[Stay]], wanted: list[Affinity], occupancy: Occupancy) -> list[Web]:
    """Dearest move first. A web that gets a register of the ABI is assigned it there and then."""
    webs = [Web.of(group) for group in groups]
    web_of = {stay: web for web in webs for stay in web.stays}
    left = []
    # Between equals the ABI's registers come first, since those moves have no second chance.
    for affinity in sorted(wanted, key=lambda each: (-each[0], isinstance(each[2], Stay))):
        _, stay, other = affinity
        web = web_of[stay]
        if isinstance(other, Stay):
            if web is not web_of[other] and not _merge(web, web_of[other], web_of, occupancy):
                left.append(affinity)
        else:
            if web.register is None and occupancy.is_free(other, web.points):
                occupancy.assign(web, other)
            left.append(affinity)
    for weight, stay, other in left:
        if not isinstance(other, Stay):
            web_of[stay].wishes.append((weight, other))
        elif not web_of[stay].overlaps(web_of[other]):
            web_of[stay].wishes.append((weight, other))
            web_of[other].wishes.append((weight, stay))
    return [web for web in webs if web.stays]


def _merge(web: Web, other: Web, web_of: dict[Stay, Web], occupancy: Occupancy) -> bool:
    if web.overlaps(other):
        return False
    if web.register is None and other.register is None:
        if occupancy.frameless and occupancy.calls:
            points = web.points | other.points
            if points & occupancy.frameless and points & occupancy.calls:
                return False
    elif web.register != other.register:
        fixed, loose = (web, other) if other.register is None else (other, web)
        assert fixed.register is not None
        if loose.register is not None or not occupancy.is_free(fixed.register, loose.points):
            return False
        occupancy.assign(loose, fixed.register)
    if len(web.stays) < len(other.stays):
        web, other = other, web
    low = min(web.low, other.low)
    web.low, web.bits = low, web.bits << web.low - low | other.bits << other.low - low
    web.stays += other.stays
    web_of.update(dict.fromkeys(other.stays, web))
    other.stays = []
    return True


def find_variables(graph: Graph) -> list[Web]:
    """The values that are best kept in the same place, be that a register or a slot."""
    groups: dict[Register, list[Stay]] = {}
    for block in graph.blocks:
        for value, span in block.spans.items():
            groups.setdefault(value, []).extend(span.stays)
    # After a second return from setjmp, a value's slot must still hold it.
    wanted = [] if "returns-twice" in graph.function.attributes else list(affinities(graph, False))
    return coalesce(list(groups.values()), wanted, Occupancy(graph, False))


def connected_stays(variable: Web) -> list[list[Stay]]:
    """What is left of a variable, in parts that neither memory nor the frame's border divides."""
    spans = [stay.span for stay in variable.stays]
    framed = spans[0].block.framed
    if all(stay.span.stays == [stay] and stay.span.block.framed == framed for stay in variable.stays):
        return [variable.stays]
    group_of = {stay: [stay] for span in spans for stay in span.stays}
    for span in spans:
        block = span.block
        if new := span.at(block.start):
            for edge in block.predecessors:
                old = stay_at(edge.source, edge.copies.get(span.value, span.value), edge.source.end)
                if old in group_of and edge.source.framed == block.framed and old:
                    small, large = sorted((group_of[old], group_of[new]), key=len)
                    if small is not large:
                        large += small
                        group_of.update(dict.fromkeys(small, large))
    return list({id(group): group for group in group_of.values()}.values())
