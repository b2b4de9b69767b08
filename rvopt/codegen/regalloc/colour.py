"""Plans a register for each stay. Where none is free throughout, it leaves the choice to `walk`."""

from __future__ import annotations

from dataclasses import dataclass

from rvopt.codegen.regalloc.coalesce import Occupancy, Web, affinities, coalesce, connected_stays, stay_at
from rvopt.codegen.regalloc.compressible import ANY_REGISTERS, POPULAR_REGISTERS, Terms, terms_for
from rvopt.codegen.regalloc.graph import Graph, Stay, reads
from rvopt.codegen.regalloc.registers import POPULAR
from rvopt.isel.riscv.op import FIRST_VIRTUAL, RA, Op, Register
from rvopt.mir.function import Condition

_LARGEST_PART = 200  # Stays.
SCALE = 64  # What a move is worth, against 1 for two bytes when the objective is speed.


@dataclass(eq=False, slots=True)
class Chance:
    """An instruction that compresses if its registers are right. Its result, if any, is the first stay."""

    gain: int
    terms: Terms
    stays: list[Stay]


class Plan:
    def __init__(self, graph: Graph, variables: list[Web]) -> None:
        self.graph, self.machine = graph, graph.machine
        self.occupancy = Occupancy(graph, True)
        self.unused = dict(self.occupancy.taken)
        groups = [group for variable in variables for group in connected_stays(variable)]
        self.webs = coalesce(groups, list(affinities(graph, True)), self.occupancy)
        self.web_of = {stay: web for web in self.webs for stay in web.stays}
        self.chances: dict[Web, list[Chance]] = {web: [] for web in self.webs}
        if self.machine.compresses:
            self._find_chances()
        price = graph.saving_cost() * SCALE
        self.prices = dict.fromkeys(self.machine.saved, price)  # Of saving a register, for its first use.
        if not self.occupancy.calls:
            self.prices[RA] = price

    def _find_chances(self) -> None:
        for block in self.graph.blocks:
            gain = block.weight * (SCALE - 1)  # For the same bytes, fewer instructions win.
            if not self.machine.for_size:
                gain = min(gain, self.graph.blocks[0].weight)
            point = block.start
            for step in (*block.steps, block.exit):
                point += 2
                if not isinstance(step, Op | Condition) or step.name == "mv":
                    continue
                terms = terms_for(step, self.machine)
                if terms.apart == ANY_REGISTERS or not terms.tied:
                    continue
                found = [stay_at(block, value, point) for value in reads(step) if value >= FIRST_VIRTUAL]
                if isinstance(step, Op) and step.result:
                    found.insert(0, stay_at(block, step.result, point + 1))
                stays = [stay for stay in found if stay]
                if len(stays) == len(found):
                    chance = Chance(gain, terms, stays)
                    for web in dict.fromkeys(self.web_of[stay] for stay in stays):
                        self.chances[web].append(chance)

    def colour(self) -> None:
        """What crosses calls, then blocks, hottest first; then the rest in order, which never wastes room."""
        calls = self.occupancy.calls

        def rank(web: Web) -> tuple[bool, int, int]:
            far = len(web.stays) > 1
            heat = sum(stay.span.block.weight * len(stay.span.uses) for stay in web.stays) if far else -1
            # Backward, an operand sees the register of the result with which it could compress.
            order = -web.low - web.bits.bit_length() if self.machine.for_size else web.low
            return not (calls and web.points & calls), -heat, order

        for web in sorted((web for web in self.webs if web.register is None), key=rank):
            register = self.best_free(web)
            if register is None:
                self._divide(web)
            else:
                self.occupancy.assign(web, register)
        self.webs = [web for web in self.chances if web.register is not None]

    def register_of(self, place: Stay | Register) -> Register | None:
        return self.web_of[place].register if isinstance(place, Stay) else place

    def price(self, register: Register) -> int:
        fresh = register in self.prices and self.occupancy.taken[register] == self.unused[register]
        return self.prices[register] if fresh else 0

    def best_free(self, web: Web) -> Register | None:
        popular, gains = self.gains(web)
        points, taken = web.points, self.occupancy.taken
        best, most = None, 0
        # Compressed instructions have few registers, so leave those to the webs that gain by them.
        bonus = popular or -(self.machine.compresses and len(web.stays) > 1)
        limit = max(bonus, 0)
        for register in (*gains, *self.machine.registers):
            if register in taken and not taken[register] & points:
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
        for weight, place in web.wishes:
            register = self.register_of(place)
            if register is not None:
                gains[register] = gains.get(register, 0) + weight * SCALE
        for chance in self.chances[web]:
            webs, terms = [self.web_of[stay] for stay in chance.stays], chance.terms
            others = [each.register for each in webs if each is not web]
            if terms.tied == POPULAR_REGISTERS and any(r is not None and r not in POPULAR for r in others):
                continue
            result, operands = webs[0], webs[1 : 2 + terms.commutes]
            if terms.apart or any(_same(result, operand) for operand in operands):
                popular += chance.gain * (terms.tied == POPULAR_REGISTERS)
                continue
            partners = operands if web is result else [result] if web in operands else []
            for register in dict.fromkeys(each.register for each in partners):
                if register is not None:
                    gains[register] = gains.get(register, 0) + chance.gain
            if None in others and terms.tied == POPULAR_REGISTERS:
                popular += chance.gain // 2
        return popular, gains

    def _divide(self, web: Web) -> None:
        """From the hottest stay outward, takes the part that one register holds with the fewest moves."""
        links: dict[Stay, list[tuple[int, Stay]]] = {stay: [] for stay in web.stays}
        for stay in web.stays:
            block, value = stay.span.block, stay.span.value
            for edge in block.predecessors if stay.start == block.start else ():
                old = stay_at(edge.source, edge.copies.get(value, value), edge.source.end)
                if old and old in links:
                    links[stay].append((edge.weight, old))
                    links[old].append((edge.weight, stay))
        for seed in sorted(web.stays, key=lambda stay: -stay.span.block.weight):
            if self.web_of[seed] is not web:
                continue
            options = [self._flood(seed, register, links) for register in self.machine.registers]
            if any(options):
                _, register, stays = min(filter(None, options), key=lambda option: option[0])
                part = Web.of(stays)
                self.web_of.update(dict.fromkeys(stays, part))
                part.wishes = [
                    link for stay in stays for link in links[stay] if self.web_of[link[1]] is not part
                ]
                self.chances[part] = []
                self.occupancy.assign(part, register)

    def _flood(
        self, seed: Stay, register: Register, links: dict[Stay, list[tuple[int, Stay]]]
    ) -> tuple[int, Register, list[Stay]] | None:
        taken = self.occupancy.taken[register]

        def fits(stay: Stay) -> bool:
            return not taken & (2 << stay.end - stay.start) - 1 << stay.start

        if not fits(seed):
            return None
        part, seen, cost = [seed], {seed}, self.price(register)
        for stay in part:
            for weight, other in links[stay]:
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
            for stay in web.stays:
                stay.register = web.register


def _same(first: Web, second: Web) -> bool:
    return first is second or (first.register is not None and first.register == second.register)
