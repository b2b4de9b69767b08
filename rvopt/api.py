"""The public functions that compile."""

from __future__ import annotations

from pathlib import Path

from rvopt.compilation import Compilation, compile_source
from rvopt.frontend import source
from rvopt.settings import FileName, Settings

_DEFAULT = Settings()


def compile_file(path: FileName, settings: Settings = _DEFAULT) -> Compilation:
    """Compiles a file of LLVM IR, bitcode or C."""
    return compile_source(source.from_file(Path(path), settings), settings)


def compile_ir(ir: str | bytes, settings: Settings = _DEFAULT) -> Compilation:
    """Compiles LLVM IR text or bitcode."""
    return compile_source(source.from_ir(ir, "<ir>", settings), settings)


def compile_expression(expression: str, settings: Settings = _DEFAULT) -> Compilation:
    """Compiles an expression such as `u32 x: x / 10` to a function of its variables."""
    return compile_source(source.from_expression(expression, settings), settings)
