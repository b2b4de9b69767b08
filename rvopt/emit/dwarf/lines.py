"""The directives from which an assembler makes the line table, and the code that each scope covers."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from rvopt.emit.code import Code
from rvopt.emit.dwarf.entries import Range
from rvopt.emit.syntax import string_literal
from rvopt.frontend.llvm.metadata import Metadata, Node

# A subprogram or a lexical block, and the location of the call for which it is inlined.
Scope = tuple[Node, Node | None]


class Files:
    def __init__(self, main: Node, version: int) -> None:
        self._directory, self._version = main.text("directory"), version
        self._numbers = {main.text("filename"): 1}

    def number_of_path(self, directory: str, name: str) -> int:
        path = name if directory == self._directory else posixpath.join(directory, name)
        return self._numbers.setdefault(path, len(self._numbers) + 1)

    def number(self, node: Node) -> int:
        file = node.file
        return self.number_of_path(file.text("directory"), file.text("filename")) if file else 1

    def directives(self) -> Iterator[str]:
        paths = [string_literal(path or "<unknown>") for path in self._numbers]
        if self._version >= 5:  # This is also how an assembler learns the version.
            # LLVM's gives no number to a file that is spelled as file 0 is.
            folder, name = posixpath.split(next(iter(self._numbers)) or "<unknown>")
            root = posixpath.join(folder, ".", name)
            yield f".file 0 {string_literal(self._directory)} {string_literal(root)}"
        yield from (f".file {number} {path}" for number, path in enumerate(paths, 1))


def own_scope(node: Node) -> Node:
    """The scope of a location or a variable. A change of file makes no new one."""
    scope = node.node("scope")
    assert scope
    return own_scope(scope) if scope.kind == "DILexicalBlockFile" else scope


def enclosing(scope: Scope) -> Scope | None:
    node, call = scope
    if node.kind != "DISubprogram":
        return own_scope(node), call
    return (own_scope(call), call.node("inlinedAt")) if call else None


class FunctionLines:
    """`before` has the labels and directives at each offset. `ranges` has outer scopes before inner ones."""

    def __init__(self, code: Code, subprogram: Node, metadata: Metadata, files: Files, prefix: str) -> None:
        self._prefix, self._end = prefix, len(code.data)
        self.before: dict[int, list[str]] = {}
        self.ranges: dict[Scope, list[Range]] = {(subprogram, None): [(self._label(0), f"{prefix}end")]}
        last = (
            f".loc {files.number(subprogram)} {subprogram.number('scopeLine') or subprogram.number('line')} 0"
        )
        self.before[0].append(last)
        is_first, current = True, list[Scope]()
        for placed in code.instructions:
            if placed.location is None:
                continue
            location = metadata[placed.location]
            scopes = _inner_scopes(location)
            for scope in scopes:
                if scope not in current:
                    self.ranges.setdefault(scope, []).append((self._label(placed.offset), f"{prefix}end"))
            for scope in current:
                if scope not in scopes:
                    self.ranges[scope][-1] = self.ranges[scope][-1][0], self._label(placed.offset)
            current, line = scopes, location.number("line")
            row = f".loc {files.number(location)} {line} {location.number('column')}"
            if line and is_first:
                self.before.setdefault(placed.offset, []).append(f"{row} prologue_end")
                is_first, last = False, row
            elif row != last and not is_first:
                self.before.setdefault(placed.offset, []).append(last := row)
        self.before.setdefault(len(code.data), []).append(f"{prefix}end:")

    def _label(self, offset: int) -> str:
        name = f"{self._prefix}{offset}"
        self.before.setdefault(offset, [f"{name}:"])
        return name


def _inner_scopes(location: Node) -> list[Scope]:
    """From the outermost in, without the function's own."""
    scopes, scope = [], (own_scope(location), location.node("inlinedAt"))
    while outer := enclosing(scope):
        scopes.append(scope)
        scope = outer
    return scopes[::-1]
