"""What the lifter is told of a function."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field

from rvopt.isel.riscv.op import Register
from rvopt.validate.simulation.control import Layout
from rvopt.validate.simulation.frames import FrameLayout
from rvopt.validate.simulation.located import Signature
from rvopt.validate.statements import PlacedStatement


@dataclass(frozen=True)
class Interface:
    """What the source says of the code's surroundings."""

    signature: Signature
    frame: FrameLayout
    results: Collection[int]  # The locations of the function's own.
    arguments: Mapping[str, Collection[int]]  # Those that its calls use, by callee; "" for pointers.
    returns_by: str = ""  # mret or sret, for an interrupt handler.
    layout: Layout = field(default_factory=Layout)
    # For the functions that promise more than the ABI, this one included, the registers that they may change.
    clobbers: Mapping[str, Container[Register]] = field(default_factory=dict)
    statements: Mapping[int, Sequence[PlacedStatement]] = field(default_factory=dict)  # By offset.
    is_timed: bool = False  # The operands of multiplications and divisions are marked.
