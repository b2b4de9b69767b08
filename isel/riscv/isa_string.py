"""Reads ISA strings such as rv64gc_zba and rva22u64_v. It accepts the standard ones that clang does."""

from __future__ import annotations

import re

from rvopt.isel.riscv.extensions import CONFLICTS, ONLY_RV32, PROFILES, VERSIONS, with_implied
from rvopt.rewrite.errors import InputError, UnsupportedError

_VERSION = r"(\d+(?:p\d+)?)?"
_GENERAL = ("i", "m", "a", "f", "d")
_BASES = ("i", "e", "g")


def parse_isa(text: str) -> tuple[int, frozenset[str]]:
    """XLEN, and the extensions with all that they imply. The text is in lower case."""
    first, separator, rest = text.partition("_")
    if first in PROFILES:
        xlen, names = int(first[-2:]), _names(rest, may_have_base=False) if separator else []
        names += PROFILES[first].split()
    elif re.match(r"rv(32|64)[ieg]", text):
        xlen, names = int(text[2:4]), _names(text[4:], may_have_base=True)
    elif text.startswith("rv128"):
        raise UnsupportedError("only RV32 and RV64 are supported")
    else:
        raise InputError(
            "it must start with rv32 or rv64 and then i, e or g, as in rv32im or rv64gc_zba_zbb, or with "
            f"one of the profiles {', '.join(PROFILES)} and then an underscore"
        )
    extensions = with_implied(names, xlen)
    _check_together(extensions, xlen)
    return xlen, extensions


def _names(text: str, may_have_base: bool) -> list[str]:
    names: list[str] = []
    for place, (name, version) in enumerate(pair for part in text.split("_") for pair in _split(part)):
        if name in _BASES and (place or not may_have_base):
            raise InputError("only its first letter may be i, e or g")
        if name == "g":
            if version:
                raise InputError("g has no version")
            names += _GENERAL
            continue
        if name not in VERSIONS:
            hint = ": declare a vendor's instructions with --isa" if name.startswith("x") else ""
            raise InputError(f"unknown extension {name!r}{hint}")
        if version and _numbers(version) != _numbers(VERSIONS[name]):
            given, known = (".".join(map(str, _numbers(each))) for each in (version, VERSIONS[name]))
            raise InputError(f"unsupported version number {given} for extension {name!r}: rvopt has {known}")
        if name in names:
            raise InputError(f"it has the extension {name!r} twice")
        names.append(name)
    return [*names, "zicsr", "zifencei"] if may_have_base and text.startswith("g") else names


def _split(part: str) -> list[tuple[str, str]]:
    """Between underscores come single letters, then at most one long name. Each may have a version."""
    found = re.fullmatch(
        rf"(?P<letters>(?:[a-rt-wy]{_VERSION})*+)(?P<long>[zsx][a-z0-9]*?[a-z]{_VERSION})?", part
    )
    if not part or not found:
        raise InputError(f"cannot read {part!r} as extensions" if part else "an underscore separates nothing")
    letters = re.findall(rf"([a-z]){_VERSION}", found["letters"])
    return letters + re.findall(rf"^(.+?){_VERSION}$", found["long"] or "")


def _numbers(version: str) -> tuple[str, str]:
    major, _, minor = version.partition("p")
    return major.lstrip("0") or "0", minor.lstrip("0") or "0"


def _check_together(extensions: frozenset[str], xlen: int) -> None:
    if "zvl32b" in extensions and "zve32x" not in extensions:
        raise InputError("zvl*b needs v or a zve* extension")
    if {"e", "d"} <= extensions:
        raise InputError("no ABI fits e together with d")
    for name in ONLY_RV32:
        if name in extensions and xlen != 32:
            raise InputError(f"{name} exists only on RV32")
    for one, other in CONFLICTS:
        if one in extensions and other in extensions:
            source = {"zcd": " (which c and d imply)", "zcf": " (which c and f imply)"}.get(one, "")
            raise InputError(f"{one}{source} and {other} are incompatible")
