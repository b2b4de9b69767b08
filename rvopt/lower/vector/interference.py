"""Which vector variables may not share registers."""

from __future__ import annotations

from collections import defaultdict
from itertools import combinations

from rvopt.ir.cfg import successors
from rvopt.lower.vector.steps import Item, Program, Scalar, Step
from rvopt.rewrite.term import Term


def is_copy(item: Item) -> bool:
    return isinstance(item, Step) and item.name == "copy"


def without_dead_steps(program: Program) -> Program:
    def is_optional(item: Item) -> bool:
        return isinstance(item, Step) and item.nature != "effect" and bool(item.writes)

    inputs: dict[Term, list[Term]] = defaultdict(list)
    pending: list[Term] = []
    for item in (item for items in program.items.values() for item in items):
        (inputs[item.writes[0]] if is_optional(item) else pending).extend(item.reads)
    read: set[Term] = set()
    while pending:
        if (term := pending.pop()) not in read:
            read.add(term)
            pending += inputs[term]
    items = {
        label: [item for item in items if not is_optional(item) or item.writes[0] in read]
        for label, items in program.items.items()
    }
    return Program(program.function, items, program.fixed)


class Conflicts:
    """Variables go by number, in order of appearance."""

    def __init__(self, program: Program) -> None:
        everything = (item for items in program.items.values() for item in items)
        self.terms = list(dict.fromkeys(term for item in everything for term in (*item.reads, *item.writes)))
        self.numbers = {term: number for number, term in enumerate(self.terms)}
        self.apart: list[set[int]] = [set() for _ in self.terms]
        # These may overlap only by starting at the same register.
        self.flush: list[set[int]] = [set() for _ in self.terms]
        self.across_calls: set[int] = set()
        for label, live in self._live_out(program).items():
            items = program.items[label]
            for item, equal in reversed(list(zip(items, self._equals(items), strict=True))):
                self._note(item, live, equal)

    def _of(self, terms: list[Term]) -> list[int]:
        return [self.numbers[term] for term in terms]

    def _live_out(self, program: Program) -> dict[int, set[int]]:
        graph = successors(program.function)
        entering: dict[int, set[int]] = {label: set() for label in program.items}
        leaving: dict[int, set[int]] = {}
        changed = True
        while changed:
            changed = False
            for label in reversed(program.items):
                leaving[label] = set().union(*(entering[target] for target in graph[label]))
                live = set(leaving[label])
                for item in reversed(program.items[label]):
                    live.difference_update(self._of(item.writes))
                    live.update(self._of(item.reads))
                changed |= live != entering[label]
                entering[label] = live
        return leaving

    def _equals(self, items: list[Item]) -> list[frozenset[int]]:
        """For each copy, the variables that hold its value already."""
        holders: dict[int, set[int]] = {}
        found = []
        for item in items:
            for result in self._of(item.writes):
                holders.pop(result, set()).discard(result)
            equal: set[int] = set()
            if is_copy(item):
                result, source = self._of([*item.writes, *item.reads])
                equal = holders[result] = holders.setdefault(source, {source})
                equal.add(result)
            found.append(frozenset(equal))
        return found

    def _link(self, edges: list[set[int]], one: int, other: int) -> None:
        if one != other:
            edges[one].add(other)
            edges[other].add(one)

    def _note(self, item: Item, live: set[int], equal: frozenset[int]) -> None:
        """Also takes `live` from after the item to before it."""
        written, read = self._of(item.writes), self._of(item.reads)
        live.difference_update(written)
        for result in written:
            for other in live:
                self._link(self.flush if other in equal else self.apart, result, other)
        if isinstance(item, Scalar) and item.is_call:
            self.across_calls |= live
        elif isinstance(item, Step) and not is_copy(item):
            self._note_overlaps(item)
        live.update(read)

    def _note_overlaps(self, step: Step) -> None:
        """No register is read at two widths, and only a narrower result may replace the start of a source.

        That makes the instruction agnostic whatever vtype says, so it cannot keep old lanes.
        """
        for one, other in combinations(step.operands, 2):
            if one.width != other.width:
                self._link(self.apart, *self._of([one, other]))
        for result in step.writes if step.overlap != "any" else ():
            for source in step.operands:
                if step.overlap == "none" or source.width != result.width:
                    is_narrowing = step.overlap != "none" and not step.keeps and source.width > result.width
                    self._link(self.flush if is_narrowing else self.apart, *self._of([result, source]))
