"""Memory while the source runs ahead of the code.

The code may leave out, repeat, split, join and reorder accesses, but it touches only bytes that the source
touches. Each byte that it stores answers to one that the source has stored, and passes no store that may be
to the same place. So once nothing is owed, both memories are the same.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from rvopt.validate.proof import UnprovedError
from rvopt.verify.canonical.linear import concatenate, extract
from rvopt.verify.canonical.value import Value

Byte = tuple[Value, int]  # A value, and which of its bytes.
_MOST_ALIGNED, _MOST_UNUSED = 48, 8
_PATIENCE = 2


class Address(NamedTuple):
    base: Value
    offset: int


class Access(NamedTuple):
    """One of the source's."""

    base: Value
    offset: int
    contents: Sequence[Byte]
    is_store: bool
    is_volatile: bool
    owed: int  # A bit for each byte that the code has still to store or, if it is volatile, to load.
    spares: Address | None = None  # A copy does not change what it copies from.
    align: int = 1  # As the source promises.


def bytes_of(value: Value) -> list[Byte]:
    return [(value, index) for index in range(value.width // 8)]


def value_of(contents: Sequence[Byte]) -> Value:
    parts, start = [], 0
    for end in range(1, len(contents) + 1):
        value, first = contents[start]
        if end == len(contents) or contents[end] != (value, first + end - start):
            parts.append(extract(value, 8 * first, 8 * (end - start)))
            start = end
    return concatenate(parts) if parts[1:] else parts[0]


class Memory:
    """Its dictionaries are shared between copies, and are replaced, never changed."""

    __slots__ = ("aligned", "are_apart", "known", "unused", "window")

    def __init__(self, are_apart: Callable[[Value, Value], bool]) -> None:
        self.are_apart = are_apart  # Whether two bases are those of different objects.
        self.known: dict[Value, dict[int, Byte]] = {}  # What both held before the window's first access.
        self.window: tuple[Access, ...] = ()  # From the first that is owed.
        # The source's loads that the code may yet make, each with the joins that it may still keep apart.
        self.unused: tuple[tuple[Value, int, int, int], ...] = ()
        self.aligned: dict[Value, tuple[int, int]] = {}  # An alignment, and an offset that has it.

    def copy(self) -> Memory:
        made = Memory(self.are_apart)
        made.known, made.window, made.aligned, made.unused = (
            self.known,
            self.window,
            self.aligned,
            self.unused,
        )
        return made

    def forget(self) -> None:
        """Something else may have written it."""
        if self.window:
            kind = "store" if self.window[0].is_store else "volatile load"
            raise UnprovedError(f"the code lacks a {kind} of the source's")
        self.known, self.unused = {}, ()

    @property
    def debts(self) -> Hashable:
        """Memories can be merged if these are the same."""
        owed = tuple((*each[:2], each.owed, id(each.contents)) for each in self.window)
        return owed, tuple((base, at, self.known.get(base, {}).get(at)) for base, at, _, _ in self.unused)

    def age(self) -> None:
        self.unused = tuple((*each[:3], each[3] - 1) for each in self.unused if each[3])

    def merge(self, other: Memory) -> None:
        """Keeps what both know. They must have the same window."""
        if self.known is not other.known:
            pairs = ((base, mine, other.known.get(base, {})) for base, mine in self.known.items())
            shared = {
                base: a if a is b else {at: x for at, x in a.items() if b.get(at) == x}
                for base, a, b in pairs
            }
            self.known = {base: contents for base, contents in shared.items() if contents}
        if self.aligned is not other.aligned:
            self.aligned = {
                base: each for base, each in self.aligned.items() if other.aligned.get(base) == each
            }

    @property
    def support(self) -> int:
        """The variables of what it is known to hold."""
        held = {value for each in self.known.values() for value, _ in each.values()}
        held.update(value for each in self.window for value, _ in each.contents)
        return reduce(or_, (each.support for each in held), 0)

    @property
    def bases(self) -> list[Value]:
        return list(dict.fromkeys([*(each.base for each in self.window), *reversed(self.known)]))

    # Alignment.

    def promise_alignment(self, address: Address, align: int) -> None:
        if self.alignment(address) < align:
            self.aligned = dict(list(self.aligned.items())[-_MOST_ALIGNED:]) | {
                address.base: (align, address.offset)
            }

    def _residue(self, base: Value) -> tuple[int, int]:
        own = (base.may_be_one & -base.may_be_one) or 1 << base.width
        return max(self.aligned.get(base, (1, 0)), (own, 0))

    def alignment(self, address: Address) -> int:
        align, start = self._residue(address.base)
        distance = address.offset - start
        return min(align, distance & -distance) if distance else align

    def _may_write(self, store: Access, base: Value, offset: int) -> bool:
        """Whether it may change that byte, which has another base."""
        size = len(store.contents)
        if self.are_apart(store.base, base):
            return False
        if store.spares and store.spares.base is base and 0 <= offset - store.spares.offset < size:
            return False
        (one, first), (other, second) = self._residue(store.base), self._residue(base)
        return ((offset - second) - (store.offset - first)) % min(one, other) < size

    # The source.

    def source_bytes(self, address: Address, size: int) -> list[Byte | None]:
        """What is known of them."""
        (base, offset), held = address, self.known.get(address.base, {})
        found = [held.get(at) for at in range(offset, offset + size)]
        for access in self.window:
            if access.base is base:
                for at in range(
                    max(offset, access.offset), min(offset + size, access.offset + len(access.contents))
                ):
                    found[at - offset] = None if access.is_volatile else access.contents[at - access.offset]
            elif access.is_store:
                found = [
                    x if x and not self._may_write(access, base, at) else None
                    for at, x in enumerate(found, offset)
                ]
        return found

    def add(self, access: Access) -> None:
        if not access.is_store and not access.is_volatile:
            self.unused = (
                *self.unused[-_MOST_UNUSED:],
                (access.base, access.offset, len(access.contents), _PATIENCE),
            )
        self.window += (access,)
        self._settle()

    def _settle(self) -> None:
        while self.window and not (access := self.window[0]).owed:
            self.window, known = self.window[1:], dict(self.known)
            for base, held in self.known.items() if access.is_store else ():
                if base is not access.base and not self.are_apart(base, access.base):
                    known[base] = {at: x for at, x in held.items() if not self._may_write(access, base, at)}
                    if not known[base]:
                        del known[base]
            held = known[access.base] = known.get(access.base, {}) | dict(
                enumerate(access.contents, access.offset)
            )
            for at in (
                range(access.offset, access.offset + len(access.contents)) if access.is_volatile else ()
            ):
                del held[at]
            self.known = known

    # The code.

    def load(self, address: Address, size: int) -> Value | None:
        """None unless the source has accessed these bytes, at a time when they were as they now are."""
        (base, offset), held = address, self.known.get(address.base, {})
        found = [held.get(at) for at in range(offset, offset + size)]
        for index, at in enumerate(range(offset, offset + size)) if self.window else ():
            is_behind = False  # The code has still to make a store that may change it.
            for access in self.window:
                if access.base is base and 0 <= (place := at - access.offset) < len(access.contents):
                    if access.is_store and access.owed >> place & 1:
                        is_behind = True
                    elif access.is_store or not is_behind:
                        found[index] = None if access.is_volatile else access.contents[place]
                elif access.base is not base and access.is_store and self._may_write(access, base, at):
                    is_behind |= access.owed > 0
                    if access.owed != (1 << len(access.contents)) - 1:
                        found[index] = None
        if not all(found):
            return None
        self.unused = tuple(
            x for x in self.unused if x[0] is not base or not x[1] - size < offset < x[1] + x[2]
        )
        return value_of(found)  # type: ignore[arg-type]

    def _owing(self, address: Address, size: int, is_store: bool) -> Iterator[tuple[int, int]]:
        """For each byte, the first access that is owed for it, and which of its bytes that is."""
        for at in range(address.offset, address.offset + size):
            for index, access in enumerate(self.window):
                is_same = access.base is address.base and access.is_store == is_store
                if is_same and at >= access.offset and access.owed >> at - access.offset & 1:
                    yield index, at - access.offset
                    break

    def pay(self, address: Address, size: int, is_store: bool, is_volatile: bool | None) -> Value | None:
        """What the source has stored there, or has loaded as volatile. None if it is not all owed.

        Machine code does not say what is volatile.
        """
        owing = list(self._owing(address, size, is_store))
        if len(owing) < size:
            return None
        window = list(self.window)
        for at, (index, place) in enumerate(owing, address.offset):
            access = window[index]
            for earlier in window[:index]:
                is_ordered = earlier.is_volatile and access.is_volatile
                is_in_the_way = is_store and earlier.is_store and earlier.base is not address.base
                if earlier.owed and (
                    is_ordered or (is_in_the_way and self._may_write(earlier, address.base, at))
                ):
                    raise UnprovedError("could not prove that two accesses may change places")
            window[index] = access._replace(owed=access.owed ^ 1 << place)
            whole = len(access.contents)
            is_split = size != whole and whole == min(whole & -whole, address.base.width // 8, access.align)
            if access.is_volatile and (is_volatile is False or is_split or index != owing[0][0]):
                raise UnprovedError("the code changes a volatile access")
        self.window = tuple(window)
        found = value_of([window[index].contents[place] for index, place in owing])
        self._settle()
        return found
