"""A module's canonical text, cut into its top-level entities. None of this depends on the target."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

from rvopt.frontend.llvm import known
from rvopt.frontend.llvm.canonical import canonical_text, is_bitcode
from rvopt.frontend.llvm.limits import MOST_BYTES
from rvopt.frontend.llvm.tokens import Cursor, unquote_text
from rvopt.frontend.llvm.types import RISCV_LAYOUTS, pointer_bits
from rvopt.rewrite.errors import InputError, UnsupportedError

NAME = r'(?:"[^"]*"|[-\w.$]+)'
_GLOBAL = re.compile(rf'"[^"]*"|(@{NAME})')
_DEFINITION = re.compile(rf"([%!$]{NAME}) = (?:type |distinct )?(.*)|attributes (#\d+) = \{{(.*)\}}")
_TRIPLE = re.compile(r'^\s*target\s+triple\s*=\s*"([^"]*)"', re.M)
_MEDIUM_CODE_MODEL = "3"


@dataclass(frozen=True)
class Entity:
    """A function, variable or alias."""

    header: str
    body: list[str]

    @property
    def is_function(self) -> bool:
        return not self.header.startswith("@")

    def references(self) -> list[str]:
        """The tokens of the globals that it mentions, its own first."""
        header = self.header.partition(" personality ptr @")[0] if self.body else self.header
        return [
            token for line in (header, *self.body) if "@" in line for token in _GLOBAL.findall(line) if token
        ]


class Unit:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self.entities: dict[str, Entity] = {}
        self.definitions: dict[str, str] = {}  # Types (%), attribute groups (#), comdats ($), metadata (!).
        self.assembly = ""  # At file scope.
        self.given_features: Sequence[str] = ()  # From the command, for the functions that state none.
        self.lost_debug_info = False  # LLVM has stripped it, as invalid or of another version.
        self._settings: dict[str, str] = {}
        self._groups: dict[str, dict[str, str]] = {}
        labels = re.findall(rf"blockaddress\((@{NAME}), (%{NAME})\)", text) if "blockaddress(" in text else []
        self.taken_labels: dict[tuple[str, str], int] = {
            label: number for number, label in enumerate(dict.fromkeys(labels), 1)
        }
        lines = iter(text.split("\n"))
        for line in lines:
            if line.startswith(("@", "define ", "declare ")):
                body = list(iter(lines.__next__, "}")) if line.startswith("define ") else []
                token = next(found[1] for found in _GLOBAL.finditer(line) if found[1])
                self.entities[token] = Entity(line, body)
            elif found := _DEFINITION.match(line):
                self.definitions[found[1] or found[3]] = found[2] or found[4] or ""
            elif line.startswith("module asm "):
                self.assembly += unquote_text(line.removeprefix("module asm ")) + "\n"
            elif line.startswith("target "):
                key, _, value = line.partition(" = ")
                self._settings[key] = unquote_text(value)

    def require_known(self, foreign: bool) -> None:
        """Refuses what the module as a whole asks for and rvopt would not do."""
        for name, value in self._flags.items():
            known.require("module flag", name, value, foreign=foreign)
        if foreign and self.assembly:
            raise UnsupportedError("another machine's inline assembly is not supported")
        for token, text in self.definitions.items():
            if token[0] == "!" and not token[1].isdigit() and text != "!{}":
                known.require("named metadata", token[1:])

    def attributes(self, tokens: Iterable[str]) -> dict[str, str]:
        """The attributes in the groups (#N) that these tokens name."""
        found: dict[str, str] = {}
        for token in tokens:
            if token.startswith("#"):
                if token not in self._groups:
                    self._groups[token] = known.as_text(Cursor(self.definitions[token]).attributes())
                found |= self._groups[token]
        return found

    @property
    def triple(self) -> str:
        return self._settings.get("target triple", "")

    @property
    def layout(self) -> str:
        return self._settings.get("target datalayout", "")

    @property
    def xlen(self) -> int:
        """The register width that suits this IR."""
        return max(pointer_bits(self.layout), 32) if self.layout else _triple_xlen(self.triple)

    def is_foreign(self, xlen: int) -> bool:
        """Whether it was made for another machine than RISC-V of this width."""
        if self.layout and (self.layout.startswith("E") or pointer_bits(self.layout) != xlen):
            return True
        return bool(self.triple) and not re.match(rf"riscv{xlen}(?!be)|unknown", self.triple)

    def metadata(self, token: str) -> list[str]:
        """The values in a metadata tuple, without their types."""
        tokens = Cursor(self.definitions.get(token, "")).tokens
        return [before for before, after in pairwise(tokens) if after in (",", "}")]

    @cached_property
    def _flags(self) -> dict[str, str]:
        flags = (self.metadata(token) for token in self.metadata("!llvm.module.flags"))
        return {unquote_text(flag[1]): flag[-1] for flag in flags if len(flag) >= 3}

    @property
    def abi(self) -> str:
        return unquote_text(self._flags.get("target-abi", '""')) if self.triple.startswith("riscv") else ""

    @property
    def code_model(self) -> Literal["medlow", "medany", "pic"]:
        if self._flags.get("PIC Level", "0") != "0":
            return "pic"
        return "medany" if self._flags.get("Code Model") == _MEDIUM_CODE_MODEL else "medlow"

    @property
    def debug_units(self) -> list[str]:
        """The `!DICompileUnit` nodes that ask for debug information."""
        units = (token for token in self.metadata("!llvm.dbg.cu") if token in self.definitions)
        return [token for token in units if re.search("emissionKind: (?!NoDebug)", self.definitions[token])]

    @property
    def small_data_limit(self) -> int:
        return int(self._flags.get("SmallDataLimit", 0))

    @property
    def dwarf_version(self) -> int:
        return min(max(int(self._flags.get("Dwarf Version", 4)), 2), 5)

    @property
    def guard_offset(self) -> int | None:
        """From TP, if that is where the stack protector's guard is."""
        is_local = self._flags.get("stack-protector-guard") == '!"tls"' and self.triple.startswith("riscv")
        return int(self._flags.get("stack-protector-guard-offset", 0)) if is_local else None

    @property
    def is_for_an_executable(self) -> bool:
        return self._flags.get("PIE Level", "0") != "0"

    @property
    def allows_interposition(self) -> bool:
        return self._flags.get("SemanticInterposition", "0") != "0"

    @property
    def allows_relaxation(self) -> bool:
        return not any(
            re.search(r'[",]-relax[",]', text) for key, text in self.definitions.items() if key[0] == "#"
        )

    def own_features(self, token: str) -> list[str] | None:
        """The RISC-V features that a function may use, or None where it does not say."""
        listed = self.attributes(Cursor(self.entities[token].header).tokens).get("target-features")
        if listed is None or (self.triple and not self.triple.startswith("riscv")):
            return None
        states = {each[1:]: each[0] == "+" for each in listed.split(",") if each}  # The last mention counts.
        return [feature for feature, is_on in states.items() if is_on]

    @cached_property
    def function_features(self) -> dict[str, list[str] | None]:
        return {token: self.own_features(token) for token, each in self.entities.items() if each.body}

    @cached_property
    def features(self) -> list[str] | None:
        """The module's RISC-V features: those in its ISA strings, or else those of all its functions."""
        if self.triple and not self.triple.startswith("riscv"):
            return None
        strings = map(unquote_text, self.metadata(self._flags.get("riscv-isa", "")))
        lists = [re.sub(r"\d+p\d+(?=_|$)", "", each[4:]).split("_") for each in strings]
        lists = lists or [each for each in self.function_features.values() if each is not None]
        return [name for name in lists[0] if all(name in others for others in lists)] if lists else None


def _triple_xlen(triple: str) -> int:
    return 64 if re.match(r"[^-]*64|s390x|sparcv9", triple) else 32


def load(source: str | bytes, name: str, xlen: int | None = None) -> Unit:
    """Parses and verifies text or bitcode. `xlen` is the target's, where that is already known."""
    if len(source) > MOST_BYTES:
        raise UnsupportedError(f"{name}: past the limit of {MOST_BYTES >> 20} MiB of input")
    if isinstance(source, bytes) and not is_bitcode(source):
        try:
            source = source.decode()
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise InputError(f"{name}:{line}: neither UTF-8 text nor bitcode ({error.reason})") from error
    if isinstance(source, str):
        source = source.removeprefix("\N{BYTE ORDER MARK}")
    if xlen is None:
        triple = _TRIPLE.search(source) if isinstance(source, str) else None
        xlen = _triple_xlen(triple[1] if triple else "")
    text = canonical_text(source, name, RISCV_LAYOUTS[xlen])
    unit = Unit(name, text)
    if isinstance(source, str) and "\n!llvm.dbg.cu = !{!" in source:
        unit.lost_debug_info = "!llvm.dbg.cu" not in unit.definitions
    return unit
