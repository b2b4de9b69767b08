"""The passes, in order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from rvopt.codegen.regalloc import finish
from rvopt.emit import Code, assemble
from rvopt.frontend.llvm import LazyBody
from rvopt.frontend.llvm.constant_time import constant_time_functions
from rvopt.frontend.source import Source
from rvopt.isel.riscv.target import Options
from rvopt.lower import lower
from rvopt.midend.mem2reg import promote
from rvopt.midend.simplify_cfg import tidy
from rvopt.rewrite.errors import InputError
from rvopt.settings import Settings
from rvopt.support.workers import run_all

if TYPE_CHECKING:
    from rvopt.validate.proof import Proof


@dataclass(frozen=True)
class Compiled:
    code: Code
    warnings: tuple[str, ...] = ()
    proof: Proof | None = None
    explanation: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()  # Under `explain`: the names of those used.
    drawing: str = ""


def compile_function(name: str, source: Source, options: Options, settings: Settings) -> Compiled:
    symbols, target = source.module.symbols, source.target
    place = f"{source.name}: in function '{name}'"
    function = source.module.functions[name]()
    if options.constant_time:
        function = replace(function, attributes=function.attributes | {"constant-time"})
    try:
        promoted, unwritten = promote(function)
        tidied = tidy(promoted)
        lowered = lower(tidied, symbols, target, options)
        listing = finish(lowered.function, target, options, landmarks=settings.verify)
        code = assemble(listing, target, symbols)
    except InputError as error:
        raise type(error)(f"{place}: {error}") from error
    loads = "a load reads" if unwritten == 1 else f"{unwritten} loads read"
    compiled = Compiled(
        code, (f"{place}: warning: {loads} stack memory that nothing wrote",) if unwritten else ()
    )
    if settings.verify:
        from rvopt.validate.compiled import verify_function

        proof = verify_function(function, lowered, listing, code, source.module, target)
        compiled = replace(compiled, proof=proof)
    if settings.explain:
        from rvopt.explain import explain

        lines, rules, drawing = explain(lowered, code, target, options)
        compiled = replace(compiled, explanation=lines, rules=rules, drawing=drawing)
    return compiled


def compile_functions(
    source: Source, options: Options, settings: Settings, title: str = ""
) -> list[Compiled]:
    """Each function is compiled alone, so the code does not depend on how they are shared out."""
    bodies = source.module.functions
    for body in bodies.values():
        if isinstance(body, LazyBody) and body.may_be_refused:
            body()  # Refuse now, not after the other functions.
    sizes = [body.size if isinstance(body, LazyBody) else 1 for body in bodies.values()]
    marked = constant_time_functions(source.unit) if source.unit else set()
    steady = replace(options, constant_time=True)
    tasks = [
        partial(
            compile_function,
            name,
            source,
            steady if isinstance(body, LazyBody) and body.head.token in marked else options,
            settings,
        )
        for name, body in bodies.items()
    ]
    return run_all(tasks, settings.jobs, sizes, title)
