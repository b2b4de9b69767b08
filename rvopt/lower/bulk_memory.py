"""memcpy, memmove and memset: loads and stores where the size is known and it pays, and otherwise calls."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.builder import BlockBuilder, expand_effects
from rvopt.ir.effects import Effect, Intrinsic, Load, Store
from rvopt.ir.function import Branch, Edge, Function, Jump
from rvopt.midend.addresses import alignment_at, best_alignment, displaced, pieces, usable_alignment
from rvopt.midend.context import Context
from rvopt.rewrite.term import Term, compare, mask, resize

_NAMES = ("memcpy", "memmove", "memset")
_STORES_A_TRIP = 8


def lower_bulk_memory(function: Function, context: Context) -> Function:
    effects = [effect for block in function.blocks.values() for effect in block.effects]
    intrinsics = {effect.name for effect in effects if isinstance(effect, Intrinsic)}
    if intrinsics.isdisjoint(_NAMES):
        return function
    frameless = not context.slots and intrinsics.isdisjoint(("alloca", "varargs"))

    def expand(effect: Effect, builder: BlockBuilder) -> None:
        if not isinstance(effect, Intrinsic) or effect.name not in _NAMES:
            builder.add(effect)
        elif not _inline(effect, builder, context):
            arguments = (resize(operand, context.xlen) for operand in effect.operands)
            call = context.library_call(effect.name, None, *arguments)
            builder.add(replace(call, tail="may" if frameless else ""))

    return expand_effects(function, expand)


def _inline(effect: Intrinsic, builder: BlockBuilder, context: Context) -> bool:
    *operands, size = effect.operands
    if not size.is_const:
        return False
    pointers = [resize(each, context.xlen) for each in operands[: 1 if effect.name == "memset" else 2]]
    claims = zip(pointers, effect.aligns or (1, 1), strict=False)
    aligns = [best_alignment(pointer, claim, context) for pointer, claim in claims]
    align = usable_alignment(min(aligns), context)
    unit, most, rest = (
        min(align, context.word_bytes),
        context.costs.most_inline_stores(effect.name),
        size.value,
    )
    is_long = rest > most * unit or len(pieces(rest, align, context.word_bytes)) > most
    # A library routine cannot know that the memory is aligned, and the smallest ones go by bytes.
    is_for_library = context.for_size or context.options.constant_time or effect.name == "memmove" or unit < 4
    if is_long and is_for_library and not effect.inline:
        return False
    stride = unit * _STORES_A_TRIP
    if is_long and rest >= stride and not context.options.constant_time:
        covered, rest = rest - rest % stride, rest % stride
        loop, done, moving = context.label(), context.label(), [context.variable() for _ in pointers]
        builder.end(Jump(Edge(loop, tuple(pointers))))
        builder.start(loop, *moving)
        aligns = [min(each, stride) for each in aligns]
        builder.add(*_accesses(effect, moving, aligns, pieces(stride, unit, context.word_bytes), context))
        is_done = compare("eq", moving[0] + stride, displaced(pointers[0], covered))
        pointers, align = [pointer + stride for pointer in moving], unit
        builder.end(Branch(is_done, Edge(done), Edge(loop, tuple(pointers))))
        builder.start(done)
    builder.add(*_accesses(effect, pointers, aligns, pieces(rest, align, context.word_bytes), context))
    return True


def _accesses(
    effect: Intrinsic, pointers: list[Term], aligns: list[int], parts: list[tuple[int, int]], context: Context
) -> list[Effect]:
    def load(result: Term, offset: int, size: int) -> Effect:
        align = min(alignment_at(aligns[1], offset), size)
        return Load(result, displaced(pointers[1], offset), size, align, effect.volatile)

    def store(value: Term, offset: int, size: int) -> Effect:
        align = min(alignment_at(aligns[0], offset), size)
        return Store(displaced(pointers[0], offset), value, size, align, effect.volatile)

    if effect.name == "memset":
        width = 8 * parts[0][1] if parts else 8
        filled = resize(resize(effect.operands[1], 8), width) * (mask(width) // 255)
        return [store(filled, *part) for part in parts]
    # Copying two at a time keeps each store away from its load.
    run = max(len(parts), 1) if effect.name == "memmove" else 2
    accesses: list[Effect] = []
    for start in range(0, len(parts), run):
        values = {part: context.variable(8 * part[1]) for part in parts[start : start + run]}
        accesses += (load(value, *part) for part, value in values.items())
        accesses += (store(value, *part) for part, value in values.items())
    return accesses
