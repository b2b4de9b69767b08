"""Memory as terms, for a loop-free function: what it held at first, and the guarded stores since."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple

from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, apply, compare, concat, const, mask, resize, signed, var
from rvopt.validate.guards import FALSE, TRUE, Guard, all_of, beyond, choose, implies
from rvopt.validate.image import Runs
from rvopt.validate.machine import normalized, split_sum
from rvopt.validate.proof import UnprovedError
from rvopt.verify.session import Session

_MOST_TABLE_BYTES = 2048
_MOST_PAIRS = 200_000


class Place(NamedTuple):
    base: Term
    offset: int

    @property
    def address(self) -> Term:
        return normalized(self.base + self.offset)

    def plus(self, count: int) -> Place:
        return Place(self.base, signed(self.offset + count, self.base.width))


class Access(NamedTuple):
    place: Place
    size: int
    guard: Guard


def byte_of(value: Term, index: int) -> Term:
    return fold(resize(fold(apply("lshr", value, 8 * index)) if index else value, 8))


def joined(parts: Sequence[Term]) -> Term:
    return reduce(lambda low, high: fold(concat(high, low)), parts)


def same_or_apart(to: Term, source: Term, size: int) -> Term:
    """What memcpy needs of its operands. Compilers let it copy an object onto itself."""
    gap = to - source
    return compare("eq", gap, 0) | compare("uge", gap + (size - 1), 2 * size - 1)


class Addresses:
    """What the source and the code share: which addresses are a constant apart, and the first contents."""

    def __init__(self, session: Session, symbols: Mapping[Term, str]) -> None:
        self._session = session
        self._symbols = symbols
        self._places: dict[Term, Place] = {}
        self._bases: dict[tuple[int, ...], list[Term]] = {}
        self._pairs = 0
        self._copies: list[tuple[Place, Place, int]] = []
        self.first: dict[Place, Term] = {}

    def new_memory(self) -> Memory:
        return Memory(self)

    def locate(self, address: Term) -> Place:
        term, offset = split_sum(address)
        if term not in self._places:
            self._places[term] = self._find(term)
        return self._places[term].plus(offset)

    def _find(self, term: Term) -> Place:
        values = self._session.values(term)
        bases = self._bases.setdefault(tuple(value - values[0] & mask(term.width) for value in values), [])
        for base in bases:
            place = Place(base, 0).plus(values[0] - self._session.values(base)[0])
            if self._session.prove(place.address, term).status == "proved":
                return place
        bases.append(term)
        return Place(term, 0)

    def may_overlap(self, first: Place, first_size: int, second: Place, second_size: int) -> bool:
        self._pairs += 1
        if self._pairs > _MOST_PAIRS:
            raise UnprovedError("it accesses memory too many times")
        if first.base is second.base:
            return -second_size < signed(second.offset - first.offset, first.base.width) < first_size
        return first.base not in self._symbols or second.base not in self._symbols

    def note_copy(self, to: Term, source: Term, size: int) -> None:
        """The caller assumes that these two spans are either the same or apart."""
        one, other = self.locate(to), self.locate(source)
        self._copies += [(one, other, size), (other, one, size)]

    def same(self, one: Place, other: Place) -> Term:
        if one.base is other.base:
            return TRUE if one == other else FALSE
        for first, second, size in self._copies:
            x, y = one.offset - first.offset, other.offset - second.offset
            if (
                (one.base, other.base) == (first.base, second.base)
                and x != y
                and 0 <= x < size
                and 0 <= y < size
            ):
                return FALSE
        return compare("eq", one.base - other.base, other.offset - one.offset)

    def first_byte(self, place: Place) -> Term:
        return self.first.setdefault(place, var(f"byte {len(self.first)}", 8))

    def consistency(self) -> Term:
        """That one address held one byte. Leaving this out only makes a claim stronger."""
        return all_of(
            implies((self.same(one, other),), compare("eq", x, y))
            for (one, x), (other, y) in combinations(self.first.items(), 2)
            if self.may_overlap(one, 1, other, 1)
        )


class Memory:
    """One side's view of one part of memory, which no store to another part can touch."""

    def __init__(self, addresses: Addresses, first_byte: Term | None = None) -> None:
        self._addresses, self._first_byte = addresses, first_byte
        self.stores: list[tuple[Access, Term]] = []

    def store(self, access: Access, value: Term) -> None:
        self.stores.append((access, value))

    def load(self, access: Access) -> Term:
        place, size, guard = access
        later: list[tuple[Access, Term, Term]] = []
        value = None
        for store, stored in reversed(self.stores):
            happened = beyond(store.guard, guard)
            if happened is not FALSE and self._addresses.may_overlap(place, size, store.place, store.size):
                if happened is TRUE and store[:2] == access[:2]:
                    value = stored
                    break
                later.append((store, happened, stored))
        value = value or joined(
            [self._first_byte or self._addresses.first_byte(place.plus(at)) for at in range(size)]
        )
        for store, happened, stored in reversed(later):
            if store[:2] == access[:2]:
                value = choose(happened, stored, value)
                continue
            parts = [byte_of(value, at) for at in range(size)]
            for at in range(size):
                for index in range(store.size):
                    same = self._addresses.same(place.plus(at), store.place.plus(index))
                    parts[at] = choose(all_of([happened, same]), byte_of(stored, index), parts[at])
            value = joined(parts)
        return value


def look_up(place: Place, size: int, start: Term, tables: Runs, default: Term) -> Term:
    """What constants at offsets from `start` hold at a place; `default` outside them."""
    entries = {
        first + at: const(int.from_bytes(data[at : at + size], "little"), 8 * size)
        for first, data in tables
        for at in (
            [place.offset - first] if place.base is start else range(min(len(data), _MOST_TABLE_BYTES))
        )
        if 0 <= at <= len(data) - size
    }
    if place.base is start:
        return entries.get(place.offset, default)
    offset = place.address - start
    for at, value in entries.items():
        default = choose(compare("eq", offset, at), value, default)
    return default
