"""Runs the source and the code on numbers. Nothing is called refuted until such a run shows a difference.

A callee returns numbers that look random and changes no memory. The source runs twice, with its local
variables at other addresses, and what differs between those runs is not held against the code.
"""

from __future__ import annotations

from collections.abc import Sequence

from rvopt.ir.effects import Call, Intrinsic, Passed
from rvopt.ir.function import Return, operands
from rvopt.isel.riscv.op import A0, RA, SP
from rvopt.rewrite.term import const, mask, postorder
from rvopt.validate import abi
from rvopt.validate.exact import ExactInterpreter
from rvopt.validate.image import CODE
from rvopt.validate.interpreter import Event, Interpreter, Programs
from rvopt.validate.machine import Step, write
from rvopt.validate.proof import Counterexample
from rvopt.validate.routines import call_routine
from rvopt.validate.scope import obstacle
from rvopt.validate.subject import BULK, Subject
from rvopt.validate.world import STACK, Bytes, StoppedError, UndefinedError, World, call_results

_MOST_CODE_STEPS = 20_000
_STEPS_FOR_A_TERM = 100
_STEPS_FOR_ALL = 50_000  # Of the source, in the random trials of one function.


class _DifferenceError(Exception):
    """Its arguments are what differs, and both values."""


class _CodeRun(Bytes):
    """Follows the source's events, and raises at the first that it does not match."""

    def __init__(self, subject: Subject, source: Interpreter, other: Interpreter) -> None:
        super().__init__(source.world)
        self.subject, self.machine, self.entry, self.target = (
            subject,
            source.machine,
            source.entry,
            subject.target,
        )
        self.registers = list(self.entry.registers)
        self._events = []
        for one, two in zip(source.events, other.events, strict=False):
            if one.step is not two.step:
                break
            self._events.append((one, two))
        self._seen = self._routines = 0
        # In rvopt's own code, what is unsafe counts as a difference.
        has_returned = any(isinstance(one.step, Return) for one, _ in self._events)
        self._is_strict = not subject.is_foreign and source.is_aligned and has_returned
        self._is_strict &= not subject.target.unaligned
        self._most_steps = min(
            max(_MOST_CODE_STEPS, self.world.most_steps), _STEPS_FOR_A_TERM * (source.work + 1)
        )
        size = self.target.word_bytes
        for at, word in enumerate(self.entry.stack):
            self.store(STACK + at * size, size, word.value)
        for address, value in self.entry.copies.items():
            self.store(address.value, value.width // 8, value.value)

    def read(self, address: int) -> int:
        image = self.subject.image
        symbol, at = self.world.symbol_at(address)
        if entry := image.tables.get((symbol, at - at % 4)):
            return self.machine.table_entry(entry).value >> 8 * (at % 4) & 255
        for start, data in image.constants.get(symbol, ()):
            if 0 <= at - start < len(data):
                return data[at - start]
        if self.subject.is_foreign and symbol in image.constants:
            raise StoppedError  # The linker supplies it.
        return super().read(address)

    def run(self) -> None:
        offset = self.subject.image.entry
        for _ in range(self._most_steps):
            if self._seen == len(self._events):
                return
            offset = self._step(self.machine.at(offset))

    def _step(self, step: Step) -> int:
        machine, registers = self.machine, self.registers
        if step.action == "unknown":
            raise StoppedError
        if step.action == "trap":
            self._expect(Intrinsic, "the code traps")
            raise StoppedError
        value = (machine.jump if step.row.kind == "jump" else machine.value)(step, registers)
        if self._is_strict and step.action in ("load", "store") and value.value % step.row.access_bytes:
            raise _DifferenceError(f"the access to {value.value:#x} is misaligned", None, None)
        if step.action == "compute":
            write(registers, step, value)
        elif step.action == "load":
            size = step.row.access_bytes
            loaded = machine.through_got(value, size) or const(self.load(value.value, size), 8 * size)
            write(registers, step, machine.loaded(step, loaded))
        elif step.action == "store":
            self.store(value.value, step.row.access_bytes, machine.stored(step, registers).value)
        elif step.action in ("call", "leave"):
            return self._jump(value.value & ~1)
        return (
            step.destination
            if step.action == "goto" or (step.action == "branch" and value.value)
            else step.following
        )

    def _jump(self, address: int) -> int:
        for _ in range(2):
            symbol, offset = self.world.symbol_at(address)
            if symbol == CODE:
                return offset
            if symbol in self.subject.followed and symbol in self.subject.image.functions:
                return self.subject.image.functions[symbol].start + offset
            if address == self.entry.registers[RA].value:
                self._return()
                raise StoppedError
            following = self.registers[RA].value & ~1
            self._call(address, "" if offset else symbol)
            address = following
        raise _DifferenceError(
            "the code returns to the wrong address", self.entry.registers[RA].value, address
        )

    def _expect(self, kind: type, what: str) -> tuple[Event, Event]:
        if self._seen == len(self._events):
            raise StoppedError
        one, two = self._events[self._seen]
        self._seen += 1
        if not isinstance(one.step, kind):
            doing = {Call: "makes a call", Return: "returns", Intrinsic: "traps"}[type(one.step)]
            raise _DifferenceError(f"{what} where the source {doing}", None, None)
        is_comparable = not self.subject.has_dead_memory and one.written.keys() == two.written.keys()
        for address in sorted(one.written.keys() | self.visible().keys()) if is_comparable else ():
            wanted, also = (each.written.get(address, self.world.byte(address)) for each in (one, two))
            # A byte of an address may be the same in both runs by chance, so its neighbours count too.
            near = range(address - 7, address + 8)
            differs = wanted == also and (wanted ^ self.read(address)) & ~one.free_bytes.get(address, 0)
            if differs and all(one.written.get(at) == two.written.get(at) for at in near):
                raise _DifferenceError(f"the byte at {address:#x} differs", wanted, self.read(address))
        return one, two

    def _compare(
        self, what: str, passed: Passed, values: tuple[int, int], words: Sequence[int], free: int = 0
    ) -> None:
        wanted = abi.words_of(const(values[0], passed.term.width), passed.extension, self.target)
        pairs = [(word.value, found & mask(word.width)) for word, found in zip(wanted, words, strict=False)]
        source, code = (
            sum(pair[side] << at * self.target.xlen for at, pair in enumerate(pairs)) for side in (0, 1)
        )
        if free:  # So is its extension.
            free |= -1 << passed.term.width
        if values[0] == values[1] and (source ^ code) & ~free:
            raise _DifferenceError(f"{what} differs", source, code)

    def _call(self, address: int, name: str) -> None:
        registers, target, unknown = self.registers, self.target, self.world.unknown
        self._routines += 1
        occasion = f"after call {self._routines}"
        if name in self.subject.image.defined and (name in BULK or name.startswith("__")):
            raise StoppedError  # It is not the library's.
        if name.startswith(("__riscv_save_", "__riscv_restore_")):
            raise StoppedError
        if name in BULK:
            to, source, size = registers[A0 : A0 + 3]
            if self._is_strict and name == "memcpy" and 0 < abs(to.value - source.value) < size.value:
                raise _DifferenceError("the operands of memcpy overlap", None, None)
            self.bulk(name, to.value, source.value, size.value)
            abi.clobber(registers, target, unknown, occasion)
            registers[A0] = to
            return
        if call_routine(name, registers, target, unknown, occasion):
            return
        if self.subject.is_foreign and name:
            raise StoppedError  # It may be a helper that does the work.
        one, two = self._expect(Call, f"the code goes to {name or hex(address)}")
        call = one.step
        assert isinstance(call, Call)
        self._compare("a callee", Passed(call.callee), (one.values[0] & ~1, two.values[0] & ~1), [address])
        *firsts, end = abi.positions([each.term.width for each in call.arguments], target, call.fixed)
        count, size_ = abi.argument_registers(target), target.word_bytes
        words = [each.value for each in registers[A0 : A0 + count]]
        words += [self.load(registers[SP].value + at * size_, size_) for at in range(end - count)]
        for at, (argument, first) in enumerate(zip(call.arguments, firsts, strict=True), 1):
            if not argument.byval_size and not abi.in_memory([argument.term.width], target):
                what = f"argument {at} of a call to {name or 'a pointer'}"
                self._compare(what, argument, (one.values[at], two.values[at]), words[first:])
        before = list(registers)
        abi.clobber(registers, target, unknown, occasion)
        for register in range(len(registers)) if name in self.subject.clobbers else ():
            registers[register] = (registers if register in self.subject.clobbers[name] else before)[register]
        for register in abi.given_up(self.subject.clobbers.get(name, ())):
            registers[register] = unknown(f"{abi.REGISTER_NAMES[register]} {occasion}", target.xlen)
        results = zip(call.results, call_results(call, self._seen, self.world), strict=True)
        returned = [word for each, value in results for word in abi.words_of(value, each.extension, target)]
        for register, word in enumerate(returned, A0):
            registers[register] = abi.filled(word, f"upper bits {register} {occasion}", target, unknown)

    def _return(self) -> None:
        one, two = self._expect(Return, "the code returns")
        assert isinstance(one.step, Return)
        target, register = self.target, A0
        offsets = abi.result_layout(self.subject.source, target).offsets
        for at, result in enumerate(one.step.values):
            count = abi.word_count(result.term.width, target)
            words = [each.value for each in self.registers[register : register + count]]
            if self.entry.answer:
                start, size = self.entry.answer.value + offsets[at], target.word_bytes
                words, result = [self.load(start + n * size, size) for n in range(count)], Passed(result.term)
            self._compare(
                "the result", result, (one.values[at], two.values[at]), words, one.free[at] if one.free else 0
            )
            register += count
        for register in (each for each in abi.preserved(target) if each not in self.subject.unsaved):
            before, after = self.entry.registers[register].value, self.registers[register].value
            if before != after:
                raise _DifferenceError(f"register {abi.REGISTER_NAMES[register]} is not kept", before, after)


def trial(given: Subject, world: World) -> Counterexample | None:
    if (subject := given.as_written() if given.as_written else given) is None:
        return None
    programs: Programs = {}
    interpreter = ExactInterpreter if subject.is_foreign else Interpreter
    try:
        source, other = (interpreter(subject, world, programs, shift) for shift in (0, 1))
        source.run()
        if not source.events:
            return None
        other.run()
        _CodeRun(subject, source, other).run()
    except _DifferenceError as difference:
        arguments = tuple(value.value for value in source.entry.arguments)
        return Counterexample(arguments, tuple(sorted(source.inputs.items())), *difference.args)
    except (UndefinedError, StoppedError):
        return None
    return None


def random_trials(subject: Subject, count: int) -> Counterexample | None:
    if obstacle(subject.source):
        return None
    roots = (term for block in subject.source.blocks.values() for term in operands(block))
    notable = [term.signed_value for term in postorder(roots) if term.is_const]
    steps = 0
    for seed in range(count):
        world = World(subject.target, seed, {}, notable)
        if (found := trial(subject, world)) or (steps := steps + world.steps) > _STEPS_FOR_ALL:
            return found
    return None
