"""A superoptimizing instruction selector for RISC-V. Only the names in `__all__` are public."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rvopt.api import compile_expression, compile_file, compile_ir
    from rvopt.compilation import Compilation, CompiledFunction
    from rvopt.errors import InputError, RefutedError, UndecidedError, UnsupportedError
    from rvopt.settings import Settings
    from rvopt.validate.rules import RuleProof, verify_rules

__version__ = "0.1.0"
__all__ = [
    "Compilation",
    "CompiledFunction",
    "InputError",
    "RefutedError",
    "RuleProof",
    "Settings",
    "UndecidedError",
    "UnsupportedError",
    "compile_expression",
    "compile_file",
    "compile_ir",
    "verify_rules",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Loads the public names on first use, so that each command imports only what it needs."""
        if name in __all__:
            for home in ("errors", "settings", "compilation", "api", "validate.rules"):
                if hasattr(module := import_module(f"rvopt.{home}"), name):
                    return getattr(module, name)
        raise AttributeError(f"module 'rvopt' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
