"""A simulation that also shows that the code's timing depends on no more than the source's.

Its runs part only at the source's branches, so the source's path settles the code's. Every simulation shows
that each address is one of the source's. Each operand of a multiplication or a division must be a function of
the operands that the source, on the same path, gives to its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

from rvopt.ir.cfg import Dominators, successors
from rvopt.ir.effects import Effect, Intrinsic
from rvopt.ir.function import (
    Block,
    Branch,
    Edge,
    Function,
    Jump,
    Switch,
    all_terms,
    definitions,
    map_edges,
)
from rvopt.rewrite.term import Term, const, postorder
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.effects import Matcher
from rvopt.validate.simulation.located import TIMED, VARIABLE_TIME, Located
from rvopt.validate.simulation.product import Product
from rvopt.validate.simulation.state import State
from rvopt.verify.canonical.linear import extract, resize
from rvopt.verify.canonical.value import Value

Exposed = dict[int, list[Term]]  # By block, the operands that every run through it gives away.


def _is_mark(effect: Effect) -> bool:
    return isinstance(effect, Intrinsic) and effect.name == TIMED


def _operands_in(roots: Iterable[Term]) -> set[Term]:
    return {operand for term in postorder(roots) if term.op in VARIABLE_TIME for operand in term.args}


def as_source(located: Located, is_read: bool) -> tuple[Located, Exposed]:
    """The function as it was read computes a term wherever it uses it. A checkpoint has marks, which go."""
    function = _with_edges_split(located.function) if is_read else located.function
    own, blocks = dict[int, set[Term]](), {}
    for label, block in function.blocks.items():
        end = block.terminator
        if is_read:
            sent = end.edge.arguments if isinstance(end, Jump) else ()
            own[label] = _operands_in(
                [*(term for each in block.effects for term in each.uses), *end.uses, *sent]
            )
        else:
            own[label] = {term for each in block.effects if _is_mark(each) for term in each.uses}
        # The source would pass a jump at once, and forget the operands before the code has used them.
        if own[label] and isinstance(end, Jump):
            end = Switch(const(0, 1), (), end.edge)
        blocks[label] = Block(
            block.parameters, tuple(each for each in block.effects if not _is_mark(each)), end
        )
    return replace(located, function=replace(function, blocks=blocks)), _exposed(function, own)


def _with_edges_split(function: Function) -> Function:
    """Those out of a branch whose arguments multiply or divide."""
    blocks, labels = dict(function.blocks), count(max(function.blocks) + 1)

    def split(edge: Edge) -> Edge:
        if not _operands_in(edge.arguments):
            return edge
        blocks[label := next(labels)] = Block((), (), Jump(edge))
        return Edge(label)

    for label, block in function.blocks.items():
        if not isinstance(block.terminator, Jump):
            blocks[label] = replace(block, terminator=map_edges(block.terminator, split))
    return replace(function, blocks=blocks)


def _exposed(function: Function, own: dict[int, set[Term]]) -> Exposed:
    """Those of a block's dominators, and those that lie on every way from it out of the function."""
    graph, home, every = successors(function), definitions(function), set[Term]().union(*own.values())
    homes = {term: {home.get(each) for each in postorder([term])} for term in every}
    leaving = {label for label in graph if not graph[label]}
    while more := {label for label in graph if not leaving.isdisjoint(graph[label])} - leaving:
        leaving |= more
    ahead, before = {label: every if label in leaving else own[label] for label in graph}, None
    while ahead != before:
        before = dict(ahead)
        for label in reversed(graph):
            later = [{term for term in ahead[each] if each not in homes[term]} for each in graph[label]]
            ahead[label] = own[label] | (set.intersection(*later) if later else set())
    dominators, order = Dominators(graph), {term: place for place, term in enumerate(all_terms(function))}
    found = {}
    for label in dominators.preorder:
        behind = (
            own[each] for each in dominators.preorder if own[each] and dominators.dominates(each, label)
        )
        found[label] = sorted(ahead[label].union(*behind), key=order.__getitem__)
    return found


class _TimedMatcher(Matcher):
    exposed: Exposed

    def match(self, state: State, effect: Effect) -> bool:
        if not _is_mark(effect):
            return super().match(state, effect)
        follower, operands = self.follower, [self.value(state, each) for each in effect.uses]
        while operands := [each for each in operands if not self._is_exposed(state, each)]:
            if not follower.run_access(state):
                _advance(self, state, "an operand of a multiplication or a division")
                return False
        return True

    def _words(self, state: State) -> Iterator[Value]:
        """Each operand of the source's that has a value by now, and the words that may hold it."""
        source = self.follower.source
        for term in self.exposed[state.source.label]:
            if source.is_over(term, state.source.values):
                yield (value := self.follower.value(state, term))
                for is_signed in False, True:
                    whole = resize(value, value.width + -value.width % source.word, is_signed)
                    yield from (extract(whole, at, source.word) for at in range(0, whole.width, source.word))

    def _is_exposed(self, state: State, operand: Value) -> bool:
        words = dict.fromkeys(self._words(state))
        found = dict.fromkeys(words, True)

        def follows(value: Value) -> bool:
            if value not in found:
                found[value] = value.is_const or (bool(value.args) and all(map(follows, value.args)))
            return found[value]

        return follows(operand) or any(
            each.width == operand.width and self.prover.equal(each, operand, state.facts) for each in words
        )


def _advance(matcher: Matcher, state: State, what: str) -> None:
    """The source's next branch may settle it."""
    follower = matcher.follower
    end = follower.source.blocks[state.source.label].terminator
    if not follower.owes_nothing(state) or not isinstance(end, Jump | Branch | Switch):
        raise UnprovedError(f"{what} may depend on data where the source's do not")
    follower.advance(state)


class TimedProduct(Product):
    def run_timed(self, exposed: Exposed) -> None:
        """Both the source and `exposed` are from `as_source`."""
        self.matcher = matcher = _TimedMatcher(self.code, self.follower)
        terms = set(self.source.terms)
        matcher.exposed = {label: [x for x in each if x in terms] for label, each in exposed.items()}
        self.run()

    def _split(self, state: State, ways: list[tuple[Value, Edge]]) -> None:
        """This is the only place where the code takes a way that nothing has settled."""
        ways = [(bit, edge) for bit, edge in ways if self.follower.decide(state, bit) is not False]
        if len(ways) < 2:
            super()._split(state, ways)
            return
        while self.follower.run_access(state):
            pass
        _advance(self.matcher, state, "a branch")
