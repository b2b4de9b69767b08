"""The entries for types, namespaces and the declarations of functions and variables."""

from __future__ import annotations

from collections import deque

from elftools.dwarf.enums import ENUM_DW_ATE, ENUM_DW_TAG

from rvopt.emit.dwarf.entries import Entry
from rvopt.emit.dwarf.lines import Files
from rvopt.emit.dwarf.locations import NOWHERE, operation
from rvopt.frontend.llvm.metadata import Node

_TAGS = {
    "DIBasicType": "base_type",
    "DISubroutineType": "subroutine_type",
    "DINamespace": "namespace",
    "DISubprogram": "subprogram",
}
_ACCESS = {"DIFlagPublic": 1, "DIFlagProtected": 2, "DIFlagPrivate": 3}
_PASSING = {"DIFlagTypePassByReference": 4, "DIFlagTypePassByValue": 5}


class Declarations:
    """Each entry is made when it is first asked for, and filled in by `finish`: types refer to each other."""

    def __init__(self, unit: Entry, files: Files, version: int) -> None:
        self._unit, self._files, self._version = unit, files, version
        self._entries: dict[Node, Entry] = {}
        self._pending: deque[Node] = deque()
        self.variables: dict[Node, Entry] = {}  # Locals, which may hold the lengths of arrays.

    def parent(self, node: Node) -> Entry:
        scope = node.node("scope")
        return self.entry(scope) if scope and scope.kind in ("DINamespace", "DICompositeType") else self._unit

    def entry(self, node: Node, parent: Entry | None = None) -> Entry:
        """`parent` is for a member, whose own scope may be only its file."""
        if node not in self._entries:
            tag = node.text("tag").removeprefix("DW_TAG_") or _TAGS.get(node.kind, "")
            parent = parent or self.parent(node)
            if parent.tag == "variant_part" and not node.flag("DIFlagArtificial"):
                parent = parent.add("variant")
                parent.set(discr_value=node.number("extraData") if "extraData" in node.fields else None)
            self._entries[node] = parent.add(tag if f"DW_TAG_{tag}" in ENUM_DW_TAG else "unspecified_type")
            self._pending.append(node)
        return self._entries[node]

    def reference(self, node: Node, field: str) -> Entry | None:
        referent = node.node(field)
        return self.entry(referent) if referent else None

    def name(self, entry: Entry, node: Node) -> Entry:
        """Gives it the node's name and place."""
        entry.set(name=node.text("name"), linkage_name=node.text("linkageName"))
        if line := node.number("line"):
            entry.set(decl_file=self._files.number(node), decl_line=line)
        return entry.set(
            artificial=node.flag("DIFlagArtificial"), alignment=node.number("align") // 8 or None
        )

    def function(self, entry: Entry, node: Node) -> Entry:
        signature = node.node("type")
        result = next(iter(signature.nodes("types")), None) if signature else None
        return self.name(entry, node).set(
            type=self.entry(result) if result else None,
            prototyped=node.flag("DIFlagPrototyped"),
            external=not node.flag("DISPFlagLocalToUnit"),
            noreturn=node.flag("DIFlagNoReturn"),
        )

    def finish(self) -> None:
        while self._pending:
            node = self._pending.popleft()
            entry = self._entries[node]
            if node.kind == "DISubprogram":
                self._parameters(self.function(entry, node).set(declaration=True), node.node("type"))
            elif node.kind == "DISubroutineType":
                result, *rest = node.nodes("types") or [None]
                entry.set(type=self.entry(result) if result else None, prototyped=rest != [None])
                self._parameters(entry, node)
            else:
                self._type(self.name(entry, node), node)
            entry.set(accessibility=next((n for flag, n in _ACCESS.items() if node.flag(flag)), None))

    def _parameters(self, entry: Entry, signature: Node | None) -> None:
        for each in signature.nodes("types")[1:] if signature else ():
            if each:
                entry.add("formal_parameter").set(
                    type=self.entry(each), artificial=each.flag("DIFlagArtificial")
                )
            else:
                entry.add("unspecified_parameters")

    def _type(self, entry: Entry, node: Node) -> None:
        is_declaration = node.flag("DIFlagFwdDecl") or node.flag("DIFlagStaticMember")
        entry.set(
            type=self.reference(node, "baseType"),
            declaration=is_declaration,
            external=node.flag("DIFlagStaticMember"),
            encoding=ENUM_DW_ATE.get(node.text("encoding")),
            enum_class=node.flag("DIFlagEnumClass"),
            GNU_vector=node.flag("DIFlagVector"),
            export_symbols=node.text("exportSymbols") == "true",
            discr=self.reference(node, "discriminator"),
            calling_convention=next((n for flag, n in _PASSING.items() if node.flag(flag)), None),
        )
        if node.flag("DIFlagStaticMember") and node.text("extraData").startswith("i"):
            entry.set(const_value=node.number("extraData"))
        if entry.tag == "ptr_to_member_type":
            entry.set(containing_type=self.reference(node, "extraData"))
        if entry.tag in ("member", "inheritance") and not is_declaration:
            self._member(entry, node)
        elif node.kind in ("DIBasicType", "DICompositeType") and not is_declaration:
            has_size = entry.tag not in ("array_type", "unspecified_type", "variant_part")
            entry.set(
                byte_size=-(-node.number("size") // 8) if has_size or node.flag("DIFlagVector") else None
            )
        for element in filter(None, node.nodes("elements")):
            if element.kind == "DIEnumerator":
                entry.add("enumerator").set(name=element.text("name"), const_value=element.number("value"))
            elif element.kind == "DISubrange":
                entry.add("subrange_type").set(count=self._count(element))
            else:
                self.entry(element, entry)

    def _member(self, entry: Entry, node: Node) -> None:
        offset = node.number("offset")
        if node.flag("DIFlagBitField"):
            entry.set(bit_size=node.number("size"), data_bit_offset=offset)
        elif node.flag(
            "DIFlagVirtual"
        ):  # The vtable has the base's offset, this many bytes before its start.
            steps = [operation("dup"), operation("deref"), operation("constu", offset)]
            steps += map(operation, ("minus", "deref", "plus"))
            entry.set(data_member_location=sum(steps, NOWHERE), virtuality=1)
        else:
            bytes_in = offset // 8
            entry.set(
                data_member_location=bytes_in if self._version > 2 else operation("plus_uconst", bytes_in)
            )

    def _count(self, subrange: Node) -> Entry | int | None:
        if variable := subrange.node("count"):
            return self.variables.get(variable)
        return subrange.number("count") if subrange.text("count").isdecimal() else None
