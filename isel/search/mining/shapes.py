"""Small expressions of the kinds that C is full of: tests, masks, offsets and choices, put together."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations_with_replacement, product

from rvopt.isel.region import Region, Root
from rvopt.isel.search.mining.generalise import as_rule
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.simplify import simplifier
from rvopt.rewrite.term import Term, transform, var

# {c} and {n} stand for a constant and a shift count.
_TESTS = (
    "{x} == 0; {x} != 0; {x} == {c}; {x} != {c}; slt({x}, 0); sge({x}, 0); slt(0, {x}); sle({x}, 0); "
    "ult({x}, {c}); uge({x}, {c}); slt({x}, {c}); sge({x}, {c}); ({x} & 1 << {n}) == 0; ({x} & 1 << {n}) != 0"
)
_RELATIONS = "{x} == {y}; {x} != {y}; ult({x}, {y}); uge({x}, {y}); slt({x}, {y}); sge({x}, {y})"
_OFFSETS = "{x} + {c}; {c} - {x}; -{x}; ~{x}; {x} - 1; {x} << {n}"
_FIELDS = "{x} & 1; {x} & low_mask({n}); {x} & -1 << {n}; lshr({x}, {n}); ashr({x}, {n}); top_bit({x})"
_LIMITS = "umin({x}, {c}); umax({x}, {c}); smax({x}, 0); abs({x})"
_BINARY = "{x} + {y}; {x} - {y}; {y} - {x}; {x} & {y}; {x} | {y}; {x} ^ {y}"
_ARMS = (
    "x : 0; 0 : x; x : -1; x : 1; 1 : x; x : -x; x - 1 : x; x + 1 : x; x - 1 : 0; x + 32 : x; x - 32 : x; "
    "x | 16 : x; x << 1 : x; 1 : -1; 8 : 0; 0 : 8; 3 : 4; 5 : 4; 24 : 8; x - y : 0; x + y : x; x - y : x"
)


def _each(templates: str, x: str, y: str = "y", c: int = 100, n: int = 3) -> list[str]:
    return [f"({each.format(x=x, y=y, c=c, n=n)})" for each in templates.split("; ")]


def _texts() -> Iterator[str]:
    """In these, f is 0 or 1, and b is a byte."""
    tests, others = _each(f"{_TESTS}; {_RELATIONS}", "x"), _each(f"{_TESTS}; {_RELATIONS}", "z", "w", 40, 5)
    for (first, second), sign in product(combinations_with_replacement(range(len(tests)), 2), "&|"):
        yield f"{tests[first]} {sign} {others[second]}"
    for test in [*tests, "f"]:
        yield from _each(_BINARY, test, "z") + _each(_OFFSETS, test)
        yield from (f"{test} ? {arms}" for arms in _ARMS.split("; "))
    for inner in [*_each(f"{_OFFSETS}; {_FIELDS}", "x", c=40, n=5), "(b | x << 8)", "(x ^ y)", "(x - y)"]:
        yield from _each(f"{_OFFSETS}; {_FIELDS}; {_LIMITS}; {_TESTS}", inner)
    for inner in _each(f"{_FIELDS}; {_LIMITS}", "x", c=40, n=5):
        for middle in _each(_BINARY, inner, "x")[:3]:
            yield from [middle, *_each(_OFFSETS, middle)]
        yield from _each(_OFFSETS, inner)
    for inner in ("(1 << x)", "(-1 << x)", "(x & 7)", "(x & -8)", "top_bit(x)", "(x - z)"):
        for middle in _each(_OFFSETS, inner):
            yield from _each(_BINARY, middle, "y")[:4]


def shapes(width: int, most: int) -> tuple[list[Region], dict[Term, Facts]]:
    """Regions for an even sample of the shapes, and the facts of their variables."""
    known = {var(name, width): Facts.extended(width, bits, "zext") for name, bits in (("f", 1), ("b", 8))}
    simplify, terms = simplifier(Analysis(known)), dict[Term, None]()
    for text in _texts():
        if instance := as_rule(f"{text} => 0").at(width):
            terms[transform(instance.left, simplify, {})] = None
    nested = [term for term in terms if any(arg.args for arg in term.args)]
    chosen = sorted(range(len(nested)), key=lambda index: index * 0x9E3779B9 % 2**32)[:most]
    return [Region((Root(nested[index]),)) for index in sorted(chosen)], known
