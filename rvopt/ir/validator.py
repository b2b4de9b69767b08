"""Checks what holds of every function between passes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rvopt.ir.cfg import Dominators, successors
from rvopt.ir.effects import Load, Store
from rvopt.ir.function import Function, Switch, all_terms, definitions, edges, operands
from rvopt.rewrite.term import Term, variables

_UNIFORM = frozenset(
    {"add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr", "udiv", "sdiv", "urem", "srem"}
)


def validate(function: Function) -> None:
    """Raises ValueError at the first fault."""
    for fault in _faults(function):
        raise ValueError(f"{function.name}: {fault}")


def _types(terms: tuple[Term, ...]) -> list[tuple[int, int]]:
    return [(term.width, term.lanes) for term in terms]


def _faults(function: Function) -> Iterator[str]:
    blocks = function.blocks
    defined = Counter(parameter.term.name for parameter in function.parameters)
    for label, block in blocks.items():
        defined.update(term.name for term in block.parameters)
        for effect in block.effects:
            defined.update(term.name for term in effect.defs)
            if isinstance(effect, Load | Store) and (effect.size < 1 or effect.align.bit_count() != 1):
                yield f"b{label} has an access of {effect.size} bytes, aligned to {effect.align}"
        for edge in edges(end := block.terminator):
            if edge.target == function.entry or edge.target not in blocks:
                yield f"b{label} goes to b{edge.target}, which is the entry or is not there"
            if _types(edge.arguments) != _types(blocks[edge.target].parameters):
                yield f"the arguments from b{label} do not fit the parameters of b{edge.target}"
        if isinstance(end, Switch) and len(dict(end.cases)) != len(end.cases):
            yield f"b{label} has a case twice"
    yield from (f"{name} is defined {count} times" for name, count in defined.items() if count > 1)
    for term in all_terms(function):
        if term.op in _UNIFORM and _types(term.args) != _types((term, term)):
            yield f"the operands of {term} are not of its type"
        if term.op == "slot" and term.value >= len(function.slots):
            yield f"there is no slot {term.value}"
    yield from _undominated(function)


def _undominated(function: Function) -> Iterator[str]:
    dominators, homes = Dominators(successors(function)), definitions(function)
    for label in dominators.order:
        block = function.blocks[label]
        later = {term for effect in block.effects for term in effect.defs}
        for effect in block.effects:
            yield from (
                f"b{label} reads {each} too early" for each in variables(*effect.uses) if each in later
            )
            later.difference_update(effect.defs)
        for each in variables(*operands(block)):
            if homes.get(each) not in dominators.depth or not dominators.dominates(homes[each], label):
                yield f"b{label} reads {each}, whose definition does not dominate it"
