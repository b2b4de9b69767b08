"""Finds the functions that must run in constant time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rvopt.frontend.llvm.head import Head
from rvopt.frontend.llvm.tokens import Cursor
from rvopt.frontend.llvm.unit import Unit
from rvopt.rewrite.errors import InputError

ATTRIBUTE = "constant-time"
_ANNOTATIONS = {r'c"constant-time\00"', r'c"constant_time\00"'}


def _annotated(unit: Unit) -> Iterator[str]:
    table = unit.entities.get("@llvm.global.annotations")
    tokens = Cursor(table.header if table else "").tokens
    for place, token in enumerate(tokens):
        if token == "{" and tokens[place + 2] in unit.entities:  # { ptr @SUBJECT, ptr @TEXT, ...
            text = unit.entities.get(tokens[place + 5])
            if text and _ANNOTATIONS.intersection(Cursor(text.header).tokens):
                yield tokens[place + 2]


def marked_functions(unit: Unit) -> set[str]:
    """The tokens of the definitions that have the attribute, or the annotation that stands for it in C."""
    if "constant-time" not in unit.text and "constant_time" not in unit.text:
        return set()
    annotated = list(_annotated(unit))
    for token in annotated:
        if not unit.entities[token].is_function:
            raise InputError(
                f"{unit.name}: '{token[1:]}' is marked constant_time, which is only for functions"
            )
    return {
        token
        for token, entity in unit.entities.items()
        if entity.body
        and (token in annotated or Head(unit, token).attributes.get(ATTRIBUTE, "false") != "false")
    }


def reached_functions(unit: Unit, roots: Iterable[str]) -> set[str]:
    """These functions, and the definitions that they mention, also by way of tables and aliases."""
    seen, pending = set(roots), list(roots)
    while pending:
        fresh = set(unit.entities[pending.pop()].references()) - seen
        seen |= fresh
        pending += fresh
    return {token for token in seen if unit.entities[token].body}


def constant_time_functions(unit: Unit) -> set[str]:
    return reached_functions(unit, marked_functions(unit))
