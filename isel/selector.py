"""Instruction selection: regions go into the e-graph, and the cheapest machine terms come out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rvopt.isel import search, strength
from rvopt.isel.choices import Choices, Offer, machine_terms
from rvopt.isel.meaning import meaning_of
from rvopt.isel.partition import batches, cut
from rvopt.isel.recognition import recognized
from rvopt.isel.region import Region, Root
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.target import Options, Target
from rvopt.isel.rulebook import Rulebook, legalizer
from rvopt.isel.timing import without_multiplier
from rvopt.isel.user_rules import user_instances
from rvopt.rewrite.egraph import Budget, EGraph, Problem
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.extract import extract
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.ilp import extract_exactly
from rvopt.rewrite.snapshot import Snapshot
from rvopt.rewrite.term import Term, apply, compare, mask, postorder

__all__ = ["Selection", "legalizer", "select"]


@dataclass(frozen=True)
class Effort:
    rounds: int
    fact_rounds: int
    nodes: int  # For each graph, beyond `nodes_per_term` for each term put in.
    nodes_per_term: int
    explore: int
    extraction: int
    analysed_rounds: int | None = None
    exact: bool = False


EFFORTS = (
    Effort(rounds=0, fact_rounds=0, nodes=0, nodes_per_term=0, explore=0, extraction=0),
    Effort(rounds=2, fact_rounds=1, nodes=100, nodes_per_term=4, explore=50, extraction=1),
    Effort(
        rounds=4, fact_rounds=1, nodes=100, nodes_per_term=5, explore=100, extraction=3, analysed_rounds=1
    ),
    Effort(rounds=9, fact_rounds=2, nodes=1500, nodes_per_term=10, explore=800, extraction=12, exact=True),
)

Equalities = Sequence[tuple[Term, Term]]


@dataclass(frozen=True)
class Trace:
    """How one region, or one piece of a long one, came to its instructions."""

    region: Region
    roots: list[Term]  # As they went into the e-graph.
    snapshot: Snapshot  # Shared with the regions that were saturated together with this one.
    equalities: Equalities  # Worked out and proved for the constants in that graph.
    chosen: dict[int, Term]  # The machine term extracted for each class in use, before the search.
    optimal: bool  # The ILP showed that the graph holds nothing cheaper.
    search: search.Report
    terms: list[Term]


@dataclass(frozen=True)
class Selection:
    terms: list[Term]
    traces: tuple[Trace, ...]  # Only where the options ask for an explanation.


@lru_cache(maxsize=4)
def _selector(target: Target, options: Options) -> _Selector:
    return _Selector(target, options)


def select(
    regions: Sequence[Region], known: Mapping[Term, Facts], target: Target, options: Options
) -> list[Selection]:
    """A machine term for each root of each region of one function."""
    if options.constant_time:
        target = without_multiplier(target)
    return _selector(target, options).select(regions, known)


def _as_used(root: Root) -> Term:
    return root.term if root.use == "value" else apply(root.use, root.term)


def _is_leaf(term: Term) -> bool:
    return not term.args and not term.is_const


class _Selector:
    def __init__(self, target: Target, options: Options) -> None:
        self._costs, self._level = Costs(target, options), options.level
        self._egraph = EGraph(
            Rulebook(target, options, user_instances(options.rules, target)), record=options.explain
        )

    def select(self, regions: Sequence[Region], known: Mapping[Term, Facts]) -> list[Selection]:
        facts = dict(known)
        analysis = Analysis(facts)
        plans = [cut(region, analysis, facts) for region in regions]
        answers: list[Selection] = []
        for batch in batches([piece for plan in plans for piece in plan.pieces]):
            answers += self._select_together(batch, analysis)
        remaining = iter(answers)
        selections = []
        for plan in plans:
            parts = [next(remaining) for _ in plan.pieces]
            traces = tuple(trace for part in parts for trace in part.traces)
            selections.append(Selection(plan.join([part.terms for part in parts]), traces))
        return selections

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

    def _select_together(self, regions: Sequence[Region], analysis: Analysis) -> list[Selection]:
        if all(_is_leaf(_as_used(root)) for region in regions for root in region.roots):
            return [Selection([root.term for root in region.roots], ()) for region in regions]
        equalities = self._equalities(regions, analysis)
        first = self._attempt(regions, analysis, equalities, EFFORTS[min(self._level, 2)])
        if self._level < 3:
            return first
        # What the search found in the small graph is where the algebra of the large one starts.
        found = [
            (root.term, self._in_words(term))
            for region, selection in zip(regions, first, strict=True)
            for root, term in zip(region.roots, selection.terms, strict=True)
            if root.use == "value" and not ~root.demanded & mask(term.width)
        ]
        second = self._attempt(regions, analysis, [*equalities, *found], EFFORTS[3])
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
        roots = [_as_used(root) for region in regions for root in region.roots]
        nodes = effort.nodes + effort.nodes_per_term * len(postorder(roots))
        budget = Budget(effort.rounds, nodes, effort.explore, effort.fact_rounds, effort.analysed_rounds)
        offer = Offer(self._egraph.saturate(Problem(roots, analysis, equalities), budget), self._costs)
        if missing := [root for root in roots if root not in offer.snapshot.class_of]:
            raise UnsupportedError(f"no instructions compute {missing[0]}")
        return [self._extract(offer, region, analysis, equalities, effort) for region in regions]

    def _extract(
        self, offer: Offer, region: Region, analysis: Analysis, equalities: Equalities, effort: Effort
    ) -> Selection:
        roots = [_as_used(root) for root in region.roots]
        if all(map(_is_leaf, roots)):
            return Selection(roots, ())
        choices = Choices(offer, region, roots)
        graph = choices.usable()
        choice = extract(graph, choices.roots, effort.extraction)
        if self._level and choices.share_constants(choice) | choices.share_branches(choice):
            graph = choices.usable()
            choice = extract(graph, choices.roots, effort.extraction, choice)
        choice, optimal = extract_exactly(graph, choices.roots, choice) if effort.exact else (choice, False)
        built = machine_terms(choice, choices.roots)
        terms = [built[root] for root in choices.roots]
        report = search.Report()
        frequency, invariant = region.frequency, region.invariant
        if found := search.improve(region.roots, terms, analysis, self._costs, frequency, invariant, report):
            # What the search found joins the graph, where other roots may come to share it.
            choices.merge(choice, built, found)
            again = machine_terms(extract(choices.usable(), choices.roots, effort.extraction), choices.roots)
            merged = [again[root] for root in choices.roots]
            terms = merged if invariant is None and self._is_cheaper(merged, found) else found
        if not self._costs.options.explain:
            return Selection(terms, ())
        chosen = {choices.classes[owner]: built[owner] for owner in built if owner in choices.classes}
        trace = Trace(region, roots, offer.snapshot, equalities, chosen, optimal, report, terms)
        return Selection(terms, (trace,))
