"""Bit counts, parity and bit reversal without an instruction for them, shortened by the operand's range."""

from __future__ import annotations

from collections.abc import Iterator

from rvopt.isel.strength.estimate import WORD
from rvopt.isel.strength.magic import lshr
from rvopt.rewrite.term import Term, apply, mask

PARITIES = sum((index.bit_count() & 1) << index for index in range(32))


def _stripes(run: int, bits: int) -> int:
    """Runs of ones and of zeros in turn, from a run of ones at the low end."""
    return sum(mask(run) << start for start in range(0, bits, 2 * run)) & mask(bits)


def populations(x: Term, bits: int) -> Iterator[Term]:
    """Forms of popcount(x), for x below 2**bits."""
    if bits <= 4:
        # Each bit, less all its halves, is 1.
        total = x
        for shift in range(1, bits):
            total -= lshr(x, shift)
        yield total
    if bits <= 8:
        # Four copies put each bit in a nibble of its own, and a second product sums the nibbles.
        product = (lshr(x * 0x08040201, 3) & 0x11111111) * 0x11111111
        yield lshr(product & WORD if x.width > 32 else product, 28)
    size = 1 << max(3, (bits - 1).bit_length())
    pairs = x - (lshr(x, 1) & _stripes(1, size))
    nibbles = (pairs & _stripes(2, size)) + (lshr(pairs, 2) & _stripes(2, size))
    total = nibbles + lshr(nibbles, 4) & _stripes(4, size)
    if size > 16:
        product = total * (mask(size) // 255)
        yield lshr(product & mask(size) if size < x.width else product, size - 8)
    for shift in (8, 16, 32):
        if shift < size:
            total += lshr(total, shift)
    yield total & 2 * size - 1 if size > 8 else total


def parities(x: Term, bits: int) -> Iterator[Term]:
    """Forms of popcount(x) & 1: folded to one bit, or to five that index a table."""
    for kept in (1, 5) if bits <= 20 else (1,):  # For more bits the table saves less than its proof costs.
        folded = x
        for level in reversed(range(((bits - 1) // kept).bit_length())):
            folded ^= lshr(folded, kept << level)
        yield (folded if kept == 1 else apply("lshr", x.like(PARITIES), folded & 31)) & 1


def reversals(x: Term, bits: int) -> Iterator[Term]:
    """Forms of the low `bits` bits reversed, for a power of two up to half of the width.

    Each round moves half of the bits up past the others, which takes one shift in place of two.
    """
    value, run, offset = x, 1, 0
    while run < bits:
        low = _stripes(run, bits) << offset
        if 2 * run == bits:
            yield lshr(value | value << bits, offset + run) & mask(bits)
        value = (value & low) << 2 * run | value & low << run
        offset, run = offset + run, 2 * run
    yield lshr(value, offset)
