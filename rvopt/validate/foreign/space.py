"""The address space of a symbolic run: its objects, and which addresses lie in which."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rvopt.ir.function import Slot
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term
from rvopt.validate import abi
from rvopt.validate.image import SECTION
from rvopt.validate.proof import UnprovedError
from rvopt.validate.subject import Subject
from rvopt.verify.canonical.linear import form_of, plus, split_constant, subtract
from rvopt.verify.canonical.value import Value, variable

Address = tuple[Value, int]  # A base and an offset.
_WIDEST_INDEX = 1 << 24


class Space:
    """A slot is private to the source unless it is `placed`, at an offset from the caller's SP."""

    def __init__(self, subject: Subject, slots: Sequence[Slot], placed: Mapping[int, int]) -> None:
        self.image, self.xlen, self.slots = subject.image, subject.target.xlen, slots
        self.followed = subject.followed
        self.areas = {number: range(start, start + slots[number].size) for number, start in placed.items()}
        self.top = self._aligned("top", abi.stack_alignment(subject.target))
        self.private = {
            self._aligned(f"slot {number}", slot.align): number
            for number, slot in enumerate(slots)
            if number not in placed
        }
        self.private_support = sum(each.support for each in self.private)
        self._slot_bases = {number: base for base, number in self.private.items()}
        self.names: dict[Value, str] = {}
        self._symbols: dict[str, Value] = {}
        self._owners: dict[Value, Value | None] = {}
        self.older = 0  # The variables that were settled before the frame was made, so cannot point into it.

    def _aligned(self, name: str, align: int) -> Value:
        return variable(name, self.xlen, Facts.unknown(self.xlen)._replace(zeros=align - 1))

    def start_of(self, name: str) -> Value:
        """Of one of the image's symbols."""
        if name not in self._symbols:
            self._symbols[name] = base = self._aligned(f"@{name}", self.image.aligns.get(name, 1))
            self.names[base] = name
            self.older |= base.support
        return self._symbols[name]

    def address(self, leaf: Term) -> Value:
        """Of one of the source's symbols or slots."""
        if leaf.op == "symbol":
            if leaf.name in self.image.lost:
                raise UnprovedError(f"the object has no symbol {leaf.name}")
            name, offset = self.image.place(leaf.name)
            return plus(self.start_of(name), offset)
        if leaf.value < 0:
            raise UnprovedError("it has variadic arguments")
        area = self.areas.get(leaf.value)
        return self._slot_bases[leaf.value] if area is None else plus(self.top, area.start)

    def owner(self, base: Value) -> Value | None:
        """The frame's top or the symbol to which the base adds at most a small index."""
        if base not in self._owners:
            terms, found = form_of(base)[0], None
            starts = [each for each in terms if each is self.top or each in self.names]
            if len(starts) == 1:
                index = subtract(base, starts[0])
                found = starts[0] if -_WIDEST_INDEX < index.least <= index.most < _WIDEST_INDEX else None
            self._owners[base] = found
        return self._owners[base]

    def is_older(self, value: Value) -> bool:
        return not value.support & ~self.older

    def are_apart(self, one: Value, other: Value) -> bool:
        first, second = self.owner(one), self.owner(other)
        if first and second:
            return first is not second
        return (first is self.top and self.is_older(other)) or (second is self.top and self.is_older(one))

    def is_read_only(self, base: Value) -> bool:
        owner = self.owner(base)
        return owner is not None and self.names.get(owner) in self.image.constants

    def is_readable(self, address: Address, size: int) -> bool:
        """Whether it lies inside something that is certain to exist."""
        base, offset = address
        if not (owner := self.owner(base)) or owner is self.top:
            return False
        index, extent = subtract(base, owner), self.image.extents.get(self.names[owner], 0)
        return offset + index.least >= 0 and offset + index.most + size <= extent

    def constant_byte(self, base: Value, offset: int) -> int | None:
        for start, data in self.image.constants.get(self.names.get(base, ""), ()):
            if 0 <= offset - start < len(data):
                return data[offset - start]
        return None

    def compared(self, bit: Value) -> bool | None:
        """The order of two addresses in one object, which does not wrap round."""
        if bit.op != "ult":
            return None
        (base, left), (other, right) = map(split_constant, bit.args)
        name = self.names.get(base, "")
        if base in self.private:
            inside = range(self.slots[self.private[base]].size + 1)
        elif base is self.top:
            inside = range(-_WIDEST_INDEX, 0)
        else:
            inside = range(self.image.extents.get(name, -1) + 1 if name.startswith(SECTION) else 0)
        return left < right if base is other and left in inside and right in inside else None
