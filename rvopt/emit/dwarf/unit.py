"""A module's compilation unit: its functions with their scopes and variables, and its globals."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from elftools.dwarf.enums import ENUM_DW_LANG

from rvopt import __version__
from rvopt.emit.code import Code, SlotVariable
from rvopt.emit.dwarf.declarations import Declarations
from rvopt.emit.dwarf.entries import PREFIX, Entry, Label, Range, SectionWriter
from rvopt.emit.dwarf.lines import Files, FunctionLines, Scope, enclosing, own_scope
from rvopt.emit.dwarf.locations import NOWHERE, Part, at_symbol, in_frame, location, operation
from rvopt.frontend.llvm.metadata import Metadata, Node
from rvopt.frontend.llvm.unit import Unit
from rvopt.ir.module import Module


class DebugInfo:
    """IR linked from several units is described as one. `spell` gives a symbol's name in the text."""

    def __init__(self, unit: Unit, module: Module, word_bytes: int, spell: Callable[[str], str]) -> None:
        self._module, self._word_bytes, self._spell = module, word_bytes, spell
        self._metadata = metadata = Metadata(unit)
        self._units, self._version = [metadata[token] for token in unit.debug_units], unit.dwarf_version
        main = self._units[0]
        assert main.file
        self.files = Files(main.file, self._version)
        self._root = Entry("compile_unit").set(
            producer=f"{main.text('producer')} {main.text('flags')}".strip() + f", rvopt {__version__}",
            language=ENUM_DW_LANG.get(main.text("language"), ENUM_DW_LANG["DW_LANG_C11"]),
            name=main.file.text("filename"),
            comp_dir=main.file.text("directory"),
        )
        self._declarations = Declarations(self._root, self.files, self._version)
        self._ranges: list[Range] = []
        self._subprograms: dict[Node, Entry] = {}
        self._locals: dict[Node, list[Node]] = {}  # By scope, with the parameters first and in order.
        for variable in sorted(metadata.of_kind("DILocalVariable"), key=lambda v: v.number("arg") or 1 << 16):
            self._locals.setdefault(own_scope(variable), []).append(variable)
        self._inlined = {
            subprogram
            for each in metadata.of_kind("DILocation")
            if "inlinedAt" in each.fields
            for subprogram in [_subprogram_of(each)]
        }

    def _attached(self, name: str) -> list[Node]:
        return [self._metadata[token] for token in self._module.debug_nodes.get(name, ())]

    def add_function(self, code: Code) -> dict[int, list[str]]:
        """Gives the labels and directives to go at each offset."""
        for node in self._attached(code.name):
            prefix = f"{PREFIX}code{len(self._ranges)}_"
            lines = FunctionLines(code, node, self._metadata, self.files, prefix)
            self._add_scopes(node, lines.ranges, code.variables)
            return lines.before
        return {}

    def add_foreign_function(self, name: str, extent: Range) -> None:
        """One whose code, with its `.loc` directives, another compiler wrote."""
        for node in self._attached(name):
            self._add_scopes(node, {(node, None): [extent]}, ())

    def _subprogram(self, node: Node) -> Entry:
        """The function's one entry or, if it is inlined anywhere, the abstract one that its copies name."""
        if node not in self._subprograms:
            declaration = self._declarations.reference(node, "declaration")
            parent = self._root if declaration else self._declarations.parent(node)
            entry = self._subprograms[node] = self._declarations.function(parent.add("subprogram"), node)
            entry.set(specification=declaration, inline=1 if node in self._inlined else None)
        return self._subprograms[node]

    def _add_scopes(
        self, node: Node, ranges: dict[Scope, list[Range]], variables: tuple[SlotVariable, ...]
    ) -> None:
        places: dict[tuple[Node, Node | None], list[Part]] = {}
        for each in variables:
            key = self._metadata[each.variable], self._metadata[each.location].node("inlinedAt")
            places.setdefault(key, []).append((in_frame(each), each.operations))
        entries: dict[Scope, Entry] = {}
        for scope, covered in ranges.items():
            (inner, call), outer = scope, enclosing(scope)
            if outer is None:
                entry = self._subprogram(node)
                if node in self._inlined:
                    entry = self._root.add("subprogram").set(abstract_origin=entry)
                entry.set(frame_base=operation("call_frame_cfa"))
                self._ranges += covered
            elif call and inner.kind == "DISubprogram":
                entry = (
                    entries[outer]
                    .add("inlined_subroutine")
                    .set(
                        abstract_origin=self._subprogram(inner),
                        call_file=self.files.number(call),
                        call_line=call.number("line"),
                        call_column=call.number("column") or None,
                    )
                )
            else:
                entry = entries[outer].add("lexical_block")
            entries[scope] = entry.cover(covered)
            for variable in self._locals.get(inner, ()):
                self._add_local(entry, variable).set(location=location(places.get((variable, call), ())))
            signature = inner.node("type")
            if signature and signature.nodes("types")[1:][-1:] == [None]:
                entry.add("unspecified_parameters")

    def _add_local(self, scope: Entry, variable: Node) -> Entry:
        declarations = self._declarations
        entry = scope.add("formal_parameter" if variable.number("arg") else "variable")
        declarations.variables.setdefault(variable, entry)
        return declarations.name(entry, variable).set(type=declarations.reference(variable, "type"))

    def _add_globals(self) -> None:
        variables = [each.name for each in self._module.data]
        variables += (each.name for each in self._module.aliases if each.size)  # The merged ones.
        starts = {
            node: at_symbol(self._spell(name), bool(self._module.symbols[name].tls), self._word_bytes)
            for name in variables
            for node in self._attached(name)
        }
        places: dict[Node, list[Part]] = {}
        for node in dict.fromkeys(
            [*(each for unit in self._units for each in unit.nodes("globals")), *starts]
        ):
            if node and (variable := node.node("var")):
                operations = re.sub(r"^!DIExpression\(|\)$", "", node.text("expr"))
                parts = places.setdefault(variable, [])
                if node in starts or operations.startswith("DW_OP_constu"):
                    parts.append((starts.get(node, NOWHERE), operations))
        declarations = self._declarations
        for variable, parts in places.items():
            declaration = declarations.reference(variable, "declaration")
            if function := _subprogram_of(variable):
                parent = self._subprogram(function)
            else:
                parent = self._root if declaration else declarations.parent(variable)
            declarations.name(parent.add("variable"), variable).set(
                type=declarations.reference(variable, "type"),
                specification=declaration,
                external=variable.text("isLocal") != "true",
                declaration=variable.text("isDefinition") == "false",
                location=location(parts),
            )

    def sections(self) -> Iterator[str]:
        """After all the functions. `files` is complete once this has run."""
        if all(unit.text("emissionKind") == "DebugDirectivesOnly" for unit in self._units):
            return
        self._add_globals()
        for unit in self._units:
            for node in filter(None, [*unit.nodes("enums"), *unit.nodes("retainedTypes")]):
                self._declarations.entry(node)
        self._declarations.finish()
        if len(self._ranges) > 1:
            self._root.set(low_pc=Label("0"))  # The base of the ranges.
        yield from SectionWriter(self._version, self._word_bytes).sections(self._root.cover(self._ranges))


def _subprogram_of(node: Node) -> Node | None:
    scope = node.node("scope")
    return scope and (scope if scope.kind == "DISubprogram" else _subprogram_of(scope))
