"""Load merging: adjacent loads whose results are only put side by side become one."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import reduce
from operator import or_

from rvopt.ir.effects import Effect, Load, Memory, Store
from rvopt.ir.function import Block, Function, all_terms, map_operands
from rvopt.midend.addresses import split_offset, usable_alignment
from rvopt.midend.context import Context
from rvopt.midend.memory.overlap import Overlaps
from rvopt.midend.split_edges import use_counts
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term, transform

_FARTHEST = 24  # Effects between the two.

Part = tuple[Term, int]  # A value, and how far it is shifted left.


def parts_of(root: Term, uses: Counter[Term]) -> list[Part]:
    """What is or-ed together in a term, through the inner terms that nothing else uses."""
    found, pending = [], [(root, 0)]
    while pending:
        term, shift = pending.pop()
        is_inner = term is root or uses[term] <= 1
        if is_inner and term.op == "or":
            pending += ((arg, shift) for arg in term.args)
        elif (
            is_inner
            and term.op == "shl"
            and term.args[1].is_const
            and shift + term.args[1].value < term.width
        ):
            pending.append((term.args[0], shift + term.args[1].value))
        else:
            found.append((term, shift))
    return sorted(found, key=lambda part: part[1])


def merge_loads(function: Function, context: Context) -> Function:
    narrow = {
        effect.result: label
        for label, block in function.blocks.items()
        for effect in block.effects
        if isinstance(effect, Load) and effect.size < context.word_bytes and not effect.volatile
    }
    ors = [term for term in all_terms(function) if term.op == "or"] if len(narrow) > 1 else []
    if not ors:
        return function
    uses, blocks, merged = use_counts(function), dict(function.blocks), dict[Term, Term]()
    seen: set[Term] = set()
    for root in reversed(ors):
        parts = parts_of(root, uses)
        loads = {term for term, _ in parts if term in narrow and uses[term] == 1} - seen
        seen |= loads
        count, at = len(parts), 0
        while len(loads) > 1 and at + 1 < len(parts):
            (low, shift), (high, above) = parts[at : at + 2]
            label = narrow.get(low, -1)
            if (
                loads >= {low, high}
                and label == narrow[high]
                and (both := _merge(blocks[label], low, high, above - shift, context))
            ):
                blocks[label], result = both
                loads.add(result)
                narrow[result], parts[at : at + 2], at = label, [(result, shift)], max(at - 2, -1)
            at += 1
        if len(parts) < count:
            merged[root] = reduce(or_, (term << shift if shift else term for term, shift in parts))
    if not merged:
        return function
    done: dict[Term, Term] = {}
    for root in ors:
        if root in merged:
            done[root] = transform(merged[root], lambda same: same, done)
    return map_operands(
        replace(function, blocks=blocks), lambda term: transform(term, lambda same: same, done)
    )


def _merge(block: Block, low: Term, high: Term, distance: int, context: Context) -> tuple[Block, Term] | None:
    """With one load where the first of the two was."""
    loads = {each.result: (at, each) for at, each in enumerate(block.effects) if isinstance(each, Load)}
    (first, lower), (second, upper) = loads[low], loads[high]
    (base, offset), size = split_offset(lower.address), 2 * lower.size
    if split_offset(upper.address) != (base, offset + lower.size) or upper.size != lower.size:
        return None
    if (
        lower.signed
        or distance != 8 * lower.size
        or size > min(usable_alignment(lower.align, context), context.word_bytes)
    ):
        return None
    first, second = sorted((first, second))
    between, overlaps = block.effects[first + 1 : second], Overlaps(block.effects[: second + 1])

    def is_in_the_way(effect: Effect) -> bool:
        if isinstance(effect, Store) and not effect.volatile:
            return overlaps.may(effect, upper if block.effects[second] is upper else lower)
        return effect.is_ordered or Memory.WRITES in effect.memory

    if len(between) > _FARTHEST or any(map(is_in_the_way, between)):
        return None
    both = replace(lower, result=context.variable(name=low.name), size=size, signed=upper.signed)
    if size < context.word_bytes:
        context.known[both.result] = Facts.extended(low.width, 8 * size, "sext" if both.signed else "zext")
    effects = (*block.effects[:first], both, *between, *block.effects[second + 1 :])
    return replace(block, effects=effects), both.result
