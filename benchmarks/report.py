"""The results as tables and a plot."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from benchmarks.results import Quality, Result, Run, Time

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
    "Goal",
)
TIME_HEADINGS = "Compile", "Seconds", "CPU seconds", "Peak MB", "Beside", "Its seconds", "Ratio", "Goal"
COLOURS = {"-O2": "#4c78a8", "-O3": "#f58518", "-O1": "#72b7b2", "-Oz": "#4c78a8"}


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
        row = [result.name, result.target, result.objective, result.level, result.tuned_on]
        row += [f"{result.count - len(result.faults)}/{result.count}", _figure(result.ratio)]
        row += [_figure(result.peers.get(peer)) for peer in ("llvm", "gcc")]
        row += [str(count) if result.ratio else "" for count in (result.better, len(result.losses))]
    return [*row, goal if result.met else f"**missed** {goal}".strip()]


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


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
    """Rewrites the marked part of the page, and the plot beside it."""
    before, _, rest = (page.read_text() if page.exists() else "").partition(START)
    picture = page.with_suffix(".svg")
    plot([result for run in runs.values() for result in run.results], picture)
    after = rest.partition(END)[2] or "\n"
    page.write_text(f"{before}{START}\n\n{markdown(runs, picture.name)}\n\n{END}{after}")


def _short(label: str) -> str:
    return label.replace("_zba_zbb_zbs_zicond", "+Z")


def plot(results: Sequence[Result], path: Path) -> None:
    import matplotlib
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
    figure = Figure(figsize=(8.5, 0.34 * sum(heights) + 0.8), layout="constrained")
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
        "Modelled cost over the peers' (less is better).\n"
        "+Z: Zba, Zbb, Zbs, Zicond. *: tuned on these inputs, wholly or partly"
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
    with matplotlib.rc_context({"svg.hashsalt": "rvopt", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
