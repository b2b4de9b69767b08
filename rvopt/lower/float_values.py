"""Finds the values that belong in floating-point registers, since terms do not say which are floats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from rvopt.ir.effects import Assembly, Call
from rvopt.ir.function import Function, Return, all_terms, edges
from rvopt.midend.context import Context
from rvopt.rewrite.floats import OPERATORS
from rvopt.rewrite.term import Term


def floating_values(function: Function, context: Context) -> set[Term]:
    """What floating-point instructions and registers take or give, and all that copies join to that."""
    if not context.target.flen:
        return set()
    terms = all_terms(function)
    found = set(_in_registers(function, context))
    for term in terms:
        if operator := OPERATORS.get(term.op):
            pairs = zip((term, *term.args), operator.types, strict=True)
            found.update(each for each, kind in pairs if kind.precision)
    copies = [(term, arm) for term in terms if term.op == "select" for arm in term.args[1:]]
    for block in function.blocks.values():
        for edge in edges(block.terminator):
            copies += zip(function.blocks[edge.target].parameters, edge.arguments, strict=True)
    links: dict[Term, list[Term]] = defaultdict(list)
    for copy, source in copies:
        links[copy].append(source)
        links[source].append(copy)
    pending = list(found)
    for term in pending:
        if term.op in ("var", "select") or term.op in OPERATORS:
            fresh = [each for each in links[term] if each not in found]
            found.update(fresh)
            pending += fresh
    return {term for term in found if not term.is_const and term.width <= context.target.flen}


def _in_registers(function: Function, context: Context) -> Iterator[Term]:
    passed = list(function.parameters)
    for block in function.blocks.values():
        passed += block.terminator.values if isinstance(block.terminator, Return) else ()
        for effect in block.effects:
            if isinstance(effect, Call):
                passed += *effect.arguments[: effect.fixed], *effect.results
            elif isinstance(effect, Assembly):
                constraints = *effect.statement.results, *effect.statement.operands
                pairs = zip((*effect.results, *effect.operands), constraints, strict=True)
                yield from (term for term, constraint in pairs if constraint.floating)
    most = context.conventions[function.convention].float_bits
    yield from (value.term for value in passed if 32 <= value.floating <= most)
