"""`rvopt check`."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

from rvopt.commands import DONE, REFUTED, UNDECIDED, arguments
from rvopt.frontend.source import C_SUFFIXES, from_argument
from rvopt.support.output import warn, write_output
from rvopt.validate.check import check_functions, settings_for
from rvopt.validate.objects import read_object
from rvopt.validate.proof import Proof
from rvopt.validate.written import WrittenC

_DESCRIPTION = """\
Prove that the functions of an ELF object, from any compiler or assembler, compute what their source does.
Without --march, the target is the one that the object names."""
_EXAMPLES = """
rvopt check kernel.c kernel.o
rvopt check reference.ll handwritten.o --march rv64gc_zbb --function rotate --json
"""


def _print(name: str, proof: Proof) -> None:
    write_output(None, f"{name if name.isprintable() else ascii(name)}: " + "\n".join(proof.lines()) + "\n")


def main(words: list[str]) -> int:
    parser = arguments.Parser("check", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("source", metavar="SOURCE", help="LLVM IR, bitcode or C; - is IR on standard input")
    parser.add_argument("object", metavar="OBJECT", type=Path, help="a relocatable ELF object")
    arguments.add_source_options(parser)
    parser.add_argument("--json", action="store_true", help="write JSON")
    arguments.add_jobs(parser)
    given = parser.parse_with_c_flags(words)
    file = read_object(given.object)
    settings = settings_for(file, arguments.settings_from(given))
    source = from_argument(given.source, settings, exact=True)
    warn(source.warnings)
    forms, written = [source], None
    if Path(given.source).suffix.lower() in C_SUFFIXES:
        forms.append(from_argument(given.source, replace(settings, level=0), exact=True))
        written = WrittenC(Path(given.source), settings)
    title, report = ("Checking", None) if given.json else ("", _print)
    proofs = check_functions(forms, file, settings.jobs, title, written, report)
    counts = Counter[str](proof.status for proof in proofs.values())
    total = {status: counts[status] for status in ("proved", "refuted", "undecided")}
    if given.json:
        functions = [{"name": name, **proof.as_json()} for name, proof in proofs.items()]
        text = json.dumps({"march": source.target.march, "functions": functions, "total": total}, indent=2)
    else:
        text = ", ".join(f"{count} {status}" for status, count in total.items())
    write_output(None, text + "\n")
    return REFUTED if total["refuted"] else UNDECIDED if total["undecided"] else DONE
