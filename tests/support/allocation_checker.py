"""Checks a finished machine function against its SSA form, by running both on symbols.

From the entry and from each cut point, every path to the next cut point or out of the function must make the
same stores and calls, and leave each value where the cut point says. On the way, the call-frame notes must
be true at every instruction, and nothing may be kept below SP.

A value is a base and an offset. The base is None for a constant, and otherwise the number of a term.
"""

import random
from itertools import combinations

from rvopt.isel.riscv.op import FP, GP, RA, SP, TP, ZERO, SymbolPart
from rvopt.isel.riscv.table import instructions
from rvopt.mir.frame import return_address_slot, variadic_registers
from rvopt.mir.function import MachineBlock
from rvopt.mir.immediates import CutPoint, FrameAddress, FrameNote, JumpTable, StackWord
from rvopt.mir.instruction import LOAD, NOTES, PURE
from rvopt.mir.registers import FIRST_VIRTUAL

MOST_PATHS = 48  # From one place. Past that, as many again are drawn at random.
OPPOSITES = {"bne": "beq", "bge": "blt", "bgeu": "bltu"}


def check(finished, target):
    """Raises AssertionError at the first difference. The frame may not be dynamic or realigned."""
    checker = Checker(finished, target)
    for label in (None, *checker.cuts):
        pending, tried = [[]], 0
        while pending and tried < MOST_PATHS:
            prefix = pending.pop()
            made = checker.compare(label, Path(prefix))
            pending += [
                [*made[:at], other] for at in range(len(prefix), len(made)) for other in made.others[at]
            ]
            tried += 1
        for seed in range(MOST_PATHS if pending else 0):
            checker.compare(label, Path([], random.Random(seed)))


class Path(list):
    """The choices made at branches. The same question always gets the same answer."""

    def __init__(self, prefix, chance=None):
        self.prefix, self.chance, self.answers, self.others = prefix, chance, {}, []

    def choose(self, question, count):
        if question not in self.answers:
            fresh = self.chance.randrange(count) if self.chance else 0
            self.append(self.prefix[len(self)] if len(self) < len(self.prefix) else fresh)
            self.others.append(range(1, count))
            self.answers[question] = self[-1]
        return self.answers[question]

    def holds(self, branch, left, right):
        return self.choose((OPPOSITES.get(branch, branch), left, right), 2) != (branch in OPPOSITES)


class Checker:
    def __init__(self, finished, target):
        self.function, self.frame, self.target = finished.ssa, finished.slot_offsets, target
        function, self.blocks = finished.ssa, finished.ssa.by_label()
        self.lines = []  # In the order of memory: each block, and its instructions with their targets.
        for block, following in finished.with_following():
            self.lines += (block, None), *((instr, None) for instr in block.instrs), *block.closing(following)
        self.line_of = {line: at for at, (line, _) in enumerate(self.lines) if isinstance(line, MachineBlock)}
        notes = enumerate(getattr(line, "immediate", None) for line, _ in self.lines)
        self.cuts = {at: note for at, note in notes if isinstance(note, CutPoint)}
        self.tables = {
            table.name: [block.targets[entry] for entry in table.entries]
            for block in finished.blocks
            if isinstance(table := block.terminator.immediate, JumpTable)
        }
        self.rows, self.terms = instructions(target), {}
        self.table_of = {}  # The terms that are computed from a jump table's address.
        self.xors = {}
        self.top = self.symbol("the caller's SP")
        few = target.abi.endswith("e")
        self.registers = range(1, 16 if few else 32)
        self.preserved = [GP, TP, *function.convention.callee_saved]
        ops = [each for each in function.instructions() if not each.is_transfer and each.name != "select"]
        self.definition = {op.defs[0]: op for op in ops if op.defs}
        self.arguments_change = any(
            not op.defs and getattr(op.immediate, "area", "") == "incoming" for op in ops
        )
        tables = {}
        for value, op in self.definition.items():
            for table in self.tables.keys() & [
                getattr(op.immediate, "symbol", None),
                *map(tables.get, op.uses),
            ]:
                self.table_of[self.at_start(value)[0]] = tables[value] = table
        self.descriptions = list(self.describe_frame())
        sizes = [*(slot.size for slot in function.slots), function.outgoing_bytes]
        self.areas = [range(start, start + size) for start, size in zip(self.frame, sizes, strict=True)]
        self.variadic = variadic_registers(function)
        self.areas.append(range(-len(self.variadic) * target.word_bytes, 1 << 31))
        self.check_overlaps()
        assert all(at % slot.align == 0 for at, slot in zip(self.frame, function.slots, strict=False))

    def check_overlaps(self):
        """Only slots that are never live together may share bytes."""
        slots = self.function.slots
        for (first, one), (second, other) in combinations(enumerate(self.areas), 2):
            if max(one.start, other.start) < min(one.stop, other.stop):
                assert second < len(slots) and not slots[first].meets(slots[second]), "slots overlap"

    def describe_frame(self):
        """What the notes say before each line: the frame's base and offset, and the saved registers."""
        base, offset, saved = SP, 0, {}
        for line, _ in self.lines:
            yield base, offset, saved
            match getattr(line, "immediate", None):
                case FrameNote("def_cfa", (base, offset)):
                    pass
                case FrameNote("def_cfa_offset", (offset,)):
                    pass
                case FrameNote("offset", (register, place)):
                    saved = saved | {register: place}
                case FrameNote("restore", (register,)):
                    saved = {each: place for each, place in saved.items() if each != register}

    def symbol(self, *term):
        if term not in self.terms:
            self.terms[term] = len(self.terms)
            for part in term:
                if isinstance(part, SymbolPart) and part.symbol in self.tables:
                    self.table_of[self.terms[term]] = part.symbol
                elif isinstance(part, tuple) and part[0] in self.table_of:
                    self.table_of[self.terms[term]] = self.table_of[part[0]]
        return self.terms[term], 0

    def add(self, value, amount):
        half = 1 << self.target.xlen - 1
        return value[0], (value[1] + amount + half) % (2 * half) - half

    def immediate(self, immediate):
        if not isinstance(immediate, FrameAddress):
            return immediate
        starts = {
            "incoming": 0,
            "outgoing": self.frame[-1],
            "slot": self.frame[immediate.index],
        }
        return starts[immediate.area] + immediate.offset

    def execute(self, op, values, trace):
        """What both sides do alike."""
        number, kind = self.immediate(op.immediate), getattr(self.rows.get(op.name), "kind", "compute")
        if op.immediate == return_address_slot(self.function) and op.ordering is LOAD:
            return self.symbol("on entry", RA)
        if kind in ("load", "store") and isinstance(number, int):
            values, number = [self.add(values[0], number), *values[1:]], 0
        if op.name == "mv":
            return values[0]
        if op.name == "addi" and isinstance(number, int):
            return self.add(values[0], number)
        if op.name == "lui" and isinstance(number, int):
            return None, (number ^ 0x80000) - 0x80000 << 12
        if op.name == "add" and None in (values[0][0], values[1][0]):
            constant, other = sorted(values, key=lambda value: value[0] is not None)
            return self.add(other, constant[1])
        if op.name == "xor":  # Three of these exchange two registers.
            first, second = (self.xors.get(value, frozenset({value} - {(None, 0)})) for value in values)
            parts = first ^ second
            if len(parts) < 2:
                return next(iter(parts), (None, 0))
            self.xors[self.symbol(parts)] = parts
            return self.symbol(parts)
        if op.ordering is PURE:
            return self.symbol(op.name, *values, number)
        if op.ordering is LOAD:
            fixed = values and values[0][0] == self.top[0] and values[0][1] >= 0 and not self.arguments_change
            return self.symbol(op.name, *values, number, None if fixed else len(trace))
        trace.append((op.name, *values, number))
        return self.symbol("effect", len(trace))

    def is_constant(self, value):
        op = self.definition.get(value)
        if op is None or op.ordering > LOAD or len(op.uses) > 1:
            return False
        if op.uses == (SP,) and op.name != "addi":
            return op.immediate.area == "incoming" and not self.arguments_change
        return op.ordering is PURE and all(s < FIRST_VIRTUAL or self.is_constant(s) for s in op.uses)

    def at_start(self, value):
        """The symbol for a virtual register that was defined before the path."""
        if value < FIRST_VIRTUAL:
            return {ZERO: (None, 0), SP: self.top}[value]
        if self.is_constant(value):
            op = self.definition[value]
            return self.execute(op, [self.at_start(source) for source in op.uses], [])
        entry = self.function.blocks[0].instrs[0]
        for register, parameter in zip(entry.constraints.fixed_defs, entry.defs, strict=True):
            if parameter == value:
                return self.symbol("on entry", register)
        return self.symbol("value", value)

    def compare(self, label, path):
        machine = Machine(self, label, path)
        try:
            arrival, fault = machine.run(), None
        except AssertionError as error:
            arrival, fault = None, error
        source = Source(self, self.cuts.get(label), path)
        try:
            source.run(arrival, machine.calls)
        except AssertionError as error:
            raise fault or error from None
        if source.halted and machine.trace[: len(source.trace)] == source.trace:
            return path  # What the code does past that place is of no account.
        if fault:
            raise fault
        where = f"{self.function.name}, from line {label} along {list(path)}"
        assert machine.trace == source.trace, f"{where}: the effects differ"
        if arrival:
            assert machine.read(SP) == self.add(self.top, -arrival.depth), f"{where}: SP is wrong"
            for value, places in arrival.places.items():
                for place in places:
                    assert machine.read(place) == source.read(value), f"{where}: {value} is not in {place}"
            machine.check_saved(arrival.saved)
        return path


class Source:
    def __init__(self, checker, cut, path):
        self.checker, self.path, self.values, self.trace = checker, path, {}, []
        self.halted = False
        self.label = cut.block if cut else checker.function.blocks[0].label

    def read(self, value):
        while value not in self.values and getattr(self.checker.definition.get(value), "name", "") == "mv":
            value = self.checker.definition[value].uses[0]
        return self.values[value] if value in self.values else self.checker.at_start(value)

    def call(self, instr, states):
        """The fixed registers are compared with what the machine had in them."""
        assert states, f"{instr} is missing"
        state = states.pop(0)
        for register, value in zip(instr.constraints.fixed_uses, instr.uses, strict=False):
            assert register is None or state[register] == self.read(value), f"x{register} is wrong at {instr}"
        self.trace.append(
            (instr.name, instr.immediate and (instr.immediate.symbol or self.read(instr.uses[-1])))
        )

    def run(self, arrival, states):
        for _ in range(len(self.checker.blocks) + 1):
            block = self.checker.blocks[self.label]
            for instr in block.instrs:
                self.step(instr, states)
            end, way = block.terminator, 0
            if not block.successors:
                self.halted = end.name == "unreachable"
                return self.halted or self.call(end, states)
            if block.branches:
                way = not self.path.holds(end.name, *map(self.read, end.uses))
            elif table := end.immediate:
                self.trace.append((table.name, self.read(end.uses[0])))
                way = table.entries[self.path.choose(table.name, len(table.entries))]
            self.label = block.targets[way].label
            self.values |= {each: self.read(value) for each, value in block.successors[way].copies.items()}
            if arrival and self.label == arrival.block:
                return None
        raise AssertionError("the code leaves a cycle that the SSA form does not")

    def step(self, instr, states):
        if instr.name == "select":
            side = 1 if self.path.holds(instr.immediate, *map(self.read, instr.operated)) else 2
            self.values |= {choice[0]: self.read(choice[side]) for choice in instr.choices}
        elif instr.name == "call":
            self.call(instr, states)
            results = zip(instr.constraints.fixed_defs, instr.defs, strict=True)
            self.values |= {v: self.checker.symbol("left", len(self.trace), r) for r, v in results}
        elif instr.name != "entry":
            value = self.checker.execute(instr, [*map(self.read, instr.uses)], self.trace)
            self.values |= dict.fromkeys(instr.defs, value)


class Machine:
    def __init__(self, checker, label, path):
        self.checker, self.path, self.trace, self.calls, self.stack = checker, path, [], [], {}
        self.at = 0 if label is None else label + 1
        self.entry = {register: checker.symbol("on entry", register) for register in checker.registers}
        self.registers = self.entry | {ZERO: (None, 0), SP: checker.top}
        self.unsaved = list(checker.variadic if label is None else ())
        if label is not None:
            self.resume(checker.cuts[label])

    def resume(self, cut):
        checker = self.checker
        for register in checker.registers:
            if register in cut.saved or register not in (RA, *checker.preserved):
                self.registers[register] = checker.symbol("unknown", register)
        self.registers[SP] = checker.add(checker.top, -cut.depth)
        base, offset, _ = checker.descriptions[self.at - 1]
        if base == FP:
            self.registers[FP] = checker.add(checker.top, -offset)
        self.stack = {offset: self.entry[register] for register, offset in cut.saved.items()}
        for value, places in cut.places.items():
            for place in places:
                if isinstance(place, StackWord):
                    self.stack[self.read(place.base)[1] + place.offset] = checker.at_start(value)
                else:
                    self.registers[place] = checker.at_start(value)

    def read(self, place):
        if isinstance(place, StackWord):
            return self.stack.get(self.read(place.base)[1] + place.offset)
        return self.registers[place]

    def check_saved(self, saved):
        for register in (RA, *self.checker.preserved):
            found = self.stack.get(saved[register]) if register in saved else self.registers[register]
            assert found == self.entry[register], f"line {self.at}: the caller's x{register} is lost"

    def run(self):
        """Returns the cut point at which it stops, if any."""
        checker = self.checker
        for _ in checker.lines:
            if self.at == len(checker.lines):
                return None
            (line, target), self.at = checker.lines[self.at], self.at + 1
            if self.at - 1 in checker.cuts:
                assert not self.unsaved, "variadic registers are not saved"
                return line.immediate
            if isinstance(line, MachineBlock) or line.name in NOTES:
                continue
            base, offset, saved = checker.descriptions[self.at - 1]
            assert checker.add(self.read(base), offset) == checker.top, f"line {self.at}: a wrong CFA"
            self.check_saved(saved)
            if not target:
                if not self.step(line):
                    return None
            elif line.name == "jump" or self.path.holds(line.name, *map(self.read, line.uses)):
                self.at = checker.line_of[target]
        raise AssertionError("a cycle has no cut point")

    def step(self, op):
        checker, values = self.checker, [self.read(source) for source in op.uses]
        if op.name in ("call", "tail", "ret", "jump_table"):
            return self.transfer(op)
        row = checker.rows.get(op.name)
        if row and row.immediate and isinstance(op.immediate, int):
            assert row.immediate.holds(op.immediate), f"line {self.at}: {op} is out of range"
        if row and row.kind in ("load", "store") and values and values[0][0] == checker.top[0]:
            offset = values[0][1] + op.immediate
            assert offset >= self.read(SP)[1], f"line {self.at}: an access below SP"
            if self.unsaved and offset in checker.areas[-1] and offset < 0:
                register = checker.variadic[offset // checker.target.word_bytes]
                assert values[1] == self.entry[register]
                self.unsaved.remove(register)
                return True
            if not any(offset in area for area in checker.areas):
                assert row.access_bytes == checker.target.word_bytes and offset % row.access_bytes == 0
                if row.kind == "store":
                    self.stack[offset] = values[1]
                else:
                    self.registers[op.defs[0]] = self.stack.get(offset, checker.symbol("unknown"))
                return True
        result = checker.execute(op, values, self.trace)
        for register in op.defs:
            assert register in checker.registers, f"line {self.at}: the target has no x{register}"
            self.registers[register] = result
        if SP in op.defs:
            assert result[1] % (checker.target.word_bytes if len(checker.registers) < 16 else 16) == 0
            self.stack = {offset: value for offset, value in self.stack.items() if offset >= result[1]}
        return True

    def transfer(self, instr):
        checker, op = self.checker, instr.to_op()
        assert not self.unsaved, "variadic registers are not saved"
        callee = self.read(op.sources[0]) if op.sources else op.immediate.symbol
        if op.result == ZERO and (table := checker.table_of.get(callee[0])):
            self.trace.append((table, callee))
            targets = checker.tables[table]
            self.at = checker.line_of[targets[self.path.choose(table, len(targets))]]
            return True
        self.calls.append(dict(self.registers))
        if instr.name == "call":
            self.trace.append(("call", callee))
            for register in instr.immediate.convention.clobbers.intersection(checker.registers):
                self.registers[register] = checker.symbol("left", len(self.trace), register)
            return True
        self.trace.append(("ret", None) if op.sources == (RA,) else ("tail", callee))
        assert self.read(SP) == checker.top, "SP is not restored"
        self.check_saved({})
        return False
