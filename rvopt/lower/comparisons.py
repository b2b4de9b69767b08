"""memcmp and bcmp of a few bytes: loads and branches in the place of the call."""

from __future__ import annotations

from rvopt.ir.builder import BlockBuilder, expand_effects
from rvopt.ir.effects import Call, Effect, Load
from rvopt.ir.function import Branch, Edge, Function, Jump
from rvopt.midend.addresses import best_alignment, displaced, pieces, split_offset, usable_alignment
from rvopt.midend.context import Context
from rvopt.rewrite.term import Term, compare, const, resize

_NAMES = ("memcmp", "bcmp")


def lower_memcmp(function: Function, context: Context) -> Function:
    own = context.symbols.get(function.name)
    is_declined = own and not own.attributes.keys().isdisjoint(
        ("no-builtins", *(f"no-builtin-{each}" for each in _NAMES))
    )
    options = context.options
    if is_declined or not options.level or options.constant_time or not any(map(context.symbols.get, _NAMES)):
        return function

    def expand(effect: Effect, builder: BlockBuilder) -> None:
        if not (
            isinstance(effect, Call) and _is_builtin(effect, context) and _inline(effect, builder, context)
        ):
            builder.add(effect)

    return expand_effects(function, expand)


def _is_builtin(call: Call, context: Context) -> bool:
    if (
        call.callee.op != "symbol"
        or call.callee.name not in _NAMES
        or context.symbols[call.callee.name].defined
    ):
        return False
    widths = [each.term.width for each in (*call.results, *call.arguments)]
    return widths == [32, *[context.xlen] * 3] and call.arguments[2].term.is_const and call.tail != "must"


def _read(address: Term, size: int, builder: BlockBuilder, context: Context) -> Term:
    base, offset = split_offset(address)
    found = context.symbols.get(base.name) if base.op == "symbol" else None
    if found and 0 <= offset <= len(found.text) - size:
        return const(int.from_bytes(found.text[offset : offset + size], "little"), 8 * size)
    builder.add(Load(value := context.variable(8 * size), address, size, best_alignment(address, 1, context)))
    return value


def _inline(call: Call, builder: BlockBuilder, context: Context) -> bool:
    """Only bytes have a difference whose sign is memcmp's."""
    *pointers, size = (each.term for each in call.arguments)
    align = usable_alignment(min(best_alignment(each, 1, context) for each in pointers), context)
    most, result = context.costs.most_inline_comparisons, call.results[0].term
    if not 0 < size.value <= 4 * most:
        return False
    parts = pieces(size.value, align if call.callee.name == "bcmp" else 1, 4)
    if len(parts) > most:
        return False
    done = context.label()
    for number, (offset, length) in enumerate(parts, 1):
        values = [_read(displaced(each, offset), length, builder, context) for each in pointers]
        leaving = Edge(done, (resize(values[0], 32) - resize(values[1], 32),))
        if number == len(parts):
            builder.end(Jump(leaving))
        else:
            builder.end(Branch(compare("eq", values[0], values[1]), Edge(onward := context.label()), leaving))
            builder.start(onward)
    builder.start(done, result)
    return True
