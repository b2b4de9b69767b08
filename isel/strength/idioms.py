"""Recognizes functions of one operand by their values, however the source spells them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from rvopt.isel.strength.estimate import WORD
from rvopt.isel.strength.magic import lshr
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term, apply, compare, mask, signed, substitute

MAGNITUDES = 5


def look_alikes(term: Term, x: Term, facts: Facts) -> Iterator[Term]:
    """Forms with one bit-manipulation operator that agree with the term on a few values of x."""
    samples, parts = _samples(facts, x.width), [term]
    # Under an extension of the low word, only that word of the last step's operand need agree.
    if term.op == "signext" and term.args[1].value == 32:
        last = term.args[0]
        parts += [last, last.args[0]] if len(last.args) == 2 and last.args[1].is_const else [last]
    program = Program(parts, [x])
    columns = list(zip(*map(program, samples), strict=True))
    results = columns[0]
    yield from _library(x, samples, mask(x.width)).get(results, ())
    for part, column in zip(parts[1:], columns[1:], strict=True):
        for form in _library(x, samples, WORD).get(tuple(value & WORD for value in column), ()):
            yield substitute(term, {part: form})
    if set(results) == {0, 1}:
        # Perhaps the parity of some bits: those that change the result by themselves.
        flipped = program(0)[0]
        chosen = sum((program(1 << bit)[0] != flipped) << bit for bit in range(x.width)) & ~facts.zeros
        if results == tuple((value & chosen).bit_count() & 1 ^ flipped for value in samples):
            parity = apply("popcount", x if chosen | facts.zeros == mask(x.width) else x & chosen) & 1
            yield parity ^ 1 if flipped else parity


def _samples(facts: Facts, width: int) -> tuple[int, ...]:
    """Values of several magnitudes, of both parities and with a zero byte, extended as the operand is."""
    bits, dense = max(facts.most, ~facts.least).bit_length() + 1, pow(3, 101, 1 << width)
    values = [pow(3, 102 + index, 1 << bits) >> index * bits // 6 for index in range(MAGNITUDES)]
    values += [dense, dense ^ 1, dense ^ 2, dense & ~0xFF, dense & ~0xFF00]
    return tuple(signed(value, bits) & ~facts.zeros & mask(width) | facts.ones for value in values)


def _forms(x: Term) -> Iterator[Term]:
    yield apply("orcb", x)
    for bits in (8, 16, 32, 64)[: x.width.bit_length() - 3]:
        rest = x.width - bits
        for low in (x, x & mask(bits)) if rest else (x,):
            yield apply("popcount", low)
            # All ones up to the highest. Shift counts wrap, which suits either zero or a full word.
            yield (x.like(1) << -apply("clz", low)) + -1
            yield apply("lshr", x.like(-1), apply("clz", low)) & -compare("ne", low, 0, x.width)
        yield from (lshr(apply(op, x), rest) for op in ("bswap", "bitreverse"))
        if bits >= 32:
            filled = apply("signext", apply("orcb", x), bits) if rest else apply("orcb", x)
            yield from (compare("ult", filled, -1, x.width), compare("eq", filled, -1, x.width))


@lru_cache(maxsize=256)
def _library(x: Term, samples: tuple[int, ...], kept: int) -> dict[tuple[int, ...], list[Term]]:
    """The forms, by the `kept` bits of their results. One that gives a single result tells nothing."""
    forms = list(dict.fromkeys(_forms(x)))
    library: dict[tuple[int, ...], list[Term]] = {}
    for form, results in zip(forms, zip(*map(Program(forms, [x]), samples), strict=True), strict=True):
        if len(set(results)) > 1:
            library.setdefault(tuple(result & kept for result in results), []).append(form)
    return library
