"""Proves a function from its source to its bytes, by way of any checkpoints that the compiler has kept."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import combinations

from rvopt.ir.effects import Call, Intrinsic
from rvopt.ir.function import Function, Return, Unreachable, all_terms
from rvopt.isel.riscv.op import A0
from rvopt.isel.riscv.table import instructions
from rvopt.rewrite.term import Term
from rvopt.validate import abi
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.addresses import Objects
from rvopt.validate.simulation.atomics import with_atomics_mapped
from rvopt.validate.simulation.carried import with_loads_restored
from rvopt.validate.simulation.control import Layout
from rvopt.validate.simulation.following import World
from rvopt.validate.simulation.frames import FrameLayout
from rvopt.validate.simulation.if_conversion import if_converted
from rvopt.validate.simulation.interface import Interface
from rvopt.validate.simulation.lifting import Lifted, lift
from rvopt.validate.simulation.located import (
    Located,
    at,
    locate_checkpoint,
    locate_source,
    signature_of,
    with_variadic_saves,
)
from rvopt.validate.simulation.loops import Change
from rvopt.validate.simulation.multiples import with_multiples
from rvopt.validate.simulation.narrowing import narrowed
from rvopt.validate.simulation.populations import with_populations
from rvopt.validate.simulation.product import Product
from rvopt.validate.simulation.promotion import promoted
from rvopt.validate.simulation.side import Side, is_silent
from rvopt.validate.simulation.stack_guard import with_stack_guard
from rvopt.validate.simulation.timing import TimedProduct, as_source
from rvopt.validate.statements import PlacedStatement
from rvopt.validate.subject import BULK, Subject
from rvopt.validate.witness import Checkpoint
from rvopt.verify.canonical import value as values
from rvopt.verify.canonical.prover import Prover
from rvopt.verify.canonical.value import Value
from rvopt.verify.goal import Budget
from rvopt.verify.prove import EFFORT

_EFFORT = 4
_EFFORT_FOR_A_TERM = 0.003
_DEEPEST_VALUE = 200_000
_RETURNS = {"machine-interrupt": "mret", "supervisor-interrupt": "sret"}
_CHANGES: dict[str, Change] = {"carry-loads": "reduced", "loop-egraph": "unrolled"}


@dataclass(frozen=True)
class Hints:
    # The offset of each of the last checkpoint's slots from the caller's SP.
    frame: Sequence[int] | None = ()
    clobbers: Mapping[str, Container[int]] = field(default_factory=dict)
    statements: Sequence[PlacedStatement] = ()  # These have been checked.
    inlined: Sequence[str] = ()
    origins: Sequence[int] = ()


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Values are built by recursion, which takes no room on the C stack."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _DEEPEST_VALUE))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


def _regular(located: Located, word: int, is_selected: bool) -> Located:
    """Rewrites formulas into one of their equal forms, so that the two sides of a link look alike."""
    located = with_populations(located) if is_selected else located
    located = narrowed(located) if word == 64 else located
    return with_multiples(located) if is_selected else located


class Chain:
    """`kept` has the source's numbers of the slots that are still in memory."""

    def __init__(
        self, subject: Subject, symbols: Container[str], kept: Sequence[int], has_guard: bool = False
    ) -> None:
        self.subject, self.target, source = subject, subject.target, subject.source
        for attribute, reason in (
            ("naked", "it is naked"),
            ("returns-twice", "it calls a function that returns twice"),
        ):
            if attribute in source.attributes:
                raise UnprovedError(reason)
        self._is_timed = "constant-time" in source.attributes and not subject.is_foreign
        self._signature = signature_of(source, self.target, subject.image.defined, symbols)
        rows = instructions(self.target)
        fuses = [f"{kind}.fma" for kind, name in (("f32", "fmadd.s"), ("f64", "fmadd.d")) if name in rows]
        gone = set(range(len(source.slots))).difference(kept)
        required = with_stack_guard(source, self.target.xlen) if has_guard else source
        required, known = with_atomics_mapped(required, self.target)
        self.source = locate_source(promoted(required, gone), self._signature, fuses, known)
        self._slots = self.source.function.slots
        self._numbers = [*kept, *range(len(source.slots), len(self._slots))]  # For a checkpoint's slots.
        self._is_variadic = any(
            isinstance(each, Intrinsic) and each.name == "varargs"
            for block in source.blocks.values()
            for each in block.effects
        )

    def located(self, checkpoint: Checkpoint) -> Located:
        located = locate_checkpoint(checkpoint.function, self._signature, checkpoint.known)
        for index in sorted(located.scratch):
            if self._numbers[index : index + 1] != [-1]:  # The source has no such slot.
                self._numbers[len(self._numbers) :] = [-1] * (index - len(self._numbers))
                self._numbers.insert(index, -1)
        return located

    def prove_passes(self, checkpoints: Sequence[tuple[str, Located]]) -> None:
        """From the source to the last of them. Each comes with the last pass before it."""
        before, last_pass = self.source, "read"
        for name, after in checkpoints:
            try:
                is_first = before is self.source
                plain = replace(after, function=with_loads_restored(after.function)) if is_first else after
                self._simulate(before, plain, _CHANGES.get(last_pass, "kept"))
            except UnprovedError as error:
                raise UnprovedError(f"between the passes {last_pass} and {name}, {error}") from error
            before, last_pass = after, name

    def lift(self, last: Located, hints: Hints) -> Lifted:
        """Checks that the code keeps the ABI, and any promise of its own."""
        function, target = last.function, self.target
        if hints.frame is None:
            raise UnprovedError("its frame has a variable size")
        areas = list(self._areas(last, hints.frame).values())
        unnamed = max(abi.argument_registers(target) - self._signature.named_words, 0) * self._is_variadic
        areas += [range(-unnamed * target.word_bytes, 0)] * bool(unnamed)
        ends = (block.terminator for block in function.blocks.values())
        statements: dict[int, list[PlacedStatement]] = {}
        for each in hints.statements:
            statements.setdefault(each.extent.start, []).append(each)
        interface = Interface(
            self._signature,
            FrameLayout(areas, self._signature.stack_words * target.word_bytes),
            sorted({place for end in ends if isinstance(end, Return) for place in at(end.values)}),
            self._arguments(function),
            "".join(name for attribute, name in _RETURNS.items() if attribute in function.attributes),
            Layout(
                self._no_return(function),
                hints.inlined,
                {start: each[-1].extent.stop for start, each in statements.items()},
                hints.origins,
            ),
            hints.clobbers,
            statements,
            self._is_timed,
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
                    name = self._callee(effect)
                    found[name] = found.get(name, True) and is_last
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
        is_read, exposed = is_read or source is self.source, None
        if self._is_timed:
            source, exposed = as_source(source, is_read)
        objects = Objects(self.subject, self._slots, machine)

        def addresses(is_source: bool) -> Callable[[Term], Value]:
            def address(leaf: Term) -> Value:
                if leaf.op == "symbol":
                    return objects.symbol(leaf.name)
                return objects.slot(leaf.value if leaf.value < 0 else self._number(leaf.value, is_source))

            return address

        word = self.target.xlen
        with deep_recursion():
            if not self._is_timed:
                source, code = (_regular(each, word, machine is not None) for each in (source, code))
            # A proof of constant time must see every branch, and one of a checkpoint every parameter's facts.
            selects = if_converted(code.function) if machine and not self._is_timed else {}
            sides = (
                Side(source, addresses(is_read), word),
                Side(code, addresses(False), word, machine is not None, selects),
            )
            effort = _EFFORT + _EFFORT_FOR_A_TERM * sum(len(each.terms) for each in sides)
            world = World(
                objects.are_apart, objects.constant_bytes, lambda name: name not in self.subject.image.defined
            )
            given = *sides, world, Prover(Budget(int(effort * EFFORT))), change
            if exposed is None:
                Product(*given).run()
            else:
                TimedProduct(*given).run_timed(exposed)
