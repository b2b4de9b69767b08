"""An instruction as a node of the control-flow graph."""

from __future__ import annotations

from typing import Literal, NamedTuple

from rvopt.isel.riscv.op import Register
from rvopt.validate.machine import Step


class Point(NamedTuple):
    offset: int
    end: int  # Of the function or routine that it is in.
    # For each routine that has not returned: its link register, and where it must return to.
    callers: tuple[tuple[Register, int, int], ...] = ()


# `enter` and `resume` go into and out of a routine. `leave` is a call that returns to the caller's caller.
Kind = Literal["plain", "branch", "goto", "enter", "resume", "call", "leave", "table", "return", "stop"]


class Node(NamedTuple):
    step: Step
    kind: Kind
    point: Point
    successors: tuple[Point, ...]
    callee: str = ""
