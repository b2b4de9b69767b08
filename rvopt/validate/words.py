"""The source of a proof by blocks: the function in words, with its variables and addresses as terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain, combinations, repeat

from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Store
from rvopt.ir.function import Slot, operands
from rvopt.isel.riscv.op import A0, RA, SP
from rvopt.lower.legalize_types import register_of
from rvopt.lower.selection import Lowered
from rvopt.midend.addresses import INCOMING, OUTGOING
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.operators import to_primitives
from rvopt.rewrite.term import Term, mask, postorder, resize, transform, var
from rvopt.validate import abi
from rvopt.validate.machine import Machine, normalized, split_sum
from rvopt.validate.proof import UnprovedError
from rvopt.validate.scope import obstacle
from rvopt.verify.conditions import Interval, bits_for


class Words:
    """`frame` has the offset of each slot from the caller's SP, and then that of the outgoing arguments."""

    def __init__(self, lowered: Lowered, machine: Machine, frame: Sequence[int] | None) -> None:
        self.function, self.machine, self.known = lowered.words, machine, lowered.known
        self.bounds: dict[Term, Interval] = {}
        self.primitive: dict[Term, Term] = {}
        self._refuse_the_unusual()
        if frame is None:
            raise UnprovedError("its frame has a variable size, or is aligned beyond the stack")
        self.first_registers = abi.first_registers(machine.target, var)
        self.top = self.first_registers[SP]
        for parameter in self.function.parameters:
            if register_of(parameter) == RA:
                self.first_registers[RA] = self.value_of(parameter.term)
        self._offsets = dict(enumerate(frame[:-1])) | {OUTGOING: frame[-1], INCOMING: 0}
        self.outgoing = frame[-1] if lowered.function.outgoing_bytes else None
        # The parts of the frame that the source can name. The rest is the code's own.
        terms = postorder(term for block in self.function.blocks.values() for term in operands(block))
        used = {term.value for term in terms if term.op == "slot"}
        slots = enumerate(zip(frame[:-1], self.function.slots, strict=True))
        self.areas = [range(at, at + slot.size * (index in used)) for index, (at, slot) in slots]
        self.areas.append(range(frame[-1], frame[-1] + lowered.function.outgoing_bytes))
        self.prologue = self._save_variadic(lowered.function.first_variadic)
        self.variadic_bytes = (len(self.prologue) + len(self.prologue) % 2) * machine.target.word_bytes
        self._check_areas()
        effects = (effect for block in self.function.blocks.values() for effect in block.effects)
        self.callees = {effect.callee.name for effect in effects if isinstance(effect, Call)}
        self.start = Scope(self, {})
        self.stack_arguments = self._stack_arguments()

    def _refuse_the_unusual(self) -> None:
        blocks = self.function.blocks.values()
        if "returns-twice" in self.function.attributes:
            raise UnprovedError("it calls a function that returns twice")
        if reason := obstacle(self.function):
            raise UnprovedError(reason)
        for effect in (effect for block in blocks for effect in block.effects):
            if isinstance(effect, Intrinsic) and effect.name not in ("trap", "debugtrap"):
                raise UnprovedError(f"it uses {effect.name}")

    def _save_variadic(self, first: int | None) -> list[Effect]:
        if first is None:
            return []
        size, end = self.machine.target.word_bytes, A0 + abi.argument_registers(self.machine.target)
        self.areas.append(range((first - end) * size, 0))
        return [
            Store(self.top + (r - end) * size, self.first_registers[r], size, size) for r in range(first, end)
        ]

    def _check_areas(self) -> None:
        """Slots may overlap if the source never has both live."""
        owners = chain(self.function.slots, repeat(Slot(0, 1)))
        areas = [(area, slot) for area, slot in zip(self.areas, owners, strict=False) if area]
        is_apart = all(area.stop <= 0 for area, _ in areas) and not any(
            first.meets(second) and low.start < high.stop and high.start < low.stop
            for (low, first), (high, second) in combinations(areas, 2)
        )
        most = abi.stack_alignment(self.machine.target)
        slots = zip(self.areas, self.function.slots, strict=False)
        if not is_apart or any(
            area and (area.start % slot.align or slot.align > most) for area, slot in slots
        ):
            raise UnprovedError("its stack slots overlap or are misaligned")

    def _stack_arguments(self) -> dict[tuple[int, int], Load]:
        """By offset and size. Nothing writes to them, so the code may read them at any time."""
        found: dict[tuple[int, int], Load] = {}
        for label, block in self.function.blocks.items():
            for access in (each for each in block.effects if isinstance(each, Load | Store)):
                base, offset = split_sum(self.start.term(access.address))
                if base is self.top and offset >= 0:
                    if isinstance(access, Store):
                        return {}
                    if label == self.function.entry:
                        found.setdefault((offset, access.size), access)
        return found

    def facts(self, variable: Term) -> Facts:
        return self.known.get(variable) or Facts.unknown(variable.width)

    def value_of(self, variable: Term, version: int = 0, limit: Facts | None = None) -> Term:
        """A term for any value that the variable's facts allow."""
        facts, width = self.facts(variable).both(limit or Facts.unknown(variable.width)), variable.width
        name = f"{version} {variable.name}"
        least, most = facts.least, facts.most
        if facts.zeros >> width - 1:
            least, most = max(least, 0), min(most, mask(width) & ~facts.zeros)
        if least > most:
            return var(name, width)
        inner = var(name, min(bits_for((least, most)), width))
        value = resize(inner, width, "sext" if least < 0 else "zext")
        if most - least != mask(inner.width):
            self.bounds[inner] = least, most
        zeros = facts.zeros & mask(width if least < 0 else inner.width)
        value = value & ~zeros if zeros else value
        return value | facts.ones if facts.ones else value

    def leaf(self, term: Term) -> Term:
        if term.op == "symbol":
            return self.machine.address(term.name)
        if term.op == "slot":
            return normalized(self.top + self._offsets[term.value])
        return self.value_of(term) if term.op == "var" else normalized(term)


class Scope:
    """The variables' values at a point on a path. One that the path has not set has its first version."""

    def __init__(self, words: Words, values: Mapping[Term, Term]) -> None:
        self._words, self.values = words, values
        self._done = dict(values) | {term: term for term in words.first_registers if term not in values}

    def term(self, term: Term) -> Term:
        return transform(to_primitives(term, self._words.primitive), self._words.leaf, self._done)

    def with_values(self, values: Mapping[Term, Term]) -> Scope:
        return Scope(self._words, {**self.values, **values}) if values else self
