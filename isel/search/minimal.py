"""Proofs that nothing cheaper exists, by synthesis with symbolic opcodes, operands and immediates.

If no sequence gives the right results on a few examples, none does on all inputs. A sequence that Z3 does
offer is checked, and the input on which it fails becomes another example.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import and_, or_
from typing import Literal

from rvopt.isel.region import Root
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.instruction import Instruction
from rvopt.isel.search.driver import meanings_for
from rvopt.isel.search.opcodes import opcodes_of
from rvopt.isel.search.samples import MAX_INPUTS, Samples
from rvopt.isel.search.window import Window
from rvopt.rewrite.evaluate import evaluate, fold
from rvopt.rewrite.facts import Analysis
from rvopt.rewrite.operators import to_primitives
from rvopt.rewrite.term import Term, apply, compare, const, mask, postorder, resize, select, transform, var
from rvopt.verify.direct import Direct
from rvopt.verify.goal import Budget, Goal
from rvopt.verify.prove import prove

MAX_LENGTH = 2  # Of the sequences ruled out. Z3 rarely finishes with longer ones.
FIRST_EXAMPLES = 3
MAX_EXAMPLES = 16
BUDGET = 10_000_000  # Of Z3's resource units, for all the queries.

Example = dict[Term, int]


@dataclass(frozen=True)
class Minimality:
    status: Literal["minimal", "not minimal", "undecided", "not tried"]
    reason: str

    def __str__(self) -> str:
        return (
            f"proved minimal: {self.reason}"
            if self.status == "minimal"
            else f"not proved minimal: {self.reason}"
        )


def minimality(
    roots: Sequence[Root], machine_terms: Sequence[Term], analysis: Analysis, costs: Costs
) -> Minimality:
    """Whether any branch-free sequence of the target's computing instructions gives the roots for less."""
    meanings, terms = meanings_for(costs), postorder(machine_terms)
    steps = [term for term in terms if term.args]
    inputs = [term for term in terms if not term.args and not term.is_const]
    if any(root.use != "value" for root in roots) or any(
        term.op[3:] not in costs.available for term in steps
    ):
        return Minimality("not tried", "only branch-free code without calls or memory accesses is tried")
    if costs.options.objective == "size" and costs.target.has("zca"):
        return Minimality("not tried", "the size of compressed code depends on its registers")
    by_size = costs.options.objective == "size"
    prices = {name: 1 if by_size else costs.latency(name) for name in costs.available}
    most = sum(prices[term.op[3:]] for term in steps) - 1
    least = min(prices.values())
    if most >= (MAX_LENGTH + 1) * least or len(inputs) > MAX_INPUTS:
        return Minimality("not tried", f"Z3 is asked only about sequences of up to {MAX_LENGTH} instructions")
    if not steps:
        return Minimality("minimal", "it takes no instruction")
    facts = tuple(analysis.of(term) for term in inputs)
    window = Window(machine_terms[0], roots[0].demanded, tuple(inputs), facts, tuple(machine_terms[1:]), ())
    examples: list[Example] = [{}]
    if inputs:
        vectors = Samples(window, opcodes_of(meanings), 256)
        columns = [vectors.values[term][:FIRST_EXAMPLES].tolist() for term in inputs]
        examples = [dict(zip(inputs, values, strict=True)) for values in zip(*columns, strict=True)]
    results = [meanings.of(term) for term in machine_terms]
    masks = [root.demanded & mask(root.term.width) for root in roots]
    budget = Budget(BUDGET)
    for length in range(most // least + 1):
        rows = [
            (row, prices[name])
            for name, row in costs.available.items()
            if prices[name] + (length - 1) * least <= most
        ]
        sketch = _Sketch(inputs, results, masks, rows, length, most)
        outcome = sketch.rule_out(window.given, examples, budget)
        if outcome == "not minimal":
            return Minimality(outcome, f"Z3 found a cheaper sequence of {length} instructions")
        if outcome == "undecided":
            return Minimality(
                outcome, f"Z3 did not rule out sequences of {length} instructions within its budget"
            )
    return Minimality("minimal", "Z3 ruled out every cheaper branch-free sequence")


def _choose(selector: Term, options: Sequence[Term]) -> Term:
    """The option that the selector numbers. A number past the end gives one of the others."""
    level = list(options)
    for bit in range(selector.width):
        is_set = resize(apply("lshr", selector, bit), 1)
        level = [
            select(is_set, *level[at : at + 2][::-1]) if level[at + 1 :] else level[at]
            for at in range(0, len(level), 2)
        ]
    return level[0]


def _immediate(row: Instruction, index: int) -> list[Term]:
    if not row.immediate:
        return []
    bits = resize(var(f"immediate {index}", 20), row.immediate.bits)
    return [resize(bits, row.xlen, "sext" if row.immediate.signed else "zext")]


def _all(flags: Sequence[Term]) -> Term:
    return reduce(and_, flags, const(1, 1))


def _fill(term: Term, values: Example) -> Term:
    def step(each: Term) -> Term:
        decided = each.op == "select" and each.args[0].is_const
        return each.args[1 if each.args[0].value else 2] if decided else fold(each)

    return transform(term, step, {leaf: const(value, leaf.width) for leaf, value in values.items()})


class _Sketch:
    """Every sequence of one length at once: variables choose each opcode, operand and immediate."""

    def __init__(
        self,
        inputs: list[Term],
        results: list[Term],
        masks: list[int],
        rows: list[tuple[Instruction, int]],
        length: int,
        most: int,
    ) -> None:
        self._inputs, self._results, self._masks = inputs, results, masks
        registers, reads = [const(0, results[0].width), *inputs], list[Term]()
        spent = const(0, 32)
        for index in range(length):
            # The first instruction's operands are written out, since on an example they are constants.
            selectors = [var(f"operand {index} {place}", 4) for place in range(3)]
            options = []
            for row, price in rows:
                count = len(row.operands) - bool(row.immediate)
                chosen = [[_choose(each, registers) for each in selectors[:count]]]
                for operands in chosen if index else product(registers, repeat=count):
                    options.append((row.meaning(*operands, *_immediate(row, index)), price))
            opcode = var(f"opcode {index}", len(options).bit_length())
            spent += _choose(opcode, [const(price, 32) for _, price in options])
            reads = [
                compare("eq", each, len(registers) - 1)
                for each in selectors[: max(len(row.operands) for row, _ in rows)]
            ]
            registers.append(_choose(opcode, [value for value, _ in options]))
        self._allowed = compare("ule", spent, most)
        self._outputs = [_choose(var(f"result {index}", 4), registers) for index in range(len(results))]
        if (
            length and len(results) == 1
        ):  # Shorter sequences are ruled out first, so every instruction is needed.
            self._outputs = registers[-1:]
            self._allowed &= reduce(or_, reads) if length > 1 else 1

    def _agrees(self, outputs: Sequence[Term], results: Sequence[Term]) -> Term:
        pairs = zip(outputs, results, self._masks, strict=True)
        return _all([compare("eq", output & bits, result & bits) for output, result, bits in pairs])

    def rule_out(
        self, given: Term, examples: list[Example], budget: Budget
    ) -> Literal["minimal", "not minimal", "undecided"]:
        while len(examples) <= MAX_EXAMPLES:
            fits = [
                self._agrees(
                    [_fill(output, example) for output in self._outputs],
                    [result.like(evaluate(result, example)) for result in self._results],
                )
                for example in examples
            ]
            none_fits = Direct(
                Goal(to_primitives(_all([self._allowed, *fits])), const(0, 1)), budget
            ).by_bits(BUDGET)
            if none_fits.status != "refuted":
                return "minimal" if none_fits.status == "proved" else "undecided"
            unknowns = [term for term in postorder(self._outputs, self._inputs) if term.op == "var"]
            choices = {term: none_fits.values.get(term, 0) for term in unknowns}
            offered = [_fill(output, choices) for output in self._outputs]
            is_right = prove(self._agrees(offered, self._results), const(1, 1), given)
            if is_right.status != "refuted":
                return "not minimal" if is_right.status == "proved" else "undecided"
            examples.append({term: is_right.values.get(term, 0) for term in self._inputs})
        return "undecided"
