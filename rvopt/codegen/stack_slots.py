"""Gives each slot its offset in the frame. Slots that are never live together share bytes."""

from __future__ import annotations

from collections import defaultdict

from rvopt.ir.function import Slot
from rvopt.mir.frame import round_up
from rvopt.mir.function import MachineFunction
from rvopt.mir.immediates import FrameAddress

Key = tuple[str, int]  # The area and the index of a `FrameAddress`.
# An overflow runs upward, so that it meets the guard and no variable but another array.
_PROTECTED_ORDER = {"": 0, "array": 1, "buffer": 1, "guard": 2}


def place_slots(function: MachineFunction, start: int, for_size: bool) -> tuple[dict[Key, int], int]:
    """The offsets from SP, and their end. The most used for their size get the shortest offsets."""
    weights: dict[Key, float] = defaultdict(float)
    for block in function.blocks:
        for instr in block.instrs:
            if isinstance(address := instr.immediate, FrameAddress) and address.area in ("slot", "spill"):
                weights[address.area, address.index] += 1 if for_size else block.frequency
    word = function.convention.word_bytes
    slots = {key: function.slots[key[1]] if key[0] == "slot" else Slot(word, word) for key in weights}
    is_protected = any(slot.kind == "guard" for slot in slots.values())

    def rank(key: Key) -> tuple[int, bool, float, Key]:
        slot = slots[key]
        level = _PROTECTED_ORDER[slot.kind] * is_protected
        return level, slot.may_share and slot.size > 2 * word, -weights[key] / max(slot.size, 1), key

    offsets: dict[Key, int] = {}
    sharing: list[tuple[int, Key]] = []  # The slots that lie above the last one that shares with none.
    floor, end, level = start, start, 0
    for key in sorted(weights, key=rank):
        slot = slots[key]
        if not slot.may_share or rank(key)[0] != level:
            floor, sharing, level = end, [], rank(key)[0]
        align = max(slot.align, min(4, slot.size) // 4 * 4)  # Word alignment lets accesses compress.
        offset = round_up(floor, align)
        for first, other in sorted(sharing):
            if first < offset + slot.size and offset < first + slots[other].size and slot.meets(slots[other]):
                offset = round_up(first + slots[other].size, align)
        offsets[key], end = offset, max(end, offset + slot.size)
        sharing.append((offset, key))
    return offsets, round_up(end, word)
