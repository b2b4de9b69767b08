"""Shared memory, as the stores since the last call.

A load that no store answers is an uninterpreted function of its address and of the stores that may alias it.
Both sides share those functions, so they load the same value wherever they have made the same stores.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rvopt.validate.foreign.space import Address, Space
from rvopt.verify.canonical.linear import concatenate, extract
from rvopt.verify.canonical.sweeping import Prover
from rvopt.verify.canonical.value import Value, constant, variable

Byte = tuple[Value, int]  # A value, and which of its bytes.
Group = tuple[Value, dict[int, Byte]]  # Stores at offsets from one base.
_WORD = 8


def bytes_of(value: Value) -> list[Byte]:
    return [(value, index) for index in range(value.width // 8)]


def pieces(contents: Sequence[Byte]) -> Iterator[range]:
    """The runs of bytes that come from one value."""
    start = 0
    for end in range(1, len(contents) + 1):
        value, first = contents[start]
        if end == len(contents) or contents[end] != (value, first + end - start):
            yield range(start, end)
            start = end


def value_of(contents: Sequence[Byte]) -> Value:
    starts = ((*contents[each.start], len(each)) for each in pieces(contents))
    parts = [extract(value, 8 * first, 8 * size) for value, first, size in starts]
    return concatenate(parts) if parts[1:] else parts[0]


class Copy(NamedTuple):
    """A `memcpy` of the source's, whose operands are therefore the same or apart."""

    to: Address
    origin: Address
    size: int

    def spares(self, store: Address, load: Address) -> bool:
        if store[0] is not self.to[0] or load[0] is not self.origin[0]:
            return False
        one, other = store[1] - self.to[1], load[1] - self.origin[1]
        return one != other and 0 <= one < self.size and 0 <= other < self.size


@dataclass
class Cells:
    """The uninterpreted functions."""

    space: Space
    prover: Prover
    known: dict[Hashable, Byte] = field(default_factory=dict)
    first: dict[Value, Address] = field(default_factory=dict)  # Where each variable was loaded from.


@dataclass
class History:
    cells: Cells
    epoch: int = 0  # Tells apart what each call leaves in memory.
    groups: list[Group] = field(default_factory=list)  # In order. No byte is in two that have one base.
    copies: tuple[Copy, ...] = ()

    def copy(self) -> History:
        return History(self.cells, self.epoch, [(base, dict(held)) for base, held in self.groups], self.copies)

    def store(self, address: Address, contents: Sequence[Byte]) -> None:
        base, offset = address
        stored, is_emptied = dict(enumerate(contents, offset)), False
        for other, held in self.groups:
            for at in stored if other is base else ():
                held.pop(at, None)
            is_emptied |= not held
        if is_emptied:
            self.regroup([each for each in self.groups if each[1]])
        self._append(base, stored)

    def regroup(self, groups: Sequence[Group]) -> None:
        self.groups = []
        for base, held in groups:
            self._append(base, held)

    def _append(self, base: Value, stored: dict[int, Byte]) -> None:
        """Groups that are apart commute, and are kept in the order of their bases."""
        place = len(self.groups)
        for index in reversed(range(place)):
            other, held = self.groups[index]
            if other is base:
                held |= stored
                return
            if not self.cells.space.are_apart(base, other):
                break
            place = index if other.number > base.number else place
        self.groups.insert(place, (base, stored))

    def load(self, address: Address, size: int) -> list[Byte]:
        (base, offset), cells, found = address, self.cells, list[Byte]()
        is_fixed = cells.space.is_read_only(base)
        others = [each for each in self.groups if not is_fixed and not cells.space.are_apart(base, each[0])]
        fresh: Value | None = None
        for at in range(offset, offset + size):
            fresh = fresh if (at - offset) % _WORD else None
            if (number := cells.space.constant_byte(base, at)) is not None:
                found.append((constant(number, 8), 0))
                continue
            stored, since = self._since(others, (base, at))
            if stored and not since:
                found.append(stored)
                continue
            key = base, at, -1 if is_fixed else self.epoch, stored and self._merged(stored), since
            if key not in cells.known:
                if not fresh:
                    start = at - (at - offset) % _WORD
                    fresh = variable("loaded", 8 * min(_WORD, offset + size - start))
                    cells.first[fresh] = base, start
                    is_older = not (self.epoch or since) and cells.space.is_older(base)
                    cells.space.older |= fresh.support * is_older
                cells.known[key] = fresh, (at - offset) % _WORD
            found.append(cells.known[key])
        return found

    def _since(self, groups: Sequence[Group], address: Address) -> tuple[Byte | None, tuple[Hashable, ...]]:
        """What was last stored at this very address, and the later stores that may have changed it."""
        since: list[Hashable] = []
        for base, held in reversed(groups):
            if base is address[0]:
                if address[1] in held:
                    return held[address[1]], tuple(since)
                continue
            aliasing = frozenset(
                (at, self._merged(byte))
                for at, byte in held.items()
                if not any(each.spares((base, at), address) for each in self.copies)
            )
            since += [(base, aliasing)] * bool(aliasing)
        return None, tuple(since)

    def _merged(self, byte: Byte) -> Value:
        merged = self.cells.prover.merged
        return merged(extract(merged(byte[0]), 8 * byte[1], 8))
