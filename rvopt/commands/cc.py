"""`rvopt cc`: clang plans the build, and rvopt takes the place of its code generator in each step."""

from __future__ import annotations

import argparse
import mmap
import os
import subprocess
import sys
import tempfile
from itertools import pairwise

from rvopt.build import ClangError, TranslationUnit, compile_units
from rvopt.commands import BAD_INPUT, DONE, UNDECIDED, arguments
from rvopt.frontend.clang.cc1 import GENERATING, Cc1
from rvopt.frontend.clang.driver import (
    BuildPlan,
    default_target,
    expand_response_files,
    find_clang,
    make_plan,
)
from rvopt.frontend.llvm.canonical import is_bitcode
from rvopt.rewrite.errors import InputError, UnsupportedError
from rvopt.support.output import warn, write_output
from rvopt.support.workers import default_jobs

_DESCRIPTION = """\
Stand in for clang in a build: clang is the front end and runs the linker, and rvopt is the back end.
Every argument that is not listed here goes to clang."""
_EXAMPLES = """
make CC="rvopt cc"
rvopt cc -march=rv32imc -Os -ffunction-sections -c main.c -o main.o
"""
_SWITCHES = {
    "--no-fallback": "make it an error when rvopt cannot compile something, instead of giving it to clang",
    "--constant-time": "add no branch, address, multiply or divide on data; implies --no-fallback",
    "--verify": "prove the emitted bytes; implies --no-fallback",
}
_WITH_VALUE = ("--isa", "--rules", "--tune", "--jobs")
_DATABASES = ("-MJ", "-gen-cdb-fragment-path")  # The driver writes these itself, but not when it only plans.


def _parse(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """rvopt's own options, and clang's. The latter are kept from argparse, which would take them apart."""
    parser = arguments.Parser("cc", _DESCRIPTION, _EXAMPLES)
    for switch, meaning in _SWITCHES.items():
        parser.add_argument(switch, action="store_true", help=meaning)
    parser.add_argument("--isa", action="append", default=[], metavar="FILE", help="custom instructions")
    parser.add_argument("--rules", action="append", default=[], metavar="FILE", help="more rules")
    parser.add_argument("--tune", metavar="CORE", help="latencies: a core's name, or a TOML file")
    parser.add_argument(
        "--jobs", type=int, default=default_jobs(), metavar="N", help="processes (default: one a core)"
    )
    own: list[str] = []
    others: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        is_own = word.partition("=")[0] in (
            *_SWITCHES,
            *_WITH_VALUE,
            "--help",
            "-h",
        ) and not before.startswith("-X")
        (own if is_own or (before in _WITH_VALUE and own[-1:] == [before]) else others).append(word)
    return parser.parse_args(own), others


def main(words: list[str]) -> int:
    given, words = _parse(words)
    given.no_fallback |= given.constant_time or given.verify
    words = [word.lower() if word.startswith(("-march=", "-mabi=")) else word for word in words]
    clang = [find_clang(), *default_target(expand_response_files(words)), *words]
    with tempfile.TemporaryDirectory(prefix="rvopt-") as folder:
        clang, plan = _plan_without_lto(clang, folder)
        if plan.failed or "-###" in words:
            return _run(clang)
        text = None  # Standard input, once it has been read.
        for command in plan.commands:
            _announce_bitcode(command, given)
            if _emits_ir(command) and "-disable-llvm-passes" not in command:
                text = _refuse_constant_time(command, given) or text
        if not any(map(_generates_code, plan.commands)):
            return _run(clang, text)
        sys.stderr.write(plan.notes)
        if any(word.startswith(_DATABASES) for word in expand_response_files(words)):
            _run([clang[0], "-fdriver-only", "-w", *clang[1:]])
        return _carry_out(plan.commands, given, "-v" in words)


def _carry_out(commands: list[list[str]], given: argparse.Namespace, is_verbose: bool) -> int:
    """The files that no other step makes are compiled together, and then each step ends in its turn."""
    settings = arguments.settings_from(given)
    units = {
        number: TranslationUnit(Cc1(command), settings, not given.no_fallback)
        for number, command in enumerate(commands)
        if _generates_code(command)
    }
    made = {after for command in commands for word, after in pairwise(command) if word == "-o"} - {"-"}
    compile_units([unit for unit in units.values() if unit.cc1.input not in made], settings.jobs)
    status = DONE
    for number, command in enumerate(commands):
        if is_verbose:
            print("", *command, file=sys.stderr)
        if (unit := units.get(number)) and unit.cc1.input in made:
            compile_units([unit], settings.jobs)
        outcome = _finish(unit, given) if unit else _run(command)
        if outcome == BAD_INPUT:
            return outcome
        status = status or outcome
    return status


def _plan_without_lto(clang: list[str], folder: str) -> tuple[list[str], BuildPlan]:
    """The driver's command and its plan. -flto may also come from a response file or a configuration file."""

    def has_lto(words: list[str]) -> bool:
        return any(word.startswith("-flto") for word in words)

    wanted = has_lto(expand_response_files(clang))
    clang = [word for word in clang if not word.startswith("-flto")]
    plan = make_plan(clang, folder)
    if has_lto(expand_response_files(clang)) or any(map(has_lto, plan.commands)):
        end = clang.index("--") if "--" in clang else len(clang)
        wanted, clang = True, [*clang[:end], "-fno-lto", *clang[end:]]
        plan = make_plan(clang, folder)
    if wanted:
        warn(["rvopt: warning: -flto is ignored, since it would leave the code to LLVM"])
    return clang, plan


def _emits_ir(command: list[str]) -> bool:
    return any(word.startswith("-emit-llvm") and word != "-emit-llvm-uselists" for word in command)


def _refuse_constant_time(command: list[str], given: argparse.Namespace) -> bytes | None:
    """The command writes optimized IR, which has lost the masks. Returns standard input if it reads that."""
    words = ["-emit-obj" if word in ("-emit-llvm", "-emit-llvm-bc") else word for word in command]
    unit = TranslationUnit(Cc1(words), arguments.settings_from(given))
    if given.constant_time or unit.has_constant_time_function():
        raise UnsupportedError("constant time does not hold for the IR that -emit-llvm writes")
    return unit.text


def _generates_code(command: list[str]) -> bool:
    return (
        command[1:2] == ["-cc1"]
        and any(action in command for action in GENERATING)
        and not _emits_ir(command)
    )


def _run(command: list[str], text: bytes | None = None) -> int:
    try:
        return BAD_INPUT if subprocess.run(command, input=text, check=False).returncode else DONE
    except OSError as error:
        raise InputError(f"{command[0]}: {error.strerror}") from error


def _fall_back(error: UnsupportedError, given: argparse.Namespace, instead: str) -> None:
    if given.no_fallback:
        raise error
    warn([f"rvopt: warning: {str(error).splitlines()[0]}; {instead}"])


def _announce_bitcode(command: list[str], given: argparse.Namespace) -> None:
    """A linker hands bitcode, also in an archive, to LLVM's code generator."""
    if command[1:2] in (["-cc1"], ["-cc1as"]):
        return
    for before, name in pairwise(command):
        if before != "-o" and os.path.isfile(name) and os.access(name, os.R_OK) and os.path.getsize(name):
            with open(name, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                if is_bitcode(data[:4]) or (data[:7] == b"!<arch>" and data.find(b"`\nBC\xc0\xde") > 0):
                    error = UnsupportedError(f"{name}: linking LLVM bitcode is not supported")
                    _fall_back(error, given, "the linker has LLVM compile it instead")


def _finish(unit: TranslationUnit, given: argparse.Namespace) -> int:
    """Shows a compiled unit's messages and writes its files, or falls back."""
    cc1, outcome = unit.cc1, unit.outcome
    if isinstance(outcome, UnsupportedError) and not given.no_fallback:
        if not unit.has_constant_time_function():
            _fall_back(outcome, given, "clang compiles this file instead")
            return _run(cc1.words, unit.text)  # It gives its own warnings again.
        cause = "clang cannot compile this file instead, since it has a constant-time function"
        outcome = UnsupportedError(f"{str(outcome).splitlines()[0]}; {cause}")
    sys.stderr.write(os.fsdecode(unit.said))
    if isinstance(outcome, ClangError):
        return BAD_INPUT
    if isinstance(outcome, Exception):
        raise outcome
    warn(cc1.shown(outcome.warnings))
    if cc1.stack_usage_file:
        write_output(cc1.stack_usage_file, outcome.stack_usage)
    write_output(cc1.output, outcome.contents)
    return UNDECIDED if given.verify and not outcome.is_proved else DONE
