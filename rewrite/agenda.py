"""Which rules could match a graph. egglog's time goes by the rules that it runs, not by what they find."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from rvopt.rewrite.egglog_text import Table, pattern_parts
from rvopt.rewrite.rule import Instance
from rvopt.rewrite.term import Term

# A table's name, which says that it has rows. Or that name with an operand's place and what is found
# there: another table's name, "const", or a constant's value.
Feature = str | tuple[str, int, str | int]


@dataclass(slots=True)
class Entry:
    """A ruleset of egglog's, or the rule that will make one, and what it needs to find in a graph."""

    number: int
    needs: frozenset[Feature]
    rules: str | Instance


class Agenda:
    """Each entry is filed under one of its needs, so that most are never looked at."""

    def __init__(self) -> None:
        self._filed: dict[Feature | None, list[Entry]] = {None: []}
        self._count = 0

    def add(self, needs: frozenset[Feature], rules: str | Instance) -> None:
        # An edge is rarer than a table.
        edges = [need for need in needs if not isinstance(need, str)]
        self._filed.setdefault(next(iter(edges or needs), None), []).append(Entry(self._count, needs, rules))
        self._count += 1

    def due(self, present: Set[Feature]) -> list[Entry]:
        """Those whose needs are all present, in the order of their adding."""
        filed = self._filed
        keys = (None, *filed.keys() & present)
        return sorted(
            [entry for key in keys for entry in filed[key] if entry.needs <= present],
            key=attrgetter("number"),
        )


def tables_in(pattern: Term) -> frozenset[Feature]:
    return frozenset(Table.of(part).name for part in pattern_parts(pattern)[1] if part.args)


def features_in(pattern: Term) -> frozenset[Feature]:
    """What a graph must have for the pattern to match."""
    constants, parts = pattern_parts(pattern)
    edges = [
        (Table.of(part).name, place, Table.of(arg).name if arg not in constants else _constant(arg))
        for part in parts
        for place, arg in enumerate(part.args)
        if arg.args or arg in constants
    ]
    return tables_in(pattern).union(edges)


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
