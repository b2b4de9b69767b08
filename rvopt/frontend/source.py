"""Reads a user's input, in any of its forms, as a module for a target."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from rvopt.frontend.llvm.limits import MOST_BYTES
from rvopt.frontend.llvm.module import heads, read
from rvopt.frontend.llvm.unit import Unit, load
from rvopt.frontend.target import choose_target, function_target, requested_xlen
from rvopt.ir.module import Module, Symbol
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.errors import InputError
from rvopt.settings import Settings

C_SUFFIXES = (".c", ".h", ".i")


@dataclass(frozen=True)
class Source:
    name: str  # As messages give it.
    module: Module
    target: Target
    warnings: tuple[str, ...] = ()
    unit: Unit | None = None  # The IR, where there is any.
    targets: Mapping[str, Target] = field(default_factory=dict)  # Of the functions that have their own.
    # For C: runs clang on it again with more `-cc1` options, and gives what that writes.
    front_end: Callable[[tuple[str, ...]], bytes] | None = None

    def target_of(self, function: str) -> Target:
        return self.targets.get(function, self.target)


def from_expression(text: str, settings: Settings) -> Source:
    from rvopt.frontend.expression import parse_expression

    if len(settings.functions) > 1:
        raise InputError("an expression is one function, so it takes one name")
    target = choose_target(settings)
    function = parse_expression(text, target.xlen, *settings.functions)
    module = Module(
        "expression", {function.name: Symbol(function.name, "function")}, {function.name: lambda: function}
    )
    return Source("expression", module, target)


def from_ir(contents: str | bytes, name: str, settings: Settings, exact: bool = False) -> Source:
    """From text or bitcode. For `exact`, see `rvopt.frontend.llvm.poison`."""
    return from_unit(load(contents, name, requested_xlen(settings)), settings, exact)


def from_unit(
    unit: Unit, settings: Settings, exact: bool = False, refused: dict[str, str] | None = None
) -> Source:
    name, target = unit.name, choose_target(settings, unit)
    module = read(unit, target.xlen, settings.functions, exact, refused)
    own = {name: function_target(unit, head.token, target) for name, head in heads(module).items()}
    warnings = [f"{name}: warning: its debug information is invalid, and is left out"] * unit.lost_debug_info
    if unit.is_foreign(target.xlen):
        order = "big-endian byte order, " if unit.layout.startswith("E") else ""
        warnings.append(
            f"{name}: warning: this IR was made for {unit.triple or 'another machine'} and is retargeted to "
            f"{target.march}; that machine's type sizes, {order or 'byte order, '}struct layout and struct "
            "passing are baked in"
        )
    return Source(
        name,
        module,
        target,
        tuple(warnings),
        unit,
        {name: each for name, each in own.items() if each != target},
    )


def from_file(path: Path, settings: Settings, exact: bool = False) -> Source:
    try:
        with path.open("rb") as file:
            contents = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if path.suffix.lower() not in C_SUFFIXES:
        return from_ir(contents, str(path), settings, exact)
    from rvopt.frontend.clang.cc1 import DECLARED_VARIABLES
    from rvopt.frontend.clang.run import c_to_ir, clang_flags, run_clang

    target = choose_target(settings)
    flags = [
        *clang_flags(target, settings.objective, settings.level),
        *["-g", "-Xclang", DECLARED_VARIABLES] * settings.debug,
        *settings.clang_flags,
    ]
    bitcode, said = c_to_ir(path, flags, settings.constant_time)
    source = from_ir(bitcode, str(path), replace(settings, march=target.march, mabi=target.abi), exact)
    return replace(
        source, warnings=(said,) if said else (), front_end=lambda options: run_clang(path, flags, options)[0]
    )


def from_argument(name: str, settings: Settings, exact: bool = False) -> Source:
    """A file or, for `-`, IR on standard input."""
    if name == "-":
        return from_ir(sys.stdin.buffer.read(MOST_BYTES + 1), "<stdin>", settings, exact)
    return from_file(Path(name), settings, exact)
