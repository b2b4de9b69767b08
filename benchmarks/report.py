"""The results as tables and a plot."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.results import HELD_OUT_FIRMWARE, Quality, Result, Run, Time

if TYPE_CHECKING:
    from matplotlib.figure import Figure

START, END = "<!-- results: written by python -m benchmarks -->", "<!-- end of results -->"
QUALITY_HEADINGS = (
    "Input",
    "Target",
    "Objective",
    "Level",
    "Tuned on",
    "Right",
    "Cost",
    "of LLVM",
    "of GCC",
    "Better",
    "Worse",
    "Worst program",
    "Goal",
)
TIME_HEADINGS = "Compile", "Seconds", "CPU seconds", "Peak MB", "Beside", "Its seconds", "Ratio", "Goal"
COLOURS = {"-O2": "#4c78a8", "-O3": "#f58518", "-O1": "#72b7b2", "-Oz": "#54a24b", "-O2 --tune": "#b279a2"}
FIRMWARE_PLOT = "firmware.svg"


def _figure(number: float | None) -> str:
    return "" if number is None else f"{number:.3f}"


def cells(result: Result) -> list[str]:
    goal = "" if result.goal is None else f"{result.goal:g}"
    if isinstance(result, Time):
        figures = f"{result.seconds:.2f}", f"{result.cpu_seconds:.2f}", f"{result.megabytes:.0f}"
        row = [
            result.name,
            *figures,
            result.beside,
            f"{result.beside_seconds:.2f}",
            f"{result.ratio:.{1 if result.ratio >= 1 else 2}f}",
        ]
    else:
        goal += "" if result.goal_worse is None else f", {result.goal_worse:.0%} worse"
        if result.goal_worst is not None:
            goal += f"{', ' if goal else ''}worst {result.goal_worst:g}"
        row = [result.name, result.target, result.objective, result.level, result.tuned_on]
        row += [f"{result.count - len(result.faults)}/{result.count}", _figure(result.ratio)]
        row += [_figure(result.peers.get(peer)) for peer in ("llvm", "gcc")]
        row += [str(count) if result.ratio else "" for count in (result.better, len(result.losses))]
        worst = max(result.programs.items(), key=lambda item: item[1], default=None)
        row.append(f"{worst[0]} {worst[1]:.3f}" if worst else "")
    return [*row, goal if result.met else f"**missed** {goal}".strip()]


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def _held_out(results: Sequence[Result]) -> list[Quality]:
    return [
        each
        for each in results
        if isinstance(each, Quality) and each.name == HELD_OUT_FIRMWARE and each.ratio
    ]


def markdown(runs: dict[str, Run], plot_name: str) -> str:
    results = [result for run in runs.values() for result in run.results]
    quality = [result for result in results if isinstance(result, Quality)]
    losses = [
        [
            *cells(each)[:4],
            ", ".join(f"`{name}` {ours} for {theirs}" for name, ours, theirs in each.losses[:3]),
        ]
        for each in quality
        if each.losses
    ]
    faults = [
        f"- {each.name}, {each.target}, {each.level}: `{fault}`"
        for each in quality
        for fault in each.faults[:3]
    ]
    parts = [
        "Measured on: " + "; ".join(dict.fromkeys(run.machine for run in runs.values())) + ".",
        *[f"![Bytes and cycles of the held-out programs]({FIRMWARE_PLOT})"] * bool(_held_out(results)),
        f"![The cost of rvopt's code and its compile time, beside LLVM and GCC]({plot_name})",
        "### Code",
        _table(QUALITY_HEADINGS, [cells(each) for each in quality]),
        *(["### Faults", "\n".join(faults)] if faults else []),
        "### The largest losses",
        _table([*QUALITY_HEADINGS[:4], "rvopt's cost, for the better peer's"], losses) if losses else "None.",
        "### Time and memory",
        _table(TIME_HEADINGS, [cells(each) for each in results if isinstance(each, Time)]),
    ]
    return "\n\n".join(parts)


def publish(runs: dict[str, Run], page: Path) -> None:
    """Rewrites the marked part of the page, and the plots beside it."""
    before, _, rest = (page.read_text() if page.exists() else "").partition(START)
    picture = page.with_suffix(".svg")
    results = [result for run in runs.values() for result in run.results]
    plot(results, picture)
    if held_out := _held_out(results):
        plot_firmware(held_out, page.with_name(FIRMWARE_PLOT))
    after = rest.partition(END)[2] or "\n"
    page.write_text(f"{before}{START}\n\n{markdown(runs, picture.name)}\n\n{END}{after}")


def _short(label: str) -> str:
    return label.replace("_zba_zbb_zbs_zicond", "+Z").replace("_zba_zbb_zbs", "+B")


def plot(results: Sequence[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    groups: dict[str, list[Quality]] = {}
    for each in results:
        if isinstance(each, Quality) and each.ratio and (each.goal or each.tuned_on != "yes"):
            groups.setdefault(
                f"{each.name}, {_short(each.target)}, {each.objective}{' *' * (each.tuned_on != 'no')}",
                [],
            ).append(each)
    times = [each for each in results if isinstance(each, Time) and each.beside.startswith("llc")]
    heights = [len(groups) + 2, 0.7 * len(times) + 2]
    figure = Figure(figsize=(9.5, 0.34 * sum(heights) + 0.8), layout="constrained")
    code, clock = figure.subplots(2, height_ratios=heights)
    for row, group in enumerate(groups.values()):
        for index, each in enumerate(group):
            at, ratio = row + 0.4 * (index - (len(group) - 1) / 2), each.ratio or 1
            bar = code.barh(at, ratio - 1, 0.38, left=1, color=COLOURS[each.level], label=each.level)
            code.bar_label(bar, [f"{ratio:.3f}"], padding=3, fontsize=7)
    legend = dict(zip(*code.get_legend_handles_labels()[::-1], strict=True))
    if legend:
        code.legend(legend.values(), legend, frameon=False)
    code.axvline(1, color="black", linewidth=0.8)
    code.set_yticks(range(len(groups)), list(groups))
    code.set_xlabel(
        "Cost over the peers' (less is better). Speed is a model's.\n"
        "+B: Zba, Zbb, Zbs. +Z: and Zicond. *: tuned on"
    )
    names = [_short(each.name) for each in times]
    bars = clock.barh(
        names, [each.ratio for each in times], 0.6, color=[COLOURS[name[-3:]] for name in names]
    )
    clock.bar_label(bars, fmt="%.0f", padding=3, fontsize=7)
    clock.set_xscale("log")
    clock.set_xlim(1, 2 * max([each.ratio for each in times], default=1))
    clock.set_xlabel("Compile time over that of llc -O3 (less is better)")
    code.use_sticky_edges = False
    code.margins(x=0.12, y=0.02)
    for axes in (code, clock):
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    _save(figure, path)


def plot_firmware(results: Sequence[Quality], path: Path) -> None:
    """A panel for each measure, with a bar from zero for each program."""
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(name for each in results for name in each.programs))
    figure = Figure(figsize=(8.5, 0.33 * len(names) + 1.4), layout="constrained")
    panels = figure.subplots(1, len(results), sharex=True, sharey=True, squeeze=False)[0]
    for axes, each in zip(panels, results, strict=True):
        ratios = [each.programs.get(name, 0) for name in names] + [each.ratio or 0]
        colours = ["#9ecae9"] * len(names) + ["#4c78a8"]
        axes.barh([*names, "geometric mean"], ratios, 0.7, color=colours)
        for row, ratio in enumerate(ratios):
            colour = "white" if row == len(names) else "black"
            axes.text(0.03, row, f"{ratio:.1%}" if ratio else "wrong", va="center", color=colour, fontsize=9)
        axes.axvline(1, color="black", linewidth=0.8)
        title = "Bytes" if each.objective == "size" else each.objective
        axes.set_title(f"{title}, {each.level}", fontsize=10)
        axes.set_xticks([0, 0.5, 1], ["0", "50%", "100%"])
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
    panels[0].invert_yaxis()
    figure.supxlabel(
        f"rvopt as a share of each program's best clang or GCC build, on {results[0].target}. "
        "Less is better. Not tuned on these programs.",
        fontsize=9,
    )
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    import matplotlib

    with matplotlib.rc_context({"svg.hashsalt": "rvopt", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
