"""Recognizes long functions of one operand by their values, however the source spells them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from isel.strength.estimate import WORD
from isel.strength.magic import lshr
from rewrite.evaluate import Program
from rewrite.facts import Facts
from rewrite.term import Term, apply, compare, mask, signed

SAMPLES = 5


def look_alikes(term: Term, x: Term, facts: Facts) -> Iterator[Term]:
    """Forms with one bit-manipulation operator that agree with the term on a few values of x."""
    samples = _samples(facts, x.width)
    program = Program([term], [x])
    results = tuple(program(value)[0] for value in samples)
    yield from _library(x, samples).get(results, ())
    if set(results) == {0, 1}:
        # Perhaps the parity of some bits: those that change the result by themselves.
        [flipped] = program(0)
        chosen = sum((program(1 << bit)[0] != flipped) << bit for bit in range(x.width)) & ~facts.zeros
        if all(
            (value & chosen).bit_count() & 1 ^ flipped == y for value, y in zip(samples, results, strict=True)
        ):
            parity = apply("popcount", x if chosen | facts.zeros == mask(x.width) else x & chosen) & 1
            yield parity ^ 1 if flipped else parity


def _samples(facts: Facts, width: int) -> tuple[int, ...]:
    """Values of several magnitudes and of both parities, extended as the operand is."""
    bits = max(facts.most, ~facts.least).bit_length() + 1
    dense = [pow(3, 101 + index, 1 << width) >> index * width // 6 for index in range(SAMPLES)]
    values = [signed(value, bits) & ~facts.zeros & mask(width) | facts.ones for value in dense]
    return (*values, values[0] ^ 1, values[0] ^ 2)


@lru_cache(maxsize=256)
def _library(x: Term, samples: tuple[int, ...]) -> dict[tuple[int, ...], list[Term]]:
    forms = [apply("orcb", x)]
    for bits in (8, 16, 32, 64)[: x.width.bit_length() - 3]:
        rest = x.width - bits
        for low in dict.fromkeys((x, x & mask(bits) if rest else x)):
            forms.append(apply("popcount", low))
            # All ones up to the highest. A count of the whole width wraps, so zero needs a mask.
            smeared = apply("lshr", x.like(-1), apply("clz", low))
            forms.append(smeared & -compare("ne", low, 0, x.width))
        forms += [lshr(apply(op, x), rest) for op in ("bswap", "bitreverse")]
    if x.width > 32:
        forms.append(apply("lshr", x.like(WORD), apply("clz", x & WORD) - 32))
        forms += [apply("signext", form, 32) for form in forms]
    forms = list(dict.fromkeys(forms))
    program, library = Program(forms, [x]), dict[tuple[int, ...], list[Term]]()
    for form, results in zip(forms, zip(*map(program, samples), strict=True), strict=True):
        library.setdefault(results, []).append(form)
    return library
