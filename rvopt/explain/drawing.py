"""E-graphs in Graphviz's DOT language: a table for each class, with a row for each node."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from rvopt.explain.steps import Explanation, class_name

_MOST_NODES = 300  # Of a larger graph, only the nodes that the explanation mentions are drawn.
_CHOSEN, _ON_THE_WAY, _HEADING = "#8fd694", "#ffe9a8", "#e4e4e4"
_START = """\
digraph egraph {
fontname="Helvetica"; labelloc=t; labeljust=l;
node [shape=plain, fontname="Helvetica"];
edge [color="gray70", arrowsize=0.6];"""


def dot_file(parts: Iterable[str]) -> str:
    return "\n".join([_START, *parts, "}\n"])


def _text(text: str) -> str:
    return escape("".join(each if each.isprintable() else "?" for each in text)).replace("\\", "&#92;")


def draw(function: str, told: Sequence[Explanation]) -> str:
    by_graph: dict[int, list[Explanation]] = {}
    for explanation in told:
        by_graph.setdefault(id(explanation.trace.snapshot), []).append(explanation)
    name = function.encode(errors="surrogateescape").hex()
    graphs = enumerate(by_graph.values())
    return "\n".join(line for number, each in graphs for line in _graph(f"f{name}_{number}_", function, each))


def _graph(prefix: str, title: str, told: list[Explanation]) -> Iterator[str]:
    snapshot = told[0].trace.snapshot
    assert snapshot.history
    everything, leaves = snapshot.history.nodes, snapshot.leaves
    chosen = {node for explanation in told for node in explanation.chosen}
    mentioned = chosen | {vertex for explanation in told for vertex in explanation.on_the_way}
    total = sum(map(len, everything))
    shown = [[node for node in nodes if total <= _MOST_NODES or node in mentioned] for nodes in everything]
    if total > _MOST_NODES:
        title += f" ({sum(map(len, shown))} of {total} nodes)"
    constants = {owner for owner, leaf in leaves.items() if leaf.is_const}
    operands = {child for nodes in shown for node in nodes for child in node.children} - constants
    yield f"subgraph cluster_{prefix} {{ label=<{_text(title)}>;"
    for owner, nodes in enumerate(shown):
        if not nodes and owner not in operands:
            continue
        yield f'{prefix}{owner} [label=<<table border="1" cellborder="0" cellspacing="0" cellpadding="3">'
        yield f'<tr><td bgcolor="{_HEADING}"><b>{_text(str(class_name(owner, leaves)))}</b></td></tr>'
        for node in nodes:
            label = _text(
                f"{node.op}({', '.join(str(class_name(child, leaves)) for child in node.children)})"
            )
            colour = _CHOSEN if node in chosen else _ON_THE_WAY if node in mentioned else "white"
            yield f'<tr><td bgcolor="{colour}">{f"<b>{label}</b>" if node in chosen else label}</td></tr>'
        yield "</table>>];"
        used = {child for node in nodes if node in chosen for child in node.children}
        for child in sorted({child for node in nodes for child in node.children} - constants - {owner}):
            style = ' [color="#2b7a33", penwidth=2.5]' if child in used else ""
            yield f"{prefix}{owner} -> {prefix}{child}{style};"
    yield "}"
