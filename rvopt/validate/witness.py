"""What the compiler hands to the prover of a function. It is not trusted: a wrong hint fails the proof."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rvopt.ir.function import Function, Slot, definitions
from rvopt.ir.parser import parse_function
from rvopt.ir.printer import print_function
from rvopt.midend.context import Context
from rvopt.midend.split_edges import insert_preheaders
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term


class Witness(NamedTuple):
    checkpoints: str  # As `Recorder` writes them.
    frame: tuple[int, ...] | None  # The offset of each slot from the caller's SP, unless SP moves.
    clobbers: frozenset[int] | None = None  # The registers that its callers take it to change.
    statements: tuple[tuple[int, ...], ...] = ()  # The registers of each assembly statement in the code.
    origins: tuple[int, ...] = ()  # A number for each branch, by address. Copies of one share it.


class Checkpoint(NamedTuple):
    """The function after some passes, and what the compiler believes of its variables."""

    last_pass: str
    function: Function
    known: Mapping[Term, Facts]


class Recorder:
    """Keeps the function before selection, and before each loop pass that changes it."""

    def __init__(self, source: Function) -> None:
        self._source, self._last = source, Checkpoint("read", source, {})
        self._kept_slots: list[int] = []
        self._checkpoints: list[Checkpoint] = []

    def __call__(self, name: str, function: Function, context: Context) -> None:
        if name == "mem2reg":
            places = {id(slot): place for place, slot in enumerate(self._source.slots)}
            self._kept_slots = [places.get(id(slot), -1) for slot in function.slots]
        if name in ("loop-egraph", "loop-unroll") and function is not self._last.function:
            self._checkpoints.append(self._last)
        if name in ("carry-loads", "loop-egraph", "share-bases"):
            self._last = Checkpoint(name, function, dict(context.known))
        if name == "share-bases":
            self._checkpoints.append(self._last)
        self._context = context

    def text(self) -> str:
        written = []
        for name, function, known in self._checkpoints:
            if name == "carry-loads":
                function = insert_preheaders(function, self._context)
            facts = {
                each.name: known[each]
                for each in definitions(function)
                if known.get(each) not in (None, Facts.unknown(each.width))
            }
            written.append((name, print_function(replace(function, slots=tuple(self._slots))), facts))
        return json.dumps([self._kept_slots, written])

    @property
    def _slots(self) -> Sequence[Slot]:
        return [replace(each, variables=()) for each in self._context.slots]


def read_checkpoints(text: str) -> tuple[list[int], list[Checkpoint]]:
    """First, the source's number for each slot that mem2reg has kept."""
    kept_slots, written = json.loads(text)
    checkpoints = []
    for name, printed, facts in written:
        function = parse_function(printed)
        known = {each: Facts(*facts[each.name]) for each in definitions(function) if each.name in facts}
        checkpoints.append(Checkpoint(name, function, known))
    return kept_slots, checkpoints
