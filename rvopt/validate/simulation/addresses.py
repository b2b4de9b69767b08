"""The addresses of symbols and slots, as the values of a simulation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rvopt.ir.function import Slot
from rvopt.midend.addresses import INCOMING
from rvopt.rewrite.facts import Facts
from rvopt.validate import abi
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.frames import REALIGNED
from rvopt.validate.simulation.lifting import Lifted
from rvopt.validate.simulation.memory import Address
from rvopt.validate.subject import Subject
from rvopt.verify.canonical.linear import plus
from rvopt.verify.canonical.value import Value, constant, variable


class Objects:
    def __init__(
        self, subject: Subject, slots: Sequence[Slot], machine: tuple[Mapping[int, range], Lifted] | None
    ) -> None:
        self._subject, self._slots, self._machine = subject, slots, machine
        self._bases: dict[str | int, Value] = {}
        self._names: dict[Value, str | int] = {}
        self._constants: dict[str, list[tuple[int, bytes]]] = {}

    def _base(self, name: str | int, align: int) -> Value:
        if name not in self._bases:
            xlen = self._subject.target.xlen
            self._bases[name] = variable(f"@{name}", xlen, Facts.unknown(xlen)._replace(zeros=align - 1))
            self._names[self._bases[name]] = name
        return self._bases[name]

    def symbol(self, name: str) -> Value:
        image = self._subject.image
        if name in image.lost:
            raise UnprovedError(f"the object has no symbol {name}")
        placed, offset = image.place(name)
        if name in self._subject.data.constants:
            self._constants.setdefault(placed, []).append((offset, self._subject.data.constants[name]))
        return plus(self._base(placed, image.aligns.get(placed, 1)), offset)

    def slot(self, number: int) -> Value:
        if number == INCOMING:
            return self._base(INCOMING, abi.stack_alignment(self._subject.target))
        if not self._machine:
            if number < 0:
                raise UnprovedError("it stores a stack argument in an unusual way")
            return self._base(number, self._slots[number].align)
        areas, (offset, align) = self._machine[0], self._machine[1].realignment
        top = plus(self._base(REALIGNED, align), -offset) if align else self.slot(INCOMING)
        return top if number < 0 else plus(top, areas[number].start)

    def are_apart(self, one: Value, other: Value) -> bool:
        first, second = self._names.get(one), self._names.get(other)
        if first is None or second is None:
            return False
        if isinstance(first, int) and isinstance(second, int) and min(first, second) >= 0:
            return self._slots[first].meets(self._slots[second])
        return first != second

    def constant_bytes(self, address: Address, size: int) -> Value | None:
        name = self._names.get(address.base)
        for start, data in self._constants.get(name, ()) if isinstance(name, str) else ():
            if 0 <= address.offset - start <= len(data) - size:
                return constant(int.from_bytes(data[address.offset - start :][:size], "little"), 8 * size)
        return None
