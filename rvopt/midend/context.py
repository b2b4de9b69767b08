"""What the passes over one function share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

from rvopt.ir.effects import Call, Passed
from rvopt.ir.function import Function, Slot, definitions
from rvopt.ir.module import Symbol
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import Register
from rvopt.isel.riscv.target import Options, Target
from rvopt.mir.convention import Convention
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term, const, slot, symbol, var

if TYPE_CHECKING:
    from rvopt.isel.vector.selector import LaneTrace


class Context:
    """The target, and the supply of new variables, labels and slots."""

    def __init__(
        self, function: Function, symbols: Mapping[str, Symbol], target: Target, options: Options
    ) -> None:
        self.symbols, self.target, self.options = symbols, target, options
        self.xlen, self.word_bytes = target.xlen, target.word_bytes
        self.costs = Costs(target, options)
        self.for_size = options.objective == "size"
        # LLVM's fast and cold conventions are for calls within a module, where the standard one serves.
        self.conventions = dict.fromkeys(("c", "fast", "cold"), Convention.of(target))
        self.warnings: list[str] = []
        self.promised: dict[Term, Facts] = {}  # Of words, by the ABI and by the layout of memory.
        self.known: dict[Term, Facts] = {}  # With what analysis has added.
        self.first_variadic: Register | None = None  # Set once the function is seen to read them.
        self.lane_traces: dict[int, LaneTrace] = {}
        self.before_loop_passes: Function | None = None  # Once one of them has changed it.
        self.adopt(function)

    def adopt(self, function: Function) -> Function:
        """Starts the supplies again, after a pass that makes its own variables, labels or slots."""
        self.slots = list(function.slots)
        self._names = {term.name for term in definitions(function)}
        self._numbers = count()
        self._labels = count(max(function.blocks) + 1)
        return function

    def variable(self, width: int = 0, name: str = "t", lanes: int = 0) -> Term:
        """A new variable, by default a word."""
        while (fresh := f"{name}.{next(self._numbers)}") in self._names:
            pass
        return var(fresh, width or self.xlen, lanes)

    def label(self) -> int:
        return next(self._labels)

    def slot(self, size: int, align: int) -> Term:
        self.slots.append(Slot(size, align))
        return slot(len(self.slots) - 1, self.xlen)

    def temporaries(self, first: int) -> None:
        """The slots from this one on serve one call, so they may share bytes with those of other calls."""
        self.slots[first:] = [replace(each, call=first + 1) for each in self.slots[first:]]

    def word(self, value: int) -> Term:
        return const(value, self.xlen)

    def library_call(self, name: str, result: Term | None, *arguments: Term) -> Call:
        returned = () if result is None else (Passed(result),)
        return Call(returned, symbol(name, self.xlen), tuple(map(Passed, arguments)))


def keeps_variables(function: Function, context: Context) -> bool:
    """At -O0, the variables of unoptimized C stay in memory, where a debugger can read and change them."""
    return not context.options.level and "optnone" in function.attributes
