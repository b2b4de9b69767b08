"""Instructions that put scalars and other vectors' lanes in a vector. The caller proves them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

from rvopt.isel.riscv.pool import pool_symbol
from rvopt.isel.riscv.vector.unit import Unit, power_of_two
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.lanes import bit_count, lane, recut
from rvopt.rewrite.term import Term, apply, compare, concat, const, mask, resize, select, signed, symbol

Picks = Sequence[
    Term | None
]  # For each lane a scalar, `lane(vector, index)`, or None where anything will do.
_INSERT_COST = 3  # Instructions to put a scalar in some lanes; sliding one in takes one.


def instruction(key: str, like: Term, *operands: Term) -> Term:
    return Term(f"rv.{key}", like.width, operands, lanes=like.lanes)


def view(vector: Term, width: int, lanes: int) -> Term:
    source = vector.args[0] if vector.op == "view" else vector
    return (
        source
        if (source.width, source.lanes) == (width, lanes)
        else Term("view", width, (source,), lanes=lanes)
    )


def _source(pick: Term) -> Term | None:
    return pick.args[0] if pick.op == "extract" else None


def _wanted(picks: Picks) -> dict[int, Term]:
    return {at: pick for at, pick in enumerate(picks) if pick is not None}


def _offset(picks: Picks) -> int | None:
    """How far down these lanes move, if they are all one vector's and move alike."""
    moves = {
        (_source(pick), _source(pick) and pick.args[1].value - at) for at, pick in _wanted(picks).items()
    }
    offset = moves.pop()[1] if len(moves) == 1 else None
    return offset if isinstance(offset, int) else None


class Mover:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit

    def _number(self, value: int) -> Term:
        return const(value, self.unit.xlen)

    # From vectors to scalars.

    def slid(self, vector: Term, offset: Term | int) -> Term:
        amount = self._number(offset) if isinstance(offset, int) else offset
        return instruction("vslidedown", vector, vector, amount) if offset else vector

    def first(self, vector: Term) -> Term:
        if vector.width <= self.unit.xlen:
            return Term("rv.vmv_x", vector.width, (vector,))
        halves = view(vector, self.unit.xlen, 2)
        return concat(self.first(self.slid(halves, 1)), self.first(halves))

    def lane_at(self, vector: Term, index: Term | int) -> Term:
        if vector.width > 1:
            return self.first(self.slid(vector, index))
        if isinstance(index, int) and vector.lanes <= self.unit.word:
            return resize(apply("lshr", self.integer([vector]), index), 1)
        return resize(self.lane_at(resize(vector, 8), index), 1)

    def scalar(self, pick: Term) -> Term:
        return self.lane_at(pick.args[0], pick.args[1].value) if _source(pick) else pick

    def _as_words(self, bits: int) -> tuple[int, int]:
        width = min(self.unit.word, power_of_two(max(bits, 8)))
        return width, -(-bits // width)

    def integer(self, vectors: Sequence[Term]) -> Term:
        """Their bits, end to end."""
        total, start, parts = sum(map(bit_count, vectors)), 0, []
        for vector in vectors:
            words = view(vector, *self._as_words(bit_count(vector)))
            (bits,) = recut([self.lane_at(words, at) for at in range(words.lanes)], bit_count(vector), 1)
            parts.append(resize(bits, total) << start if start else resize(bits, total))
            start += bits.width
        return reduce(or_, parts)

    # From scalars and vectors to vectors.

    def from_integer(self, whole: Term, start: int, width: int, lanes: int) -> Term:
        """The vector whose bits are an integer's, from bit `start`."""
        low = fold(apply("lshr", whole, start)) if start else whole
        word, count = self._as_words(width * lanes)
        words = recut([low], word, count)
        return view(self._single(words[0]) if count == 1 else self.build(words, word), width, lanes)

    def _single(self, scalar: Term) -> Term:
        return Term("rv.vmv_s", scalar.width, (scalar,), lanes=1)

    def build(self, picks: Picks, width: int) -> Term:
        wanted = _wanted(picks)
        if not wanted:
            return const(0, width, len(picks))
        if all(pick.is_const for pick in wanted.values()):
            return self._constant({at: pick.value for at, pick in wanted.items()}, width, len(picks))
        offset = _offset(picks)
        if width == 1 and offset != 0:
            return compare("ne", self.build([pick and self._as_byte(pick) for pick in picks], 8), 0)
        if offset is not None:
            return self._moved(next(iter(wanted.values())).args[0], offset, len(picks))
        if not any(map(_source, wanted.values())):
            return self._of_scalars(picks, width)
        return (
            self._with_one_scalar(picks, width)
            or self._interleaved(picks, width)
            or self._of_vectors(picks, width)
        )

    def _as_byte(self, pick: Term) -> Term:
        return lane(resize(pick.args[0], 8), pick.args[1].value) if _source(pick) else fold(resize(pick, 8))

    def _constant(self, values: dict[int, int], width: int, lanes: int) -> Term:
        (start, first), *others = values.items()
        if all(value == first for _, value in others):
            return const(first, width, lanes)
        step = signed(others[0][1] - first, width) // (others[0][0] - start)
        is_linear = all(first + step * (at - start) - value & mask(width) == 0 for at, value in others)
        if width > 1 and is_linear and abs(step).bit_count() == 1:
            scaled = Term("rv.vid", width, lanes=lanes) << abs(step).bit_length() - 1
            base = scaled.like(first - step * start)
            return base - scaled if step < 0 else scaled + base
        bits = sum(value << at * width for at, value in values.items())
        if width * lanes <= min(self.unit.word, 32) or width == 1:
            return self.from_integer(const(bits, width * lanes), 0, width, lanes)
        return Term(
            "rv.vle", width, (symbol(pool_symbol(bits, width * lanes // 8), self.unit.xlen),), lanes=lanes
        )

    def _moved(self, source: Term, offset: int, lanes: int) -> Term:
        if offset >= 0:
            return view(self.slid(source, offset), source.width, lanes)
        fitted = view(source, source.width, lanes)
        return instruction("vslideup", fitted, fitted, self._number(-offset))

    def _of_scalars(self, picks: Picks, width: int) -> Term:
        if width > self.unit.xlen:
            halves = [
                half for pick in picks for half in (recut([pick], width // 2, 2) if pick else [None] * 2)
            ]
            return view(self.build(halves, width // 2), width, len(picks))
        wanted = _wanted(picks)
        distinct = dict.fromkeys(wanted.values())
        first = next(iter(distinct))
        result = (
            const(first.value, width, len(picks))
            if first.is_const
            else Term("splat", width, (first,), lanes=len(picks))
        )
        if len(distinct) == 1:
            return result
        start = next(at for at, pick in wanted.items() if pick is not first)
        kinds = {None if pick.is_const else pick for pick in distinct}
        if len(picks) - start > _INSERT_COST * (len(kinds) - 1):
            return self._in_layers(
                picks, width, [None if pick.is_const else pick for pick in wanted.values()]
            )
        for pick in picks[start:]:
            result = instruction("vslide1down", result, result, pick or const(0, width))
        return result

    def _with_one_scalar(self, picks: Picks, width: int) -> Term | None:
        """Where it goes at one end."""
        scalars = [(at, pick) for at, pick in _wanted(picks).items() if not _source(pick)]
        if len(scalars) != 1 or width > self.unit.xlen:
            return None
        ((at, scalar),) = scalars
        if at == 0 and _offset(picks[1:]) == 0:
            rest = self.build([*picks[1:], None], width)
            return instruction("vslide1up", rest, rest, scalar)
        if at == 0:
            rest = self.build([None, *picks[1:]], width)
            return instruction("vmv_s", rest, scalar, rest)
        if at == len(picks) - 1 and _offset(picks[:-1]) == 1:
            rest = self.build([None, *picks[:-1]], width)
            return instruction("vslide1down", rest, rest, scalar)
        return None

    def _interleaved(self, picks: Picks, width: int) -> Term | None:
        halves = picks[::2], picks[1::2]
        if len(picks) % 2 or len(picks) < 4 or 2 * width > self.unit.elen or None in map(_offset, halves):
            return None
        even, odd = (resize(self.build(half, width), 2 * width) for half in halves)
        return view(even | odd << width, width, len(picks))

    def _of_vectors(self, picks: Picks, width: int) -> Term:
        wanted = _wanted(picks)
        sources = [_source(pick) for pick in wanted.values()]
        if len(set(sources)) > 1:
            return self._in_layers(picks, width, sources)
        source, indices = wanted[min(wanted)].args[0], {at: pick.args[1].value for at, pick in wanted.items()}
        whole = view(source, width, max(len(picks), source.lanes))
        if len(set(indices.values())) == 1:
            everywhere = instruction("vrgather", whole, whole, self._number(max(indices.values())))
            return view(everywhere, width, len(picks))
        for stride in (2, 4, 8):
            starts = {index - stride * at for at, index in indices.items()}
            if len(starts) == 1 and 0 <= min(starts) < stride and self.unit.fits(width * stride, len(picks)):
                return resize(
                    apply("lshr", view(source, width * stride, len(picks)), width * min(starts)), width
                )
        offsets = [index - at for at, index in indices.items()]
        if len(set(offsets)) == 2 and offsets == sorted(offsets, reverse=True):
            return self._in_layers(picks, width, offsets)
        order = self._constant(indices, width, whole.lanes)
        return view(instruction("vrgather", whole, whole, order), width, len(picks))

    def _in_layers(self, picks: Picks, width: int, kinds: Sequence[Term | int | None]) -> Term:
        """Each kind of pick is built by itself, and laid over those before it."""
        layers: dict[Term | int | None, dict[int, Term]] = {}
        for kind, (at, pick) in zip(kinds, _wanted(picks).items(), strict=True):
            layers.setdefault(kind, {})[at] = pick
        # Scalars come last, as a merge takes a scalar only for the lanes that it changes.
        first, *others = sorted(
            layers.values(), key=lambda each: not _source(each[min(each)]) and len(picks) - len(each)
        )
        result, filled = self.build([first.get(at) for at in range(len(picks))], width), list(first)
        for layer in others:
            start = min(layer)
            moved = [layer.get(start + at) for at in range(len(picks))]
            if start > max(filled) and _source(layer[start]) and _offset(moved) != start:
                result = instruction(
                    "vslideup", result, self.build(moved, width), self._number(start), result
                )
            else:
                chosen = self._constant(
                    dict(sorted((dict.fromkeys(filled, 0) | dict.fromkeys(layer, 1)).items())), 1, len(picks)
                )
                result = select(
                    chosen, self.build([layer.get(at) for at in range(len(picks))], width), result
                )
            filled += layer
        return result
