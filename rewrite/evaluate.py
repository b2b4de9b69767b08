"""The evaluator for scalar terms. Values are unsigned integers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rvopt.rewrite.floats import SELECT
from rvopt.rewrite.operators import ARITY, PRIMITIVES, to_primitives
from rvopt.rewrite.term import Term, const, mask, postorder


class Program:
    """Terms prepared to be evaluated many times, as a function of `inputs`."""

    def __init__(self, results: Sequence[Term], inputs: Sequence[Term]) -> None:
        written_out = {term: term for term in inputs}
        results = [to_primitives(term, written_out) for term in results]
        place = {term: index for index, term in enumerate(inputs)}
        terms = postorder(results, place)
        constants = [term for term in terms if term.is_const]
        steps = [term for term in terms if not term.is_const]
        place.update((term, index) for index, term in enumerate(constants + steps, len(inputs)))
        self._constants = [term.value for term in constants]
        self._steps = [
            (PRIMITIVES[term.op], term.args[-1].width, [place[arg] for arg in term.args], mask(term.width))
            for term in steps
        ]
        self._results = [place[term] for term in results]

    def __call__(self, *inputs: int) -> list[int]:
        values = [*inputs, *self._constants]
        for meaning, width, places, kept in self._steps:
            if len(places) == 2:
                values.append(meaning(width, values[places[0]], values[places[1]]) & kept)
            else:
                values.append(meaning(width, *[values[place] for place in places]) & kept)
        return [values[place] for place in self._results]


def evaluate(term: Term, values: Mapping[Term, int]) -> int:
    """The term's value, given one for each leaf that is not a constant."""
    return Program([term], list(values))(*values.values())[0]


def fold(term: Term) -> Term:
    """The term, less its own operator where constant operands settle it."""
    if term.op in ("select", SELECT) and term.args[0].is_const:
        return term.args[1 if term.args[0].value else 2]
    if (term.op not in ARITY and term.op not in PRIMITIVES) or not all(arg.is_const for arg in term.args):
        return term
    if term.op in PRIMITIVES:
        value = PRIMITIVES[term.op](term.args[-1].width, *[arg.value for arg in term.args])
    else:
        value = evaluate(term, {})
    return const(int(value), term.width, term.lanes)
