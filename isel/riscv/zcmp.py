"""Zcmp: 16-bit instructions that push and pop the saved registers, or move two registers at once.

A push or a pop has the last register of its list as its source, and SP's change in bytes as its immediate.
A move has its two saved registers as its sources.
"""

from __future__ import annotations

from rvopt.isel.riscv.op import FP, RA, REGISTER_NAMES, S1, Op

SAVED = (RA, FP, S1, *range(18, 28))  # In the order of a list.
MOVABLE = SAVED[1:9]
MOST_EXTRA_BYTES = 48
_STACK = {"cm.push": 0xB802, "cm.pop": 0xBA02, "cm.popretz": 0xBC02, "cm.popret": 0xBE02}
_MOVES = {"cm.mvsa01": 0xAC22, "cm.mva01s": 0xAC62}
NAMES = frozenset({*_STACK, *_MOVES})


def list_length(count: int) -> int:
    """Of the shortest list with so many registers. There is none that ends at s10."""
    return count + (count == len(SAVED) - 1)


def least_bytes(count: int, word_bytes: int) -> int:
    return -(-count * word_bytes // 16) * 16


def encode(op: Op, word_bytes: int) -> int:
    if op.name in _MOVES:
        return _MOVES[op.name] | MOVABLE.index(op.sources[0]) << 7 | MOVABLE.index(op.sources[1]) << 2
    assert isinstance(op.immediate, int)
    count = SAVED.index(op.sources[0]) + 1
    extra = op.immediate - least_bytes(count, word_bytes)
    if count != list_length(count) or extra not in range(0, MOST_EXTRA_BYTES + 1, 16):
        raise ValueError(f"wrong operands in {op}")
    return _STACK[op.name] | min(count + 3, 15) << 4 | extra // 16 << 2


def decode(half: int, word_bytes: int) -> Op | None:
    for name, bits in _MOVES.items():
        if half & 0xFC63 == bits:
            return Op(name, None, (MOVABLE[half >> 7 & 7], MOVABLE[half >> 2 & 7]))
    for name, bits in _STACK.items():
        if half & 0xFF03 == bits and half >> 4 & 15 >= 4:
            count = list_length((half >> 4 & 15) - 3)
            return Op(name, None, (SAVED[count - 1],), least_bytes(count, word_bytes) + 16 * (half >> 2 & 3))
    return None


def text(op: Op) -> str:
    names = [REGISTER_NAMES[register] for register in op.sources]
    if op.name in _MOVES:
        return f"{op.name} {', '.join(names)}"
    listed = {"ra": "ra", "s0": "ra, s0"}.get(names[0], f"ra, s0-{names[0]}")
    return f"{op.name} {{{listed}}}, {'-' * (op.name == 'cm.push')}{op.immediate}"


def accesses(op: Op) -> int:
    """How many words it loads or stores."""
    return SAVED.index(op.sources[0]) + 1 if op.name in _STACK else 0
