"""Proves a function from its source to its bytes, by way of any checkpoints that the compiler has kept."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import combinations

from rvopt.emit.code import Statement
from rvopt.ir.effects import Call, Intrinsic
from rvopt.ir.function import Function, Return, Slot, Unreachable, all_terms
from rvopt.isel.riscv.op import A0
from rvopt.isel.riscv.table import instructions
from rvopt.midend.addresses import INCOMING
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term
from rvopt.validate import abi
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.control import Layout
from rvopt.validate.simulation.following import World
from rvopt.validate.simulation.frames import REALIGNED, FrameLayout
from rvopt.validate.simulation.lifting import Interface, Lifted, lift
from rvopt.validate.simulation.located import (
    Located,
    at,
    locate_checkpoint,
    locate_source,
    signature_of,
    with_variadic_saves,
)
from rvopt.validate.simulation.loops import Change
from rvopt.validate.simulation.memory import Address
from rvopt.validate.simulation.product import Product
from rvopt.validate.simulation.promotion import promoted
from rvopt.validate.simulation.side import Side, is_silent
from rvopt.validate.subject import BULK, Subject
from rvopt.validate.witness import Checkpoint
from rvopt.verify.canonical import value as values
from rvopt.verify.canonical.linear import plus
from rvopt.verify.canonical.sweeping import Prover
from rvopt.verify.canonical.value import Value, constant, variable
from rvopt.verify.goal import Budget
from rvopt.verify.prove import EFFORT

_EFFORT = 6
_EFFORT_FOR_A_TERM = 0.005
_DEEPEST_VALUE = 200_000
_RETURNS = {"machine-interrupt": "mret", "supervisor-interrupt": "sret"}
_CHANGES: dict[str, Change] = {"reassociate": "reduced", "loop-strength-reduction": "unrolled"}


@dataclass(frozen=True)
class Hints:
    frame: (
        Sequence[int] | None
    ) = ()  # The offset of each of the last checkpoint's slots from the caller's SP.
    clobbers: Mapping[str, Container[int]] = field(default_factory=dict)
    statements: Mapping[int, tuple[Statement, int]] = field(
        default_factory=dict
    )  # By offset, with their ends.
    inlined: Sequence[str] = ()


@contextmanager
def _deep_recursion() -> Iterator[None]:
    """Values are built by recursion, which takes no room on the C stack."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _DEEPEST_VALUE))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


class Chain:
    """`kept` has the source's numbers of the slots that are still in memory."""

    def __init__(self, subject: Subject, symbols: Container[str], kept: Sequence[int]) -> None:
        self.subject, self.target, source = subject, subject.target, subject.source
        for attribute, reason in (
            ("naked", "it is naked"),
            ("returns-twice", "it calls a function that returns twice"),
        ):
            if attribute in source.attributes:
                raise UnprovedError(reason)
        self._signature = signature_of(source, self.target, subject.image.defined, symbols)
        rows = instructions(self.target)
        fuses = [f"{kind}.fma" for kind, name in (("f32", "fmadd.s"), ("f64", "fmadd.d")) if name in rows]
        gone = set(range(len(source.slots))).difference(kept)
        self.source = locate_source(promoted(source, gone), self._signature, fuses)
        self._slots = self.source.function.slots
        self._numbers = [*kept, *range(len(source.slots), len(self._slots))]  # For a checkpoint's slots.
        self._is_variadic = any(
            isinstance(each, Intrinsic) and each.name == "varargs"
            for block in source.blocks.values()
            for each in block.effects
        )

    def located(self, checkpoint: Checkpoint) -> Located:
        return locate_checkpoint(checkpoint.function, self._signature, checkpoint.known)

    def prove_passes(self, checkpoints: Sequence[tuple[str, Located]]) -> None:
        """From the source to the last of them. Each comes with the last pass before it."""
        before, last_pass = self.source, "read"
        for name, after in checkpoints:
            try:
                self._simulate(before, after, _CHANGES.get(last_pass, "kept"))
            except UnprovedError as error:
                raise UnprovedError(f"between the passes {last_pass} and {name}, {error}") from error
            before, last_pass = after, name

    def has_slots_of(self, checkpoint: Located) -> bool:
        used = (
            term.value for term in all_terms(checkpoint.function) if term.op == "slot" and term.value >= 0
        )
        return all(each < len(self._numbers) and self._numbers[each] >= 0 for each in used)

    def trust_slots(self, slots: Sequence[Slot]) -> None:
        """For a proof that starts at a checkpoint."""
        self._slots, self._numbers = tuple(slots), list(range(len(slots)))

    def lift(self, last: Located, hints: Hints) -> Lifted:
        """Checks that the code keeps the ABI, and any promise of its own."""
        function, target = last.function, self.target
        if hints.frame is None:
            raise UnprovedError("its frame has a variable size")
        areas = list(self._areas(last, hints.frame).values())
        unnamed = max(abi.argument_registers(target) - self._signature.named_words, 0) * self._is_variadic
        areas += [range(-unnamed * target.word_bytes, 0)] * bool(unnamed)
        ends = (block.terminator for block in function.blocks.values())
        interface = Interface(
            self._signature,
            FrameLayout(areas, self._signature.stack_words * target.word_bytes),
            sorted({place for end in ends if isinstance(end, Return) for place in at(end.values)}),
            self._arguments(function),
            "".join(name for attribute, name in _RETURNS.items() if attribute in function.attributes),
            Layout(
                self._no_return(function),
                hints.inlined,
                {start: end for start, (_, end) in hints.statements.items()},
            ),
            hints.clobbers,
        )
        return lift(self.subject.source.name, self.subject.image, interface)

    def prove_code(self, last: Located, lifted: Lifted, frame: Sequence[int]) -> None:
        start = with_variadic_saves(last, self._signature) if self._is_variadic else last
        areas, (offset, align) = self._areas(last, frame), lifted.realignment
        most = max(align, abi.stack_alignment(self.target))
        if any(
            self._slots[each].align > most or (area.start - offset) % self._slots[each].align
            for each, area in areas.items()
        ):
            raise UnprovedError("a stack slot is misaligned")
        self._simulate(
            start,
            lifted.located,
            "any" if last is self.source else "kept",
            (areas, lifted),
            last is self.source,
        )

    def _number(self, index: int, is_source: bool) -> int:
        if not is_source and not (index < len(self._numbers) and self._numbers[index] >= 0):
            raise UnprovedError("it has a stack slot that the source does not")
        return index if is_source else self._numbers[index]

    def _areas(self, last: Located, frame: Sequence[int]) -> dict[int, range]:
        """By the source's numbers. Slots may overlap if the source never has both live."""
        used = {term.value for term in all_terms(last.function) if term.op == "slot" and term.value >= 0}
        starts = dict(zip(self._numbers, frame, strict=False))
        numbers = [self._number(each, last is self.source) for each in sorted(used)]
        if not starts.keys() >= set(numbers):
            raise UnprovedError("the place of a stack slot is not known")
        areas = {each: range(starts[each], starts[each] + self._slots[each].size) for each in numbers}
        unnamed = (
            max(abi.argument_registers(self.target) - self._signature.named_words, 0) * self._is_variadic
        )
        if any(each.stop > -unnamed * self.target.word_bytes for each in areas.values()) or any(
            self._slots[one].meets(self._slots[other]) and max(x.start, y.start) < min(x.stop, y.stop)
            for (one, x), (other, y) in combinations(areas.items(), 2)
        ):
            raise UnprovedError("its stack slots overlap")
        return areas

    def _callee(self, effect: Call | Intrinsic) -> str:
        if isinstance(effect, Intrinsic):
            return effect.name
        return self.subject.image.place(effect.callee.name)[0] if effect.callee.op == "symbol" else ""

    def _arguments(self, function: Function) -> dict[str, set[int]]:
        found: dict[str, set[int]] = {}
        for effect in (effect for block in function.blocks.values() for effect in block.effects):
            if isinstance(effect, Call) or (isinstance(effect, Intrinsic) and effect.name in BULK):
                places = set(at(effect.arguments) if isinstance(effect, Call) else range(A0, A0 + 3))
                found.setdefault(self._callee(effect), set()).update(
                    places, range(abi.STACK, max(places, default=0))
                )
        return found

    def _no_return(self, function: Function) -> set[str]:
        found: dict[str, bool] = {}
        for block in function.blocks.values():
            is_last = isinstance(block.terminator, Unreachable)
            for effect in (each for each in reversed(block.effects) if not is_silent(each)):
                if isinstance(effect, Call):
                    found[name] = found.get(name := self._callee(effect), True) and is_last
                is_last = False
        return {name for name, never in found.items() if name and never}

    def _simulate(
        self,
        source: Located,
        code: Located,
        change: Change,
        machine: tuple[Mapping[int, range], Lifted] | None = None,
        is_read: bool = False,
    ) -> None:
        values.forget()
        objects = _Objects(self.subject, self._slots, machine)

        def addresses(is_source: bool) -> Callable[[Term], Value]:
            def address(leaf: Term) -> Value:
                if leaf.op == "symbol":
                    return objects.symbol(leaf.name)
                return objects.slot(leaf.value if leaf.value < 0 else self._number(leaf.value, is_source))

            return address

        word = self.target.xlen
        with _deep_recursion():
            sides = (
                Side(source, addresses(is_read or source is self.source), word),
                Side(code, addresses(False), word),
            )
            effort = _EFFORT + _EFFORT_FOR_A_TERM * sum(len(each.terms) for each in sides)
            world = World(
                objects.are_apart, objects.constant_bytes, lambda name: name not in self.subject.image.defined
            )
            Product(*sides, world, Prover(Budget(int(effort * EFFORT))), change, machine is not None).run()


class _Objects:
    """The addresses of symbols and slots."""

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
