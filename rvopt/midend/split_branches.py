"""A branch on several comparisons becomes a branch on each, which then needs no instruction of its own."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.function import Block, Branch, Edge, Function, Jump, all_terms
from rvopt.midend.context import Context
from rvopt.midend.split_edges import use_counts
from rvopt.rewrite.facts import Analysis
from rvopt.rewrite.implications import COMPARISONS
from rvopt.rewrite.term import Term

_MOST_BRANCHES = 8


def split_branches(function: Function, context: Context) -> Function:
    if context.options.constant_time or len(function.blocks) == 1:
        return function
    return _Splitter(function, context).run()


def _is(term: Term, value: int) -> bool:
    return term.is_const and term.value == value


class _Splitter:
    def __init__(self, function: Function, context: Context) -> None:
        self.function, self.context = function, context
        self.blocks = dict(function.blocks)
        self.analysis, self.analyses = Analysis(context.known), CfgAnalyses(function)
        self.earliest = self.analyses.earliest(function, all_terms(function))
        self.uses = use_counts(function)

    def run(self) -> Function:
        pending = [(label, label, _MOST_BRANCHES) for label in self.analyses.dominators.order]
        while pending:
            label, origin, allowance = pending.pop()
            branch = self.blocks[label].terminator
            if allowance > 1 and isinstance(branch, Branch):
                branch = self._plain(branch)
                if added := self._split(label, branch, origin):
                    pending += [(each, origin, allowance // 2 + (each == label)) for each in (label, *added)]
        return replace(self.function, blocks=self.blocks)

    def _is_flag(self, term: Term) -> bool:
        facts = self.analysis.of(term)
        return facts.least >= 0 and facts.most <= 1

    def _plain(self, branch: Branch) -> Branch:
        """With negations made by swapping the edges."""
        while True:
            test, args = branch.condition, branch.condition.args
            negates = (test.op == "xor" and _is(args[1], 1) and self._is_flag(args[0])) or (
                test.op == "eq" and _is(args[1], 0)
            )
            if not negates or self.uses[test] > 1:
                return branch
            likelihood = None if branch.likelihood is None else 1 - branch.likelihood
            branch = Branch(args[0], branch.otherwise, branch.then, likelihood)

    def _saving(self, test: Term) -> int:
        """The instructions that a branch on this term does without."""
        saved = 0
        while test.args and self.uses[test] == 1:
            if test.op == "xor" and _is(test.args[1], 1) and self._is_flag(test.args[0]):
                saved, test = saved + 1, test.args[0]
            elif test.op in ("and", "or") and all(map(self._is_flag, test.args)):
                return saved + 1
            else:
                return saved + (test.op in (*COMPARISONS, "xor") and (test.op != "xor" or not saved))
        return saved

    def _block(self, terminator: Branch | Jump) -> Edge:
        label = self.context.label()
        self.blocks[label] = Block((), (), terminator)
        return Edge(label)

    def _shared(self, edge: Edge) -> Edge:
        return self._block(Jump(edge)) if edge.arguments else edge

    def _split(self, label: int, branch: Branch, origin: int) -> list[int]:
        """Returns the blocks that it adds."""
        test, then, otherwise, likelihood = branch.condition, branch.then, branch.otherwise, branch.likelihood
        loop = self.analyses.loops.innermost.get(origin)
        if self.uses[test] > 1 or (loop and self.earliest.get(test) not in loop.blocks):
            return []
        if test.op == "select" and sum(map(self._saving, test.args[1:])) > self.context.for_size:
            then, otherwise = self._shared(then), self._shared(otherwise)
            added = [self._block(Branch(arm, then, otherwise, likelihood)) for arm in test.args[1:]]
            first = Branch(test.args[0], added[0], added[1])
        elif test.op == "or" and any(map(self._saving, test.args)):
            then = self._shared(then)
            added = [self._block(Branch(test.args[1], then, otherwise, _part(likelihood, needs_both=False)))]
            first = Branch(test.args[0], then, added[0], _part(likelihood, needs_both=False))
        elif test.op == "and" and all(map(self._is_flag, test.args)) and any(map(self._saving, test.args)):
            otherwise = self._shared(otherwise)
            added = [self._block(Branch(test.args[1], then, otherwise, _part(likelihood, needs_both=True)))]
            first = Branch(test.args[0], added[0], otherwise, _part(likelihood, needs_both=True))
        else:
            return []
        self.blocks[label] = replace(self.blocks[label], terminator=first)
        return [edge.target for edge in added]


def _part(likelihood: float | None, needs_both: bool) -> float | None:
    """That of each of two tests, which together have this one."""
    if likelihood is None:
        return None
    return float(likelihood**0.5 if needs_both else 1 - (1 - likelihood) ** 0.5)
