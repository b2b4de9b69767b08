"""Finds the functions that must run in constant time, in a module's canonical text."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rvopt.frontend.llvm.unit import NAME, Unit
from rvopt.rewrite.errors import InputError

ATTRIBUTE = '"constant-time"'
_STRING = re.compile(rf'^(@{NAME}) = .* c"constant[-_]time\\00", section "llvm.metadata"', re.M)
_ANNOTATIONS = re.compile(r"^@llvm\.global\.annotations = .*", re.M)
_ANNOTATION = re.compile(rf"\{{ ptr (@{NAME}), ptr (@{NAME}),")
_GROUP = re.compile(rf'^attributes (#\d+) = .* {ATTRIBUTE}(?!="false")[ =]', re.M)
_DEFINITION = re.compile(rf"^define [^@]*(@{NAME})(.*)", re.M)


def marked_functions(text: str, name: str) -> set[str]:
    """The tokens of the definitions that have the attribute, or the annotation that stands for it in C."""
    if "constant-time" not in text and "constant_time" not in text:
        return set()
    strings, groups = _STRING.findall(text), set(_GROUP.findall(text))
    annotations = _ANNOTATION.findall("".join(_ANNOTATIONS.findall(text)))
    annotated = [token for token, string in annotations if string in strings]
    for token in annotated:
        if f"\n{token} = " in text:
            raise InputError(f"{name}: '{token[1:]}' is marked constant_time, which is only for functions")
    return {
        token
        for token, rest in _DEFINITION.findall(text)
        if token in annotated or not groups.isdisjoint(rest.split())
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
    return reached_functions(unit, marked_functions(unit.text, unit.name))
