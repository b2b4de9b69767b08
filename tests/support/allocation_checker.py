"""Checks a listing against its machine function, by running both on symbols.

From the entry and from each landmark, every path to the next landmark or out of the function must make the
same stores and calls, and leave each value where the landmark says. On the way, the call-frame notes must
be true at every instruction, and nothing may be kept below SP.

A value is a base and an offset. The base is None for a constant, and otherwise the number of a term.
"""

import random
from itertools import pairwise

from rvopt.isel.riscv.op import A0, FIRST_VIRTUAL, FP, GP, RA, S1, SP, TP, ZERO, FrameAddress, Op, SymbolPart
from rvopt.isel.riscv.table import instructions
from rvopt.mir import function as m

MOST_PATHS = 48  # From one place. Past that, as many again are drawn at random.
OPPOSITES = {"bne": "beq", "bge": "blt", "bgeu": "bltu"}


def check(function, listing, target):
    """Raises AssertionError at the first difference. The frame may not be dynamic or realigned."""
    checker = Checker(function, listing, target)
    for label in (None, *listing.landmarks):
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

    def holds(self, condition, read):
        question = OPPOSITES.get(condition.name, condition.name), read(condition.left), read(condition.right)
        return self.choose(question, 2) != (condition.name in OPPOSITES)


class Checker:
    def __init__(self, function, listing, target):
        self.function, self.listing, self.target = function, listing, target
        self.rows, self.terms = instructions(target), {}
        self.table_of = {}  # The terms that are computed from a jump table's address.
        self.xors = {}
        self.top = self.symbol("the caller's SP")
        few = target.abi.endswith("e")
        self.registers = range(1, 16 if few else 32)
        self.preserved = [r for r in self.registers if r in (GP, TP, FP, S1, *range(18, 28))]
        self.ops = [s for block in function.blocks.values() for s in block.steps if isinstance(s, Op)]
        self.definition = {op.result: op for op in self.ops}
        self.arguments_change = any(
            op.result is None and getattr(op.immediate, "area", "") == "incoming" for op in self.ops
        )
        tables = {}
        for op in self.ops:
            found = [getattr(op.immediate, "symbol", None), *map(tables.get, op.sources)]
            for table in listing.tables.keys() & found if op.result else ():
                self.table_of[self.at_start(op.result)[0]] = tables[op.result] = table
        self.line_of = {line.number: at for at, line in enumerate(listing.lines) if isinstance(line, m.Label)}
        self.descriptions = list(self.describe_frame())
        sizes = [*(slot.size for slot in function.slots), function.outgoing_bytes]
        self.areas = [range(start, start + size) for start, size in zip(listing.frame, sizes, strict=True)]
        self.variadic = range(function.first_variadic or 99, A0 + (6 if few else 8))
        self.areas.append(range(-len(self.variadic) * target.word_bytes, 1 << 31))
        ordered = sorted((area for area in self.areas if area), key=lambda area: area.start)
        assert all(a.stop <= b.start for a, b in pairwise(ordered)), "slots overlap"
        assert all(at % slot.align == 0 for at, slot in zip(listing.frame, function.slots, strict=False))

    def describe_frame(self):
        """What the notes say before each line: the frame's base and offset, and the saved registers."""
        base, offset, saved = SP, 0, {}
        for line in self.listing.lines:
            yield base, offset, saved
            match line:
                case m.FrameNote("def_cfa", (base, offset)):
                    pass
                case m.FrameNote("def_cfa_offset", (offset,)):
                    pass
                case m.FrameNote("offset", (register, place)):
                    saved = saved | {register: place}
                case m.FrameNote("restore", (register,)):
                    saved = {each: place for each, place in saved.items() if each != register}

    def symbol(self, *term):
        if term not in self.terms:
            self.terms[term] = len(self.terms)
            for part in term:
                if isinstance(part, SymbolPart) and part.symbol in self.listing.tables:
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
            "outgoing": self.listing.frame[-1],
            "slot": self.listing.frame[immediate.index],
        }
        return starts[immediate.area] + immediate.offset

    def execute(self, op, values, trace):
        """What both sides do alike."""
        number, kind = self.immediate(op.immediate), getattr(self.rows.get(op.name), "kind", "compute")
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
        if kind == "compute":
            return self.symbol(op.name, *values, number)
        if kind == "load" and not op.volatile:
            fixed = values and values[0][0] == self.top[0] and values[0][1] >= 0 and not self.arguments_change
            return self.symbol(op.name, *values, number, None if fixed else len(trace))
        trace.append((op.name, *values, number))
        return self.symbol("effect", len(trace))

    def is_constant(self, value):
        op = self.definition.get(value)
        if op is None or op.volatile or len(op.sources) > 1:
            return False
        if op.sources == (SP,) and op.name != "addi":
            return op.immediate.area == "incoming" and not self.arguments_change
        kind = getattr(self.rows.get(op.name), "kind", "compute")
        return kind == "compute" and all(s < FIRST_VIRTUAL or self.is_constant(s) for s in op.sources)

    def at_start(self, value):
        """The symbol for a virtual register that was defined before the path."""
        if value < FIRST_VIRTUAL:
            return {ZERO: (None, 0), SP: self.top}[value]
        if self.is_constant(value):
            op = self.definition[value]
            return self.execute(op, [self.at_start(source) for source in op.sources], [])
        for register, parameter in self.function.parameters:
            if parameter == value:
                return self.symbol("on entry", register)
        return self.symbol("value", value)

    def compare(self, label, path):
        machine = Machine(self, label, path)
        try:
            arrival, fault = machine.run(), None
        except AssertionError as error:
            arrival, fault = None, error
        source = Source(self, self.listing.landmarks.get(label), path)
        try:
            source.run(arrival, machine.calls)
        except AssertionError as error:
            raise fault or error from None
        if source.halted and machine.trace[: len(source.trace)] == source.trace:
            return path  # What the listing does past that place is of no account.
        if fault:
            raise fault
        where = f"{self.function.name}, from label {label} along {list(path)}"
        assert machine.trace == source.trace, f"{where}: the effects differ"
        if arrival:
            assert machine.read(SP) == self.add(self.top, -arrival.depth), f"{where}: SP is wrong"
            for value, places in arrival.places.items():
                for place in places:
                    assert machine.read(place) == source.read(value), f"{where}: {value} is not in {place}"
            machine.check_saved(arrival.saved)
        return path


class Source:
    def __init__(self, checker, landmark, path):
        self.checker, self.path, self.values, self.trace = checker, path, {}, []
        self.halted = False
        self.label = landmark.block if landmark else next(iter(checker.function.blocks))

    def read(self, value):
        while value not in self.values and getattr(self.checker.definition.get(value), "name", "") == "mv":
            value = self.checker.definition[value].sources[0]
        return self.values[value] if value in self.values else self.checker.at_start(value)

    def call(self, name, callee, bindings, states):
        """The listing does not say which registers a call reads, so they are compared here."""
        assert states, f"{name} {callee} is missing"
        state = states.pop(0)
        for register, value in bindings:
            assert state[register] == self.read(value), f"x{register} is wrong at {name} {callee}"
        self.trace.append((name, self.read(callee) if isinstance(callee, int) else callee))

    def run(self, arrival, states):
        for _ in range(len(self.checker.function.blocks) + 1):
            block = self.checker.function.blocks[self.label]
            for step in block.steps:
                self.step(step, states)
            match goto := block.exit:
                case m.Halt():
                    self.halted = True
                    return
                case m.Leave(values, callee):
                    return self.call("ret" if callee is None else "tail", callee, values, states)
                case m.Fork(condition, then, otherwise):
                    goto = then if self.path.holds(condition, self.read) else otherwise
                case m.Dispatch(address, table, targets):
                    self.trace.append((table, self.read(address)))
                    goto = targets[self.path.choose(table, len(targets))]
            self.label = goto.target
            parameters = self.checker.function.blocks[self.label].parameters
            self.values |= zip(parameters, [self.read(each) for each in goto.arguments], strict=True)
            if arrival and self.label == arrival.block:
                return
        raise AssertionError("the listing leaves a cycle that the function does not")

    def step(self, step, states):
        if isinstance(step, Op):
            self.values[step.result] = self.checker.execute(step, [*map(self.read, step.sources)], self.trace)
        elif isinstance(step, m.Pick):
            side = 1 if self.path.holds(step.condition, self.read) else 2
            self.values |= {choice[0]: self.read(choice[side]) for choice in step.choices}
        else:
            self.call("call", step.callee, step.arguments, states)
            self.values |= {v: self.checker.symbol("left", len(self.trace), r) for r, v in step.results}


class Machine:
    def __init__(self, checker, label, path):
        self.checker, self.path, self.trace, self.calls, self.stack = checker, path, [], [], {}
        self.at = 0 if label is None else checker.line_of[label] + 1
        self.entry = {register: checker.symbol("on entry", register) for register in checker.registers}
        self.registers = self.entry | {ZERO: (None, 0), SP: checker.top}
        self.unsaved = list(checker.variadic if label is None else ())
        if label is not None:
            self.resume(checker.listing.landmarks[label])

    def resume(self, landmark):
        checker = self.checker
        for register in checker.registers:
            if register in landmark.saved or register not in (RA, *checker.preserved):
                self.registers[register] = checker.symbol("unknown", register)
        self.registers[SP] = checker.add(checker.top, -landmark.depth)
        base, offset, _ = checker.descriptions[self.at - 1]
        if base == FP:
            self.registers[FP] = checker.add(checker.top, -offset)
        self.stack = {offset: self.entry[register] for register, offset in landmark.saved.items()}
        for value, places in landmark.places.items():
            for place in places:
                if isinstance(place, m.Stacked):
                    self.stack[self.read(place.base)[1] + place.offset] = checker.at_start(value)
                else:
                    self.registers[place] = checker.at_start(value)

    def read(self, place):
        if isinstance(place, m.Stacked):
            return self.stack.get(self.read(place.base)[1] + place.offset)
        return self.registers[place]

    def check_saved(self, saved):
        for register in (RA, *self.checker.preserved):
            found = self.stack.get(saved[register]) if register in saved else self.registers[register]
            assert found == self.entry[register], f"line {self.at}: the caller's x{register} is lost"

    def run(self):
        """Returns the landmark at which it stops, if any."""
        checker, listing = self.checker, self.checker.listing
        for _ in range(len(listing.lines)):
            if self.at == len(listing.lines):
                return None
            line = listing.lines[self.at]
            if isinstance(line, Op | m.BranchTo):
                base, offset, saved = checker.descriptions[self.at]
                assert checker.add(self.read(base), offset) == checker.top, f"line {self.at}: a wrong CFA"
                self.check_saved(saved)
            self.at += 1
            if isinstance(line, m.Label) and line.number in listing.landmarks:
                assert not self.unsaved, "variadic registers are not saved"
                return listing.landmarks[line.number]
            if isinstance(line, m.BranchTo):
                if not line.condition or self.path.holds(line.condition, self.read):
                    self.at = checker.line_of[line.label]
            elif isinstance(line, Op) and not self.step(line):
                return None
        raise AssertionError("a cycle has no landmark")

    def step(self, op):
        checker, values = self.checker, [self.read(source) for source in op.sources]
        if op.name in ("call", "tail", "jalr"):
            return self.transfer(op, values)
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
                    self.registers[op.result] = self.stack.get(offset, checker.symbol("unknown"))
                return True
        result = checker.execute(op, values, self.trace)
        if op.result:
            assert op.result in checker.registers, f"line {self.at}: the target has no x{op.result}"
            self.registers[op.result] = result
        if op.result == SP:
            assert result[1] % (checker.target.word_bytes if len(checker.registers) < 16 else 16) == 0
            self.stack = {offset: value for offset, value in self.stack.items() if offset >= result[1]}
        return True

    def transfer(self, op, values):
        checker = self.checker
        assert not self.unsaved, "variadic registers are not saved"
        callee = values[0] if values else op.immediate.symbol
        if op.result == ZERO and (table := checker.table_of.get(callee[0])):
            self.trace.append((table, callee))
            labels = checker.listing.tables[table]
            self.at = checker.line_of[labels[self.path.choose(table, len(labels))]]
            return True
        self.calls.append(dict(self.registers))
        if op.name == "call" or op.result == RA:
            self.trace.append(("call", callee))
            for register in checker.registers:
                if register not in (SP, *checker.preserved):
                    self.registers[register] = checker.symbol("left", len(self.trace), register)
            return True
        self.trace.append(("ret", None) if op.sources == (RA,) else ("tail", callee))
        assert self.read(SP) == checker.top, "SP is not restored"
        self.check_saved({})
        return False
