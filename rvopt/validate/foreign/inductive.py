"""Proves a function with loops of any trip count, by the simulation that `--verify` uses."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping, Sequence

from rvopt.ir.function import all_terms
from rvopt.validate.chain import Chain, Hints
from rvopt.validate.proof import UnprovedError
from rvopt.validate.subject import Subject
from rvopt.verify.canonical.products import DIVISIONS

_DIVISION = re.compile(r"__u?(div|mod)[sdt]i3")


def prove_by_induction(subject: Subject, symbols: Container[str], placed: Mapping[int, int]) -> None:
    """`placed` guesses the slots' offsets from the caller's SP. Raises UnprovedError if there is no proof."""
    chain, own = Chain(subject, symbols, ()), range(len(subject.source.slots))
    function = chain.source.function
    used = {term.value for term in all_terms(function) if term.op == "slot" and term.value >= 0}
    if not used <= placed.keys():
        raise UnprovedError("the place of a stack slot is not known")
    if kept := sorted(used.intersection(own)):
        chain = Chain(subject, symbols, kept)
    frame: Sequence[int] = [placed.get(each, 0) for each in (*kept, *range(len(own), len(function.slots)))]
    lifted = chain.lift(chain.source, Hints(frame, inlined=sorted(subject.followed)))
    if any(_DIVISION.fullmatch(each.symbol) for each in subject.image.fixups.values()):
        divisors = (term.args[1] for term in all_terms(lifted.located.function) if term.op in DIVISIONS)
        if not all(each.is_const and each.value for each in divisors):
            raise UnprovedError("could not prove that no division routine gets a zero divisor")
    chain.prove_code(chain.source, lifted, frame)
