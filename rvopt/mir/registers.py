"""Register numbers and register classes."""

from __future__ import annotations

from typing import Literal, NamedTuple

from rvopt.isel.riscv.op import REGISTER_NAMES, Register

# The integer registers are 0 to 31, and 32 to 63 are set aside for floating point.
V0, FIRST_VIRTUAL = 64, 96
PHYSICAL = frozenset(range(FIRST_VIRTUAL))
BANKS = {"x": range(32), "v": range(V0, V0 + 32)}


class RegisterClass(NamedTuple):
    """The registers that can hold a value: any aligned group of `size` in a bank."""

    bank: Literal["x", "v"] = "x"
    size: int = 1
    # A vector's type, which says how to spill it.
    lanes: int = 0
    width: int = 0


INTEGER = RegisterClass()


def register_name(register: Register) -> str:
    if register >= FIRST_VIRTUAL:
        return f"%{register - FIRST_VIRTUAL}"
    return f"v{register - V0}" if register >= V0 else REGISTER_NAMES[register]
