"""The options that several commands share."""

from __future__ import annotations

import argparse
import dataclasses
import re
from typing import NoReturn, get_args

from rvopt.rewrite.errors import InputError
from rvopt.settings import CodeModel, Objective, Settings
from rvopt.support.workers import default_jobs

_SEPARATE = ("-include", "-imacros", "-isystem", "-iquote", "-idirafter", "-U", "--sysroot")
_C_FLAG = re.compile(rf"-[fWU].+|-w|-std=.+|-ansi|-nostd\w+|--sysroot=.+|(?:{'|'.join(_SEPARATE)}).*")


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, examples: str) -> None:
        super().__init__(
            f"rvopt {command}",
            description=description,
            epilog="examples:\n" + "\n".join(f"  {line}" for line in examples.strip().splitlines()),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def parse_with_c_flags(self, words: list[str]) -> argparse.Namespace:
        """Those that a C file may need, and that have no option here, go to the C compilers."""
        flags, own = list[str](), list[str]()
        for before, word in zip(["", *words], words, strict=False):
            is_flag = _C_FLAG.fullmatch(word) and "--" not in own and word not in self._option_string_actions
            (flags if is_flag or (before in _SEPARATE and flags[-1:] == [before]) else own).append(word)
        given = self.parse_intermixed_args(own)
        given.clang_flags = [*given.clang_flags, *flags]
        return given

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def add_jobs(parser: Parser) -> None:
    parser.add_argument(
        "-j", "--jobs", type=int, default=default_jobs(), metavar="N", help="processes (default: one a core)"
    )


def add_source_options(parser: Parser) -> None:
    """Those that say how a source is read, and for which machine."""
    add = parser.add_argument
    add(
        "--march",
        "-march",
        metavar="ISA",
        help="such as rv64imc_zba_zbb (default: the IR's own, else rv32im)",
    )
    add("--mabi", "-mabi", metavar="ABI", help="such as ilp32 or lp64d")
    add("--isa", action="append", default=[], metavar="FILE", help="custom instructions, declared in TOML")
    add(
        "--function", action="append", default=[], dest="functions", metavar="NAME", help="only this function"
    )
    add(
        "-I",
        action="append",
        dest="clang_flags",
        default=[],
        type="-I{}".format,
        metavar="DIR",
        help="headers, for C",
    )
    add("-D", action="append", dest="clang_flags", type="-D{}".format, metavar="MACRO", help="a macro, for C")


def add_search_options(parser: Parser) -> None:
    """Those that say what code to look for, and how hard."""
    add = parser.add_argument
    add("--objective", type=str.lower, choices=get_args(Objective), help="what to minimize (default: speed)")
    add(
        "-O",
        action="append",
        dest="efforts",
        choices="0123sz",
        help="effort (default: 2); s and z mean --objective size",
    )
    add("--tune", "-mtune", metavar="CORE", help="a core's name, or a TOML file")
    add(
        "--rules", action="append", default=[], metavar="FILE", help="more rules, which are proved before use"
    )
    add(
        "--constant-time",
        action="store_true",
        help="add no branch, address, multiply or divide that depends on data",
    )
    add_jobs(parser)


def add_code_options(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--code-model",
        "-mcmodel",
        type=str.lower,
        choices=get_args(CodeModel),
        help="(default: the IR's own, else medlow)",
    )
    add(
        "-fPIC",
        "-fpic",
        "-fPIE",
        "-fpie",
        action="store_const",
        const="pic",
        dest="code_model",
        help="--code-model pic",
    )
    add("-mno-relax", action="store_const", const=False, dest="relax", help="keep the linker from relaxing")
    add("-mrelax", action="store_const", const=True, dest="relax", help=argparse.SUPPRESS)


def settings_from(given: argparse.Namespace) -> Settings:
    names = [field.name for field in dataclasses.fields(Settings)]
    chosen = {name: getattr(given, name) for name in names if getattr(given, name, None) is not None}
    efforts = getattr(given, "efforts", None) or []
    if levels := [int(effort) for effort in efforts if effort.isdigit()]:
        chosen["level"] = levels[-1]
    if efforts and not efforts[-1].isdigit():
        chosen.setdefault("objective", "size")
    return Settings(**chosen)
