"""Shared memory, as the stores since the last call.

A load that no store answers is an uninterpreted function of its address and of the stores that may alias it.
Both sides share those functions, so they load the same value wherever they have made the same stores.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rvopt.rewrite.term import signed
from rvopt.validate.foreign.cuts import Cuts
from rvopt.validate.foreign.space import Address, Space
from rvopt.validate.proof import TooLongError
from rvopt.verify.canonical.linear import concatenate, extract, subtract
from rvopt.verify.canonical.prover import Prover
from rvopt.verify.canonical.value import Value, constant, variable

Byte = tuple[Value, int]  # A value, and which of its bytes.
Group = tuple[Value, dict[int, Byte]]  # Stores at offsets from one base.
_WORD = 8
_WORK_COST = 20  # In the budget's units.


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


class Key(NamedTuple):
    """All that a loaded byte depends on."""

    address: Address
    epoch: int
    stored: Byte | None  # What was last stored at that very address.
    since: tuple[tuple[Address, Value], ...]  # The later stores that may have changed it.


class Cells:
    """The uninterpreted functions."""

    def __init__(self, space: Space, prover: Prover, has_cuts: bool) -> None:
        self.space, self.prover, self.cuts = space, prover, Cuts(space, prover, has_cuts)
        self.first: dict[Value, Address] = {}  # Where each of their variables was loaded from.
        self._known: dict[Key, Byte] = {}
        self._merged: dict[Byte, Value] = {}

    def charge(self, work: int) -> None:
        self.prover.budget.left -= _WORK_COST * work
        if self.prover.budget.left < 0:
            raise TooLongError("its proof is too long with its loops unrolled")

    def merged(self, byte: Byte) -> Value:
        if byte not in self._merged:
            self._merged[byte] = self.prover.merged(extract(self.prover.merged(byte[0]), 8 * byte[1], 8))
        return self._merged[byte]

    def contents(self, keys: Sequence[Key]) -> list[Byte]:
        """Of adjacent bytes. Those that are new share a variable."""
        found = []
        for start in range(0, len(keys), _WORD):
            word, fresh = keys[start : start + _WORD], None
            for index, key in enumerate(word):
                if (number := self.space.constant_byte(*key.address)) is not None:
                    found.append((constant(number, 8), 0))
                elif key.stored and not key.since:
                    found.append(key.stored)
                else:
                    if key not in self._known:
                        fresh = fresh or self._fresh(word)
                        self._known[key] = fresh, index
                    found.append(self._known[key])
        return found

    def _fresh(self, keys: Sequence[Key]) -> Value:
        made = variable("loaded", 8 * len(keys))
        self.first[made] = base, _ = keys[0].address
        if self.space.is_older(base) and not any(key.epoch > 0 or key.since for key in keys):
            self.space.older |= made.support
        return made

    def are_same(self, one: Key, other: Key, facts: Sequence[Value]) -> bool:
        if (
            one[:2] != other[:2]
            or bool(one.stored) != bool(other.stored)
            or len(one.since) != len(other.since)
        ):
            return False
        pairs = list(zip(one.since, other.since, strict=True))
        values = [(x[1], y[1]) for x, y in pairs]
        values += (
            [(self.merged(one.stored), self.merged(other.stored))] if one.stored and other.stored else []
        )
        self.charge(len(pairs))
        return all(x[0] == y[0] for x, y in pairs) and all(self.prover.equal(x, y, facts) for x, y in values)


@dataclass
class History:
    cells: Cells
    epoch: int = 0  # Tells apart what each call leaves in memory.
    groups: list[Group] = field(default_factory=list)  # In order. No byte is in two that have one base.
    copies: tuple[Copy, ...] = ()

    def copy(self) -> History:
        return History(
            self.cells, self.epoch, [(base, dict(held)) for base, held in self.groups], self.copies
        )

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

    def keys(self, address: Address, size: int) -> list[Key]:
        """For each byte that is to be loaded."""
        (base, offset), space = address, self.cells.space
        if space.is_read_only(base):
            return [Key((base, at), -1, None, ()) for at in range(offset, offset + size)]
        groups = [each for each in self.groups if not space.are_apart(base, each[0])]
        return [self._key(groups, (base, at)) for at in range(offset, offset + size)]

    def _key(self, groups: Sequence[Group], address: Address) -> Key:
        since, cells = list[tuple[Address, Value]](), self.cells
        for base, held in reversed(groups):
            if base is not address[0]:
                copies = [each for each in self.copies if each.to[0] is base]
                gap = subtract(address[0], base)
                near = (
                    at for at in sorted(held) if gap.least <= signed(at - address[1], gap.width) <= gap.most
                )
                aliasing = (at for at in near if not any(x.spares((base, at), address) for x in copies))
                since += (((base, at), cells.merged(held[at])) for at in aliasing)
                cells.charge(len(held))
            elif address[1] in held:
                return Key(address, self.epoch, held[address[1]], tuple(since))
        return Key(address, self.epoch, None, tuple(since))
