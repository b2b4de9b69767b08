"""`rvopt cc`: clang plans the build, and rvopt takes the place of its code generator in each step."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from rvopt.build import ClangError, TranslationUnit, compile_units
from rvopt.commands import BAD_INPUT, DONE, UNDECIDED, arguments
from rvopt.frontend.clang.cc1 import GENERATING, Cc1
from rvopt.frontend.clang.cores import chosen_core
from rvopt.frontend.clang.driver import (
    BuildPlan,
    default_target,
    expand_response_files,
    find_clang,
    make_plan,
)
from rvopt.frontend.clang.linker import LinkCommand
from rvopt.rewrite.errors import InputError, UnsupportedError
from rvopt.support.output import warn, write_output
from rvopt.support.workers import default_jobs
from rvopt.validate.proof import is_all_proved, summary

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
_NO_MERGING = "-mno-global-merge"
_CLAIMED = {_NO_MERGING: ("-Xclang", _NO_MERGING), "-fstack-usage": ("-fstack-usage",)}
_DATABASES = ("-MJ", "-gen-cdb-fragment-path")  # The driver writes these itself, but not when it only plans.


def _parse(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """rvopt's own options, and clang's. The latter are kept from argparse, which would take them apart."""
    parser = arguments.Parser("cc", _DESCRIPTION, _EXAMPLES)
    for switch, meaning in _SWITCHES.items():
        parser.add_argument(switch, action="store_true", help=meaning)
    parser.add_argument("--isa", action="append", default=[], metavar="FILE", help="custom instructions")
    parser.add_argument("--rules", action="append", default=[], metavar="FILE", help="more rules")
    parser.add_argument("--tune", metavar="CORE", help="a core's name, or a TOML file")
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
    words, core = chosen_core(_claimed(words))
    given.tune = given.tune or core
    clang = [find_clang(), *default_target(expand_response_files(words)), *words]
    with tempfile.TemporaryDirectory(prefix="rvopt-") as folder:
        clang, plan, for_lto = _plan_without_lto(clang, folder)
        if plan.failed or "-###" in words:
            return _run(clang)
        text = None  # Standard input, once it has been read.
        for command in plan.commands:
            if _emits_ir(command) and "-disable-llvm-passes" not in command:
                text = _refuse_constant_time(command, given) or text
        links = (LinkCommand(command) for command in plan.commands if _links(command))
        if not any(map(_generates_code, plan.commands)) and not any(each.bitcode_inputs for each in links):
            return _run(clang, text)
        sys.stderr.write(plan.notes)
        if is_deferred := for_lto and not any(map(_links, plan.commands)):
            _warn_of_link_options(plan, given)
        if any(word.startswith(_DATABASES) for word in expand_response_files(words)):
            _run([clang[0], "-fdriver-only", "-w", *clang[1:]])
        counts = Counter[str]()
        status = _carry_out(plan.commands, given, clang, for_lto, counts)
        if given.verify and status != BAD_INPUT and (counts or not is_deferred):
            warn([summary(counts)])
        return status


def _claimed(words: list[str]) -> list[str]:
    """The driver would call these unused, and drop them: one for RISC-V, and the other at a link."""
    given = expand_response_files(words)
    claimed = [word for option, spelled in _CLAIMED.items() if option in given for word in spelled]
    kept = [
        word for before, word in pairwise(["", *words]) if word not in _CLAIMED or before.startswith("-X")
    ]
    return ["--start-no-unused-arguments", *claimed, "--end-no-unused-arguments", *kept] if claimed else words


def _warn_of_link_options(plan: BuildPlan, given: argparse.Namespace) -> None:
    """Of those that bitcode cannot record."""
    words = {word for command in plan.commands for word in command}
    asked = {
        "--verify": given.verify,
        "the choice of a core": given.tune,
        "-fstack-usage": "-stack-usage-file" in words,
        _NO_MERGING: _NO_MERGING in words,
    }
    warn(
        f"rvopt: warning: under -flto, {option} acts when it is given to the link"
        for option, is_given in asked.items()
        if is_given
    )


def _carry_out(
    commands: list[list[str]],
    given: argparse.Namespace,
    clang: list[str],
    for_lto: bool,
    counts: Counter[str],
) -> int:
    """The files that no other step makes are compiled together, and then each step ends in its turn.

    `counts` gains those of the proofs.
    """
    settings = arguments.settings_from(given)
    units = {
        number: TranslationUnit(Cc1(command), settings, not given.no_fallback, for_lto)
        for number, command in enumerate(commands)
        if _generates_code(command)
    }
    made = {after for command in commands for word, after in pairwise(command) if word == "-o"} - {"-"}
    compile_units([unit for unit in units.values() if unit.cc1.input not in made], settings.jobs)
    status = DONE
    for number, command in enumerate(commands):
        if "-v" in clang:
            print("", *command, file=sys.stderr)
        if (unit := units.get(number)) and unit.cc1.input in made:
            compile_units([unit], settings.jobs)
        outcome = (
            _finish(unit, given, counts)
            if unit
            else _link(command, given, clang, counts)
            if _links(command)
            else _run(command)
        )
        if outcome == BAD_INPUT:
            return outcome
        status = status or outcome
    return status


def _with_option(clang: list[str], option: str) -> list[str]:
    end = clang.index("--") if "--" in clang else len(clang)
    return [*clang[:end], option, *clang[end:]]


def _plan_without_lto(clang: list[str], folder: str) -> tuple[list[str], BuildPlan, bool]:
    """The driver's command, its plan, and whether it had -flto, which may come from a configuration file."""
    plan = make_plan(clang, folder)
    words = [word for command in plan.commands for word in command]
    if plan.failed or not any(word.startswith(("-flto", "-plugin-opt")) for word in words):
        return clang, plan, False
    for_lto = any(word.startswith("-flto") for word in words)
    clang = _with_option([word for word in clang if not word.startswith("-flto")], "-fno-lto")
    clang = _with_option(clang, "-Qunused-arguments")  # Some only serve a link with -flto.
    return clang, replace(make_plan(clang, folder), notes=plan.notes), for_lto


def _links(command: list[str]) -> bool:
    return bool(re.search(r"(^|-)(ld|lld|mold)\b", os.path.basename(command[0])))


def _link(command: list[str], given: argparse.Namespace, clang: list[str], counts: Counter[str]) -> int:
    """Compiles any bitcode first."""
    if not (link := LinkCommand(command)).bitcode_inputs:
        return _run(command)
    from rvopt.lto import WholeProgram

    with tempfile.TemporaryDirectory(prefix="rvopt-") as folder:
        # Only with -flto does the driver tell the linker what to ask of LLVM.
        with_lto = make_plan(_with_option(clang, "-flto"), folder).commands[-1]
        options = [word for word in with_lto if word.startswith("-plugin-opt=") and word not in command]
        try:
            bitcode, said = link.optimize(options)
            sys.stderr.write(said)
            if not bitcode:
                return _run(link.with_object([], Path(folder)))
            usage = f"{link.output}.su" * ("-fstack-usage" in expand_response_files(clang))
            program = WholeProgram(
                bitcode,
                clang,
                LinkCommand(with_lto).llvm_options + ["-enable-global-merge=false"] * (_NO_MERGING in clang),
                (link.output, os.path.join(folder, "program.lto.o"), usage),
                arguments.settings_from(given),
                not given.no_fallback,
            )
            compile_units([program], given.jobs)
            if isinstance(program.outcome, UnsupportedError):
                raise program.outcome
        except UnsupportedError as error:
            _fall_back(error, given, "the linker has LLVM compile the program instead")
            plugin = (word for pair in pairwise(with_lto) if pair[0] == "-plugin" for word in pair)
            return _run([*command, *plugin, *options])
        status = _finish(program, given, counts)
        return (
            status
            if status == BAD_INPUT
            else _run(link.with_object([program.cc1.output], Path(folder))) or status
        )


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


def _finish(unit: TranslationUnit, given: argparse.Namespace, counts: Counter[str]) -> int:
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
    counts.update(outcome.proof_counts)
    return DONE if is_all_proved(outcome.proof_counts) else UNDECIDED
