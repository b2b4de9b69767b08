"""Sweeps a region's machine terms with windows, until nothing gets cheaper or the budget is spent."""

from __future__ import annotations

from collections.abc import Container, Sequence
from functools import lru_cache
from typing import Literal

from rvopt.isel.memo import remembered
from rvopt.isel.region import Root
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.target import Options, Target
from rvopt.isel.search.efforts import STAGES, SearchEffort
from rvopt.isel.search.graph import MachineDag, PlacedWindow
from rvopt.isel.search.meanings import Meanings
from rvopt.isel.search.report import Replacement, SearchReport
from rvopt.isel.search.window import LEAST_SAVING, Window
from rvopt.rewrite.facts import Analysis
from rvopt.rewrite.term import Term, postorder, substitute

MAX_SWEEPS = 4
COLD, HOT = 1 / 40, 64  # Runs for each call of the function.


def improve(
    roots: Sequence[Root],
    machine_terms: Sequence[Term],
    analysis: Analysis,
    costs: Costs,
    frequency: float = 1.0,
    invariant: Container[Term] | None = None,
    report: SearchReport | None = None,
    thorough: bool = True,
) -> list[Term] | None:
    """Cheaper terms for the roots, equal on their demanded bits given the facts of the leaves, or None.

    Unless it is `thorough`, the search leaves plain windows to the rules.
    """
    options, terms = costs.options, list(machine_terms)
    warmth = heat(frequency, costs)
    for effort, windows in () if options.mining or warmth == "cold" else STAGES.get(options.level, ()):
        budget, in_pairs = windows * (2 if warmth == "hot" else 1), warmth == "hot" or options.level == 3
        sweeper = Sweeper(meanings_for(costs), effort, budget, report or SearchReport(), thorough, in_pairs)
        terms = sweeper.run(roots, terms, analysis, invariant)
    return None if terms == list(machine_terms) else terms


def heat(frequency: float, costs: Costs) -> Literal["cold", "warm", "hot"]:
    """Cold code is not worth searching, and hot code is worth more. For size, all code counts alike."""
    return "warm" if costs.for_size or COLD <= frequency < HOT else "cold" if frequency < COLD else "hot"


def meanings_for(costs: Costs) -> Meanings:
    options = costs.options
    return _meanings(
        costs.target, Options(options.objective, 0, options.latencies, (), options.constant_time)
    )


@lru_cache(maxsize=16)
def _meanings(target: Target, options: Options) -> Meanings:
    return Meanings(Costs(target, options))


def answer(window: Window, meanings: Meanings, effort: SearchEffort) -> Term | None:
    """A proved and cheaper term for the window's root, if the search finds one."""

    def search() -> list[Term]:
        from rvopt.isel.search.synthesis import search_window  # numpy takes long to import.

        found = search_window(window, meanings, effort)
        return [found] if found else []

    found = remembered(f"window {meanings.identity} {effort} {window.text}", window.inputs, search)
    return found[0] if found else None


class Sweeper:
    def __init__(
        self,
        meanings: Meanings,
        effort: SearchEffort,
        budget: int,
        report: SearchReport,
        thorough: bool = True,
        in_pairs: bool = False,
    ) -> None:
        self._thorough, self._in_pairs = thorough, in_pairs
        self._meanings, self._effort, self._budget, self._report = meanings, effort, budget, report
        self._seen: set[str] = set()

    def run(
        self,
        roots: Sequence[Root],
        terms: list[Term],
        analysis: Analysis,
        invariant: Container[Term] | None = None,
    ) -> list[Term]:
        for _ in range(MAX_SWEEPS if self._budget else 0):
            graph = MachineDag(roots, terms, self._meanings, analysis, invariant)
            if not self._sweep(graph) and not (self._in_pairs and self._replace_a_pair(graph)):
                break
            terms = graph.result()
        return terms

    def _sweep(self, graph: MachineDag) -> bool:
        changed = False
        for term in graph.order:
            cut = graph.cut(term, self._effort) if graph.is_worthwhile(term) else None
            found = cut and self._search(cut.window)
            if cut and found and (new := graph.replace(term, cut, found)):
                self._record(term, new, cut, found)
                changed = True
        return changed

    def _replace_a_pair(self, graph: MachineDag) -> bool:
        """Two results that share an instruction may both do without it, though neither gains alone."""
        for shared in graph.order:
            cuts, found = graph.cut_pair(shared, self._effort), dict[Term, Term]()
            for user, cut in cuts.items():
                if not (term := self._search(cut.window)):
                    break
                found[user] = term
            new = {user: substitute(term, cuts[user].inputs) for user, term in found.items()}
            if (
                len(new) == 2
                and new.keys().isdisjoint(postorder(new.values()))
                and graph.saving(new) >= LEAST_SAVING
            ):
                for user, term in found.items():
                    graph.replace(user, cuts[user], term)
                    self._record(user, new[user], cuts[user], term)
                return True
        return False

    def _search(self, window: Window) -> Term | None:
        meanings, report = self._meanings, self._report
        if (window.is_plain and not self._thorough) or not window.has_slack(
            meanings.costs, meanings.least_cost
        ):
            return None
        if window.text not in self._seen:
            if len(self._seen) >= self._budget:
                report.skipped += 1
                return None
            self._seen.add(window.text)
            report.windows += 1
            report.widest = max(report.widest, len(window.dying))
            report.longest = max(report.longest, *(each.length for each in self._effort.passes))
        return answer(window, meanings, self._effort)

    def _record(self, old: Term, new: Term, cut: PlacedWindow, found: Term) -> None:
        window = cut.window
        saving = window.saving(found, self._meanings.costs)
        facts = dict(zip(cut.inputs.values(), window.facts, strict=True))
        self._report.rewrites.append(Replacement(old, new, window.demanded, facts, saving))
