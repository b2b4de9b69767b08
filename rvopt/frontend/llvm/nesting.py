"""Finds named types that nest far too deeply, before LLVM's parser takes quadratic time over them."""

from __future__ import annotations

import re
from graphlib import CycleError, TopologicalSorter

from rvopt.frontend.llvm.limits import LIMITS, check
from rvopt.rewrite.errors import UnsupportedError

_NAME = r'%(?:"[^"]*"|[-\w.$]+)'
_GAP = r"(?:\s|;.*)*+"
_START = re.compile(rf"({_NAME}){_GAP}={_GAP}type\b{_GAP}(?=[<{{\[])")
_PART = re.compile(rf"({_NAME})({_GAP}(?:\*|addrspace))?|;.*|([<{{\[(])|([>}}\])])")
_WHAT = "levels of nesting in a type or constant"


def check_named_types(text: str, file: str) -> None:
    """The exact check comes later, on the types that are used. This one may count a pointer as a level."""
    if text.count("type") <= 2 * LIMITS[_WHAT]:
        return
    members: dict[str, list[str]] = {}
    end = 0
    while start := _START.search(text, end):
        inside = members[start[1].replace('"', "")] = []
        depth, end = 0, start.end()
        for part in _PART.finditer(text, end):
            depth, end = depth + bool(part[3]) - bool(part[4]), part.end()
            inside += [part[1].replace('"', "")] if part[1] and not part[2] else []
            if not depth:
                break
    depths: dict[str, int] = {}
    try:
        for name in TopologicalSorter(members).static_order():
            depths[name] = 1 + max(map(depths.__getitem__, members.get(name, ())), default=0)
    except CycleError:
        return  # LLVM names the recursive type.
    if (deepest := max(depths.values(), default=0)) > 2 * LIMITS[_WHAT]:
        try:
            check(deepest, _WHAT)
        except UnsupportedError as error:
            raise UnsupportedError(f"{file}: {error}") from error
