"""A C source as it was written. Its optimized IR may give a meaning to what it leaves undefined."""

from __future__ import annotations

import json
import os
import subprocess
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from rvopt.frontend.clang.driver import find_clang
from rvopt.frontend.clang.run import clang_flags
from rvopt.frontend.source import Source, from_file
from rvopt.frontend.target import choose_target
from rvopt.rewrite.errors import InputError
from rvopt.settings import Settings
from rvopt.validate.padding import DebugTypes
from rvopt.validate.sequencing import Sequencing
from rvopt.validate.subject import Padding

# Clang marks types and lifetimes only for its optimizer.
_MARKED = ("-O1", "-Xclang", "-disable-llvm-passes")


class WrittenC:
    """Each part is made when a difference first needs it."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path = path
        self._settings = replace(settings, level=0, clang_flags=(*settings.clang_flags, *_MARKED))

    @cached_property
    def source(self) -> Source:
        return from_file(self._path, self._settings, exact=True)

    @cached_property
    def _types(self) -> DebugTypes:
        return DebugTypes(
            self._clang("-S", "-emit-llvm", "-g", "-fno-eliminate-unused-debug-types", "-o", "-")
        )

    @cached_property
    def _sequencing(self) -> Sequencing:
        return Sequencing(json.loads(self._clang("-fsyntax-only", "-Xclang", "-ast-dump=json")))

    def padding(self, function: str) -> Padding:
        return self._types.padding(function)

    def is_doubtful(self, function: str) -> bool:
        try:
            return self._sequencing.is_doubtful(function)
        except RecursionError:  # An expression too deep to follow.
            return True

    def _clang(self, *flags: str) -> str:
        settings = self._settings
        usual = *clang_flags(choose_target(settings), settings.objective, 0), *settings.clang_flags
        command = [find_clang(), *usual, *flags, "-x", "c", os.path.join(".", self._path)]
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
        if done.returncode:
            raise InputError(
                f"{self._path}: clang cannot compile this:\n{done.stderr.decode(errors='replace')}"
            )
        return done.stdout.decode(errors="replace")
