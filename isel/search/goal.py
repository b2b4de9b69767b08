"""What the last instruction of a sequence must give."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from isel.search.arrays import Array
from isel.search.bank import QUICK_VECTORS, Bank
from isel.search.forms import Form
from isel.search.vocabulary import RAREST
from rewrite.term import Term


@dataclass(frozen=True)
class Ending:
    """An instruction fixed beforehand to follow the sequence, which then takes the operand at `place`."""

    form: Form
    place: int
    other: int  # An immediate, or else an entry of the bank.


class Goal:
    """The window's root, or what an ending makes the root of."""

    def __init__(self, bank: Bank, ending: Ending | None = None) -> None:
        self.bank, self.ending = bank, ending
        self.spent = self.uses = 0
        if ending:
            self.spent = ending.form.cost(ending.other if ending.form.field else None)
            if ending.form.registers > 1:
                self.spent += int(bank.spent[ending.other])
                self.uses = int(bank.uses[ending.other])
        self.refresh()

    def refresh(self) -> None:
        """Take in new vectors."""
        bank, ending = self.bank, self.ending
        self._root = self.wanted = bank.vectors.wanted[:, None]
        self._demanded = None if bank.vectors.demanded == bank.words.ones else bank.vectors.demanded
        if ending:
            if ending.form.registers > 1:
                self._other = bank.evaluate(np.array([ending.other]), len(self._root))
            else:
                self._other = np.full(self._root.shape, bank.words.of(ending.other))
            self.wanted = ending.form.operand_for(ending.place, self._root, self._other)

    def left(self, remaining: int) -> Array:
        """What operands may spend, by the set of values that they read."""
        left = self.bank.room.left(0) - remaining * self.bank.forms.least_cost
        return left[np.arange(len(left)) | self.uses] - self.spent if self.ending else left

    def holds(self, values: Array) -> Array:
        """Whether each value is right. They are for the first vectors, which run along the first axis."""
        count, shape = len(values), (-1, *[1] * (values.ndim - 1))
        if self.ending:
            operands = [values, self._other[:count].reshape(shape)][:: -1 if self.ending.place else 1]
            values = self.ending.form.run(*operands[: len(self.ending.form.operands)])
        if self._demanded is not None:
            values = values & self._demanded
        return values == self._root[:count].reshape(shape)  # type: ignore[no-any-return]

    def term(self, inner: Term) -> Term:
        ending = self.ending
        if not ending:
            return inner
        if ending.form.registers == 1:
            return ending.form.term([inner], ending.other)
        return ending.form.term([inner, self.bank.term(ending.other)][:: -1 if ending.place else 1])


def endings(bank: Bank, most: int) -> list[Goal]:
    """The likeliest ways to end. One that loses bits, yet gives every wanted value, is no accident."""
    forms, vocabulary, window, words = bank.forms, bank.vocabulary, bank.vectors.window, bank.words
    wanted, demanded = bank.vectors.wanted[:, None], bank.vectors.demanded
    registers = bank.levels[0]
    values = bank.evaluate(registers, len(wanted))
    unrelated = (
        np.roll(words.word(np.arange(len(wanted))[:, None]) * words.of(0x9E3779B97F4A7C15), 1) & demanded
    )
    reached, found = int(np.bitwise_or.reduce(wanted[:, 0])), []
    last = forms.of(window.root)
    for form in forms.branches if last.is_branch else vocabulary.forms:
        if len(form.operands) != 2 or form.least_cost > 2 * forms.least_cost:
            continue
        others = registers.tolist()
        if form.field:
            others = vocabulary.immediates(form, RAREST if form.has_count else vocabulary.rarity(form) + 1)
            others += [reached] * (form.field.holds(reached) and reached not in others)
        beside = words.array(others)[None] if form.field else values
        for place in range(1 + (form.shape == "ordered")):
            if not others or not form.invertible(place):
                continue

            def gives(result: Array, form: Form = form, place: int = place, beside: Array = beside) -> Array:
                operands = [form.operand_for(place, result, beside), beside][:: -1 if place else 1]
                return np.asarray(form.run(*operands) & demanded == result)

            chances = gives(unrelated[: 4 * QUICK_VECTORS]) if form.field else gives(unrelated)
            for index in np.flatnonzero(gives(wanted).all(0)).tolist():
                ending = Ending(form, place, others[index])
                other = window.root.args[-1 - place] if form is last else None
                is_own = other is (
                    window.root.like(others[index]) if form.field else bank.base[others[index]]
                )
                found.append(
                    (not is_own, bool(chances[:, index].all()), vocabulary.rarity(form), -index, ending)
                )
    chosen: dict[object, Goal] = {}
    for *_, ending in sorted(found, key=lambda each: each[:4]):
        goal = Goal(bank, ending)
        if len(chosen) < most and goal.left(2).max() >= 0:
            chosen.setdefault((ending.form, ending.place), goal)
    return list(chosen.values())
