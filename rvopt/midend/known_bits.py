"""Known and demanded bits across a whole function, and the simplifications that they allow.

Which bits of a term matter depends on all of its users, so it is no equality and cannot be settled in the
e-graph.
"""

from __future__ import annotations

from collections.abc import Mapping
from heapq import heappop, heappush

from rvopt.ir.cfg import reverse_postorder, successors
from rvopt.ir.effects import Load, Store
from rvopt.ir.function import Function, edges, map_operands, operands
from rvopt.midend.context import Context
from rvopt.midend.simplify_cfg.constant_propagation import propagate
from rvopt.midend.simplify_cfg.dead_code import eliminate_dead_code
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.simplify import operand_demands, simplifier, without_undemanded
from rvopt.rewrite.term import Term, const, mask, postorder, transform

MOST_ROUNDS = 12  # After this many, nothing is assumed of a block parameter that still changes.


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


def _enumerated(function: Function) -> set[Term]:
    """The block parameters that only ever hold constants, as a state machine's state does."""
    takers: dict[Term, list[Term]] = {}
    for edge in (edge for block in function.blocks.values() for edge in edges(block.terminator)):
        for parameter, argument in zip(function.blocks[edge.target].parameters, edge.arguments, strict=True):
            takers.setdefault(argument, []).append(parameter)
    found = {parameter for each in takers.values() for parameter in each}
    sources = list(takers)
    for term in sources:
        for arm in term.args[1:] if term.op == "select" else ():
            sources += [arm] * (arm not in takers)
            takers.setdefault(arm, []).append(term)
    found.update(each for each in sources if each.op == "select")
    pending = [each for each in sources if each not in found and not each.is_const]
    for term in pending:
        pending += found.intersection(takers.get(term, ()))
        found.difference_update(takers.get(term, ()))
    return found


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
    found, enumerated = dict[Term, Facts](), _enumerated(function)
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
                        if rounds >= MOST_ROUNDS:
                            facts = Facts.unknown(parameter.width)
                        elif parameter not in enumerated:
                            facts = _widened(facts, parameter.width)
                    known[parameter] = found[parameter] = facts
    return known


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
                    for term in step.uses:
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
        replacement = self._replacement[term] = without_undemanded(term, bits, self._analysis)
        if replacement.args and replacement not in term.args:
            self._pass_on(replacement, bits)
        elif replacement is not term:
            self._demand(replacement, bits)

    def rebuilt(self) -> dict[Term, Term]:
        """Each demanded term's new form, which agrees with it on its demanded bits."""
        make = simplifier(None)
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
    make, done = simplifier(analysis), dict[Term, Term]()
    function = map_operands(function, lambda term: transform(term, make, done))
    rebuilt = _Demand(function, analysis).rebuilt()
    function = map_operands(function, lambda term: rebuilt.get(term, term))
    return function, find_known(function, known)


def simplify_known_bits(function: Function, context: Context) -> Function:
    function, known = simplify(function, context.promised)
    context.known = dict(known)
    return eliminate_dead_code(propagate(function))
