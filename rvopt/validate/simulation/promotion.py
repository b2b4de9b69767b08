"""Makes values of the source's slots whose addresses do not escape. It is written apart from mem2reg."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import reduce
from itertools import pairwise

from rvopt.ir.cfg import successors
from rvopt.ir.effects import Effect, Intrinsic, Load, Store
from rvopt.ir.function import Function, edges, map_block_operands, map_operands
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, apply, concat, const, mask, postorder, resize, transform
from rvopt.validate.machine import normalized, split_sum
from rvopt.validate.simulation.order import Order
from rvopt.validate.simulation.ssa import Places, SsaBuilder
from rvopt.validate.subject import BULK

_MOST_ROUNDS = 4  # Promoting a pointer may show that what it points to does not escape.


def promoted(function: Function, wanted: Collection[int]) -> Function:
    """Those of the wanted slots that can be. What nothing wrote is zero, one of the allowed values."""
    for number in range(_MOST_ROUNDS if wanted else 0):
        done: dict[Term, Term] = {}
        function = map_operands(function, lambda term, done=done: transform(term, normalized, done))  # type: ignore[misc]
        if not (cuts := _private(function, wanted)):
            break
        function = _Promotion(function, cuts, number).run()
    return function


def _accesses(effect: Effect) -> list[tuple[Term, int]]:
    """Their addresses are its first operands."""
    if isinstance(effect, Load | Store) and not effect.volatile:
        return [(effect.address, effect.size)]
    if (
        isinstance(effect, Intrinsic)
        and effect.name in BULK
        and not effect.volatile
        and effect.operands[2].is_const
    ):
        return [(each, effect.operands[2].value) for each in effect.operands[: 1 + (effect.name != "memset")]]
    return []


def _private(function: Function, wanted: Collection[int]) -> dict[Term, list[int]]:
    """For each such slot, the offsets at which its pieces start and end."""
    cuts: dict[Term, set[int]] = {}
    escaping: list[Term] = []
    for block in function.blocks.values():
        for effect in block.effects:
            escaping += effect.uses[len(accesses := _accesses(effect)) :]
            for address, size in accesses:
                base, offset = split_sum(address)
                if (
                    base.op == "slot"
                    and base.value in wanted
                    and 0 <= offset <= function.slots[base.value].size - size
                ):
                    words = range(-(-offset // (word := base.width // 8)) * word, offset + size, word)
                    cuts.setdefault(base, set()).update(
                        (offset, offset + size), words if isinstance(effect, Intrinsic) else ()
                    )
                else:
                    escaping.append(address)
        escaping += (
            *block.terminator.uses,
            *(each for edge in edges(block.terminator) for each in edge.arguments),
        )
    escaped = set(postorder(escaping))
    return {base: sorted(offsets) for base, offsets in cuts.items() if base not in escaped}


class _Promotion:
    def __init__(self, function: Function, cuts: dict[Term, list[int]], number: int) -> None:
        self._function, self._cuts, self._number = function, cuts, number
        self._order = Order(successors(function))
        first: Places = {
            (number, base.value, start): const(0, 8 * (end - start))
            for base, offsets in cuts.items()
            for start, end in pairwise(offsets)
        }
        self._ssa = SsaBuilder(self._order, first)
        self._loaded: dict[Term, Term] = {}

    def run(self) -> Function:
        for label in self._order.labels:
            block, places = self._function.blocks[label], self._ssa.start(label, lambda _: False)
            effects = tuple(each for effect in block.effects for each in self._effect(effect, places))
            self._ssa.end(label, map_block_operands(replace(block, effects=effects), self._current), places)
        return replace(self._function, blocks=self._ssa.finish((), dict.get))

    def _current(self, term: Term) -> Term:
        return transform(term, normalized, self._loaded)

    def _pieces(self, address: Term, size: int) -> list[tuple[tuple[int, int, int], int, int]]:
        """The place, the offset within the access and the size of each. None if the slot is not private."""
        base, offset = split_sum(address)
        return [
            ((self._number, base.value, start), start - offset, end - start)
            for start, end in pairwise(self._cuts.get(base, ()))
            if offset <= start < offset + size
        ]

    def _read(self, address: Term, size: int, places: Places) -> Term:
        return reduce(
            lambda x, y: fold(concat(y, x)), [places[each] for each, _, _ in self._pieces(address, size)]
        )

    def _write(self, address: Term, value: Term, places: Places) -> None:
        for place, at, size in self._pieces(address, value.width // 8):
            places[place] = fold(resize(fold(apply("lshr", value, 8 * at)) if at else value, 8 * size))

    def _effect(self, effect: Effect, places: Places) -> Iterator[Effect]:
        if not any(split_sum(address)[0] in self._cuts for address, _ in _accesses(effect)):
            yield effect
        elif isinstance(effect, Load):
            value = self._read(effect.address, effect.size, places)
            self._loaded[effect.result] = fold(
                resize(value, effect.result.width, "sext" if effect.signed else "zext")
            )
        elif isinstance(effect, Store):
            self._write(effect.address, fold(resize(self._current(effect.value), 8 * effect.size)), places)
        elif isinstance(effect, Intrinsic) and effect.operands[2].value:
            yield from self._copy(effect, places)

    def _copy(self, effect: Intrinsic, places: Places) -> Iterator[Effect]:
        (to, source, length), aligns = effect.operands, effect.aligns or (1, 1)
        size = length.value
        if effect.name == "memset":
            value = fold(fold(resize(resize(self._current(source), 8), 8 * size)) * (mask(8 * size) // 255))
        elif self._pieces(source, size):
            value = self._read(source, size, places)
        else:
            yield Load(value := self._ssa.variable(f"copy {self._number}", 8 * size), source, size, aligns[1])
        if self._pieces(to, size):
            self._write(to, value, places)
        else:
            yield Store(to, value, size, aligns[0])
