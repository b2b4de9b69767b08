"""The rules that select an instruction, derived from its meaning alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

from rvopt.isel.riscv.instruction import ImmediateField, Instruction
from rvopt.rewrite.egglog_text import pattern_parts
from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.match import computed_parts
from rvopt.rewrite.rule import Instance
from rvopt.rewrite.term import Term, apply, compare, const, mask, postorder, substitute, var, variables

MOST_RELAXED_PARTS = 3

# Ways to get an immediate back from a constant that its instruction computes from it.
_INVERSES: tuple[Callable[[Term], Term], ...] = (
    lambda c: apply("ctz", c),
    lambda c: apply("ctz", ~c),
    lambda c: ~c,
    lambda c: -c,
    lambda c: c.like(c.width) - c,
    lambda c: c - 1,
    lambda c: c + 1,
    lambda c: apply("clz", c),
    *(partial(lambda n, c: apply("ashr", c, n), n) for n in range(21)),
)


def operands_of(row: Instruction) -> tuple[Term, ...]:
    return tuple(map(var, ("#imm" if name == "imm" else name for name in row.operands), row.operand_widths))


def _solved_for_immediate(rule: Instance, immediate: Term, field: ImmediateField) -> Instance | None:
    """A pattern sees only whole constants: `x | 1 << imm` matches `x | #c` where c is a power of two."""
    constants, _ = pattern_parts(rule.left)
    if immediate in constants:
        return rule
    seen = var("#c", immediate.width)
    samples = [value for value in (1, 2, 3, 5, 13) if field.holds(value)]
    for part in (part for part in constants if not part.is_const):
        for inverse in _INVERSES:
            if all(evaluate(inverse(part), {immediate: value}) == value for value in samples):
                solved = {immediate: inverse(seen)}
                given = substitute(rule.given, solved) & compare("eq", substitute(part, solved), seen)
                left = substitute(rule.left, {part: seen} | solved)
                return replace(rule, left=left, right=substitute(rule.right, solved), given=given)
    return None


def _redundancy(part: Term) -> Term | None:
    """For a mask or a sign extension, the condition under which it leaves its operand as it is."""
    if len(part.args) != 2 or not part.args[1].is_const:
        return None
    operand, number = part.args
    if part.op == "and":
        return compare("eq", apply("zeros", operand) | number, -1)
    if part.op == "signext":
        most = mask(number.value - 1)
        return compare("sge", apply("least", operand), ~most) & compare("sle", apply("most", operand), most)
    return None


def _relaxed(rule: Instance) -> Iterator[Instance]:
    """The rule for terms that lack one of its masks or extensions because known bits made it redundant."""
    root, computed = rule.left, computed_parts(rule.left)
    inner = [part for part in postorder(root.args, computed) if _redundancy(part) and not part.args[0].args]
    parts = [*inner, *([root] if root.op == "signext" and root.args[0].args else [])]
    if len(parts) > MOST_RELAXED_PARTS:
        return
    for choice in list(product((False, True), repeat=len(parts)))[1:]:
        dropped = [part for part, drop in zip(parts, choice, strict=True) if drop]
        without = {part: part.args[0] for part in dropped if part is not root}
        left, given = substitute(root, without), rule.given
        for part in dropped:
            condition = _redundancy(left if part is root else part)
            given = given & condition if condition else given
        left = left.args[0] if root in dropped else left
        if any(arg.args and arg not in computed for arg in left.args):
            yield replace(rule, left=left, given=given)


def selection_rules(row: Instruction, pattern: Term) -> list[Instance]:
    """The rules that select a row where a term has this shape, which is its meaning over `operands_of`."""
    operands = operands_of(row)
    if row.kind == "branch":
        pattern = apply("test", pattern)
    present = variables(pattern)
    if not pattern.args or pattern in computed_parts(pattern):
        return []
    instruction = Term(
        f"rv.{row.name}", pattern.width, tuple(each if each in present else each.like(0) for each in operands)
    )
    rule: Instance | None = Instance(row.name, "lower", pattern, instruction, const(1, 1))
    immediate = var("#imm", row.xlen)
    if rule and row.immediate and immediate in present:
        count = 1 << row.immediate.bits
        fits = compare("ult", immediate + count // 2 if row.immediate.signed else immediate, count)
        rule = _solved_for_immediate(replace(rule, given=fits), immediate, row.immediate)
    return [rule, *_relaxed(rule)] if rule else []
