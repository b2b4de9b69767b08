"""LLVM's own parser and verifier turn any dialect of text or bitcode into one canonical text.

They run in a child process, because LLVM aborts on some broken input.
"""

from __future__ import annotations

import faulthandler
import os
import re
import tempfile

from rvopt.frontend.llvm.limits import LIMITS
from rvopt.frontend.llvm.nesting import check_named_types
from rvopt.rewrite.errors import InputError
from rvopt.support import processes

_BITCODE_MAGIC = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_HAS_DEBUG_INFO = '!"Debug Info Version", i32 3'
_TEXT, _MESSAGE = b"\0", b"\1"  # The last byte of the child's answer. A host may hide its exit status.


def is_bitcode(contents: bytes) -> bool:
    return contents.startswith(_BITCODE_MAGIC)


def canonical_text(source: str | bytes, name: str, default_layout: str) -> str:
    """`source` is text or bitcode. Text that states no data layout takes its alignments from the default."""
    import llvmlite.binding  # noqa: F401  (Once, not in every child.)

    if isinstance(source, bytes) and not is_bitcode(source):
        source = source.decode(errors="replace")
    if isinstance(source, str) and "\0" in source:
        line = source.count("\n", 0, source.index("\0")) + 1
        raise InputError(f"{name}:{line}: a NUL byte, so this is neither LLVM IR text nor bitcode")
    if isinstance(source, str):
        check_named_types(source, name)
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as noise:

        def work() -> None:
            faulthandler.disable()
            os.dup2(noise.fileno(), 2)
            try:
                text, kind = _parse(source, name, default_layout), _TEXT
            except InputError as error:
                text, kind = str(error), _MESSAGE
            answer.write(text.encode(errors="backslashreplace") + kind)
            answer.flush()

        processes.wait(processes.start(work))
        answer.seek(0)
        noise.seek(0)
        written = answer.read()
        if written.endswith(_TEXT):
            return written[:-1].decode()
        if written.endswith(_MESSAGE):
            raise InputError(written[:-1].decode())
        said = noise.read(600).decode(errors="replace").strip()
    what = "levels of nesting in a type or constant"
    cause = said or f"it is damaged, or far past the limit of {LIMITS[what]} {what}"
    raise InputError(f"{name}: LLVM cannot read this: {cause}")


def _parse(source: str | bytes, name: str, default_layout: str) -> str:
    from llvmlite import binding

    try:
        if isinstance(source, bytes):
            module = binding.parse_bitcode(source)
        else:
            # With debug information, the parser aborts on invalid IR. It strips that of an unknown version.
            text = source.replace(_HAS_DEBUG_INFO, '!"Debug Info Version", i32 0')
            module = binding.parse_assembly(f'target datalayout = "{default_layout}"\n{text}')
    except RuntimeError as error:
        raise InputError(_parse_error(str(error).partition("\n")[2], name)) from error
    text = str(module)
    try:
        module.verify()
    except RuntimeError as error:
        raise InputError(_verifier_error(str(error), name, text)) from error
    if isinstance(source, str) and _HAS_DEBUG_INFO in source:
        whole = f'target datalayout = "{default_layout}"\n{source}'
        return str(binding.parse_assembly(whole, binding.create_context()))
    return text


def _parse_error(message: str, name: str) -> str:
    found = re.match(r"<string>:(\d+):(\d+): error: (.*)\n?(.*)", message[message.rfind("<string>:") :])
    if not found:
        return f"{name}: {message.strip()}"
    line, column, cause, text = int(found[1]) - 1, int(found[2]), found[3], found[4]
    start = max(0, column - 80)
    shown = "".join(each if each.isprintable() else " " for each in text[start : start + 120])
    return f"{name}:{line}:{column}: {cause}\n  {shown}\n  {'^':>{column - start}}"


def _verifier_error(message: str, name: str, text: str) -> str:
    cause, *details = message.strip().splitlines()
    details = [line[:160] for line in details[:2] if line.startswith(" ") or "@" in line]
    place = text.find("\n".join(["", *details[:1], ""])) if details else -1
    function = (
        re.compile(r"@([^(]*)\(").search(text, text.rfind("\ndefine ", 0, place)) if place > 0 else None
    )
    where = f"in function '{function[1]}': " if function else ""
    return "\n".join([f"{name}: {where}invalid IR: {cause}", *details])
