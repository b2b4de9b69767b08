"""The vector unit's state, as far as it is the same at every VLEN from the least upward.

Bit i of the group that starts at register r lies in register r + i // VLEN. So a group's first bits are
known by its first register alone, and a longer VLEN only packs them into fewer of its registers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from rvopt.validate.guards import Guard, merge
from rvopt.validate.vector.bits import Bits, cut, cut_alike, length, prefix

Value = TypeVar("Value")


class Setting(NamedTuple):
    """A legal vtype, and a vl that is not zero. None is a number on which the paths to here differ."""

    vl: int | None
    sew: int | None
    ratio: int | None  # SEW over LMUL.
    keeps_tail: bool
    keeps_masked: bool


@dataclass(frozen=True)
class VectorState:
    vlen: int  # The least.
    # By its first register, the first bits of a group. Any other bit may be anything.
    groups: Mapping[int, Bits] = field(default_factory=dict)
    setting: Setting | None = None
    vxrm: int | None = None

    def written(self, start: int, registers: int, bits: Bits, keeps_tail: bool = False) -> VectorState:
        groups = {
            first: prefix(held, (start - first) * self.vlen) if first < start else held
            for first, held in self.groups.items()
            if not start <= first < start + registers
        }
        old = self.groups.get(start, ())
        if keeps_tail and length(old) > length(bits):
            bits = [*bits, *cut(old, [length(bits), length(old)])[0]]
        return replace(self, groups=groups | {start: bits})

    def moved(self, to: int, source: int, registers: int) -> VectorState:
        """After a move of whole registers."""
        copies = {
            to + at: prefix(self.groups[source + at], (registers - at) * self.vlen)
            for at in range(registers)
            if source + at in self.groups
        }
        return replace(self, groups={**self.written(to, registers, ()).groups, **copies})


def _agreed(values: Sequence[Value]) -> Value | None:
    return values[0] if len(set(values)) == 1 else None


def merge_states(arrivals: Sequence[tuple[Guard, VectorState]]) -> VectorState:
    """The state at a join. Agnostic covers undisturbed, so a policy on which paths differ is agnostic."""
    guards, states = [guard for guard, _ in arrivals], [state for _, state in arrivals]
    if all(state is states[0] for state in states):
        return states[0]
    groups = {}
    for start, first in states[0].groups.items():
        held = [state.groups.get(start, ()) for state in states]
        is_same = all(each is first for each in held)
        groups[start] = first if is_same else merge(list(zip(guards, cut_alike(held), strict=True)))[1]
    settings, setting = [state.setting for state in states if state.setting], None
    if len(settings) == len(states):
        vl, sew, ratio, keeps_tail, keeps_masked = zip(*settings, strict=True)
        setting = Setting(_agreed(vl), _agreed(sew), _agreed(ratio), all(keeps_tail), all(keeps_masked))
    return VectorState(states[0].vlen, groups, setting, _agreed([state.vxrm for state in states]))
