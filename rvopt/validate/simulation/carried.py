"""Puts back the loads whose values a loop of one block carries from trip to trip.

A variable becomes a load at the block's start if, on both ways in, its value is what memory holds at that
address. Its name only says which variables to try.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rvopt.ir.cfg import predecessors, successors
from rvopt.ir.effects import Effect, Load, Store
from rvopt.ir.function import Block, Edge, Function, Jump, edges, map_edges, operands
from rvopt.midend.loops.carried_loads import CARRIED
from rvopt.rewrite.term import Term, postorder, signed, substitute
from rvopt.verify.canonical.linear import subtract
from rvopt.verify.canonical.terms import compute
from rvopt.verify.canonical.value import Value, constant, variable


def with_loads_restored(function: Function) -> Function:
    blocks = dict(function.blocks)
    for label, sources in predecessors(successors(function)).items():
        if any(each.name.startswith(f"{CARRIED}.") for each in blocks[label].parameters):
            before = [each for each in sources if each != label]
            if len(sources) == 2 and len(before) == 1 and isinstance(blocks[before[0]].terminator, Jump):
                _restore(blocks, label, before[0])
    return replace(function, blocks=blocks)


def _distance(one: Term, other: Term) -> int | None:
    """If it is a constant."""
    found: dict[Term, Value] = {}
    for term in postorder([one, other]):
        if term.lanes:
            return None
        if term.args:
            found[term] = compute(term.op, term.width, [found[arg] for arg in term.args], one.width)
        else:
            found[term] = constant(term.value, term.width) if term.is_const else variable("", term.width)
    gap = subtract(found[one], found[other])
    return signed(gap.data, gap.width) if gap.is_const else None


def _survives(load: Load, effects: Sequence[Effect]) -> bool:
    for effect in effects:
        if not isinstance(effect, Load | Store) or effect.volatile:
            return False
        gap = _distance(effect.address, load.address) if isinstance(effect, Store) else load.size
        if gap is None or -effect.size < gap < load.size:
            return False
    return True


def _at_end(effects: Sequence[Effect]) -> dict[Term, Load]:
    """For values that memory still holds after these effects, a load that would give each."""
    found = {}
    for at, each in enumerate(effects):
        if isinstance(each, Store) and 8 * each.size == each.value.width:
            each = Load(each.value, each.address, each.size, each.align, each.volatile)
        if isinstance(each, Load) and not each.volatile and _survives(each, effects[at + 1 :]):
            found[each.result] = each
    return found


def _are_alike(one: Load, other: Load) -> bool:
    return one.size == other.size and (one.signed == other.signed or 8 * one.size == one.result.width)


def _held(block: Block, before: Block, first: Mapping[Term, Term], later: Mapping[Term, Term]) -> list[Load]:
    """A load for each parameter that is known to be in memory when the block starts."""
    entering, leaving, found = _at_end(before.effects), _at_end(block.effects), dict[Term, Load]()
    made = {result for effect in block.effects for result in effect.defs}
    for _ in block.parameters:
        for each in block.parameters:
            early, late = entering.get(first[each]), leaving.get(later[each])
            if each in found or not early or not late or not _are_alike(early, late):
                continue
            address = late.address + -(_distance(substitute(late.address, later), late.address) or 0)
            is_known = made.isdisjoint(postorder([address]))
            is_back_right = _distance(substitute(address, later), late.address) == 0
            if is_known and is_back_right and _distance(substitute(address, first), early.address) == 0:
                found[each] = replace(early, result=each, address=address)
                if _survives(found[each], block.effects):
                    leaving[each] = found[each]
    return list(found.values())


def _restore(blocks: dict[int, Block], label: int, source: int) -> None:
    block, before = blocks[label], blocks[source]
    first, later = (
        next(dict(zip(block.parameters, x.arguments, strict=True)) for x in edges(end) if x.target == label)
        for end in (before.terminator, block.terminator)
    )
    loads = [each for each in _held(block, before, first, later) if each.result.name.startswith(CARRIED)]
    gone = {each.result for each in loads}
    if not gone.isdisjoint(postorder(each.address for each in loads)):
        return
    kept = [each for each in block.parameters if each not in gone]

    def handing(block: Block, values: Mapping[Term, Term]) -> Block:
        way = Edge(label, tuple(values[each] for each in kept))
        return replace(
            block, terminator=map_edges(block.terminator, lambda x: way if x.target == label else x)
        )

    blocks[label] = handing(Block(tuple(kept), (*loads, *block.effects), block.terminator), later)
    blocks[source] = before = handing(before, first)
    # The first trip now makes these loads.
    direct = (x for x in before.effects if isinstance(x, Load) and _at_end(before.effects).get(x.result) is x)
    unused = {first[each] for each in gone}.intersection(x.result for x in direct).difference(
        postorder(x for b in blocks.values() for x in operands(b))
    )
    effects = (each for each in before.effects if not isinstance(each, Load) or each.result not in unused)
    blocks[source] = replace(before, effects=tuple(effects))
