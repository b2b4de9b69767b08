"""Remembers terms, proofs and text by the question that they answer, in the process and on disk."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence

from rvopt.isel import store
from rvopt.rewrite.term import Term, const, postorder

MOST_REMEMBERED = 1 << 16

_TRUE = const(1, 1)

_remembered: dict[str, str] = {}


def remembered(question: str, inputs: Sequence[Term], compute: Callable[[], Sequence[Term]]) -> list[Term]:
    """What `compute` gives: terms over `inputs`. It must depend on nothing but the question."""
    if question not in _remembered:
        if len(_remembered) >= MOST_REMEMBERED:
            _remembered.clear()
        _remembered[question] = stored(question, lambda: encode(compute(), inputs))
    return decode(_remembered[question], inputs)


def is_proved(left: Term, right: Term, given: Term = _TRUE, effort: float = 1) -> bool:
    """Whether the prover shows, with this effort, that the terms are equal where `given` is not zero."""

    def proof() -> list[Term]:
        from rvopt.verify.prove import prove  # A process that finds every answer need not load the prover.

        return [const(prove(left, right, given, effort).status == "proved", 1)]

    inputs = [each for each in postorder([left, right, given]) if not each.args and not each.is_const]
    claim = [(each.name, each.width) for each in inputs], encode([left, right, given], inputs)
    return left is right or bool(remembered(f"proof {effort} {claim}", (), proof)[0].value)


def stored(question: str, compute: Callable[[], str]) -> str:
    """What `compute` gives, from the store if it is there."""
    if store.location() is None:
        return compute()
    key = store.key_of(question)
    if (found := store.get(key)) is not None:
        return found.decode()
    answer = compute()
    store.put(key, answer.encode())
    return answer


def encode(terms: Sequence[Term], inputs: Sequence[Term]) -> str:
    """Scalar terms as text that does not name their inputs, which are all their leaves but constants."""
    place = {each: index for index, each in enumerate(inputs)}
    rows = []
    for each in postorder(terms, place):
        assert each.args or each.is_const, f"{each} is no input"
        place[each] = len(place)
        rows.append((each.op, each.width, each.value, *[place[arg] for arg in each.args]))
    return json.dumps([rows, [place[term] for term in terms]], separators=(",", ":"))


def decode(text: str, inputs: Sequence[Term]) -> list[Term]:
    rows, results = json.loads(text)
    terms = list(inputs)
    for op, width, value, *places in rows:
        terms.append(Term(op, width, tuple([terms[place] for place in places]), value))
    return [terms[place] for place in results]
