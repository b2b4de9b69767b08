"""Bottom-up enumeration: every value that a few instructions can compute and that could still pay."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from rvopt.isel.constants import build
from rvopt.isel.search.arrays import Array, noise
from rvopt.isel.search.opcodes import Opcode, Opcodes, Shape
from rvopt.isel.search.samples import Samples
from rvopt.isel.search.vocabulary import RAREST, Vocabulary
from rvopt.isel.search.window import LEAST_SAVING, Window
from rvopt.rewrite.term import Term, const, mask, postorder

QUICK_VECTORS = 12  # Every value is computed on this many.
TELLING_VECTORS = 64  # Values that agree on this many count as one.
_NEVER = 1 << 20


class CostBounds:
    """What may still be spent on new instructions, for each set of the window's values that is read.

    A value that would have died costs its instructions. Each input that matters must be read, directly or
    through a value, and each instruction still to come can bring in only one more: that prunes the most.
    """

    def __init__(self, window: Window, opcodes: Opcodes, essential: Sequence[bool], extra: int) -> None:
        self._least, self._extra = opcodes.least_cost, extra
        dying = {term: 1 << index for index, term in enumerate(window.dying)}
        inputs = {term: 1 << index for index, term in enumerate(window.inputs, len(dying))}
        self.bit: dict[Term, int] = {}
        reached = np.zeros(1, np.int64)
        for value in (*window.inputs, *window.values):
            cone = sum(dying.get(term) or inputs.get(term, 0) for term in postorder([value]))
            self.bit[value] = len(reached) if cone else 0
            if cone:
                reached = np.concatenate([reached, reached | cone])
        prices = np.array([opcodes.costs.of_term(term) for term in dying])
        self.kept: Array = (reached[:, None] >> np.arange(len(dying)) & 1) @ prices
        self.varies: Array = reached >> len(dying) != 0
        needed = sum(bit for bit, matters in zip(inputs.values(), essential, strict=True) if matters)
        self._bound = int(prices.sum()) - LEAST_SAVING
        if any(term.op == "rv.pick" for term in dying):  # One may end the sequence, for less than the least.
            self._bound += max(0, self._least - opcodes.by_name["pick"].least_cost)
        self._floors = [np.where(reached & needed == needed, self.kept, _NEVER)]
        self.left = cache(self._left)

    def _left(self, remaining: int, reads: int = 0) -> Array:
        """By set of values read, given `remaining` instructions to come and `reads` more operands."""
        reads += remaining + self._extra * (remaining > 0)
        while len(self._floors) <= reads:
            last = self._floors[-1]
            self._floors.append(np.minimum(last, last[_supersets(len(last))].min(0)))
        return (self._bound - remaining * self._least - self._floors[reads]).astype(np.int32)


@cache
def _supersets(size: int) -> Array:
    return np.arange(size) | (1 << np.arange(size.bit_length() - 1))[:, None]


class OperandTuples(NamedTuple):
    """Tuples of entries of a bank, with what each tuple costs and reads."""

    entries: tuple[Array, ...]
    spent: Array
    uses: Array

    def take(self, chosen: Array | slice) -> OperandTuples:
        return OperandTuples(
            tuple(each[chosen] for each in self.entries), self.spent[chosen], self.uses[chosen]
        )

    def swapped(self) -> OperandTuples:
        return self._replace(entries=self.entries[::-1])


def joined(parts: Sequence[OperandTuples]) -> OperandTuples:
    entries, spent, uses = zip(*parts, strict=True)
    return OperandTuples(
        tuple(map(np.concatenate, zip(*entries, strict=True))), np.concatenate(spent), np.concatenate(uses)
    )


@dataclass
class _Block:
    """The entries that some steps (a opcode and an immediate) make from the same operands."""

    steps: list[tuple[Opcode, list[int]]]
    operands: OperandTuples


class ValueBank:
    """Entries are numbered: first the window's values and some constants, then a level for each length."""

    def __init__(
        self, vectors: Samples, vocabulary: Vocabulary, room: CostBounds, constants: Sequence[int]
    ) -> None:
        self.vectors, self.vocabulary, self.room = vectors, vocabulary, room
        self.opcodes, self.words = vectors.opcodes, vectors.words
        window, costs = vectors.window, self.opcodes.costs
        self._constants = {build(value, costs)[0]: value for value in constants}
        self._constants[const(0, self.words.width)] = 0
        self.base: list[Term] = [*window.inputs, *window.values, *self._constants]
        self.uses = np.array([room.bit.get(term, 0) for term in self.base], np.int32)
        self.spent = np.array(
            [costs.total([term]) if term in self._constants else 0 for term in self.base], np.int32
        )
        branching = np.array([bool(term.args) and self.opcodes.of(term).is_branch for term in self.base])
        self.conditions = np.flatnonzero(branching)
        self.levels = [np.flatnonzero(~branching)]
        self._steps: list[tuple[Opcode, int]] = []
        self._step = np.zeros(len(self.base), np.int32)
        self._operands = np.zeros((3, len(self.base)), np.int32)
        self.refresh()
        self.values = self._base_values[:TELLING_VECTORS]

    def refresh(self) -> None:
        """Take in new vectors, for `evaluate`."""
        self._base_values = np.empty((len(self.vectors), len(self.base)), self.words.dtype)
        for index, term in enumerate(self.base):
            known = term in self._constants
            self._base_values[:, index] = self._constants[term] if known else self.vectors.values[term]

    def single(self, entries: Array) -> OperandTuples:
        return OperandTuples((entries,), self.spent[entries], self.uses[entries])

    def operands(
        self, shape: Shape, lengths: Sequence[int], left: Array, memo: dict[str, OperandTuples]
    ) -> OperandTuples:
        """Operands that take one of these numbers of instructions, and that spend no more than is `left`."""
        if shape not in memo:
            if shape == "unary":
                found = self.single(np.concatenate([self.levels[length] for length in lengths]))
                found = found.take(
                    np.flatnonzero((found.spent <= left[found.uses]) & self.room.varies[found.uses])
                )
            elif shape == "commutative":
                found = joined([pairs for length in lengths for pairs in self._pairs(length, left)])
            elif shape == "ordered":
                pairs = self.operands("commutative", lengths, left, memo)
                found = joined([pairs, pairs.swapped()])
            else:
                found = self._triples(shape, lengths, left)
            memo[shape] = found
        return memo[shape]

    def _product(self, first: OperandTuples, second: Array, left: Array) -> OperandTuples:
        uses = self.uses[second][:, None] | first.uses
        spent = self.spent[second][:, None] + first.spent
        chosen = np.flatnonzero(spent <= left.take(uses))
        other, place = np.divmod(chosen, max(1, len(first.uses)))
        entries = (*(each[place] for each in first.entries), second[other])
        return OperandTuples(entries, spent.take(chosen), uses.take(chosen))

    def _pairs(self, length: int, left: Array) -> Iterator[OperandTuples]:
        for shorter in range(length // 2 + 1):
            pairs = self._product(self.single(self.levels[length - shorter]), self.levels[shorter], left)
            if 2 * shorter == length:
                first, second = pairs.entries
                pairs = pairs.take(
                    np.flatnonzero((first >= second + bool(length)) & self.room.varies[pairs.uses])
                )
            yield pairs
        # An operand may also be read again, as may what it was made from.
        level = self.single(self.levels[length])
        level = level.take(np.flatnonzero(level.spent <= left[level.uses]))
        again = level.entries[0]
        for _ in range(length):
            yield level._replace(entries=(level.entries[0], again))
            again = self._operands[:, again].max(0)
            made = np.flatnonzero(again >= len(self.base))
            level, again = level.take(made), again[made]

    def _triples(self, shape: Shape, lengths: Sequence[int], left: Array) -> OperandTuples:
        thirds = self.conditions if shape == "pick" else self.levels[0]
        sets = np.arange(len(left))
        with_third = left[sets | self.uses[thirds][:, None]].max(0, initial=-_NEVER)
        triples = self._product(self.operands("ordered", lengths, with_third, {}), thirds, left)
        x, y, third = triples.entries
        orders = [(third, x, y)] if shape == "pick" else [(third, x, y), (x, third, y), (x, y, third)]
        return joined([triples._replace(entries=order) for order in orders])

    def grow(self, remaining: int, quota: int, last: bool) -> None:
        """Add a level of about `quota` entries, which `remaining` instructions will follow."""
        left = self.room.left(remaining)
        blocks = self._blocks(left, quota)
        values = self.values[:QUICK_VECTORS] if last else self.values
        parts = [self._make(block, values, left) for block in blocks]
        self.values = np.concatenate([values, *(part[0] for part in parts)], 1)
        count = len(self.uses)
        for index, name in enumerate(("_step", "_operands", "spent", "uses"), 1):
            setattr(self, name, np.concatenate([getattr(self, name), *(part[index] for part in parts)], -1))
        level = np.arange(count, len(self.uses))
        self.levels.append(level if last else self._distinct(count))

    def _blocks(self, left: Array, quota: int) -> list[_Block]:
        """The likeliest steps that fill the quota, with the operands that each can afford."""
        vocabulary, least, memo = self.vocabulary, self.opcodes.least_cost, dict[str, OperandTuples]()
        groups: dict[tuple[Shape, int], list[Opcode]] = {}
        most = int(left.max())
        for opcode in vocabulary.opcodes:
            if opcode.least_cost <= most:
                groups.setdefault((opcode.shape, max(least, opcode.least_cost // least * least)), []).append(
                    opcode
                )
        choices = []
        for (shape, cost), opcodes in groups.items():
            operands = self.operands(shape, [len(self.levels) - 1], left - least, memo)
            if cost > least:
                operands = operands.take(np.flatnonzero(operands.spent + cost <= left[operands.uses]))
            if len(operands.spent):
                choices.append((opcodes, operands))

        def at(rarest: int) -> tuple[list[_Block], int]:
            blocks = []
            for opcodes, operands in choices:
                steps = [
                    (opcode, vocabulary.immediates(opcode, rarest) if opcode.field else [0])
                    for opcode in opcodes
                    if vocabulary.rarity(opcode) <= rarest
                ]
                if steps := [step for step in steps if step[1]]:
                    blocks.append(_Block(steps, operands))
            return blocks, sum(len(b.operands.spent) * len(each) for b in blocks for _, each in b.steps)

        low, high = 0, RAREST
        blocks, size = at(0)
        while low < high:
            middle = (low + high + 1) // 2
            more, larger = at(middle)
            if larger <= quota:
                low, blocks = middle, more
            else:
                high = middle - 1
        if (
            size > 2 * quota
        ):  # Even the likeliest steps are too many: keep the operands that leave most to spend.
            for block in blocks:
                operands = block.operands
                order = np.argsort(operands.spent - left[operands.uses], kind="stable")
                block.operands = operands.take(order[: 1 + len(order) * 2 * quota // size])
        return blocks

    def _make(self, block: _Block, known: Array, left: Array) -> tuple[Array, Array, Array, Array, Array]:
        operands, first = block.operands, len(self._steps)
        self._steps += [(opcode, each) for opcode, immediates in block.steps for each in immediates]
        steps = self._steps[first:]
        arrays = [known.take(each, 1)[:, None] for each in operands.entries]
        values = np.empty((len(known), len(steps), len(operands.spent)), self.words.dtype)
        row = 0
        for opcode, immediates in block.steps:
            rest = [self.words.array(immediates)[:, None]] if opcode.field else []
            values[:, row : row + len(immediates)] = opcode.run(*arrays, *rest)
            row += len(immediates)
        costs = np.array([opcode.cost(each if opcode.field else None) for opcode, each in steps], np.int32)
        entries = np.zeros((3, len(steps), len(operands.spent)), np.int32)
        for place, each in enumerate(operands.entries):
            entries[place] = each
        numbers = np.arange(first, len(self._steps), dtype=np.int32).repeat(len(operands.spent))
        spent, uses = (costs[:, None] + operands.spent).ravel(), np.tile(operands.uses, len(steps))
        return values.reshape(len(known), -1), numbers, entries.reshape(3, -1), spent, uses

    def _distinct(self, first_new: int) -> Array:
        """The new entries, less each that has the values of a cheaper one."""
        keys = np.zeros(len(self.uses), np.uint64)
        for row, factor in zip(self.values, noise(TELLING_VECTORS) | 1, strict=False):
            keys = (keys ^ keys >> 29) + row * factor
        order = np.lexsort((self.spent + self.room.kept[self.uses], keys))
        firsts = order[np.flatnonzero(np.diff(keys[order], prepend=~keys[order[:1]]))]
        return np.sort(firsts[firsts >= first_new])

    def evaluate(self, entries: Array, count: int) -> Array:
        """The values of some entries on the first `count` vectors."""
        base = self._base_values[:count]
        if entries.max() < len(self.base):
            return base.take(entries, 1)
        distinct, places = np.unique(entries, return_inverse=True)
        given = int(np.searchsorted(distinct, len(self.base)))
        made = distinct[given:]
        operands = self.evaluate(self._operands[:, made].ravel(), count).reshape(len(base), 3, -1)
        steps = [self._steps[step] for step in self._step[made].tolist()]
        by_opcode: dict[Opcode, list[int]] = {}
        for index, (opcode, _) in enumerate(steps):
            by_opcode.setdefault(opcode, []).append(index)
        values = np.empty((len(base), len(distinct)), self.words.dtype)
        values[:, :given] = base.take(distinct[:given], 1)
        for opcode, indices in by_opcode.items():
            rest = [self.words.array([steps[index][1] for index in indices])] if opcode.field else []
            arrays = [operands[:, place].take(indices, 1) for place in range(opcode.registers)]
            values[:, given:][:, indices] = opcode.run(*arrays, *rest)
        return values.take(places, 1)

    def term(self, entry: int) -> Term:
        if entry < len(self.base):
            return self.base[entry]
        opcode, immediate = self._steps[int(self._step[entry])]
        operands = self._operands[: opcode.registers, entry].tolist()
        return opcode.term([self.term(operand) for operand in operands], immediate & mask(self.words.width))
