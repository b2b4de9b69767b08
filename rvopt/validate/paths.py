"""A path through the code from a cut point, and the source keeping step with it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from rvopt.ir.effects import Effect, Load
from rvopt.ir.function import Branch, Edge, Jump, Unreachable
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term, resize
from rvopt.validate.guards import FALSE, TRUE, Guard, all_of, negated, truth
from rvopt.validate.machine import Registers, normalized
from rvopt.validate.proof import UnprovedError
from rvopt.validate.words import Scope, Words
from rvopt.verify.session import Session

_MOST_VISITS = 4  # To one block, on one path.


@dataclass
class Path:
    """Where the code and the source are, after the same effects."""

    offset: int
    registers: Registers
    cells: dict[int, Term]
    label: int
    scope: Scope
    pending: list[Effect] = field(default_factory=list)  # What the source's block has still to do.
    visits: dict[int, int] = field(default_factory=dict)
    is_at_start: bool = False  # The source has just taken an edge.
    home: int | None = None  # The cut point at which the path starts, until the code has left it.
    guard: Guard = ()
    unmatched: Guard = ()  # The code's branches that the source has not yet been seen to take.

    def copy(self) -> Path:
        return replace(
            self,
            registers=list(self.registers),
            cells=dict(self.cells),
            pending=list(self.pending),
            visits=dict(self.visits),
        )


class FinishedError(Exception):
    """The path needs no more proof."""


class Follower:
    """Moves the source along a path of the code. Where the code does not show the way, it takes both."""

    def __init__(self, words: Words, session: Session) -> None:
        self.words, self.session, self.blocks = words, session, words.function.blocks
        self.paths: list[Path] = []  # Those that are still to be followed.

    def _is_impossible(self, path: Path) -> bool:
        return self.session.prove(FALSE, all_of(path.guard), effort=0.3).status == "proved"

    def _equal(self, path: Path, wanted: Term, found: Term, effort: float = 1) -> bool:
        found = normalized(resize(found, wanted.width))
        return self.session.prove(wanted, found, all_of(path.guard), effort).status == "proved"

    def _require(self, path: Path, wanted: Term, found: Term, what: str) -> None:
        if not self._equal(path, wanted, found):
            raise UnprovedError(f"could not prove {what}")

    def _enter(self, path: Path) -> None:
        """Starts a block whose parameters are bound."""
        words, block = self.words, self.blocks[path.label]
        visit = path.visits[path.label] = path.visits.get(path.label, 0) + 1
        if visit > _MOST_VISITS:
            raise UnprovedError("the source goes round a loop that the code does not")
        fixed = words.stack_arguments.values() if path.label == words.function.entry else ()
        path.pending = [effect for effect in block.effects if effect not in fixed]
        values = {
            result: words.value_of(result, visit, self._facts_of_load(effect))
            for effect in path.pending
            for result in effect.defs
        }
        path.scope = path.scope.with_values(values)
        for step in (*block.effects, block.terminator):
            for term in step.uses:
                self.session.expect(path.scope.term(term))

    def _facts_of_load(self, effect: Effect) -> Facts | None:
        if not isinstance(effect, Load):
            return None
        return Facts.extended(effect.result.width, 8 * effect.size, "sext" if effect.signed else "zext")

    def _owes(self, path: Path) -> bool:
        """Whether the block has effects left that the code may not leave out."""
        return not all(effect.is_removable for effect in path.pending)

    def _end_if_unreachable(self, path: Path) -> None:
        if isinstance(self.blocks[path.label].terminator, Unreachable) and not self._owes(path):
            raise FinishedError

    def _take(self, path: Path, edge: Edge) -> None:
        parameters = self.blocks[edge.target].parameters
        values = {
            each: path.scope.term(argument) for each, argument in zip(parameters, edge.arguments, strict=True)
        }
        path.scope, path.label = path.scope.with_values(values), edge.target
        self._enter(path)
        path.is_at_start = True

    def _advance(self, path: Path) -> None:
        """Takes the source into its next block."""
        end = self.blocks[path.label].terminator
        self._end_if_unreachable(path)
        if self._owes(path) or not isinstance(end, Jump | Branch):
            raise UnprovedError("the code and the source do not make the same accesses, calls and jumps")
        if isinstance(end, Jump):
            self._take(path, end.edge)
            return
        bit = truth(path.scope.term(end.condition))
        taken = self._decided(path, bit)
        if taken is None:
            other = path.copy()
            other.guard = (*path.guard, negated(bit))
            self._take(other, end.otherwise)
            self.paths.append(other)
            path.guard = (*path.guard, bit)
        self._take(path, end.otherwise if taken is False else end.then)

    def _decided(self, path: Path, bit: Term) -> bool | None:
        """Which way the source goes, if the code's branches settle that."""
        ways = ((True, bit), (False, negated(bit)))
        for index, known in enumerate(path.unmatched):
            for taken, claim in ways:
                if self.session.values(claim) == self.session.values(known) and self._equal(
                    replace(path, guard=()), claim, known
                ):
                    path.unmatched = path.unmatched[index + 1 :]
                    return taken
        return next((taken for taken, claim in ways if self._equal(path, TRUE, claim, 0.3)), None)

    def _next_effect(self, path: Path) -> Effect:
        """Loads that nothing has matched were left out, and their results stay unknown."""
        while isinstance(effect := path.pending.pop(0), Load) and not effect.volatile:
            pass
        path.is_at_start = False
        return effect
