"""Makes an object's image: which of its symbols is which of the source's, and what the linker will write."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from rvopt.emit.sections import output_names
from rvopt.ir.module import Data, Module
from rvopt.validate.image import CODE, SECTION, Fixup, Image, Runs, TableEntry, fixups_of
from rvopt.validate.objects import ObjectFile, ObjectSymbol

_GAP = b"\xff" * 16  # Between sections. It is no instruction.
_SHARED_ROUTINES = ("__rvopt_save_", "__rvopt_restore_")  # Every copy of one is the same.
Place = tuple[str, int]


class _Loader:
    """Data goes by its section, which another compiler's code may span."""

    def __init__(self, file: ObjectFile, module: Module, renamed: Mapping[str, ObjectSymbol] = {}) -> None:
        self.file, self.module, spelled = file, module, output_names(module)
        self.found = {name: each for name in module.symbols if (each := file.symbols.get(spelled(name)))}
        self.found |= renamed
        self.starts: dict[int, int] = {}
        self.code = bytearray()
        for index, section in file.sections.items():
            if section.is_code:
                self.code += _GAP + _GAP[: -len(self.code) % len(_GAP)]
                self.starts[index] = len(self.code)
                self.code += section.data
        self.names = {each.name: name for name, each in self.found.items()}
        # Functions that lie at one place are one.
        self.first: dict[tuple[int, int], str] = {}
        for name, each in self.found.items():
            if file.holds_code(each) and not each.is_weak:
                self.first.setdefault((each.section, each.offset), name)

    def place(self, symbol: ObjectSymbol) -> Place:
        name = self.names.get(symbol.name)
        if symbol.section not in self.file.sections:
            return symbol.name, 0
        if symbol.is_weak and (name or not symbol.name.startswith(_SHARED_ROUTINES)):
            return symbol.name, 0
        if symbol.section not in self.starts:
            return self.place_of_data(symbol)
        if name and self.module.symbols[name].kind == "function":
            return self.first[symbol.section, symbol.offset], 0
        return CODE, self.starts[symbol.section] + symbol.offset

    def place_of_data(self, symbol: ObjectSymbol) -> Place:
        return f"{SECTION}{symbol.section}", symbol.offset

    def fixups(self) -> dict[int, Fixup]:
        found = {}
        for home, start in self.starts.items():
            for offset, kind, symbol, addend in self.file.sections[home].relocations:
                if kind.startswith("pcrel_lo12") and symbol.section == home and not addend:
                    found[start + offset] = Fixup("pc_lo", "", start + symbol.offset)
                else:
                    name, at = (
                        (self.names.get(symbol.name, symbol.name), 0)
                        if kind == "got_hi20"
                        else self.place(symbol)
                    )
                    found |= fixups_of(kind, start + offset, name, at + addend)
        return found

    def place_in(self, section: int, offset: int) -> Place:
        return f"{SECTION}{section}", offset

    def tables(self) -> dict[Place, TableEntry]:
        """Each word of constant data that points into code."""
        found = {}
        for index, section in self.file.sections.items():
            at: dict[int, dict[str, tuple[int, int]]] = {}
            for offset, kind, symbol, addend in (
                () if section.is_writable or section.is_code else section.relocations
            ):
                at.setdefault(offset, {})[kind] = symbol.section, symbol.offset + addend
            for offset, parts in at.items():
                if sorted(parts) in (["32"], ["add32", "sub32"]) and not offset % 4:
                    (home, destination), *base = (parts[kind] for kind in sorted(parts))
                    if home in self.starts and all(where == index for where, _ in base):
                        origin = self.place_in(*base[0]) if base else None
                        found[self.place_in(index, offset)] = TableEntry(
                            self.starts[home] + destination, origin
                        )
        return found

    def constants(self) -> Mapping[str, Runs]:
        fixed = {index: each.runs for index, each in self.file.sections.items() if not each.is_writable}
        in_code = [
            (start + at, data) for index, start in self.starts.items() for at, data in fixed.get(index, ())
        ]
        return {f"{SECTION}{index}": runs for index, runs in fixed.items()} | {CODE: in_code}

    def aligns(self) -> dict[str, int]:
        found = {name: each.align for name, each in self.module.symbols.items() if each.kind == "object"}
        return found | {f"{SECTION}{index}": section.align for index, section in self.file.sections.items()}

    def extents(self) -> dict[str, int]:
        return {f"{SECTION}{index}": section.size for index, section in self.file.sections.items()}

    def lost(self) -> set[str]:
        symbols = self.module.symbols
        # A compiler may keep a static variable that takes two values as a flag of one byte.
        flags = {
            data.name
            for data in self.module.data
            if symbols[data.name].binding == "local" and not data.constant
            if data.name in self.found and self.found[data.name].size == 1
        }
        return flags | {name for name, each in symbols.items() if each.defined and name not in self.found}

    def placed(self) -> dict[str, Place]:
        return {name: self.place(each) for name, each in self.found.items()}

    def images(self) -> dict[str, Image]:
        functions = {}
        for symbol in self.file.all_symbols:
            if symbol.section in self.starts and (symbol.is_function or symbol.name in self.names):
                start, whole = self.starts[symbol.section], self.file.sections[symbol.section].size
                end = symbol.offset + symbol.size if symbol.size else whole
                functions[self.names.get(symbol.name, symbol.name)] = range(
                    start + symbol.offset, start + end
                )
        shifting = [
            start + at
            for index, start in self.starts.items()
            for at in (-1, *sorted(self.file.sections[index].shifting), self.file.sections[index].size + 1)
        ]
        fixed = [each.align for index in self.starts if (each := self.file.sections[index]).runs]
        whole_image = Image(
            bytes(self.code),
            0,
            self.fixups(),
            self.constants(),
            self.placed(),
            self.aligns() | {CODE: min([*fixed, len(_GAP)]) if fixed else 1},
            {},
            frozenset(self.lost()),
            self.extents(),
            frozenset(self.file.defined),
            functions=functions,
            shifting=shifting,
        )
        tables = self.tables()
        return {
            name: replace(
                whole_image,
                entry=extent.start,
                end=extent.stop,
                tables={place: entry for place, entry in tables.items() if entry.destination in extent},
            )
            for name in self.module.functions
            if (extent := functions.get(name)) is not None
        }


class _OwnLoader(_Loader):
    """Data goes by its symbol, so a function's image does not depend on the rest of the object."""

    def __init__(self, file: ObjectFile, module: Module) -> None:
        super().__init__(file, module)
        self.spelled = output_names(module)
        self._aliases = {each.name: each for each in module.aliases}
        # Constant pools and jump tables, by section, in the order of their offsets.
        self._unnamed: dict[int, list[ObjectSymbol]] = {}
        for each in sorted(file.symbols.values(), key=lambda each: each.offset):
            if each.name and each.section not in self.starts and not file.sections[each.section].is_writable:
                self._unnamed.setdefault(each.section, []).append(each)

    def _resolved(self, name: str) -> Place:
        offset = 0
        while (alias := self._aliases.get(name)) and self.module.symbols[name].binding != "weak":
            name, offset = alias.target, offset + alias.offset
        return name, offset

    def place_of_data(self, symbol: ObjectSymbol) -> Place:
        if name := self.names.get(symbol.name):
            return self._resolved(name)
        same = (name for name, each in self.found.items() if each[1:3] == symbol[1:3] and not each.is_weak)
        return self._resolved(next(same, symbol.name) if symbol.name.startswith(".LB_local") else symbol.name)

    def fixups(self) -> dict[int, Fixup]:
        """Only the relocations for thread-local data give its address, and they give no other."""
        found, symbols = super().fixups(), self.module.symbols
        local = {self.spelled(name) for name, each in symbols.items() if each.tls}
        for home, start in self.starts.items():
            for offset, kind, symbol, _ in self.file.sections[home].relocations:
                if kind.startswith(("tls", "tprel")) != (symbol.name in local):
                    found[start + offset] = Fixup("other", "")
        return found

    def placed(self) -> dict[str, Place]:
        return {name: self._resolved(name) for name in self._aliases} | super().placed()

    def place_in(self, section: int, offset: int) -> Place:
        before = [each for each in self._unnamed.get(section, ()) if each.offset <= offset]
        return (before[-1].name, offset - before[-1].offset) if before else super().place_in(section, offset)

    def constants(self) -> Mapping[str, Runs]:
        found: dict[str, Runs] = {}
        for index, symbols in self._unnamed.items():
            runs, size = self.file.sections[index].runs, self.file.sections[index].size
            for symbol, following in zip(
                symbols, [*(each.offset for each in symbols[1:]), size], strict=True
            ):
                start, end = symbol.offset, symbol.offset + symbol.size if symbol.size else following
                parts = (
                    (max(at, start), at, data) for at, data in runs if at < end and start < at + len(data)
                )
                if not symbol.is_weak and self.names.get(symbol.name) not in self._aliases:
                    found[self.names.get(symbol.name, symbol.name)] = [
                        (first - start, data[first - at : end - at]) for first, at, data in parts
                    ]
        return found

    def aligns(self) -> dict[str, int]:
        found = {name: each.align for name, each in self.module.symbols.items() if each.kind == "object"}
        for index, symbols in self._unnamed.items():
            align = self.file.sections[index].align
            found |= {
                each.name: min(align, each.offset & -each.offset or align)
                for each in symbols
                if each.name not in self.names
            }
        return found

    def extents(self) -> dict[str, int]:
        return {name: each.size for name, each in self.found.items() if not each.is_weak}

    def lost(self) -> set[str]:
        return set()


def _renamed(file: ObjectFile, module: Module) -> dict[str, ObjectSymbol]:
    """Clang calls a function's static variable `f.x`, and GCC `x.1`. Only a unique `x` is matched."""
    ours: dict[str, list[Data]] = {}
    theirs: dict[str, list[ObjectSymbol]] = {}
    for data in module.data:
        if module.symbols[data.name].binding == "local" and (parts := data.name.split("."))[1:]:
            ours.setdefault(parts[1], []).append(data)
    for each in file.symbols.values():
        name, _, number = each.name.rpartition(".")
        if number.isdigit() and each.is_local and not each.is_function and each.name not in module.symbols:
            theirs.setdefault(name, []).append(each)
    pairs = (
        (data[0], theirs[name][0])
        for name, data in ours.items()
        if len(data) == len(theirs.get(name, ())) == 1
    )
    return {
        data.name: each for data, each in pairs if data.size == each.size and data.name not in file.symbols
    }


def foreign_images(file: ObjectFile, module: Module, may_guess: bool = False) -> dict[str, Image]:
    """For each of the module's functions that the object defines.

    A proof may guess which static variable is which, but a refutation may not.
    """
    return _Loader(file, module, _renamed(file, module) if may_guess else {}).images()


def own_images(file: ObjectFile, module: Module) -> dict[str, Image]:
    return _OwnLoader(file, module).images()
