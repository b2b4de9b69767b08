"""An e-graph read out of egglog, numbered so that it depends only on what the graph holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rewrite.egglog_text import RuleText, Table
from rewrite.rule import Instance
from rewrite.term import Term, const


class ENode(NamedTuple):
    op: str
    width: int
    children: tuple[int, ...]


class Firing(NamedTuple):
    """A match of a rule: the class of each part of its left side, and the value of what it was told."""

    instance: Instance
    classes: dict[Term, int]
    integers: dict[str, int]


@dataclass(frozen=True)
class Snapshot:
    nodes: list[list[ENode]]  # For each class.
    leaves: dict[int, Term]  # The constant, or else the first leaf, of each class that has one.
    class_of: dict[Term, int]  # For the terms that were put in, where the nodes that were read reach them.
    firings: list[Firing]
    ending: str = ""
    node_count: int = 0


def read_snapshot(
    egglog: Any,
    tables: Mapping[str, Table],
    widths: Sequence[int],
    terms: Sequence[Term],
    recorded: Mapping[str, tuple[Instance, RuleText]],
) -> Snapshot:
    functions = egglog.freeze().functions
    given = {terms[egglog.value_to_i64(row.inputs[0])]: row.output for row in functions["term"].rows}
    starts = [
        (const(value, width), output)
        for width in widths
        for value, output in sorted(
            (egglog.value_to_bigint(row.inputs[0]), row.output) for row in functions[f"const{width}"].rows
        )
    ]
    starts += [(term, given[term]) for term in terms if not term.args and not term.is_const]
    number: dict[Any, int] = {}
    leaves: dict[int, Term] = {}
    for leaf, value in starts:
        leaves.setdefault(number.setdefault(value, len(number)), leaf)

    # A row is placed once its last operand has a number, and gives its own class the next number.
    users: dict[Any, list[list[Any]]] = {}
    for name, table in tables.items():
        for row in functions[name].rows:
            inputs = row.inputs
            entry: list[Any] = [len(inputs), table, inputs, row.output]
            for value in inputs:
                users.setdefault(value, []).append(entry)
    order = list(number)
    nodes: list[list[ENode]] = [[] for _ in order]
    for value in order:
        ready = []
        for entry in users.get(value, ()):
            entry[0] -= 1
            if not entry[0]:
                _, table, inputs, output = entry
                ready.append((ENode(table.op, table.width, tuple([number[each] for each in inputs])), output))
        for node, output in sorted(ready):
            if output not in number:
                number[output] = len(order)
                order.append(output)
                nodes.append([])
            nodes[number[output]].append(node)

    firings = []
    for name, (instance, text) in sorted(recorded.items(), key=lambda item: item[1][0].name):
        count = len(text.classes)
        rows = (row.inputs for row in functions[name].rows)
        for classes, integers in sorted(
            (
                [number[value] for value in row[:count]],
                [egglog.value_to_bigint(value) for value in row[count:]],
            )
            for row in rows
            if all(value in number for value in row[:count])
        ):
            bound = dict(zip(text.classes, classes, strict=True))
            firings.append(Firing(instance, bound, dict(zip(text.integers, integers, strict=True))))
    class_of = {term: number[given[term]] for term in terms if given.get(term) in number}
    return Snapshot(nodes, leaves, class_of, firings)
