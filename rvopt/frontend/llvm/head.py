"""The line that declares or defines a function, variable or alias: its linkage, placement and attributes."""

from __future__ import annotations

import re
from functools import cached_property
from itertools import pairwise
from typing import Literal

from rvopt.frontend.llvm import known
from rvopt.frontend.llvm.tokens import Cursor, unquote_text
from rvopt.frontend.llvm.unit import Unit
from rvopt.ir.module import Comdat, Symbol

_BINDINGS: dict[str, Literal["weak", "common", "local", "private"]] = {
    "private": "private", "internal": "local", "common": "common", "weak": "weak", "weak_odr": "weak",
    "linkonce": "weak", "linkonce_odr": "weak", "extern_weak": "weak",
}  # fmt: skip
_ELSEWHERE = {"declare", "external", "extern_weak", "available_externally"}
_ATTACHED = re.compile(r", !([-\w.$\\]+) !\d+(?=(?:, ![-\w.$\\]+ !\d+)*$)", re.M)
_CALL_GROUP = re.compile(r"\) (#\d+)(?: \[|,|$)", re.M)
_BUNDLED = re.compile(r'^(?!.*@llvm\.assume\().*\)(?: #\d+)? \[ "([^"]*)"\(', re.M)


class Head:
    """`cursor` stands after the leading keywords or, for a function, after its parameters."""

    def __init__(self, unit: Unit, token: str) -> None:
        self.unit, self.token, self.entity = unit, token, unit.entities[token]
        self.cursor = Cursor(self.entity.header)
        if self.entity.is_function:
            self.cursor.place = self.cursor.tokens.index(token) + 1
            self.words = set(self.cursor.tokens[: self.cursor.place])
            self.cursor.group()
        else:
            self.cursor.place = 2
            self.words = set(self.cursor.attributes())
        self._start = self.cursor.place
        self.is_defined = not self.words & _ELSEWHERE
        self.is_local = bool(self.words & {"private", "internal"})
        self.is_for_llvm = token.startswith("@llvm.") or self.cursor.after("section") == '"llvm.metadata"'

    @cached_property
    def _trailer(self) -> list[str]:
        """The tokens after the parameters, or after the type and initializer."""
        cursor = Cursor(self.cursor.tokens[self._start : -1])
        if not self.entity.is_function:
            while cursor.peek()[:1] not in ("", ",", "#"):
                cursor.group()
        return [] if self.words & {"alias", "ifunc"} else cursor.tokens[cursor.place : -1]

    @cached_property
    def attributes(self) -> dict[str, str]:
        return self.unit.attributes(self._trailer)

    @property
    def may_unwind(self) -> bool:
        """Whether a function needs an entry in .eh_frame."""
        return "uwtable" in self.attributes or "nounwind" not in self.attributes

    def require_known(self, defined: bool, foreign: bool) -> None:
        """Refuses what the entity asks for and rvopt would not do."""
        is_function = self.entity.is_function
        for name, value in self.attributes.items():
            kind = "function attribute" if is_function else "variable attribute"
            known.require(kind, name, value, has_body=defined, foreign=foreign)
        if not is_function:
            known.require_all("keyword", sorted(self.words))
        trailer = Cursor(self._trailer)
        while token := trailer.take():
            if token.startswith("!") and not token[1].isdigit():
                known.require("metadata kind", token[1:])
            elif token == "personality":
                trailer.take()
                known.require(token, unquote_text(trailer.take()), foreign=foreign)
            elif token[0].isalpha():
                known.require("keyword", token)
        if is_function and defined:
            self._require_known_body(foreign)

    def _require_known_body(self, foreign: bool) -> None:
        text = "\n".join(self.entity.body)
        known.require_all("metadata kind", dict.fromkeys(_ATTACHED.findall(text)))
        if ' [ "' in text:
            known.require_all("operand bundle", _BUNDLED.findall(text))
        for group in dict.fromkeys(_CALL_GROUP.findall(text)):
            for name, value in self.unit.attributes([group]).items():
                known.require("function attribute", name, value, has_body=False, foreign=foreign)
        if not foreign:
            known.require_all("target feature", self.unit.own_features(self.token) or ())

    def symbol(self, name: str, defined: bool) -> Symbol:
        kind: Literal["function", "object"] = "function" if self.entity.is_function else "object"
        visibility: Literal["default", "hidden", "protected"] = (
            "hidden" if "hidden" in self.words else "protected" if "protected" in self.words else "default"
        )
        is_exported = visibility == "default" and not self.is_local
        preemptible = is_exported and "dso_local" not in self.words
        tls = self._tls_model(preemptible)
        if not defined:
            weakness: Literal["weak", "global"] = "weak" if "extern_weak" in self.words else "global"
            return Symbol(
                name, kind, False, weakness, visibility, preemptible, tls=tls, attributes=self.attributes
            )
        binding = next((_BINDINGS[word] for word in _BINDINGS if word in self.words), None)
        trailer, comdat = Cursor(self._trailer), self.comdat
        is_final = not binding and not (comdat and comdat.deduplicates)
        marks = self.words.union(self._trailer)
        return Symbol(
            name,
            kind,
            True,
            binding or "global",
            visibility,
            preemptible,
            unquote_text(trailer.after("section") or '""'),
            int(trailer.after("align") or 1),
            comdat,
            binds_locally=is_exported and is_final and not preemptible and not self.unit.is_for_an_executable,
            tls=tls,
            unnamed_address="unnamed_addr" in marks or (self.is_local and "local_unnamed_addr" in marks),
            attributes=self.attributes,
        )

    def _tls_model(self, preemptible: bool) -> Literal["", "dynamic", "initial-exec", "local-exec"]:
        """The psABI's local-dynamic model is its general-dynamic one."""
        if "thread_local" not in self.words:
            return ""
        asked = self.cursor.tokens[self.cursor.tokens.index("thread_local") + 2]
        if asked == "localexec" or (self.unit.is_for_an_executable and not preemptible):
            return "local-exec"
        return "initial-exec" if asked == "initialexec" or self.unit.is_for_an_executable else "dynamic"

    @property
    def comdat(self) -> Comdat | None:
        tokens = [*self._trailer, ""]
        if "comdat" not in tokens:
            return None
        place = tokens.index("comdat")
        token = tokens[place + 2] if tokens[place + 1] == "(" else f"${self.token[1:]}"
        kind = self.unit.definitions[token].removeprefix("comdat ")
        known.require("comdat selection kind", kind)
        return Comdat(unquote_text(token).removeprefix("\x01"), kind == "any")

    @property
    def debug_nodes(self) -> tuple[str, ...]:
        return tuple(after for token, after in pairwise(self._trailer) if token == "!dbg")

    @property
    def location(self) -> str:
        """A function's file and line, where there is debug information; otherwise the module's file."""
        definitions = self.unit.definitions
        subprogram = definitions.get(Cursor(self._trailer).after("!dbg"), "")
        place = re.search(r"\bfile: (!\d+), line: (\d+)", subprogram)
        file = place and re.search(r'filename: ("[^"]*")', definitions[place[1]])
        return f"{unquote_text(file[1])}:{place[2]}" if place and file else self.unit.name
