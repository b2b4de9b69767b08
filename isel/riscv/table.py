"""Reads instruction declarations: the built-in tables and users' files alike."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from rvopt.isel.riscv.instruction import (
    FIXED_FIELDS,
    FORMATS,
    REGISTER_POSITIONS,
    ImmediateField,
    Instruction,
    scatter,
)
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.errors import InputError, read_toml
from rvopt.rewrite.term import var

TABLES = Path(__file__).with_name("tables")
MOST_CUSTOM = 1024
MOST_LATENCY = 1000
# Machine terms and listings give these names a meaning of their own.
PSEUDO_NAMES = frozenset({"alloca", "at", "call", "la", "mv", "pick", "stackrestore", "stacksave", "tail"})
_FLOAT_BITS = {"x": 0, "s": 32, "d": 64}
# Standard encodings, not all in the tables, that a core with the extension decodes:
# (extension, what they are, fixed bits, fixed mask).
OTHER_ENCODINGS = (
    ("", "fence", 0x0F, 0x707F),
    ("", "the system instructions", 0x73, 0x707F),
    ("zifencei", "fence.i", 0x100F, 0x707F),
    ("zicsr", "the CSR instructions", 0x1073, 0x107F),
    ("zicsr", "the CSR instructions", 0x2073, 0x307F),
    *((name, "the atomic instructions", 0x202F, 0x607F) for name in ("zaamo", "zalrsc")),
    *((name, "its loads and stores", 0x07, 0x5F) for name in ("f", "zve32x")),
    *((name, "the floating-point instructions", 0x53, 0x7F) for name in ("f", "zfinx")),
    *((name, "the fused multiply-adds", 0x43, 0x73) for name in ("f", "zfinx")),
    ("zve32x", "the vector instructions", 0x57, 0x7F),
)

Row = dict[str, Any]


def instructions(target: Target) -> dict[str, Instruction]:
    """What the target can run, by name, the user's own included. Callers share it and must not change it."""
    return _enabled(target.xlen, target.extensions, target.custom)


@cache
def _enabled(
    xlen: int, extensions: frozenset[str], custom: tuple[Instruction, ...]
) -> dict[str, Instruction]:
    standard = all_instructions(xlen).values()
    extensions -= {"zdinx"} if xlen == 32 else set()  # Its pairs of registers are left to the library.
    enabled = [each for each in standard if not each.extensions or extensions.intersection(each.extensions)]
    if "zfinx" in extensions:
        enabled = [replace(each, floating=()) for each in enabled]
    return {each.name: each for each in (*enabled, *custom)}


@cache
def all_instructions(xlen: int) -> dict[str, Instruction]:
    """Every built-in row of this XLEN, whatever its extension."""
    return {
        each.name: each for path, rows in _tables() for each in _declare_all(path, rows, xlen, custom=False)
    }


@cache
def _tables() -> list[tuple[Path, list[Row]]]:
    return [(path, _read_rows(path)) for path in sorted(TABLES.glob("*.toml"))]


def read_custom(path: Path, target: Target) -> tuple[Instruction, ...]:
    """A user's instructions for the target's XLEN, checked against all that the target already has."""
    rows = _read_rows(path)
    if len(rows) > MOST_CUSTOM:
        raise InputError(f"{path}: {len(rows)} instructions, and the limit is {MOST_CUSTOM}")
    known = dict(instructions(target))
    declared = tuple(_declare_all(path, rows, target.xlen, custom=True))
    for each in declared:
        try:
            _check_name(each, known)
            _check_semantics(each)
            _check_encoding(each, known, target)
        except InputError as error:
            raise InputError(f"{path}: instruction '{each.name}': {error}") from error
        known[each.name] = each
    return declared


def _read_rows(path: Path) -> list[Row]:
    document = read_toml(path)
    rows = document.pop("instruction", None)
    if document:
        raise InputError(f"{path}: unknown key '{next(iter(document))}' outside any [[instruction]]")
    if not rows or not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{path}: declares no instruction: start each with the line [[instruction]]")
    return rows


def _declare_all(path: Path, rows: list[Row], xlen: int, custom: bool) -> Iterator[Instruction]:
    for number, row in enumerate(rows, 1):
        try:
            only = _value(row, "xlen", int, xlen)
            if only not in (32, 64):
                raise InputError(f"xlen is {only}, and must be 32 or 64")
            if only == xlen or custom:  # A user hears of a mistake even in a row that this target skips.
                instruction = _declare(row, only, custom)
            if only == xlen:
                yield instruction
        except InputError as error:
            which = repr(row["name"]) if "name" in row else f"number {number}"
            raise InputError(f"{path}: instruction {which}: {error}") from error


def _value(row: Row, key: str, kind: type, default: object = None) -> Any:
    value = row.get(key, default)
    if value is None:
        raise InputError(f"the key '{key}' is missing")
    if type(value) is not kind:
        wanted = {int: "an integer", str: "a string", bool: "true or false"}[kind]
        raise InputError(f"{key} must be {wanted}, not {value!r}")
    return value


def _number(row: Row, key: str, least: int, most: int, default: int | None = None) -> int:
    value: int = _value(row, key, int, default)
    if not least <= value <= most:
        raise InputError(f"{key} = {value} is out of range: it must be from {least} to {most}")
    return value


def _format_name(row: Row, custom: bool) -> str:
    written = _value(row, "format", str)
    allowed = [name for name, each in FORMATS.items() if each.kind == "compute" or not custom]
    for name in allowed:
        if name.lower() == written.lower():
            return name
    raise InputError(f"unknown format {written!r}: the formats are {', '.join(allowed)}")


def _check_keys(row: Row, format_name: str, custom: bool) -> None:
    form = FORMATS[format_name]
    allowed = ["name", "format", "opcode", *form.fixed, "semantics", "latency", "xlen", "extension"]
    allowed += ["signed"] * bool(form.immediate) + ["immediate_bits"] * (format_name == "shift")
    allowed += ["floating"] * (not custom)
    for key in row:
        if key not in allowed:
            raise InputError(f"unknown key {key!r}: format {format_name} takes {', '.join(allowed)}")


def _declare(row: Row, xlen: int, custom: bool) -> Instruction:
    format_name = _format_name(row, custom)
    form = FORMATS[format_name]
    _check_keys(row, format_name, custom)
    name = _value(row, "name", str)
    if not re.fullmatch(r"[A-Za-z]\w{0,31}(\.\w{1,15}){0,3}", name, re.ASCII):
        raise InputError(
            "a name is a letter, then up to 31 letters, digits or '_', then suffixes such as '.w'"
        )

    fixed_bits = 0
    for key in ("opcode", *form.fixed):
        low, count = FIXED_FIELDS[key]
        fixed_bits |= _number(row, key, 0, (1 << count) - 1) << low
    if fixed_bits & 3 != 3 or fixed_bits & 0x1C == 0x1C:
        raise InputError(
            f"opcode {row['opcode']:#x} is not that of a 32-bit instruction: "
            "the opcodes for custom use are 0x0b, 0x2b, 0x5b and 0x7b"
        )

    operand_bits = sum(31 << REGISTER_POSITIONS[register] for register in form.registers)
    operands = tuple(register for register in form.registers if register != "rd")
    immediate = None
    if form.immediate:
        bits = max(low + count for low, count, _ in form.immediate)
        if format_name == "shift":
            bits = _number(row, "immediate_bits", 1, bits, xlen.bit_length() - 1)
        immediate = ImmediateField(bits, _value(row, "signed", bool, form.signed))
        operand_bits |= scatter((1 << bits) - 1, form.immediate)
        operands += ("imm",) * (form.kind != "branch")
    if fixed_bits & operand_bits:
        raise InputError("funct7 must be even, since a 6-bit immediate takes its lowest bit")

    extensions = row.get("extension", [])
    if not isinstance(extensions, list):
        extensions = [_value(row, "extension", str)]
    semantics = _value(row, "semantics", str, None if custom else "")
    floating = tuple(_FLOAT_BITS[each] for each in row.get("floating", "").split())
    kind = form.kind
    if kind == "compute" and not custom:
        kind = "opaque" if not semantics else "float" if floating else kind
    return Instruction(
        name=name,
        kind=kind,
        xlen=xlen,
        extensions=() if custom else tuple(extensions),
        format=format_name,
        fixed_bits=fixed_bits,
        fixed_mask=0xFFFFFFFF & ~operand_bits,
        operands=operands,
        immediate=immediate,
        semantics=semantics,
        latency=_number(row, "latency", 1, MOST_LATENCY, 1),
        custom=custom,
        floating=floating,
    )


def _check_name(instruction: Instruction, known: dict[str, Instruction]) -> None:
    name = instruction.name.lower()
    standard = all_instructions(32).get(name) or all_instructions(64).get(name)
    # No rule names the others, so a user's may take their place. Code that needs them is then refused.
    if standard and (standard.kind == "opaque" or (standard.floating and name not in known)):
        standard, known = None, {other: row for other, row in known.items() if row.custom}
    if name in PSEUDO_NAMES or standard:
        raise InputError(f"that is the name of a standard instruction: choose another, such as 'my.{name}'")
    if any(name == other.lower() for other in known):
        raise InputError("it is declared twice")


def _check_semantics(instruction: Instruction) -> None:
    used = re.findall(r"\b(?:rd|rs\d+|imm|shamt)\b", instruction.semantics)
    for operand in used:
        if operand not in instruction.operands:
            raise InputError(
                f"its semantics reads {operand}, which format {instruction.format} lacks: "
                f"its operands are {', '.join(instruction.operands)}"
            )
    try:
        instruction.meaning(*(var(operand, instruction.xlen) for operand in instruction.operands))
    except InputError as error:
        raise InputError(f"semantics: {error}") from error
    for operand in instruction.operands:
        if operand not in used:
            raise InputError(f"its semantics never reads {operand}: choose a format without that operand")


def _check_encoding(instruction: Instruction, known: dict[str, Instruction], target: Target) -> None:
    taken = [
        (f"the enabled instruction '{each.name}'", each.fixed_bits, each.fixed_mask)
        for each in known.values()
    ]
    for extension, what, bits, mask in OTHER_ENCODINGS:
        if not extension or target.has(extension):
            taken.append((f"the extension {extension} ({what})" if extension else what, bits, mask))
    for what, bits, mask in taken:
        if not (bits ^ instruction.fixed_bits) & mask & instruction.fixed_mask:
            raise InputError(f"its encoding collides with {what}")
