"""Where the source and the code have come on one path, and what is known there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from rvopt.rewrite.facts import Facts
from rvopt.validate.simulation.memory import Memory
from rvopt.validate.simulation.side import Environment
from rvopt.verify.canonical.linear import is_inverted
from rvopt.verify.canonical.logic import all_of, bitwise, equal, invert, less
from rvopt.verify.canonical.prover import Prover
from rvopt.verify.canonical.value import Value, constant

_MOST_DOUBTS, _PLAUSIBLE_DRIFT = 6, 20
_MOST_PARTS = 6  # A longer conjunction, such as a switch's default has, stays one fact.
Known = dict[Value, Value]  # For each one-bit value whose truth is known: itself, or else its inverse.


class Phase(Enum):
    """Of code that has come to a loop's header."""

    RUNNING = auto()
    ENTERING = auto()
    RETURNING = auto()


@dataclass(slots=True)
class Place:
    label: int
    index: int  # Of the next effect.
    values: Environment

    @property
    def position(self) -> tuple[int, int]:
        return self.label, self.index


@dataclass(slots=True)
class State:
    source: Place
    code: Place
    known: Known
    memory: Memory
    phase: Phase = Phase.RUNNING
    latch: int = 0  # The block from which the code is returning.
    unmatched: int = 0  # The variables of the code's branches that the source has not been seen to take.
    leads: int = 0  # And the other way round.
    waits: bool = False  # The source has just come to a loop's header, and the code has not.
    is_in_new_loop: bool = False  # It has entered one since the code was last at a header.
    has_moved: bool = True  # The source has, since the code was last at a header.
    delays: int = 0  # The times that it has been kept from a join, in the hope of a better one.
    drift: int = 0  # The blocks that the source has passed since the code last moved.
    doubts: tuple[Value, ...] = ()  # The latest branches that one side took alone, which may be impossible.
    laps: tuple[tuple[int, int, int], ...] = ()  # Two headers, and the source's trips during the code's one.

    def copy(self) -> State:
        source, code = (Place(each.label, each.index, dict(each.values)) for each in (self.source, self.code))
        flags = (
            self.phase,
            self.latch,
            self.unmatched,
            self.leads,
            self.waits,
            self.is_in_new_loop,
            self.has_moved,
            self.delays,
            self.drift,
            self.doubts,
        )
        return State(source, code, self.known, self.memory.copy(), *flags, self.laps)

    @property
    def places(self) -> tuple[Place, Place]:
        return self.source, self.code

    @property
    def facts(self) -> list[Value]:
        return list(self.known.values())

    @property
    def support(self) -> int:
        """The variables of all that may yet be used."""
        found = self.memory.support
        for place in self.places:
            for value in place.values.values():
                found |= value.support
        return found

    def guess(self, bit: Value) -> None:
        self.assume(bit)
        if self.drift < _PLAUSIBLE_DRIFT:
            self.doubts = (*self.doubts, *(each for _, each in literals(bit)))[-_MOST_DOUBTS:]

    @property
    def suspects(self) -> list[Value]:
        facts = self.facts
        return list(
            dict.fromkeys([*(each for each in reversed(self.doubts) if each in facts), *facts[:-3:-1]])
        )

    def assume(self, *bits: Value) -> None:
        self.known = self.known | {atom: literal for bit in bits for atom, literal in literals(bit)}


def literals(bit: Value) -> Iterator[tuple[Value, Value]]:
    for each in bit.args if bit.op == "and" and len(bit.args) <= _MOST_PARTS else (bit,):
        if not each.is_const or not each.data:
            yield each.args[0] if is_inverted(each) else each, each


def evident(bit: Value, known: Known, seen: dict[Value, bool | None] | None = None) -> bool | None:
    """Its truth, if that follows from the known ones by plain logic. Parts may be shared, hence `seen`."""
    if bit.is_const:
        return bool(bit.data)
    if literal := known.get(bit):
        return literal is bit
    if is_inverted(bit):
        return None if (inner := evident(bit.args[0], known, seen)) is None else not inner
    if bit.op != "and":
        return None
    seen = {} if seen is None else seen
    if bit not in seen:
        parts = [evident(each, known, seen) for each in bit.args]
        seen[bit] = False if False in parts else None if None in parts else True
    return seen[bit]


def propagated(bit: Value, known: Known) -> bool | None:
    """The same, or because it is the last open part of a conjunction that is known to be false."""
    if (found := evident(bit, known)) is not None:
        return found
    for atom, literal in known.items():
        if atom.op == "and" and literal is not atom and atom.support & bit.support:
            parts = [each for each in atom.args if not evident(each, known)]
            if len(parts) == 1 and parts[0] in (bit, invert(bit)):
                return parts[0] is not bit
    return None


def plain(bit: Value, state: State, prover: Prover) -> bool | None:
    """The same, with the help of the known equations."""
    found = propagated(bit, state.known)
    return evident(prover.simplified(bit, state.facts), state.known) if found is None else found


def holding(facts: Facts, value: Value) -> Value:
    """The bit that says that the facts hold of the value."""
    width, mask = value.width, facts.zeros | facts.ones
    masked = bitwise("and", (value, constant(mask, width)))
    bounds = less(value, constant(facts.least, width)), less(constant(facts.most, width), value)
    return all_of([equal(masked, constant(facts.ones, width)), *map(invert, bounds)])
