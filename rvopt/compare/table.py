"""The report for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rvopt.compare.report import Report, visible

UNLIMITED = 1000  # Columns, for a file or a pipe.


def print_report(report: Report) -> None:
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=False)
    if not console.is_terminal:
        console.width = UNLIMITED

    def table(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        grid = Table(box=None, pad_edge=False)
        for title, sample in zip(titles, rows[0], strict=True):
            is_text = isinstance(sample, str)
            grid.add_column(title, justify="left" if is_text else "right", overflow="fold")
        for row in rows:
            grid.add_row(*(cell if isinstance(cell, Text) else Text(visible(str(cell))) for cell in row))
        console.print(grid, end="\n")
        console.print()

    several_files = len({row.file for row in report.rows}) > 1
    if report.rows:
        table(
            ["Function", *report.peers.values(), "rvopt", "Saving", "Proof"],
            [
                [
                    f"{row.file}: " * several_files + report.title(row),
                    *(row.peers[peer].cost if peer in row.peers else Text("-") for peer in report.peers),
                    row.ours.cost,
                    _saving(row.saving),
                    row.proof,
                ]
                for row in report.rows
            ],
        )
    if report.cutouts:
        rows = [
            (
                each.row.file,
                each.row.theirs.cost,
                each.row.ours.cost,
                _saving(each.row.saving),
                each.row.proof,
            )
            for each in report.cutouts
        ]
        table(["Cut-out", "LLVM", "rvopt", "Saving", "Proof"], rows)
    if report.usage:
        usage = [(each.name, each.uses, each.functions, _saving(each.saving)) for each in report.usage]
        table(["Instruction", "Uses", "Functions", "Saving"], usage)
        console.print(f"The declared instructions together save {report.custom_saving} {report.unit}.")
    for note in report.notes:
        console.print(note)
    for each in report.skipped:
        console.print(visible(f"Not compared: {each.reason}"))
    console.print(f"For {report.march}. {report.headline}")


def _saving(saving: int) -> Text:
    return Text(f"{saving:+}", "green" if saving > 0 else "red") if saving else Text("0")
