"""The state at a loop's header. It starts optimistic, and each way back that does not fit it weakens it."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Literal

from rvopt.ir.effects import Load, Store
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term, variables
from rvopt.validate.simulation.relations import (
    CODE,
    SOURCE,
    Generalization,
    Limits,
    Member,
    Plan,
    agreement,
    members_of,
    plan,
    unrelated,
)
from rvopt.validate.simulation.side import Side
from rvopt.validate.simulation.state import Phase, State, evident, holding
from rvopt.validate.simulation.trip_counts import Bound, TripCount
from rvopt.verify.canonical.linear import add, concatenate, plus, resize, scale, truncate
from rvopt.verify.canonical.logic import is_zero
from rvopt.verify.canonical.products import multiply
from rvopt.verify.canonical.prover import Prover
from rvopt.verify.canonical.value import Value, constant, variable

# What the passes between the two sides may have done to loops. With `kept`, only to their bodies.
Change = Literal["kept", "reduced", "unrolled", "any"]
_MOST_LAPS = 16  # Of the source, in one trip of an unrolled loop.


@dataclass
class Lessons:
    """What earlier tries have shown about one header."""

    ways: list[State] = field(default_factory=list)  # Those that did not fit.
    limits: Limits = field(default_factory=dict)
    varying: set[tuple[int, Term]] = field(default_factory=set)
    changed: set[tuple[int, Term]] | None = None  # In the first trip, or constant then, if that has been run.
    wrong: set[Hashable] = field(default_factory=set)  # Guesses that failed.
    shared: Container[int] = ()  # The source's other loops that have this header in the code.
    kept_facts: int | None = None
    is_stale: bool = False  # The state that is being tried lacks variables that have since been seen to vary.
    is_thorough: bool = False  # A plain guess has not been enough.
    # If the entry does not tell the variables apart, the next try is of the first trip alone.
    needs_ways: bool = False


class Header:
    def __init__(
        self, entry: State, lessons: Lessons, sides: Sequence[Side], prover: Prover, change: Change
    ) -> None:
        self._entry, self._lessons, self._sides, self._prover = entry, lessons, sides, prover
        self._source, self._code = sides
        lessons.is_stale = False
        self._made = Generalization(entry, sides, prover)
        self._made.state.known = dict(list(entry.known.items())[: lessons.kept_facts])
        self._kept = self._made.state.known
        self.counter, self.trips = variable("trips", self._source.word), 0
        self._guesses: dict[Hashable, Value] = {}  # Facts that must hold on every way in.
        self._defined: dict[tuple[int, Term], Hashable] = {}  # The guess that gives each of these its value.
        self._inputs: dict[tuple[int, Term], list[tuple[int, Term]]] = {}  # Of those that are derived.
        varying = self._varying()
        counted = self._counted(change)
        self._members = [
            each
            for side in (SOURCE, CODE)
            for each in members_of(
                side, (term for term in varying[side] if (side, term) not in counted), self._source.word
            )
        ]
        firsts = {(each.side, each.value(entry)) for each in self._members}
        self.is_first_trip = lessons.needs_ways and not counted and len(firsts) < len(self._members)
        if self.is_first_trip:
            self._members, lessons.changed = [], set()
        self._plan = self._relate(change)
        self._made.assign({Member(*key, 0, value.width): value for key, value in counted.items()})
        self._derive()
        self.state = self._made.state
        changing = self.counter.support | sum(each.support for each in self._made.symbols)
        count = TripCount(self.state, sides, prover, self.counter, self.trips, changing)
        self._bounds: dict[Hashable, Bound] = {("exit", label): bound for label, bound in count.bounds()}
        self._guesses |= {key: bit for key, bit in self._candidates() if key not in lessons.wrong}
        self.state.assume(*self._guesses.values(), *count.in_one_object())
        self.state.assume(*count.whole_laps())
        self.state.memory.forget()
        self.state.memory.aligned = {}
        self.state.phase, self.state.waits, self.state.has_moved = Phase.RUNNING, False, False
        self.state.unmatched, self.state.leads, self.state.is_in_new_loop = 0, 0, False
        if self.trips:
            self.state.laps += ((entry.code.label, entry.source.label, 0),)
        self.state = self.state.copy()

    def _varying(self) -> list[list[Term]]:
        found = []
        for number, (side, place) in enumerate(
            zip(self._sides, (self._entry.source, self._entry.code), strict=True)
        ):
            live, around = side.live(*place.position), side.order.headers[place.label]
            shared = [each for each in around if number == SOURCE and each in self._lessons.shared]
            inside = set(side.defined_in((shared or around[-1:])[0], live) if around else ())
            # A register and its spill slot may hand one value to and fro.
            if (changed := self._lessons.changed) is not None:
                inside = {each for each in inside if (number, each) in changed}
            found.append([each for each in live if each in inside or (number, each) in self._lessons.varying])
        return found

    # Equal variables.

    def _relate(self, change: Change) -> Plan:
        lessons, made = self._lessons, self._made
        found = plan(self._members, [self._entry, *lessons.ways], lessons.limits, self._prover)
        # A member that seems to agree only in part is first taken for one that never changes.
        found = {
            each: its
            for each, its in found.items()
            if its[1].bit_count() == each.width
            or ("steady", each) in lessons.wrong
            or each.width < each.term.width
        }
        guessed: dict[Member, list[Facts]] = {}

        def guess(leader: Member) -> Facts | None:
            narrower = (
                each.width for each, (its, _) in found.items() if its is leader and each.width < leader.width
            )
            widths = [*narrower, 32] if change == "any" else []
            usual = [Facts.extended(leader.width, bits, kind) for bits in widths for kind in ("zext", "sext")]
            usual += [Facts.unknown(64)._replace(ones=-1 << 32 & (1 << 64) - 1)] * (
                leader.width == 64
            )  # A boxed float.
            first = leader.value(self._entry)
            guessed[leader] = [
                each for each in usual if first.shows(each) and (leader, each) not in lessons.wrong
            ]
            return reduce(Facts.both, guessed[leader]) if guessed[leader] else None

        made.introduce(self._members, found, guess)
        self._guessed = guessed
        return found

    def _derive(self) -> None:
        """One side may hand on what the other computes anew from its variables."""
        ways, used = [self._entry, *self._lessons.ways], list[tuple[int, Term]]()
        close = {each: its for each, its in self._plan.items() if its[1].bit_count() >= min(each.width, 8)}
        lone = [each for each in unrelated(self._members, close) if each.width == each.term.width]
        derived: dict[Member, Term] = {}
        known = [[dict(way.places[side].values) for way in ways] for side in (SOURCE, CODE)]
        for member in sorted(lone, key=lambda each: -each.side):
            other, found = self._sides[1 - member.side], [member.value(way) for way in ways]
            places = [way.places[1 - member.side] for way in ways]
            # What rests on a variable with no partner relates nothing, unless that one is then given none.
            loose = {each.term for each in lone if each.side != member.side and each[:2] in self._defined}
            terms = other.terms_over(each for each in other.live(*places[0].position) if each not in loose)
            changing = {each.term for each in self._members if each.side != member.side}
            steady = set(other.terms_over(set(other.live(*places[0].position)) - changing))
            for term in (each for each in terms if self._lessons.is_thorough or each not in steady):
                if term.width == member.width and (member, term) not in self._lessons.wrong:
                    wanted = [other.computed(term, each) for each in known[1 - member.side]]
                    if agreement(wanted, found, ways, self._prover).bit_count() == member.width:
                        derived[member], self._defined[member[:2]] = term, (member, term)
                        self._inputs[member[:2]] = [(1 - member.side, each) for each in variables(term)]
                        used += self._inputs[member[:2]]
                        break
        for member, term in reversed(derived.items()):  # Each rests only on later ones.
            values = self._made.state.places[1 - member.side].values
            self._made.assign({member: self._sides[1 - member.side].value(term, values)})
        # What is left may be what never changes.
        related = {each[:2] for each in self._members if each not in lone}
        related.update(
            used,
            (x[:2] for each, (leader, _) in self._plan.items() for x in (each, leader) if each not in close),
        )
        for member in lone:
            if (
                member[:2] not in self._defined
                and member[:2] not in related
                and ("steady", member) not in self._lessons.wrong
            ):
                self._made.assign({member: member.value(self._entry)})
                self._defined[member[:2]] = "steady", member

    # Induction variables, as functions of the number of trips.

    def _counted(self, change: Change) -> dict[tuple[int, Term], Value]:
        entry, source, code = self._entry, self._source, self._code
        if change == "kept" or entry.source.index or entry.source.label not in source.order.last:
            return {}
        ours, theirs = source.blocks[entry.source.label].parameters, code.blocks[entry.code.label].parameters
        if ("counter" in self._lessons.wrong) or (
            not self._lessons.is_thorough and (change == "any" or ours == theirs)
        ):
            return {}
        steps = [
            side.steps(place.label, place.values)
            for side, place in zip(self._sides, (entry.source, entry.code), strict=True)
        ]
        sizes = [[abs(each.least) for each in its.values() if each.is_const] for its in steps]
        longest = max(sizes[SOURCE], default=0) * (change == "unrolled")
        # Variables that trade places have a step only once the loop is unrolled.
        self.trips = max(
            [1, *(n for each in sizes[CODE] if longest and (n := each // longest) <= _MOST_LAPS)]
        )
        found = {}
        for side, place in enumerate((entry.source, entry.code)):
            for term, step in steps[side].items():
                if ("counted", side, term) not in self._lessons.wrong:
                    moved = multiply(scale(step, 1 if side else self.trips), resize(self.counter, step.width))
                    low, rest = add(truncate(place.values[term], step.width), moved), term.width - step.width
                    found[side, term] = (
                        resize(low, term.width, True)
                        if place.values[term].signed_bits <= step.width
                        else concatenate([low, self._made.symbol(Member(side, term, step.width, rest), ())])
                    )
                    self._defined[side, term] = "counted", side, term
        return found

    def _candidates(self) -> Iterator[tuple[Hashable, Value]]:
        code, place = self._code, self._made.state.code
        yield from ((key, bound.holds) for key, bound in self._bounds.items())
        for index, effect in enumerate(code.blocks[place.label].effects) if self._lessons.is_thorough else ():
            if (
                isinstance(effect, Load | Store)
                and effect.align > 1
                and code.is_over(effect.address, code.live(place.label))
            ):
                address = code.value(effect.address, place.values)
                yield ("aligned", index), is_zero(truncate(address, effect.align.bit_length() - 1))

    # The proof.

    def admits(self, way: State, is_entry: bool = False) -> bool:
        """Whether that state is an instance of this one. If not, the next try will guess better."""
        lessons, made, prover, facts = self._lessons, self._made, self._prover, way.facts
        if self.is_first_trip and not is_entry:
            lessons.ways.append(way.copy())
            lessons.changed = (lessons.changed or set()) | {
                (side, term)
                for side, place in enumerate(self._entry.places)
                for term, value in place.values.items()
                if value.is_const or way.places[side].values.get(term) is not value
            }
            return False
        trips = constant(0, self.counter.width) if is_entry else plus(self.counter, 1)
        instance, learnt = made.instance(way, {self.counter: trips}), len(lessons.wrong)
        for leader, guessed in self._guessed.items():
            value = leader.value(way)
            lessons.wrong.update(
                (leader, each)
                for each in guessed
                if not value.shows(each) and not prover.holds(holding(each, value), facts)
            )
        if misfits := made.misfits(way, instance):
            self._learn(way, misfits)
            return False
        kept = {
            key for key, each in self._bounds.items() if not is_entry and evident(each.kept_if, way.known)
        }
        lessons.wrong.update(
            key
            for key, bit in self._guesses.items()
            if key not in kept and not prover.holds(instance(bit), facts)
        )
        lost = [at for at, (atom, each) in enumerate(self._kept.items()) if way.known.get(atom) is not each]
        lessons.kept_facts = lost[0] if lost else lessons.kept_facts
        return not lost and learnt == len(lessons.wrong)

    @property
    def _has_a_wrong_guess(self) -> bool:
        return any((x, y) in self._lessons.wrong for x, guessed in self._guessed.items() for y in guessed)

    def _learn(self, way: State, misfits: Sequence[tuple[int, Term]]) -> None:
        lessons = self._lessons
        covered = {each[:2] for each in self._members}
        if more := [key for key in misfits if key not in covered and key not in self._defined]:
            # What was learnt without these may have been learnt only for want of them.
            lessons.varying.update(more)
            lessons.ways, lessons.limits, lessons.wrong = [], {}, set()
            lessons.is_stale = True
        if lessons.is_stale:
            return
        lessons.ways.append(way.copy())
        after = plan(self._members, [self._entry, *lessons.ways], lessons.limits, self._prover)
        is_same = all(after.get(each) == its for each, its in self._plan.items())
        for key in misfits if not self._has_a_wrong_guess else ():
            is_cause = not any(each in misfits for each in self._inputs.get(key, ()))
            if is_same and key in self._defined and is_cause:
                lessons.wrong.add(self._defined[key])
            for member in (each for each in self._plan if each[:2] == key and key not in self._defined):
                # Whether two of the code's are equal does not depend on what the source's are taken for.
                if is_same or (member.side == CODE and after.get(member) == self._plan[member]):
                    lessons.limits[member, after[member][0]] = self._made.limit(member, *after[member], way)
