"""Link-time optimization: ld.lld joins a link's bitcode into one module, which rvopt then compiles."""

from __future__ import annotations

import re
import subprocess
from dataclasses import replace
from typing import TYPE_CHECKING

from rvopt.build import TranslationUnit
from rvopt.frontend.clang.cc1 import Cc1
from rvopt.settings import Settings

if TYPE_CHECKING:
    from rvopt.frontend.llvm.unit import Unit

# The code generator's options as clang passes them to the linker, and as it does to itself.
_RENAMED = {"-stack-size-section": "-fstack-size-section", "-emulated-tls=1": "-femulated-tls"}
_MET = re.compile(
    r"-(function-sections|data-sections|debugger-tune|emulated-tls=0|generate-arange-section)\b.*|[^-].*"
)


class WholeProgram(TranslationUnit):
    """As in the linker's own LTO, each function and variable gets a section."""

    follows_attributes = True

    def __init__(
        self,
        bitcode: bytes,
        clang: list[str],
        options: list[str],
        files: tuple[str, str, str],
        settings: Settings,
        may_fall_back: bool,
    ) -> None:
        """`options` are LLVM's. The files are the program's name, the object, and any for stack usage."""
        name, output, stack_usage = files
        triple = subprocess.run(
            [*clang, "-w", "-print-effective-triple"], capture_output=True, text=True, check=False
        ).stdout
        words = [clang[0], "-cc1", "-triple", triple.strip(), "-emit-obj", "-O2", "-target-feature", "+relax"]
        words += (
            "-ffunction-sections",
            "-fdata-sections",
            *["-stack-usage-file", stack_usage] * bool(stack_usage),
        )
        for option in options:
            if option in _RENAMED:
                words.append(_RENAMED[option])
            elif not _MET.fullmatch(option):
                words += "-mllvm", option
        words += ["-O3"] * ("O3" in options)
        super().__init__(Cc1([*words, "-o", output, "-x", "ir", name]), settings, may_fall_back)
        self._runs[(), None] = bitcode

    def _bitcode(self) -> bytes:
        return self._clang((), None)

    def _chosen_settings(self, unit: Unit) -> Settings:
        return replace(super()._chosen_settings(unit), march=None)
