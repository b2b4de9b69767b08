"""`rvopt compile`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from rvopt.commands import DONE, UNDECIDED, arguments
from rvopt.frontend.source import from_argument, from_expression
from rvopt.rewrite.errors import InputError
from rvopt.support.output import check_output, warn, write_output
from rvopt.validate.proof import is_all_proved, summary

_FORMATS = {
    "asm": "to_assembly",
    "obj": "to_object",
    "bin": "to_binary",
    "hex": "to_hex",
    "json": "to_json",
    "dot": "to_dot",
}
_BY_SUFFIX = {".o": "obj", ".obj": "obj", ".bin": "bin", ".hex": "hex", ".json": "json", ".dot": "dot"}
_EXAMPLES = """
rvopt compile -e 'u32 x: x / 10' --march rv32im
rvopt compile kernel.c --march rv64gc_zba_zbb -O3 --verify -o kernel.o
"""


def _parse(words: list[str]) -> argparse.Namespace:
    parser = arguments.Parser("compile", "Compile LLVM IR, C or an expression to RISC-V.", _EXAMPLES)
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="LLVM IR, bitcode or C; - is IR on standard input")
    add("-e", "--expression", metavar="EXPR", help="an expression, in place of a file")
    add("-o", "--output", metavar="OUT", help="(default: standard output)")
    add("--emit", type=str.lower, choices=_FORMATS, help="(default: by the suffix of OUT, else asm)")
    add("-S", action="store_const", const="asm", dest="emit", help="--emit asm")
    add("-c", action="store_true", dest="to_object", help="--emit obj, by default to FILE's name with .o")
    arguments.add_source_options(parser)
    arguments.add_search_options(parser)
    arguments.add_code_options(parser)
    add("-g", action="store_true", dest="debug", help="debug information, for C")
    add("--verify", action="store_true", help="prove that the emitted bytes compute what the source does")
    add("--explain", action="store_true", help="show the rules that led to the code; --emit dot draws them")
    add(
        "--print-after",
        action="append",
        metavar="PASS",
        help="write each function to standard error after it, or after all",
    )
    if "-e" in words[:-1]:  # An expression may start with a minus.
        place = words.index("-e")
        words = [*words[:place], f"--expression={words[place + 1]}", *words[place + 2 :]]
    given = parser.parse_args(words)
    if (given.file is None) == (given.expression is None):
        parser.error("give either a file or -e EXPR")
    if given.to_object and not given.emit:
        given.emit = "obj"
        if given.output is None and given.file not in (None, "-"):
            given.output = Path(given.file).stem + ".o"
    given.emit = given.emit or _BY_SUFFIX.get(Path(given.output or "").suffix.lower(), "asm")
    given.explain |= given.emit == "dot"
    return given


def main(words: list[str]) -> int:
    given = _parse(words)
    settings = arguments.settings_from(given)
    check_output(given.output, filter(None, [given.file, given.tune, *given.rules, *given.isa]))
    if given.emit in ("obj", "bin") and given.output is None and sys.stdout.isatty():
        raise InputError(f"--emit {given.emit} is not text: name a file with -o")
    source = (
        from_expression(given.expression, settings)
        if given.file is None
        else from_argument(given.file, settings)
    )
    if not source.module.functions and not source.module.data and not source.module.assembly:
        warn([f"{source.name}: warning: no function or data is defined"])
    from rvopt.compilation import compile_source  # The back end is slow to load, and bad input needs none.

    compilation = compile_source(source, settings, "Compiling")
    try:
        contents = getattr(compilation, _FORMATS[given.emit])()
    finally:
        warn(compilation.warnings)
    write_output(given.output, contents)
    if settings.explain and given.emit not in ("asm", "json", "dot"):
        warn(line for each in compilation.functions for line in (f"{each.name}:", *each.explanation))
    if settings.verify:
        warn([summary(compilation.proof_counts)])
    return DONE if is_all_proved(compilation.proof_counts) else UNDECIDED
