"""Known and demanded bits across a whole function, and the simplifications that they allow.

Which bits of a term matter depends on all of its users, so it is no equality and cannot be settled in the
e-graph. The rules are rules/identities.rules, rules/demands.rules and rules/undemanded.rules.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from heapq import heappop, heappush

from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.facts import PROVED_WIDTHS, Analysis, Facts
from rvopt.rewrite.flow import reverse_postorder, successors
from rvopt.rewrite.function import Function, Load, Store, edges, map_operands, operands, own_operands
from rvopt.rewrite.library import builtin
from rvopt.rewrite.match import Formula, Rewrite, matches
from rvopt.rewrite.term import Term, const, mask, postorder, transform
from rvopt.rewrite.widths import FACTS

MOST_ROUNDS = 12  # After this many, nothing is assumed of a block parameter that still changes.


@cache
def _rewrites(name: str, op: str, width: int, with_facts: bool = True) -> list[Rewrite]:
    if width not in PROVED_WIDTHS:
        return []
    rules = [rule for rule in builtin(name) if rule.root_operator == op]
    instances = [rule.at(width) for rule in rules if with_facts or not rule.mentions(FACTS)]
    return [Rewrite(instance) for instance in instances if instance and instance.can_apply]


def apply_identities(term: Term, make: Callable[[Term], Term], analysis: Analysis | None = None) -> Term:
    """The first identity that fits the term, if any. `make` simplifies what that builds."""
    facts_of = analysis.of if analysis else None
    for rewrite in _rewrites("identities", term.op, term.width, analysis is not None):
        if (bound := rewrite.match(term, facts_of)) is not None:
            return rewrite.build(bound, make, facts_of)
    return term


def _is_word_operation(term: Term) -> bool:
    return bool(term.args) and not term.lanes and all(arg.width == term.width for arg in term.args)


def tidier(analysis: Analysis | None) -> Callable[[Term], Term]:
    """A step for `transform` that folds constants and applies the identities."""

    def make(term: Term) -> Term:
        folded = fold(term)
        if folded is not term or not _is_word_operation(term):
            return folded
        if analysis and (facts := analysis.of(term)).least == facts.most:
            return const(facts.least, term.width)
        return apply_identities(term, make, analysis)

    return make


def _widened(facts: Facts, width: int) -> Facts:
    """Bounds rounded out to a register's usual extensions, so that a counter's facts settle quickly.

    The result is a join with the facts, so it holds whichever extension is chosen.
    """
    usual = (Facts.extended(width, bits, kind) for bits in (1, 8, 16, 31, 32) for kind in ("zext", "sext"))
    fitting = (each for each in usual if each.least <= facts.least and facts.most <= each.most)
    wider = next(fitting, Facts.unknown(width))
    return facts.either(wider._replace(zeros=wider.zeros | _low_run(facts.zeros)))


def _low_run(bits: int) -> int:
    return bits & ~(bits + 1)


def find_known(function: Function, promised: Mapping[Term, Facts]) -> dict[Term, Facts]:
    """The facts of the variables: those promised, those of loads, and a fixed point for block parameters."""
    known = dict(promised)
    for block in function.blocks.values():
        for load in block.effects:
            if isinstance(load, Load) and not load.result.lanes:
                facts = Facts.extended(load.result.width, 8 * load.size, "sext" if load.signed else "zext")
                known[load.result] = facts.both(known.get(load.result, facts))
    order = reverse_postorder(successors(function))
    position = {label: index for index, label in enumerate(order)}
    found: dict[Term, Facts] = {}
    rounds, again = 0, True
    while again:
        rounds, again = rounds + 1, False
        analysis = Analysis(known)
        for label in order:
            for edge in edges(function.blocks[label].terminator):
                is_back = position[edge.target] <= position[label]
                for parameter, argument in zip(
                    function.blocks[edge.target].parameters, edge.arguments, strict=True
                ):
                    before = found.get(parameter)
                    facts = analysis.of(argument)
                    facts = before.either(facts) if before else facts
                    if facts != before and is_back:
                        again = True
                        facts = (
                            _widened(facts, parameter.width)
                            if rounds < MOST_ROUNDS
                            else Facts.unknown(parameter.width)
                        )
                    known[parameter] = found[parameter] = facts
    return known


@cache
def _demands(op: str, width: int) -> list[tuple[Rewrite, Formula]]:
    found = []
    for rewrite in _rewrites("demands", op, width):
        instance = rewrite.instance
        masks = [part.args[1] if part.op == "and" else part.like(-1) for part in instance.right.args]
        found.append((rewrite, Formula(instance.given, *masks)))
    return found


def operand_demands(term: Term, demanded: int, analysis: Analysis) -> list[int]:
    """For each operand, the bits on which the term's demanded bits depend."""
    if _is_word_operation(term):
        for rewrite, formula in _demands(term.op, term.width):
            pattern = rewrite.instance.left
            for bound in matches(pattern, term, {}):
                applies, *masks = formula(bound, analysis.of, demanded)
                if applies:
                    return masks if bound[pattern.args[0]] is term.args[0] else masks[::-1]
    return [demanded if term.op == "trunc" else mask(arg.width) for arg in term.args]


class _Demand:
    """Sends demands from users to operands until none grows, choosing each term's replacement on the way."""

    def __init__(self, function: Function, analysis: Analysis) -> None:
        self._analysis = analysis
        self._arguments: dict[Term, list[Term]] = {}
        blocks = [function.blocks[label] for label in reverse_postorder(successors(function))]
        for block in blocks:
            for edge in edges(block.terminator):
                for pair in zip(function.blocks[edge.target].parameters, edge.arguments, strict=True):
                    self._arguments.setdefault(pair[0], []).append(pair[1])
        self._terms = postorder(term for block in blocks for term in operands(block))
        self._place = {term: place for place, term in enumerate(self._terms)}
        self._demanded: dict[Term, int] = {}
        self._pending: list[int] = []
        self._waiting: set[int] = set()
        self._replacement: dict[Term, Term] = {}
        for block in blocks:
            for step in (*block.effects, block.terminator):
                if isinstance(step, Store) and not step.value.lanes:
                    self._demand(step.address, -1)
                    self._demand(step.value, mask(8 * step.size))
                else:
                    for term in own_operands(step):
                        self._demand(term, -1)
        while self._pending:
            place = -heappop(self._pending)
            self._waiting.remove(place)
            self._visit(self._terms[place])

    def _demand(self, term: Term, bits: int) -> None:
        bits &= mask(term.width)
        place = self._place.get(term)
        if term.is_const:
            return
        if place is None:
            self._pass_on(term, bits)
        elif term not in self._demanded or bits & ~self._demanded[term]:
            self._demanded[term] = self._demanded.get(term, 0) | bits
            if place not in self._waiting:
                self._waiting.add(place)
                heappush(self._pending, -place)

    def _pass_on(self, term: Term, bits: int) -> None:
        for arg, needed in zip(term.args, operand_demands(term, bits, self._analysis), strict=True):
            self._demand(arg, needed)

    def _visit(self, term: Term) -> None:
        bits = self._demanded[term]
        for argument in self._arguments.get(term, ()):
            self._demand(argument, bits)
        replacement = self._replacement[term] = self._replace(term, bits)
        if replacement.args and replacement not in term.args:
            self._pass_on(replacement, bits)
        elif replacement is not term:
            self._demand(replacement, bits)

    def _replace(self, term: Term, bits: int) -> Term:
        if bits != mask(term.width) and _is_word_operation(term):
            for rewrite in _rewrites("undemanded", term.op, term.width):
                if (bound := rewrite.match(term, self._analysis.of, bits)) is not None:
                    return rewrite.build(bound, fold, self._analysis.of, bits)
        return term

    def rebuilt(self) -> dict[Term, Term]:
        """Each demanded term's new form, which agrees with it on its demanded bits."""
        make = tidier(None)
        done: dict[Term, Term] = {}
        for term in self._terms:
            replacement = self._replacement.get(term)
            if replacement is None:
                done[term] = const(0, term.width, term.lanes) if not term.is_const else term
            elif replacement in term.args or not replacement.args:
                done[term] = done.get(replacement, replacement)
            else:
                done[term] = make(replacement.with_args([done.get(arg, arg) for arg in replacement.args]))
        return done


def simplify(function: Function, known: Mapping[Term, Facts]) -> tuple[Function, dict[Term, Facts]]:
    """The function simplified, and the facts of its variables. `known` is what the ABI promises."""
    analysis = Analysis(find_known(function, known))
    make, done = tidier(analysis), dict[Term, Term]()
    function = map_operands(function, lambda term: transform(term, make, done))
    rebuilt = _Demand(function, analysis).rebuilt()
    function = map_operands(function, lambda term: rebuilt.get(term, term))
    return function, find_known(function, known)
