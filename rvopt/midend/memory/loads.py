"""Store-to-load forwarding, redundant load elimination and load narrowing."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from rvopt.ir.cfg import predecessors, successors
from rvopt.ir.effects import Effect, Load, Memory, Store
from rvopt.ir.function import Function, all_terms, map_operands, operands
from rvopt.midend.addresses import alignment_at, displaced, split_offset
from rvopt.midend.context import Context, keeps_variables
from rvopt.midend.memory.overlap import may_overlap
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term, apply, mask, transform

_REMEMBERED = 32  # Places in memory.

# By base and offset: a size, and a word with those bytes.
_Contents = dict[tuple[Term, int], tuple[int, Term]]


def _extended(word: Term, size: int, signed: bool) -> Term:
    if 8 * size == word.width:
        return word
    return apply("signext", word, 8 * size) if signed else word & mask(8 * size)


def forward_stores(function: Function, context: Context) -> Function:
    """Looks back along each path as far as the last join or call."""
    if keeps_variables(function, context):
        return function
    sources = predecessors(successors(function))
    blocks, after = dict(function.blocks), dict[int, _Contents]()
    values: dict[Term, Term] = {}
    forwarded = False

    def current(term: Term) -> Term:
        return transform(term, lambda same: same, values) if forwarded else term

    for label, ways_in in sources.items():
        contents = after[label] = dict(after[ways_in[0]]) if len(ways_in) == 1 else {}
        effects: list[Effect] = []
        for effect in blocks[label].effects:
            if effect.is_ordered or not isinstance(effect, Load | Store):
                if effect.is_ordered or Memory.WRITES in effect.memory:
                    contents.clear()
            elif isinstance(effect, Store):
                place = split_offset(current(effect.address))
                for other, (size, _) in list(contents.items()):
                    if may_overlap(place, effect.size, other, size):
                        del contents[other]
                contents[place] = effect.size, current(effect.value)
            else:
                place = split_offset(current(effect.address))
                size, word = contents.get(place, (0, effect.result))
                if size >= effect.size and word.width == effect.result.width:
                    values[effect.result], forwarded = _extended(word, effect.size, effect.signed), True
                    continue
                contents[place] = effect.size, effect.result
            if len(contents) > _REMEMBERED:
                del contents[next(iter(contents))]
            effects.append(effect)
        blocks[label] = replace(blocks[label], effects=tuple(effects))
    return map_operands(replace(function, blocks=blocks), current) if forwarded else function


def narrow_loads(function: Function, context: Context) -> Function:
    """A load whose only use is to have a field taken from it loads that field."""
    users: dict[Term, list[Term | None]] = defaultdict(list)
    for term in all_terms(function):
        for arg in term.args:
            users[arg].append(term)
    for block in function.blocks.values():
        for operand in operands(block):
            users[operand].append(None)
    fields: dict[Term, Term] = {}

    def narrowed(load: Effect) -> Effect:
        if not isinstance(load, Load) or load.volatile:
            return load
        term, start, bits, signed = load.result, 0, 8 * load.size, load.signed
        best = None
        while len(users[term]) == 1 and (user := users[term][0]) and user.args[-1].is_const:
            amount, is_whole = user.args[-1].value, bits == context.xlen
            if user.op == "and" and not amount & amount + 1 and amount.bit_length() <= bits:
                bits, signed = amount.bit_length(), False
            elif user.op == "signext" and amount <= bits:
                bits, signed = amount, True
            elif user.op in ("lshr", "ashr") and amount < bits:
                if user.op == "lshr" and signed and not is_whole:
                    break
                start, bits = start + amount, bits - amount
                signed = user.op == "ashr" and (signed or is_whole)
            else:
                break
            term = user
            if bits in (8, 16, 32) and start % bits == 0:
                best = term, start // 8, bits // 8, signed
        if best is None:
            return load
        term, offset, size, signed = best
        fields[term] = result = context.variable(name=load.result.name)
        context.known[result] = Facts.extended(result.width, 8 * size, "sext" if signed else "zext")
        return Load(
            result, displaced(load.address, offset), size, alignment_at(load.align, offset), signed=signed
        )

    blocks = {
        label: replace(block, effects=tuple(map(narrowed, block.effects)))
        for label, block in function.blocks.items()
    }
    if not fields:
        return function
    return map_operands(
        replace(function, blocks=blocks), lambda term: transform(term, lambda same: same, fields)
    )
