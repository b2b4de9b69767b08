"""Evaluation on edge and random values: it refutes most wrong claims, and suggests which terms are equal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from random import Random

from rvopt.rewrite.operators import PRIMITIVES
from rvopt.rewrite.term import Term, mask, postorder
from rvopt.verify.conditions import Interval, intervals, literals
from rvopt.verify.goal import UNDECIDED, Goal, Verdict

Column = tuple[int, ...]


@lru_cache(maxsize=4096)
def _column(seed: int, width: int, count: int, bounds: Interval | None, notable: tuple[int, ...]) -> Column:
    random = Random(seed)
    least, most = bounds or (0, mask(width))
    edges = (0, 1, -1, 2, 1 << width - 1, mask(width - 1), least, most, most - 1, *notable)
    values = []
    for row in range(count):
        # Inputs share the kind in the first rows, so that they are all small or all at an edge together.
        kind = row % 6 if row < count // 2 else random.randrange(6)
        if kind < 2:
            value = random.getrandbits(width)
        elif kind == 2:
            value = random.choice(edges)
        elif kind == 3:
            value = random.randrange(-4, 2 * width) >> random.randrange(4)
        elif kind == 4:
            value = random.getrandbits(random.randint(1, width)) * random.choice((1, 1, -1))
        else:
            value = random.choice((1 << random.randrange(width), random.choice(edges))) + random.randint(
                -1, 1
            )
        if least <= most and not least <= value <= most:
            value = least + value % (most - least + 1)
        values.append(value & mask(width))
    return tuple(values)


class Samples:
    """The values of terms in `count` fixed trials."""

    def __init__(
        self, count: int, bounds: Mapping[Term, Interval] | None = None, notable: Sequence[int] = ()
    ) -> None:
        self._count = count
        self._bounds = {} if bounds is None else bounds
        self._notable = tuple(notable)
        self._inputs = 0
        self._columns: dict[Term, Column] = {}

    def of(self, term: Term) -> Column:
        if term not in self._columns:
            for each in postorder([term], self._columns):
                self._columns[each] = self._compute(each)
        return self._columns[term]

    def _compute(self, term: Term) -> Column:
        if term.is_const:
            return (term.value,) * self._count
        if not term.args:
            self._inputs += 1
            return _column(self._inputs, term.width, self._count, self._bounds.get(term), self._notable)
        meaning, kept = partial(PRIMITIVES[term.op], term.args[-1].width), mask(term.width)
        return tuple([value & kept for value in map(meaning, *[self._columns[arg] for arg in term.args])])


def by_samples(goal: Goal, count: int, thorough: bool = False) -> Verdict:
    notable = [term.value for term in goal.terms if term.is_const] if thorough else []
    samples = Samples(count, intervals(literals(goal.given)), notable)
    rows = zip(samples.of(goal.left), samples.of(goal.right), samples.of(goal.given), strict=True)
    wrong = [
        [samples.of(term)[row] for term in goal.inputs]
        for row, (left, right, given) in enumerate(rows)
        if given and left != right
    ]
    return (
        goal.tested(min(wrong, key=lambda values: sum(map(int.bit_length, values)))) if wrong else UNDECIDED
    )
