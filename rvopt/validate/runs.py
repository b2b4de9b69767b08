"""Symbolic runs of a loop-free function, along all its paths at once: the source's, and the code's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rvopt.frontend.llvm.notes import NOTES
from rvopt.frontend.llvm.poison import is_unspecified
from rvopt.ir.cfg import reverse_postorder, successors
from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Passed, Store
from rvopt.ir.function import Branch, Edge, Jump, Return, Switch, Terminator
from rvopt.isel.riscv.op import A0, RA, SP
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.operators import to_primitives
from rvopt.rewrite.term import Term, compare, const, postorder, resize, transform, var
from rvopt.validate import abi
from rvopt.validate.guards import (
    FALSE,
    TRUE,
    Guard,
    all_of,
    any_of,
    beyond,
    choose,
    implies,
    merge,
    negated,
    truth,
)
from rvopt.validate.image import SECTION, Runs
from rvopt.validate.machine import Machine, Registers, Step, normalized, split_sum, write
from rvopt.validate.memory import Access, Addresses, Memory, Place, look_up, same_or_apart
from rvopt.validate.proof import UnprovedError
from rvopt.validate.routines import call_routine, has_divisor
from rvopt.validate.subject import BULK, Subject, is_based, symbol_under
from rvopt.validate.unspecified import free_bits, is_zero

_MOST_BULK_BYTES = 256
_MOST_INSTRUCTIONS = 20_000
_NULL_PAGE = 4096
_GP_AND_TP = (3, 4)


def _acyclic_order(graph: Mapping[int, Sequence[int]], whose: str) -> list[int]:
    order = reverse_postorder(graph)
    position = {node: index for index, node in enumerate(order)}
    if any(position[after] <= position[node] for node in order for after in graph[node]):
        raise UnprovedError(f"the {whose} has a loop")
    return order


def _inside(address: Term, size: int, start: Term, low: int, high: int) -> Term:
    base, offset = split_sum(address)
    if base is start or high - low < size:
        return const(base is start and low <= offset <= high - size, 1)
    return compare("ule", address - start - low, high - low - size)


def _is_aligned(address: Term, align: int) -> Term:
    return fold(compare("eq", fold(address & align - 1), 0))


class _SymbolicRun:
    """Memory is what the caller can see, and apart from that, some objects that only this call can."""

    def __init__(self, subject: Subject, machine: Machine, entry: abi.Entry, addresses: Addresses) -> None:
        self.subject, self.machine, self.entry, self.addresses = subject, machine, entry, addresses
        self.shared = Memory(addresses)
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
        return self._own.setdefault(start, Memory(self.addresses))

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
                    any_of(_inside(address, size, start, at, at + len(data)) for at, data in tables), guard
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


class SourceRun(_SymbolicRun):
    def __init__(self, subject: Subject, machine: Machine, entry: abi.Entry, addresses: Addresses) -> None:
        super().__init__(subject, machine, entry, addresses)
        function = subject.source
        self.assumptions: list[Term] = []  # Where one fails, the source is undefined.
        self.plausible: list[Term] = []  # Where one fails, a difference might not be the code's fault.
        self.alignments: list[Term] = []  # More assumptions, which only the code's alignment needs.
        self._aligned: list[tuple[Access, int]] = []
        self._free: dict[Term, Term] = {}  # The unspecified bits of each of the source's terms.
        self._free_bytes: dict[Memory, Memory] = {}
        for start, align in entry.aligns.items():
            self._promise_alignment(start, start, align, ())
        self._values = {
            each.term: value for each, value in zip(function.parameters, entry.arguments, strict=True)
        }
        self._primitive: dict[Term, Term] = {}
        self._slots = [var(f"slot {index}", machine.xlen) for index in range(len(function.slots))]
        self._sizes |= {start: slot.size for start, slot in zip(self._slots, function.slots, strict=True)}
        self._arrivals: dict[int, list[tuple[Guard, Sequence[Term]]]] = {function.entry: [((), ())]}
        self._returns: list[tuple[Guard, Sequence[Term]]] = []
        self.returned: tuple[Passed, ...] | None = None
        order = _acyclic_order(successors(function), "source")
        for label in order:
            for effect in function.blocks[label].effects:
                if isinstance(effect, Call):
                    raise UnprovedError("the source calls a function")
        for label in order:
            if label in self._arrivals:
                self._block(label)
        merged = merge(self._returns)[1] if self._returns else []
        self.results, self.free_results = merged[: len(merged) // 2], merged[len(merged) // 2 :]
        if self.returned is not None:
            pairs = zip(self.returned, self.results, strict=True)
            self.returned = tuple(replace(each, term=value) for each, value in pairs)

    def _term(self, term: Term) -> Term:
        return transform(to_primitives(term, self._primitive), self._leaf, self._values)

    def _leaf(self, term: Term) -> Term:
        if term.op == "symbol":
            return self.machine.address(term.name)
        if term.op == "var":
            return term.like(0) if is_unspecified(term) else var(f"undefined {term.name}", term.width)
        return self._slots[term.value] if term.op == "slot" else normalized(term)

    def _free_bits(self, term: Term) -> Term:
        for each in postorder([term], self._free):
            free = free_bits(each, [self._free[arg] for arg in each.args], self._term)
            self._free[each] = each.like(-1) if is_unspecified(each) else to_primitives(free)
        return self._free[term]

    def _with_free_bits(self, terms: Sequence[Term]) -> list[Term]:
        return [*map(self._term, terms), *map(self._free_bits, terms)]

    def free_bytes(self, access: Access, memory: Memory | None = None) -> Term:
        """The unspecified bits of what is at a place."""
        free = self._free_bytes.get(memory or self.shared)
        if free is None or all(is_zero(stored) for _, stored in free.stores):
            return const(0, 8 * access.size)
        return free.load(access)

    def _free_at(self, address: Term, size: int, guard: Guard) -> Term:
        return self.free_bytes(self._access(address, size, guard), self._memory(address, size, guard))

    def _set_free(self, address: Term, free: Term, guard: Guard) -> None:
        memory, access = (
            self._memory(address, free.width // 8, guard),
            self._access(address, free.width // 8, guard),
        )
        self._free_bytes.setdefault(memory, Memory(self.addresses, const(0, 8))).store(access, free)

    def _block(self, label: int) -> None:
        block = self.subject.source.blocks[label]
        guard, arguments = merge(self._arrivals[label])
        self._values.update(zip(block.parameters, arguments, strict=False))
        self._free.update(zip(block.parameters, arguments[len(block.parameters) :], strict=True))
        for effect in block.effects:
            if isinstance(effect, Intrinsic) and effect.name == "trap":
                self.traps = any_of([self.traps, all_of(guard)])
                return
            self._effect(effect, guard)
        self._terminator(block.terminator, guard)

    def _effect(self, effect: Effect, guard: Guard) -> None:
        if isinstance(effect, Call) or effect.volatile:
            raise UnprovedError("it has a volatile access")
        if isinstance(effect, Intrinsic):
            self._intrinsic(effect, guard)
            return
        address = self._term(effect.address)
        self._promise(address, effect.align, guard)
        self._promise_alignment(effect.address, address, effect.align, guard)
        if (name := symbol_under(effect.address)) in self.subject.data.sizes:
            inside = _inside(
                address, effect.size, self.machine.address(name), 0, self.subject.data.sizes[name]
            )
            self.assumptions.append(implies(guard, inside))
        if isinstance(effect, Store):
            self.store(address, fold(resize(self._term(effect.value), 8 * effect.size)), guard)
            self._set_free(address, fold(resize(self._free_bits(effect.value), 8 * effect.size)), guard)
        else:
            self._load(effect, address, guard)

    def _load(self, load: Load, address: Term, guard: Guard) -> None:
        value = self.load(address, load.size, guard)
        if load.result.width == 1:  # Only a store of one bit may have written it.
            self.assumptions.append(implies(guard, fold(compare("ult", value, 2))))
        self._values[load.result] = fold(resize(value, load.result.width, "sext" if load.signed else "zext"))
        if load.result.width == 8 * load.size:
            self._free[load.result] = self._free_at(address, load.size, guard)
        if self.subject.is_foreign and load.align > load.size:
            self.loads.append(self._access(address, load.align, guard))

    def _promise(self, address: Term, align: int, guard: Guard) -> None:
        if self.subject.is_foreign and not self._mentioned(address):
            self.plausible.append(implies(guard, compare("uge", address + _NULL_PAGE, 2 * _NULL_PAGE)))
            if align > 1:
                self.assumptions.append(implies(guard, compare("eq", address & align - 1, 0)))

    def _promise_alignment(self, written: Term, address: Term, align: int, guard: Guard) -> None:
        """Of a variable that the code places itself, the source can promise only an offset."""
        slots = [each for each in self._mentioned(address) if each.name.startswith("slot ")]
        if slots:
            if is_based(address, slots[0]):
                align = min(align, self.subject.source.slots[self._slots.index(slots[0])].align)
                self.alignments.append(implies(guard, _is_aligned(address - slots[0], align)))
        elif any(name.startswith(SECTION) for name in self._symbols_under(address)):
            if name := symbol_under(written):
                align = min(align, self.subject.image.aligns.get(name, 1))
                self.alignments.append(
                    implies(guard, _is_aligned(address - self.machine.address(name), align))
                )
        elif align > 1:
            self.alignments.append(implies(guard, _is_aligned(address, align)))
            self._aligned.append((self._access(address, 1, guard), align))

    def promises_alignment(self, place: Place, size: int, guard: Guard) -> bool:
        """Whether that is plain to see."""
        return any(
            known.place.base is place.base
            and align >= size
            and not (place.offset - known.place.offset) % size
            and beyond(known.guard, guard) is TRUE
            for known, align in self._aligned
        )

    def _intrinsic(self, effect: Intrinsic, guard: Guard) -> None:
        operands = [self._term(operand) for operand in effect.operands]
        if effect.name in ("assume", "determined", "promised"):
            (self.assumptions if effect.name == "assume" else self.plausible).append(
                implies(guard, operands[0])
            )
        elif effect.name == "aligned":
            self._promise_alignment(effect.operands[0], operands[0], operands[1].value, guard)
            self.plausible.append(implies(guard, _is_aligned(operands[0], operands[1].value)))
        elif effect.name in NOTES:
            return
        elif effect.name == "freeze":
            self._values[effect.results[0]] = operands[0]
        elif effect.name == "alignpair":
            self._values[effect.results[0]] = abi.pair_at(operands[0], self.subject.target)
        elif effect.name in BULK:
            self.bulk(effect.name, operands, guard)
            to, source, size = *operands[:2], operands[2].value
            free = [
                const(0, 8) if effect.name == "memset" else self._free_at(normalized(source + at), 1, guard)
                for at in range(size)
            ]
            for at, bits in enumerate(free):
                self._set_free(normalized(to + at), bits, guard)
            for written, address, align in zip(effect.operands, operands, effect.aligns, strict=False):
                self._promise_alignment(written, address, align if size else 1, guard)
            if effect.name == "memcpy" and size:
                self.assumptions.append(implies(guard, same_or_apart(to, source, size)))
                if not guard:
                    self.addresses.note_copy(operands[0], operands[1], size)
        else:
            raise UnprovedError(f"it uses {effect.name}")

    def _terminator(self, end: Terminator, guard: Guard) -> None:
        if isinstance(end, Return):
            self.returned = end.values
            self._returns.append((guard, self._with_free_bits([value.term for value in end.values])))
        elif isinstance(end, Jump):
            self._take(end.edge, guard)
        elif isinstance(end, Branch):
            bit = truth(self._term(end.condition))
            self._take(end.then, (*guard, bit))
            self._take(end.otherwise, (*guard, negated(bit)))
        elif isinstance(end, Switch):
            for value, edge in end.cases:
                bit = fold(compare("eq", self._term(end.value), value))
                self._take(edge, (*guard, bit))
                guard = (*guard, negated(bit))
            self._take(end.default, guard)
        else:
            self.assumptions.append(implies(guard, FALSE))

    def _take(self, edge: Edge, guard: Guard) -> None:
        if FALSE not in guard:
            self._arrivals.setdefault(edge.target, []).append((guard, self._with_free_bits(edge.arguments)))

    def _check(self, address: Term, size: int, start: Term, guard: Guard) -> None:
        if not is_based(address, start):
            raise UnprovedError("it computes with the address of a local variable")
        self.assumptions.append(implies(guard, _inside(address, size, start, 0, self._sizes[start])))

    def _constants(self, start: Term) -> Runs:
        return self._source_constants(start)


class CodeRun(_SymbolicRun):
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
        for offset in _acyclic_order(self._graph(), "code"):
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
                step = self.machine.at(offset)
                graph[offset] = step.successors or self._destinations(step)
                pending += graph[offset]
        if len(graph) > _MOST_INSTRUCTIONS:
            raise UnprovedError(f"the code has more than {_MOST_INSTRUCTIONS} instructions")
        return graph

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
        if step.op.result in _GP_AND_TP:  # The linker's relaxations and any signal handler rely on them.
            self.duties.append(("that it leaves gp and tp alone", implies(guard, FALSE)))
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

    def _require_alignment(self, address: Term, size: int, guard: Guard) -> None:
        base, offset = split_sum(address)
        is_plain = base.op == "and" and base.args[1].is_const and not (base.args[1].value | offset) % size
        is_free = self.subject.target.has("zicclsm") or self.machine.through_got(address, size)
        if size > 1 and not is_plain and not is_free:
            self.unaligned.append(
                (self._access(address, size, guard), implies(guard, _is_aligned(address, size)))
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
        inside = _inside(address, size, start, -self._depth if start is self._top else 0, self._sizes[start])
        self.duties.append(("that it stays within its frame and its arguments", implies(guard, inside)))

    def _constants(self, start: Term) -> Runs:
        return self.subject.image.constants.get(self.machine.names[start], ())

    def _read_constants(self, inside: Term, guard: Guard) -> None:
        self.duties.append(("that it stays within its constants", implies(guard, inside)))
