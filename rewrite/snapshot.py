"""An e-graph read out of egglog, numbered so that it depends only on what the graph holds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rvopt.rewrite.egglog_text import RuleText, Table, loaded_facts
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.rule import Instance
from rvopt.rewrite.term import Term, const, postorder
from rvopt.rewrite.widths import FACTS


class ENode(NamedTuple):
    op: str
    width: int
    children: tuple[int, ...]


class Firing(NamedTuple):
    """A match of a rule: the class of each part of its left side, and the facts that its right side reads."""

    instance: Instance
    classes: dict[Term, int]
    facts: dict[Term, int]


@dataclass(frozen=True)
class History:
    """The whole graph, and how it grew. Its classes' numbers go on from those of its snapshot."""

    nodes: list[list[ENode]]
    class_of: dict[Term, int]
    firings: list[Firing]
    facts: dict[int, Facts]  # Of each class that has any.


@dataclass(frozen=True)
class Snapshot:
    nodes: list[list[ENode]]  # The instructions, or the operators, of each class.
    leaves: dict[int, Term]  # The constant, or else the first leaf, of each class that has one.
    class_of: dict[Term, int]  # For the terms that were put in, where the nodes that were read reach them.
    history: History | None = None
    ending: str = ""
    node_count: int = 0


def read_snapshot(
    egglog: Any,
    tables: Mapping[str, Table],
    widths: Sequence[int],
    terms: Sequence[Term],
    recorded: Mapping[str, tuple[Instance, RuleText]] | None,
    selects: bool,
) -> Snapshot:
    """With a history, if firings were recorded. The rest is the same either way, and so is the code."""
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
        first = leaves.setdefault(number.setdefault(value, len(number)), leaf)
        if leaf.is_const and first is not leaf:
            raise RuntimeError(f"the e-graph has found that {first} equals {leaf}")

    def classes_of_terms() -> dict[Term, int]:
        return {term: number[given[term]] for term in terms if given.get(term) in number}

    wanted = {name: table for name, table in tables.items() if table.is_instruction == selects}
    snapshot = Snapshot(_read_nodes(functions, wanted, number), leaves, classes_of_terms())
    if recorded is None:
        return snapshot
    nodes = _read_nodes(functions, tables, number)
    firings = [
        firing
        for name, (instance, text) in sorted(
            recorded.items(), key=lambda item: (item[1][0].name, item[1][1].query)
        )
        for firing in _read_firings(egglog, functions[name].rows, instance, text, number)
    ]
    facts = _read_facts(egglog, functions, widths, number)
    return replace(snapshot, history=History(nodes, classes_of_terms(), firings, facts))


def _read_facts(
    egglog: Any, functions: Any, widths: Sequence[int], number: Mapping[Any, int]
) -> dict[int, Facts]:
    found = {}
    for width in widths:
        columns = [{row.inputs[0]: row.output for row in functions[f"{fact}{width}"].rows} for fact in FACTS]
        for value in columns[0].keys() & number.keys():
            stored = [egglog.value_to_bigint(column[value]) for column in columns]
            found[number[value]] = loaded_facts(stored, width)
    return dict(sorted(found.items()))


def _read_nodes(functions: Any, tables: Mapping[str, Table], number: dict[Any, int]) -> list[list[ENode]]:
    """A row is placed once its last operand has a number, and gives its own class the next number."""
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
    return nodes


def _read_firings(
    egglog: Any, rows: Any, instance: Instance, text: RuleText, number: Mapping[Any, int]
) -> Iterator[Firing]:
    count = len(text.classes)
    matches = [
        ([number[value] for value in row[:count]], [egglog.value_to_bigint(value) for value in row[count:]])
        for row in (each.inputs for each in rows)
        if all(value in number for value in row[:count])
    ]
    read = [term for term in postorder([instance.right]) if term.op in FACTS] if matches else []
    for classes, integers in sorted(matches):
        stored = dict(zip(text.integers, integers, strict=True))
        facts = {
            term: stored[f"{term.op}_{text.classes[term.args[0]]}"] ^ (term.op in FACTS[2:]) << term.width - 1
            for term in read
        }
        yield Firing(instance, dict(zip(text.classes, classes, strict=True)), facts)
