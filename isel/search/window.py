"""A window: a few instructions, cut out of their region and put in a form that does not depend on it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from rvopt.isel.riscv.costs import UNIT, Costs
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term, const, mask, postorder

LEAST_SAVING = UNIT // 4  # Smaller differences in cost only break ties.


def assumptions(known: Iterable[tuple[Term, Facts]]) -> Term:
    """One bit: the facts hold of the terms."""
    holds = const(1, 1)
    for term, facts in known:
        if not (more := facts.assumption(term)).is_const:
            holds = more if holds.is_const else holds & more
    return holds


@dataclass(frozen=True)
class Window:
    """Machine terms over `inputs`. The search looks for a cheaper `root`."""

    root: Term
    demanded: int
    inputs: tuple[Term, ...]
    facts: tuple[Facts, ...]  # Of each input.
    values: tuple[Term, ...]  # What else is already computed and may be an operand.
    dying: tuple[Term, ...]  # The instructions that only the root needs, and the root.

    @cached_property
    def terms(self) -> list[Term]:
        """Everything in the window but its inputs, operands first."""
        return postorder([self.root, *self.values], self.inputs)

    @cached_property
    def text(self) -> str:
        """Equal for equal windows, in any process."""
        place = {term: index for index, term in enumerate([*self.inputs, *self.terms])}
        terms = [(term.op, term.value, *[place[arg] for arg in term.args]) for term in self.terms]
        facts = [(each.zeros, each.ones, each.least, each.most) for each in self.facts]
        chosen = [[place[term] for term in group] for group in (self.values, self.dying)]
        return repr((self.demanded, facts, terms, chosen))

    @property
    def given(self) -> Term:
        return assumptions(zip(self.inputs, self.facts, strict=True))

    @property
    def is_plain(self) -> bool:
        """Whether it is at most two instructions, and no other value, undemanded bit or range can help."""
        width = self.root.width
        if len(self.dying) == 2 and len(self.inputs) == 1 and self.facts[0].most < mask(width - 1):
            return False
        is_alone = all(value in self.dying for value in self.values)
        return len(self.dying) <= 2 and is_alone and self.demanded == mask(width)

    def cost(self, costs: Costs) -> int:
        return sum(map(costs.of_term, self.dying))

    def saving(self, replacement: Term, costs: Costs) -> int:
        free = set(self.terms).difference(self.dying)
        return self.cost(costs) - sum(map(costs.of_term, postorder([replacement], free)))

    def has_slack(self, costs: Costs, least: int) -> bool:
        """Whether it costs more than just bringing its inputs together would, at `least` an instruction."""
        joins = len(self.inputs) - 1 - sum(term.op == "rv.pick" for term in self.dying)
        for term in self.terms:
            if term not in self.dying:
                joins -= max(0, sum(not arg.is_const for arg in term.args) - 1)
        return self.cost(costs) - LEAST_SAVING >= max(1, joins) * least
