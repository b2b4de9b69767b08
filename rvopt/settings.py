"""What a user asks of a compile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal, get_args

from rvopt.rewrite.errors import InputError

FileName = str | PathLike[str]
Objective = Literal["speed", "size"]
CodeModel = Literal["medlow", "medany", "pic"]


@dataclass(frozen=True)
class SectionOptions:
    """How an object is divided into sections."""

    function_sections: bool = False
    data_sections: bool = False
    unwind_tables: bool = True  # Call-frame information goes in .eh_frame, not the unloaded .debug_frame.
    zeros_in_bss: bool = True
    stack_sizes: bool = False  # Each function's frame size goes in .stack_sizes.


@dataclass(frozen=True)
class AssemblerOptions:
    """What a command asks of the assembler that reads the source's assembly text."""

    features: tuple[str, ...] = ()  # LLVM's, among them the vendors' extensions that rvopt's target lacks.
    flags: tuple[str, ...] = ()  # For `clang -cc1as`.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `rvopt compile`. What is None comes from the IR."""

    march: str | None = None
    mabi: str | None = None
    code_model: CodeModel | None = None
    relax: bool | None = None
    objective: Objective = "speed"
    level: int = 2
    tune: FileName | None = None
    constant_time: bool = False
    functions: Sequence[str] = ()
    rules: Sequence[FileName] = ()
    isa: Sequence[FileName] = ()
    clang_flags: Sequence[str] = ()
    debug: bool = False  # For C. IR has debug information if it has the metadata.
    verify: bool = False
    explain: bool = False
    jobs: int = 1
    print_after: Sequence[str] = ()

    def __post_init__(self) -> None:
        choices = {
            "objective": get_args(Objective),
            "code_model": (*get_args(CodeModel), None),
            "level": (0, 1, 2, 3),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise InputError(
                    f"{name} is {getattr(self, name)!r}, not one of {', '.join(map(repr, allowed))}"
                )
        for name in ("functions", "rules", "isa", "clang_flags", "print_after"):
            if isinstance(getattr(self, name), str | PathLike):
                raise InputError(f"{name} takes a list, such as [{str(getattr(self, name))!r}]")
        if self.jobs < 1:
            raise InputError(f"the number of jobs is {self.jobs}, and must be at least 1")

    def file_contents(self) -> list[bytes]:
        """Of the user's instruction, rule and tuning files, for a cache's key."""
        contents = []
        for name in (*self.isa, *self.rules, self.tune or ""):
            try:
                contents.append(Path(name).read_bytes())
            except OSError:  # A built-in core, or an error that is reported elsewhere.
                contents.append(b"")
        return contents
