"""Local search over a plan, for fewer moves and for more instructions that compress."""

from __future__ import annotations

from rvopt.codegen.regalloc.coalesce import Web
from rvopt.codegen.regalloc.colour import SCALE, Chance, Plan
from rvopt.codegen.regalloc.compressible import ANY_REGISTERS
from rvopt.codegen.regalloc.graph import Stay
from rvopt.codegen.regalloc.registers import POPULAR
from rvopt.isel.riscv.op import Register

_MOST_WEBS = 12  # In one change.
_MOST_STAYS = 400
_TRIES = 300  # And more for a longer function.

Change = dict[Web, Register]


def improve(plan: Plan) -> None:
    machine, search = plan.machine, None
    budget = _TRIES + plan.graph.blocks[-1].end * machine.level**2 // (2 if machine.for_size else 64)
    webs = [web for web in plan.webs if (web.wishes or machine.for_size) and len(web.stays) <= _MOST_STAYS]
    webs.sort(key=lambda web: -max((weight for weight, _ in web.wishes), default=0))
    pending = dict.fromkeys(reversed(webs))
    while pending and budget > 0:
        web = pending.popitem()[0]
        for register in _wanted(plan, web):
            search, budget = search or _Search(plan), budget - 1
            if change := search.move(web, register):
                for moved in change:
                    for each in _neighbours(plan, moved):
                        pending[each] = pending.pop(each, None)
                break


def _neighbours(plan: Plan, web: Web) -> list[Web]:
    """The webs whose cost depends on this one's register."""
    stays = [place for _, place in web.wishes if isinstance(place, Stay)]
    if plan.machine.for_size:
        stays += (stay for chance in plan.chances[web] for stay in chance.stays)
    return [plan.web_of[stay] for stay in stays if plan.web_of[stay].register is not None]


def _is_short(plan: Plan, chance: Chance) -> bool:
    registers = [plan.web_of[stay].register for stay in chance.stays]
    terms = chance.terms
    level = terms.tied if registers[0] in registers[1 : 2 + terms.commutes] else terms.apart
    return level == ANY_REGISTERS or (bool(level) and all(register in POPULAR for register in registers))


def _wanted(plan: Plan, web: Web) -> list[Register]:
    """The registers in which the web itself might cost less."""
    if len(web.stays) > _MOST_STAYS:
        return []
    if plan.machine.for_size:
        popular, gains = plan.gains(web)
        gains |= {register: gains.get(register, 0) + popular for register in POPULAR if popular}
    elif any(plan.register_of(place) != web.register for _, place in web.wishes):
        gains = plan.gains(web)[1]
    else:
        return []
    # A register that is only as good may still let a neighbour do better.
    least = gains.get(web.register or 0, 0)
    slack = plan.machine.for_size and any(not _is_short(plan, chance) for chance in plan.chances[web])
    slack = slack or any(plan.register_of(place) != web.register for _, place in web.wishes)
    better = [
        r for r, gain in gains.items() if r != web.register and gain + slack > least and r in plan.unused
    ]
    return sorted(better, key=lambda register: -gains[register])


class _Search:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.visited: set[tuple[Web, Register]] = set()  # A change that gains nothing is made only once.
        points = plan.graph.blocks[-1].end + 1
        self.owners: dict[Register, list[Web | None]] = {
            register: [None] * points for register in plan.unused
        }
        for web in plan.webs:
            self._own(web, web)

    def _own(self, web: Web, owner: Web | None) -> None:
        owners = self.owners[web.register or 0]
        for stay in web.stays:
            owners[stay.start : stay.end + 1] = [owner] * (stay.end + 1 - stay.start)

    def _in_the_way(self, web: Web, register: Register) -> list[Web] | None:
        """None if the register is out of the question."""
        points = web.points
        if self.plan.unused[register] & points or len(web.stays) > _MOST_STAYS:
            return None
        found: dict[Web | None, None] = {}
        if self.plan.occupancy.taken[register] & points:
            for stay in web.stays:
                found |= dict.fromkeys(self.owners[register][stay.start : stay.end + 1])
        return [each for each in found if each]

    def move(self, web: Web, register: Register) -> Change | None:
        """Makes a change that gives the web this register, if one lowers the cost."""
        alone = self._exchange(web, register, False)
        if alone and self._attempt(alone):
            return alone
        together = alone and self._exchange(web, register, True)
        if together and together != alone and self._attempt(together):
            return together
        return self._displace(web, register)

    def _exchange(self, web: Web, register: Register, with_partners: bool) -> Change | None:
        """Swaps two registers in as few webs as possible, or also in those that gain by sharing with them."""
        assert web.register is not None
        other = {web.register: register, register: web.register}
        change, webs = {web: register}, [web]
        for each in webs:
            found = self._in_the_way(each, change[each])
            if found is None or len(webs) > _MOST_WEBS:
                return None
            for neighbour in found + self._partners(each) if with_partners else found:
                if neighbour not in change:
                    change[neighbour] = other[neighbour.register or 0]
                    webs.append(neighbour)
        return change

    def _partners(self, web: Web) -> list[Web]:
        plan = self.plan
        stays = [place for _, place in web.wishes if isinstance(place, Stay)]
        for chance in plan.chances[web] if plan.machine.for_size else ():
            if not chance.terms.apart and _is_short(plan, chance):
                stays += chance.stays
        return [plan.web_of[stay] for stay in stays if plan.web_of[stay].register == web.register]

    def _displace(self, web: Web, register: Register) -> Change | None:
        """Takes the register, and sends what was in the way to the best that is free."""
        plan, others = self.plan, self._in_the_way(web, register)
        if not others or len(others) > _MOST_WEBS:
            return None
        before = {each: each.register or 0 for each in (web, *others)}
        for each in before:
            plan.occupancy.release(each)
        plan.occupancy.assign(web, register)
        for each in others:
            if (free := plan.best_free(each)) is not None:
                plan.occupancy.assign(each, free)
        change = {each: each.register for each in before if each.register is not None}
        self._apply(before)
        return change if len(change) == len(before) and self._attempt(change) else None

    def _apply(self, change: Change) -> None:
        for web in change:
            if web.register is not None:
                self.plan.occupancy.release(web)
        for web, register in change.items():
            self.plan.occupancy.assign(web, register)

    def _attempt(self, change: Change) -> bool:
        before = {web: web.register or 0 for web in change}
        registers = {*before.values(), *change.values()}
        cost = self._cost(change, registers)
        self._apply(change)
        gain, step = cost - self._cost(change, registers), next(iter(change.items()))
        if gain < 0 or (not gain and step in self.visited):
            self._apply(before)
            return False
        self.visited.update((step, next(iter(before.items()))))
        for web, register in before.items():
            web.register = register
            self._own(web, None)
        for web, register in change.items():
            web.register = register
            self._own(web, web)
        return True

    def _cost(self, webs: Change, registers: set[Register]) -> int:
        plan = self.plan
        cost = -sum(map(plan.price, registers))
        for web in webs:
            for weight, place in web.wishes:
                if plan.register_of(place) != web.register:
                    both = isinstance(place, Stay) and plan.web_of[place] in webs
                    cost += weight * (SCALE // 2 if both else SCALE)
        chances = {chance for web in webs for chance in plan.chances[web]}
        return cost + sum(chance.gain for chance in chances if not _is_short(plan, chance))
