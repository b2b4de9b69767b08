"""`--explain`: how a function came to its instructions.

In: the selector's traces and the emitted code. Out: lines that give the rules used, what they saved and how
the search ended, and the e-graphs in DOT. It only reads: the code is the same without it.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from rvopt.emit import Code, cost
from rvopt.explain.drawing import draw
from rvopt.explain.steps import Explanation, explanations
from rvopt.isel.riscv.costs import UNIT, Costs
from rvopt.isel.riscv.target import Options, Target
from rvopt.isel.selector import Trace, select
from rvopt.lower.selection import Lowered
from rvopt.rewrite.facts import Analysis
from rvopt.rewrite.term import postorder

_MOST_STEPS = 60  # A function with more has its rules counted, not shown one by one.


def explain(
    lowered: Lowered, code: Code, target: Target, options: Options
) -> tuple[tuple[str, ...], tuple[str, ...], str]:
    """The lines for people, the names of the rules in them, and the e-graphs as a part of a DOT file."""
    told = explanations({label: [trace] for label, trace in lowered.lane_traces.items()})
    told += explanations({label: each.traces for label, each in lowered.selections.items()})
    names = Counter(name for explanation in told for name, _ in explanation.steps)
    lines = [_costs(lowered, code, target, options)]
    if names.total() > _MOST_STEPS:
        lines += [
            f"rules: {names.total()} steps",
            *(f"  {count:5} {name}" for name, count in names.most_common()),
        ]
    else:
        lines += [line for explanation in told for line in _tell(explanation, len(told) > 1)]
    traces = [explanation.trace for explanation in told if isinstance(explanation.trace, Trace)]
    lines += [
        f"e-graph of lanes: {each.snapshot.node_count} nodes; {each.snapshot.ending}"
        for each in lowered.lane_traces.values()
    ]
    lines += _endings(traces, options.level) if traces or not told else []
    if options.level == 3 and traces:
        lines.append(_minimality(lowered, traces, code, Costs(target, options)))
    return tuple(lines), tuple(names), draw(code.name, told)


def _costs(lowered: Lowered, code: Code, target: Target, options: Options) -> str:
    plain = select(
        list(lowered.regions.values()), lowered.known, target, replace(options, level=0, explain=False)
    )
    costs, (scale, unit) = (
        Costs(target, options),
        (2, "bytes") if options.objective == "size" else (1, "cycles"),
    )
    before, after = (
        round(scale * sum(costs.total(each.terms) for each in selections) / UNIT)
        for selections in (plain, lowered.selections.values())
    )
    emitted = f"{cost(code, options)} as emitted"
    if lowered.lane_traces:
        return f"cost in {unit}: {emitted}"
    return f"cost in {unit}: {before} at -O0, {after} as selected, {emitted}"


def _tell(explanation: Explanation, has_others: bool) -> list[str]:
    width = max((len(name) for name, _ in explanation.steps), default=0)
    place = f" in block {explanation.block}" if has_others else ""
    return [
        *(f"source{place}: {root}" for root in explanation.roots),
        *(f"  {name:<{width}}  {text}" for name, text in explanation.steps),
    ]


def _endings(traces: list[Trace], level: int) -> list[str]:
    graphs = list({id(trace.snapshot): trace.snapshot for trace in traces}.values())
    if not graphs:
        return ["e-graph: none, since there is nothing to compute"]
    endings = Counter(graph.ending for graph in graphs)
    ended = "; ".join(
        ending if len(graphs) == 1 else f"{count} {ending}" for ending, count in endings.items()
    )
    nodes = sum(graph.node_count for graph in graphs)
    several = f"s: {len(graphs)}, with" if len(graphs) > 1 else ":"
    lines = [f"e-graph{several} {nodes} node{'s' * (nodes != 1)}; {ended}"]
    if level == 3:
        optimal = sum(trace.optimal for trace in traces)
        share = "" if optimal in (0, len(traces)) else f" in {optimal} of {len(traces)} regions"
        lines.append(f"extraction: {'' if optimal else 'not shown to be '}optimal for the e-graph{share}")
    if level >= 2:
        reports = [trace.search for trace in traces]
        whole = replace(
            reports[0],
            windows=sum(report.windows for report in reports),
            skipped=sum(report.skipped for report in reports),
            widest=max(report.widest for report in reports),
            longest=max(report.longest for report in reports),
            rewrites=[each for report in reports for each in report.rewrites],
        )
        lines.append(f"search: {whole.summary()}")
    return lines


def _minimality(lowered: Lowered, traces: list[Trace], code: Code, costs: Costs) -> str:
    from rvopt.isel.search.minimal import Minimality, minimality

    blocks = list(lowered.words.blocks.values())
    if len(traces) > 1 or len(blocks) > 1 or blocks[0].effects:
        return str(
            Minimality("not tried", "only short code without branches, calls or memory accesses is tried")
        )
    terms = traces[0].terms
    verdict = minimality(traces[0].region.roots, terms, Analysis(dict(lowered.known)), costs)
    if verdict.status == "minimal" and len(code.instructions) > 1 + sum(
        bool(t.args) for t in postorder(terms)
    ):
        verdict = Minimality("undecided", "no cheaper computation exists, but the code also moves registers")
    return str(verdict)
