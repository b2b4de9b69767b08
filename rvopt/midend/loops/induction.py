"""Induction variables (IVs): header parameters that grow by the same amount on every iteration."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.cfg import Loop
from rvopt.ir.effects import Load, Memory, Store
from rvopt.ir.function import (
    Block,
    Branch,
    Edge,
    Function,
    Jump,
    definitions,
    edges,
    map_block_operands,
    map_edges,
    operands,
)
from rvopt.midend.context import Context
from rvopt.midend.linear import Linear, LinearForms
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.facts import Analysis
from rvopt.rewrite.implications import as_comparison
from rvopt.rewrite.term import Term, apply, compare, postorder, transform, variables


@dataclass(frozen=True)
class InductionVariable:
    start: Term
    step: Linear

    @property
    def stride(self) -> int:
        """The step if it is a constant, and otherwise zero."""
        return 0 if self.step.parts else self.step.constant


@dataclass(frozen=True)
class Comparison:
    """A branch stays in the loop while `moving` has `relation` to `limit`, which does not vary."""

    moving: Term
    relation: str
    limit: Term


@dataclass(frozen=True)
class _Approach(Comparison):
    """What moves is an induction variable plus what does not vary, and it moves towards the limit."""

    iv: Term
    form: Linear


@dataclass(frozen=True)
class ExitTest:
    """A branch that every iteration runs, and that leaves the loop just when `iv + offset` is `bound`."""

    label: int
    iv: Term
    offset: int
    bound: Linear


@dataclass(frozen=True)
class ExitDistance:
    """Where `guard` holds, the loop goes on until its variable has moved by `length` or more, unsigned."""

    iv: Term
    length: Term
    guard: Term | None


class LoopEditor:
    """A function whose loops are being rewritten. Each has one preheader."""

    def __init__(self, function: Function, analyses: CfgAnalyses, context: Context) -> None:
        self.analyses, self.context = analyses, context
        self.blocks = dict(function.blocks)
        self.defined = definitions(function)
        self.analysis = Analysis(context.known)
        self.forms = LinearForms(self.analysis)
        by_loop: dict[Loop | None, list[Term]] = defaultdict(list)
        for label, block in function.blocks.items():
            by_loop[analyses.loops.innermost.get(label)] += operands(block)
        # The variables that are read after the loop that defines them.
        self.outliving = {
            each
            for reader, terms in by_loop.items()
            for each in variables(*terms)
            if (loop := analyses.loops.innermost.get(self.defined[each]))
            and not (reader and reader.header in loop.blocks)
        }

    def simplest(self, form: Linear) -> Term:
        """The form as a term, with its parts opened up if some then cancel."""
        opened = self.forms.of(form.term())
        return (opened if len(opened.parts) < len(form.parts) else form).term()


class LoopView:
    def __init__(self, loop: Loop, space: LoopEditor) -> None:
        self.loop, self.space, self.blocks, self.context = loop, space, space.blocks, space.context
        self.preheader = space.analyses.dominators.parent[loop.header]
        self.own = [label for label in loop.blocks if space.analyses.loops.innermost[label] is loop]
        self._varying: dict[Term, bool] = {}
        self.forms = LinearForms(space.analysis, lambda term: not self.varies(term))
        self.ivs: dict[Term, InductionVariable] = {}
        ways = self.back_edges()
        for index, parameter in enumerate(self.blocks[loop.header].parameters):
            if parameter.width != self.context.xlen or parameter.lanes:
                continue
            step, *others = (self.forms.of(edge.arguments[index] - parameter) for edge in ways)
            if all(other == step for other in others) and not any(map(self.varies, step.parts)):
                self.ivs[parameter] = InductionVariable(self.entry_edge().arguments[index], step)

    def entry_edge(self) -> Edge:
        return edges(self.blocks[self.preheader].terminator)[0]

    def back_edges(self) -> list[Edge]:
        ways = (edge for latch in self.loop.latches for edge in edges(self.blocks[latch].terminator))
        return [edge for edge in ways if edge.target == self.loop.header]

    def leave_when(self, label: int, done: Term) -> None:
        """Gives a block's exit test a new condition."""
        branch = self.blocks[label].terminator
        assert isinstance(branch, Branch)
        branch = replace(branch, condition=done ^ 1 if branch.then.target in self.loop.blocks else done)
        self.blocks[label] = replace(self.blocks[label], terminator=branch)

    def varies(self, term: Term) -> bool:
        varying = self._varying
        for each in () if term in varying else postorder([term], varying):
            inside = self.space.defined.get(each) in self.loop.blocks
            varying[each] = inside or any(varying[arg] for arg in each.args)
        return varying[term]

    def runs(self, label: int) -> float:
        """In one iteration."""
        frequency = self.space.analyses.frequency
        return frequency[label] / (frequency[self.loop.header] or 1)

    def exit_count(self) -> int:
        graph = self.space.analyses.graph
        return sum(target not in self.loop.blocks for label in self.loop.blocks for target in graph[label])

    def always_runs(self, label: int) -> bool:
        return all(self.space.analyses.dominators.dominates(label, latch) for latch in self.loop.latches)

    def terms(self, labels: list[int]) -> list[Term]:
        return postorder(operand for label in labels for operand in operands(self.blocks[label]))

    def cycles(self) -> int:
        """Roughly those of all its blocks, without the branch back."""
        labels, costs = list(self.loop.blocks), self.context.costs
        cycles = {Memory.ANY: costs.call_cycles, Memory.READS: costs.load_cycles}
        effects = (effect for label in labels for effect in self.blocks[label].effects)
        work = len(labels) - 1 + sum(cycles.get(each.memory, costs.store_cycles) for each in effects)
        varying = (term for term in self.terms(labels) if term.args and self.varies(term))
        return work + sum(map(costs.operation_cycles, varying))

    def held_values(self) -> int:
        """How many values need a register throughout: its variables and its invariants."""
        varying = filter(self.varies, self.terms(list(self.loop.blocks)))
        read = {arg for term in varying for arg in term.args if not arg.is_const and not self.varies(arg)}
        return len(self.blocks[self.loop.header].parameters) + len(read)

    def accesses(self) -> Iterator[tuple[int, int, Load | Store]]:
        """Those outside inner loops, each with its block and its place there."""
        for label in self.own:
            for index, effect in enumerate(self.blocks[label].effects):
                if isinstance(effect, Load | Store):
                    yield label, index, effect

    def addresses(self) -> Iterator[tuple[int, int, Term]]:
        """As `accesses`, with those of vectors."""
        for label in self.own:
            for index, effect in enumerate(self.blocks[label].effects):
                if effect.has_address:
                    yield label, index, effect.uses[0]

    def iv_in(self, form: Linear) -> Term | None:
        """The variable, if the form is a multiple of one plus what does not vary."""
        varying = [atom for atom in form.parts if self.varies(atom)]
        return varying[0] if len(varying) == 1 and varying[0] in self.ivs else None

    def at_start(self, form: Linear, iv: Term) -> Linear:
        change = self.forms.of(self.ivs[iv].start - iv)
        return form.plus(change, form.parts[iv])

    def add_iv(self, start: Term, step: Linear) -> Term:
        iv, header = self.context.variable(), self.loop.header
        self.ivs[iv], self.space.defined[iv] = InductionVariable(start, step), header
        following = iv + step.term()

        def extended(edge: Edge) -> Edge:
            return Edge(header, (*edge.arguments, following)) if edge.target == header else edge

        for latch in self.loop.latches:
            block = self.blocks[latch]
            self.blocks[latch] = replace(block, terminator=map_edges(block.terminator, extended))
        entry_edge = Jump(Edge(header, (*self.entry_edge().arguments, start)))
        self.blocks[self.preheader] = replace(self.blocks[self.preheader], terminator=entry_edge)
        block = self.blocks[header]
        self.blocks[header] = Block((*block.parameters, iv), block.effects, block.terminator)
        return iv

    def substitute(self, replacements: dict[Term, Term]) -> None:
        for label in self.loop.blocks if replacements else ():
            self.blocks[label] = map_block_operands(
                self.blocks[label], lambda term: transform(term, lambda same: same, replacements)
            )

    def exit_tests(self) -> list[ExitTest]:
        found = (self._exit_test(label) for label in self.own if self.always_runs(label))
        return [test for test in found if test]

    def comparison(self, label: int) -> Comparison | None:
        branch = self.blocks[label].terminator
        if not isinstance(branch, Branch):
            return None
        test, holds = as_comparison(branch.condition, True)
        then, otherwise = (branch.then, branch.otherwise) if holds else (branch.otherwise, branch.then)
        leaves = then.target not in self.loop.blocks
        if leaves == (otherwise.target not in self.loop.blocks):
            return None
        is_left = self.varies(test.args[0])
        moving, limit = test.args if is_left else test.args[::-1]
        if self.varies(limit) or (test.op == "eq" and not leaves):
            return None
        order = ("ge" if is_left else "le") if leaves else ("lt" if is_left else "gt")
        return Comparison(moving, "ne" if test.op == "eq" else test.op[0] + order, limit)

    def _approach(self, label: int) -> _Approach | None:
        if not (found := self.comparison(label)):
            return None
        form = self.forms.of(found.moving)
        iv = self.iv_in(form)
        if iv is None or form.parts[iv] != 1:
            return None
        stride = self.ivs[iv].stride
        if found.relation != "ne" and not (stride > 0 if found.relation[1] == "l" else stride < 0):
            return None
        return _Approach(found.moving, found.relation, found.limit, iv, form)

    def _exit_test(self, label: int) -> ExitTest | None:
        if not (found := self._approach(label)):
            return None
        iv, form = found.iv, found.form
        bound = self.forms.of(found.limit) if found.relation == "ne" else self._last_value(found)
        if bound is None and (bound := self._clamped(found)) is None:
            return None
        bound = bound.plus(form.only(lambda atom: atom is not iv), -1)
        return ExitTest(label, iv, form.constant, bound)

    def _last_value(self, found: _Approach) -> Linear | None:
        """The value at which an inequality between constants first fails."""
        first, limit = self.at_start(found.form, found.iv), found.limit
        if first.parts or not limit.is_const:
            return None
        stride, size = self.ivs[found.iv].stride, 1 << limit.width
        least = -size // 2 if found.relation[0] == "s" else 0
        start, end = ((value - least) % size for value in (first.constant, limit.value))
        distance = (end - start if stride > 0 else start - end) + (found.relation[2] == "e")
        last = start + max(0, -(-distance // abs(stride))) * stride
        return self.forms.of(limit.like(last + least)) if 0 <= last < size else None

    def _clamped(self, found: _Approach) -> Linear | None:
        """A variable with a step of one meets its limit, unless it starts beyond it and so stops at once."""
        stride, limit = self.ivs[found.iv].stride, found.limit
        sign, way, strictness = tuple(found.relation)
        if abs(stride) != 1 or self.context.for_size or self.context.options.constant_time:
            return None
        if strictness == "e":
            if not limit.is_const or not fold(compare(f"{sign}{way}t", limit, fold(limit + stride))).value:
                return None
            limit = fold(limit + stride)
        first = self.at_start(found.form, found.iv).term()
        return self.forms.of(apply(sign + ("max" if stride > 0 else "min"), first, limit))

    def distance_to_exit(self, label: int) -> ExitDistance | None:
        """How far an induction variable must get before this block's branch can leave the loop."""
        found = self._approach(label)
        if not found or not (stride := self.ivs[found.iv].stride):
            return None
        first, last = self.at_start(found.form, found.iv), self.forms.of(found.limit)
        guard = None
        if found.relation != "ne" and (exact := self._last_value(found)):
            last = exact
        elif found.relation != "ne":
            guard = compare(found.relation, first.term(), found.limit, first.width)
        return ExitDistance(
            found.iv, self.space.simplest(last.plus(first, -1).times(1 if stride > 0 else -1)), guard
        )
