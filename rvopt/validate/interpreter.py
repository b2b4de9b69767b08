"""Runs a source function on numbers, and records what can be seen of it from outside."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, assert_never

from rvopt.frontend.llvm.notes import is_note
from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Store
from rvopt.ir.function import Branch, Edge, Jump, Return, Slot, Switch, Terminator
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.term import Term, const, mask, postorder, signed
from rvopt.validate import abi
from rvopt.validate.image import CODE
from rvopt.validate.machine import Machine
from rvopt.validate.subject import BULK, Subject, symbol_under, symbols_of
from rvopt.validate.world import END, OWNED, SLOTS, Bytes, StoppedError, UndefinedError, World, call_results
from rvopt.verify.goal import is_input

_MOST_SLOT_BYTES = 1 << 26
LIKELY_SIZE = 64  # Of data that is defined elsewhere.
Programs = dict[Term, tuple[list[Term], Program, int]]  # With their leaves and their sizes.


class Event(NamedTuple):
    """A call, a return or a trap: what can be seen from outside."""

    step: Call | Return | Intrinsic
    values: list[int]  # The callee and the arguments, or the results.
    written: dict[int, int]
    free: Sequence[int] = ()  # The unspecified bits of each value.
    free_bytes: Mapping[int, int] = {}  # And of memory.


def _placed(slots: Sequence[Slot], shift: int) -> list[range]:
    """With a shift, they lie in the other order, and each low bit that alignment leaves open is the other."""
    found, free = [], SLOTS + shift * 0x1FF0000
    for slot in slots[::-1] if shift else slots:
        start = free - shift * slot.align
        found.append(range(start, start + slot.size))
        free += (slot.size | 0xFFFF) + 1 + (1 << 16)
    if free > SLOTS + _MOST_SLOT_BYTES:
        raise StoppedError
    return found[::-1] if shift else found


class Interpreter(Bytes):
    _most_steps = 1000

    def __init__(self, subject: Subject, world: World, programs: Programs, shift: int) -> None:
        super().__init__(world)
        self.subject, self._programs, self._shift = subject, programs, shift
        self.machine = Machine(subject.image, subject.target, world.unknown)
        self.entry = abi.enter(subject.source, subject.target, world.unknown)
        pairs = zip(subject.source.parameters, self.entry.arguments, strict=True)
        self._values = {each.term: value.value for each, value in pairs}
        self.work = 0
        self.events: list[Event] = []
        self.inputs: dict[int, int] = {}
        self.is_aligned = True  # Whether each access was, as it claims.
        self._slots = _placed(subject.source.slots, shift)
        self._objects = self._slots + [range(a.value, a.value + size) for a, size in self.entry.owned.items()]
        self._constants = {
            name: self._address(name) for name in symbols_of(subject.source) if name in subject.data.constants
        }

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
            leaves = list(filter(is_input, terms))
            self._programs[term] = leaves, Program([term], leaves), len(terms)
        leaves, program, size = self._programs[term]
        self.work += size
        return program(*map(self._leaf, leaves))[0]

    def _touch(self, address: int) -> None:
        if OWNED <= address < END and not any(address in each for each in self._objects):
            raise UndefinedError

    def read(self, address: int) -> int:
        self._touch(address)
        for name, start in self._constants.items():
            if 0 <= address - start < len(self.subject.data.constants[name]):
                return self.subject.data.constants[name][address - start]
        if address not in self.written:
            symbol, offset = self.world.symbol_at(address)
            if (symbol, offset - offset % 4) in self.subject.image.tables:
                raise StoppedError
            if (
                SLOTS <= address < END
                or symbol in self.subject.image.constants
                or symbol in self.subject.image.lost
            ):
                raise StoppedError
            self.inputs[address] = self.world.byte(address)
        return super().read(address)

    def write(self, address: int, byte: int) -> None:
        self._touch(address)
        symbol, _ = self.world.symbol_at(address)
        if symbol in self.subject.image.constants or symbol in self.subject.image.lost:
            raise UndefinedError
        super().write(address, byte)

    def run(self) -> None:
        function = self.subject.source
        block, steps = function.blocks[function.entry], 0
        with suppress(StoppedError):
            while steps < max(self._most_steps, self.world.most_steps) + len(function.blocks):
                steps += 1
                self.world.steps += 1 + len(block.effects)
                for effect in block.effects:
                    steps += not is_note(effect)
                    self._effect(effect)
                edge = self._edge(block.terminator)
                block = function.blocks[edge.target]
                self._arrive(block.parameters, edge.arguments)

    def _arrive(self, parameters: Sequence[Term], arguments: Sequence[Term]) -> None:
        self._values |= dict(zip(parameters, map(self._value, arguments), strict=True))

    def _edge(self, end: Terminator) -> Edge:
        if isinstance(end, Jump):
            return end.edge
        if isinstance(end, Branch):
            return end.then if self._value(end.condition) else end.otherwise
        if isinstance(end, Switch):
            return dict(end.cases).get(self._value(end.value), end.default)
        if isinstance(end, Return):
            self._event(end, (value.term for value in end.values))
        raise StoppedError

    def _event(self, step: Call | Return | Intrinsic, terms: Iterable[Term]) -> None:
        self.events.append(Event(step, list(map(self._value, terms)), self.visible()))

    def _pointer(self, term: Term, size: int, align: int) -> int:
        address = self._value(term)
        self.is_aligned &= not address % align
        name = symbol_under(term)
        if (
            name
            and not 0
            <= address - self._address(name)
            <= self.subject.data.sizes.get(name, LIKELY_SIZE) - size
        ):
            raise UndefinedError
        return address

    def _effect(self, effect: Effect) -> None:
        match effect:
            case Load():
                value = self.load(self._pointer(effect.address, effect.size, effect.align), effect.size)
                if effect.result.width == 1 and value > 1:
                    raise StoppedError
                value = signed(value, 8 * effect.size) if effect.signed else value
                self._values[effect.result] = value & mask(effect.result.width)
            case Store():
                address = self._pointer(effect.address, effect.size, effect.align)
                self.store(address, effect.size, self._value(effect.value))
            case Call():
                self._call(effect)
            case Intrinsic():
                self._intrinsic(effect)
            case _:
                assert_never(effect)

    def _call(self, call: Call) -> None:
        name, offset = self.world.symbol_at(self._value(call.callee) & ~1)
        is_built_in = name in (*BULK, "memcmp", "bcmp") or (name.startswith("__") and name[-1] in "23")
        in_memory = abi.in_memory([each.term.width for each in call.results], self.subject.target)
        if self.subject.is_foreign or in_memory or is_built_in or (name and (offset or name == CODE)):
            raise StoppedError
        self._event(call, (call.callee, *(each.term for each in call.arguments)))
        for result, value in zip(call.results, call_results(call, len(self.events), self.world), strict=True):
            self._values[result.term] = value.value

    def _intrinsic(self, effect: Intrinsic) -> None:
        values = list(map(self._value, effect.operands))
        if effect.name in BULK:
            pointers = effect.operands[: 1 if effect.name == "memset" else 2]
            for pointer, align in zip(pointers, effect.aligns or (1, 1), strict=False):
                self._pointer(pointer, values[2], align)
            if effect.name == "memcpy" and 0 < abs(values[0] - values[1]) < values[2]:
                raise UndefinedError
            self.bulk(effect.name, *values)
        elif effect.name == "alignpair":
            free = const(values[0], self.subject.target.xlen)
            self._values[effect.results[0]] = abi.pair_at(free, self.subject.target).value
        else:
            if effect.name == "trap":
                self._event(effect, ())
            raise StoppedError
