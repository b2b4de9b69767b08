"""Cuts a module down to some of its functions, for another code generator to compile."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

from rvopt.frontend.llvm.head import Head
from rvopt.frontend.llvm.module import symbol_names
from rvopt.frontend.llvm.unit import NAME, Unit
from rvopt.ir.module import Module
from rvopt.rewrite.errors import UnsupportedError

_WORD = re.compile(rf'(@{NAME})|"[^"]*"|(?<![-\w.$%!])((?:fast|cold)cc )')
_LINKAGE = re.compile(r"^define (?:(?:private|internal|external|weak(?:_odr)?|linkonce(?:_odr)?) )?")
_COMDAT = re.compile(rf'("[^"]*")| comdat(?:\(\${NAME}\))?(?= )')


def reduced_text(unit: Unit, module: Module, kept: Collection[str], output_name: Callable[[str], str]) -> str:
    """IR that defines only the `kept` functions. Its assembly is to be in one file with the rest's.

    So a static symbol is declared like any other, under its name in the output. rvopt gives `fastcc` and
    `coldcc` the C convention, and so must this half.
    """
    heads = {token: Head(unit, token) for token in unit.entities}
    names = symbol_names(heads, unit.name)
    if any(names[token] in kept for token, _ in unit.taken_labels):
        raise UnsupportedError("the addresses of its labels are taken")
    changed = {
        head.entity.header: _header(head, module, names[token])
        for token, head in heads.items()
        if names[token] not in kept
    }
    lines = [changed.get(line, line) for line in unit.text.split("\n") if not line.startswith("module asm ")]
    if retained := [f"ptr {t}" for t in heads if names[t] in kept and module.symbols[names[t]].retained]:
        array = f"[{len(retained)} x ptr] [{', '.join(retained)}]"
        lines.append(f'@llvm.used = appending global {array}, section "llvm.metadata"')
    renamed = {t: _verbatim(output_name(names[t])) for t, head in heads.items() if head.is_local}

    def word(found: re.Match[str]) -> str:
        return "" if found[2] else renamed.get(found[1], found[0])

    return _WORD.sub(word, "\n".join(lines))


def _header(head: Head, module: Module, name: str) -> str:
    """That of an entity that rvopt's half defines, as one for which no code or data is made."""
    header, symbol = head.entity.header, module.symbols.get(name)
    if head.token.startswith("@llvm.") and not head.entity.is_function:
        return ""
    if not head.is_defined:
        return header
    # In a shared object, only a private alias lets code reach an exported symbol directly.
    is_near = head.is_local or bool(
        symbol and not symbol.preemptible and not (symbol.binds_locally and head.unit.code_model == "pic")
    )
    locality = "dso_local " * is_near
    if head.entity.is_function:
        rest = _LINKAGE.sub("", header).removeprefix("dso_local ")
        return f"define available_externally {locality}" + _COMDAT.sub(lambda found: found[1] or "", rest)
    model = (
        re.search(r"thread_local(\(\w+\))? ", header[len(head.token) :])
        if "thread_local" in head.words
        else None
    )
    kind = f"external {locality}{model[0] if model else ''}global"
    return f"{head.token} = {kind} i8, align {symbol.align if symbol else 1}"


def _verbatim(name: str) -> str:
    """A leading byte 1 keeps LLVM from decorating the name."""
    return '@"\\01' + "".join(f"\\{byte:02X}" for byte in name.encode(errors="surrogateescape")) + '"'
