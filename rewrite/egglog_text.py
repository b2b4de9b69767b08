"""Rules as egglog text.

Each operator has a table for each width. Constants are unsigned BigInts. Signed bounds are stored with
their sign bit flipped, so that egglog's `min` and `max` merge them. Whatever unites classes or sets a fact is
printed from a proved rule, or copies what was put in.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from rvopt.rewrite.claim import Claim
from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.facts import BOUNDS, MEETS, Facts, lattice_rule
from rvopt.rewrite.integers import BigIntText, biased, integer, literal
from rvopt.rewrite.match import computed_parts
from rvopt.rewrite.rule import Instance, is_constant_variable
from rvopt.rewrite.term import Term, apply, const, postorder, var, variables
from rvopt.rewrite.widths import FACTS

USES = ("address", "test")


class _Primitive(NamedTuple):
    name: str  # egglog's.
    op: str  # What it does to unsigned numbers.


_MERGES = {"or": _Primitive("|", "or"), "smax": _Primitive("max", "umax"), "smin": _Primitive("min", "umin")}


class Table(NamedTuple):
    op: str
    width: int
    operand_widths: tuple[int, ...]

    @staticmethod
    def of(term: Term) -> Table:
        return Table(term.op, term.width, tuple([arg.width for arg in term.args]))

    @property
    def name(self) -> str:
        return _table_name(self)

    @property
    def is_instruction(self) -> bool:
        return self.op.startswith("rv.")


@cache
def _table_name(table: Table) -> str:
    return "_".join(map(str, (f"t_{table.op}", table.width, *table.operand_widths)))


def stored_facts(facts: Facts, width: int) -> tuple[int, int, int, int]:
    half = 1 << width - 1
    return facts.zeros, facts.ones, facts.least + half, facts.most + half


def loaded_facts(stored: Sequence[int], width: int) -> Facts:
    half = 1 << width - 1
    return Facts(stored[0], stored[1], stored[2] - half, stored[3] - half)


def merging_claim(fact: str, width: int) -> Claim:
    """That egglog's merge of two stored facts is their meet."""
    meet, old, new = MEETS[FACTS.index(fact)], var("old", width), var("new", width)
    merged = apply(_MERGES[meet].op, _flipped(fact, width, old), _flipped(fact, width, new))
    return Claim(_flipped(fact, width, merged), apply(meet, old, new), const(1, 1), f"{width} bits")


def _flipped(fact: str, width: int, value: Term) -> Term:
    """A fact as it is stored, or a stored one as rules read it."""
    return biased(width, value) if fact in BOUNDS else value


def width_commands(width: int) -> Iterator[str]:
    """The tables of constants and facts for one width, and rules/lattice.rules, which ties them together."""
    yield from (f"(ruleset prune{width})", f"(ruleset fact{width})")
    yield f"(constructor const{width} (BigInt) E)"
    for fact, meet in zip(FACTS, MEETS, strict=True):
        yield f"(function {fact}{width} (E) BigInt :merge ({_MERGES[meet].name} old new))"
    # 1 for a class whose facts came with it, so that the transfer functions need not run on its nodes.
    yield f"(function analysed{width} (E) i64 :merge (max old new))"
    yield f"(rule ((= e0 (const{width} ke0))) ({_seeding('constant', width, 1)}) :ruleset prune{width})"
    folding = rule_text(lattice_rule("bounds-meet", width))
    yield f"(rule ((= 0 (analysed{width} e0)) {folding.query}) ({folding.actions}) :ruleset fact{width})"
    row = f"(facts i {width} {' '.join(f'given_{fact}' for fact in FACTS)})"
    given = " ".join(f"(set ({fact}{width} (term i)) (from-string given_{fact}))" for fact in FACTS)
    yield f"(rule ({row}) ({given} (set (analysed{width} (term i)) 1)) :ruleset input)"
    # The same rule on the rows as they come in, which is also how constants enter.
    query = folding.query
    for fact in FACTS:
        query = query.replace(f"({fact}{width} e0)", f"(from-string given_{fact})")
    yield f"(rule ({row} {query}) ((let e0 (term i)) {folding.actions}) :ruleset input)"
    yield from _clear(f"const{width}", "c")
    for fact in (*FACTS, "analysed"):
        yield from _clear(f"{fact}{width}", "c")


@cache
def _seeding(subject: str, width: int, analysed: int) -> str:
    """Actions that give the class `e0` the facts of `any` class, or of the `constant` `ke0`."""
    actions = [rule_text(lattice_rule(f"{subject}-{fact}", width)).actions for fact in FACTS]
    return " ".join([*actions, f"(set (analysed{width} e0) {analysed})"])


def _clear(name: str, columns: str) -> Iterator[str]:
    yield f"(rule ((= e ({name} {columns}))) ((delete ({name} {columns}))) :ruleset clear)"


def relation_commands(name: str, sorts: list[str]) -> Iterator[str]:
    row = " ".join([name, *(f"c{index}" for index in range(len(sorts)))])
    yield f"(relation {name} ({' '.join(sorts)}))"
    yield f"(rule (({row})) ((delete ({row}))) :ruleset clear)"


def start_commands() -> Iterator[str]:
    yield "(sort E)"
    for ruleset in ("input", "clear"):
        yield f"(ruleset {ruleset})"
    yield "(constructor term (i64) E)"
    yield from _clear("term", "i")
    yield from relation_commands("nodes", ["i64"] * 5)
    yield from relation_commands("facts", ["i64", "i64", *["String"] * 4])
    yield "(rule ((nodes i 0 a b c)) ((union (term i) (term a))) :ruleset input)"


def table_commands(table: Table) -> Iterator[str]:
    columns = " ".join("abc"[: len(table.operand_widths)])
    yield f"(constructor {table.name} ({' '.join(['E'] * len(table.operand_widths))}) E)"
    yield from _clear(table.name, columns)


def input_command(table: Table, code: int) -> str:
    operands = " ".join(f"(term {name})" for name in "abc"[: len(table.operand_widths)])
    return f"(rule ((nodes i {code} a b c)) ((union (term i) ({table.name} {operands}))) :ruleset input)"


def upkeep_commands(table: Table) -> Iterator[str]:
    """Every class has facts. A node that is a known constant, or is its own operand, only feeds growth."""
    names, width = "abc"[: len(table.operand_widths)], table.width
    node = f"({table.name} {' '.join(names)})"
    yield f"(ruleset prune_{table.name})"
    yield f"(rule ((= e0 {node})) ({_seeding('any', width, 0)}) :ruleset prune_{table.name})"
    yield f"(rule ((= e {node}) (= e (const{width} k))) ((delete {node})) :ruleset prune_{table.name})"
    for name in names:
        yield f"(rule ((= {name} {node})) ((delete {node})) :ruleset prune_{table.name})"


@dataclass(frozen=True)
class RuleText:
    """A rule's query and actions, and the variables by which a match can be recorded and taken up later."""

    query: str
    actions: str
    classes: dict[Term, str]
    integers: tuple[str, ...]

    @property
    def columns(self) -> tuple[list[str], list[str]]:
        names = [*self.classes.values(), *self.integers]
        return names, ["E"] * len(self.classes) + ["BigInt"] * len(self.integers)


def pattern_parts(pattern: Term) -> tuple[list[Term], list[Term]]:
    """The parts of a pattern that match constants, and the others, operands first."""
    computed = computed_parts(*pattern.args)
    others = postorder([pattern], computed)
    return list(dict.fromkeys(arg for part in others for arg in part.args if arg in computed)), others


def rule_text(instance: Instance) -> RuleText:
    is_fact = instance.kind == "fact"
    pattern = instance.left.args[0] if is_fact else instance.left
    query: list[str] = []
    classes: dict[Term, str] = {}
    inputs: dict[Term, Term] = {}
    fixed: list[tuple[Term, Term]] = []
    everything = postorder([pattern, instance.right, instance.given])
    constants, operations = pattern_parts(pattern)
    for term in [*constants, *operations]:
        name = classes[term] = f"e{len(classes)}"
        if term.is_const:
            query.append(f"(= {name} (const{term.width} k{name})) (= k{name} {literal(term.value)})")
        elif is_constant_variable(term):
            query.append(f"(= {name} (const{term.width} k{name}))")
            inputs[term] = integer(f"k{name}")
        elif term in constants:
            query.append(f"(= {name} (const{term.width} k{name}))")
            fixed.append((term, integer(f"k{name}")))
        elif term.args:
            query.append(f"(= {name} ({Table.of(term).name} {' '.join(classes[arg] for arg in term.args)}))")
    if is_fact:
        query.append(f"(= 0 (analysed{pattern.width} {classes[pattern]}))")
    integers = [each.name for each in inputs.values()]
    for term in everything:
        if term.op in FACTS:
            integers.append(f"{term.op}_{classes[term.args[0]]}")
            query.append(f"(= {integers[-1]} ({term.op}{term.width} {classes[term.args[0]]}))")
            inputs[term] = _flipped(term.op, term.width, integer(integers[-1]))
    _add_condition(instance.given, fixed, BigIntText(inputs, "q"), query)
    actions = _actions(instance, classes, BigIntText(inputs, "n"))
    return RuleText(" ".join(query), actions, classes, tuple(integers))


def _add_condition(
    given: Term, fixed: list[tuple[Term, Term]], formulas: BigIntText, query: list[str]
) -> None:
    def text(formula: Term) -> str:
        return formulas.text(formula, lambda name, value: query.append(f"(= {name} {value})"))

    for term, value in fixed:
        query.append(f"(= {value.name} {text(formulas.formula(term))})")
    pending = [given]
    while pending:
        test = pending.pop()
        holds = not (test.op == "xor" and test.args[1] is test.like(1))
        inner = test if holds else test.args[0]
        if test.op == "and":
            pending += test.args[::-1]
        elif inner.op in ("eq", "ult", "slt"):
            sides = [formulas.formula(arg) for arg in inner.args]
            sides = [biased(inner.args[0].width, side) for side in sides] if inner.op == "slt" else sides
            sign = ("!=", "=")[holds] if inner.op == "eq" else (">=", "<")[holds]
            left, right = text(sides[0]), text(sides[1])
            query.append(f"({sign} {left} {right})" if sign != "=" else f"(guard (bool-= {left} {right}))")
        elif not (test.is_const and test.value):
            value_text = text(formulas.formula(test))
            query.append(f"(!= {value_text} {literal(0)})")


def _actions(instance: Instance, classes: dict[Term, str], formulas: BigIntText) -> str:
    actions: list[str] = []

    def text(formula: Term) -> str:
        return formulas.text(formula, lambda name, value: actions.append(f"(let {name} {value})"))

    left, right = instance.left, instance.right
    if instance.kind == "fact":
        value = formulas.formula(right if variables(right) else const(evaluate(right, {}), right.width))
        stored = text(_flipped(left.op, left.width, value))
        return " ".join([*actions, f"(set ({left.op}{left.width} {classes[left.args[0]]}) {stored})"])
    computed = computed_parts(right)
    names = {term: name for term, name in classes.items() if term is not left or not term.args}
    operations = postorder([right], computed.keys() | names.keys())
    for term in [*(arg for each in operations for arg in each.args if arg in computed), *operations, right]:
        if term not in names:
            if term in computed:
                node = f"(const{term.width} {text(formulas.formula(term))})"
            else:
                node = f"({Table.of(term).name} {' '.join(names[arg] for arg in term.args)})"
            names[term] = f"r{len(names)}"
            actions.append(f"(let {names[term]} {node})")
    return " ".join([*actions, f"(union {classes[left]} {names[right]})"])
