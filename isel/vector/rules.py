"""The rules for lanes: the scalar algebra, lanes.rules, and one for each row of the table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from rvopt.isel.riscv.vector.table import Row, row_of, rows
from rvopt.isel.riscv.vector.unit import WIDTHS, Unit
from rvopt.rewrite import library
from rvopt.rewrite.egglog_text import Table
from rvopt.rewrite.facts import Analysis, Facts, Transfer
from rvopt.rewrite.match import computed_parts
from rvopt.rewrite.operators import COMPARISONS
from rvopt.rewrite.rule import Instance, Rule, is_constant_variable, parse_rules
from rvopt.rewrite.term import (
    Term,
    compare,
    const,
    postorder,
    resize,
    substitute,
    transform,
    var,
    variables,
)
from rvopt.rewrite.widths import FACTS

_LOGIC = frozenset({"and", "or", "xor"})


@cache
def lane_rules() -> list[Rule]:
    return library.read_rules(Path(__file__).with_name("lanes.rules"), "isel/vector/lanes.rules")


@cache
def row_rules() -> dict[str, Rule]:
    lines = (
        f"rule {row.key}: {row.meaning} => rv.{row.key}({', '.join(row.operands)})"
        for row in rows().values()
        if row.meaning
    )
    rules = parse_rules("\n".join(lines), "isel/riscv/vector/table.toml", dict(lane_rules()[0].definitions))
    return {rule.name: rule for rule in rules}


def _typed(rule: Rule, sew: int) -> Instance | None:
    return rule.with_signatures(sew, lambda name: rows()[name].widths(sew))


@cache
def meaning(row: Row, sew: int) -> Instance:
    """Its left side is one lane of the instruction on its right."""
    instance = _typed(row_rules()[row.key], sew)
    assert instance
    return instance


def written_out(term: Term) -> Term:
    """With each lane-wise instruction as its meaning."""

    def step(each: Term) -> Term:
        if not (row := row_of(each)):
            return each
        instance = meaning(row, row.sew(each) or WIDTHS[0])
        return substitute(instance.left, dict(zip(instance.right.args, each.args, strict=True)))

    return transform(term, step, {})


def _operations(*sides: Term) -> list[Term]:
    """Those that become nodes."""
    return [term for term in postorder(sides, computed_parts(*sides)) if term.args and term.op not in FACTS]


def _is_on_lanes(instance: Instance) -> bool:
    """Whether masks and lanes each have only their own operations."""
    return all(
        all(part.width in (1, *WIDTHS) for part in (term, *term.args))
        and (term.op not in COMPARISONS or term.width == 1 < term.args[0].width)
        and (term.op != "select" or term.args[0].width == 1)
        and (term.args[-1].width > 1 or term.op in _LOGIC or term.op.startswith(("select", "rv.")))
        for term in _operations(instance.left, *[instance.right] * (instance.kind != "fact"))
    )


def _with_constant(instance: Instance) -> Iterator[Instance]:
    """A wide constant has no extension to match: this takes one that survives being narrowed."""
    for term in postorder([instance.left]):
        if term.op in ("zext", "sext") and term.args[0].name == "b":
            wide = var("#c", term.width)
            narrow = resize(wide, term.args[0].width)
            left, right = (
                substitute(instance.left, {term: wide}),
                substitute(instance.right, {term.args[0]: narrow}),
            )
            if term.args[0] not in postorder([left]) and not any(
                part.args for part in computed_parts(left) if part in postorder(left.args)
            ):
                yield replace(
                    instance, left=left, right=right, given=compare("eq", term.with_args([narrow]), wide)
                )


@cache
def own_instances(rule: Rule) -> list[Instance]:
    """Of a line of lanes.rules or a row of the table."""
    found: dict[Instance, None] = {}
    for sew in WIDTHS:
        if (instance := _typed(rule, sew)) and instance.can_apply and _is_on_lanes(instance):
            instance = replace(instance, kind="lower") if row_of(instance.right) else instance
            found[instance] = None
            found.update(dict.fromkeys(_with_constant(instance) if rule.file.endswith(".toml") else ()))
    return list(found)


@cache
def borrowed_instance(rule: Rule, width: int) -> Instance | None:
    """A scalar rule on lanes, its comparisons giving masks; at width 1, a rule of logic on masks."""
    instance = rule.at(width if width > 1 else WIDTHS[0])
    if not instance:
        return None
    operators = {term.op for term in _operations(instance.left, instance.right)}
    if width == 1:
        instance = rule.at(1) if operators <= _LOGIC and instance.given is const(1, 1) else None
    elif not operators.isdisjoint({"select", *COMPARISONS}):
        is_plain = (
            "signext" not in operators and sum(map(is_constant_variable, variables(instance.left))) <= 2
        )
        instance = rule.at(width, flag=1) if is_plain else None  # The others serve scalars' narrow values.
    return instance if instance and instance.can_apply and _is_on_lanes(instance) else None


def algebra() -> list[Rule]:
    return [rule for name in library.ALGEBRA for rule in library.builtin(name)]


class LaneRulebook:
    """The rules for one vector unit, found by the outermost operator of their left side."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        rules = [*row_rules().values(), *lane_rules()]
        self._own = [each for rule in rules for each in own_instances(rule) if self._is_available(each)]
        self._native = {
            (each.left.op, each.left.args[-1].width)
            for each in self._own
            if each.kind == "lower" and all(arg.op == "var" for arg in each.left.args)
        }

    def _is_available(self, instance: Instance) -> bool:
        row, unit = row_of(instance.right), self._unit
        if row and row.high and instance.right.width == 64 and not unit.has_wide_high:
            return False
        return all(term.width <= unit.elen for term in _operations(instance.left, instance.right))

    def _is_useful(self, instance: Instance) -> bool:
        if instance.kind == "expand":
            return (instance.left.op, instance.left.args[-1].width) not in self._native
        had = {term.op for term in _operations(instance.left)}
        return all(
            term.op in had or (term.op, term.args[-1].width) in self._native
            for term in _operations(instance.right)
        )

    def __call__(self, op: str, width: int) -> Iterator[Instance]:
        for instance in self._own:
            pattern = instance.left.args[0] if instance.kind == "fact" else instance.left
            if (pattern.op, pattern.width) == (op, width):
                yield instance
        widths = (width,) if width > 1 else (1, *WIDTHS)
        found = (
            borrowed_instance(rule, each) for rule in algebra() if rule.root_operator == op for each in widths
        )
        for borrowed in dict.fromkeys(found):
            if borrowed and borrowed.left.width == width and self._is_useful(borrowed):
                yield borrowed


@cache
def _transfers(op: str, narrow: int, wide: int) -> Transfer:
    facts = (each for rule in lane_rules() if rule.kind == "fact" for each in own_instances(rule))
    return Transfer(each for each in facts if Table.of(each.left.args[0]) == (op, wide, (narrow,)))


class LaneAnalysis(Analysis):
    """It also sees through extensions, by the facts in lanes.rules."""

    def __init__(self) -> None:
        self._extended: dict[Term, Facts] = {}
        super().__init__(self._extended)

    def _derive(self, term: Term) -> Facts:
        if term.op in ("zext", "sext"):
            transfer = _transfers(term.op, term.args[0].width, term.width)
            self._extended[term] = transfer.refine(Facts.unknown(term.width), (self.of(term.args[0]),))
        return super()._derive(term)
