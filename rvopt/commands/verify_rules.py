"""`rvopt verify-rules`."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence

from rvopt.commands import BAD_INPUT, DONE, REFUTED, UNDECIDED, arguments
from rvopt.support.output import write_output
from rvopt.validate.rules import RuleProof, prove_rules

_DESCRIPTION = (
    "Prove rules at every width where they are used: those in the files named, or else the built-in."
)
_EXAMPLES = """
rvopt verify-rules
rvopt verify-rules my.rules --isa custom.toml --json
"""
_FAILURES = {"refuted": REFUTED, "vacuous": BAD_INPUT, "undecided": UNDECIDED}  # The gravest first.
_STATUSES = ("proved", *_FAILURES)


def _counts(proofs: Sequence[RuleProof]) -> dict[str, int]:
    counts = Counter[str](proof.status for proof in proofs)
    return {status: counts[status] for status in _STATUSES}


def _by_file(proofs: Sequence[RuleProof]) -> dict[str, dict[str, int]]:
    files = dict.fromkeys(proof.file for proof in proofs)
    return {file: _counts([proof for proof in proofs if proof.file == file]) for file in files}


def _as_json(proof: RuleProof) -> dict[str, object]:
    found: dict[str, object] = {
        key: getattr(proof, key) for key in ("name", "file", "line", "status", "widths")
    }
    if proof.left is not None and proof.right is not None:
        values = {name: hex(value) for name, value in proof.values.items()}
        found["counterexample"] = {"values": values, "left": hex(proof.left), "right": hex(proof.right)}
    return found


def _report(proofs: Sequence[RuleProof]) -> str:
    rows = [*_by_file(proofs).items(), ("total", _counts(proofs))]
    width = max(len(name) for name, _ in rows)
    lines = [str(proof) for proof in proofs if proof.status != "proved"]
    lines += [""] * bool(lines)
    for name, counts in rows:
        failures = "".join(f", {counts[status]} {status}" for status in _FAILURES if counts[status])
        lines.append(f"{name:<{width}}  {counts['proved']:>4} proved{failures}")
    return "\n".join(lines)


def main(words: list[str]) -> int:
    parser = arguments.Parser("verify-rules", _DESCRIPTION, _EXAMPLES)
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="rules")
    add(
        "--isa",
        action="append",
        default=[],
        metavar="FILE",
        help="custom instructions, whose rules are proved too",
    )
    add("--json", action="store_true", help="write JSON")
    arguments.add_jobs(parser)
    given = parser.parse_intermixed_args(words)
    proofs = prove_rules(given.files, given.isa, given.jobs, "Proving")
    document = {"rules": list(map(_as_json, proofs)), "files": _by_file(proofs), "total": _counts(proofs)}
    write_output(None, (json.dumps(document, indent=2) if given.json else _report(proofs)) + "\n")
    return next((code for status, code in _FAILURES.items() if _counts(proofs)[status]), DONE)
