"""What `rvopt verify-rules` must prove of the built-in rules and tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from rvopt.isel.riscv.instruction import Instruction
from rvopt.isel.riscv.table import all_instructions
from rvopt.isel.rulebook import (
    WIDTHS,
    XLENS,
    float_pseudo_rules,
    has_instructions,
    instruction_names,
    machine_claim,
    machine_rules,
    row_rules,
    rows_with,
)
from rvopt.isel.vector.obligations import borrowed_claims, vector_statements
from rvopt.rewrite import floats, library
from rvopt.rewrite.claim import Claim, Statement, combining_claim
from rvopt.rewrite.egglog_text import merging_claim
from rvopt.rewrite.facts import JOINS, MEETS, float_facts
from rvopt.rewrite.integers import FORMULAS, folding_claim
from rvopt.rewrite.legalize import usual_widths
from rvopt.rewrite.rule import Rule
from rvopt.rewrite.term import var
from rvopt.rewrite.widths import FACTS

_CLASS_WIDTHS = (1, *WIDTHS, 128)  # Of e-classes: masks, lanes, words, and double words inside rules.


def rule_claims(rule: Rule, widths: Sequence[int], custom: Sequence[Instruction]) -> list[Claim]:
    claims = []
    for chosen, instance in rule.instances(widths):
        is_machine = bool(instruction_names(instance))
        rows = rows_with(chosen[0], custom) if is_machine and chosen[0] in XLENS else {}
        if not is_machine or (rows and has_instructions(instance, rows, chosen[0])):
            claims.append(machine_claim(instance, rows, chosen))
    return claims


def _algebra_claims(rule: Rule) -> list[Claim]:
    return rule_claims(rule, WIDTHS, ()) + borrowed_claims(rule)


def _legalizing_claims(rule: Rule, name: str) -> list[Claim]:
    found = ((widths, rule.at(*widths, flag=xlen)) for xlen in XLENS for widths in usual_widths(name, xlen))
    return [machine_claim(instance, {}, widths) for widths, instance in found if instance]


def _row_claims(rows: Sequence[Instruction]) -> list[Claim]:
    return [machine_claim(rule, {row.name: row}, [row.xlen]) for row in rows for rule in row_rules(row)]


def _folding_claims(op: str) -> list[Claim]:
    """Masks fold at one bit, and multiply-high at twice the width."""
    is_wide = op in ("and", "or", "xor", "mul", "lshr", "zext", "sext", "trunc", "eq", "select")
    widths = (*[1] * (op not in ("trunc", "bswap")), *WIDTHS, *[128] * is_wide)
    return [folding_claim(op, width) for width in widths]


def _combining_claims(operators: Sequence[str], needs: str) -> list[Claim]:
    pairs = list(zip(FACTS, operators, strict=True))
    return [combining_claim(fact, op, needs, width) for fact, op in pairs for width in _CLASS_WIDTHS]


def _merging_claims() -> list[Claim]:
    return [merging_claim(fact, width) for fact in FACTS for width in _CLASS_WIDTHS]


def _lattice_statements() -> list[Statement]:
    lines = library.builtin("lattice")
    return [
        *(statement_of(rule, partial(rule_claims, rule, _CLASS_WIDTHS, ())) for rule in lines),
        Statement("meet", "rewrite/facts.py", 0, partial(_combining_claims, MEETS, "and")),
        Statement("join", "rewrite/facts.py", 0, partial(_combining_claims, JOINS, "or")),
        Statement("merge", "rewrite/egglog_text.py", 0, _merging_claims),
    ]


def _float_fact_claims(op: str) -> list[Claim]:
    widths = (max(kind.bits, 32) for kind in floats.OPERATORS[op].operands)
    term = floats.operate(op, *map(var, "xyz", widths), least=64)
    holds = float_facts(term).assumption(term)
    return [Claim(holds, holds.like(1), holds.like(1), "64 bits")]


def _float_pseudo_claims() -> list[Claim]:
    return [machine_claim(rule, {}, [xlen]) for xlen in XLENS for rule in float_pseudo_rules(xlen)]


def _float_statements() -> list[Statement]:
    """The facts of an operator depend only on the width of its result."""
    samples = ("f32.lt", "f32.add", "i32.trunc_f64")
    return [
        *(Statement(f"{op}-facts", "rewrite/facts.py", 0, partial(_float_fact_claims, op)) for op in samples),
        Statement("float-pseudos", "isel/rulebook.py", 0, _float_pseudo_claims),
    ]


def statement_of(rule: Rule, claims: Callable[[], list[Claim]]) -> Statement:
    return Statement(rule.name, rule.file, rule.line, claims)


def row_statements(rows: Iterable[Instruction], file: str) -> list[Statement]:
    """For each instruction that a rule selects, that its rules agree with its meaning."""
    by_name: dict[str, list[Instruction]] = {}
    for row in rows:
        if row_rules(row):
            by_name.setdefault(row.name, []).append(row)
    return [Statement(name, file, 0, partial(_row_claims, each)) for name, each in by_name.items()]


def builtin_statements() -> list[Statement]:
    files = *library.ALGEBRA, "facts", "branches", "nests"
    at_any_width = [rule for name in files for rule in library.builtin(name)]
    at_xlen = [*library.builtin("demands"), *library.builtin("undemanded"), *machine_rules()]
    return [
        *(Statement(f"fold-{op}", "rewrite/integers.py", 0, partial(_folding_claims, op)) for op in FORMULAS),
        *_lattice_statements(),
        *_float_statements(),
        *(statement_of(rule, partial(_algebra_claims, rule)) for rule in at_any_width),
        *(statement_of(rule, partial(rule_claims, rule, XLENS, ())) for rule in at_xlen),
        *(
            statement_of(rule, partial(_legalizing_claims, rule, name))
            for name in ("widen", "split")
            for rule in library.builtin(name)
        ),
        *row_statements(
            (row for xlen in XLENS for row in all_instructions(xlen).values()), "isel/riscv/tables"
        ),
        *vector_statements(),
    ]
