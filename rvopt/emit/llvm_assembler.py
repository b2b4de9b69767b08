"""Has LLVM's assembler, which is part of clang, make an object of rvopt's assembly text."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Callable, Iterator

from rvopt.emit.inline_assembly import origin
from rvopt.frontend.clang.driver import find_clang
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.errors import InputError
from rvopt.settings import AssemblerOptions

_MESSAGE = re.compile(r"^(?:(.*?):(\d+)(?::\d+)?: )?(?:fatal )?(error|warning|note): (.*)", re.M)

# Names a place in the source, from a statement's cookie and the text of a line of it.
Locator = Callable[[int | None, str], str]


def run_assembler(
    text: str, target: Target, options: AssemblerOptions, locate: Locator
) -> tuple[bytes, list[str]]:
    """The object, and the warnings."""
    features = {*target.extensions, *options.features} - {"relax"}
    try:
        clang = find_clang()
    except InputError as error:
        cause = "an object with assembly text or debug information needs clang's assembler"
        raise InputError(f"{locate(None, '')}: {cause}: {error}") from error
    command = [clang, "-cc1as", "-triple", f"riscv{target.xlen}-unknown-elf", "-filetype", "obj"]
    command += (word for name in sorted(features) for word in ("-target-feature", f"+{name}"))
    command += ["-target-feature", "+relax"] * target.relax
    command += ["-target-abi", target.abi, "-mllvm", "-riscv-add-build-attributes", *options.flags]
    done = subprocess.run(
        [*command, "-o", "-", "-"], input=text.encode(errors="surrogateescape"), capture_output=True
    )
    said = done.stderr.decode(errors="replace")
    messages = list(_messages(said, text.split("\n"), locate))
    if done.returncode or not done.stdout:
        raise InputError("\n".join(messages) or f"{locate(None, '')}: the assembler failed: {said}")
    return done.stdout, messages


def _messages(said: str, lines: list[str], locate: Locator) -> Iterator[str]:
    for file, number, severity, cause in _MESSAGE.findall(said):
        shown, found = "", None
        if file in ("<stdin>", "-") and 0 < int(number) <= len(lines):
            shown, found = lines[int(number) - 1].strip(), origin(lines, int(number) - 1)
        elif file and not file.startswith("<"):  # An included file.
            cause = f"{file}:{number}: {cause}"
        place = locate(found, shown)
        kind = "" if severity == "error" else f"{severity}: "
        group = " [-Winline-asm]" * (severity == "warning")
        yield f"{place}: {kind}in assembly{f' `{shown}`' * bool(shown)}: {cause}{group}"
