"""What every symbolic run shares. A run follows all the paths of a loop-free function at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rvopt.ir.cfg import reverse_postorder
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, compare, const, postorder, resize
from rvopt.validate import abi
from rvopt.validate.guards import (
    FALSE,
    Guard,
    any_of,
)
from rvopt.validate.image import Runs
from rvopt.validate.machine import Machine, normalized, split_sum
from rvopt.validate.memory import Access, Addresses, Memory, look_up
from rvopt.validate.proof import UnprovedError
from rvopt.validate.subject import Subject

_MOST_BULK_BYTES = 256


def acyclic_order(graph: Mapping[int, Sequence[int]], whose: str) -> list[int]:
    order = reverse_postorder(graph)
    position = {node: index for index, node in enumerate(order)}
    if any(position[after] <= position[node] for node in order for after in graph[node]):
        raise UnprovedError(f"the {whose} has a loop")
    return order


def lies_inside(address: Term, size: int, start: Term, low: int, high: int) -> Term:
    base, offset = split_sum(address)
    if base is start or high - low < size:
        return const(base is start and low <= offset <= high - size, 1)
    return compare("ule", address - start - low, high - low - size)


def is_aligned(address: Term, align: int) -> Term:
    return fold(compare("eq", fold(address & align - 1), 0))


class SymbolicRun:
    """Memory is what the caller can see, and apart from that, some objects that only this call can."""

    def __init__(self, subject: Subject, machine: Machine, entry: abi.Entry, addresses: Addresses) -> None:
        self.subject, self.machine, self.entry, self.addresses = subject, machine, entry, addresses
        self.shared = addresses.new_memory()
        self.loads: list[Access] = []  # Of shared memory, where they might fault.
        self.traps = FALSE
        self._own: dict[Term, Memory] = {}
        self._sizes = dict(entry.owned)
        self._tables: dict[Term, Runs] = {}
        self._objects: dict[Term, tuple[Term, ...]] = {}

    def _check(self, address: Term, size: int, start: Term, guard: Guard) -> None:
        """Deals with an access that should lie in the private object at `start`."""
        raise NotImplementedError

    def _constants(self, start: Term) -> Runs:
        raise NotImplementedError

    def _read_constants(self, inside: Term, guard: Guard) -> None:
        """Deals with a load that should lie in some constants, and does where `inside` is 1."""

    def _mentioned(self, address: Term) -> tuple[Term, ...]:
        """The private objects and the symbols from whose addresses this one is computed."""
        for term in postorder([address], self._objects):
            is_start = term in self._sizes or term in self.machine.names
            inner = (start for arg in term.args for start in self._objects[arg])
            self._objects[term] = (term,) if is_start else tuple(dict.fromkeys(inner))
        return self._objects[address]

    def _symbols_under(self, address: Term) -> list[str]:
        """Those to which the address adds an offset, on some path."""
        pending = [address]
        for term in pending:
            inner = term.args[1:] if term.op == "select" else term.args if term.op == "add" else ()
            pending += (arg for arg in inner if self._mentioned(arg) and arg not in pending)
        return [self.machine.names[term] for term in pending if term in self.machine.names]

    def _memory(self, address: Term, size: int, guard: Guard) -> Memory:
        start = next((each for each in self._mentioned(address) if each in self._sizes), None)
        if start is None:
            return self.shared
        self._check(address, size, start, guard)
        return self._own.setdefault(start, self.addresses.new_memory())

    def _access(self, address: Term, size: int, guard: Guard) -> Access:
        for start in self._mentioned(address):
            self.addresses.locate(start)  # So that it is the base of what lies a constant away.
        return Access(self.addresses.locate(address), size, guard)

    def store(self, address: Term, value: Term, guard: Guard) -> None:
        size = value.width // 8
        self._memory(address, size, guard).store(self._access(address, size, guard), value)

    def load(self, address: Term, size: int, guard: Guard) -> Term:
        memory, access = self._memory(address, size, guard), self._access(address, size, guard)
        value = memory.load(access)
        if memory is not self.shared:
            return value
        name = self.machine.names.get(access.place.base)
        is_safe = 0 <= access.place.offset <= self.subject.image.extents.get(name or "", 0) - size
        for start in self._mentioned(address):
            if (tables := self._constants(start)) and (name or not self._is_common(start)):
                value, is_safe = look_up(access.place, size, start, tables, value), True
                self._read_constants(
                    any_of(lies_inside(address, size, start, at, at + len(data)) for at, data in tables),
                    guard,
                )
        if not is_safe:
            self.loads.append(access)
        return value

    def _source_constants(self, start: Term) -> Runs:
        if start not in self._tables:
            places = (
                (self.subject.image.place(name), data) for name, data in self.subject.data.constants.items()
            )
            self._tables[start] = [
                (at, data) for (name, at), data in places if name == self.machine.names[start]
            ]
        return self._tables[start]

    def _is_common(self, start: Term) -> bool:
        """Whether both sides have the same constants here, so that it does not matter what they are."""
        held = self.subject.image.constants.get(self.machine.names[start], ())
        tables = self._source_constants(start)
        is_large = sum(len(data) for _, data in tables) > _MOST_BULK_BYTES or not self.subject.is_foreign
        return is_large and all(
            any(first <= at and run[at - first :].startswith(data) for first, run in held)
            for at, data in tables
        )

    def bulk(self, name: str, operands: Sequence[Term], guard: Guard) -> None:
        to, source, size = operands
        if not size.is_const or size.value > _MOST_BULK_BYTES:
            raise UnprovedError(
                f"it has a {name} of more than {_MOST_BULK_BYTES} bytes, or of a variable size"
            )
        offsets = range(size.value)
        values = [
            fold(resize(source, 8)) if name == "memset" else self.load(normalized(source + at), 1, guard)
            for at in offsets
        ]
        for at, value in enumerate(values):
            self.store(normalized(to + at), value, guard)
