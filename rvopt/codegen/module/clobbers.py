"""Interprocedural register allocation: a call clobbers only what its callee is known to write.

Functions are allocated in waves, callees first. A recursive call clobbers all that its convention allows.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rvopt.isel.riscv.op import RA, T0, T1, Register
from rvopt.mir.function import MachineFunction
from rvopt.mir.immediates import Callee
from rvopt.mir.instruction import MachineInstr
from rvopt.mir.registers import BANKS

_MOST_WAVES = 12
# A later pass or the linker may use these in any function, and vector state is not followed.
_ALWAYS = frozenset((RA, T0, T1, *BANKS["v"]))


Clobbers = frozenset[Register]


class Agreement(NamedTuple):
    """What a function's register allocation is told of its module."""

    clobbers: Mapping[str, Clobbers]  # Of those of its callees for which they are known.
    is_private: bool = False


def callees(function: MachineFunction) -> list[str]:
    found = (instr.immediate for instr in function.instructions())
    return list(dict.fromkeys(each.symbol for each in found if isinstance(each, Callee) and each.symbol))


def postorder(graph: Mapping[str, Sequence[str]]) -> list[str]:
    """Callees first, but for the call that closes a cycle."""
    order: list[str] = []
    seen: set[str] = set()
    stack = [("", iter(graph))]
    while stack:
        name = next((each for each in stack[-1][1] if each in graph and each not in seen), None)
        if name is None:
            order.append(stack.pop()[0])
        else:
            seen.add(name)
            stack.append((name, iter(graph[name])))
    return order[:-1]


def waves(graph: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """The number of each function's wave, given the callees whose clobbers it may use."""
    found: dict[str, int] = {}
    for name in postorder(graph):
        found[name] = min(1 + max((found.get(each, -1) for each in graph[name]), default=-1), _MOST_WAVES - 1)
    return found


def clobbers_of(function: MachineFunction) -> Clobbers:
    """Of an allocated function. Assembly text may change what the convention lets a function change."""
    usual, written = function.convention.clobbers, set(_ALWAYS)
    if not function.convention.flen:  # What it calls may have floating point all the same.
        usual, written = usual.union(BANKS["f"]), written.union(BANKS["f"])
    for instr in function.instructions():
        if instr.name == "asm" or "naked" in function.attributes:
            return usual
        written.update(
            instr.defs, instr.immediate.convention.clobbers if isinstance(instr.immediate, Callee) else ()
        )
    return usual.intersection(written)


def with_agreement(function: MachineFunction, agreement: Agreement) -> MachineFunction:
    known = agreement.clobbers

    def narrowed(instrs: Iterable[MachineInstr]) -> Iterable[MachineInstr]:
        for instr in instrs:
            callee = instr.immediate
            if isinstance(callee, Callee) and (clobbers := known.get(callee.symbol or "")) is not None:
                convention = callee.convention.narrowed(clobbers)
                rules = (
                    replace(instr.constraints, clobbers=convention.clobbers)
                    if instr.clobbers
                    else instr.constraints
                )
                instr = replace(instr, immediate=Callee(callee.symbol, convention), constraints=rules)
            yield instr

    for block in function.blocks if known else ():
        *block.instrs, block.terminator = narrowed(block.code)
    if agreement.is_private:
        function.convention = function.convention.private
    return function
