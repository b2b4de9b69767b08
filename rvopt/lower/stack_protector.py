"""The stack protector: a guard word above the frame's arrays, which is checked before each return."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Store
from rvopt.ir.function import Block, Branch, Edge, Function, Return, Slot, Unreachable
from rvopt.isel.riscv.op import TP
from rvopt.midend.context import Context
from rvopt.rewrite.term import Term, compare, slot, symbol

_OFFSET = "stack-guard-offset="


def protect_stack(function: Function, context: Context) -> Function:
    if not _is_wanted(function):
        return function
    size, failure = context.word_bytes, context.label()
    context.slots.append(Slot(size, size, kind="guard"))
    place = slot(len(context.slots) - 1, context.xlen)
    blocks = dict(function.blocks)
    for label, block in function.blocks.items():
        if isinstance(block.terminator, Return):
            is_tail = (
                bool(block.effects) and isinstance(call := block.effects[-1], Call) and call.tail == "must"
            )
            before = block.effects[: len(block.effects) - is_tail]
            (loads, guard), kept, rest = _guard(function, context), context.variable(), context.label()
            test = Branch(
                compare("eq", guard, kept), Edge(rest), Edge(failure), location=block.terminator.location
            )
            blocks[label] = Block(
                block.parameters, (*before, *loads, Load(kept, place, size, size, True)), test
            )
            blocks[rest] = Block((), block.effects[len(before) :], block.terminator)
    if blocks == function.blocks:
        return function
    blocks[failure] = Block((), (context.library_call("__stack_chk_fail", None),), Unreachable())
    (loads, guard), entry = _guard(function, context), blocks[function.entry]
    blocks[function.entry] = replace(
        entry, effects=(*loads, Store(place, guard, size, size, True), *entry.effects)
    )
    return replace(function, blocks=blocks, slots=tuple(context.slots))


def _is_wanted(function: Function) -> bool:
    """After mem2reg, a slot is an array or has had its address taken."""
    attributes = function.attributes
    if attributes.isdisjoint(("ssp", "sspstrong", "sspreq")):
        return False
    effects = (effect for block in function.blocks.values() for effect in block.effects)
    return (
        "sspreq" in attributes
        or any(isinstance(effect, Intrinsic) and effect.name == "alloca" for effect in effects)
        or any("sspstrong" in attributes or each.kind == "buffer" for each in function.slots)
    )


def _guard(function: Function, context: Context) -> tuple[list[Effect], Term]:
    """It is loaded afresh each time, so that no copy lies where an overflow could change it."""
    value, size = context.variable(), context.word_bytes
    for offset in (
        int(each.removeprefix(_OFFSET)) for each in function.attributes if each.startswith(_OFFSET)
    ):
        base = context.variable()
        read = Intrinsic("read_register", (base,), (context.word(TP),))
        return [read, Load(value, base + offset, size, size, True)], value
    return [Load(value, symbol("__stack_chk_guard", context.xlen), size, size, True)], value
