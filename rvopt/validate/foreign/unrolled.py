"""Proves a function path by path, with its loops unrolled: in full if their trip counts are fixed."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from itertools import combinations

from rvopt.ir.function import Slot
from rvopt.validate import abi
from rvopt.validate.foreign.history import Cells
from rvopt.validate.foreign.paths import Paths
from rvopt.validate.foreign.replay import PlacedError, Replay
from rvopt.validate.foreign.space import Space
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.located import locate_source, signature_of
from rvopt.validate.subject import Subject
from rvopt.verify.canonical import value as values
from rvopt.verify.canonical.prover import Prover
from rvopt.verify.goal import Budget
from rvopt.verify.prove import EFFORT

_EFFORT = 6


def _can_hold(slots: Sequence[Slot], placed: Mapping[int, int], alignment: int) -> bool:
    """Whether the slots may lie at those offsets from a stack pointer that is so aligned."""
    return all(
        slots[each].align <= alignment and not start % slots[each].align and start + slots[each].size <= 0
        for each, start in placed.items()
    ) and all(
        x + slots[one].size <= y or y + slots[other].size <= x
        for (one, x), (other, y) in combinations(placed.items(), 2)
    )


class Unrolling:
    """A slot whose address escapes is placed where the code seems to keep it, and the run starts again."""

    def __init__(self, subject: Subject, symbols: Container[str], has_cuts: bool) -> None:
        if "returns-twice" in subject.source.attributes:
            raise UnprovedError("it calls a function that returns twice")
        self.subject, self._has_cuts = subject, has_cuts
        signature = signature_of(subject.source, subject.target, subject.image.defined, symbols)
        self._source = locate_source(subject.source, signature, ())
        self.placed: dict[int, int] = {}
        self.paths: Paths | None = None

    def run(self) -> bool:
        """Whether every path was covered. Raises UnprovedError unless the code is right on those run."""
        subject, slots = self.subject, self._source.function.slots
        prover_budget = Budget(_EFFORT * EFFORT)
        while True:
            values.forget()
            self.cells = Cells(Space(subject, slots, self.placed), Prover(prover_budget), self._has_cuts)
            self.paths = Paths(self._source, self.cells)
            try:
                return self._replay(self.paths)
            except PlacedError as error:
                self.placed |= dict([error.args])
                if not _can_hold(slots, self.placed, abi.stack_alignment(subject.target)):
                    raise UnprovedError("its stack slots overlap or are misaligned") from error

    def _replay(self, paths: Paths) -> bool:
        unfinished = None
        try:
            paths.run()
        except UnprovedError as error:
            unfinished = error
        replay = Replay(self.subject, self.cells, paths.arguments)
        for path in paths.ended:
            replay.run(path)
        if unfinished:
            raise unfinished
        if not paths.ended and not paths.is_bounded:
            raise UnprovedError("the source never returns, or is undefined on every input")
        return not paths.is_bounded
