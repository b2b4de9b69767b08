"""Proves rules: the built-in ones, a user's, and those derived from a user's instructions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal

from rvopt.errors import InputError, RefutedError, UndecidedError
from rvopt.isel.obligations import builtin_statements, row_statements
from rvopt.isel.riscv.instruction import Instruction
from rvopt.isel.riscv.table import read_custom
from rvopt.isel.riscv.target import parse_target
from rvopt.isel.rulebook import XLENS
from rvopt.isel.user_rules import file_rules, file_statements
from rvopt.midend.simplify_cfg.obligations import step_claims
from rvopt.rewrite.claim import Claim, Statement
from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.rule import Rule
from rvopt.settings import FileName
from rvopt.support.workers import run_all
from rvopt.verify.prove import prove

_EFFORT = 20


@dataclass(frozen=True)
class RuleProof:
    """How the proof of one rule ended. A `vacuous` rule has a condition that holds at no width."""

    name: str
    file: str
    line: int  # 0 for a rule that is derived from a table.
    status: Literal["proved", "refuted", "undecided", "vacuous"]
    widths: tuple[str, ...]  # Those at which the status holds, such as "32 bits".
    # For a refuted rule: its variables' values and both results, unsigned.
    values: dict[str, int] = field(default_factory=dict)
    left: int | None = None
    right: int | None = None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        if self.status == "vacuous":
            return f"{place}: rule {self.name} never applies: its condition cannot hold"
        text = f"{place}: rule {self.name} is {self.status} at {', '.join(self.widths)}"
        if self.left is None or self.right is None:
            return text
        values = ", ".join(f"{name} = {value:#x}" for name, value in self.values.items())
        return (
            text + f"\n  with  {values}" * bool(values) + f"\n  left  {self.left:#x}\n  right {self.right:#x}"
        )


def _can_hold(claim: Claim) -> bool:
    return prove(claim.given, claim.given.like(0)).status != "proved"


def all_builtin_statements() -> list[Statement]:
    return [
        *builtin_statements(),
        Statement("propagate", "rvopt/midend/simplify_cfg/constant_propagation.py", 0, step_claims),
    ]


def prove_statement(statement: Statement) -> RuleProof:
    claims = list(dict.fromkeys(statement.claims()))
    widths = tuple(dict.fromkeys(claim.widths for claim in claims))
    proof = RuleProof(statement.name, statement.file, statement.line, "proved", widths)
    undecided = []
    for claim in claims:
        verdict = prove(claim.left, claim.right, claim.given, _EFFORT)
        if verdict.status == "refuted":
            values = {term.name: value for term, value in verdict.values.items()}
            left, right = (evaluate(side, verdict.values) for side in (claim.left, claim.right))
            return replace(
                proof, status="refuted", widths=(claim.widths,), values=values, left=left, right=right
            )
        if verdict.status == "undecided":
            undecided.append(claim.widths)
    if undecided:
        return replace(proof, status="undecided", widths=tuple(dict.fromkeys(undecided)))
    return proof if any(map(_can_hold, claims)) else replace(proof, status="vacuous")


def _declared(paths: Sequence[Path]) -> dict[Path, list[Instruction]]:
    """Each file's instructions, for each XLEN at which the file is valid."""
    targets = [parse_target(f"rv{xlen}i") for xlen in XLENS]
    found: dict[Path, list[Instruction]] = {}
    for path in dict.fromkeys(paths):
        errors, found[path] = [], []
        for index, target in enumerate(targets):
            try:
                rows = read_custom(path, target)
            except InputError as error:
                errors.append(error)
                continue
            targets[index] = replace(target, custom=target.custom + rows)
            found[path] += rows
        if len(errors) == len(targets):
            raise errors[0]
    return found


def prove_rules(files: Sequence[FileName], isa: Sequence[FileName], jobs: int, title: str) -> list[RuleProof]:
    if isinstance(files, str | PathLike) or isinstance(isa, str | PathLike):
        raise InputError("files and isa each take a list of file names")
    if jobs < 1:
        raise InputError(f"the number of jobs is {jobs}, and must be at least 1")
    declared = _declared([Path(name) for name in isa])
    custom = [row for rows in declared.values() for row in rows]
    statements = [each for path, rows in declared.items() for each in row_statements(rows, str(path))]
    for path in dict.fromkeys(map(Path, files)):
        statements += file_statements(path, custom)
    if not files and not isa:
        statements = all_builtin_statements()
    return run_all([partial(prove_statement, each) for each in statements], jobs, title=title)


def verify_rules(
    files: Sequence[FileName] = (), *, isa: Sequence[FileName] = (), jobs: int = 1
) -> list[RuleProof]:
    """Proves the rules in `files` and those of the instructions in `isa`; given neither, the built-in."""
    return prove_rules(files, isa, jobs, "")


def proved_rules(path: Path, custom: Sequence[Instruction]) -> tuple[Rule, ...]:
    """A file's rules, if every one is proved."""
    proofs = [prove_statement(statement) for statement in file_statements(path, custom)]
    for status, error in ("refuted", RefutedError), ("vacuous", InputError), ("undecided", UndecidedError):
        if failed := [str(proof) for proof in proofs if proof.status == status]:
            raise error("\n".join(failed))
    return file_rules(path, custom)
