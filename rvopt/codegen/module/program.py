"""What the module passes work on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rvopt.codegen.context import CodegenContext
from rvopt.ir.module import Alias, Symbol
from rvopt.isel.riscv.compressed import size
from rvopt.isel.riscv.op import RA, SymbolPart
from rvopt.isel.riscv.target import Target
from rvopt.mir.function import MachineFunction
from rvopt.mir.immediates import Callee
from rvopt.mir.instruction import NOTES, MachineInstr

NEAR = 2048 - 32  # What c.j and c.jal reach, less a margin for the error in sizes.
_ASSEMBLY_BYTES = 8  # A guess.


@dataclass
class MachineModule:
    """Passes change it in place. They may add functions, and may turn one into an alias of another."""

    functions: list[MachineFunction]
    symbols: dict[str, Symbol]
    target: Target
    context_of: Callable[[str], CodegenContext]  # By a function's name.
    aliases: list[Alias] = field(default_factory=list)

    def is_ordinary(self, function: MachineFunction) -> bool:
        """Whether it may share code: it is built for size, with the file's target, in the usual section."""
        symbol, context = self.symbols[function.name], self.context_of(function.name)
        is_placed = symbol.section or "implicit-section-name" in symbol.attributes
        is_special = function.attributes & {"naked", "machine-interrupt", "supervisor-interrupt", "optnone"}
        return (
            context.shares_code
            and not is_placed
            and not is_special
            and context.costs.target.extensions == self.target.extensions
        )

    def fresh_name(self, stem: str) -> str:
        return next(
            name
            for number in range(len(self.symbols), 2 * len(self.symbols) + 1)
            if (name := f"{stem}.{number}") not in self.symbols
        )

    def bytes_of(self, instr: MachineInstr) -> int:
        """Once the linker has relaxed it, if calls are not near."""
        if instr.name in NOTES:
            return 0
        if not instr.is_one_op:
            return _ASSEMBLY_BYTES
        if direct_callee(instr):
            return 4 if self.target.relax else 8
        part = instr.immediate
        if isinstance(part, SymbolPart) and part.part == "hi" and self.target.relax:
            return 0 if (symbol := self.symbols.get(part.symbol)) and symbol.is_small else 4
        return size(instr.to_op(), self.target)

    def may_be_short(self, instr: MachineInstr) -> bool:
        """Whether it is a call or a tail call that takes two bytes if it is near."""
        if not isinstance(callee := instr.immediate, Callee) or callee.symbol is None:
            return False
        is_short = instr.name == "tail" or (self.target.xlen == 32 and callee.convention.link == RA)
        return is_short and self.target.relax and self.target.has("zca")


def direct_callee(instr: MachineInstr) -> str | None:
    return instr.immediate.symbol if isinstance(instr.immediate, Callee) else None


def in_memory_order(function: MachineFunction) -> Iterator[MachineInstr]:
    for block, following in function.with_following():
        yield from block.instrs
        yield from (instr for instr, _ in block.closing(following))
