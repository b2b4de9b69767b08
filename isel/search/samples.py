"""Test vectors for a window: edge cases, and inputs steered to where its comparisons flip."""

from __future__ import annotations

from functools import cache

import numpy as np

from rvopt.isel.search.arrays import Array, WordArrays, noise
from rvopt.isel.search.opcodes import Opcodes
from rvopt.isel.search.window import Window
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term, const, mask, postorder

_DECISIONS = ("eq", "ult", "slt", "umin", "umax", "smin", "smax", "select")
MAX_STEERED = 6
MAX_INPUTS = 8


class Samples:
    """The values of everything in a window on each vector. The most telling vectors come first."""

    def __init__(self, window: Window, opcodes: Opcodes, count: int) -> None:
        self.window, self.opcodes, self.words = window, opcodes, opcodes.words
        self.demanded = self.words.of(window.demanded)
        self._facts = dict(zip(window.inputs, window.facts, strict=True))
        self._meaning = postorder([self.words.written_out(opcodes.meanings.of(window.root))])
        inputs = self._draw(count)
        self._steer(inputs, count)
        self._load(self._valid(inputs))
        self._sort()

    def __len__(self) -> int:
        return len(self.wanted)

    def _draw(self, count: int) -> dict[Term, Array]:
        words, drawn = self.words, dict[Term, Array]()
        mixed, choices = _mixture(words, count), _choices(count)
        constants = [term.value for term in self._meaning if term.is_const]
        for index, (term, facts) in enumerate(self._facts.items()):
            edges = [facts.least, facts.most, *constants, *(-each for each in constants)]
            near = words.array([edge + step for edge in edges for step in (-1, 0, 1)])
            kind, which = choices[2 * index], choices[2 * index + 1]
            values = np.where(kind < 40, near[which % len(near)], mixed[index])
            if drawn:
                earlier = list(drawn.values())
                alike = np.where(which & 8, earlier[0], earlier[-1]) + _offsets(words, count)[index]
                values = np.where(kind > 225, alike, values)
            values[:2] = mixed[index, :2]
            drawn[term] = self._conform(values, facts)
        return drawn

    def _conform(self, values: Array, facts: Facts) -> Array:
        """Values near these of which the facts mostly hold."""
        words, span = self.words, facts.most - facts.least + 1
        if span <= mask(words.width):
            values = (values - words.of(facts.least)) % words.of(span) + words.of(facts.least)
        if facts.zeros or facts.ones:
            values = values & words.of(~facts.zeros) | words.of(facts.ones)
        return values

    def _valid(self, inputs: dict[Term, Array]) -> dict[Term, Array]:
        signed = [(self.words.signed(inputs[term]), facts) for term, facts in self._facts.items()]
        valid = np.logical_and.reduce(
            [(facts.least <= each) & (each <= facts.most) for each, facts in signed]
        )
        return inputs if valid.all() else {term: values[valid] for term, values in inputs.items()}

    def _steer(self, inputs: dict[Term, Array], count: int) -> None:
        """On part of the vectors, bring the sides of each comparison together."""
        decisions = [term for term in self._meaning if term.op in _DECISIONS][-MAX_STEERED:]
        choices, offsets = _choices(count), _offsets(self.words, count)
        for turn, decision in enumerate(decisions):
            chosen = choices[-1 - turn] < 170
            chosen[: count // 4] = False
            offset = offsets[-1 - turn]
            sides = (decision.args[0], decision.like(0)) if decision.op == "select" else decision.args
            if decision.op == "select" and sides[0].op in _DECISIONS:
                continue
            for choice in (0, 1):  # The second time, other operands make up for what the first could not.
                moved, fixed = (
                    sides[::-1] if sides[0].is_const or (choice and not sides[1].is_const) else sides
                )
                values = self._operator_values(inputs)
                self._push(moved, values[fixed] + offset, values, choice, chosen, inputs)

    def _operator_values(self, inputs: dict[Term, Array]) -> dict[Term, Array]:
        values = inputs | {const(0, self.words.width): self.words.array([0])}
        for term in self._meaning:
            if term.args:
                values[term] = self.words.operations[term.op](*[values[arg] for arg in term.args])
            elif term.is_const:
                values[term] = self.words.array([term.value])
        return values

    def _push(
        self,
        top: Term,
        wanted: Array,
        values: dict[Term, Array],
        choice: int,
        chosen: Array,
        inputs: dict[Term, Array],
    ) -> None:
        pending, seen = [(top, wanted)], set()
        while pending:
            term, wanted = pending.pop()
            if term in seen:
                continue
            seen.add(term)
            if term in inputs:
                inputs[term] = np.where(chosen, self._conform(wanted, self._facts[term]), inputs[term])
            ways = []
            for place, arg in enumerate(term.args):
                sibling = values[term.args[0 if place else -1]]
                found = None if arg.is_const else self.words.operand_for(term.op, place, wanted, sibling)
                if found is not None:
                    ways.append((arg, found))
            pending += ways if term.op in ("and", "or", "select") else ways[-1:] if choice else ways[:1]

    def _load(self, inputs: dict[Term, Array]) -> None:
        self.values = dict(inputs)
        self.opcodes.evaluate(self.window.terms, self.values)
        self.wanted = self.values[self.window.root] & self.demanded
        self.wanted = np.broadcast_to(self.wanted, inputs[self.window.inputs[0]].shape)

    def _sort(self) -> None:
        """Take each result in turn, so that a rare one is among the first vectors."""
        order = np.argsort(self.wanted, kind="stable")
        ranked = self.wanted[order]
        rank = np.arange(len(order)) - np.searchsorted(ranked, ranked)
        order = order[np.argsort((2 * rank + (ranked == 0)) * len(order) + order)]
        self.values = {
            term: each[order] if len(each) == len(order) else each for term, each in self.values.items()
        }
        self.wanted = self.wanted[order]

    def learn(self, counterexample: dict[Term, int]) -> None:
        """Add a vector, and others that are like it in all but one input."""
        inputs, count = self.window.inputs, 8
        added = {}
        for index, term in enumerate(inputs):
            values = self.words.array([counterexample.get(term, 0)] * (1 + count * len(inputs)))
            varied = values[1 + count * index :][:count]
            varied[:4] += self.words.array([1, -1, 2, -2])
            varied[4:] = np.resize(self.values[term] if len(self) else values, 4)
            added[term] = np.concatenate(
                [values[:1], self.values[term], self._conform(values[1:], self._facts[term])]
            )
        self._load(self._valid(added))
        self._sort()

    def essential(self) -> list[bool]:
        """Which inputs are seen to matter."""
        inputs, count = self.window.inputs, len(self)
        values = {term: np.tile(self.values[term], (len(inputs), 1)) for term in inputs}
        for index, term in enumerate(inputs):
            values[term][index] = values[term][index, ::-1].copy()
        self.opcodes.evaluate(self.window.terms, values)
        changed = values[self.window.root] & self.demanded != self.wanted
        return [bool(row.any()) for row in np.broadcast_to(changed, (len(inputs), count))]


@cache
def _choices(count: int) -> Array:
    return (noise(count * 32) >> 23 & 255).astype(np.intp).reshape(32, count)


@cache
def _offsets(words: WordArrays, count: int) -> Array:
    return words.array([0, 0, 0, 0, 0, -1, -1, 1]).take(_choices(count)[8:24] >> 1 & 7)[::-1]


@cache
def _mixture(words: WordArrays, count: int) -> Array:
    """For each input: whole words, short ones of either sign, single bits, masks and small numbers."""
    bits, kind, place = (
        words.word(part) for part in noise(MAX_INPUTS * count * 3).reshape(3, MAX_INPUTS, count)
    )
    place = place >> 9 & words.last
    bit, small = words.one << place, bits % 7 - 3
    halves = words.array(
        [1 << n for n in (7, 8, 15, 16, 31, words.width // 2, words.width - 1, words.width - 1)]
    )
    edge = halves[place & 7] - bits % 2
    kinds = [bits, bits, bits, bits, bits >> place, bits >> place, ~(bits >> place), bits << place]
    kinds += [bit, bit - 1, ~bit + bits % 2, small, bits % 2, bits & 63, edge, bits & bits >> 7 & bits << 5]
    mixed: Array = np.choose((kind >> 5 & 15).astype(np.intp), kinds)
    mixed[:, :2] = bits[:, :2]
    return mixed
