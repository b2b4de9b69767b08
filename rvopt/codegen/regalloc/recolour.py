"""Local search over a plan, for fewer moves and for more instructions that compress."""

from __future__ import annotations

from rvopt.codegen.regalloc.coalesce import Web
from rvopt.codegen.regalloc.colour import SCALE, Compressible, Plan
from rvopt.codegen.regalloc.compressible import ANY_REGISTERS, POPULAR, POPULAR_REGISTERS
from rvopt.codegen.regalloc.live_ranges import Segment
from rvopt.isel.riscv.op import Register

_MOST_WEBS = 12  # In one change.
_MOST_SEGMENTS = 400
_TRIES = 300  # And more for a longer function.

Change = dict[Web, Register]


def recolour(plan: Plan) -> None:
    costs, search = plan.costs, None
    budget = _TRIES + plan.state.blocks[-1].end * costs.options.level**2 // (2 if costs.for_size else 64)
    webs = [web for web in plan.webs if (web.hints or costs.for_size) and len(web.segments) <= _MOST_SEGMENTS]
    webs.sort(key=lambda web: -max((weight for weight, _ in web.hints), default=0))
    pending = dict.fromkeys(reversed(webs))
    while pending and budget > 0:
        web = pending.popitem()[0]
        for register in _wanted(plan, web):
            search, budget = search or _LocalSearch(plan), budget - 1
            if change := search.move(web, register):
                for moved in change:
                    for each in _neighbours(plan, moved):
                        pending[each] = pending.pop(each, None)
                break


def _neighbours(plan: Plan, web: Web) -> list[Web]:
    """The webs whose cost depends on this one's register."""
    segments = [place for _, place in web.hints if isinstance(place, Segment)]
    if plan.costs.for_size:
        segments += (segment for short in plan.compressibles[web] for segment in short.segments)
    return [plan.web_of[segment] for segment in segments if plan.web_of[segment].register is not None]


def _is_short(short: Compressible) -> bool:
    webs, form = short.webs, short.form
    first = webs[0].register
    is_tied = len(webs) > 1 and (
        first == webs[1].register or (form.commutes and len(webs) > 2 and first == webs[2].register)
    )
    level = form.tied if is_tied else form.apart
    if level != POPULAR_REGISTERS:
        return level == ANY_REGISTERS
    for web in webs:  # noqa: SIM110 (`all` takes twice as long, in the allocator's hottest loop.)
        if web.register not in POPULAR:
            return False
    return True


def _wanted(plan: Plan, web: Web) -> list[Register]:
    """The registers in which the web itself might cost less."""
    if len(web.segments) > _MOST_SEGMENTS:
        return []
    if plan.costs.for_size:
        popular, gains = plan.gains(web)
        gains |= {register: gains.get(register, 0) + popular for register in POPULAR if popular}
    elif any(plan.register_of(place) != web.register for _, place in web.hints):
        gains = plan.gains(web)[1]
    else:
        return []
    # A register that is only as good may still let a neighbour do better.
    least = gains.get(web.register or 0, 0)
    slack = plan.costs.for_size and any(not _is_short(short) for short in plan.compressibles[web])
    slack = slack or any(plan.register_of(place) != web.register for _, place in web.hints)
    better = [
        r for r, gain in gains.items() if r != web.register and gain + slack > least and r in plan.unused
    ]
    return sorted(better, key=lambda register: -gains[register])


class _LocalSearch:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.visited: set[tuple[Web, Register]] = set()  # A change that gains nothing is made only once.
        points = plan.state.blocks[-1].end + 1
        self.owners: dict[Register, list[Web | None]] = {
            register: [None] * points for register in plan.unused
        }
        for web in plan.webs:
            self._own(web, web)

    def _own(self, web: Web, owner: Web | None) -> None:
        owners = self.owners[web.register or 0]
        for segment in web.segments:
            owners[segment.start : segment.end + 1] = [owner] * (segment.end + 1 - segment.start)

    def _in_the_way(self, web: Web, register: Register) -> list[Web] | None:
        """None if the register is out of the question."""
        points = web.points
        if self.plan.unused[register] & points or len(web.segments) > _MOST_SEGMENTS:
            return None
        found: dict[Web | None, None] = {}
        if self.plan.occupancy.taken[register] & points:
            for segment in web.segments:
                found |= dict.fromkeys(self.owners[register][segment.start : segment.end + 1])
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
        segments = [place for _, place in web.hints if isinstance(place, Segment)]
        for short in plan.compressibles[web] if plan.costs.for_size else ():
            if not short.form.apart and _is_short(short):
                segments += short.segments
        return [plan.web_of[segment] for segment in segments if plan.web_of[segment].register == web.register]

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
        """Makes the change if it pays. Most do not, so it is priced before the occupancy is touched."""
        before = {web: web.register or 0 for web in change}
        shorts = {short for web in change for short in self.plan.compressibles[web]}
        gain = self._cost(change, shorts) + self._saving_gain(before, change)
        for web, register in change.items():
            web.register = register
        gain, step = gain - self._cost(change, shorts), next(iter(change.items()))
        for web, register in before.items():
            web.register = register
        if gain < 0 or (not gain and step in self.visited):
            return False
        self.visited.update((step, next(iter(before.items()))))
        for web in change:
            self._own(web, None)
        self._apply(change)
        for web in change:
            self._own(web, web)
        return True

    def _saving_gain(self, before: Change, change: Change) -> int:
        """The price of the saved registers that the change frees, less those that it starts to use."""
        plan, gain = self.plan, 0
        for register in plan.prices.keys() & {*before.values(), *change.values()}:
            taken = plan.occupancy.taken[register]
            for web, old in before.items():
                taken ^= web.points if old == register else 0
            is_free = taken == plan.unused[register] and register not in change.values()
            gain += plan.prices[register] * is_free - plan.price(register)
        return gain

    def _cost(self, webs: Change, shorts: set[Compressible]) -> int:
        """Of the moves that these webs need, and of their instructions that do not compress."""
        web_of, cost = self.plan.web_of, 0
        for web in webs:
            for weight, place in web.hints:
                if not isinstance(place, Segment):
                    cost += weight * SCALE * (place != web.register)
                elif (other := web_of[place]).register != web.register:
                    cost += weight * (SCALE // 2 if other in webs else SCALE)
        for short in shorts:
            if not _is_short(short):
                cost += short.gain
        return cost
