"""What the stack protector must add to a function. It is written apart from the pass that adds it."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Store
from rvopt.ir.function import Block, Branch, Edge, Function, Return, Slot, Unreachable
from rvopt.isel.riscv.op import TP
from rvopt.rewrite.term import Term, compare, const, slot, symbol, var

PROTECTED = frozenset({"ssp", "sspstrong", "sspreq"})  # The attributes that allow a guard.
_FROM_TP = "stack-guard-offset="


def with_stack_guard(function: Function, xlen: int) -> Function:
    """The guard is copied to a new slot on entry, and the two are compared on each way out."""
    size, copy, failure = xlen // 8, slot(len(function.slots), xlen), max(function.blocks) + 1
    offsets = [int(each.removeprefix(_FROM_TP)) for each in function.attributes if each.startswith(_FROM_TP)]

    def load_guard(value: Term) -> tuple[Effect, ...]:
        if not offsets:
            return (Load(value, symbol("__stack_chk_guard", xlen), size, size, True),)
        base = var(f"base of {value.name}", xlen)
        read = Intrinsic("read_register", (base,), (const(TP, xlen),))
        return read, Load(value, base + offsets[0], size, size, True)

    blocks = dict(function.blocks)
    exits = [label for label, block in blocks.items() if isinstance(block.terminator, Return)]
    for rest, label in enumerate(exits, failure + 1):
        block, guard, kept = blocks[label], var(f"guard {label}", xlen), var(f"kept guard {label}", xlen)
        end = len(block.effects) - any(isinstance(x, Call) and x.tail == "must" for x in block.effects[-1:])
        effects = *block.effects[:end], *load_guard(guard), Load(kept, copy, size, size, True)
        test = Branch(compare("eq", guard, kept), Edge(rest), Edge(failure))
        blocks[label] = Block(block.parameters, effects, test)
        blocks[rest] = Block((), block.effects[end:], block.terminator)
    blocks[failure] = Block((), (Call((), symbol("__stack_chk_fail", xlen), ()),), Unreachable())
    entry, guard = blocks[function.entry], var("first guard", xlen)
    effects = *load_guard(guard), Store(copy, guard, size, size, True), *entry.effects
    blocks[function.entry] = replace(entry, effects=effects)
    return replace(function, blocks=blocks, slots=(*function.slots, Slot(size, size)))
