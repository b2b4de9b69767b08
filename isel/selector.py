"""Instruction selection: regions go into the e-graph, and the cheapest machine terms come out."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from typing import Any

from rvopt.isel import search, store, strength
from rvopt.isel.choices import ExtractionGraph, PricedSnapshot, machine_terms
from rvopt.isel.efforts import EXHAUSTIVE, Effort, effort_for
from rvopt.isel.meaning import meaning_of
from rvopt.isel.memo import decode, encode
from rvopt.isel.partition import batches, cut
from rvopt.isel.recognition import recognized
from rvopt.isel.region import Region, Root, is_leaf
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.target import Options, Target
from rvopt.isel.rulebook import Rulebook, legalizer
from rvopt.isel.single import SingleInstructions, remainder
from rvopt.isel.timing import without_multiplier
from rvopt.isel.user_rules import user_instances
from rvopt.rewrite.egraph import EGraph, Problem, SaturationLimits
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.extract import extract
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.ilp import extract_exactly
from rvopt.rewrite.snapshot import Snapshot
from rvopt.rewrite.term import Term, compare, mask, postorder

__all__ = ["Selection", "legalizer", "select"]


Equalities = Sequence[tuple[Term, Term]]
RunAll = Callable[[Sequence[Callable[[], Any]]], list[Any]]


@dataclass(frozen=True)
class Trace:
    """How one region, or one piece of a long one, came to its instructions."""

    region: Region
    roots: list[Term]  # As they went into the e-graph.
    snapshot: Snapshot  # Shared with the regions that were saturated together with this one.
    equalities: Equalities  # Worked out and proved for the constants in that graph.
    chosen: dict[int, Term]  # The machine term extracted for each class in use, before the search.
    optimal: bool  # The ILP showed that the graph holds nothing cheaper.
    search: search.SearchReport
    terms: list[Term]


@dataclass(frozen=True)
class Selection:
    terms: list[Term]
    traces: tuple[Trace, ...]  # Only where the options ask for an explanation.


@lru_cache(maxsize=4)
def _selector(target: Target, options: Options) -> _Selector:
    return _Selector(target, options)


def select(
    regions: Sequence[Region],
    known: Mapping[Term, Facts],
    target: Target,
    options: Options,
    run_all: RunAll | None = None,
) -> list[Selection]:
    """A machine term for each root of each region. It depends on the first four arguments alone.

    `run_all` gets a picklable call for each e-graph, and may make them in other processes.
    """
    if options.constant_time:
        target = without_multiplier(target)
    return _selector(target, options).select(regions, known, None if options.explain else run_all)


def _select_batch(
    terms: list[Term],
    regions: Sequence[Region],
    known: dict[Term, Facts],
    effort: Effort,
    target: Target,
    options: Options,
) -> tuple[list[Term], list[Selection]]:
    """All terms go first, in and out, operands before users, so that pickling never recurses deeply."""
    selections = _selector(target, options).select_together(regions, Analysis(known), effort)
    return postorder(term for each in selections for term in each.terms), selections


class _Selector:
    def __init__(self, target: Target, options: Options) -> None:
        self._costs, self._level = Costs(target, options), options.level
        rules = Rulebook(target, options, user_instances(options.rules, target))
        self._egraph = EGraph(rules, options.explain, rules.stored if store.location() else None)
        self._single = SingleInstructions(self._egraph, self._costs)

    def select(
        self, regions: Sequence[Region], known: Mapping[Term, Facts], run_all: RunAll | None
    ) -> list[Selection]:
        facts = dict(known)
        analysis = Analysis(facts)
        plans = [cut(region, analysis, facts) for region in regions]
        answers = iter(
            self._select_pieces([piece for plan in plans for piece in plan.pieces], analysis, run_all)
        )
        selections = []
        for plan in plans:
            parts = [next(answers) for _ in plan.pieces]
            traces = tuple(trace for part in parts for trace in part.traces)
            selections.append(Selection(plan.join([part.terms for part in parts]), traces))
        return selections

    def _select_pieces(
        self, pieces: Sequence[Region], analysis: Analysis, run_all: RunAll | None
    ) -> Iterator[Selection]:
        roots = [root for piece in pieces for root in piece.roots]
        single = self._single.select(roots if self._level < 3 else (), analysis)
        rests = [remainder(piece, single, self._costs) for piece in pieces]
        selections = self._select_distinct(rests, analysis, run_all)
        for piece, rest, selection in zip(pieces, rests, selections, strict=True):
            found = dict(zip(rest.roots, selection.terms, strict=True))
            traces = selection.traces
            if self._costs.options.explain:
                traces += self._trace_single(
                    {root: single[root] for root in piece.roots if root not in found}
                )
            yield Selection([found.get(root) or single[root] for root in piece.roots], traces)

    def _trace_single(self, chosen: Mapping[Root, Term]) -> tuple[Trace, ...]:
        """Lowers these roots again, under their own names and with a history."""
        region, terms = Region(tuple(chosen)), list(chosen.values())
        roots = [root.as_used for root in chosen]
        if all(map(is_leaf, roots)):
            return ()
        snapshot = self._egraph.saturate(Problem(roots, Analysis({})), None)
        classes = {snapshot.class_of[root]: term for root, term in zip(roots, terms, strict=True)}
        return (Trace(region, roots, snapshot, (), classes, True, search.SearchReport(), terms),)

    def _select_distinct(
        self, regions: Sequence[Region], analysis: Analysis, run_all: RunAll | None
    ) -> Iterator[Selection]:
        """Regions that differ only in the names of their leaves are selected once."""
        shapes = [self._shape(region, analysis) for region in regions]
        firsts: dict[Hashable, tuple[Region, list[Term]]] = {}
        for region, (key, leaves) in zip(regions, shapes, strict=True):
            firsts.setdefault(key, (region, leaves))
        by_effort: dict[Effort, list[Hashable]] = {}
        for key, (region, _) in firsts.items():
            by_effort.setdefault(effort_for(region, len(regions) == 1, self._costs), []).append(key)
        work = [
            (batch, effort)
            for effort, keys in by_effort.items()
            for batch in batches([firsts[key][0] for key in keys])
        ]
        if run_all and len(work) > 2:
            found = [answer for _, answer in run_all([self._call(*each, analysis) for each in work])]
        else:
            found = [self.select_together(batch, analysis, effort) for batch, effort in work]
        selections = dict(zip(chain(*by_effort.values()), chain(*found), strict=True))
        for region, (key, leaves) in zip(regions, shapes, strict=True):
            (first, names), selection = firsts[key], selections[key]
            yield (
                selection
                if region is first
                else Selection(decode(encode(selection.terms, names), leaves), ())
            )

    def _call(self, regions: Sequence[Region], effort: Effort, analysis: Analysis) -> Callable[[], Any]:
        terms = postorder(root.term for region in regions for root in region.roots)
        known = analysis.given(terms)
        return partial(_select_batch, terms, regions, known, effort, self._costs.target, self._costs.options)

    def _shape(self, region: Region, analysis: Analysis) -> tuple[Hashable, list[Term]]:
        """All that selection sees of a region but the names of its leaves, and those leaves."""
        terms, invariant = [root.term for root in region.roots], region.invariant
        leaves = [term for term in postorder(terms) if is_leaf(term)]
        uses = [(root.use, root.demanded) for root in region.roots]
        known = [
            (leaf.width, analysis.of(leaf), invariant is None or leaf.op != "var" or leaf in invariant)
            for leaf in leaves
        ]
        heat = search.heat(region.frequency, self._costs)
        return (encode(terms, leaves), invariant is None, heat, *uses, *known), leaves

    def _equalities(self, regions: Sequence[Region], analysis: Analysis) -> Equalities:
        """Other forms that no rule could give, each worked out and proved for these very terms."""
        if not self._level:
            return []
        roots = [root.term for region in regions for root in region.roots]
        terms, costs = postorder(roots), self._costs
        conditions = [root.term for region in regions for root in region.roots if root.use == "test"]
        conditions += [term.args[0] for term in terms if term.op == "select"]
        tests = [compare("eq", term, 0, term.width) for term in conditions if term.op in ("urem", "srem")]
        reduced = [
            (term, other)
            for term in dict.fromkeys(terms + tests)
            for other in strength.alternatives(term, analysis, costs)
        ]
        return [*reduced, *strength.sums(roots, costs), *recognized(terms, costs.target)]

    def select_together(
        self, regions: Sequence[Region], analysis: Analysis, effort: Effort
    ) -> list[Selection]:
        if all(is_leaf(root.as_used) for region in regions for root in region.roots):
            return [Selection([root.term for root in region.roots], ()) for region in regions]
        equalities = self._equalities(regions, analysis)
        first = self._attempt(regions, analysis, equalities, effort)
        if self._level < 3:
            return first
        # What the search found in the small graph is where the algebra of the large one starts.
        found = [
            (root.term, self._in_words(term))
            for region, selection in zip(regions, first, strict=True)
            for root, term in zip(region.roots, selection.terms, strict=True)
            if root.use == "value" and not ~root.demanded & mask(term.width)
            if all(each.width == self._costs.target.xlen for each in postorder([term]))
        ]
        second = self._attempt(regions, analysis, [*equalities, *found], EXHAUSTIVE)
        return [
            early if region.invariant is None and self._is_cheaper(early.terms, late.terms) else late
            for region, early, late in zip(regions, first, second, strict=True)
        ]

    def _in_words(self, machine_term: Term) -> Term:
        target = self._costs.target
        return legalizer(target).split(meaning_of(machine_term, target))[0]

    def _is_cheaper(self, terms: list[Term], others: list[Term]) -> bool:
        return self._costs.total(terms) < self._costs.total(others)

    def _attempt(
        self, regions: Sequence[Region], analysis: Analysis, equalities: Equalities, effort: Effort
    ) -> list[Selection]:
        roots = [root.as_used for region in regions for root in region.roots]
        nodes = effort.nodes + effort.nodes_per_term * len(postorder(roots))
        budget = SaturationLimits(
            effort.rounds, nodes, effort.explore, effort.fact_rounds, effort.analysed_rounds
        )
        priced = PricedSnapshot(
            self._egraph.saturate(Problem(roots, analysis, equalities), budget), self._costs
        )
        if missing := [root for root in roots if root not in priced.snapshot.class_of]:
            raise UnsupportedError(f"no instructions compute {missing[0]}")
        return [self._extract(priced, region, analysis, equalities, effort) for region in regions]

    def _extract(
        self,
        priced: PricedSnapshot,
        region: Region,
        analysis: Analysis,
        equalities: Equalities,
        effort: Effort,
    ) -> Selection:
        roots = [root.as_used for root in region.roots]
        if all(map(is_leaf, roots)):
            return Selection(roots, ())
        choices = ExtractionGraph(priced, region, roots)
        graph = choices.usable()
        choice = extract(graph, choices.roots, effort.extraction)
        if self._level and choices.share_constants(choice) | choices.share_branches(choice):
            graph = choices.usable()
            choice = extract(graph, choices.roots, effort.extraction, choice)
        choice, optimal = extract_exactly(graph, choices.roots, choice) if effort.exact else (choice, False)
        built = machine_terms(choice, choices.roots)
        terms = [built[root] for root in choices.roots]
        report = search.SearchReport()
        frequency, invariant = region.frequency, region.invariant
        if found := search.improve(
            region.roots, terms, analysis, self._costs, frequency, invariant, report, effort.thorough
        ):
            # What the search found joins the graph, where other roots may come to share it.
            choices.merge(choice, built, found)
            again = machine_terms(extract(choices.usable(), choices.roots, effort.extraction), choices.roots)
            merged = [again[root] for root in choices.roots]
            terms = merged if invariant is None and self._is_cheaper(merged, found) else found
        if not self._costs.options.explain:
            return Selection(terms, ())
        chosen = {choices.classes[owner]: built[owner] for owner in built if owner in choices.classes}
        trace = Trace(region, roots, priced.snapshot, equalities, chosen, optimal, report, terms)
        return Selection(terms, (trace,))
