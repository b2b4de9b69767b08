"""Runs the source and the code on numbers. Nothing is called refuted until such a run shows a difference.

A callee returns numbers that look random and changes no memory. The source runs twice, with its local
variables at other addresses, and what differs between those runs is not held against the code.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from isel.machine import A0, RA, SP
from isel.target import Target
from rewrite.evaluate import Program
from rewrite.function import (
    Branch,
    Call,
    Edge,
    Effect,
    Intrinsic,
    Jump,
    Load,
    Passed,
    Return,
    Store,
    Switch,
    Terminator,
    operands,
)
from rewrite.term import Term, const, mask, postorder, signed
from rvopt.verification import abi
from rvopt.verification.image import CODE
from rvopt.verification.machine import Machine, Step, split_sum, write
from rvopt.verification.proof import Counterexample
from rvopt.verification.routines import call_routine
from rvopt.verification.subject import BULK, Subject, symbol_under
from verify.goal import is_input

_SYMBOLS, _HEAP, _OWNED, _SLOTS, _STACK, _END = (at << 24 for at in (0x10, 0x40, 0x70, 0x74, 0x7E, 0x7F))
_SYMBOL_BYTES = 1 << 20
_MOST_SOURCE_STEPS = 1000
_MOST_CODE_STEPS = 20_000
_STEPS_FOR_A_TERM = 100
_MOST_BULK_BYTES = 4096
_NULL_PAGE = 4096
_LIKELY_SIZE = 64  # Of data that is defined elsewhere.


_Programs = dict[Term, tuple[list[Term], Program, int]]  # With their leaves and their sizes.


class _UndefinedError(Exception):
    """The source says nothing of this run."""


class _StoppedError(Exception):
    """The run cannot be followed further."""


class _DifferenceError(Exception):
    """Its arguments are what differs, and both values."""


class World:
    """The inputs of one run. What is not `chosen` follows from the seed."""

    def __init__(
        self, target: Target, seed: int, chosen: Mapping[str, int], notable: Sequence[int] = ()
    ) -> None:
        self.target, self._seed, self._notable = target, seed, notable
        self.memory: dict[int, int] = {}
        self._values = {name: value for name, value in chosen.items() if not _is_placed(name)}
        self._values |= {"register sp": _STACK, "register ra": _SYMBOLS - 0x1000}
        self._placed = 0

    def unknown(self, name: str, width: int) -> Term:
        if name not in self._values:
            if _is_placed(name):
                self._placed += 1
                zone, size = (_SYMBOLS, _SYMBOL_BYTES) if name[0] == "@" else (_OWNED, 1 << 16)
                self._values[name] = zone + self._placed * size
            else:
                self._values[name] = self._pick(name, width)
        return const(self._values[name], width)

    def _pick(self, name: str, width: int) -> int:
        """Small numbers end loops, and aligned ones serve as pointers."""
        random = Random(f"{self._seed} {name}")
        if not name.startswith(("argument", "word", "result")):
            return random.getrandbits(width)
        notable = random.choice([0, -1, 1 << width - 1, *self._notable]) + random.randint(-1, 1)
        choices = (
            random.randrange(6),
            _HEAP + 16 * random.randrange(1 << 16),
            random.getrandbits(width),
            notable,
        )
        return random.choices(choices, (3, 3, 1, 1) if self._seed % 2 else (1, 1, 3, 3))[0] & mask(width)

    def byte(self, address: int) -> int:
        if address not in self.memory:
            at = address % self.target.word_bytes
            return self.unknown(f"word {address - at}", self.target.xlen).value >> 8 * at & 255
        return self.memory[address]

    def symbol_at(self, address: int) -> tuple[str, int]:
        start = address - address % _SYMBOL_BYTES
        names = (name[1:] for name, value in self._values.items() if value == start and name[0] == "@")
        return next(names, "") if _SYMBOLS <= address < _HEAP else "", address - start


def _is_placed(name: str) -> bool:
    return name.startswith(("@", "address of"))


class _Event(NamedTuple):
    """A call, a return or a trap: what can be seen from outside."""

    step: Call | Return | Intrinsic
    values: list[int]  # The callee and the arguments, or the results.
    written: dict[int, int]


@dataclass
class _Memory:
    world: World
    written: dict[int, int] = field(default_factory=dict)

    def read(self, address: int) -> int:
        return self.written[address] if address in self.written else self.world.byte(address)

    def write(self, address: int, byte: int) -> None:
        self.written[address] = byte

    def _span(self, address: int, size: int) -> list[int]:
        return [address + at & mask(self.world.target.xlen) for at in range(size)]

    def load(self, address: int, size: int) -> int:
        return int.from_bytes(bytes(map(self.read, self._span(address, size))), "little")

    def store(self, address: int, size: int, value: int) -> None:
        for index, at in enumerate(self._span(address, size)):
            self.write(at, value >> 8 * index & 255)

    def bulk(self, name: str, to: int, source: int, size: int) -> None:
        if size > _MOST_BULK_BYTES:
            raise _StoppedError
        self.store(
            to,
            size,
            (source & 255) * (mask(8 * size) // 255) if name == "memset" else self.load(source, size),
        )

    def visible(self) -> dict[int, int]:
        return {address: byte for address, byte in self.written.items() if not _OWNED <= address < _END}


def _call_results(call: Call, number: int, world: World) -> list[Term]:
    return [
        world.unknown(f"result {at} of call {number}", each.term.width)
        for at, each in enumerate(call.results)
    ]


class _Source(_Memory):
    def __init__(self, subject: Subject, world: World, programs: _Programs, shift: int) -> None:
        super().__init__(world)
        self.subject, self._programs, self._shift = subject, programs, shift
        self.machine = Machine(subject.image, subject.target, world.unknown)
        self.entry = abi.enter(subject.source, subject.target, world.unknown)
        pairs = zip(subject.source.parameters, self.entry.arguments, strict=True)
        self._values = {each.term: value.value for each, value in pairs}
        self.work = 0
        self.events: list[_Event] = []
        self.inputs: dict[int, int] = {}
        self._pointers: dict[int, Term] = {}  # The first to touch each byte.
        self._slots: list[range] = []
        free = _SLOTS + shift * 0x100FF1
        for slot in subject.source.slots:
            free += -free % slot.align
            self._slots.append(range(free, free + slot.size))
            free += slot.size + (1 << 16) + shift
        self._objects = self._slots + [range(a.value, a.value + size) for a, size in self.entry.owned.items()]
        self._constants = {
            name: self._address(name) for name in self._symbols() if name in subject.data.constants
        }
        try:
            self._run()
        except _StoppedError:
            return

    def _symbols(self) -> list[str]:
        roots = (term for block in self.subject.source.blocks.values() for term in operands(block))
        return [term.name for term in postorder(roots) if term.op == "symbol"]

    def _address(self, name: str) -> int:
        moved = self._shift * 4096 if name in self.subject.image.lost else 0
        return self.machine.address(name).value + moved

    def _leaf(self, leaf: Term) -> int:
        if leaf.op == "var":
            return self._values[leaf]
        return self._address(leaf.name) if leaf.op == "symbol" else self._slots[leaf.value].start

    def _value(self, term: Term) -> int:
        if term not in self._programs:
            terms = postorder([term])
            if any(each.lanes for each in terms):
                raise _StoppedError
            leaves = list(filter(is_input, terms))
            self._programs[term] = leaves, Program([term], leaves), len(terms)
        leaves, program, size = self._programs[term]
        self.work += size
        return program(*map(self._leaf, leaves))[0]

    def _touch(self, address: int) -> None:
        if _OWNED <= address < _END and not any(address in each for each in self._objects):
            raise _UndefinedError

    def read(self, address: int) -> int:
        self._touch(address)
        for name, start in self._constants.items():
            if 0 <= address - start < len(self.subject.data.constants[name]):
                return self.subject.data.constants[name][address - start]
        if address not in self.written:
            symbol, _ = self.world.symbol_at(address)
            if (
                _SLOTS <= address < _END
                or symbol in self.subject.image.constants
                or symbol in self.subject.image.lost
            ):
                raise _StoppedError
            self.inputs[address] = self.world.byte(address)
        return super().read(address)

    def write(self, address: int, byte: int) -> None:
        self._touch(address)
        symbol, _ = self.world.symbol_at(address)
        if symbol in self.subject.image.constants or symbol in self.subject.image.lost:
            raise _UndefinedError
        super().write(address, byte)

    def _run(self) -> None:
        function = self.subject.source
        block, steps = function.blocks[function.entry], 0
        while steps < _MOST_SOURCE_STEPS + len(function.blocks):
            steps += len(block.effects) + 1
            for effect in block.effects:
                self._effect(effect)
            edge = self._edge(block.terminator)
            block = function.blocks[edge.target]
            self._values |= dict(zip(block.parameters, map(self._value, edge.arguments), strict=True))

    def _edge(self, end: Terminator) -> Edge:
        if isinstance(end, Jump):
            return end.edge
        if isinstance(end, Branch):
            return end.then if self._value(end.condition) else end.otherwise
        if isinstance(end, Switch):
            return dict(end.cases).get(self._value(end.value), end.default)
        if isinstance(end, Return):
            self._event(end, (value.term for value in end.values))
        elif self.subject.is_foreign:
            raise _UndefinedError
        raise _StoppedError

    def _event(self, step: Call | Return | Intrinsic, terms: Iterable[Term]) -> None:
        self.events.append(_Event(step, list(map(self._value, terms)), self.visible()))

    def _pointer(self, term: Term, size: int, align: int) -> int:
        address = self._value(term)
        if self.subject.is_foreign and (address % align or abs(signed(address, term.width)) < _NULL_PAGE):
            raise _UndefinedError
        name = symbol_under(term)
        if (
            name
            and not 0
            <= address - self._address(name)
            <= self.subject.data.sizes.get(name, _LIKELY_SIZE) - size
        ):
            raise _UndefinedError
        if self.subject.restricts_aliasing and not _OWNED <= address < _END:
            base, _ = split_sum(term)
            for at in self._span(address, min(size, _MOST_BULK_BYTES)):
                if self._pointers.setdefault(at, base) is not base:
                    raise _UndefinedError
        return address

    def _effect(self, effect: Effect) -> None:
        if isinstance(effect, Load):
            value = self.load(self._pointer(effect.address, effect.size, effect.align), effect.size)
            if effect.result.lanes or (effect.result.width == 1 and value > 1):
                raise _StoppedError
            value = signed(value, 8 * effect.size) if effect.signed else value
            self._values[effect.result] = value & mask(effect.result.width)
        elif isinstance(effect, Store):
            self.store(
                self._pointer(effect.address, effect.size, effect.align),
                effect.size,
                self._value(effect.value),
            )
        elif isinstance(effect, Call):
            self._call(effect)
        else:
            self._intrinsic(effect)

    def _call(self, call: Call) -> None:
        name = call.callee.name if call.callee.op == "symbol" else ""
        target = self.subject.target
        is_plain = not any(each.term.lanes for each in call.results) and not abi.in_memory(
            [each.term.width for each in call.results], target
        )
        if (
            self.subject.is_foreign
            or not is_plain
            or name in BULK
            or (name.startswith("__") and name[-1] in "23")
        ):
            raise _StoppedError
        self._event(call, (call.callee, *(each.term for each in call.arguments)))
        for result, value in zip(
            call.results, _call_results(call, len(self.events), self.world), strict=True
        ):
            self._values[result.term] = value.value

    def _intrinsic(self, effect: Intrinsic) -> None:
        values = list(map(self._value, effect.operands))
        if effect.name in BULK:
            pointers = effect.operands[: 1 if effect.name == "memset" else 2]
            for pointer, align in zip(pointers, effect.aligns or (1, 1), strict=False):
                self._pointer(pointer, values[2], align)
            if effect.name == "memcpy" and 0 < abs(values[0] - values[1]) < values[2]:
                raise _UndefinedError
            self.bulk(effect.name, *values)
        elif effect.name in ("assume", "determined"):
            if not values[0]:
                raise _UndefinedError
        else:
            if effect.name == "trap":
                self._event(effect, ())
            raise _StoppedError


class _Code(_Memory):
    """Follows the source's events, and raises at the first that it does not match."""

    def __init__(self, subject: Subject, source: _Source, other: _Source) -> None:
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
        self._most_steps = min(_MOST_CODE_STEPS, _STEPS_FOR_A_TERM * (source.work + 1))
        size = self.target.word_bytes
        for at, word in enumerate(self.entry.stack):
            self.store(_STACK + at * size, size, word.value)
        for address, value in self.entry.copies.items():
            self.store(address.value, -(-value.width // 8), value.value)

    def read(self, address: int) -> int:
        image = self.subject.image
        symbol, at = self.world.symbol_at(address)
        if entry := image.tables.get((symbol, at - at % 4)):
            return self.machine.table_entry(entry).value >> 8 * (at % 4) & 255
        for start, data in image.constants.get(symbol, ()):
            if 0 <= at - start < len(data):
                return data[at - start]
        if self.subject.is_foreign and symbol in image.constants:
            raise _StoppedError  # The linker supplies it.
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
            raise _StoppedError
        if step.action == "trap":
            self._expect(Intrinsic, "the code traps")
            raise _StoppedError
        value = (machine.jump if step.row.kind == "jump" else machine.value)(step, registers)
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
            if address == self.entry.registers[RA].value:
                self._return()
                raise _StoppedError
            following = self.registers[RA].value & ~1
            self._call(address, "" if offset else symbol)
            address = following
        raise _DifferenceError(
            "the code returns to the wrong address", self.entry.registers[RA].value, address
        )

    def _expect(self, kind: type, what: str) -> tuple[_Event, _Event]:
        if self._seen == len(self._events):
            raise _StoppedError
        one, two = self._events[self._seen]
        self._seen += 1
        if not isinstance(one.step, kind):
            doing = {Call: "makes a call", Return: "returns", Intrinsic: "traps"}[type(one.step)]
            raise _DifferenceError(f"{what} where the source {doing}", None, None)
        for address in (
            () if self.subject.has_dead_memory else sorted(one.written.keys() | self.visible().keys())
        ):
            wanted, also = (each.written.get(address, self.world.byte(address)) for each in (one, two))
            # A byte of an address may be the same in both runs by chance, so its neighbours count too.
            near = range(address - 7, address + 8)
            is_settled = wanted == also and all(one.written.get(at) == two.written.get(at) for at in near)
            if is_settled and one.written.keys() == two.written.keys() and wanted != self.read(address):
                raise _DifferenceError(f"the byte at {address:#x} differs", wanted, self.read(address))
        return one, two

    def _compare(self, what: str, passed: Passed, values: tuple[int, int], words: Sequence[int]) -> None:
        wanted = abi.words_of(const(values[0], passed.term.width), passed.extension, self.target)
        pairs = [(word.value, found & mask(word.width)) for word, found in zip(wanted, words, strict=False)]
        source, code = (
            sum(pair[side] << at * self.target.xlen for at, pair in enumerate(pairs)) for side in (0, 1)
        )
        if values[0] == values[1] and source != code:
            raise _DifferenceError(f"{what} differs", source, code)

    def _call(self, address: int, name: str) -> None:
        registers, target, unknown = self.registers, self.target, self.world.unknown
        self._routines += 1
        occasion = f"after call {self._routines}"
        if name in BULK:
            to, source, size = registers[A0 : A0 + 3]
            self.bulk(name, to.value, source.value, size.value)
            abi.clobber(registers, target, unknown, occasion)
            registers[A0] = to
            return
        if call_routine(name, registers, target, unknown, occasion):
            return
        if self.subject.is_foreign and name:
            raise _StoppedError  # It may be a helper that does the work.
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
        abi.clobber(registers, target, unknown, occasion)
        results = zip(call.results, _call_results(call, self._seen, self.world), strict=True)
        returned = [word for each, value in results for word in abi.words_of(value, each.extension, target)]
        for register, word in enumerate(returned, A0):
            registers[register] = abi.filled(word, f"upper bits {register} {occasion}", target, unknown)

    def _return(self) -> None:
        one, two = self._expect(Return, "the code returns")
        assert isinstance(one.step, Return)
        target, register = self.target, A0
        offsets, _ = abi.layout([each.term.width for each in one.step.values], target)
        for at, result in enumerate(one.step.values):
            count = abi.word_count(result.term.width, target)
            words = [each.value for each in self.registers[register : register + count]]
            if self.entry.answer:
                start, size = self.entry.answer.value + offsets[at], target.word_bytes
                words, result = [self.load(start + n * size, size) for n in range(count)], Passed(result.term)
            self._compare("the result", result, (one.values[at], two.values[at]), words)
            register += count
        for register in abi.preserved(target):
            before, after = self.entry.registers[register].value, self.registers[register].value
            if before != after:
                raise _DifferenceError(f"register {abi.REGISTER_NAMES[register]} is not kept", before, after)


def trial(subject: Subject, world: World) -> Counterexample | None:
    programs: _Programs = {}
    try:
        source, other = (_Source(subject, world, programs, shift) for shift in (0, 1))
        _Code(subject, source, other).run()
    except _DifferenceError as difference:
        arguments = tuple(value.value for value in source.entry.arguments)
        return Counterexample(arguments, tuple(sorted(source.inputs.items())), *difference.args)
    except (_UndefinedError, _StoppedError):
        return None
    return None


def random_trials(subject: Subject, count: int) -> Counterexample | None:
    roots = (term for block in subject.source.blocks.values() for term in operands(block))
    notable = [term.signed_value for term in postorder(roots) if term.is_const]
    found = (trial(subject, World(subject.target, seed, {}, notable)) for seed in range(count))
    return next(filter(None, found), None)
