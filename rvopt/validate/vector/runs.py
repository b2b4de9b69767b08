"""The symbolic runs of a function with vectors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

from rvopt.ir.function import Edge, Terminator
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.isel.vector.decoder import SIZE, VectorInstruction, decode
from rvopt.rewrite.term import Term
from rvopt.validate import abi
from rvopt.validate.code_run import CodeRun
from rvopt.validate.guards import FALSE, Guard, all_of, merge
from rvopt.validate.machine import Machine, Registers, Step, normalized
from rvopt.validate.memory import Place
from rvopt.validate.source_run import SourceRun
from rvopt.validate.subject import Subject
from rvopt.validate.vector.bits import Bits, cut, field, joined, parts, simplified
from rvopt.validate.vector.convention import VectorReturn
from rvopt.validate.vector.counterparts import Prover
from rvopt.validate.vector.instructions import Execution
from rvopt.validate.vector.memory import Byte, LaneAddresses
from rvopt.validate.vector.registers import VectorState, merge_states
from rvopt.validate.vector.shapes import Shapes


class VectorSourceRun(SourceRun):
    """Of the function on scalars that `Convention` makes."""

    def __init__(
        self, subject: Subject, machine: Machine, entry: abi.Entry, addresses: LaneAddresses, shapes: Shapes
    ) -> None:
        self.guards: dict[Guard, None] = {(): None, (FALSE,): None}  # Of its blocks and edges.
        self._shapes = shapes
        self._groups: dict[int, list[tuple[Guard, Sequence[Term]]]] = {}
        super().__init__(subject, machine, entry, addresses)
        self.groups = {start: merge(arrivals)[1] for start, arrivals in self._groups.items()}
        for access, align in self._aligned:
            if not access.guard:
                addresses.note_alignment(access.place, align)

    def value(self, term: Term) -> Term:
        return self._term(term)

    def _leaf(self, term: Term) -> Term:
        return simplified(super()._leaf(term))

    def _set_free(self, address: Term, free: Term, guard: Guard) -> None:
        """No stored bit is left unspecified, which only makes the claims stronger."""

    def _take(self, edge: Edge, guard: Guard) -> None:
        """A branch that always goes one way is none, as it will be in the code."""
        if guard and self._shapes.prove(FALSE, all_of(guard), expands=False) == "proved":
            return
        if guard and self._shapes.prove(all_of(guard[:-1]), all_of(guard), expands=False) == "proved":
            guard = guard[:-1]
        self.guards[guard] = None
        super()._take(edge, guard)

    def _terminator(self, end: Terminator, guard: Guard) -> None:
        self.guards[guard] = None
        for start, lanes in end.groups if isinstance(end, VectorReturn) else ():
            self._groups.setdefault(start, []).append((guard, list(map(self._term, lanes))))
        super()._terminator(end, guard)


class VectorCodeRun(CodeRun):
    """Its guards and stored values are replaced by the source's, where the two are proved equal.

    Later loads are then the same terms on both sides.
    """

    def __init__(self, source: VectorSourceRun, arguments: Mapping[int, Bits], prover: Prover) -> None:
        subject = source.subject
        self._unit, self._source, self._prover = Unit.of(subject.target), source, prover
        self._given = all_of(source.assumptions)
        self._stored: dict[Place, dict[Byte, None]] = {}  # All that the source may write to each byte.
        for access, value in source.shared.stores:
            for at in range(access.size):
                self._stored.setdefault(access.place.plus(at), {})[Byte(value, at)] = None
        self._guards = {guard: guard for guard in source.guards}
        self._guard: Guard = ()
        self._state = VectorState(self._unit.vlen, arguments)
        self._states: dict[int, list[tuple[Guard, VectorState]]] = {
            subject.image.entry: [(self._guard, self._state)]
        }
        self._last_states: list[tuple[Guard, VectorState]] = []
        super().__init__(subject, source.machine, source.entry, source.addresses)
        self.groups = merge_states(self._last_states).groups if self._last_states else {}

    def _vector_at(self, offset: int) -> VectorInstruction | None:
        image = self.subject.image
        is_aligned = (offset - image.entry) % (2 if self.subject.target.has("zca") else 4) == 0
        is_final = not any(offset + at in image.fixups for at in range(SIZE))
        return decode(image.data, offset) if self._unit.vlen and is_aligned and is_final else None

    def _successors(self, step: Step) -> tuple[int, ...]:
        return (step.offset + SIZE,) if self._vector_at(step.offset) else super()._successors(step)

    def _step(self, step: Step, guard: Guard, registers: Registers) -> None:
        guard = self._as_in_source(guard)
        self._guard, self._state = guard, merge_states(self._states.pop(step.offset))
        if instruction := self._vector_at(step.offset):
            self._depth = self._depth_of(registers)
            self._require_gp_and_tp(instruction.fields.get("rd"), guard)
            execution = Execution(instruction, step.offset, self._unit, self._state, registers, self)
            execution.run()
            self._state = execution.state
            self._go(step, step.offset + SIZE, guard, registers)
            return
        exits = len(self._exits)
        super()._step(step, guard, registers)
        if len(self._exits) > exits:
            self._last_states.append((guard, self._state))

    def _go(self, step: Step, offset: int, guard: Guard, registers: Registers) -> None:
        if step.action == "branch":
            guard = self._as_in_source(guard)
        arrivals = len(self._arrivals.get(offset, ()))
        super()._go(step, offset, guard, registers)
        if len(self._arrivals.get(offset, ())) > arrivals:
            self._states.setdefault(offset, []).append((guard, self._state))

    def _call(self, step: Step, callee: Term, guard: Guard, registers: Registers) -> None:
        super()._call(step, callee, guard, registers)
        self._state = VectorState(self._unit.vlen)

    def _as_in_source(self, guard: Guard) -> Guard:
        if guard not in self._guards:
            bit, prover = all_of(guard), self._prover
            alike = (each for each in self._source.guards if prover.look_alike(all_of(each), bit))
            same = (each for each in alike if prover.prove(all_of(each), bit, expands=False) == "proved")
            self._guards[guard] = next(same, guard)
        return self._guards[guard]

    def read(self, address: Term, size: int, align: int) -> Term:
        self._require_alignment(address, align, self._guard)
        return self.load(address, size, self._guard)

    def write(self, address: Term, value: Term, align: int) -> None:
        self._require_alignment(address, align, self._guard)
        self._require_writable(address, self._guard)
        self.store(address, value, self._guard)

    def store(self, address: Term, value: Term, guard: Guard) -> None:
        """One of the source's lanes at a time."""
        size = value.width // 8
        place = self._access(address, size, guard).place
        stored = [self._stored.get(place.plus(at), {}) for at in range(size)]
        starts = (at for at in range(1, size) if any(not byte.number for byte in stored[at]))
        bounds = [0, *starts, size]
        conditions = [all_of(guard), all_of([self._given, *guard])]
        for (at, _), bits in zip(pairwise(bounds), cut(parts(value), (8 * at for at in bounds)), strict=True):
            piece = joined(bits)
            candidates = [
                field(whole, 8 * number, piece.width)
                for whole, number in stored[at]
                if 8 * number + piece.width <= whole.width
            ]
            if piece not in candidates:
                equal = (x for x in candidates if self._prover.prove(x, piece, conditions, False) == "proved")
                piece = next(equal, piece)
            super().store(normalized(address + at), piece, guard)
