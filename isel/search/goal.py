"""What the last instruction of a sequence must give: the window's root, or an operand on the way to it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rvopt.isel.search.arrays import Array, noise
from rvopt.isel.search.bank import ValueBank
from rvopt.isel.search.opcodes import Opcode
from rvopt.isel.search.vocabulary import RAREST
from rvopt.rewrite.term import Term, postorder, substitute, var


class Subgoal:
    """A value for the hole in `ending`, instructions fixed beforehand that must then give the root.

    Any value that does so will do. `wanted` is one of them: that of `example`, or else found by inversion.
    """

    def __init__(self, bank: ValueBank, ending: Term | None = None, example: Term | None = None) -> None:
        self.bank, self._example = bank, example
        self._hole = _hole(bank)
        self._ending = ending or self._hole
        self._steps: list[Term] = []
        for term in postorder([self._ending]):
            if any(arg is self._hole or arg in self._steps for arg in term.args):
                self._steps.append(term)
        self._beside = [
            arg for term in self._steps for arg in term.args if arg not in (self._hole, *self._steps)
        ]
        self.spent = sum(map(bank.opcodes.costs.of_term, self._steps))
        self.uses = sum({bank.room.bit.get(term, 0) for term in self._beside})
        self.refresh()

    @property
    def is_branch(self) -> bool:
        filled = self._example or (None if self._steps else self.bank.vectors.window.root)
        return filled is not None and self.bank.opcodes.of(filled).is_branch

    def refresh(self) -> None:
        """Take in new vectors."""
        vectors, opcodes = self.bank.vectors, self.bank.opcodes
        self._root = self.wanted = vectors.wanted[:, None]
        self._demanded = None if vectors.demanded == opcodes.words.ones else vectors.demanded
        self._values = dict(vectors.values) if self._steps else {}
        opcodes.evaluate(postorder(self._beside, vectors.values), self._values)
        if self._example:
            self.wanted = vectors.values[self._example][:, None]
        elif self._steps:
            place = self._ending.args.index(self._hole)
            other = self._values[self._ending.args[1 - place]][:, None]
            self.wanted = opcodes.of(self._ending).operand_for(place, self._root, other)
        self.wanted = np.broadcast_to(self.wanted, self._root.shape)

    def left(self) -> Array:
        """What the sequence may spend, by the set of values that it reads."""
        left = self.bank.room.left(0)
        return left[np.arange(len(left)) | self.uses] - self.spent if self._steps else left

    def holds(self, values: Array) -> Array:
        """Whether each value is right. They are for the first vectors, which run along the first axis."""
        count, shape = len(values), (-1, *[1] * (values.ndim - 1))
        if self._steps:
            known = {term: self._values[term][:count].reshape(shape) for term in self._beside}
            known[self._hole] = values
            self.bank.opcodes.evaluate(self._steps, known)
            values = known[self._ending]
        if self._demanded is not None:
            values = values & self._demanded
        return values == self._root[:count].reshape(shape)  # type: ignore[no-any-return]

    def term(self, inner: Term) -> Term:
        return substitute(self._ending, {self._hole: inner})


def _hole(bank: ValueBank) -> Term:
    return var("hole", bank.words.width)


def inner_goals(bank: ValueBank) -> list[Subgoal]:
    """For each instruction that may differ from what it is now without the root's changing, a goal."""
    window, words, goals = bank.vectors.window, bank.words, []
    for term in window.dying:
        if term is not window.root and len(bank.vectors.values[term]) > 1:
            goal = Subgoal(bank, substitute(window.root, {term: _hole(bank)}), term)
            flips = words.one << np.arange(1 if goal.is_branch else words.width, dtype=words.dtype)
            if goal.left().max() >= 0 and goal.holds(goal.wanted[:64] ^ flips).any():
                goals.append(goal)
    return goals


def ending_goals(bank: ValueBank, most: int, length: int) -> list[Subgoal]:
    """The likeliest last instructions. One that loses bits, yet gives every wanted value, is no accident."""
    opcodes, root = bank.opcodes, bank.vectors.window.root
    found = [
        (ending.op != root.op or other not in root.args, is_lossless, bank.vocabulary.rarity(opcode), ending)
        for opcode in (opcodes.branches if opcodes.of(root).is_branch else bank.vocabulary.opcodes)
        if len(opcode.operands) == 2 and opcode.least_cost <= 2 * opcodes.least_cost
        for ending, other, is_lossless in _endings(bank, opcode)
    ]
    chosen: dict[object, Subgoal] = {}
    for *_, ending in sorted(found, key=lambda each: each[:3]):
        # Immediates are too many to try one by one.
        kind = (ending.op, ending.args.index(_hole(bank))) if opcodes.of(ending).field else ending
        if len(chosen) < most and kind not in chosen:
            goal = Subgoal(bank, ending)
            if goal.left().max() >= length * opcodes.least_cost:
                chosen[kind] = goal
    return list(chosen.values())


def _endings(bank: ValueBank, opcode: Opcode) -> Iterator[tuple[Term, Term, bool]]:
    """Uses of the opcode that give the root, each with its other operand and whether it gives anything."""
    words, vectors, hole = bank.words, bank.vectors, _hole(bank)
    wanted = vectors.wanted[:, None]
    if opcode.field:
        reached = int(np.bitwise_or.reduce(vectors.wanted))
        rarest = RAREST if opcode.has_count else bank.vocabulary.rarity(opcode) + 1
        numbers = [*bank.vocabulary.immediates(opcode, rarest), *[reached] * opcode.field.holds(reached)][
            ::-1
        ]
        others, beside = [hole.like(number) for number in numbers], words.array(numbers)[None]
    else:
        registers = bank.levels[0][bank.spent[bank.levels[0]] == 0][::-1]
        others, beside = [bank.base[entry] for entry in registers], bank.evaluate(registers, len(wanted))
    for place in range(1 + (opcode.shape == "ordered")):
        if others and opcode.invertible(place):
            order = -1 if place else 1
            gives_root, gives_any = (
                np.logical_and.reduce(
                    opcode.run(*[opcode.operand_for(place, each, beside), beside][::order]) & vectors.demanded
                    == each
                )
                for each in (wanted, words.word(noise(len(wanted)))[:, None] & vectors.demanded)
            )
            for index in np.flatnonzero(gives_root):
                ending = Term(f"rv.{opcode.name}", words.width, (hole, others[index])[::order])
                yield ending, others[index], bool(gives_any[index])
