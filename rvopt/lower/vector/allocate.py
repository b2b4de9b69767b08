"""Vector registers, by colouring with aligned groups. What does not fit is spilled, or made again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rvopt.isel.riscv.vector.unit import Unit
from rvopt.lower.vector.interference import Conflicts, is_copy, without_dead_steps
from rvopt.lower.vector.steps import Item, Program, Scalar, Step, access
from rvopt.midend.context import Context
from rvopt.rewrite.lanes import bit_count
from rvopt.rewrite.term import Term

_PREFERRED = (*range(8, 32), *range(1, 8), 0)  # v0 is for masks.
_SLOT_ALIGN = 8


@dataclass(frozen=True)
class Allocation:
    program: Program
    registers: dict[Term, int]
    is_crowded: bool  # Something was spilled, and not because of a call.


@dataclass(eq=False)
class _Web:
    """Variables that copies join, and that share one place."""

    members: list[int]
    size: int
    can_spill: bool
    register: int | None = None
    weight: float = 0
    apart: set[int] = field(default_factory=set)
    flush: set[int] = field(default_factory=set)
    partners: list[int] = field(default_factory=list)  # By copies that remain, the most frequent first.


def allocate(program: Program, frequency: Mapping[int, float], context: Context) -> Allocation:
    brief: set[Term] = set()  # Spilling these again would gain nothing.
    is_crowded = False
    while True:
        program = without_dead_steps(program)
        colouring = _Colouring(program, frequency, Unit.of(context.target), brief)
        spilled = colouring.across_calls()
        if not spilled:
            spilled = colouring.run()
            if not spilled:
                return Allocation(program, colouring.registers(), is_crowded)
            is_crowded = True
        program = _Spiller(program, spilled, context, brief).run()


class _Colouring:
    def __init__(
        self, program: Program, frequency: Mapping[int, float], unit: Unit, brief: set[Term]
    ) -> None:
        self.conflicts = conflicts = Conflicts(program)
        # After a second return from setjmp, a value's slot must still hold it.
        self.shares_slots = "returns-twice" not in program.function.attributes
        self.webs = [
            _Web(
                [number],
                unit.registers(term),
                term not in brief and term not in program.fixed,
                program.fixed.get(term),
            )
            for number, term in enumerate(conflicts.terms)
        ]
        for web, apart, flush in zip(self.webs, conflicts.apart, conflicts.flush, strict=True):
            web.apart, web.flush = apart, flush
        copies = []
        for label, items in program.items.items():
            for item in items:
                numbers = [conflicts.numbers[term] for term in (*item.writes, *item.reads)]
                copies += [(frequency[label], *numbers)] * is_copy(item)
                for number in numbers if not is_copy(item) else ():
                    self.webs[number].weight += frequency[label]
        for _, one, other in sorted(copies, key=lambda each: -each[0]):
            self._join(int(one), int(other))

    def _join(self, one: int, other: int) -> None:
        first, second = self.webs[min(one, other)], self.webs[max(one, other)]
        if first is second:
            return
        crossing = self.conflicts.across_calls
        alike = first.size == second.size and first.can_spill and second.can_spill
        if (
            not alike
            or not first.apart.isdisjoint(second.members)
            or (one in crossing) != (other in crossing)
            or (one in crossing and not self.shares_slots)
        ):
            self.webs[one].partners.append(other)
            self.webs[other].partners.append(one)
            return
        first.members += second.members
        first.partners += second.partners
        first.apart |= second.apart
        first.flush |= second.flush
        first.weight += second.weight
        for member in second.members:
            self.webs[member] = first

    def _terms(self, web: _Web) -> list[Term]:
        return [self.conflicts.terms[member] for member in web.members]

    def across_calls(self) -> list[list[Term]]:
        return [
            self._terms(web)
            for web in dict.fromkeys(self.webs[n] for n in sorted(self.conflicts.across_calls))
        ]

    def registers(self) -> dict[Term, int]:
        return {term: web.register or 0 for term, web in zip(self.conflicts.terms, self.webs, strict=True)}

    def _obstacles(self, web: _Web) -> dict[int, dict[_Web, None]]:
        """For each first register, the webs that are in the way."""
        found: dict[int, dict[_Web, None]] = {start: {} for start in _PREFERRED if start % web.size == 0}
        for edges, may_coincide in ((web.apart, False), (web.flush, True)):
            for other in (self.webs[number] for number in sorted(edges)):
                if other.register is not None and other is not web:
                    for start in range(
                        other.register - other.register % web.size, other.register + other.size, web.size
                    ):
                        if not may_coincide or start != other.register:
                            found[start][other] = None
        return found

    def _wishes(self, web: _Web) -> list[int]:
        return [register for each in web.partners if (register := self.webs[each].register) is not None]

    def run(self) -> list[list[Term]]:
        """Gives the variables that must be spilled."""
        spilled: list[_Web] = []
        waiting = [web for web in dict.fromkeys(self.webs) if web.register is None]
        for web in sorted(waiting, key=lambda each: (each.can_spill, not self._wishes(each), -each.size)):
            obstacles = self._obstacles(web)
            start = min(obstacles, key=lambda each: self._price(obstacles[each]))
            if not obstacles[start]:
                web.register = self._best([each for each, others in obstacles.items() if not others], web)
            elif self._price(obstacles[start]) < self._price({web: None}):
                web.register = start
                for other in obstacles[start]:
                    other.register = None
                    spilled.append(other)
            elif web.can_spill:
                spilled.append(web)
            else:
                raise ValueError("an instruction's vectors do not fit the registers")
        return [self._terms(web) for web in spilled]

    def _price(self, webs: Mapping[_Web, None]) -> float:
        """Of spilling them: least for what is seldom used and is in the way of many."""
        return sum(
            (web.weight + 1e-3) / (1 + len(web.apart)) if web.can_spill else float("inf") for web in webs
        )

    def _best(self, free: list[int], web: _Web) -> int:
        if wished := [register for register in self._wishes(web) if register in free]:
            return wished[0]
        others = (self.webs[number] for number in web.apart)
        wanted = {
            register
            for other in others
            if other.register is None
            for start in self._wishes(other)
            for register in range(start - start % web.size, start + other.size)
        }
        return min(free, key=wanted.__contains__)


class _Spiller:
    def __init__(self, program: Program, webs: list[list[Term]], context: Context, brief: set[Term]) -> None:
        self.program, self.context, self.brief, self.unit = program, context, brief, Unit.of(context.target)
        writers: dict[Term, list[Item]] = defaultdict(list)
        for item in (item for items in program.items.values() for item in items):
            for term in item.writes:
                writers[term].append(item)
        self.recipes: dict[Term, Step] = {}
        self.slots: dict[Term, tuple[Term, Term]] = {}  # An address, and the type that covers the whole web.
        for terms in webs:
            own = [
                item
                for term in terms
                for item in writers[term]
                if not (is_copy(item) and item.reads[0] in terms)
            ]
            step = own[0] if len(own) == 1 else None
            if isinstance(step, Step) and step.nature == "pure" and not step.reads:
                self.recipes.update(dict.fromkeys(terms, step))
            else:
                widest = max(terms, key=bit_count)
                self.slots.update(
                    dict.fromkeys(terms, (context.slot(-(-bit_count(widest) // 8), _SLOT_ALIGN), widest))
                )

    def run(self) -> Program:
        items = {
            label: [new for item in items for new in self._rewritten(item)]
            for label, items in self.program.items.items()
        }
        return replace(self.program, items=items)

    def _is_spilled(self, term: Term) -> bool:
        return term in self.slots or term in self.recipes

    def _fetch(self, term: Term, into: Term) -> Step:
        if term in self.recipes:
            return replace(self.recipes[term], result=into)
        return access(into, self.slots[term][0], False, self.slots[term][1])

    def _save(self, term: Term, source: Term) -> Step:
        return access(source, self.slots[term][0], True, self.slots[term][1])

    def _rewritten(self, item: Item) -> list[Item]:
        if isinstance(item, Scalar) or not any(map(self._is_spilled, (*item.reads, *item.writes))):
            return [item]
        if item.result in self.recipes:
            return []
        if is_copy(item):
            result, source = item.writes[0], item.reads[0]
            if result in self.slots and self.slots[result] == self.slots.get(source):
                return []
            if self.unit.registers(result) == self.unit.registers(source):
                if not self._is_spilled(source):
                    return [self._save(result, source)]
                if not self._is_spilled(result):
                    return [self._fetch(source, result)]
        spilled = dict.fromkeys(filter(self._is_spilled, (*item.reads, *item.writes)))
        names = {term: self.context.variable(term.width, "v", term.lanes) for term in spilled}
        self.brief.update(names.values())
        sources = tuple(names.get(each, each) if isinstance(each, Term) else each for each in item.sources)
        return [
            *(self._fetch(term, names[term]) for term in dict.fromkeys(item.reads) if term in names),
            replace(item, result=item.result and names.get(item.result, item.result), sources=sources),
            *(self._save(term, names[term]) for term in item.writes if term in names),
        ]
