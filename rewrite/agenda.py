"""Which rules could match a graph. egglog's time goes by the rules that it runs, not by what they find."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from rvopt.rewrite.egglog_text import Table, pattern_parts, rule_text
from rvopt.rewrite.match import computed_parts
from rvopt.rewrite.rule import Instance
from rvopt.rewrite.term import Term, postorder

# A table's name, which says that it has rows. Or that name with an operand's place and what is found
# there: another table's name, "const", or a constant's value.
Feature = str | tuple[str, int, str | int]


# These kinds have so many rules that it pays to look at the graph's edges first.
SIFTED = ("rule", "explore", "lower")


class PrintedRule(NamedTuple):
    """A rule as egglog text, with what must be declared before it is loaded. It can be written as JSON."""

    name: str
    kind: str
    needs: list[Feature]
    widths: list[int]
    tables: list[Table]
    query: str
    actions: str
    columns: list[str]  # The variables of a match,
    sorts: list[str]  # and their sorts.

    @staticmethod
    def of(instance: Instance) -> PrintedRule:
        pattern, text = _pattern(instance), rule_text(instance)
        built = postorder([instance.right], computed_parts(instance.right))
        widths = [term.width for term in postorder([pattern, *built]) if term.width > 1]
        declared = [*built, *([pattern] if pattern.args else [])]
        return PrintedRule(
            instance.name,
            instance.kind,
            list(needs_of(instance)),
            list(dict.fromkeys([*widths, *(term.width for term in declared)])),
            list(dict.fromkeys(Table.of(term) for term in declared if term.args)),
            text.query,
            text.actions,
            *text.columns,
        )

    @staticmethod
    def from_json(fields: list[Any]) -> PrintedRule:
        name, kind, needs, widths, tables, *text = fields
        needs = [need if isinstance(need, str) else tuple(need) for need in needs]
        tables = [Table(op, width, tuple(operands)) for op, width, operands in tables]
        return PrintedRule(name, kind, needs, widths, tables, *text)


@dataclass(slots=True)
class AgendaEntry:
    """A ruleset of egglog's, or the rule that will make one, and what it needs to find in a graph."""

    number: int
    needs: frozenset[Feature]
    rules: str | Instance | PrintedRule


class Agenda:
    """Each entry is filed under one of its needs, so that most are never looked at."""

    def __init__(self) -> None:
        self._filed: dict[Feature | None, list[AgendaEntry]] = {None: []}
        self._count = 0

    def add(self, needs: frozenset[Feature], rules: str | Instance | PrintedRule) -> None:
        # An edge is rarer than a table.
        edges = [need for need in needs if not isinstance(need, str)]
        self._filed.setdefault(next(iter(edges or needs), None), []).append(
            AgendaEntry(self._count, needs, rules)
        )
        self._count += 1

    def due(self, present: Set[Feature]) -> list[AgendaEntry]:
        """Those whose needs are all present, in the order of their adding."""
        filed = self._filed
        keys = (None, *filed.keys() & present)
        return sorted(
            [entry for key in keys for entry in filed[key] if entry.needs <= present],
            key=attrgetter("number"),
        )


def _pattern(instance: Instance) -> Term:
    return instance.left.args[0] if instance.kind == "fact" else instance.left


def needs_of(instance: Instance) -> frozenset[Feature]:
    """What a graph must have for the rule to match."""
    constants, parts = pattern_parts(_pattern(instance))
    names = {part: Table.of(part).name for part in parts if part.args}
    edges = [
        (name, place, _constant(arg) if arg in constants else names[arg])
        for part, name in names.items()
        for place, arg in enumerate(part.args)
        if instance.kind in SIFTED and (arg.args or arg in constants)
    ]
    return frozenset([*names.values(), *edges])


def _constant(term: Term) -> str | int:
    return term.value if term.is_const else "const"


def read_features(egglog: Any, tables: Iterable[str], widths: Iterable[int]) -> set[Feature]:
    """Those of the graph that egglog holds now, in the tables with these names."""
    functions = egglog.freeze().functions
    contents: dict[Any, set[str | int]] = {}
    for width in widths:
        for row in functions[f"const{width}"].rows:
            contents[row.output] = {"const", egglog.value_to_bigint(row.inputs[0])}
    operands: dict[str, list[Any]] = {}
    for name in tables:
        rows = functions[name].rows
        operands[name] = [row.inputs for row in rows]
        for owner in {row.output for row in rows}:
            contents.setdefault(owner, set()).add(name)
    features: set[Feature] = set(operands)
    for name, rows in operands.items():
        for place, column in enumerate(zip(*rows, strict=True)):
            found = set[str | int]().union(*filter(None, map(contents.get, column)))
            features.update([(name, place, each) for each in found])
    return features
