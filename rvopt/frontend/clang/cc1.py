"""One `clang -cc1` command that would generate code, and what it asks of rvopt."""

from __future__ import annotations

import re
import subprocess
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rvopt.frontend.llvm import known
from rvopt.rewrite.errors import InputError, UnsupportedError
from rvopt.settings import AssemblerOptions, CodeModel, SectionOptions, Settings

if TYPE_CHECKING:
    from rvopt.frontend.llvm.unit import Unit

ANNOTATIONS = b"llvm.global.annotations"  # Bitcode from C has this name if any function is annotated.
# To list the symbols of bitcode, LLVM reads its file-scope assembly, with no extensions and no include path.
# Where it then has messages, which start like this, rvopt asks for the IR as text.
UNREAD_ASSEMBLY, AS_TEXT = b"<inline asm>:", "-emit-llvm"
# Keeps the `#dbg_declare` of a variable that stays in memory, which is the only record that rvopt follows.
DECLARED_VARIABLES = "-fexperimental-assignment-tracking=disabled"
GENERATING = ("-emit-obj", "-S")
_VECTORIZING = ("-vectorize-loops", "-vectorize-slp")
_DECLINING = {
    "-mno-outline": "outline", "-mllvm=-enable-machine-outliner=never": "outline",
    "-mno-global-merge": "global-merge", "-mllvm=-enable-global-merge=false": "global-merge",
}  # fmt: skip
# The driver's names for options that it renames.
_SPELLINGS = {"-split-dwarf-file": "-gsplit-dwarf", "-split-dwarf-output": "-gsplit-dwarf"}


@cache
def _table() -> tuple[frozenset[str], known.WordList]:
    """The options with a separate value, and all that are understood."""
    lists = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    separate = frozenset(lists.pop("separate").split())
    return separate, known.WordList(" ".join(lists.values()))


class Cc1:
    def __init__(self, words: list[str]) -> None:
        self.words, self.input = words, words[-1]
        self.output = self._last("-o")

    @cached_property
    def _options(self) -> list[tuple[str, str]]:
        """Each with its value. Other words are values of options whose value does not matter here."""
        found, words = [], iter(self.words[2:-1])
        for word in words:
            if word in _table()[0]:
                found.append((word, next(words, "")))
            elif word.startswith("-"):
                found.append(word.partition("=")[::2])
        return found

    def _last(self, option: str) -> str:
        return next((value for name, value in self._options[::-1] if name == option), "")

    def has(self, option: str) -> bool:
        return any(name == option for name, _ in self._options)

    @property
    def stack_usage_file(self) -> str:
        return self._last("-stack-usage-file")

    @property
    def features(self) -> list[str]:
        states = {value[1:]: value[0] == "+" for name, value in self._options if name == "-target-feature"}
        return [feature for feature, is_on in states.items() if is_on]

    def require_riscv(self) -> None:
        if not (triple := self._last("-triple")).startswith("riscv"):
            raise InputError(f"rvopt cc compiles for RISC-V, not for {triple}")

    def require_known(self) -> None:
        """Refuses an option that may act in clang's code generator."""
        try:
            if re.match(r"riscv\d+be", self._last("-triple")):
                raise UnsupportedError("big-endian RISC-V is not supported")
            for name, value in self._options:
                if name not in _table()[1] and f"{name}={value}" not in _table()[1]:
                    shown = _SPELLINGS.get(
                        name, f"{name}{' ' if name in _table()[0] else '='}{value}".strip("= ")
                    )
                    raise UnsupportedError(f"clang's option {shown} is not supported")
            known.require_all("target feature", self.features)
        except UnsupportedError as error:
            raise UnsupportedError(f"{self.input}: {error}") from error

    @property
    def declined(self) -> frozenset[str]:
        """The passes that the command turns off."""
        given = {f"{name}={value}".strip("=") for name, value in self._options}
        return frozenset(name for option, name in _DECLINING.items() if option in given)

    @property
    def may_be_linked_as_ir(self) -> bool:
        """Whether the IR holds all that the command asks of the code generator."""
        try:
            self.require_known()
        except UnsupportedError:
            return False
        return not self.has("-fno-zero-initialized-in-bss")

    @property
    def reads_ir(self) -> bool:
        return self.words[-3:-1] == ["-x", "ir"]

    def front_end(self, options: Iterable[str] = (), from_bitcode: bool = False) -> list[str]:
        """The command that stops after the middle end, and writes bitcode to standard output.

        `from_bitcode` has it read that from standard input, in the place of its source.
        """
        place = len(self.words) - self.words[::-1].index("-o")
        source = ["-x", "ir", "-"] if from_bitcode else [self.input]
        options = [*[DECLARED_VARIABLES] * self.has("-debug-info-kind"), *options]
        words = [*self.words[:place], "-", *self.words[place + 1 : -1], *options, *source]
        return ["-emit-llvm-bc" if word in GENERATING else word for word in words if word not in _VECTORIZING]

    def back_end(self, stack_usage_file: str) -> list[str]:
        """The command that compiles IR on standard input, as it is, to assembly on standard output.

        Inline assembly is copied unread, since it may need macros that the IR lacks.
        """
        options = ["-disable-llvm-passes", "-no-integrated-as", "-fbinutils-version=2.40"]
        options += ["-stack-usage-file", stack_usage_file] * bool(self.stack_usage_file)
        command = self.front_end(options, from_bitcode=True)
        return ["-S" if word == "-emit-llvm-bc" else word for word in command]

    def settings(self, own: Settings, unit: Unit) -> Settings:
        """rvopt's own settings, with the level and target of this command. As in clang, functions that state
        their features keep them."""
        from rvopt.frontend.target import march_of  # A cached file does without the reader.

        efforts = (name[2:] for name, _ in self._options[::-1] if re.fullmatch(r"-O(\d+|s|z|g|fast|)", name))
        effort = next(efforts, "0")
        level = min(int(effort), 3) if effort.isdigit() else {"s": 2, "z": 2, "fast": 3}.get(effort, 1)
        stated = [each is not None for each in unit.function_features.values()]
        xlen, abi = 64 if "64" in self._last("-triple")[:7] else 32, self._last("-target-abi")
        if unit.abi and abi and unit.abi != abi:
            raise InputError(f"{self.input}: this IR is for the ABI {unit.abi}, not {abi}")
        is_pic, is_medany = self._last("-mrelocation-model") == "pic", self._last("-mcmodel") == "medium"
        model: CodeModel | None = "pic" if is_pic else "medany" if is_medany else None
        return replace(
            own,
            level=level,
            objective="size" if effort in ("s", "z") else "speed",
            march=None if stated and all(stated) and unit.xlen == xlen else march_of(self.features, xlen),
            mabi=abi or None,
            code_model=model,
            relax=None if "relax" in self.features else False,
        )

    def layout(self, may_unwind: bool) -> SectionOptions:
        return SectionOptions(
            self.has("-ffunction-sections"),
            self.has("-fdata-sections"),
            may_unwind or self.has("-funwind-tables") or self.has("-munwind-tables"),
            not self.has("-fno-zero-initialized-in-bss"),
            self.has("-fstack-size-section"),
        )

    @property
    def assembler(self) -> AssemblerOptions:
        flags: list[str] = []
        for name, value in self._options:
            if name == "-I":
                flags += name, value
            elif name.startswith(("-I", "-massembler-", "--compress-debug-sections")):
                flags.append(f"{name}={value}" if value else name)
        return AssemblerOptions(tuple(self.features), tuple(flags))

    def shown(self, warnings: Iterable[str]) -> Iterator[str]:
        """Applies -w, -Wno-NAME and -Werror to the warnings that end with [-WNAME]."""
        for warning in warnings:
            group = re.search(r" \[-W([-a-z]+)\]$", warning)
            severity = self._severity(group[1]) if group else "warning"
            if severity == "error" and not (group and self._has_pragma_for(group[1])):
                raise InputError(f"{warning.replace(': warning: ', ': ', 1)[:-1]}, as an error]")
            if severity != "ignored":
                yield warning

    def _has_pragma_for(self, group: str) -> bool:
        """Whether a pragma relaxes this warning somewhere. The IR does not say which calls it covers."""
        command = ["-E" if word == "-emit-llvm-bc" else word for word in self.front_end()]
        text = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).stdout
        pragma = rf'^#pragma (?:GCC|clang) diagnostic (?:ignored|warning) "-W(?:{group}|everything)"'
        return bool(re.search(pragma.encode(), text, re.M))

    def _severity(self, group: str) -> str:
        is_on, all_are_errors, is_error = True, False, None
        for name, value in self._options:
            if name in ("-Werror", "-Wno-error") and not value:
                all_are_errors = name == "-Werror"
            elif name in ("-Werror", "-Wno-error") and value.partition("=")[0] == group:
                is_error = name == "-Werror"
                is_on |= is_error
            elif name in (f"-W{group}", f"-Wno-{group}", "-Wno-everything"):
                is_on = name == f"-W{group}"
        if not is_on or self.has("-w"):
            return "ignored"
        return "error" if (all_are_errors if is_error is None else is_error) else "warning"
