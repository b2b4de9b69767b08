"""Memory by bytes, in a form that does not depend on how either side cuts a vector into accesses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rvopt.rewrite.term import Term, var
from rvopt.validate.guards import FALSE, TRUE, Guard, all_of, beyond, choose
from rvopt.validate.memory import Access, Addresses, Memory, Place
from rvopt.validate.proof import UnprovedError
from rvopt.validate.vector.bits import field, joined
from rvopt.verify.session import Session

_WIDEST_VARIABLE = 16  # In bytes.
_MOST_OVERLAPS = 400_000


class Byte(NamedTuple):
    value: Term
    number: int

    @property
    def term(self) -> Term:
        return field(self.value, 8 * self.number, 8)


class LaneAddresses(Addresses):
    """It also knows the alignments that the source promises on every path."""

    def __init__(self, session: Session, symbols: Mapping[Term, str]) -> None:
        super().__init__(session, symbols)
        # A byte that a store through another pointer may have changed is a variable, with its meaning here.
        self.meanings: dict[Term, Term] = {}
        self._names: dict[Term, Term] = {}
        self._aligned: dict[Term, tuple[int, int]] = {}  # By base, an alignment and an offset that has it.
        self._overlaps = 0

    def new_memory(self) -> ByteMemory:
        return ByteMemory(self)

    def note_alignment(self, place: Place, align: int) -> None:
        if align > self._aligned.get(place.base, (1, 0))[0]:
            self._aligned[place.base] = align, place.offset

    def aliases(self, place: Place, base: Term, offsets: Mapping[int, object]) -> list[int]:
        """The offsets from another base at which this byte may lie."""
        if not self.may_overlap(place, 1, Place(base, 0), 1):
            return []
        (one, start), (other, other_start) = (self._aligned.get(each, (1, 0)) for each in (place.base, base))
        align, same = min(one, other), place.offset - start + other_start
        found = sorted(at for at in offsets if (at - same) % align == 0)
        self._overlaps += len(found)
        if self._overlaps > _MOST_OVERLAPS:
            raise UnprovedError("too many of its accesses may overlap")
        return found

    def note_load(self, place: Place, size: int) -> None:
        """A lane that nothing has read yet starts as one variable."""
        places = [place.plus(at) for at in range(size)] if size <= _WIDEST_VARIABLE else []
        if not any(each in self.first for each in places):
            word = var(f"word {len(self.first)}", 8 * size)
            self.first.update((each, field(word, 8 * at, 8)) for at, each in enumerate(places))

    def named(self, byte: Term) -> Term:
        name = self._names.setdefault(byte, var(f"overlaid {len(self._names)}", 8))
        self.meanings[name] = byte
        return name


class ByteMemory(Memory):
    def __init__(self, addresses: LaneAddresses) -> None:
        super().__init__(addresses)
        self._lane_addresses = addresses
        # For each run of stores at one base, what they wrote at each offset.
        self._runs: list[tuple[Term, dict[int, list[tuple[Guard, Byte]]]]] = []

    def store(self, access: Access, value: Term) -> None:
        super().store(access, value)
        if not self._runs or self._runs[-1][0] is not access.place.base:
            self._runs.append((access.place.base, {}))
        for at in range(access.size):
            writes = self._runs[-1][1].setdefault(access.place.plus(at).offset, [])
            writes[:] = [each for each in writes if beyond(access.guard, each[0]) is not TRUE]
            writes.append((access.guard, Byte(value, at)))

    def load(self, access: Access) -> Term:
        self._lane_addresses.note_load(access.place, access.size)
        spans: list[tuple[Term, int, int]] = []
        for at in range(access.size):
            value, number = self.byte(access.place.plus(at), access.guard)
            if spans and spans[-1][0] is value and spans[-1][2] == number:
                spans[-1] = value, spans[-1][1], number + 1
            else:
                spans.append((value, number, number + 1))
        return joined(field(value, 8 * start, 8 * (end - start)) for value, start, end in spans)

    def _writes(self, place: Place) -> Iterator[tuple[Place, Guard, Byte]]:
        """Those that may have changed a byte, the last first."""
        for base, writes in reversed(self._runs):
            offsets = (
                [place.offset] if base is place.base else self._lane_addresses.aliases(place, base, writes)
            )
            for at in offsets:
                yield from ((Place(base, at), *each) for each in reversed(writes.get(at, [])))

    def byte(self, place: Place, guard: Guard) -> Byte:
        addresses, is_overlaid = self._lane_addresses, False
        later: list[tuple[Term, Byte]] = []
        for where, store_guard, byte in self._writes(place):
            happened = all_of([beyond(store_guard, guard), addresses.same(place, where)])
            if happened is TRUE:
                break
            if happened is not FALSE:
                later.append((happened, byte))
                is_overlaid |= where.base is not place.base
        else:
            byte = Byte(addresses.first_byte(place), 0)
        if not later:
            return byte
        value = byte.term
        for happened, byte in reversed(later):
            value = choose(happened, byte.term, value)
        return Byte(addresses.named(value) if is_overlaid else value, 0)
