"""Searches one window, with ever longer sequences, and has Z3 prove the winner or supply another vector."""

from __future__ import annotations

from collections.abc import Iterator

from rvopt.isel.constants import build
from rvopt.isel.search.bank import CostBounds, ValueBank
from rvopt.isel.search.efforts import Enumeration, SearchEffort
from rvopt.isel.search.finish import Finisher
from rvopt.isel.search.goal import Subgoal, ending_goals, inner_goals
from rvopt.isel.search.meanings import Meanings
from rvopt.isel.search.opcodes import Opcodes, opcodes_of
from rvopt.isel.search.samples import Samples
from rvopt.isel.search.vocabulary import Vocabulary
from rvopt.isel.search.window import LEAST_SAVING, Window
from rvopt.rewrite.term import Term, const, mask, postorder
from rvopt.verify.prove import prove


def search_window(window: Window, meanings: Meanings, effort: SearchEffort) -> Term | None:
    """A cheaper term that is proved equal to the root on its demanded bits."""
    return _Search(window, opcodes_of(meanings), effort).run()


class _Search:
    def __init__(self, window: Window, opcodes: Opcodes, effort: SearchEffort) -> None:
        self.window, self.opcodes, self.effort = window, opcodes, effort
        self._proofs = effort.proofs
        self._undecided: set[Term] = set()

    def run(self) -> Term | None:
        window, opcodes = self.window, self.opcodes
        has_three = any(opcode.registers == 3 and opcode.is_custom for opcode in opcodes.computing)
        extra = has_three or any(term.op == "rv.pick" for term in window.dying)
        self.vectors = vectors = Samples(window, opcodes, self.effort.vectors)
        if not len(vectors):  # The facts leave few values, or none.
            return None
        while found := self._best(self._present()):
            if self._proved(found):
                return found
        room = CostBounds(window, opcodes, vectors.essential(), extra)
        held = [vectors.values[term] for term in window.values]
        vocabulary = Vocabulary(window, opcodes, [int(each[0]) for each in held if len(each) == 1])
        for each in self.effort.passes:
            if not self._proofs:
                break
            if found := self._enumerate(each, room, vocabulary):
                return found
        return None

    def _present(self) -> Iterator[Term]:
        """Values that are there already, and constants, that are right on every vector."""
        window, vectors, opcodes = self.window, self.vectors, self.opcodes
        is_test = window.root.op in opcodes.meanings.branches
        for term in (*window.inputs, *window.values):
            fits = (term.op in opcodes.meanings.branches) == is_test
            if fits and (vectors.values[term] & vectors.demanded == vectors.wanted).all():
                yield term
        if (vectors.wanted == vectors.wanted[0]).all() and not is_test:
            value = int(vectors.wanted[0])
            yield build(value, opcodes.costs)[0] if value else const(0, window.root.width)

    def _enumerate(self, plan: Enumeration, room: CostBounds, vocabulary: Vocabulary) -> Term | None:
        length = len(plan.quotas) + 1
        lengths = [length + 1] * bool(plan.endings) + [length] + [1] * (length == 2)
        if len(self.window.inputs) > plan.inputs or all(room.left(each, 1)[0] < 0 for each in lengths):
            return None
        ones = mask(self.window.root.width)
        held = [self.vectors.values[term].tolist() for term in self.window.values]
        constants = [value & ones for value in vocabulary.numbers if value and [value & ones] not in held]
        bank = ValueBank(self.vectors, vocabulary, room, constants[: plan.constants])
        goals = ending_goals(bank, plan.endings, length) if plan.endings else [Subgoal(bank)]
        goals += inner_goals(bank) if plan.inner else []
        if not goals:
            return None
        for made, quota in enumerate(plan.quotas, 1):
            bank.grow(length + bool(plan.endings) - made, quota, last=made == len(plan.quotas))
        finishers = [Finisher(goal, plan.rarest) for goal in goals]
        while found := self._best(term for each in finishers for term in each.candidates()):
            if self._proved(found):
                return found
            bank.refresh()
            for goal in goals:
                goal.refresh()
        return None

    def _best(self, candidates: Iterator[Term]) -> Term | None:
        if not self._proofs:
            return None
        savings = {term: self.window.saving(term, self.opcodes.costs) for term in candidates}
        worthwhile = [
            term for term, saving in savings.items() if saving >= LEAST_SAVING and term not in self._undecided
        ]
        return min(worthwhile, key=lambda term: (-savings[term], len(postorder([term]))), default=None)

    def _proved(self, candidate: Term) -> bool:
        window, done = self.window, dict[Term, Term]()
        sides = [self.opcodes.meanings.of(term, done) for term in (window.root, candidate)]
        if window.demanded != mask(candidate.width):
            sides = [side & window.demanded for side in sides]
        verdict = prove(sides[0], sides[1], window.given, self.effort.proof_effort)
        self._proofs -= 1
        if verdict.status == "refuted":
            self.vectors.learn(verdict.values)
        elif verdict.status == "undecided":
            self._undecided.add(candidate)
            self._proofs = min(self._proofs, 1) if len(self._undecided) == 1 else 0
        return verdict.status == "proved"
