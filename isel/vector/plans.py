"""The instructions for each operation that crosses lanes, proved before they are used."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import accumulate
from operator import mul

from rvopt.isel.riscv.vector.table import rows
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.isel.vector.crossing import IDEMPOTENT, LaneMeanings, claims
from rvopt.isel.vector.moves import Mover, instruction, view
from rvopt.rewrite.claim import Claim
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.lanes import combined, indexed, lane
from rvopt.rewrite.operators import CROSS_LANE
from rvopt.rewrite.term import Term, apply, compare, const, resize, select, substitute, var, variables

_EFFORT = 20
_ON_BITS = {"add": "xor", "mul": "and", "umin": "and", "smax": "and", "umax": "or", "smin": "or"}


def is_move(term: Term) -> bool:
    """Whether each of its lanes is a scalar, or a lane that is known when compiling."""
    return term.op in ("splat", "lanes", "shuffle") or (
        term.op in ("extract", "insert") and term.args[-1].is_const
    )


def crosses_lanes(term: Term) -> bool:
    """A count of a mask's bits is among them."""
    whole = term.args[0] if term.op == "popcount" and not term.lanes else term
    is_count = whole.op == "bitcast" and whole.args[0].width == 1 and whole.args[0].lanes > 0
    return term.op in CROSS_LANE or is_count


@dataclass(frozen=True)
class Crossing:
    """A source operation over variables, and the lanes in each piece of those and of the result."""

    source: Term
    layouts: tuple[tuple[Term, tuple[int, ...]], ...]
    sizes: tuple[int, ...]
    unit: Unit

    @cached_property
    def pieces(self) -> dict[Term, list[Term]]:
        return {
            whole: [var(f"{whole.name}.{index}", whole.width, size) for index, size in enumerate(sizes)]
            for whole, sizes in self.layouts
        }

    @cached_property
    def plan(self) -> list[Term]:
        return _Planner(self.pieces, self.unit).plan(self.source, self.sizes)

    def claims(self) -> list[Claim]:
        return claims(self.source, self.pieces, self.plan)


@lru_cache(maxsize=1 << 10)
def _status(left: Term, right: Term, given: Term) -> str:
    from rvopt.verify.prove import prove

    return prove(left, right, given, _EFFORT).status


@lru_cache(maxsize=1 << 10)
def proved(crossing: Crossing) -> Crossing:
    for claim in crossing.claims():
        if claim.left is not claim.right:
            # Most lanes differ only in their names, and so share one proof.
            sides = claim.left, claim.right, claim.given
            names = {each: var(f"x{index}", each.width) for index, each in enumerate(variables(*sides))}
            if (status := _status(*(substitute(side, names) for side in sides))) != "proved":
                raise UnsupportedError(
                    f"the instructions for {crossing.source.op} on {claim.widths} are {status}"
                )
    return crossing


class _Planner:
    def __init__(self, pieces: Mapping[Term, list[Term]], unit: Unit) -> None:
        self.pieces, self.unit, self.mover = pieces, unit, Mover(unit)
        picks = {
            whole: [lane(part, at) for part in parts for at in range(part.lanes)]
            for whole, parts in pieces.items()
        }
        self.picks = LaneMeanings(picks).of

    def plan(self, term: Term, sizes: Sequence[int]) -> list[Term]:
        spans = list(zip(accumulate(sizes, initial=0), sizes, strict=False))
        if term.op == "reduce":
            return [self._reduce(term)]
        if term.op == "popcount":
            return [self._count(term)]
        if term.op == "bitcast" and variables(term):
            return self._bitcast(term, spans)
        if term.op == "extract" and not is_move(term):
            return [self._extract(self.pieces[term.args[0]], term.args[1])]
        if term.op == "insert" and not is_move(term):
            parts = zip(self.pieces[term.args[0]], spans, strict=True)
            return [self._insert(term, part, start) for part, (start, _) in parts]
        picks = self.picks(term)
        if not term.lanes:
            return [self.mover.scalar(picks[0])]
        return [self.mover.build(picks[start : start + size], term.width) for start, size in spans]

    def _extract(self, parts: list[Term], index: Term) -> Term:
        if len(parts) == 1:
            return self.mover.lane_at(parts[0], index)
        size = parts[0].lanes
        lanes = [self.mover.lane_at(part, index & size - 1) for part in parts]
        return indexed(lanes, apply("lshr", index, size.bit_length() - 1))

    def _insert(self, term: Term, part: Term, start: int) -> Term:
        _, value, index = term.args
        width, index = min(max(term.width, 8), self.unit.word), index - start if start else index
        numbers = Term("rv.vid", width, lanes=part.lanes)
        chosen = compare("eq", numbers, self.mover.build([resize(index, width)] * part.lanes, width))
        if term.lanes > 1 << width:
            chosen &= self.mover.build([compare("ult", index, part.lanes)] * part.lanes, 1)
        return select(chosen, self.mover.build([value] * part.lanes, term.width), part)

    def _bitcast(self, term: Term, spans: list[tuple[int, int]]) -> list[Term]:
        source, width = term.args[0], term.width
        while source.op == "bitcast":
            source = source.args[0]
        parts = self.pieces.get(source, [])
        if len(parts) == len(spans) == 1:
            return [view(parts[0], width, term.lanes)]
        old = source.width
        if parts and spans and min(old, width) > 1 and all(size * width % old == 0 for _, size in spans):
            chunks = (
                self.picks(source)[start * width // old :][: size * width // old] for start, size in spans
            )
            return [view(self.mover.build(each, old), width, len(each) * old // width) for each in chunks]
        whole = self.mover.integer(parts) if parts else source
        return [self.mover.from_integer(whole, start * width, width, size) for start, size in spans] or [
            whole
        ]

    def _reduce(self, term: Term) -> Term:
        source, op, width = term.args[0], term.name, term.width
        if source.args:
            return self._folded(f"{op} {source.op}", self.pieces[source.args[0]], width)
        op = _ON_BITS.get(op, op) if width == 1 else op
        alike: dict[int, list[Term]] = {}
        for part in self.pieces[source]:
            alike.setdefault(part.lanes, []).append(part)
        parts = [combined(op, each) for each in alike.values()]
        if width == 1:
            return combined(op, [self._of_mask(op, part) for part in parts])
        if op == "mul":
            products = [self._product(part) for part in parts]
            return self.mover.first(reduce(mul, [view(each, width, products[0].lanes) for each in products]))
        return self._folded(op, parts, width)

    def _count(self, term: Term) -> Term:
        parts = self.pieces[term.args[0].args[0]]
        counts = [Term("rv.vcpop", self.unit.xlen, (part,)) for part in parts]
        return resize(combined("add", counts), term.width)

    def _of_mask(self, op: str, part: Term) -> Term:
        count = Term("rv.vcpop", self.unit.xlen, (~part if op == "and" else part,))
        return resize(count, 1) if op == "xor" else compare("eq" if op == "and" else "ne", count, 0)

    def _folded(self, reduces: str, parts: list[Term], width: int) -> Term:
        key = next(row.key for row in rows().values() if row.reduces == reduces)
        one_lane = const(0, width, 1)
        result = parts[0] if reduces in IDEMPOTENT else instruction("vmv_s", one_lane, const(0, width))
        for part in parts:
            result = instruction(key, one_lane, part, result)
        return self.mover.first(result)

    def _product(self, part: Term) -> Term:
        """In the first lane."""
        length, left_over = part.lanes, []
        while length > 1:
            left_over += [self.mover.slid(part, length - 1)] * (length % 2)
            length //= 2
            part *= self.mover.slid(part, length)
        return reduce(mul, left_over, part)
