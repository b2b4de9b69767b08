"""Store merging: adjacent stores become one, where the address is aligned and the value costs no more."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from rvopt.ir.effects import Effect, Load, Store
from rvopt.ir.function import Function
from rvopt.isel.constants import price
from rvopt.midend.addresses import split_offset, usable_alignment
from rvopt.midend.context import Context
from rvopt.midend.memory.overlap import Overlaps
from rvopt.midend.split_edges import use_counts
from rvopt.rewrite.term import Term, apply, const, mask, signed

_LONGEST_RUN = 16  # Of the stores that may pass a load.


def merge_stores(function: Function, context: Context) -> Function:
    @cache
    def uses() -> Counter[Term]:
        return use_counts(function)

    blocks = {
        label: replace(block, effects=_Merger(context, uses).merged(block.effects))
        for label, block in function.blocks.items()
    }
    return replace(function, blocks=blocks)


class _Merger:
    def __init__(self, context: Context, uses: Callable[[], Counter[Term]]) -> None:
        self._context, self._uses = context, uses
        # The values that are bytes of memory and no more. `merge_loads` joins the loads of a joined one.
        self._loaded: dict[Term, Load] = {}

    def merged(self, effects: tuple[Effect, ...]) -> tuple[Effect, ...]:
        kept: dict[int, Effect] = {}
        # The latest stores, which have one base and no byte in common, by their offsets; and those bytes.
        base, run, written, overlaps = None, dict[int, tuple[int, Store]](), set[int](), Overlaps()
        for index, effect in enumerate(effects):
            overlaps.add(effect)
            if isinstance(effect, Load) and not effect.volatile:
                self._loaded[effect.result] = kept[index] = effect
                run = {
                    at: each
                    for at, each in list(run.items())[-_LONGEST_RUN:]
                    if not overlaps.may(each[1], effect)
                }
                continue
            if not isinstance(effect, Store) or effect.volatile:
                base, kept[index], self._loaded = None, effect, {}
                continue
            if effect.value.is_const:  # The shortest with these low bits.
                effect = replace(
                    effect,
                    value=const(
                        signed(effect.value.value, min(8 * effect.size, effect.value.width)),
                        effect.value.width,
                    ),
                )
            effect = replace(effect, align=overlaps.alignment(effect))
            here, offset = split_offset(effect.address)
            if here is not base or not written.isdisjoint(range(offset, offset + effect.size)):
                base, run, written = here, {}, set()
            written.update(range(offset, offset + effect.size))
            while True:
                before, after = run.get(offset - effect.size), run.get(offset + effect.size)
                if before and (both := self._pair(before[1], effect)):
                    offset -= effect.size
                    del kept[run.pop(offset)[0]]
                elif after and (both := self._pair(effect, after[1])):
                    del kept[run.pop(offset + effect.size)[0]]
                else:
                    break
                effect = both
            kept[index], run[offset] = effect, (index, effect)
        return tuple(kept.values())

    def _may_double(self, access: Load | Store) -> bool:
        return 2 * access.size <= min(usable_alignment(access.align, self._context), self._context.word_bytes)

    def _pair(self, low: Store, high: Store) -> Store | None:
        if low.size != high.size or not self._may_double(low):
            return None
        value = self._copied(low, high) or _joined(low.value, high.value, 8 * low.size, self._context)
        return None if value is None else replace(low, value=value, size=2 * low.size)

    def _copied(self, low: Store, high: Store) -> Term | None:
        lower, upper = self._loaded.get(low.value), self._loaded.get(high.value)
        if not lower or not upper or lower.signed or not lower.size == upper.size == low.size:
            return None
        is_adjacent = split_offset(upper.address) == split_offset(lower.address + lower.size)
        if (
            not is_adjacent
            or not self._may_double(lower)
            or max(self._uses()[low.value], self._uses()[high.value]) > 1
        ):
            return None
        value = low.value | high.value << 8 * low.size
        self._loaded[value] = replace(lower, size=2 * lower.size, signed=upper.signed)
        return value


def _joined(low: Term, high: Term, bits: int, context: Context) -> Term | None:
    if low.is_const and high.is_const:
        values = {signed(low.value, bits), signed(high.value, bits)}
        both = signed(high.value << bits | low.value & mask(bits), 2 * bits)
        apart = sum(price(each, context.costs) for each in values) + context.costs.of("sw")
        return context.word(both) if price(both, context.costs) <= apart else None
    whole, start = (low.args[0], low.args[1].value) if low.op == "lshr" and low.args[1].is_const else (low, 0)
    return low if start + bits < low.width and high is apply("lshr", whole, start + bits) else None
