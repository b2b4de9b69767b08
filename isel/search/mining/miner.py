"""Searches what the hand-written rules make of some regions, and keeps the findings that make good rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rvopt.isel.region import Region, Root
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.target import Options, Target
from rvopt.isel.rulebook import WIDTHS
from rvopt.isel.search.driver import Sweeper, meanings_for
from rvopt.isel.search.efforts import MINING
from rvopt.isel.search.mining.generalise import Example, as_rule, essence
from rvopt.isel.search.report import SearchReport
from rvopt.isel.search.window import LEAST_SAVING
from rvopt.isel.selector import select
from rvopt.rewrite.claim import claim_of
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.term import Term, postorder, substitute, var
from rvopt.verify.prove import prove

OPTIONS = Options(level=2, mining=True)
MAX_WINDOWS = 100  # For a region.
MAX_GUESSES = 3  # For a finding.
PROOF_EFFORT = 0.05  # A rule that is slow to prove is not worth its place.
CANDIDATES_PER_RULE = 3


@dataclass(frozen=True)
class Finding:
    example: Example
    target: Target


def findings(regions: Sequence[Region], known: Mapping[Term, Facts], target: Target) -> Iterator[Finding]:
    meanings, analysis = meanings_for(Costs(target, OPTIONS)), Analysis(known)
    for region, selection in zip(regions, select(regions, known, target, OPTIONS), strict=True):
        report = SearchReport()
        Sweeper(meanings, MINING, MAX_WINDOWS, report).run(region.roots, selection.terms, analysis)
        for each in report.rewrites:
            if example := essence(each, meanings):
                yield Finding(example, target)


def mined_rules(found: Iterable[Finding], most: int) -> list[str]:
    """Lines of a rule file, the most useful first."""
    by_shape: dict[str, list[Finding]] = {}
    for each in found:
        by_shape.setdefault(each.example.shape, []).append(each)
    # What is found often, for its size, is likeliest to match elsewhere.
    ranked = sorted(by_shape.values(), key=lambda alike: -len(alike) / 2 ** alike[0].example.size)
    candidates: dict[str, Finding] = {}
    lefts: set[tuple[str, Target]] = set()
    for first, *_ in ranked:
        if len(candidates) == CANDIDATES_PER_RULE * most:
            break
        if (first.example.pattern, first.target) not in lefts:
            for text in first.example.rules()[:MAX_GUESSES]:
                if text in candidates or _is_proved(text):
                    candidates.setdefault(text, first)
                    lefts.add((first.example.pattern, first.target))
                    break
    kept = _helpful(candidates, most)
    seen: Counter[str] = Counter()
    lines = []
    for text in kept:
        operators = [term.op for term in postorder([candidates[text].example.left]) if term.args]
        name = "-".join(["mined", *operators[:-4:-1]])
        seen[name] += 1
        lines.append(f"rule {name}{f'-{seen[name]}' * (seen[name] > 1)}: {text}")
    return lines


def _is_proved(text: str) -> bool:
    instances = [instance for _, instance in as_rule(text).instances(WIDTHS)]
    claims = (claim_of(instance, "") for instance in instances[::-1])
    return len(instances) == len(WIDTHS) and all(
        prove(claim.left, claim.right, claim.given, PROOF_EFFORT).status == "proved" for claim in claims
    )


def _helpful(candidates: Mapping[str, Finding], most: int) -> list[str]:
    """In batches, those that make their example cheaper than the rules kept so far do."""
    kept: list[str] = []
    texts, size = list(candidates), 12
    for start in range(0, len(texts), size):
        batch = {text: candidates[text] for text in texts[start : start + size]}
        before, after = _costs(batch, kept), _costs(batch, [*kept, *batch])
        kept += [text for text in batch if before[text] - after[text] >= LEAST_SAVING]
        if len(kept) >= most:
            break
    return kept[:most]


def _costs(examples: Mapping[str, Finding], rules: Sequence[str]) -> dict[str, int]:
    options = replace(
        OPTIONS, rules=tuple(as_rule(text, f"mined-{index}") for index, text in enumerate(rules))
    )
    costs = {}
    for target in dict.fromkeys(each.target for each in examples.values()):
        regions, known = dict[str, Region](), dict[Term, Facts]()
        for index, (text, each) in enumerate(examples.items()):
            if each.target == target:
                names = {term: var(f"{term.name}{index}", term.width) for term in each.example.facts}
                known.update((names[term], facts) for term, facts in each.example.facts.items())
                regions[text] = Region((Root(substitute(each.example.left, names)),))
        for text, selection in zip(
            regions, select(list(regions.values()), known, target, options), strict=True
        ):
            costs[text] = Costs(target, options).total(selection.terms)
    return costs
