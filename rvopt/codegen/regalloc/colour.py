"""Plans a register for each segment. Where none is free throughout, the rewriter chooses."""

from __future__ import annotations

from dataclasses import dataclass

from rvopt.codegen.regalloc.coalesce import (
    Occupancy,
    Web,
    affinities,
    coalesce,
    connected_segments,
    segment_at,
)
from rvopt.codegen.regalloc.compressible import (
    ANY_REGISTERS,
    POPULAR,
    POPULAR_REGISTERS,
    ShortForm,
    short_form,
)
from rvopt.codegen.regalloc.live_ranges import Allocation, Segment
from rvopt.isel.riscv.op import RA, Register
from rvopt.mir.registers import FIRST_VIRTUAL

_LARGEST_PART = 200  # Segments.
SCALE = 64  # What a move is worth, against 1 for two bytes when the objective is speed.


@dataclass(eq=False, slots=True)
class Compressible:
    """An instruction that compresses if its registers are right. Its result, if any, is the first segment."""

    gain: int
    form: ShortForm
    segments: list[Segment]
    webs: list[Web]  # Theirs.


class Plan:
    def __init__(self, state: Allocation, variables: list[Web]) -> None:
        self.state, self.bank, self.costs = state, state.bank, state.costs
        self.occupancy = Occupancy(state, True)
        self.unused = dict(self.occupancy.taken)
        groups = [group for variable in variables for group in connected_segments(variable)]
        self.webs = coalesce(groups, list(affinities(state, True)), self.occupancy)
        self.web_of = {segment: web for web in self.webs for segment in web.segments}
        self.compressibles: dict[Web, list[Compressible]] = {web: [] for web in self.webs}
        if self.bank.compresses:
            self._find_compressibles()
        price = state.saving_cost() * SCALE
        # Of saving a register, for its first use. What saves several at once saves all before the last.
        step = price // 8 * (self.costs.for_size or self.costs.target.has("zcmp"))
        self.prices = {register: price + step * place for place, register in enumerate(self.bank.saved)}
        if not self.occupancy.calls:
            self.prices[RA] = price

    def _find_compressibles(self) -> None:
        for block in self.state.blocks:
            gain = block.weight * (SCALE - 1)  # For the same bytes, fewer instructions win.
            if not self.costs.for_size:
                gain = min(gain, self.state.blocks[0].weight)
            for instr, point, written in block.points:
                form = short_form(instr, self.costs.target)
                if form.apart == ANY_REGISTERS or not form.tied:
                    continue
                found = [segment_at(block, value, point) for value in instr.uses if value >= FIRST_VIRTUAL]
                found[:0] = [segment_at(block, value, written) for value in instr.defs]
                segments = [segment for segment in found if segment]
                if len(segments) == len(found):
                    short = Compressible(gain, form, segments, [self.web_of[each] for each in segments])
                    for web in dict.fromkeys(short.webs):
                        self.compressibles[web].append(short)

    def colour(self) -> None:
        """Larger groups first. Then what crosses calls, then what crosses blocks, then the rest in order."""
        calls = self.occupancy.calls

        def rank(web: Web) -> tuple[int, bool, int, int]:
            far = len(web.segments) > 1
            heat = (
                sum(segment.range.block.weight * len(segment.range.uses) for segment in web.segments)
                if far
                else -1
            )
            # Backward, an operand sees the register of the result with which it could compress.
            order = -web.low - web.bits.bit_length() if self.costs.for_size else web.low
            return -web.size, not (calls and web.points & calls), -heat, order

        for web in sorted((web for web in self.webs if web.register is None), key=rank):
            register = self.best_free(web)
            if register is None:
                self._divide(web)
            else:
                self.occupancy.assign(web, register)
        self.webs = [web for web in self.compressibles if web.register is not None]

    def register_of(self, place: Segment | Register) -> Register | None:
        return self.web_of[place].register if isinstance(place, Segment) else place

    def price(self, register: Register) -> int:
        fresh = register in self.prices and self.occupancy.taken[register] == self.unused[register]
        return self.prices[register] if fresh else 0

    def best_free(self, web: Web) -> Register | None:
        popular, gains = self.gains(web)
        points, is_free = web.points, self.occupancy.is_free
        best, most = None, 0
        # Compressed instructions have few registers, so leave those to the webs that gain by them.
        bonus = popular or -(self.bank.compresses and len(web.segments) > 1)
        limit = max(bonus, 0)
        for register in (*gains, *self.bank.registers):
            if is_free(register, points, web.size):
                score = gains.get(register, 0) + (bonus if register in POPULAR else 0) - self.price(register)
                if best is None or score > most:
                    best, most = register, score
                if most >= limit and register not in gains:
                    break
        return best

    def gains(self, web: Web) -> tuple[int, dict[Register, int]]:
        """What any popular register would save, and what particular registers would."""
        gains: dict[Register, int] = {}
        popular = 0
        for weight, place in web.hints:
            register = self.register_of(place)
            if register is not None:
                gains[register] = gains.get(register, 0) + weight * SCALE
        for short in self.compressibles[web]:
            webs, form = short.webs, short.form
            others = [each.register for each in webs if each is not web]
            if form.tied == POPULAR_REGISTERS and any(r is not None and r not in POPULAR for r in others):
                continue
            result, operands = webs[0], webs[1 : 2 + form.commutes]
            if form.apart or any(_same(result, operand) for operand in operands):
                popular += short.gain * (form.tied == POPULAR_REGISTERS)
                continue
            partners = operands if web is result else [result] if web in operands else []
            for register in dict.fromkeys(each.register for each in partners):
                if register is not None:
                    gains[register] = gains.get(register, 0) + short.gain
            if None in others and form.tied == POPULAR_REGISTERS:
                popular += short.gain // 2
        return popular, gains

    def _divide(self, web: Web) -> None:
        """From the hottest segment outward, takes the part that one register holds with the fewest moves."""
        links: dict[Segment, list[tuple[int, Segment]]] = {segment: [] for segment in web.segments}
        for segment in web.segments:
            block, value = segment.range.block, segment.range.value
            for edge in block.predecessors if segment.start == block.start else ():
                old = segment_at(edge.source, edge.copies.get(value, value), edge.source.end)
                if old and old in links:
                    links[segment].append((edge.weight, old))
                    links[old].append((edge.weight, segment))
        for seed in sorted(web.segments, key=lambda segment: -segment.range.block.weight):
            if self.web_of[seed] is not web:
                continue
            options = [self._flood(seed, register, links) for register in self.bank.registers]
            if any(options):
                _, register, segments = min(filter(None, options), key=lambda option: option[0])
                part = Web.of(segments)
                self.web_of.update(dict.fromkeys(segments, part))
                part.hints = [
                    link
                    for segment in segments
                    for link in links[segment]
                    if self.web_of[link[1]] is not part
                ]
                self.compressibles[part] = []
                for short in self.compressibles[web]:
                    short.webs = [self.web_of[segment] for segment in short.segments]
                self.occupancy.assign(part, register)

    def _flood(
        self, seed: Segment, register: Register, links: dict[Segment, list[tuple[int, Segment]]]
    ) -> tuple[int, Register, list[Segment]] | None:
        def fits(segment: Segment) -> bool:
            points = (2 << segment.end - segment.start) - 1 << segment.start
            return self.occupancy.is_free(register, points, segment.range.size)

        if not fits(seed):
            return None
        part, seen, cost = [seed], {seed}, self.price(register)
        for segment in part:
            for weight, other in links[segment]:
                if other in seen:
                    continue
                if self.register_of(other) is None and len(part) < _LARGEST_PART and fits(other):
                    seen.add(other)
                    part.append(other)
                elif self.register_of(other) != register:
                    cost += weight * SCALE
        return cost, register, part

    def commit(self) -> None:
        for web in self.webs:
            for segment in web.segments:
                segment.register = web.register


def _same(first: Web, second: Web) -> bool:
    return first is second or (first.register is not None and first.register == second.register)
