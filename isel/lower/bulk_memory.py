"""memcpy, memmove and memset: loads and stores when they are few, and otherwise calls."""

from __future__ import annotations

from dataclasses import replace

from isel.lower.addresses import best_alignment, displaced, pieces
from isel.lower.context import Context, Writer, expand_effects
from rewrite.function import Effect, Function, Intrinsic, Load, Store
from rewrite.term import Term, mask, resize

# The most stores that stand for a call: for speed, and for size. memmove holds them all in registers.
_MOST_STORES = {"memcpy": (16, 2), "memmove": (8, 2), "memset": (32, 4)}


def lower_bulk_memory(function: Function, context: Context) -> Function:
    frameless = (
        not context.slots
        and not function.variadic
        and not any(
            isinstance(effect, Intrinsic) and effect.name == "alloca"
            for block in function.blocks.values()
            for effect in block.effects
        )
        and not any(parameter.byval_size for parameter in function.parameters)
    )

    def expand(effect: Effect, writer: Writer) -> None:
        if not isinstance(effect, Intrinsic) or effect.name not in _MOST_STORES:
            writer.add(effect)
        elif (accesses := _inline(effect, context)) is not None:
            writer.add(*accesses)
        else:
            arguments = (resize(operand, context.xlen) for operand in effect.operands)
            call = context.library_call(effect.name, None, *arguments)
            writer.add(replace(call, tail="may" if frameless else ""))

    return expand_effects(function, expand)


def _inline(effect: Intrinsic, context: Context) -> list[Effect] | None:
    to, source, size = effect.operands
    most = _MOST_STORES[effect.name][context.for_size]
    if not size.is_const or size.value > most * context.word_bytes:
        return None
    pointers = (to,) if effect.name == "memset" else (to, source)
    claims = effect.aligns or (1, 1)
    align = min(best_alignment(*pair, context) for pair in zip(pointers, claims, strict=False))
    parts = pieces(size.value, align, context.word_bytes)
    if len(parts) > most:
        return None

    def store(value: Term, offset: int, size: int) -> Store:
        return Store(displaced(to, offset), value, size, size, effect.volatile)

    if effect.name == "memset":
        width = 8 * parts[0][1] if parts else 8
        filled = resize(resize(source, 8), width) * (mask(width) // 255)
        return [store(filled, *part) for part in parts]
    loads = [
        Load(context.variable(8 * size), displaced(source, offset), size, size, effect.volatile)
        for offset, size in parts
    ]
    stores = [store(load.result, *part) for load, part in zip(loads, parts, strict=True)]
    # Copying two at a time keeps each store away from its load.
    run = most if effect.name == "memmove" else 2
    return [
        step for at in range(0, len(parts), run) for step in (*loads[at : at + run], *stores[at : at + run])
    ]
