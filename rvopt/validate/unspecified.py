"""Which bits of a term are unspecified, so that the code may give them any value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from rvopt.frontend.llvm.poison import unspecified
from rvopt.ir.effects import Store
from rvopt.ir.function import Function
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, slot
from rvopt.validate.guards import choose, truth

_MOST_BLANK_BYTES = 64


def with_blank_slots(function: Function, xlen: int) -> Function:
    """Each small slot starts with a store of unspecified bits, which outlive its promotion."""
    stores = [
        Store(slot(index, xlen), unspecified(8 * each.size), each.size, 1)
        for index, each in enumerate(function.slots)
        if 0 < each.size <= _MOST_BLANK_BYTES
    ]
    entry = function.blocks[function.entry]
    blocks = function.blocks | {function.entry: replace(entry, effects=(*stores, *entry.effects))}
    return replace(function, blocks=blocks)


def is_zero(term: Term) -> bool:
    return term.is_const and not term.value


def free_bits(term: Term, free: Sequence[Term], value: Callable[[Term], Term]) -> Term:
    """From those of its operands. It may leave some out: `value` takes every unspecified bit to be 0."""
    if all(map(is_zero, free)):
        return term.like(0)
    if term.op in ("zext", "trunc", "concat"):
        return fold(term.with_args(free))
    if term.op in ("shl", "lshr") and term.args[1].is_const:
        return fold(term.with_args([free[0], term.args[1]]))
    if term.op == "select":
        return choose(truth(value(term.args[0])), free[1], free[2])
    if term.op in ("and", "or"):
        x, y = (value(arg) if term.op == "and" else fold(value(arg) ^ -1) for arg in term.args)
        return fold(fold(fold(free[0] & y) | fold(free[1] & x)) | fold(free[0] & free[1]))
    return term.like(0)
