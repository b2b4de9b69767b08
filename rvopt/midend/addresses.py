"""Addresses as a base and a constant offset."""

from __future__ import annotations

from rvopt.ir.module import needs_got, tls_model
from rvopt.midend.context import Context
from rvopt.rewrite.term import Term, signed

# The slot numbers of the two areas that hold stack arguments.
INCOMING, OUTGOING = -1, -2
_FARTHEST = 1 << 24  # On RV64 an address and its offset must together fit `lui` or `auipc`.


def split_offset(address: Term) -> tuple[Term, int]:
    offset = 0
    while address.op == "add" and (address.args[0].is_const or address.args[1].is_const):
        address, step = address.args[::-1] if address.args[0].is_const else address.args
        offset += step.value
    return address, signed(offset, address.width)


def displaced(address: Term, offset: int) -> Term:
    base, start = split_offset(address)
    return base + (start + offset) if start + offset else base


def fits_immediate(value: int) -> bool:
    return -2048 <= value < 2048


def within_reach(address: Term) -> tuple[Term, int]:
    """A base and an offset that fits an immediate. A far address gets a base that its neighbours share."""
    base, offset = split_offset(address)
    if fits_immediate(offset):
        return base, offset
    # One `addi` reaches the nearest of them; `lui` and `add` reach the rest.
    step = next((each for each in (2040, -2048) if fits_immediate(offset - each)), offset + 2048 & -4096)
    return base + step, offset - step


def alignment_at(align: int, offset: int) -> int:
    """The alignment of an address `offset` bytes past one that has `align`."""
    return min(align, offset & -offset) if offset else align


def leaf_alignment(leaf: Term, context: Context) -> int:
    if leaf.op == "slot":
        return context.slots[leaf.value].align if leaf.value >= 0 else context.word_bytes
    if leaf.op == "symbol" and (found := context.symbols.get(leaf.name)) and found.kind == "object":
        return 1 if found.tls else found.align
    return 1


def best_alignment(address: Term, claimed: int, context: Context) -> int:
    """The source's claim, or more where the address lies in a known object."""
    base, offset = split_offset(address)
    return max(claimed, alignment_at(leaf_alignment(base, context), offset))


def usable_alignment(align: int, context: Context) -> int:
    """The widest access that the target can make at an address with this alignment."""
    return max(align, context.word_bytes) if context.target.unaligned else align


def pieces(size: int, align: int, word_bytes: int) -> list[tuple[int, int]]:
    """The fewest aligned accesses, as (offset, size), that cover `size` bytes."""
    found, offset = [], 0
    while offset < size:
        piece = min(align, word_bytes, 1 << (size - offset).bit_length() - 1)
        found.append((offset, piece))
        offset += piece
    return found


def takes_offset(leaf: Term, context: Context, offset: int = 0) -> bool:
    """Whether this is an address to which the linker or the frame's layout can add the constant."""
    if context.xlen > 32 and abs(offset) >= _FARTHEST:
        return False
    if leaf.op == "symbol" and (model := tls_model(context.symbols.get(leaf.name), context.target)):
        return model == "local-exec"
    if leaf.op != "symbol" or context.target.code_model == "medlow":
        return leaf.op in ("symbol", "slot")
    return not needs_got(leaf.name, context.symbols, context.target)
