"""Register numbers and register classes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from rvopt.isel.riscv.op import F0, REGISTER_NAMES, Register

V0, FIRST_VIRTUAL = 64, 96
PHYSICAL = frozenset(range(FIRST_VIRTUAL))
BANKS = {"x": range(32), "f": range(F0, F0 + 32), "v": range(V0, V0 + 32)}


class RegisterClass(NamedTuple):
    """The registers that can hold a value: any aligned group of `size` in a bank."""

    bank: Literal["x", "f", "v"] = "x"
    size: int = 1
    # A vector's type, which says how to spill it; or the bits of a floating-point value.
    lanes: int = 0
    width: int = 0


INTEGER = RegisterClass()
FLOATS = {bits: RegisterClass("f", width=bits) for bits in (32, 64)}


def bank_of(register: Register, classes: Mapping[Register, RegisterClass]) -> str:
    """Of a physical or a virtual register."""
    return "xfv"[register // 32] if register < FIRST_VIRTUAL else classes.get(register, INTEGER).bank


def register_name(register: Register) -> str:
    if register >= FIRST_VIRTUAL:
        return f"%{register - FIRST_VIRTUAL}"
    return f"v{register - V0}" if register >= V0 else REGISTER_NAMES[register]
