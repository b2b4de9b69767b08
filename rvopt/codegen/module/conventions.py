"""Chooses the functions that get a private convention, under which they need not save most registers.

Such a function's saves move up to its callers, and on to the first that has the standard convention. That
pays where it runs more often than they do.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from rvopt.codegen.context import CodegenContext
from rvopt.codegen.module.clobbers import postorder
from rvopt.ir.function import Function, escaping_symbols, has_vectors
from rvopt.ir.module import Module, is_internal, mentioned_outside_functions
from rvopt.mir.function import MachineFunction
from rvopt.mir.immediates import Callee


class CallSummary(NamedTuple):
    """What the other functions of a module need to know of one, before it has registers."""

    calls: dict[str, float]  # How often it calls each function, in one run.
    standard: list[str]  # The functions that must keep the standard convention because of it.


def summarize(source: Function, function: MachineFunction, context: CodegenContext) -> CallSummary:
    calls: dict[str, float] = {}
    standard = escaping_symbols(source)
    for block in function.blocks:
        for instr in block.code:
            if isinstance(instr.immediate, Callee) and (name := instr.immediate.symbol):
                calls[name] = calls.get(name, 0) + block.frequency
                if instr.name == "tail" or context.is_alone or context.costs.for_size:
                    standard.add(name)
    # LLVM gives `fastcc` only to a function that is not `used`, and whose convention nobody has chosen.
    is_free = source.convention == "fast" and not has_vectors(source) and not context.is_alone
    if not is_free or context.costs.for_size or context.costs.options.level < 2:
        standard.add(source.name)
    return CallSummary(calls, sorted(standard))


def private_functions(summaries: Mapping[str, CallSummary], module: Module) -> set[str]:
    """None unless there is a summary of every function."""
    if summaries.keys() != module.functions.keys():
        return set()
    standard = mentioned_outside_functions(module).union(*(each.standard for each in summaries.values()))
    # Estimates for a run of the program: of each function's runs, and of those of its callers.
    runs, callers_runs = dict.fromkeys(summaries, 0.0), dict.fromkeys(summaries, 0.0)
    for name in reversed(postorder({name: list(each.calls) for name, each in summaries.items()})):
        own = runs[name] or 1
        for callee, frequency in summaries[name].calls.items():
            if callee in summaries:
                runs[callee] += own * frequency
                callers_runs[callee] += own * (callee != name)
    return {
        name
        for name in summaries.keys() - standard
        if is_internal(module.symbols[name]) and runs[name] >= callers_runs[name] > 0
    }
