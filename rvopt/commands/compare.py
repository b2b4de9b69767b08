"""`rvopt compare`."""

from __future__ import annotations

import argparse
import json
from dataclasses import replace
from pathlib import Path

from rvopt.commands import DONE, REFUTED, arguments
from rvopt.rewrite.errors import InputError
from rvopt.support.output import check_output, write_output

_EXAMPLES = """
rvopt compare kernel.c --march rv32imc --html report.html
rvopt compare *.c --against llvm --against gcc --cutouts missed
"""


def _parse(words: list[str]) -> argparse.Namespace:
    summary = "Compile with rvopt and with another compiler, and rank the functions by what rvopt saves."
    parser = arguments.Parser("compare", summary, _EXAMPLES)
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="C, LLVM IR or bitcode; - is IR on standard input")
    add(
        "--against",
        action="append",
        type=str.lower,
        choices=("llvm", "clang", "gcc"),
        help="the other compiler; with several, the best for each function (default: llvm, built in)",
    )
    add("--json", action="store_true", help="print JSON, not a table")
    add("--html", metavar="OUT", help="also write the report as one page")
    add("--cutouts", metavar="DIR", help="write each expression on which rvopt wins as a minimal .ll file")
    add("--no-verify", action="store_false", dest="verify", help="do not prove rvopt's code")
    arguments.add_source_options(parser)
    arguments.add_search_options(parser)
    return parser.parse_with_c_flags(words)


def main(words: list[str]) -> int:
    given = _parse(words)
    settings = replace(arguments.settings_from(given), explain=given.json or given.html is not None)
    inputs = [*given.files, *given.rules, *given.isa, *filter(None, [given.tune])]
    check_output(given.html, inputs)
    folder = None if given.cutouts is None else Path(given.cutouts)
    if folder and not next(each for each in (folder, *folder.absolute().parents) if each.exists()).is_dir():
        raise InputError(f"{folder}: Not a directory")

    from rvopt.compare.comparison import compare
    from rvopt.compare.page import page
    from rvopt.compare.table import print_report

    peers = list(dict.fromkeys(given.against or ["llvm"]))
    report = compare(list(dict.fromkeys(given.files)), settings, peers, folder)
    if folder:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: {error.strerror}") from error
    for cutout in report.cutouts:
        check_output(cutout.row.file, inputs)
        write_output(cutout.row.file, cutout.text)
    if given.html is not None:
        write_output(given.html, page(report))
    if given.json:
        write_output(None, json.dumps(report.as_json(), indent=2) + "\n")
    elif given.html != "-":
        print_report(report)
    rows = [*report.rows, *(each.row for each in report.cutouts)]
    return REFUTED if any(row.proof == "refuted" for row in rows) else DONE
