"""Debugging information entries, and the sections that hold them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from elftools.dwarf.enums import ENUM_DW_AT, ENUM_DW_FORM, ENUM_DW_TAG

from rvopt.emit.call_frames import leb128
from rvopt.emit.syntax import string_literal

PREFIX = ".Ldwarf_"  # Of every label here.
Range = tuple[str, str]  # The labels at its start and its end.
_UNIT_COMPILE, _END_OF_LIST, _START_END = 1, 0, 6
_LINES = f"{PREFIX}lines"


@dataclass(frozen=True)
class Label:
    name: str
    is_address: bool = True  # Otherwise it is an offset into its section.


@dataclass(frozen=True)
class Expression:
    size: int
    directives: tuple[str, ...]

    @staticmethod
    def of(data: bytes) -> Expression:
        return Expression(len(data), (f".byte {', '.join(map(str, data))}",) * bool(data))

    def __add__(self, other: Expression) -> Expression:
        return Expression(self.size + other.size, self.directives + other.directives)


@dataclass(eq=False)
class Entry:
    tag: str  # Less DW_TAG_, as the attributes are less DW_AT_.
    attributes: dict[str, Value] = field(default_factory=dict)
    children: list[Entry] = field(default_factory=list)

    def set(self, **attributes: Value | None) -> Entry:
        """Leaves out those that are None, false or empty, but not a 0."""
        for name, value in attributes.items():
            if value is not None and value is not False and value != "":
                self.attributes[name] = value
        return self

    def add(self, tag: str) -> Entry:
        self.children.append(Entry(tag))
        return self.children[-1]

    def cover(self, ranges: Sequence[Range]) -> Entry:
        if len(ranges) == 1:
            return self.set(low_pc=Label(ranges[0][0]), high_pc=Label(ranges[0][1]))
        return self.set(ranges=tuple(ranges) or None)


Value = bool | int | str | Entry | Label | Expression | tuple[Range, ...]


class SectionWriter:
    """No distance in code is written as a number, since the linker changes those."""

    def __init__(self, version: int, word_bytes: int) -> None:
        self._version, self._word_bytes, self._word = version, word_bytes, f".{word_bytes}byte"
        self._abbreviations: dict[tuple[str, bool, tuple[tuple[str, str], ...]], int] = {}
        self._labels: dict[Entry, str] = {}
        self._range_lists: list[tuple[Range, ...]] = []

    def sections(self, unit: Entry) -> Iterator[str]:
        """Labels and directives, without indentation."""
        unit.set(stmt_list=Label(_LINES, is_address=False))
        yield from (_section("info"), f"{PREFIX}unit:", f".4byte {PREFIX}unit_end-{PREFIX}unit-4")
        table, size = f".4byte {PREFIX}abbreviations", f".byte {self._word_bytes}"
        yield f".2byte {self._version}"
        yield from (f".byte {_UNIT_COMPILE}", size, table) if self._version >= 5 else (table, size)
        yield from self._entry(unit)
        yield from (f"{PREFIX}unit_end:", _section("abbrev"), f"{PREFIX}abbreviations:")
        for (tag, has_children, forms), number in self._abbreviations.items():
            codes = [number, ENUM_DW_TAG[f"DW_TAG_{tag}"], int(has_children)]
            for name, form in forms:
                codes += ENUM_DW_AT[f"DW_AT_{name}"], ENUM_DW_FORM[f"DW_FORM_{form}"]
            yield from Expression.of(b"".join(map(leb128, [*codes, 0, 0]))).directives
        yield ".byte 0"
        yield from self._ranges() if self._range_lists else ()
        yield from (_section("line"), f"{_LINES}:")

    def _label(self, entry: Entry) -> str:
        return self._labels.setdefault(entry, f"{PREFIX}entry{len(self._labels)}")

    def _entry(self, entry: Entry) -> Iterator[str]:
        values = {name: self._value(value) for name, value in entry.attributes.items()}
        shape = entry.tag, bool(entry.children), tuple((name, form) for name, (form, _) in values.items())
        number = self._abbreviations.setdefault(shape, len(self._abbreviations) + 1)
        yield from (f"{self._label(entry)}:", f".uleb128 {number}\t# {entry.tag}")
        for _, directives in values.values():
            yield from directives
        for child in entry.children:
            yield from self._entry(child)
        yield from [".byte 0"] * bool(entry.children)

    def _value(self, value: Value) -> tuple[str, Sequence[str]]:
        """Its form and its directives."""
        is_old = self._version < 4
        if isinstance(value, bool):
            return ("flag", [".byte 1"]) if is_old else ("flag_present", [])
        if isinstance(value, int):
            if not -(2**63) <= value < 2**64:
                data = Expression.of(value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))
                return "block", [f".uleb128 {data.size}", *data.directives]
            return ("sdata", [f".sleb128 {value}"]) if value < 0 else ("udata", [f".uleb128 {value}"])
        if isinstance(value, str):
            return "string", [f".asciz {string_literal(value)}"]
        if isinstance(value, Entry):
            return "ref4", [f".4byte {self._label(value)}-{PREFIX}unit"]
        if isinstance(value, Expression):
            return "block" if is_old else "exprloc", [f".uleb128 {value.size}", *value.directives]
        if isinstance(value, tuple):
            self._range_lists.append(value)
            value = Label(f"{PREFIX}ranges{len(self._range_lists)}", is_address=False)
        if value.is_address:
            return "addr", [f"{self._word} {value.name}"]
        return "data4" if is_old else "sec_offset", [f".4byte {value.name}"]

    def _ranges(self) -> Iterator[str]:
        is_new, start = self._version >= 5, f"{PREFIX}ranges"
        yield _section("rnglists" if is_new else "ranges")
        if is_new:
            yield from (f"{start}:", f".4byte {start}_end-{start}-4", ".2byte 5")
            yield from (f".byte {self._word_bytes}, 0", ".4byte 0")
        for number, ranges in enumerate(self._range_lists, 1):
            yield f"{start}{number}:"
            for low, high in ranges:
                yield from (*[f".byte {_START_END}"] * is_new, f"{self._word} {low}, {high}")
            yield f".byte {_END_OF_LIST}" if is_new else f"{self._word} 0, 0"
        yield f"{start}_end:"


def _section(name: str) -> str:
    return f'.section .debug_{name},"",@progbits'
