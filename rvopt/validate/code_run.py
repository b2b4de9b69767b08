"""The symbolic run of a loop-free function's machine code."""

from __future__ import annotations

from collections.abc import Sequence

from rvopt.isel.riscv.op import A0, RA, SP
from rvopt.rewrite.term import Term, compare, resize, var
from rvopt.validate import abi
from rvopt.validate.guards import (
    FALSE,
    Guard,
    all_of,
    any_of,
    choose,
    implies,
    merge,
    negated,
    truth,
)
from rvopt.validate.image import Runs
from rvopt.validate.machine import Machine, Registers, Step, normalized, split_sum, write
from rvopt.validate.memory import Access, Addresses, same_or_apart
from rvopt.validate.proof import UnprovedError
from rvopt.validate.routines import call_routine, has_divisor
from rvopt.validate.runs import SymbolicRun, acyclic_order, is_aligned, lies_inside
from rvopt.validate.subject import BULK, Subject

_MOST_INSTRUCTIONS = 20_000
_GP_AND_TP = (3, 4)


class CodeRun(SymbolicRun):
    def __init__(self, subject: Subject, machine: Machine, entry: abi.Entry, addresses: Addresses) -> None:
        super().__init__(subject, machine, entry, addresses)
        self.duties: list[tuple[str, Term]] = []  # Bits that must be 1.
        self.unaligned: list[tuple[Access, Term]] = []  # Each with the bit that says that it is aligned.
        self._top = entry.registers[SP]
        self._depth = 0  # Of the stack, at the instruction in hand.
        self._sizes[self._top] = len(entry.stack) * subject.target.word_bytes
        for at, word in enumerate(entry.stack):
            self.store(normalized(self._top + at * subject.target.word_bytes), word, ())
        for address, value in entry.copies.items():
            self.store(address, value, ())
        self._arrivals: dict[int, list[tuple[Guard, Sequence[Term]]]] = {}
        self._released: set[int] = set()  # Offsets that may be reached after stack was given back.
        # For each entry of a jump table that may have been read: its offset, whether it was, and its address.
        self._jumps: list[tuple[int, Term, Term]] = []
        self._exits: list[tuple[Guard, Sequence[Term]]] = []
        self._arrivals[subject.image.entry] = [((), entry.registers)]
        for offset in acyclic_order(self._graph(), "code"):
            if offset in self._arrivals:
                self._step(machine.at(offset), *merge(self._arrivals.pop(offset)))
        self.registers: Registers | None = None
        if self._exits:
            *self.registers, self.destination = merge(self._exits)[1]

    def _graph(self) -> dict[int, tuple[int, ...]]:
        graph: dict[int, tuple[int, ...]] = {}
        pending = [self.subject.image.entry]
        while pending:
            if (offset := pending.pop()) not in graph:
                graph[offset] = self._successors(self.machine.at(offset))
                pending += graph[offset]
        if len(graph) > _MOST_INSTRUCTIONS:
            raise UnprovedError(f"the code has more than {_MOST_INSTRUCTIONS} instructions")
        return graph

    def _successors(self, step: Step) -> tuple[int, ...]:
        return step.successors or self._destinations(step)

    def _destinations(self, step: Step) -> tuple[int, ...]:
        """Where a jump through a register may go within the function."""
        image = self.subject.image
        if step.action != "leave" or step.op.sources in ((), (RA,)) or step.offset in image.fixups:
            return ()
        return tuple(
            {each.destination: 0 for each in image.tables.values() if each.destination > step.offset}
        )

    def _load(self, address: Term, size: int, guard: Guard) -> Term:
        machine = self.machine
        names = [machine.names.get(start) for start in self._mentioned(address)]
        entries = {place: entry for place, entry in self.subject.image.tables.items() if place[0] in names}
        hits = [compare("eq", address, machine.address(*place)) for place in entries]
        if size != 4 or not entries:
            return machine.through_got(address, size) or self.load(address, size, guard)
        value = self.load(address, size, (*guard, negated(any_of(hits))))
        for hit, (place, entry) in zip(hits, entries.items(), strict=True):
            word = var(f"entry at {place}", 32)
            sum_ = normalized(
                resize(word, machine.xlen, "sext") + (machine.address(*entry.base) if entry.base else 0)
            )
            self._jumps.append((entry.destination, hit, sum_))
            value = choose(hit, word, value)
        return value

    def _go(self, step: Step, offset: int, guard: Guard, registers: Registers) -> None:
        if FALSE not in guard:
            self._arrivals.setdefault(offset, []).append((guard, registers))
            depth = self._depth_of(registers)
            if depth > self._depth and step.offset in self._released:
                raise UnprovedError("it takes stack after giving some back")
            if depth < self._depth or step.offset in self._released:
                self._released.add(offset)

    def _depth_of(self, registers: Registers) -> int:
        base, offset = split_sum(registers[SP])
        if base is not self._top or offset > 0:
            raise UnprovedError("the stack pointer is not a constant distance below the caller's")
        return -offset

    def _step(self, step: Step, guard: Guard, registers: Registers) -> None:
        machine = self.machine
        self._depth = self._depth_of(registers)
        if step.action == "unknown":
            self.duties.append((f"that it never meets this: {step.unknown()}", implies(guard, FALSE)))
            self._exits.append((guard, [*registers, registers[RA]]))
            return
        if step.action == "trap":
            self.traps = any_of([self.traps, all_of(guard)])
            return
        value = (machine.jump if step.row.kind == "jump" else machine.value)(step, registers)
        self._require_gp_and_tp(step.op.result, guard)
        if step.action in ("load", "store"):
            self._require_alignment(value, step.row.access_bytes, guard)
        if step.action == "compute":
            write(registers, step, value)
        elif step.action == "load":
            write(registers, step, machine.loaded(step, self._load(value, step.row.access_bytes, guard)))
        elif step.action == "store":
            self._require_writable(value, guard)
            self.store(value, machine.stored(step, registers), guard)
        elif step.action == "branch":
            self._go(step, step.destination, (*guard, truth(value)), registers)
            guard = (*guard, negated(truth(value)))
        elif step.action == "call":
            self._call(step, value, guard, registers)
        elif step.action == "leave":
            if destinations := self._destinations(step):
                for destination in destinations:
                    ways = ((hit, sum_) for to, hit, sum_ in self._jumps if to == destination)
                    bit = any_of(hit & compare("eq", value, sum_) for hit, sum_ in ways)
                    self._go(step, destination, (*guard, bit), registers)
                    guard = (*guard, negated(bit))
                self.duties.append(("where a jump table leads", implies(guard, FALSE)))
                return
            if value in machine.names:
                callee, value = value, registers[RA]
                self._call(step, callee, guard, registers)
            self._exits.append((guard, [*registers, value]))
            return
        self._go(step, step.successors[-1], guard, registers)

    def _require_gp_and_tp(self, result: int | None, guard: Guard) -> None:
        if result in _GP_AND_TP:  # The linker's relaxations and any signal handler rely on them.
            self.duties.append(("that it leaves gp and tp alone", implies(guard, FALSE)))

    def _require_alignment(self, address: Term, size: int, guard: Guard) -> None:
        base, offset = split_sum(address)
        is_plain = base.op == "and" and base.args[1].is_const and not (base.args[1].value | offset) % size
        is_free = self.subject.target.has("zicclsm") or self.machine.through_got(address, size)
        if size > 1 and not is_plain and not is_free:
            self.unaligned.append(
                (self._access(address, size, guard), implies(guard, is_aligned(address, size)))
            )

    def _require_writable(self, address: Term, guard: Guard) -> None:
        if any(name in self.subject.image.constants for name in self._symbols_under(address)):
            self.duties.append(("that it writes no constant", implies(guard, FALSE)))

    def _require_apart(self, to: Term, source: Term, size: int, guard: Guard) -> None:
        if not size or self._memory(to, size, guard) is not self._memory(source, size, guard):
            return
        one, other = (self._access(each, size, guard).place for each in (to, source))
        is_constant = self.machine.names.get(other.base) in self.subject.image.constants
        if not is_constant and self.addresses.may_overlap(one, size, other, size):
            apart = same_or_apart(to, source, size)
            self.duties.append(("that the operands of its memcpy do not overlap", implies(guard, apart)))

    def _call(self, step: Step, callee: Term, guard: Guard, registers: Registers) -> None:
        name, target, occasion = self.machine.routine_at(callee), self.subject.target, f"after {step.offset}"
        if self._depth % abi.stack_alignment(target):
            raise UnprovedError("the stack is not aligned at a call")
        # Only an exact source says where it divides.
        if self.subject.is_foreign and (bit := has_divisor(name, registers, target)):
            self.duties.append((f"that it never gives {name} a zero divisor", implies(guard, bit)))
        if name in BULK:
            operands = registers[A0 : A0 + 3]
            self.bulk(name, operands, guard)
            self._require_writable(operands[0], guard)
            if name == "memcpy":
                self._require_apart(operands[0], operands[1], operands[2].value, guard)
            abi.clobber(registers, target, var, occasion)
            registers[A0] = operands[0]
        elif not call_routine(name, registers, target, var, occasion):
            name = self.machine.names.get(callee, "")
            whose = "its own " * (name in self.subject.image.defined)
            raise UnprovedError(
                f"the code calls {whose + name if name.isprintable() and name else 'a function'}"
            )

    def _check(self, address: Term, size: int, start: Term, guard: Guard) -> None:
        inside = lies_inside(
            address, size, start, -self._depth if start is self._top else 0, self._sizes[start]
        )
        self.duties.append(("that it stays within its frame and its arguments", implies(guard, inside)))

    def _constants(self, start: Term) -> Runs:
        return self.subject.image.constants.get(self.machine.names[start], ())

    def _read_constants(self, inside: Term, guard: Guard) -> None:
        self.duties.append(("that it stays within its constants", implies(guard, inside)))
