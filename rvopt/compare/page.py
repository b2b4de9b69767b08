"""The report as one HTML page, with no script and nothing to fetch.

It is built as a tree, so that a user's text can only ever be text.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from rvopt.compare.report import Report, Row, visible
from rvopt.isel.riscv.costs import Costs

POLICY = "default-src 'none'; style-src 'unsafe-inline'"
MODELS = {
    "speed": "Costs are a model's, not a real core's: each instruction's latency. With no loop, each "
    f"counts once, and rvopt pays {Costs.misprediction_cycles} more for each branch that its peers lack. "
    "With loops, each block is weighed by its estimated frequency, and taken branches cost more.",
    "size": "Costs are bytes before linker relaxation, with the constants that the code loads.",
}


def _add(parent: Element, tag: str, text: object = "", kind: str = "", **attributes: str) -> Element:
    child = Element(tag, attributes | ({"class": kind} if kind else {}))
    child.text = visible(str(text))
    parent.append(child)
    return child


def page(report: Report) -> str:
    root = Element("html", lang="en")
    head, body = _add(root, "head"), _add(root, "body")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", content=POLICY).set("http-equiv", "Content-Security-Policy")
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    title = f"rvopt against {report.peer_title}"
    _add(head, "title", title)
    _add(head, "style", Path(__file__).with_name("page.css").read_text(encoding="utf-8"))

    _add(body, "h1", title)
    _add(body, "p", f"{report.march}, for {report.objective}, at -O{report.level}. {report.headline}")
    _add(body, "p", MODELS[report.objective], "note")
    if report.usage:
        _usage(body, report)
    _add(body, "h2", "Functions")
    _add(body, "p", "Click one for its source and its code.", "note")
    _ranking(body, report, [(report.title(row), row) for row in report.rows])
    for note in report.notes:
        _add(body, "p", note, "note")
    if report.cutouts:
        _add(body, "h2", "Expressions on which rvopt wins")
        _ranking(
            body,
            report,
            [(f"{Path(each.row.file).name} (in {each.function})", each.row) for each in report.cutouts],
        )
    if report.skipped:
        _add(body, "h2", "Not compared")
        skipped = _add(body, "ul")
        for each in report.skipped:
            _add(skipped, "li", each.reason)
    return f"<!doctype html>\n{tostring(root, encoding='unicode', method='html')}\n"


def _usage(body: Element, report: Report) -> None:
    _add(body, "h2", "Declared instructions")
    table = _add(body, "table")
    lines = [(each.name, each.uses, each.functions, each.saving) for each in report.usage]
    for number, cells in enumerate([("Instruction", "Uses", "Functions", f"Saving ({report.unit})"), *lines]):
        line = _add(table, "tr")
        for cell in cells:
            _add(line, "td" if number else "th", cell)
    note = f"A saving is the extra cost without that one. Together they save {report.custom_saving}"
    _add(body, "p", f"{note} {report.unit}. The other compilers cannot use them.", "note")


def _ranking(body: Element, report: Report, rows: Sequence[tuple[str, Row]]) -> None:
    """A line and a bar for each row, which opens to show the code."""
    head = _add(body, "div", kind="head")
    _add(head, "span", "Name")
    for title in (report.peer_title if len(report.peers) == 1 else "Best peer", "rvopt", "Saving"):
        _add(head, "span", title, "number")
    _add(head, "span", f"← loss | win → ({report.unit})", style="text-align: center")
    _add(head, "span", "Proof")
    largest = max((abs(row.saving) for _, row in rows), default=0) or 1
    for name, row in rows:
        details = _add(body, "details")
        outcome = "win" if row.saving > 0 else "loss" if row.saving else ""
        summary = _add(details, "summary")
        _add(summary, "span", name, "name")
        _add(summary, "span", row.theirs.cost, "number")
        _add(summary, "span", row.ours.cost, "number")
        _add(summary, "span", f"{row.saving:+}" if row.saving else 0, f"number {outcome}")
        bar, share = _add(summary, "svg", kind=f"bar {outcome}"), 50 * row.saving / largest
        _add(bar, "rect", x=f"{50 + min(share, 0):.2f}%", width=f"{abs(share):.2f}%", y="15%", height="70%")
        _add(bar, "line", x1="50%", x2="50%", y1="0", y2="100%")
        _add(summary, "span", row.proof, "refuted" * (row.proof == "refuted"))
        _code(_add(details, "div"), report, row)


def _code(parent: Element, report: Report, row: Row) -> None:
    def panel(columns: Element, title: str, text: str) -> None:
        column = _add(columns, "div")
        _add(column, "h3", title)
        _add(column, "pre", text)

    sources, listings = _add(parent, "div", kind="beside"), _add(parent, "div", kind="beside")
    if row.c_source:
        panel(sources, row.file, row.c_source)
    panel(sources, "LLVM IR" if row.c_source else row.file, row.ir)
    for name, priced in (*row.peers.items(), ("rvopt", row.ours)):
        size = f", {priced.bytes} bytes" * (report.objective == "speed")
        panel(listings, f"{report.peers.get(name, name)}: {priced.cost} {report.unit}{size}", priced.listing)
    if row.rules:
        _add(parent, "h3", "Rules used")
        _add(parent, "code", ", ".join(row.rules))
