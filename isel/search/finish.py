"""The last instruction: tried on every choice of operands, or with its constant found by inversion."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from rvopt.isel.constants import build
from rvopt.isel.search.arrays import Array
from rvopt.isel.search.bank import QUICK_VECTORS, TELLING_VECTORS, OperandTuples
from rvopt.isel.search.goal import Subgoal
from rvopt.isel.search.opcodes import Opcode, Shape
from rvopt.isel.search.vocabulary import RAREST
from rvopt.rewrite.term import Term, const, mask, signed

_CHUNK = 1 << 14  # Values at a time, so that they stay in the processor's cache.
MAX_SURVIVORS = 1500  # For one opcode, of the first vectors.
MAX_TRIED, MAX_OFFERED = 24, 6  # Of all the vectors.


@dataclass(frozen=True)
class Hits:
    """Uses of one instruction that have been right so far."""

    opcode: Opcode
    operands: OperandTuples
    immediates: Array | None = None
    solved: int | None = None  # The place of an operand that is a constant yet to be found.

    def take(self, chosen: Array | slice) -> Hits:
        immediates = None if self.immediates is None else self.immediates[chosen]
        return Hits(self.opcode, self.operands.take(chosen), immediates, self.solved)

    def all_operands(self, goal: Subgoal, arrays: list[Array]) -> list[Array]:
        if self.solved is None:
            return arrays if self.immediates is None else [*arrays, self.immediates]
        constant = self.opcode.operand_for(
            self.solved, goal.wanted[: len(arrays[0])], arrays[0], constant=True
        )
        return [*arrays, constant] if self.solved else [constant, *arrays]

    def passing(self, goal: Subgoal, arrays: list[Array]) -> list[Hits]:
        """Those, if any, that are right on the vectors for which `arrays` has their operands."""
        right = np.logical_and.reduce(
            goal.holds(self.opcode.run(*self.all_operands(goal, arrays)))
        ).nonzero()[0]
        return [self.take(right)] if len(right) else []

    def __len__(self) -> int:
        return len(self.operands.spent)


class Finisher:
    def __init__(self, goal: Subgoal, rarest: int) -> None:
        self.goal, self.bank, self.words = goal, goal.bank, goal.bank.words
        bank, vocabulary = self.bank, self.bank.vocabulary
        self._values = bank.values[:QUICK_VECTORS]
        results = min(len(set(each[:6].ravel().tolist())) for each in (bank.vectors.wanted, goal.wanted))
        # Where many vectors have the same result, it takes more of them to reject most candidates.
        self._lead = 1 if results == 6 else 2 if results > 3 else 6
        opcodes = [opcode for opcode in vocabulary.opcodes if vocabulary.rarity(opcode) <= rarest]
        if goal.is_branch:
            opcodes = bank.opcodes.branches
        else:
            is_flag = goal.holds(goal.wanted & self.words.one).all()
            opcodes = [opcode for opcode in opcodes if is_flag or not opcode.gives_flag]
        self._least = min(
            [bank.opcodes.least_cost, *(opcode.least_cost for opcode in opcodes if opcode.is_branch)]
        )
        self._left = goal.left() - self._least
        most = int(self._left.max()) + self._least
        self._opcodes = [opcode for opcode in opcodes if opcode.least_cost <= most]
        self._hits = self._find()

    def _affordable(self, operands: OperandTuples, cost: int) -> OperandTuples:
        """Those that leave enough for an instruction of this cost."""
        extra = (cost - self._least) // self._least * self._least
        return (
            operands.take((operands.spent + extra <= self._left[operands.uses]).nonzero()[0])
            if extra
            else operands
        )

    def _find(self) -> list[Hits]:
        bank, lengths, memo = self.bank, range(len(self.bank.levels)), dict[str, OperandTuples]()
        groups: dict[tuple[Shape, int], list[Opcode]] = {}
        for opcode in self._opcodes:
            groups.setdefault((opcode.shape, opcode.least_cost // self._least * self._least), []).append(
                opcode
            )
        found: list[Hits] = []
        for (shape, cost), opcodes in groups.items():
            operands = self._affordable(bank.operands(shape, lengths, self._left, memo), cost)
            found += self._scan(
                [opcode for opcode in opcodes if not opcode.field or opcode.has_count], operands
            )
            if shape == "unary":
                found += self._solve(
                    [(opcode, 1) for opcode in opcodes if opcode.field and not opcode.has_count], operands
                )
            elif shape in ("commutative", "ordered"):
                operands = self._affordable(
                    bank.operands("unary", lengths, self._left, memo), cost + self._least
                )
                places = (1,) if shape == "commutative" else (0, 1)
                found += self._solve([(opcode, place) for opcode in opcodes for place in places], operands)
        found = [hits.take(np.flatnonzero(self._slack(hits) >= 0)) for hits in found]
        return [hits for hits in found if len(hits)]

    def _counts(self, opcode: Opcode) -> Array:
        """The immediates that can give the wanted values, or the likely ones if that says nothing."""
        assert opcode.field is not None
        counts, wanted = (
            np.arange(1, 1 << opcode.field.bits, dtype=self.words.dtype),
            self.goal.wanted[:QUICK_VECTORS],
        )
        if opcode.invertible(0):
            possible = self.goal.holds(opcode.run(opcode.operand_for(0, wanted, counts[None]), counts)).all(0)
            if not possible.all():
                return counts[possible]
        return self.words.array(self.bank.vocabulary.immediates(opcode, RAREST - 2))

    def _scan(self, opcodes: Sequence[Opcode], operands: OperandTuples) -> Iterator[Hits]:
        total, lead = len(operands.spent), self._lead
        if not total:
            return
        tried = [(opcode, self._counts(opcode) if opcode.field else None) for opcode in opcodes]
        tried = [(opcode, counts) for opcode, counts in tried if counts is None or len(counts)]
        ends = np.cumsum([1 if counts is None else len(counts) for _, counts in tried]).tolist()
        starts, size = [0, *ends], _CHUNK // lead
        found: dict[int, list[Array]] = {}
        for start in range(0, total if tried else 0, size):
            arrays = [
                self._values[:lead].take(each[start : start + size], 1)[:, None] for each in operands.entries
            ]
            right = np.empty((lead, ends[-1], arrays[0].shape[-1]), bool)
            for (opcode, counts), first, end in zip(tried, starts, ends, strict=False):
                right[:, first:end] = self.goal.holds(
                    opcode.run(*arrays, *([] if counts is None else [counts[:, None]]))
                )
            rows, columns = np.divmod(np.flatnonzero(right.all(0)), right.shape[-1])
            cuts = np.searchsorted(rows, starts).tolist()
            for index, (first, end) in enumerate(pairwise(cuts)):
                if first < end:
                    found.setdefault(index, []).append(
                        (rows[first:end] - starts[index]) * total + columns[first:end] + start
                    )
        for index, parts in found.items():
            opcode, counts = tried[index]
            rows, columns = np.divmod(np.concatenate(parts), total)
            hits = Hits(opcode, operands.take(columns), None if counts is None else counts[rows])
            yield from self._passing(hits)

    def _solve(self, holes: Sequence[tuple[Opcode, int]], operands: OperandTuples) -> Iterator[Hits]:
        if not len(operands.spent):
            return
        lead = QUICK_VECTORS if len(operands.spent) < 200 else self._lead + 2
        first = [self._values[:lead].take(operands.entries[0], 1)]
        for opcode, place in holes:
            if opcode.invertible(place):
                for hits in Hits(opcode, operands, solved=place).passing(self.goal, first):
                    yield from self._passing(hits) if lead < QUICK_VECTORS else [hits]
            elif opcode.field:
                for immediate in self.bank.vocabulary.immediates(opcode, RAREST):
                    hits = Hits(opcode, operands, np.full(len(operands.spent), self.words.of(immediate)))
                    yield from hits.passing(self.goal, first)

    def _passing(self, hits: Hits) -> list[Hits]:
        return hits.passing(self.goal, [self._values.take(each, 1) for each in hits.operands.entries])

    def _slack(self, hits: Hits) -> Array:
        """What is left over, if a constant in a register takes one instruction."""
        cost = hits.opcode.least_cost - self._least * (hits.solved is None or hits.opcode.field is not None)
        return np.asarray(self._left[hits.operands.uses] - hits.operands.spent - cost)

    def _confirm(self, count: int, most: int) -> None:
        """Keep the hits that are right on this many vectors."""
        found = [
            hits.take(np.argsort(-self._slack(hits), kind="stable")[:most]) if len(hits) > 1 else hits
            for hits in self._hits
        ]
        entries = [each for hits in found for each in hits.operands.entries]
        if entries:
            values = self.bank.evaluate(np.concatenate(entries), count)
            arrays = iter(np.split(values, np.cumsum([len(each) for each in entries]), 1))
            self._hits = [
                right
                for hits in found
                for right in hits.passing(self.goal, [next(arrays) for _ in hits.operands.entries])
            ]

    def candidates(self) -> Iterator[Term]:
        """Terms that are right on all the vectors that there are now."""
        if sum(map(len, self._hits)) > 40:
            self._confirm(TELLING_VECTORS, MAX_SURVIVORS)
        self._confirm(len(self.bank.vectors), MAX_SURVIVORS // 10)
        ranked = [
            (-slack, index, place)
            for place, hits in enumerate(self._hits)
            for index, slack in enumerate(self._slack(hits)[:MAX_OFFERED].tolist())
        ]
        tried = (
            self._hits[place].take(slice(index, index + 1)) for _, index, place in sorted(ranked)[:MAX_TRIED]
        )
        return map(self.goal.term, islice(filter(None, map(self._term, tried)), MAX_OFFERED))

    def _term(self, hit: Hits) -> Term | None:
        opcode, operands = hit.opcode, [self.bank.term(int(each[0])) for each in hit.operands.entries]
        if hit.solved is None:
            return opcode.term(operands, 0 if hit.immediates is None else int(hit.immediates[0]))
        value = self._simplest_constant(hit)
        if opcode.field:
            return (
                opcode.term(operands, value) if opcode.field.holds(signed(value, self.words.width)) else None
            )
        if (_instructions(value, self.words.width) - 1) * self._least > self._slack(hit)[0]:
            return None
        constant = build(value, self.bank.opcodes.costs)[0] if value else const(0, self.words.width)
        return opcode.term([*operands, constant] if hit.solved else [constant, *operands])

    def _simplest_constant(self, hit: Hits) -> int:
        """Inversion gives one constant that works. Others that work too may cost less."""
        words, width, familiar = self.words, self.words.width, self.bank.vocabulary.numbers
        other = self.bank.evaluate(hit.operands.entries[0], len(self.bank.vectors))
        best = int(hit.all_operands(self.goal, [other])[hit.solved or 0][0, 0])
        low = (words.one << np.arange(width, dtype=words.dtype)) - words.one

        def plainness(value: int) -> tuple[int, int, int]:
            number = signed(value, width)
            return _instructions(value, width), familiar.get(number, RAREST), abs(number).bit_length()

        for _ in range(2):
            start = words.of(best)
            others = np.concatenate(
                [start & low, start | ~low, start & ~low, start + low & ~low, start | low]
            )
            others = np.unique(np.concatenate([others, words.array([best, *familiar])]))[None]
            for count in (QUICK_VECTORS, len(other)):
                operands = [other[:count], others][:: 1 if hit.solved else -1]
                others = others[:, self.goal.holds(hit.opcode.run(*operands)).all(0)]
            best = min(others[0].tolist(), key=plainness)
            if others.size == 1:
                break
        return best


def _instructions(value: int, width: int) -> int:
    """Roughly how many it takes to build a constant."""
    number = signed(value, width)
    if number == signed(value, 32):
        return (number != signed(value, 12)) + bool(value & mask(12))
    odd = number // (number & -number)
    return 2 if abs(odd) < 1 << 19 or value & value + 1 == 0 else 3 if abs(odd) < 1 << 31 else 4
