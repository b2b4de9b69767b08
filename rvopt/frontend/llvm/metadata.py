"""Debug metadata: the nodes such as `!DILocation(line: 3, scope: !7)`, parsed on demand."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rvopt.frontend.llvm.tokens import unquote_text
from rvopt.frontend.llvm.unit import Unit

_FIELD = re.compile(r'(\w+): ("[^"]*"|!\w+\([^)]*\)|[^,]*)')


@dataclass(frozen=True, eq=False)
class Node:
    token: str
    kind: str  # Such as DILocation. A tuple has none.
    fields: dict[str, str]
    metadata: Metadata

    def text(self, field: str) -> str:
        value = self.fields.get(field, "")
        return unquote_text(value) if value.startswith('"') else value

    def number(self, field: str) -> int:
        """0 unless the field is a constant."""
        found = re.fullmatch(r"(?:i\d+ )?(-?\d+)", self.fields.get(field, "").replace("i1 true", "1"))
        return int(found[1]) if found else 0

    def flag(self, name: str) -> bool:
        return name in f"{self.text('flags')} {self.text('spFlags')}".split()

    def node(self, field: str) -> Node | None:
        token = self.fields.get(field, "")
        return self.metadata[token] if token in self.metadata.unit.definitions else None

    def nodes(self, field: str) -> list[Node | None]:
        """The members of the tuple that the field names."""
        tokens = self.metadata.unit.metadata(self.fields.get(field, ""))
        return [self.metadata[token] if token[1:].isdigit() else None for token in tokens if token != "{"]

    @property
    def file(self) -> Node | None:
        """Its own, or that of the scope around it."""
        scope = self.node("scope")
        return self if self.kind == "DIFile" else self.node("file") or (scope and scope.file)


class Metadata:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self._nodes: dict[str, Node] = {}

    def __getitem__(self, key: str | int) -> Node:
        token = key if isinstance(key, str) else f"!{key}"
        if token not in self._nodes:
            found = re.fullmatch(r"!(\w+)\((.*)\)", self.unit.definitions[token])
            kind, fields = (found[1], dict(_FIELD.findall(found[2]))) if found else ("", {})
            self._nodes[token] = Node(token, kind, fields, self)
        return self._nodes[token]

    def of_kind(self, kind: str) -> Iterator[Node]:
        return (self[token] for token, text in self.unit.definitions.items() if text.startswith(f"!{kind}("))
