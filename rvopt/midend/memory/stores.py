"""Store merging: adjacent stores become one, where the address is aligned and the value costs no more."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.effects import Effect, Store
from rvopt.ir.function import Function
from rvopt.isel.constants import price
from rvopt.midend.addresses import split_offset, usable_alignment
from rvopt.midend.context import Context
from rvopt.rewrite.term import Term, apply, mask, signed


def merge_stores(function: Function, context: Context) -> Function:
    blocks = {
        label: replace(block, effects=_merged(block.effects, context))
        for label, block in function.blocks.items()
    }
    return replace(function, blocks=blocks)


def _merged(effects: tuple[Effect, ...], context: Context) -> tuple[Effect, ...]:
    kept: dict[int, Effect] = {}
    # The latest stores, which have one base and no byte in common, by their offsets; and those bytes.
    base, run, written = None, dict[int, tuple[int, Store]](), set[int]()
    for index, effect in enumerate(effects):
        if not isinstance(effect, Store) or effect.volatile:
            base, kept[index] = None, effect
            continue
        here, offset = split_offset(effect.address)
        if here is not base or not written.isdisjoint(range(offset, offset + effect.size)):
            base, run, written = here, {}, set()
        written.update(range(offset, offset + effect.size))
        while True:
            before, after = run.get(offset - effect.size), run.get(offset + effect.size)
            if before and (both := _pair(before[1], effect, context)):
                offset -= effect.size
                del kept[run.pop(offset)[0]]
            elif after and (both := _pair(effect, after[1], context)):
                del kept[run.pop(offset + effect.size)[0]]
            else:
                break
            effect = both
        kept[index], run[offset] = effect, (index, effect)
    return tuple(kept.values())


def _pair(low: Store, high: Store, context: Context) -> Store | None:
    if low.size != high.size or 2 * low.size > min(usable_alignment(low.align, context), context.word_bytes):
        return None
    value = _joined(low.value, high.value, 8 * low.size, context)
    return None if value is None else replace(low, value=value, size=2 * low.size)


def _joined(low: Term, high: Term, bits: int, context: Context) -> Term | None:
    if low.is_const and high.is_const:
        values = {signed(low.value, bits), signed(high.value, bits)}
        both = signed(high.value << bits | low.value & mask(bits), 2 * bits)
        apart = sum(price(each, context.costs) for each in values) + context.costs.of("sw")
        return context.word(both) if price(both, context.costs) <= apart else None
    whole, start = (low.args[0], low.args[1].value) if low.op == "lshr" and low.args[1].is_const else (low, 0)
    return low if start + bits < low.width and high is apply("lshr", whole, start + bits) else None
