"""Memory by bytes, in a form that does not depend on how either side cuts a vector into accesses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rvopt.rewrite.term import Term, var
from rvopt.validate.guards import FALSE, TRUE, Guard, all_of, beyond, choose, negated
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


class _Run(NamedTuple):
    """Stores in a row, at one base and under one guard."""

    base: Term
    guard: Guard
    written: dict[int, Byte]  # By offset.


def _precedes(guard: Guard, other: Guard) -> bool:
    """An order on guards that exclude each other. It does not depend on the layout of the blocks."""
    parting = next((bit for bit, each in zip(guard, other, strict=False) if bit is not each), None)
    return parting is not None and beyond(guard, other) is FALSE and negated(parting).args[:1] == (parting,)


class ByteMemory(Memory):
    def __init__(self, addresses: LaneAddresses) -> None:
        super().__init__(addresses)
        self._lane_addresses = addresses
        self._runs: list[_Run] = []

    def store(self, access: Access, value: Term) -> None:
        super().store(access, value)
        (place, size, guard), runs, end = access, self._runs, len(self._runs)
        while end and _precedes(guard, runs[end - 1].guard):
            end -= 1
        if not end or runs[end - 1][:2] != (place.base, guard):
            runs.insert(end, _Run(place.base, guard, {}))
            end += 1
        runs[end - 1].written.update((place.plus(at).offset, Byte(value, at)) for at in range(size))

    def load(self, access: Access) -> Term:
        self._lane_addresses.note_load(access.place, access.size)
        spans: list[tuple[Term, int, int]] = []
        for at in range(access.size):
            value, number = self._byte(access.place.plus(at), access.guard)
            if spans and spans[-1][0] is value and spans[-1][2] == number:
                spans[-1] = value, spans[-1][1], number + 1
            else:
                spans.append((value, number, number + 1))
        return joined(field(value, 8 * start, 8 * (end - start)) for value, start, end in spans)

    def _writes(self, place: Place, guard: Guard) -> Iterator[tuple[Term, Place, Byte]]:
        """Those that may have changed a byte, the last first, each with whether it was made."""
        for base, store_guard, written in reversed(self._runs):
            if base is place.base:
                if byte := written.get(place.offset):
                    yield beyond(store_guard, guard), place, byte
            elif (made := beyond(store_guard, guard)) is not FALSE:
                for at in self._lane_addresses.aliases(place, base, written):
                    yield made, Place(base, at), written[at]

    def _byte(self, place: Place, guard: Guard) -> Byte:
        addresses, is_overlaid = self._lane_addresses, False
        later: list[tuple[Term, Byte]] = []
        for made, where, byte in self._writes(place, guard):
            happened = all_of([made, addresses.same(place, where)])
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
