"""Global code motion: the blocks in which each floating term is computed.

A term goes as late as its uses allow, out of the loops in which it does not change, and into several
blocks where those together run less often than one above them. Work that leaves fewer values live than
it found then moves back up to where its operands appear.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.effects import Call, Load, Store
from rvopt.ir.function import Block, Branch, Function, Switch, edges
from rvopt.midend.addresses import fits_immediate, split_offset, within_reach
from rvopt.rewrite.implications import COMPARISONS
from rvopt.rewrite.term import Term, postorder

_MOST_COPIES = 4  # But for those in the cases of a jump table, of which only one runs.
_COPY_PENALTY = 0.1  # Of the frequency, for each copy: they cost space.
_PASSED = 0.5  # What a copy costs where it may take the place of a move on an edge.
_CHEAP = frozenset({"add", "and", "or", "xor", "shl", "lshr", "ashr", "signext"})


def argument_parts(argument: Term) -> tuple[Term, int]:
    """An `addi` can take the place of the copy into an argument's register."""
    base, offset = split_offset(argument)
    return (base, offset) if fits_immediate(offset) else (argument, 0)


def test_parts(condition: Term) -> tuple[Term, ...]:
    """What must be in registers for a branch."""
    inner = condition
    while inner.op == "xor" and inner.args[1].is_const and inner.args[1].value == 1:
        inner = inner.args[0]
    return inner.args if inner.op in COMPARISONS else (condition,)


def needed(block: Block) -> Iterator[Term]:
    """The terms that a block needs in registers, less what its own instructions do at no cost."""
    for step in (*block.effects, block.terminator):
        match step:
            case Load():
                yield within_reach(step.address)[0]
            case Store():
                yield from (within_reach(step.address)[0], step.value)
            case Call():
                yield from (argument_parts(whole(operand))[0] for operand in step.uses)
            case Branch():
                yield from test_parts(step.condition)
            case _:
                yield from map(whole, step.uses)
    for edge in edges(block.terminator):
        yield from edge.arguments


def whole(passed: Term) -> Term:
    """The word behind a passed value of which only the low bits matter."""
    return passed.args[0] if passed.op == "trunc" else passed


class CodeMotion:
    """`homes` has the blocks of each term that depends on a variable. The others are made where needed."""

    def __init__(self, function: Function, analyses: CfgAnalyses, for_size: bool) -> None:
        self.analyses, self.dominators, self.for_size = analyses, analyses.dominators, for_size
        self._rank = {label: index for index, label in enumerate(analyses.dominators.preorder)}
        self._direct: dict[Term, list[int]] = defaultdict(list)
        for label, block in function.blocks.items():
            for term in needed(block):
                self._direct[term].append(label)
        self._tables = {label for label, b in function.blocks.items() if isinstance(b.terminator, Switch)}
        self._passed = {
            (argument, label)
            for label, block in function.blocks.items()
            for edge in edges(block.terminator)
            for argument in edge.arguments
        }
        terms = postorder(self._direct)
        self.earliest = analyses.earliest(function, terms)
        self.terms = [term for term in terms if term.args and term in self.earliest]  # Operands first.
        if len(function.blocks) == 1:
            self.homes = {term: [function.entry] for term in self.terms}
            return
        self.homes = self._place(set())
        if early := self._reducing(analyses.obstacles(function)):
            self.homes = self._place(early)

    def home(self, term: Term, user: int) -> int | None:
        """The block that computes a term for this one."""
        return next(
            (home for home in self.homes.get(term, ()) if self.dominators.dominates(home, user)), None
        )

    def _place(self, early: set[Term]) -> dict[Term, list[int]]:
        uses = defaultdict(list, {term: blocks.copy() for term, blocks in self._direct.items()})
        homes = {}
        for term in reversed(self.terms):
            homes[term] = [self.earliest[term]] if term in early else self._cover(term, uses[term])
            for arg in term.args:
                uses[arg] += homes[term]
        return homes

    def _cover(self, term: Term, uses: list[int]) -> list[int]:
        """Blocks, none above another, such that one dominates each use."""
        if len(uses) == 1:
            return [self._hoisted(term, uses[0])]
        homes = self._topmost([self._hoisted(term, use) for use in dict.fromkeys(uses)])
        merged = self._merged(term, homes)
        if merged is not None:
            return [merged]
        for pair in pairwise(homes):
            if (merged := self._merged(term, list(pair))) is not None:
                return self._topmost([merged, *homes])
        return homes

    def _topmost(self, blocks: list[int]) -> list[int]:
        kept: list[int] = []
        for block in sorted(blocks, key=self._rank.__getitem__):
            if not kept or not self.dominators.dominates(kept[-1], block):
                kept.append(block)
        return kept

    def _merged(self, term: Term, homes: list[int]) -> int | None:
        """One block in the place of several, if that is no dearer."""
        above = self._hoisted(term, self.dominators.common(homes[0], homes[-1]))
        frequency, in_cases = self.analyses.frequency, above in self._tables
        if self.for_size or len(homes) == 1 or (len(homes) > _MOST_COPIES and not in_cases):
            return above
        apart = sum(frequency[home] * (_PASSED if (term, home) in self._passed else 1) for home in homes)
        return (
            above if frequency[above] <= apart * (1 + _COPY_PENALTY * min(len(homes), _MOST_COPIES)) else None
        )

    def _hoisted(self, term: Term, block: int) -> int:
        if block not in self.analyses.loops.innermost:
            return block
        # One instruction often merges with its user. If not, it is hoisted later, registers permitting.
        if term.op in _CHEAP and term.args[1].is_const and term.args[0].op == "var":
            return block
        return self.analyses.hoisted(block, self.earliest[term])

    def _reducing(self, obstacles: dict[int, tuple[int, int]]) -> set[Term]:
        """Groups of terms that could be computed earlier, and that consume more values than they make."""
        frequency = self.analyses.frequency
        users: dict[Term, list[Term]] = defaultdict(list)
        movable: dict[Term, None] = {}
        for term in self.terms:
            first, homes = self.earliest[term], self.homes[term]
            for arg in term.args:
                users[arg].append(term)
            if homes == [first]:
                continue
            obstructed = any(obstacles[home][1] > obstacles[first][0] for home in homes)
            often = sum(frequency[home] for home in homes) * (4 if obstructed else 1.1) >= frequency[first]
            if often and all(arg in movable or self._is_ready(arg, first) for arg in term.args):
                movable[term] = None
        early: set[Term] = set()
        seen: set[Term] = set()
        for seed in movable:
            if seed in seen:
                continue
            first, group, consumed = self.earliest[seed], [seed], 0
            seen.add(seed)
            for term in group:
                joined = [each for each in (*term.args, *users[term]) if each in movable]
                for arg in term.args:
                    if arg not in seen and self._ends(arg, first, users[arg], movable):
                        joined += users[arg]
                        if arg not in movable:
                            seen.add(arg)
                        consumed += arg not in movable or self.earliest[arg] != first
                for each in joined:
                    if each in movable and each not in seen and self.earliest[each] == first:
                        seen.add(each)
                        group.append(each)
            inside = set(group)
            made = sum(term in self._direct or not inside.issuperset(users[term]) for term in group)
            if consumed > made:
                early |= inside
        return early

    def _is_ready(self, term: Term, block: int) -> bool:
        return term not in self.homes or self.earliest[term] != block or self.homes[term] == [block]

    def _ends(self, value: Term, block: int, users: list[Term], movable: dict[Term, None]) -> bool:
        """Whether nothing after the block would need the value, were its users there moved up."""
        loops, dominates = self.analyses.loops.innermost, self.dominators.dominates
        if value not in self.earliest or loops.get(self.earliest[value]) is not loops.get(block):
            return False
        return all(dominates(use, block) for use in self._direct.get(value, ())) and all(
            self.earliest[user] == block if user in movable else dominates(self.homes[user][0], block)
            for user in users
        )
