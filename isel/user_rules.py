"""A user's rule files: checked, stated for the prover, and made fit for the e-graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path

from rvopt.isel.meaning import meaning_of
from rvopt.isel.riscv.instruction import Instruction
from rvopt.isel.riscv.table import instructions
from rvopt.isel.riscv.target import Target
from rvopt.isel.rulebook import (
    WIDTHS,
    XLENS,
    has_instructions,
    instruction_names,
    legalizer,
    require,
    rows_with,
)
from rvopt.rewrite import library
from rvopt.rewrite.claim import Statement
from rvopt.rewrite.egglog_text import pattern_parts
from rvopt.rewrite.errors import InputError
from rvopt.rewrite.match import computed_parts
from rvopt.rewrite.rule import DEMANDED, Instance, Rule
from rvopt.rewrite.term import postorder, resize, substitute, var, variables
from rvopt.rewrite.widths import FACTS


def _check_instructions(rule: Rule, instance: Instance, custom: Sequence[Instruction]) -> None:
    rows = {
        name: row for xlen in XLENS for name, row in rows_with(xlen, custom).items() if row.kind == "compute"
    }
    computed = computed_parts(instance.left, instance.right, instance.given)
    for term in postorder([instance.left, instance.right, instance.given]):
        if term.op in ("address", "test") or term.name == DEMANDED:
            raise rule.error(f"'{term.name or term.op}' is reserved for the built-in rules")
        if not term.op.startswith("rv."):
            continue
        row = rows.get(term.op[3:])
        if row is None:
            hint = "".join(f"; did you mean rv.{name}?" for name in get_close_matches(term.op[3:], rows, 1))
            raise rule.error(f"{term.op} is not an instruction that computes a value{hint}")
        if len(term.args) != len(row.operands):
            raise rule.error(f"{term.op} takes ({', '.join(row.operands)})")
        if "imm" in row.operands and term.args[row.operands.index("imm")] not in computed:
            raise rule.error(f"the immediate of {term.op} must be a constant: bind it with #, as in #c")


def file_rules(path: Path, custom: Sequence[Instruction] = ()) -> tuple[Rule, ...]:
    """A user's rules, well formed but not yet proved."""
    from rvopt.isel.obligations import rule_claims  # It loads all of vector selection.

    rules = library.read_rules(path, str(path))
    if not rules:
        raise InputError(f"{path}: holds no rule")
    for rule in rules:
        if rule.kind != "rule":
            raise InputError(
                f"{path}:{rule.line}: a statement starts with 'rule' or 'define', not '{rule.kind}'"
            )
        for _, instance in rule.instances(WIDTHS):
            _check_instructions(rule, instance, custom)
        if not rule_claims(rule, WIDTHS, custom):
            raise rule.error("it is well typed at no width: the widths disagree, or a number does not fit")
    return tuple(rules)


def file_statements(path: Path, custom: Sequence[Instruction] = ()) -> list[Statement]:
    from rvopt.isel.obligations import rule_claims, statement_of

    return [
        statement_of(rule, partial(rule_claims, rule, WIDTHS, custom)) for rule in file_rules(path, custom)
    ]


def _in_words(instance: Instance, target: Target) -> Instance | None:
    """The rule over register-wide terms, as the e-graph holds them, unless it could never match there."""
    xlen = target.xlen
    left, right, given = meaning_of(instance.left, target), instance.right, meaning_of(instance.given, target)
    if any(term.width > xlen for term in [left, *variables(left)]):
        return None
    if any(term.op in FACTS and term.width != xlen for term in postorder([right, given])):
        return None
    words = {each: resize(var(each.name, xlen), each.width) for each in variables(left)}
    left, right, given = (substitute(term, words) for term in (left, right, given))
    if any(term.width != xlen for term in postorder([left, right])):
        left, right = (legalizer(target).split(side, "zext")[0] for side in (left, right))
    constants, others = pattern_parts(left)
    needed = [
        *variables(left, right, given),
        *(t.args[0] for t in postorder([right, given]) if t.op in FACTS),
    ]
    if not left.args or not {*constants, *others}.issuperset(needed):
        return None
    # A rule that does not shrink its term could grow the graph without end, so its matches are counted.
    shrinks = len(postorder([right])) < len(postorder([left]))
    kind = "lower" if instruction_names(instance) else "rule" if shrinks else "explore"
    return Instance(instance.name, kind, left, right, given)


def _usable(rule: Rule, target: Target) -> list[Instance]:
    found = (
        _in_words(instance, target)
        for widths, instance in rule.instances(WIDTHS)
        if widths[0] == target.xlen
        and instance.can_apply
        and has_instructions(instance, instructions(target), target.xlen)
    )
    return [instance for instance in found if instance]


def user_instances(rules: Iterable[Rule], target: Target) -> list[Instance]:
    """The rules as the e-graph will run them, each proved in just that form."""
    instances = [instance for rule in rules for instance in _usable(rule, target)]
    for instance in instances:
        require(instance, target.custom)
    return instances


def unused_warnings(rules: Iterable[Rule], target: Target) -> list[str]:
    return [
        f"{rule.file}:{rule.line}: warning: rule {rule.name} holds, but cannot match on {target.march}"
        for rule in rules
        if not _usable(rule, target)
    ]
