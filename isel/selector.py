"""Instruction selection: regions go into the e-graph, and the cheapest machine terms come out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from isel import search, strength
from isel.choices import Choices, Offer, machine_terms
from isel.costs import Costs
from isel.pieces import batches, cut
from isel.recognition import recognized
from isel.region import Region, Root
from isel.rulebook import Rulebook, legalizer
from isel.target import Options, Target
from isel.user_rules import user_instances
from rewrite.egraph import Budget, EGraph, Problem
from rewrite.errors import UnsupportedError
from rewrite.extract import extract
from rewrite.facts import Analysis, Facts
from rewrite.ilp import extract_exactly
from rewrite.snapshot import Snapshot
from rewrite.term import Term, apply, postorder

__all__ = ["Selection", "legalizer", "select"]


@dataclass(frozen=True)
class Effort:
    rounds: int
    nodes: int  # For each graph, beyond `nodes_per_term` for each term put in.
    nodes_per_term: int
    explore: int
    extraction: int


EFFORTS = (
    Effort(0, 0, 0, 0, 0),
    Effort(2, 100, 4, 50, 1),
    Effort(4, 150, 5, 100, 3),
    Effort(9, 1500, 10, 800, 12),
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
    return _selector(target, options).select(regions, known)


def _as_used(root: Root) -> Term:
    return root.term if root.use == "value" else apply(root.use, root.term)


class _Selector:
    def __init__(self, target: Target, options: Options) -> None:
        self._costs, self._effort = Costs(target, options), EFFORTS[options.level]
        self._level = options.level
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

    def _equalities(self, roots: list[Term], analysis: Analysis) -> Equalities:
        """Other forms that no rule could give, each worked out and proved for these very terms."""
        if not self._level:
            return []
        terms, costs = postorder(roots), self._costs
        reduced = [(term, other) for term in terms for other in strength.alternatives(term, analysis, costs)]
        return [*reduced, *strength.sums(roots, costs), *recognized(terms, costs.target)]

    def _select_together(self, regions: Sequence[Region], analysis: Analysis) -> list[Selection]:
        used = [[_as_used(root) for root in region.roots] for region in regions]
        roots = [term for terms in used for term in terms]
        terms = postorder(roots)
        if not any(term.args or term.is_const for term in terms):
            return [Selection(terms, ()) for terms in used]
        equalities = self._equalities([root.term for region in regions for root in region.roots], analysis)
        effort = self._effort
        budget = Budget(
            effort.rounds,
            effort.nodes + effort.nodes_per_term * len(terms),
            effort.explore,
            min(self._level, 2),
        )
        offer = Offer(self._egraph.saturate(Problem(roots, analysis, equalities), budget), self._costs)
        if missing := [root for root in roots if root not in offer.snapshot.class_of]:
            raise UnsupportedError(f"no instructions compute {missing[0]}")
        return [
            self._extract(offer, region, each, analysis, equalities)
            for region, each in zip(regions, used, strict=True)
        ]

    def _extract(
        self, offer: Offer, region: Region, roots: list[Term], analysis: Analysis, equalities: Equalities
    ) -> Selection:
        if not any(root.args or root.is_const for root in roots):
            return Selection(roots, ())
        choices = Choices(offer, region, roots)
        graph, rounds = choices.usable(), self._effort.extraction
        choice = extract(graph, choices.roots, rounds)
        if self._level and choices.share_constants(choice):
            graph = choices.usable()
            choice = extract(graph, choices.roots, rounds, choice)
        optimal = False
        if self._level == 3:
            choice, optimal = extract_exactly(graph, choices.roots, choice)
        built = machine_terms(choice, choices.roots)
        terms = [built[root] for root in choices.roots]
        report = search.Report()
        found = search.improve(
            region.roots, terms, analysis, self._costs, region.frequency, region.invariant, report
        )
        if found:
            # What the search found joins the graph, where other roots may come to share it.
            choices.merge(choice, built, found)
            again = machine_terms(extract(choices.usable(), choices.roots, rounds), choices.roots)
            merged = [again[root] for root in choices.roots]
            terms = (
                merged
                if region.invariant is None and self._costs.total(merged) < self._costs.total(found)
                else found
            )
        if not self._costs.options.explain:
            return Selection(terms, ())
        chosen = {choices.classes[owner]: built[owner] for owner in built if owner in choices.classes}
        return Selection(
            terms, (Trace(region, roots, offer.snapshot, equalities, chosen, optimal, report, terms),)
        )
