"""Shows that the object holds the source's constants, and finds those that it keeps under no name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from rvopt.ir.module import Address, Data, Module, size_of
from rvopt.validate.image import SECTION, Image
from rvopt.validate.objects import ObjectFile, Relocation
from rvopt.validate.proof import UnprovedError

Place = tuple[str, int]


class Constants:
    def __init__(self, module: Module, file: ObjectFile) -> None:
        self._module, self._file = module, file
        self._data = {
            each.name: each
            for each in module.data
            if each.constant
            and module.symbols[each.name].binding not in ("weak", "common")
            and not module.symbols[each.name].preemptible
        }

    def placed_in(self, image: Image, names: Iterable[str]) -> Image:
        """Raises UnprovedError unless each constant among the names is where the new image says."""
        found = {}
        for name in dict.fromkeys(names):
            if name not in self._data:
                self._require_variable(image, name)
                continue
            own = [] if name in image.lost else [image.place(name)]
            places: Iterable[Place] = own
            if self._is_anonymous(name):
                is_named = self._module.symbols[name].binding != "private"
                places = chain(own * is_named, self._referred_to(image), own)
            place = next((each for each in places if self._holds(image, each, self._data[name], ())), None)
            if not place:
                raise UnprovedError(f"could not prove that the object holds the constant {name}")
            found[name] = place
        return replace(image, placed={**image.placed, **found}, lost=image.lost.difference(found))

    def _require_variable(self, image: Image, name: str) -> None:
        (section, offset), symbol = image.place(name), self._module.symbols.get(name)
        if symbol and symbol.kind == "object" and symbol.defined and section.startswith(SECTION):
            if section in image.constants:
                raise UnprovedError(f"the variable {name} cannot be written")
            if offset % symbol.align or image.aligns[section] % symbol.align:
                raise UnprovedError(f"the variable {name} is misaligned")

    def _is_anonymous(self, name: str) -> bool:
        """Whether any copy of it will do."""
        symbol = self._module.symbols[name]
        return symbol.unnamed_address and symbol.binding != "global"

    @staticmethod
    def _referred_to(image: Image) -> Iterator[Place]:
        """Those of the function itself come first."""
        fixups = sorted(image.fixups.items(), key=lambda each: not image.entry <= each[0] < image.end)
        places = dict.fromkeys(each[1:] for _, each in fixups if each.symbol in image.constants)
        yield from places
        # Code may reach several constants from one anchor.
        for name in dict.fromkeys(name for name, _ in places):
            yield from ((name, at) for at in range(image.extents.get(name, 0)))

    def _holds(self, image: Image, place: Place, data: Data, around: tuple[tuple[Place, str], ...]) -> bool:
        name, offset = place
        if (place, data.name) in around:
            return True
        if not name.startswith(SECTION) or offset < 0:
            return False
        section = self._file.sections[int(name.removeprefix(SECTION))]
        align = self._module.symbols[data.name].align
        if offset + data.size > section.size or section.align % align or offset % align:
            return False
        if section.is_writable and not section.relocations:  # With them, it may be `.data.rel.ro`.
            return False
        inside = [each for each in section.relocations if offset - 8 < each.offset < offset + data.size]
        inside = [each for each in inside if each.offset >= offset or each.offset + _size(each) > offset]
        for part in data.contents:
            if isinstance(part, Address):
                found = next((each for each in inside if each.offset == offset), None)
                if not found or not self._points_to(image, found, part, (*around, (place, data.name))):
                    return False
                inside.remove(found)
            elif not section.data.startswith(bytes(part), offset):
                return False
            offset += size_of((part,))
        return not inside

    def _points_to(
        self, image: Image, relocation: Relocation, wanted: Address, around: tuple[tuple[Place, str], ...]
    ) -> bool:
        if wanted.base or relocation.kind != str(8 * wanted.size):
            return False
        symbol = relocation.symbol
        place = f"{SECTION}{symbol.section}", symbol.offset + relocation.addend - wanted.addend
        is_named = symbol.name == wanted.symbol and relocation.addend == wanted.addend
        if wanted.symbol not in self._data:
            return is_named or (not symbol.is_weak and place == image.place(wanted.symbol))
        if symbol.is_weak or symbol.section not in self._file.sections:
            return False
        is_there = self._is_anonymous(wanted.symbol) or place == image.place(wanted.symbol)
        return is_there and self._holds(image, place, self._data[wanted.symbol], around)


def _size(relocation: Relocation) -> int:
    return 4 if relocation.kind.endswith("32") else 8
