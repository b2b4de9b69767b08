"""Proves claims about lanes. Those that differ only in their variables have one shape, and one proof."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

from rvopt.rewrite.term import Term, postorder, transform, var, variables
from rvopt.validate.vector.bits import cut, joined, origin, simplified
from rvopt.verify.direct import Direct
from rvopt.verify.goal import TRUE, Budget, Goal, Status
from rvopt.verify.prove import EFFORT
from rvopt.verify.samples import by_samples
from rvopt.verify.session import Session

_TRIALS = 24
_EFFORT = 1  # For one shape.
_MOST_TERMS = 20_000
_TERM_COST = 300
_MOST_EXPANSIONS = 4


class _Fields:
    """The variables, and the fields of variables."""

    def __contains__(self, term: object) -> bool:
        return isinstance(term, Term) and origin(term)[0].op == "var"


def _with_fields_apart(roots: Sequence[Term]) -> list[Term]:
    """A variable of which only fields are used becomes a variable for each."""
    used: dict[Term, dict[Term, int]] = {}
    fields = _Fields()
    for term in (*roots, *(arg for each in postorder(roots, fields) for arg in each.args)):
        if term in fields:
            whole, low = origin(term)
            used.setdefault(whole, {})[term] = low
    done: dict[Term, Term] = {}
    for number, (whole, lows) in enumerate(used.items()):
        bounds = sorted({0, *lows.values(), *(low + term.width for term, low in lows.items())})
        bounds = [0, whole.width] if whole in lows else bounds
        pieces = [var(f"{number} {low}", high - low) for low, high in pairwise(bounds)]
        done |= {term: joined(cut(pieces, [low, low + term.width])[0]) for term, low in lows.items()}
    return [transform(root, simplified, done) for root in roots]


def shape_of(goal: Goal) -> Goal:
    """An equivalent goal with numbered variables. Those that are only used side by side become one."""
    roots = _with_fields_apart([goal.left, goal.right, goal.given])
    terms = postorder(roots)
    uses = Counter([*roots, *(arg for term in terms for arg in term.args)])
    free: set[Term] = set()
    for term in terms:
        if term.op == "var" or (term.op == "concat" and all(x in free and uses[x] == 1 for x in term.args)):
            free.add(term)
    inner = {arg for term in free for arg in term.args}
    outer = (term for term in terms if term in free and term not in inner)
    done = {term: var(f"x{number}", term.width) for number, term in enumerate(outer)}
    return Goal(*(transform(root, lambda same: same, done) for root in roots))


class Shapes:
    """A variable among `meanings` stands for that term, which is written out only if a claim needs it."""

    def __init__(self, budget: Budget, meanings: Mapping[Term, Term]) -> None:
        self._budget, self._meanings = budget, meanings
        self._session = Session(budget, {})
        self._decided: dict[Goal, Status] = {}

    def prove(self, left: Term, right: Term, conditions: Sequence[Term] = (), expands: bool = True) -> Status:
        """The conditions are ever stronger, and the last may be assumed. The weakest that will do is used."""
        for expansions in range(_MOST_EXPANSIONS):
            for given in dict.fromkeys([TRUE, *conditions]):
                if (status := self._decide(Goal(left, right, given), expansions > 0)) != "refuted":
                    return status
            ones, others = ({x for x in variables(side) if x in self._meanings} for side in (left, right))
            if not expands or not (names := ones ^ others or ones):
                break
            done = {name: self._meanings[name] for name in names}
            left, right = (transform(side, simplified, done) for side in (left, right))
        return "refuted"

    def _decide(self, goal: Goal, is_expanded: bool) -> Status:
        if goal.left is goal.right:
            return "proved"
        if len(goal.terms) > _MOST_TERMS:
            return "undecided"
        if (shape := shape_of(goal)) not in self._decided:
            if self._budget.left <= 0:
                return "undecided"
            self._budget.left -= _TERM_COST * len(shape.terms)
            if not is_expanded:
                verdict = self._session.prove(shape.left, shape.right, shape.given, _EFFORT)
            elif (verdict := by_samples(shape, _TRIALS)).status == "undecided":
                # Chains of selects on addresses have no small normal form.
                verdict = Direct(shape, self._budget).by_bits(_EFFORT * EFFORT)
            self._decided[shape] = verdict.status
        return self._decided[shape]
